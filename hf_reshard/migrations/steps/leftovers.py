"""How the earlier releases dealt what consumers had left to other consumers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import partial
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

from hf_reshard.chain.blend.operation import STRATEGIES
from hf_reshard.migrations.positions import BLEND_VERSION, Continuation, Piece, SourcePiece
from hf_reshard.migrations.steps.base import Context
from hf_reshard.migrations.steps.blend import Blend, opened_piece
from hf_reshard.migrations.streams.base import Stream, narrow_rows
from hf_reshard.migrations.streams.chain import MOST_OWED_PASSES
from hf_reshard.migrations.streams.merge import InSequence
from hf_reshard.migrations.streams.sources import Absent
from hf_reshard.source.space import CutPolicy
from hf_reshard.work.shares import Rank, Share, share

P = TypeVar("P", Piece, SourcePiece)


def dealt(pieces: Sequence[P], open_piece: Callable[[P], Stream], levels: Share) -> list[P]:
    """The pieces are laid end to end by size, and cut for the rank, and then again for its worker."""
    for index, count in levels:
        streams = list(map(open_piece, pieces))
        sizes = [max(stream.size(*stream.span), 1) for stream in streams]
        (lo, hi), mine = narrow_rows(0, sum(sizes), ((index, count),)), []
        for piece, stream, size, end in zip(pieces, streams, sizes, accumulate(sizes), strict=True):
            first, last = max(lo - (end - size), 0), min(hi - (end - size), size)
            if first < last:
                fractions = Fraction(first, size), Fraction(last, size)
                mine.append(piece.between(*stream.cut(*stream.span, *fractions, CutPolicy(sum(sizes) // count))))
        pieces = mine
    return list(pieces)


def from_pass(piece: P, stream: Stream, lap: int) -> P:
    """A piece from the start of that pass on, or all of it if its `stream` can't tell passes apart."""
    start = stream.at_lap(stream.span[0], lap)
    return piece if start is None else piece.between(start, stream.span[1])


class Owed(NamedTuple, Generic[P]):
    """What is left of the passes that consumers have begun."""

    first: list[P]  # of the earliest pass that isn't finished
    later: list[P]
    unending: list[P]  # pieces that have no end, and whose passes can't be told apart
    next_lap: int
    furthest: P | None  # the piece that was in the latest pass, if any went on from pass to pass

    @property
    def groups(self) -> list[list[P]]:
        return [self.first, self.later, self.unending]


def owed(pieces: Sequence[P], open_piece: Callable[[P], Stream]) -> Owed[P]:
    """Sort pieces by their pass. Those that repeat are ended where the consumer that was furthest ends its pass."""
    finite: list[tuple[int, P]] = []
    repeating: list[tuple[int, P, Stream]] = []
    unending, next_lap, furthest = [], 0, None
    for piece in pieces:
        stream = open_piece(piece)
        start = stream.span[0]
        lap = stream.lap(start) or 0
        if not stream.endless:
            finite.append((lap, piece))
        elif (beginning := stream.at_lap(start, lap)) is None:
            unending.append(piece)
        else:
            repeating.append((lap, piece, stream))
            if (reached := lap + (start != beginning)) >= next_lap:
                next_lap, furthest = reached, piece
    for lap, piece, stream in repeating:
        if lap < next_lap:
            start = stream.span[0]
            finite.append((lap, piece.between(start, stream.at_lap(start, min(next_lap, lap + MOST_OWED_PASSES)))))
    earliest = min((lap for lap, _ in finite), default=0)
    first, later = [], [piece for lap, piece in finite if lap > earliest]
    for piece in (piece for lap, piece in finite if lap == earliest):
        stream = open_piece(piece)
        start, stop = stream.span
        middle = stream.at_lap(start, earliest + 1)
        if middle is None or middle == stop or stream.lap(stop) == earliest:
            first.append(piece)
        else:
            first.append(piece.between(start, middle))
            later.append(piece.between(middle, stop))
    return Owed(first, later, unending, next_lap, furthest)


