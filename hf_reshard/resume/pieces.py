"""The stream that a consumer reads: the pieces that it has left. A run that wasn't resumed has one."""

from hf_reshard.resume.position import Piece, Spare
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Cursor
from hf_reshard.streams.numbered import Numbered
from hf_reshard.streams.sequence import InSequence, spans_left
from hf_reshard.streams.tally import Tally


class Pieces(InSequence):
    def __init__(self, pieces: list[Piece], streams: list[Stream], spare: Spare | None = None) -> None:
        """`spare` is that of the whole job."""
        super().__init__(streams)
        self._pieces, self.spare = pieces, spare or []

    def left(self, a: Cursor, b: Cursor) -> list[Piece]:
        """What a span of this stream holds."""
        return [self._pieces[number].between(*span) for number, span in spans_left(a, b).items()]

    def tally(self, cursor: Cursor) -> Tally | None:
        if [piece.start for piece in self._pieces] != [None] or isinstance(self.streams[0].origin(), Numbered):
            return super().tally(cursor)
        [(inner, _)] = spans_left(cursor, self.span[1]).values()
        return self.streams[0].tally(inner)  # with the rows that skip() passed over, since a schedule counts them
