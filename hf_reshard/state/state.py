"""A saved state: the work that one consumer has left, and what it must agree with."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from hf_reshard.chain.op import Op
from hf_reshard.errors import StateError
from hf_reshard.state.identity import Identity
from hf_reshard.state.sources import SavedSource
from hf_reshard.state.tally import Tally
from hf_reshard.work.items import Work
from hf_reshard.work.text import dump_work, load_work

FORMAT_KEY, FORMAT_VERSION = "hf_reshard_state", 3
_FIELDS = ("files", "contents", "steps", "added", "epoch", "layout", "rank", "worker", "given", "sources", "work")


class Layout(NamedTuple):
    """How an epoch's rows were shared out."""

    world_size: int
    workers: int
    even: str | None
    split_at: int | None  # how many steps come before split_by_node


@dataclass(frozen=True)
class Saved:
    """A state of any format, as far as it can be understood without its chain."""

    identity: Identity
    epoch: int
    layout: Layout
    rank: int
    worker: int

    def dump(self) -> dict[str, Any]:
        raise NotImplementedError

    @staticmethod
    def in_present_format(states: Sequence[Any], op: Op, allow_changes: bool) -> list[State]:
        """The states of one job, for a chain that has at least their steps."""
        return list(states)

    @staticmethod
    def with_present_sources(states: Sequence[Any], op: Op) -> list[State]:
        """As `in_present_format`, for a reader that needs only their `sources`."""
        return list(states)

    def following(self, resumed: Sequence[Saved]) -> Saved:
        """For a dataset that resume_from() has been given the states `resumed`."""
        return self

    def lacks_steps(self, op: Op) -> bool:
        """Whether that needs steps which the user may still add to `op`."""
        return False

    def require_consumer(self, layout: Layout, rank: int, worker: int | None) -> None:
        """Refuse any consumer but the one that saved it. With no `worker`, only the rank is checked."""
        own = layout if worker is not None else layout._replace(workers=self.layout.workers)
        if (self.layout, self.rank) != (own, rank) or worker not in (None, self.worker):
            raise StateError(
                f"the state is from another layout: {_consumer(self.layout, self.rank, self.worker)}, against "
                f"{_consumer(own, rank, self.worker if worker is None else worker)} here; "
                "to change the layout, give every rank's state to resume_from()"
            )


class Added(NamedTuple):
    """Of a chain that was given more steps after resume_from()."""

    after: int | None = None  # how many steps it had before
    done: tuple[int, ...] = ()  # the numbers of the skip() and take() among the new ones; the work allows for them


@dataclass(frozen=True)
class State(Saved):
    work: Work | None  # None before an epoch that no consumer has begun
    contents: Sequence[str] = ()  # see `contents.py`
    sources: tuple[SavedSource, ...] = ()  # of a blend, by the numbers that the work has for them
    added: Added = Added()
    given: Tally = Tally()

    def dump(self) -> dict[str, Any]:
        """Its keys never vary, and all that does is in lists: `torch.distributed.checkpoint` needs that."""
        fields = {
            FORMAT_KEY: FORMAT_VERSION,
            "files": self.identity.files,
            "contents": self.contents,
            "steps": self.identity.steps,
            "added": self.added._asdict(),
            "epoch": self.epoch,
            "layout": self.layout._asdict(),
            "rank": self.rank,
            "worker": self.worker,
            "given": [self.given.dump()],
            "sources": [source.dump() for source in self.sources],
            "work": [{"kind": "unread"}] if self.work is None else dump_work(self.work),
        }
        own = json.loads(json.dumps(fields), parse_float=_number)  # the caller may change its copy
        return {**own, "checksum": _checksum(own)}

    @staticmethod
    def load(saved: Mapping[str, Any]) -> State:
        text = json.dumps({name: saved[name] for name in _FIELDS}, default=operator.index)
        own = json.loads(text, parse_float=_number)
        if saved["checksum"] != _checksum(own):
            raise ValueError("its checksum doesn't match")
        return State(
            identity=Identity(own["files"], own["steps"]),
            epoch=own["epoch"],
            layout=Layout(**own["layout"]),
            rank=own["rank"],
            worker=own["worker"],
            work=None if own["work"] == [{"kind": "unread"}] else load_work(own["work"]),
            contents=own["contents"],
            sources=tuple(map(SavedSource.load, own["sources"])),
            given=Tally(**own["given"][0]),
            added=Added(own["added"]["after"], tuple(own["added"]["done"])),
        )


def _number(text: str) -> int | float:
    """Some JSON tools write 1 as 1.0, and others 1.0 as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _checksum(saved: Mapping[str, Any]) -> str:
    """Of our own fields, so that a checkpoint may keep others beside them, and in any order."""
    return xxhash.xxh64_hexdigest(json.dumps([saved[name] for name in _FIELDS], sort_keys=True).encode())


def _consumer(layout: Layout, rank: int, worker: int) -> str:
    split = "" if layout.split_at is None else f" (split after step {layout.split_at}, even={layout.even})"
    return f"rank {rank} of {layout.world_size}{split}, worker {worker} of {layout.workers}"
