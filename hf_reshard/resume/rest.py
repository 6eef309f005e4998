"""resume_from: the rest of an epoch, dealt to a new layout."""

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
from hf_reshard.plan.shares import Share, Turn, share, wrapped
from hf_reshard.planner import planned, skipping_unpermuted
from hf_reshard.resume.by_source import BySource
from hf_reshard.resume.chains import TANGLED, can_go_on_by_source, rebuilt, repeats_for_ever
from hf_reshard.resume.identity import unsplit
from hf_reshard.resume.opening import Opener
from hf_reshard.resume.pieces import Pieces
from hf_reshard.resume.position import Basis, Layout, Piece, Remains, Spare
from hf_reshard.resume.unfolding import Tangled, Unfolded
from hf_reshard.runtime.scan_cache import ScanCache
from hf_reshard.streams.base import Stream
from hf_reshard.streams.leftovers import cached_by_id, dealt, owed
from hf_reshard.streams.locator import RowLocator
from hf_reshard.streams.marks import USUAL_MARKS, Marks, marks_of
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

    # Dealing by size.

    def open(self, context: ReadContext, levels: Share) -> Stream:
        remains = self.remains
        if (own := self._own_pieces(levels)) is not None:
            return self.stream(context, own, remains.spare)
        if by_source := self._by_source(context):
            return self.stream(context, by_source.pieces(levels), by_source.spare)
        open_piece = cached_by_id(self._opener(context.quietly()))
        if remains.version == 1:
            return self.stream(context, dealt(remains.all_pieces, open_piece, levels), remains.spare)
        left = owed(remains.all_pieces, open_piece)
        mine = [piece for group in left.groups for piece in dealt(group, open_piece, levels)]
        if left.furthest and not left.unending:
            later = self._whole_share(levels)
            stream = open_piece(later)
            start = stream.at_lap(stream.span[0], left.next_lap)
            mine.append(later if start is None else later.between(start, stream.span[1]))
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

    def _whole_share(self, levels: Share) -> Piece:
        """What a new run would give to a consumer."""
        ranks = 1 if self.parent.per_rank else 0
        rank, worker = Turn.of(levels[:ranks]), Turn.of(levels[ranks:])
        layout = Layout(rank.consumers, worker.consumers, None, self.remains.origin.split_at)
        return Piece(rank.number, worker.number, basis=Basis(layout, self.remains.version))

    def open_scattered(
        self, context: ReadContext, levels: Share, seed: int, scatter: Callable[[Stream, Share], Stream]
    ) -> Stream:
        return scatter(self.open(context, levels), ())

    # Dealing a blend by source.

    @cached_property
    def _found(self) -> dict[str, BySource | None]:
        return {}

    def _by_source(self, context: ReadContext) -> BySource | None:
        if "by source" not in self._found:
            self._found["by source"] = self._taken_apart(context.quietly().but(resolved=Resolved()))
        return self._found["by source"]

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

    def _located(self, context: ReadContext) -> list[tuple[Piece, RowLocator]]:
        """All that is left, as pieces whose rows can be counted."""
        pieces, ranks = self.remains.all_pieces, context.node.world_size if context.node.even else 1
        if by_source := self._by_source(context):
            pieces = [piece for rank in range(ranks) for piece in by_source.pieces(share((rank, ranks)))]
        open_piece = self._opener(context.quietly(), skipping_unpermuted)

        cache = context.scan_cache

        def key(number: int | None, name: str) -> str:
            return f"rest-{self.hash}-{ranks}-{number}-{name}"

        locators = [RowLocator(partial(open_piece, p), None, cache, partial(key, n)) for n, p in enumerate(pieces)]
        if cache.team_size:
            cache.get(key(None, "shared"), partial(_scan_together, locators, cache))
        return list(zip(pieces, locators, strict=True))

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        if limit is not None:
            return None
        if not context.node.even and (own := self._own_pieces(())) is not None:
            return sum(stream.advance(*stream.span, None)[1] for stream in map(self._opener(context.quietly()), own))
        return sum(locator.total() for _, locator in self._located(context))

    def open_wrapping(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream:
        """As pieces, so that the states of this run can be dealt again."""
        located, mine = self._located(context), []
        for first, last in wrapped(lo, hi, total):
            before = 0
            for piece, locator in located:
                start, stop = max(first - before, 0), min(last - before, locator.total())
                if start < stop:
                    mine.append(piece.between(locator.locate(start), locator.locate(stop)))
                before += locator.total()
        if not (by_source := self._by_source(context)):
            return self.stream(context, mine, self.remains.spare)
        beyond = Unfolded()  # what the sources still hold where a blend ends
        for piece, locator in located:
            if piece.basis and not piece.basis.is_held_group:
                beyond.add(locator.stream, locator.locate(locator.total()), locator.stream.span[1])
        return self.stream(context, mine, by_source.spare + beyond.sources)


def _scan_together(locators: list[RowLocator], cache: ScanCache) -> bool:
    """Each piece is read by one member of the team."""
    unknown = [locator for locator in locators if not locator.stream.countable]

    def scan(number: int) -> Marks:
        stream = unknown[number].stream
        return marks_of(stream, stream.span, None, max(USUAL_MARKS // len(unknown), 8))

    for locator, marks in zip(unknown, cache.together(scan, len(unknown)), strict=True):
        locator.marks(marks.copy)
    return True


def resumed_chain(
    steps: Sequence[Op], count: int, split_at: int | None, epoch: int, remains: Remains, as_version_1: bool = False
) -> tuple[Op, Rest]:
    """`steps` with a `Rest` in place of the first `count`, and that `Rest`."""
    if remains.lanes is not None:  # they stay, and each is given its own pieces
        count = next(number for number, step in enumerate(steps) if isinstance(step, Lanes))
    rest = Rest(rebuilt(steps[:count], remains.origin.split_at), epoch, remains)
    if not as_version_1:
        rest = rest.variant(shuffle=None)  # its order is that of one epoch
    splits_after = count if split_at is None and steps[0].per_rank else split_at and max(split_at, count)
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
