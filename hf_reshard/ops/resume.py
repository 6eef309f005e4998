"""resume_from: the rest of an epoch, dealt to a new layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op, RowStep, Run, Step, spread
from hf_reshard.ops.batch import Batch
from hf_reshard.ops.combine import trunk
from hf_reshard.ops.filter import Filter
from hf_reshard.ops.map import Map
from hf_reshard.ops.node import Lanes, Split
from hf_reshard.ops.state import Layout, State
from hf_reshard.ops.streams.base import Grain, Stream, Through
from hf_reshard.ops.streams.chunk import Chunk, Cursor
from hf_reshard.ops.streams.merge import Merge
from hf_reshard.ops.streams.numbered import Ruler
from hf_reshard.plan import orders
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Node, Share, narrow_rows, share, wrapped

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

    origin: Layout
    pieces: list[Piece]
    facts: dict[str, Any]

    def opener(self, run: Run) -> Any:
        origin = self.origin

        @lru_cache(maxsize=64)
        def consumer(rank: int, worker: int) -> Stream:
            inner = run.but(node=Node(rank, origin.world_size, origin.even), facts=Known(run.facts, self.facts))
            return self.parent.open(inner.but(scatter=None, unshuffled=False), share((worker, origin.workers)))

        def open_piece(piece: Piece) -> Stream:
            stream = consumer(*piece[:2])
            return stream if piece[2] is None else Through(stream, (piece[2], piece[3]))

        return open_piece

    def stream(self, run: Run, pieces: list[Piece]) -> Pieces:
        return Pieces(pieces, list(map(self.opener(run), pieces)))

    def open(self, run: Run, levels: Share) -> Stream:
        pieces, open_piece = self.pieces, self.opener(run.quietly())
        for index, count in levels:
            sizes = [max(stream.size(*stream.span), 1) for stream in map(open_piece, pieces)]
            lo, hi = narrow_rows(0, sum(sizes), ((index, count),))
            mine = []
            for piece, size, end in zip(pieces, sizes, accumulate(sizes), strict=True):
                first, last = max(lo, end - size) - end + size, min(hi, end) - end + size
                if first < last:
                    stream, grain = open_piece(piece), Grain(sum(sizes) // count)
                    span = stream.cut(*stream.span, Fraction(first, size), Fraction(last, size), grain)
                    mine.append([*piece[:2], *span])
            pieces = mine
        return spread(self.stream(run, pieces), run, ())

    def _rulers(self, run: Run) -> list[Ruler]:
        open_piece = self.opener(run.quietly().but(any_rows=True))

        def ruler(number: int) -> Ruler:
            def keep(name: str, compute: Any) -> Any:
                return run.memo.get(f"rest-{self.describe()}-{number}-{name}", compute)

            return Ruler(lambda: open_piece(self.pieces[number]), None, keep, keep)

        return [ruler(number) for number in range(len(self.pieces))]

    def count(self, run: Run, limit: int | None = None) -> int:
        if limit is not None:
            return super().count(run, limit)
        return sum(ruler.total() for ruler in self._rulers(run))

    def open_range(self, run: Run, lo: int, hi: int, total: int) -> Stream:
        rulers, mine = self._rulers(run), []
        for first, last in wrapped(lo, hi, total):
            start = 0
            for piece, ruler in zip(self.pieces, rulers, strict=True):
                rows = ruler.total()
                if max(first - start, 0) < min(last - start, rows):
                    mine.append(
                        [*piece[:2], ruler.locate(max(first - start, 0)), ruler.locate(min(last - start, rows))]
                    )
                start += rows
        return self.stream(run, mine)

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
    return Rest(rebuilt(steps, origin.split_at), origin, [piece for state in states for piece in state.left], facts)


def lane_cursors(op: Op, states: Sequence[State]) -> dict[int, Any]:
    """Each lane's cursor and number of rows given. Lanes are fixed, so they move to a new layout whole."""
    steps = trunk(op)
    at = next(number for number, step in enumerate(steps) if isinstance(step, Lanes))
    lanes, found = steps[at], dict[int, Any]()
    assert isinstance(lanes, Lanes)
    if not all(isinstance(step, Batch | RowStep | Map | Filter) for step in steps[at + 1 :]):
        raise StateError("with lanes, resume_from() can't follow take(), skip() or repeat() after split_by_node()")
    for state in states:
        layout = state.layout
        numbers = lanes.numbers(state.rank, layout.world_size, share((state.worker, layout.workers)))
        for _, _, start, _ in state.left:
            if start is not None:
                found.update(zip(numbers, zip(start[0], start[1], strict=True), strict=True))
    return found
