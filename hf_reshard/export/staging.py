"""The `ShardStore` of an export to a folder, which keeps unfinished work hidden inside that folder."""

from __future__ import annotations

import json
import os
import tempfile
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass

from hf_reshard.export.columns import Columns
from hf_reshard.export.digest import Digest
from hf_reshard.export.location import Location
from hf_reshard.export.task import PartProgress, ShardStore, WrittenShard
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.work.text import dump_work, load_work


@dataclass(frozen=True)
class Staging(ShardStore):
    """Shards under names that no loader takes for data, and a checkpoint for each part."""

    place: Location

    def scratch(self) -> AbstractContextManager[str]:
        if not self.place.local:
            return tempfile.TemporaryDirectory(prefix="hf-reshard-")
        if not os.path.isdir(self.place.url):
            raise FileNotFoundError(f"{self.place} is gone, or not on this worker; a cluster needs a shared folder")
        return nullcontext(self.place.url)

    def keep(self, path: str) -> str:
        name = uuid.uuid4().hex
        (self.place / name).take(path)
        return name

    def save(self, part: int, progress: PartProgress) -> None:
        problems = progress.problems
        saved = {
            **{name: getattr(progress, name) for name in ("shards", "signature", "done")},
            "left": dump_work(progress.left or ()),
            "columns": progress.columns.dump(),
            "tally": [problems.skipped, problems.examples, list(problems.conflicts.items())],
            "overflows": problems.overflows,
            "extra_lines": problems.extra_lines,
            "digests": [digest and asdict(digest) for digest in (progress.digest, progress.earlier)],
        }
        (self.place / f"{part}.checkpoint").write(json.dumps(saved).encode())

    def load(self, part: int) -> PartProgress | None:
        """None, to start the part again, unless its checkpoint and all the files that it names are whole."""
        saved = (self.place / f"{part}.checkpoint").read_json()
        try:
            skipped, examples, conflicts = saved["tally"]
            problems = ProblemLog(True, skipped, examples, {tuple(pair): rows for pair, rows in conflicts})
            problems.overflows, problems.extra_lines = saved["overflows"], saved["extra_lines"]
            shards = [WrittenShard(*shard) for shard in saved["shards"]]
            columns = Columns.load(saved["columns"])
            progress = PartProgress(
                columns, shards, saved["signature"], load_work(saved["left"]), saved["done"], problems
            )
            progress.digest, progress.earlier = (one and Digest(**one) for one in saved["digests"])
        except (KeyError, TypeError, ValueError):
            return None
        sizes = self.place.sizes()
        return progress if all(list(map(sizes.get, shard.kept)) == shard.sizes for shard in shards) else None
