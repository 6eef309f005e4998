"""An export's manifest of format 1, and the checkpoints beside it."""

import json
from dataclasses import dataclass
from typing import Any

from hf_reshard.chain.op import trunk
from hf_reshard.chain.sources import Source, Table
from hf_reshard.errors import warn
from hf_reshard.export.location import Location
from hf_reshard.export.manifest import Manifest
from hf_reshard.export.parts import Epoch
from hf_reshard.migrations import version1
from hf_reshard.migrations.identity import steps_of
from hf_reshard.migrations.positions import BLEND_VERSION
from hf_reshard.migrations.steps.base import Context, Conversion, Node
from hf_reshard.migrations.steps.chains import LIKELY_BUFFERS, earlier_chain
from hf_reshard.migrations.steps.planner import planned
from hf_reshard.seeds import derive
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.shares import share
from hf_reshard.work.text import dump_work


@dataclass
class EarlierManifest(Manifest):
    def match(self, identity: dict[str, Any], rows: Epoch) -> None:
        self._chain, self._blend_version = None, BLEND_VERSION if "settings" in self.identity else 1
        saved = self.identity
        self.identity = {key: saved.get(key, value) for key, value in identity.items()}
        for chain in (earlier_chain(rows.plan.op, buffers) for buffers in LIKELY_BUFFERS):
            own = _identity(chain, rows)
            if own["input files"] == saved["input files"]:
                self.identity["input files"] = identity["input files"]
            if all(saved.get(key, own[key]) == own[key] for key in ("steps", "settings")):
                self.identity["steps"], self._chain = identity["steps"], chain

    def can_go_on(self, rows: Epoch) -> bool:
        """A part that must be written again is cut anew, so several must be cut as they were."""
        base, *steps = trunk(rows.plan.op)
        is_plain = isinstance(base, Source) and all(step.changes_rows and not step.depends_on_order for step in steps)
        has_sample = any(op.name == "sample" for op in rows.plan.op.walk())
        return self.stage != "writing" or (not rows.plan.resumes and not has_sample and (self.parts == 1 or is_plain))

    def take_over(self, folder: Location, staging: Location, rows: Epoch) -> None:
        warn(f"{folder} was begun by a release that didn't note functions and file versions, so they aren't compared")
        if self.stage != "writing":
            return
        assert self._chain
        conversion = Conversion(ReadContext(rows.epoch).quietly(), True, rows.plan.node)
        context = Context(conversion, {}, rows.epoch, rows.plan.node, blend_version=self._blend_version)
        for part in range(self.parts):
            path = staging / f"{part}.checkpoint"
            if isinstance(saved := path.read_json(), dict) and "cursor" in saved:
                stream = planned(self._chain).open(context, share((part, self.parts)))
                start = stream.span[0] if saved["cursor"] is None else saved["cursor"]
                left = () if saved["done"] else stream.work(start, stream.span[1], False)
                newer = {"overflows": {}, "extra_lines": 0, **saved, "left": dump_work(left), "digests": [None, None]}
                path.write(json.dumps(newer).encode())
        self.save(folder)


def _identity(chain: Node, rows: Epoch) -> dict[str, str]:
    plan, text = rows.plan, version1.identity_of(chain)
    ends = [end for op in plan.op.walk() if isinstance(op, Table) for end in op.ends]
    steps = derive(text.steps, plan.split_at, [state.dump() for state in plan.resumes], ends)
    return {"input files": text.files, "steps": f"{steps:x}", "settings": f"{derive(steps_of(chain)):x}"}
