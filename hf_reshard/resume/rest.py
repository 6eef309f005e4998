"""resume_from: the rest of an epoch, dealt to a new layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op, Step, spread
from hf_reshard.ops.combine import trunk
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.node import Lanes, Split
from hf_reshard.plan import orders
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Rank, Share, narrow_rows, share, wrapped
from hf_reshard.resume.state import Layout, State
from hf_reshard.streams.base import CutPolicy, Stream, SubStream
from hf_reshard.streams.chunk import Chunk, Cursor
from hf_reshard.streams.merge import Merge
from hf_reshard.streams.numbered import RowLocator

Piece = list[Any]  # [rank, worker, start, stop], as in a state


def rebuilt(steps: Sequence[Op], split_at: int | None) -> Op:
    """A chain of `steps`, with its split after `split_at` of them."""
    op = steps[0]
    for number, step in enumerate(steps[1:], 1):
        assert isinstance(step, Step)
        op = step.on(Split(op) if number == split_at else op)
    return Split(op) if split_at == len(steps) else op


def unsplit(op: Op) -> list[Op]:
    return [step for step in trunk(op) if not isinstance(step, Split)]


class Pieces(Merge):
    """Spans of the first layout's streams: one after another, or if they have no end, interleaved by size."""

    def __init__(self, pieces: list[Piece], streams: list[Stream]) -> None:
        order: orders.Order = orders.in_sequence
        if any(stream.endless for stream in streams):
            sizes = [max(stream.size(*stream.span), 1) for stream in streams]
            order = orders.deficit([size / sum(sizes) for size in sizes])
        super().__init__(streams, order)
        self._pieces = pieces

    def left(self, cursor: Cursor) -> list[Piece]:
        ends = zip(self._pieces, cursor[0], self.streams, strict=True)
        return [[*piece[:2], at, stream.span[1]] for n, (piece, at, stream) in enumerate(ends) if n not in cursor[2]]

    def read(self, a: Cursor, b: Cursor) -> Any:
        if len(self.streams) != 1:
            return super().read(a, b)
        chunks = self.streams[0].read(a[0][0], b[0][0])  # every run that wasn't resumed; it needs no merging
        return map(_alone, chunks)


def _alone(chunk: Chunk) -> Chunk:
    after = chunk.after
    return Chunk(chunk.data, lambda i: [[after(i)], [0], []])


@dataclass(frozen=True, eq=False)
class Rest(Step):
    """The rows that are left of `parent`, the chain as it was split when the epoch began."""

    epoch: int
    origin: Layout
    pieces: list[Piece]
    facts: dict[str, Any]

    def opener(self, context: ReadContext) -> Any:
        origin = self.origin

        @lru_cache(maxsize=64)
        def consumer(rank: int, worker: int) -> Stream:
            inner = context.but(node=Rank(rank, origin.world_size, origin.even), facts=Known(context.facts, self.facts))
            # The spans are of the saved epoch's order, even beneath a step that selects its rows in epoch 0.
            return self.parent.open(
                inner.but(epoch=self.epoch, scatter=None, unshuffled=False), share((worker, origin.workers))
            )

        def open_piece(piece: Piece) -> Stream:
            stream = consumer(*piece[:2])
            return stream if piece[2] is None else SubStream(stream, (piece[2], piece[3]))

        return open_piece

    def stream(self, context: ReadContext, pieces: list[Piece]) -> Pieces:
        return Pieces(pieces, list(map(self.opener(context), pieces)))

    def open(self, context: ReadContext, levels: Share) -> Stream:
        pieces, open_piece = self.pieces, self.opener(context.quietly())
        for index, count in levels:
            sizes = [max(stream.size(*stream.span), 1) for stream in map(open_piece, pieces)]
            lo, hi = narrow_rows(0, sum(sizes), ((index, count),))
            mine = []
            for piece, size, end in zip(pieces, sizes, accumulate(sizes), strict=True):
                first, last = max(lo, end - size) - end + size, min(hi, end) - end + size
                if first < last:
                    stream, policy = open_piece(piece), CutPolicy(sum(sizes) // count)
                    span = stream.cut(*stream.span, Fraction(first, size), Fraction(last, size), policy)
                    mine.append([*piece[:2], *span])
            pieces = mine
        return spread(self.stream(context, pieces), context, ())

    def _locators(self, context: ReadContext) -> list[RowLocator]:
        open_piece = self.opener(context.quietly().but(any_rows=True))

        def locator(number: int) -> RowLocator:
            def keep(name: str, compute: Any) -> Any:
                return context.scan_cache.get(f"rest-{self.describe()}-{number}-{name}", compute)

            return RowLocator(lambda: open_piece(self.pieces[number]), None, keep, keep)

        return [locator(number) for number in range(len(self.pieces))]

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        if limit is not None:
            return super().count(context, limit)
        return sum(locator.total() for locator in self._locators(context))

    def open_range(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream:
        locators, mine = self._locators(context), []
        for first, last in wrapped(lo, hi, total):
            start = 0
            for piece, locator in zip(self.pieces, locators, strict=True):
                rows = locator.total()
                if max(first - start, 0) < min(last - start, rows):
                    mine.append(
                        [*piece[:2], locator.locate(max(first - start, 0)), locator.locate(min(last - start, rows))]
                    )
                start += rows
        return self.stream(context, mine)

    @cached_property
    def per_rank(self) -> bool:
        return False

    @cached_property
    def depth(self) -> int:
        return self.parent.depth + 1000  # apart from the keys of the chain that it replaces

    @cached_property
    def _digest(self) -> int:
        return derive(self.pieces)

    def describe(self) -> str:
        return f"resume_from({self._digest:016x})"


class Known(dict[str, Any]):
    """Facts from saved states. Those that are used go on into `used`, so a new state keeps only what it needs."""

    def __init__(self, used: dict[str, Any], saved: dict[str, Any]) -> None:
        self._used, self._saved = used, saved

    def __contains__(self, key: object) -> bool:
        return key in self._used or key in self._saved

    def __getitem__(self, key: str) -> Any:
        return self._used[key] if key in self._used else self._used.setdefault(key, self._saved[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self._used[key] = value


def rest_of(steps: Sequence[Op], states: Sequence[State]) -> Rest:
    origin, facts = states[0].origin, {key: value for state in states for key, value in state.facts.items()}
    return Rest(
        rebuilt(steps, origin.split_at),
        states[0].epoch,
        origin,
        [piece for state in states for piece in state.left],
        facts,
    )


def lane_cursors(op: Op, states: Sequence[State]) -> dict[int, Any]:
    """Each lane's cursor and number of rows given. Lanes are fixed, so they move to a new layout whole."""
    steps = trunk(op)
    at = next(number for number, step in enumerate(steps) if isinstance(step, Lanes))
    lanes, found = steps[at], dict[int, Any]()
    assert isinstance(lanes, Lanes)
    if not all(step.keeps_cursors for step in steps[at + 1 :]):
        raise StateError(
            "with lanes, resume_from() can't follow a step after split_by_node() that counts this rank's rows, such as "
            "take(), skip() or with_indices=True; put that step before the split"
        )
    for state in states:
        layout = state.layout
        numbers = lanes.numbers(state.rank, layout.world_size, share((state.worker, layout.workers)))
        for _, _, start, _ in state.left:
            if start is not None:
                found.update(zip(numbers, zip(start[0], start[1], strict=True), strict=True))
    return found
