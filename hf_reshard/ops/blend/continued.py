"""A blend that goes on from what a saved run left of each source."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from hf_reshard.ops.blend.operation import STRATEGIES, Blend
from hf_reshard.ops.blend.stream import Strand
from hf_reshard.ops.blend.supply import Absent, SourcePiece
from hf_reshard.ops.context import BLEND_VERSION, ReadContext
from hf_reshard.plan.shares import Rank, Share, Turn, share
from hf_reshard.streams.base import Stream
from hf_reshard.streams.leftovers import cached_by_id, dealt, from_pass, owed
from hf_reshard.streams.sequence import InSequence


class Onward(NamedTuple):
    """Where a blend goes on. Once dealt, this is all that is needed to open one consumer's stream again."""

    row: int  # how many rows the run has given
    pieces: list[list[SourcePiece]]  # for each source; of all consumers until they are dealt
    is_numbered: bool  # whether they are exactly the rows that a sized blend still has to give
    is_endless: bool  # whether `repeat(None)` lies above it
    turn: Turn = Turn()

    @staticmethod
    def load(saved: list[Any]) -> "Onward":
        row, pieces, is_numbered, is_endless, turn = saved
        return Onward(row, [list(map(SourcePiece.load, own)) for own in pieces], is_numbered, is_endless, Turn(*turn))


@dataclass(frozen=True, eq=False)
class Continued(Blend):
    """Its `sources` are followed by the same ones as they were shuffled at other places in earlier blends."""

    onward: Onward = field(kw_only=True)
    shuffled_as: dict[tuple[int, tuple[int, int]], int] = field(kw_only=True)  # by a source's number and `Supply.place`
    dealing_to: tuple[Rank, Share] | None = field(kw_only=True)  # a rank, and its worker; None if `onward` is its own

    def _open_piece(self, context: ReadContext, number: int, piece: SourcePiece) -> Stream:
        if number in self.absent:
            return Absent()
        op = self.sources[self.shuffled_as.get((number, piece.supply.place), number)]
        return piece.open(op, self.of_source(context, number))

    def open(self, context: ReadContext, _: Share) -> Stream:
        onward, strands = self.onward, []
        pieces = onward.pieces
        if self.dealing_to:
            pieces = [self._dealt(context.quietly(), number, *self.dealing_to) for number in range(len(self.names))]
        for stage in range(1 + len(self.schedule)) if onward.is_numbered else [None]:
            for number, name in enumerate(self.names):
                own = [piece for piece in pieces[number] if stage in (None, piece.stage)]
                stream = InSequence([self._open_piece(context, number, piece) for piece in own])
                strands.append(Strand(name, self.labelled(stream, number, context), own, True, stream.interleaves))
        if onward.is_numbered:
            blended = self.merged_by_stage(context, strands, onward.turn)
        else:
            until = STRATEGIES[self.strategy] if self._has_to_stop else "drained"
            blended = self.merged(context, strands, onward.turn, until, onward.row, self._size(context))
        blended.joins_rows = True  # no shuffle above may cut it in shards, whose rows no state could name by source
        return blended

    def _size(self, context: ReadContext) -> int | None:
        return None if self.rows_wanted is None or self.onward.is_endless else sum(self.source_totals(context))

    @property
    def _has_to_stop(self) -> bool:
        """Whether its strategy ends it."""
        return self.rows_wanted is None and not self.onward.is_endless and not self.endless

    def _dealt(self, context: ReadContext, number: int, node: Rank, workers: Share) -> list[SourcePiece]:
        """This consumer's part of what is left of a source, and then its share of the passes that none has begun."""
        open_piece, pieces = cached_by_id(partial(self._open_piece, context, number)), self.onward.pieces[number]
        op, levels = self.sources[number], share(node[:2]) + workers
        if self.onward.is_numbered:
            stages = ([piece for piece in pieces if piece.stage == n] for n in range(1 + len(self.schedule)))
            groups = (group for stage in stages for group in owed(stage, open_piece).groups)
            return [own for group in groups for own in dealt(group, open_piece, levels)]
        lapped = STRATEGIES[self.strategy] == "lapped"
        repeats = op.endless or lapped or self.onward.is_endless or self.rows_wanted is not None
        left, mine = owed(pieces, open_piece), []
        for group in left.groups:
            for picked in (True, False):  # what a window held was due first
                mine += dealt([piece for piece in group if (piece.picks is not None) == picked], open_piece, levels)
        if left.unending or pieces and not repeats:
            return mine
        if op.endless or not repeats:
            form = "share"
        elif lapped and self._has_to_stop:
            form = "passes"
        else:
            form = "endless"
        if left.furthest:
            supply = left.furthest.supply
        elif pieces:
            supply = max((piece.supply for piece in pieces), key=lambda one: one.outer_lap)
        else:
            supply = self.supply(context, number, form)
        seat = {"node": node, "share": workers} if op.per_rank else {"share": levels}
        later = SourcePiece(supply._replace(form=form, blend_version=BLEND_VERSION, **seat))
        if not pieces:
            return [later]
        return [*mine, from_pass(later, open_piece(later), left.next_lap if left.furthest else 1)]
