"""resume_from: the rest of an epoch, dealt to a new layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.node import Split
from hf_reshard.ops.step import Step
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Rank, Share, narrow_rows, share, wrapped
from hf_reshard.planner import planned, skipping_unpermuted
from hf_reshard.resume.pieces import Pieces
from hf_reshard.resume.state import Layout, Piece, State
from hf_reshard.streams.base import CutPolicy, Stream, SubStream
from hf_reshard.streams.locator import RowLocator


def rebuilt(steps: Sequence[Op], split_at: int | None) -> Op:
    """A chain of `steps`, with its split after `split_at` of them."""
    op = steps[0]
    for number, step in enumerate(steps[1:], 1):
        assert isinstance(step, Step)
        parent = Split(op) if number == split_at else op
        op = step if parent is step.parent else step.on(parent)
    return Split(op) if split_at == len(steps) else op


@dataclass(frozen=True, eq=False)
class Rest(Step):
    """The rows that are left of `parent`, which is the chain as it was split when the epoch began."""

    epoch: int
    origin: Layout
    pieces: list[Piece]
    resolved: dict[str, Any]
    where: str = ""  # of `parent`'s context

    name = "resume_from"
    per_rank = False  # it holds what all ranks had left

    @staticmethod
    def of(chain: Op, states: Sequence[State], where: str = "") -> Rest:
        pieces = [piece for state in states for piece in state.left]
        return Rest(chain, states[0].epoch, states[0].origin, pieces, resolved_in(states), where)

    def settings(self) -> dict[str, Any]:
        return {"pieces": len(self.pieces)}

    @cached_property
    def hash(self) -> str:
        return f"{derive(self.pieces):016x}"

    def _opener(self, chain: Op, context: ReadContext) -> Callable[[Piece], Stream]:
        """A function from a piece to its stream, which opens each consumer of the first layout once."""
        origin = self.origin
        # The spans are of the saved epoch's order, even beneath a step that selects its rows in epoch 0.
        context = context.but(epoch=self.epoch, where=self.where, resolved=context.resolved.resuming(self.resolved))

        @lru_cache(maxsize=64)
        def consumer(rank: int, worker: int) -> Stream:
            own = context.but(node=Rank(rank, origin.world_size, origin.even))
            return chain.open(own, share((worker, origin.workers)))

        def open_piece(piece: Piece) -> Stream:
            stream = consumer(piece.rank, piece.worker)
            return stream if piece.start is None else SubStream(stream, (piece.start, piece.stop))

        return open_piece

    def stream(self, context: ReadContext, pieces: list[Piece]) -> Pieces:
        return Pieces(pieces, list(map(self._opener(planned(self.parent), context), pieces)))

    def open(self, context: ReadContext, levels: Share) -> Stream:
        """The pieces are laid end to end by size, and cut for the rank, and then again for its worker."""
        pieces, open_piece = self.pieces, self._opener(planned(self.parent), context.quietly())
        for index, count in levels:
            sizes = [max(stream.size(*stream.span), 1) for stream in map(open_piece, pieces)]
            lo, hi = narrow_rows(0, sum(sizes), ((index, count),))
            mine = []
            for piece, size, end in zip(pieces, sizes, accumulate(sizes), strict=True):
                first, last = max(lo - (end - size), 0), min(hi - (end - size), size)
                if first < last:
                    stream, policy = open_piece(piece), CutPolicy(sum(sizes) // count)
                    span = stream.cut(*stream.span, Fraction(first, size), Fraction(last, size), policy)
                    mine.append(Piece(piece.rank, piece.worker, *span))
            pieces = mine
        return self.stream(context, pieces)

    def open_scattered(
        self, context: ReadContext, levels: Share, seed: int, scatter: Callable[[Stream, Share], Stream]
    ) -> Stream:
        return scatter(self.open(context, levels), ())

    def _locators(self, context: ReadContext) -> list[RowLocator]:
        """One for each piece."""
        open_piece = self._opener(skipping_unpermuted(self.parent), context.quietly())

        def locator(number: int) -> RowLocator:
            def keep(name: str, compute: Any) -> Any:
                return context.scan_cache.get(f"rest-{self.hash}-{number}-{name}", compute)

            return RowLocator(lambda: open_piece(self.pieces[number]), None, keep, keep)

        return [locator(number) for number in range(len(self.pieces))]

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        return sum(locator.total() for locator in self._locators(context)) if limit is None else None

    def open_wrapping(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream:
        """As pieces, so that the states of this run can be dealt again."""
        locators, mine = self._locators(context), []
        for first, last in wrapped(lo, hi, total):
            before = 0
            for piece, locator in zip(self.pieces, locators, strict=True):
                start, stop = max(first - before, 0), min(last - before, locator.total())
                if start < stop:
                    mine.append(Piece(piece.rank, piece.worker, locator.locate(start), locator.locate(stop)))
                before += locator.total()
        return self.stream(context, mine)


def resolved_in(states: Sequence[State]) -> dict[str, Any]:
    return {key: value for state in states for key, value in state.resolved.items()}
