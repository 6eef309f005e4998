"""Saved states: their format, and the checks that one belongs to a dataset."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.combine import trunk
from hf_reshard.ops.node import Split
from hf_reshard.ops.source import file_sources
from hf_reshard.plan.seeds import derive
from hf_reshard.resume._compat import STEPS_SINCE_SNAPSHOT

FORMAT_KEY, FORMAT_VERSION = "hf_reshard_state", 1


class Layout(NamedTuple):
    world_size: int
    workers: int
    even: str | None
    split_at: int | None  # how many steps come before split_by_node


class Identity(NamedTuple):
    files: str
    steps: list[str]  # without split_by_node, which is part of the layout
    split_at: int | None

    @staticmethod
    def of(op: Op) -> Identity:
        groups = [source.files for source in file_sources(op)]
        count, size = sum(len(group.files) for group in groups), sum(f.size for group in groups for f in group.files)
        files = f"{count} files, {size} bytes, {derive([group.fingerprint for group in groups]):016x}"
        steps = trunk(op)
        split_at = next((number for number, step in enumerate(steps) if isinstance(step, Split)), None)
        return Identity(files, [_short(step.describe()) for step in steps if not isinstance(step, Split)], split_at)


def _short(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:170]}... {derive(text):016x}"


@dataclass(frozen=True)
class State:
    """What one consumer has left.

    `left` lists [rank, worker, start, stop]: spans of the streams that the epoch's first layout, `origin`, dealt.
    Resuming on other layouts only ever cuts those spans, so a state stays small however often that happens.
    A start and stop of None mean the whole stream.
    """

    files: str
    steps: list[str]
    epoch: int
    layout: Layout
    rank: int
    worker: int
    origin: Layout
    left: list[list[Any]]
    facts: dict[str, Any]

    def dump(self) -> dict[str, Any]:
        return {
            FORMAT_KEY: FORMAT_VERSION,
            "files": self.files,
            "steps": list(self.steps),
            "epoch": self.epoch,
            "layout": list(self.layout),
            "rank": self.rank,
            "worker": self.worker,
            "origin": list(self.origin),
            # As text: positions are wider than 64 bits, which many JSON tools round.
            "position": json.dumps([self.left, self.facts], separators=(",", ":")),
        }

    @staticmethod
    def load(saved: Any) -> State:
        if not isinstance(saved, Mapping) or FORMAT_KEY not in saved:
            raise StateError("this is not a state saved by a ShardedDataset's state_dict()")
        if saved[FORMAT_KEY] != FORMAT_VERSION:
            raise StateError(f"this state has format version {saved[FORMAT_KEY]!r}; upgrade hf_reshard to read it")
        try:
            left, facts = json.loads(saved["position"])
            layout, origin = Layout(*saved["layout"]), Layout(*saved["origin"])
            numbers = int(saved["rank"]), int(saved["worker"])
            return State(
                saved["files"], list(saved["steps"]), int(saved["epoch"]), layout, *numbers, origin, left, facts
            )
        except (KeyError, TypeError, ValueError) as error:
            raise StateError(f"this state is damaged ({type(error).__name__}: {error})") from None

    def check_data(self, identity: Identity, steps: list[str]) -> None:
        """Refuse other files, or a chain other than `steps`."""
        advice = "a state fits only the files and steps it was saved from (resume_from() changes the layout alone)"
        if self.files != identity.files:
            raise StateError(
                f"the state is from other files: their names or sizes differ ({self.files}, "
                f"against {identity.files} here); {advice}"
            )
        if steps != identity.steps:
            raise StateError(
                f"the state is from another chain of operations: {'.'.join(self.steps)}, "
                f"against {'.'.join(identity.steps)} here; {advice}"
            )

    def check_consumer(self, layout: Layout, rank: int, worker: int | None) -> None:
        """With no `worker`, only the rank is checked."""
        own = layout if worker is not None else layout._replace(workers=self.layout.workers)
        if (self.layout, self.rank) != (own, rank) or worker not in (None, self.worker):
            raise StateError(
                f"the state is from another layout: {_consumer(self.layout, self.rank, self.worker)}, against "
                f"{_consumer(own, rank, self.worker if worker is None else worker)} here; "
                "to change the layout, give every rank's state to resume_from()"
            )


def _consumer(layout: Layout, rank: int, worker: int) -> str:
    split = "" if layout.split_at is None else f" (split after step {layout.split_at}, even={layout.even})"
    return f"rank {rank} of {layout.world_size}{split}, worker {worker} of {layout.workers}"


def find_states(saved: Any) -> Iterator[State]:
    """Every dataset state in a list or dict of them, or in StatefulDataLoader states."""
    if isinstance(saved, Mapping):
        if FORMAT_KEY in saved:
            yield State.load(saved)
            return
        if saved.get(STEPS_SINCE_SNAPSHOT):
            raise StateError("this loader state lies between two snapshots; save it with snapshot_every_n_steps=1")
        saved = list(saved.values())
    if isinstance(saved, list | tuple):
        for item in saved:
            yield from find_states(item)


def complete_set(saved: Any) -> list[State]:
    """One state for each consumer of a layout, in order."""
    states = list(find_states(saved))
    if not states:
        raise StateError("resume_from() found no saved state; pass a list of every rank's state_dict()")
    first, by_consumer = states[0], dict[tuple[int, int], State]()
    for state in states:
        for name in ("files", "steps", "epoch", "layout", "origin"):
            if getattr(state, name) != getattr(first, name):
                raise StateError(f"the states are not from one run: they differ in {name}")
        if by_consumer.setdefault((state.rank, state.worker), state) is not state:
            raise StateError(f"rank {state.rank}, worker {state.worker} has two states, so another rank is missing")
    consumers = [(rank, worker) for rank in range(first.layout.world_size) for worker in range(first.layout.workers)]
    for rank, worker in consumers:
        if (rank, worker) not in by_consumer:
            raise StateError(f"the state of rank {rank} (worker {worker}) is missing; resume_from() needs every rank's")
    return [by_consumer[consumer] for consumer in consumers]
