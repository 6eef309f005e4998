"""A saved state: what one consumer has left, and how that is written as JSON."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from hf_reshard.errors import StateError
from hf_reshard.resume import version1
from hf_reshard.resume.identity import Identity
from hf_reshard.streams.chunk import Cursor

FORMAT_KEY, FORMAT_VERSION = "hf_reshard_state", 2
# The newest version of each algorithm that decides order. A run keeps the versions that it began with; format 1
# names none, and means 1 of each. docs/architecture.md says what each covers, and how to add a version.
ALGORITHMS = {"positions": 1, "shares": 1, "shuffle": 1, "blend": 1, "pack": 1, "sample": 1, "splits": 1}

_FIELDS = ("algorithms", "files", "steps", "after_resume", "epoch", "layout", "rank", "worker", "position")


class Layout(NamedTuple):
    """How an epoch's rows were shared out."""

    world_size: int
    workers: int
    even: str | None
    split_at: int | None  # how many steps come before split_by_node


class Piece(NamedTuple):
    """A span of the stream that one consumer of the epoch's first layout had. With no cursors, all of that stream."""

    rank: int
    worker: int
    start: Cursor = None
    stop: Cursor = None


@dataclass(frozen=True)
class State:
    """Resuming on other layouts only ever cuts the pieces that are `left`, so a state stays small however often."""

    identity: Identity
    epoch: int
    layout: Layout
    rank: int
    worker: int
    origin: Layout  # the epoch's first layout, which `left` refers to
    left: list[Piece]
    resolved: dict[str, Any]  # see `Resolved`
    algorithms: Mapping[str, int]
    after_resume: str | None = None  # if steps were added after resume_from(): a hash of the pieces that it was given
    as_saved: Any = field(default=None, compare=False)  # of a state of format 1, whose identity is still text

    def dump(self) -> dict[str, Any]:
        if self.as_saved:
            return self.as_saved
        position = {"origin": self.origin, "left": self.left, "resolved": self.resolved}
        fields = {
            FORMAT_KEY: FORMAT_VERSION,
            "algorithms": self.algorithms,
            "files": self.identity.files,
            "steps": self.identity.steps,
            "after_resume": self.after_resume,
            "epoch": self.epoch,
            "layout": self.layout._asdict(),
            "rank": self.rank,
            "worker": self.worker,
            # As text: positions are wider than 64 bits, which many JSON tools round.
            "position": json.dumps(position, separators=(",", ":")),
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
    position = json.loads(own["position"])
    return State(
        identity=Identity(own["files"], own["steps"]),
        epoch=int(own["epoch"]),
        layout=Layout(**own["layout"]),
        rank=int(own["rank"]),
        worker=int(own["worker"]),
        origin=Layout(*position["origin"]),
        left=[Piece(*piece) for piece in position["left"]],
        resolved=dict(position["resolved"]),
        algorithms={**dict.fromkeys(ALGORITHMS, 1), **own["algorithms"]},
        after_resume=own["after_resume"],
        as_saved=as_saved,
    )


def _consumer(layout: Layout, rank: int, worker: int) -> str:
    split = "" if layout.split_at is None else f" (split after step {layout.split_at}, even={layout.even})"
    return f"rank {rank} of {layout.world_size}{split}, worker {worker} of {layout.workers}"
