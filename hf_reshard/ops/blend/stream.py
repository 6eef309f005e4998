"""One consumer's stream of a blend, which can say of any span what it holds of each source."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.ops.blend.supply import SourcePiece
from hf_reshard.rows import ArrowRows, Types
from hf_reshard.streams.base import Stream, SubStream, row_count
from hf_reshard.streams.chunk import Cursor
from hf_reshard.streams.listed import Listed
from hf_reshard.streams.merge import MergeCursor
from hf_reshard.streams.sequence import spans_left
from hf_reshard.streams.staged import Staged, StagedCursor
from hf_reshard.streams.tally import Tally

Left = Iterator[tuple[str, SourcePiece]]  # each with its source's name


class Strand(NamedTuple):
    """One of the streams that are merged. A sized blend has one for each source in each stage."""

    name: str
    stream: Stream
    pieces: list[SourcePiece]
    in_sequence: bool = False  # whether `stream` is an `InSequence` of the pieces, rather than the only one
    interleaves: bool = False  # see `InSequence`


class Blended(SubStream):
    def __init__(
        self,
        strands: list[Strand],
        merged: Callable[[Sequence[Stream]], Stream],
        unwanted: Callable[[], Left] | None = None,
        numbered: bool = False,
    ) -> None:
        """`merged` merges any streams as the strands are.

        A `numbered` blend gives all that its strands hold, and `unwanted` gives the rows that no consumer's do.
        """
        super().__init__(merged([strand.stream for strand in strands]))
        self.strands, self._merged, self.unwanted, self.numbered = strands, merged, unwanted, numbered

    def _merge_cursor(self, cursor: Cursor) -> MergeCursor:
        return MergeCursor(*(StagedCursor(*cursor).merge if isinstance(self.parent, Staged) else cursor))

    def _taken(self, cursor: Cursor) -> list[int]:
        if self._merge_cursor(cursor).is_open_end:
            return [row_count(strand.stream) for strand in self.strands]
        return (
            StagedCursor(*cursor).taken if isinstance(self.parent, Staged) else list(MergeCursor(*cursor).taken or ())
        )

    def origin(self) -> Stream:
        return self

    def tally(self, cursor: Cursor) -> Tally:
        found = Tally()
        for strand, count in zip(self.strands, self._taken(cursor), strict=True):
            found[strand.name] += count
        return found

    def source_names(self, a: Cursor, b: Cursor, rows: int) -> np.ndarray | None:
        order = self.order(a, b, rows)
        return None if order is None else np.array([strand.name for strand in self.strands], object)[order]

    def pieces(self) -> list[list[SourcePiece]]:
        """What it reads of each source."""
        found: dict[str, list[SourcePiece]] = {}
        for strand in self.strands:
            found.setdefault(strand.name, []).extend(strand.pieces)
        return list(found.values())

    def order(self, a: Cursor, b: Cursor, rows: int) -> np.ndarray | None:
        """Each row's strand, in a span that was read; None unless it has `rows` rows. No source is read for this."""
        counts = np.subtract(self._taken(b), self._taken(a)).tolist()
        # Which of a strand's pieces a row is from is known only if they come one after another.
        if sum(counts) != rows or any(one.interleaves for one in self.strands):
            return None

        def with_cursors(cursor: Cursor, cursors: list[int]) -> Cursor:
            merge = list(self._merge_cursor(cursor)._replace(cursors=cursors))
            return list(StagedCursor(*cursor)._replace(merge=merge)) if isinstance(self.parent, Staged) else merge

        merged = self._merged([_saying(number, count) for number, count in enumerate(counts)])
        chunks = merged.read(with_cursors(a, [0] * len(counts)), with_cursors(b, counts))
        return np.concatenate([chunk.data.arrow(Types(Features(), False))["strand"].to_numpy() for chunk in chunks])

    def left(self, a: Cursor, b: Cursor, order: np.ndarray | None = None, unread: np.ndarray | None = None) -> Left:
        """A span's rows, source by source. With its `order`, only the rows that are marked `unread`."""
        spans = zip(self._merge_cursor(a).cursors, self._merge_cursor(b).cursors, strict=True)
        for number, (strand, (start, stop)) in enumerate(zip(self.strands, spans, strict=True)):
            own = None if unread is None else unread[order == number]
            parts = spans_left(start, stop) if strand.in_sequence else {0: (start, stop)}
            if not parts and strand.pieces:  # an empty span tells a source that has ended from one that is new
                parts = {len(strand.pieces) - 1: (MergeCursor(*start).cursors[-1],) * 2}
            for n, span in parts.items():
                piece = strand.pieces[n].between(*span)
                if own is None:
                    yield strand.name, piece
                    continue
                rows = len(own) if len(strand.pieces) == 1 else _taken(stop)[n] - _taken(start)[n]
                wanted, own = own[:rows], own[rows:]
                if wanted.any():
                    yield strand.name, piece.picking(wanted)


def _taken(cursor: Cursor) -> list[int]:
    return MergeCursor(*cursor).taken or []


def _saying(number: int, count: int) -> Stream:
    """`count` rows that hold only `number`."""
    return Listed(count, lambda a, b: ArrowRows(pa.table({"strand": np.full(b - a, number)})), 1)
