"""A saved state: what one consumer has left, and how that is written as JSON."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import xxhash

from hf_reshard.errors import StateError
from hf_reshard.ops.context import BLEND_VERSION
from hf_reshard.resume import version1
from hf_reshard.resume.identity import Identity
from hf_reshard.resume.position import Layout, Position

FORMAT_KEY, FORMAT_VERSION = "hf_reshard_state", 2
# The newest version of each algorithm that decides order. A run keeps the versions that it began with; format 1
# names none, and means 1 of each. docs/architecture.md says what each covers, and how to add a version.
ALGORITHMS = {"positions": 1, "shares": 1, "shuffle": 1, "blend": BLEND_VERSION, "pack": 1, "sample": 1, "splits": 1}

_FIELDS = ("algorithms", "files", "steps", "epoch", "layout", "rank", "worker", "position")


@dataclass(frozen=True)
class State:
    """Resuming on other layouts only ever cuts the pieces that are left, so a state stays small however often."""

    identity: Identity
    epoch: int
    layout: Layout
    rank: int
    worker: int
    position: Position
    algorithms: Mapping[str, int]
    # Of a state of format 1, whose identity is still text:
    as_saved: Any = field(default=None, compare=False)
    after_resume: str | None = None  # if steps were added after resume_from(): a hash of the pieces that it was given

    def dump(self) -> dict[str, Any]:
        if self.as_saved:
            return self.as_saved
        fields = {
            FORMAT_KEY: FORMAT_VERSION,
            "algorithms": self.algorithms,
            "files": self.identity.files,
            "steps": self.identity.steps,
            "epoch": self.epoch,
            "layout": self.layout._asdict(),
            "rank": self.rank,
            "worker": self.worker,
            "position": self.position.dump(),
        }
        return json.loads(json.dumps({**fields, "checksum": _checksum(fields)}))  # the caller may change its copy

    @staticmethod
    def load(saved: Any) -> State:
        if not isinstance(saved, Mapping) or FORMAT_KEY not in saved:
            raise StateError("this is not a state saved by a ShardedDataset's state_dict()")
        if (version := saved[FORMAT_KEY]) not in (1, FORMAT_VERSION):
            raise StateError(f"this state has format version {version!r}; upgrade hf_reshard to read it")
        try:
            if version == FORMAT_VERSION and saved["checksum"] != _checksum(saved):
                raise ValueError("its checksum doesn't match")
            state = _from_fields(saved, None) if version == FORMAT_VERSION else _from_version1(saved)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise StateError(f"this state is damaged ({type(error).__name__}: {error})") from None
        for name, number in state.algorithms.items():
            if number > ALGORITHMS.get(name, 0):
                raise StateError(f"this state's order is from version {number} of {name!r}; upgrade hf_reshard")
        return state

    def require_consumer(self, layout: Layout, rank: int, worker: int | None) -> None:
        """Refuse any consumer but the one that saved it. With no `worker`, only the rank is checked."""
        own = layout if worker is not None else layout._replace(workers=self.layout.workers)
        if (self.layout, self.rank) != (own, rank) or worker not in (None, self.worker):
            raise StateError(
                f"the state is from another layout: {_consumer(self.layout, self.rank, self.worker)}, against "
                f"{_consumer(own, rank, self.worker if worker is None else worker)} here; "
                "to change the layout, give every rank's state to resume_from()"
            )


def _checksum(saved: Mapping[str, Any]) -> str:
    """Of our own fields, so that a checkpoint may keep others beside them, and in any order."""
    text = json.dumps([saved[name] for name in _FIELDS], sort_keys=True, default=operator.index)
    return xxhash.xxh64_hexdigest(text.encode())


def _from_version1(saved: Mapping[str, Any]) -> State:
    names = (FORMAT_KEY, "files", "steps", "epoch", "layout", "rank", "worker", "origin", "position")
    return _from_fields(version1.upgraded(saved), {name: saved[name] for name in names})


def _from_fields(saved: Mapping[str, Any], as_saved: Any) -> State:
    own = json.loads(json.dumps({name: saved[name] for name in _FIELDS}, default=operator.index))
    return State(
        identity=Identity(own["files"], own["steps"]),
        epoch=int(own["epoch"]),
        layout=Layout(**own["layout"]),
        rank=int(own["rank"]),
        worker=int(own["worker"]),
        position=Position.load(own["position"]),
        algorithms={**dict.fromkeys(ALGORITHMS, 1), **own["algorithms"]},
        after_resume=saved["after_resume"] if as_saved else None,
        as_saved=as_saved,
    )


def _consumer(layout: Layout, rank: int, worker: int) -> str:
    split = "" if layout.split_at is None else f" (split after step {layout.split_at}, even={layout.even})"
    return f"rank {rank} of {layout.world_size}{split}, worker {worker} of {layout.workers}"