@dataclass(eq=False)
class Continued(Blend):
    """A blend that went on from what was left of each source.

    Its `sources` are followed by the same ones as they were shuffled at other places in earlier blends.
    """

    continuation: Continuation = field(kw_only=True)
    shuffled_as: dict[tuple[int, tuple[int, int]], int] = field(kw_only=True)  # by a source's number and place
    dealing_to: tuple[Rank, Share] | None = field(kw_only=True)  # a rank and its worker, unless the pieces are its own

    @staticmethod
    def of(blend: Blend, continuation: Continuation, dealing_to: tuple[Rank, Share] | None) -> "Continued":
        sources, shuffled_as = list(blend.sources), {}
        for number, pieces in enumerate(continuation.pieces):
            for place in dict.fromkeys(piece.reading.place for piece in pieces):
                shuffled_as[number, place] = len(sources)
                sources.append(blend.placed(blend.sources[number], *place))
        same: dict[str, Any] = {one.name: getattr(blend, one.name) for one in fields(Blend)} | {
            "sources": tuple(sources)
        }
        return Continued(**same, continuation=continuation, shuffled_as=shuffled_as, dealing_to=dealing_to)

    def _open_piece(self, context: Context, number: int, piece: SourcePiece) -> Stream:
        op = self.sources[self.shuffled_as.get((number, piece.reading.place), number)]
        return Absent() if number in self.gone else opened_piece(piece, op, self.of_source(context, number))

    def open(self, context: Context, _: Share) -> Stream:
        (row, pieces, is_numbered, is_endless, turn), strands = self.continuation, []
        if self.dealing_to:
            pieces = [self._dealt(context, number, *self.dealing_to) for number in range(len(self.names))]
        for stage in range(1 + len(self.schedule)) if is_numbered else [None]:
            for number in range(len(self.names)):
                own = [piece for piece in pieces[number] if stage in (None, piece.stage)]
                sequence = InSequence([self._open_piece(context, number, piece) for piece in own])
                strands.append(self.strand(context, number, sequence, own)._replace(sequence=sequence))
        if is_numbered:
            blended = self.merged_by_stage(context, strands, turn)
        else:
            size = None if self.rows_wanted is None or is_endless else sum(self.source_totals(context))
            until = STRATEGIES[self.strategy] if self._has_to_stop else "drained"
            blended = self.merged(context, strands, turn, until, row, size)
        blended.joins_rows = True
        return blended

    @property
    def _has_to_stop(self) -> bool:
        """Whether its strategy ends it."""
        return self.rows_wanted is None and not self.continuation.is_endless and not self.endless

    def _dealt(self, context: Context, number: int, node: Rank, workers: Share) -> list[SourcePiece]:
        """This consumer's part of what is left of a source, and then its share of the passes that none has begun."""
        open_piece, pieces = partial(self._open_piece, context, number), self.continuation.pieces[number]
        op, levels = self.sources[number], share(node[:2]) + workers
        if self.continuation.is_numbered:
            stages = ([piece for piece in pieces if piece.stage == n] for n in range(1 + len(self.schedule)))
            groups = (group for stage in stages for group in owed(stage, open_piece).groups)
            return [own for group in groups for own in dealt(group, open_piece, levels)]
        lapped = STRATEGIES[self.strategy] == "lapped"
        repeats = op.endless or lapped or self.continuation.is_endless or self.rows_wanted is not None
        left, mine = owed(pieces, open_piece), []
        for group in left.groups:
            for picked in (True, False):
                mine += dealt([piece for piece in group if (piece.picks is not None) == picked], open_piece, levels)
        if left.unending or (pieces and not repeats):
            return mine
        form = "share" if op.endless or not repeats else "passes" if lapped and self._has_to_stop else "endless"
        if left.furthest:
            reading = left.furthest.reading
        elif pieces:
            reading = max((piece.reading for piece in pieces), key=lambda one: one.outer_lap)
        else:
            reading = self.reading(context, number, form)
        reading = reading._replace(node=node, share=workers) if op.per_rank else reading._replace(share=levels)
        later = SourcePiece(reading._replace(form=form, blend_version=BLEND_VERSION))
        if not pieces:
            return [later]
        return [*mine, from_pass(later, open_piece(later), left.next_lap if left.furthest else 1)]
