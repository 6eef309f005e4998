"""Dealing spans that consumers had left to other consumers."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from hf_reshard.plan.shares import Share, narrow_rows
from hf_reshard.streams.base import CutPolicy, Stream
from hf_reshard.streams.chunk import Cursor

# A consumer that lags further behind the others, as one with a tiny share may, leaves the rest of its passes out.
_MOST_OWED_PASSES = 8


class Leftover(Protocol):
    """Says how to open a span, and can be stored."""

    def between(self, a: Cursor, b: Cursor) -> Self:
        """The same for a part of that span."""


L = TypeVar("L", bound=Leftover)


def cached_by_id(open_piece: Callable[[L], Stream]) -> Callable[[L], Stream]:
    """Dealing looks at each piece several times, and cursors can't be hashed."""
    known: dict[int, tuple[L, Stream]] = {}

    def opened(piece: L) -> Stream:
        if id(piece) not in known:
            known[id(piece)] = piece, open_piece(piece)  # the piece is kept, so that its id stays its own
        return known[id(piece)][1]

    return opened


def dealt(pieces: Sequence[L], open_piece: Callable[[L], Stream], levels: Share) -> list[L]:
    """The pieces are laid end to end by size, and cut for the rank, and then again for its worker."""
    for index, count in levels:
        sizes = [max(stream.size(*stream.span), 1) for stream in map(open_piece, pieces)]
        lo, hi = narrow_rows(0, sum(sizes), ((index, count),))
        mine = []
        for piece, size, end in zip(pieces, sizes, accumulate(sizes), strict=True):
            first, last = max(lo - (end - size), 0), min(hi - (end - size), size)
            if first < last:
                stream, policy = open_piece(piece), CutPolicy(sum(sizes) // count)
                span = stream.cut(*stream.span, Fraction(first, size), Fraction(last, size), policy)
                mine.append(piece.between(*span))
        pieces = mine
    return list(pieces)


def from_pass(piece: L, stream: Stream, lap: int) -> L:
    """A piece from the start of that pass on, or all of it if its `stream` can't tell passes apart."""
    start = stream.at_lap(stream.span[0], lap)
    return piece if start is None else piece.between(start, stream.span[1])


class Owed(NamedTuple, Generic[L]):
    """What is left of the passes that consumers have begun. Later passes can be shared out anew.

    pass        0        1        2
    rank 0  ########  ####++++            # given
    rank 1  ######--  ++++++++            - `first`       + `later`       `next_lap` is 2
    """

    first: list[L]  # of the earliest pass that isn't finished
    later: list[L]
    unending: list[L]  # pieces that have no end, and whose passes can't be told apart
    next_lap: int
    furthest: L | None  # the piece that was in the latest pass, if any went on from pass to pass

    @property
    def groups(self) -> list[list[L]]:
        """To be dealt one by one, so that every consumer reads them in this order."""
        return [self.first, self.later, self.unending]


def owed(pieces: Sequence[L], open_piece: Callable[[L], Stream]) -> Owed[L]:
    """Sort pieces by their pass. Those that repeat are ended where the consumer that was furthest ends its pass."""
    finite, repeating, unending = list[tuple[int, L]](), list[tuple[int, L]](), list[L]()
    next_lap, furthest = 0, None
    for piece in pieces:
        stream = open_piece(piece)
        start = stream.span[0]
        lap = stream.lap(start) or 0
        if not stream.endless:
            finite.append((lap, piece))
        elif (beginning := stream.at_lap(start, lap)) is None:
            unending.append(piece)
        else:
            repeating.append((lap, piece))
            if (reached := lap + (start != beginning)) >= next_lap:
                next_lap, furthest = reached, piece
    for lap, piece in repeating:
        if lap < next_lap:
            stream = open_piece(piece)
            start = stream.span[0]
            finite.append((lap, piece.between(start, stream.at_lap(start, min(next_lap, lap + _MOST_OWED_PASSES)))))
    earliest = min((lap for lap, _ in finite), default=0)
    first, later = list[L](), [piece for lap, piece in finite if lap > earliest]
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
