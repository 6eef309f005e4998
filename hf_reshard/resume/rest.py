"""resume_from: the rest of an epoch, dealt to a new layout.

If neither the layout nor the blend has changed, a consumer gets its own pieces back. Otherwise they are dealt:

    `by_source`   for a blend, so that every consumer has the weights
    `by_size`     for other chains, and for a blend that can't be taken apart
    `by_number`   for `even=`, where ranks must get exact numbers of rows
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.context import ReadContext, Resolved
from hf_reshard.ops.node import Lanes, Split
from hf_reshard.ops.repeat import Repeat
from hf_reshard.ops.step import Step
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Share, share, wrapped
from hf_reshard.planner import planned, skipping_unpermuted
from hf_reshard.resume.by_number import ByNumber
from hf_reshard.resume.by_size import dealt_by_size
from hf_reshard.resume.by_source import BySource
from hf_reshard.resume.chains import TANGLED, can_go_on_by_source, rebuilt, repeats_for_ever
from hf_reshard.resume.identity import unsplit
from hf_reshard.resume.opening import Opener
from hf_reshard.resume.pieces import Pieces
from hf_reshard.resume.position import Basis, Piece, Remains, Spare
from hf_reshard.resume.unfolding import Tangled
from hf_reshard.streams.base import Stream, row_count
from hf_reshard.streams.tally import Tally

RESUMED_IN_VERSION_1 = "resumed"  # the `where` of the steps that 0.1.0 ran after resume_from()


@dataclass(frozen=True, eq=False)
class Rest(Step):
    """The rows that are left of `parent`, which is the chain as it was split when the epoch began."""

    epoch: int
    remains: Remains

    name = "resume_from"
    per_rank = False  # it holds what all ranks had left

    def settings(self) -> dict[str, Any]:
        return {"pieces": len(self.remains.all_pieces)}

    def with_inputs(self, inputs: Sequence[Op]) -> Self:
        return self  # each piece's chain is planned by itself

    @property
    def endless(self) -> bool:
        slices = (one for piece in self.remains.all_pieces if piece.basis for one in piece.basis.slices)
        return self.parent.endless and all(stop is None for _, _, stop in slices)

    @cached_property
    def hash(self) -> str:
        return f"{derive(self.remains.dumped()):x}"

    def _opener(self, context: ReadContext, plan: Callable[[Op], Op] = planned) -> Opener:
        # The spans are of the saved epoch's order, even beneath a step that selects its rows in epoch 0.
        over_rest = partial(_chain_of, self.epoch)
        return Opener(unsplit(self.parent), self.remains, context.but(epoch=self.epoch), plan, over_rest)

    def stream(self, context: ReadContext, pieces: list[Piece], spare: Spare) -> Pieces:
        return Pieces(pieces, list(map(self._opener(context), pieces)), spare)

    def given(self, context: ReadContext) -> Tally | None:
        """Of a blend: how many rows each source had given; None if that can't be told."""
        if self.remains.given is not None:
            return self.remains.given
        opener, found = self._opener(context.quietly().but(resolved=Resolved())), Tally()
        for piece in self.remains.all_pieces:
            stream = opener(piece)
            if (own := stream.tally(stream.span[0])) is None:
                return None
            found += own
        return found

    def open(self, context: ReadContext, levels: Share) -> Stream:
        remains = self.remains
        if (own := self._own_pieces(levels)) is not None:
            return self.stream(context, own, remains.spare)
        if by_source := self._by_source(context):
            return self.stream(context, by_source.pieces(levels), by_source.spare)
        mine = dealt_by_size(remains, self._opener(context.quietly()), levels, self.parent.per_rank)
        return self.stream(context, mine, remains.spare)

    def _own_pieces(self, levels: Share) -> list[Piece] | None:
        """If nothing has changed, a consumer goes on as it would have."""
        remains = self.remains
        if remains.is_changed or remains.version == 1 and remains.lanes is None:
            return None
        if [count for _, count in levels] != [count for count in (remains.ranks, remains.workers) if count > 1]:
            return None
        number = 0
        for index, count in levels:
            number = number * count + index
        return remains.pieces[number]

    def open_scattered(
        self, context: ReadContext, levels: Share, seed: int, scatter: Callable[[Stream, Share], Stream]
    ) -> Stream:
        return scatter(self.open(context, levels), ())

    # Dealing a blend by source.

    @cached_property
    def _taken(self) -> list[BySource | None]:
        """Empty until `_by_source` is first called, and then its result."""
        return []

    def _by_source(self, context: ReadContext) -> BySource | None:
        """None if the rows must be dealt by size instead."""
        if not self._taken:
            self._taken.append(self._taken_apart(context.quietly().but(resolved=Resolved())))
        return self._taken[0]

    def _taken_apart(self, context: ReadContext) -> BySource | None:
        (blend, *above), remains = unsplit(self.parent), self.remains
        if not isinstance(blend, Blend) or remains.version == 1 and not remains.is_changed:
            return None
        begins_again = any(map(repeats_for_ever, above)) and not blend.can_repeat_sources
        has_gone_on = any(piece.basis and piece.basis.onward for piece in remains.all_pieces)
        if begins_again and not has_gone_on and not remains.is_changed:
            return None
        try:
            if all(map(can_go_on_by_source, above)) and (given := self.given(context)) is not None:
                return BySource(remains, self._opener(context), given)
        except Tangled:
            pass
        if remains.is_changed:
            raise StateError(TANGLED)
        return None

    # Dealing by row number, for even=.

    def _by_number(self, context: ReadContext) -> ByNumber:
        """All that is left, as pieces whose rows can be counted."""
        pieces, ranks = self.remains.all_pieces, context.node.world_size if context.node.even else 1
        if by_source := self._by_source(context):
            pieces = [piece for rank in range(ranks) for piece in by_source.pieces(share((rank, ranks)))]
        opener = self._opener(context.quietly(), skipping_unpermuted)
        return ByNumber(pieces, opener, context.scan_cache, f"rest-{self.hash}-{ranks}")

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        if limit is not None:
            return None
        if not context.node.even and (own := self._own_pieces(())) is not None:
            return sum(map(row_count, map(self._opener(context.quietly()), own)))
        return self._by_number(context).total()

    def open_wrapping(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream:
        """As pieces, so that the states of this run can be dealt again."""
        numbered = self._by_number(context)
        mine = [piece for first, stop in wrapped(lo, hi, total) for piece in numbered.between(first, stop)]
        if by_source := self._by_source(context):
            return self.stream(context, mine, by_source.spare + numbered.beyond_the_end())
        return self.stream(context, mine, self.remains.spare)


def resumed_chain(
    steps: Sequence[Op], count: int, split_at: int | None, epoch: int, remains: Remains, as_version_1: bool = False
) -> tuple[Op, Rest]:
    """`steps` with a `Rest` in place of the first `count`, and that `Rest`."""
    if remains.lanes is not None:  # they stay, and each is given its own pieces
        count = next(number for number, step in enumerate(steps) if isinstance(step, Lanes))
    rest = Rest(rebuilt(steps[:count], remains.origin.split_at), epoch, remains)
    if not as_version_1:
        rest = rest.variant(shuffle=None)  # its order is that of one epoch
    # The `Rest` holds every rank's rows, so a split that lay beneath it comes just above it.
    splits_after = None if split_at is None else max(split_at, count)
    if split_at is None and steps[0].per_rank:
        splits_after = count
    op: Op = rest
    for number in range(count, len(steps) + 1):
        if number == splits_after:
            op = Split(op, is_even_already=remains.lanes is not None and not remains.is_changed)
        for step in steps[number : number + 1]:
            assert isinstance(step, Step)
            if isinstance(step, Repeat) and not as_version_1:
                op = Repeat(rebuilt(steps[:number], split_at), step.times, resumed=op)
            else:
                op = step.on(op)
    return op, rest


def _chain_of(epoch: int, steps: Sequence[Op], basis: Basis) -> Op:
    assert basis.beneath
    is_old = basis.where == RESUMED_IN_VERSION_1
    return resumed_chain(steps, basis.steps_beneath, basis.layout.split_at, epoch, basis.beneath, is_old)[0]
