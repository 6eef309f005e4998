"""Packed rows: documents' tokens end to end, cut every `seq_len`."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_reshard.rows import Rows
from hf_reshard.stages.chunk import Chunk, Feed, Mark
from hf_reshard.stages.pack.row_shape import RowShape
from hf_reshard.stages.pack.tokens import Tokens
from hf_reshard.stages.sequence import ItemMark
from hf_reshard.stages.stage import Stage, beneath
from hf_reshard.work.items import Trimmed, Work


@dataclass(frozen=True)
class _Batch:
    """Documents that were tokenised together."""

    first: int  # how many came before them
    before: Mark
    after: Callable[[int], Mark]
    starts: np.ndarray  # where each would begin among the tokens in hand, were none of it trimmed
    ends: np.ndarray
    trimmed: Trimmed | None
    carried: tuple[tuple[Callable[[int], Mark], np.ndarray], ...]  # of earlier batches: documents with tokens in hand

    def within(self, start: int, stop: int) -> np.ndarray:
        """Its documents that have tokens in a range of those in hand."""
        return np.flatnonzero(np.maximum(self.starts, start) < np.minimum(self.ends, stop))


class PackMark(NamedTuple):
    batch: _Batch
    document: int  # in the batch: the one that holds the row's last token
    gone: int  # of its tokens
    tokens: tuple[int, int]  # the row's, among those in hand

    def made_of(self) -> list[Mark]:
        parts = [*(() if self.tokens[0] else self.batch.carried), (self.batch.after, self.batch.within(*self.tokens))]
        return [after(document) for after, documents in parts for document in documents.tolist()]

    @property
    def inner(self) -> Mark:
        return self.batch.after(self.document)

    @property
    def before(self) -> Mark:
        return self.batch.after(self.document - 1) if self.document else self.batch.before

    @property
    def number(self) -> int:
        return self.batch.first + self.document


class Wrapping(Stage):
    def __init__(self, parent: Stage, documents: Callable[[Rows], Tokens], shape: RowShape, level: int, most: int):
        """`documents` gives the tokens of up to `most` rows. `level` is that of those rows."""
        self._parent, self._documents, self._shape, self._level, self._most = parent, documents, shape, level, most
        self._overlap = int(shape.shift_labels)  # the next row starts on the token that is this one's last label

    def chunks(self) -> Iterator[Chunk]:
        feed, length = Feed(self._parent.chunks()), self._shape.seq_len
        in_hand = Tokens.joined([])  # those that have filled no row yet
        carried: list[tuple[Callable[[int], Mark], np.ndarray]] = []  # their documents, as in `_Batch`
        before, first, size = None, 0, 8
        while chunk := feed.some(size):
            trimmed = self._trimming(chunk)
            documents = self._tokens_of(chunk, trimmed)
            skipped = min(trimmed.start, len(documents.ids)) if trimmed else 0  # a new map() may have shortened it
            starts = documents.starts + (len(in_hand.ids) - skipped)
            batch = _Batch(first, before, chunk.after, starts, starts + documents.lengths, trimmed, tuple(carried))
            if skipped:
                documents = documents.between(skipped, len(documents.ids))
            in_hand = Tokens.joined([in_hand, documents])
            before, first, size = chunk.end, first + len(chunk), min(4 * size, self._most)
            del chunk

            row_ends = range(length, len(in_hand.ids) - self._overlap + 1, length)
            if row_ends:
                carried = []
            waiting = batch.within(len(row_ends) * length, len(in_hand.ids))
            if len(waiting):
                carried.append((batch.after, waiting))
            if row_ends:
                rows = self._full_rows(in_hand, len(row_ends))
                in_hand = in_hand.between(row_ends[-1], len(in_hand.ids))
                yield Chunk(rows, partial(self._mark, batch, row_ends))

    def _tokens_of(self, chunk: Chunk, trimmed: Trimmed | None) -> Tokens:
        return self._trimmed(self._documents(chunk.data), trimmed)

    @staticmethod
    def _trimmed(tokens: Tokens, trimmed: Trimmed | None) -> Tokens:
        """Only at its end."""
        return tokens.take(np.zeros(1, int), trimmed.stop) if trimmed else tokens

    def _full_rows(self, tokens: Tokens, count: int) -> Rows:
        return self._shape.full_rows(tokens)

    def _trimming(self, chunk: Chunk) -> Trimmed | None:
        """A trimmed document that lies beneath another pack is that pack's, so the search ends at its mark."""
        mark = beneath(chunk.after(0), ItemMark, PackMark) if len(chunk) == 1 else None
        return mark.item if isinstance(mark, ItemMark) and isinstance(mark.item, Trimmed) else None

    def _mark(self, batch: _Batch, ends: range, row: int) -> PackMark:
        document = bisect_right(batch.starts, ends[row] + self._overlap - 1) - 1
        tokens = ends[row] - self._shape.seq_len, ends[row] + self._overlap
        return PackMark(batch, document, ends[row] - batch.starts.item(document), tokens)

    def work(self, start: Mark, stop: Mark) -> Work:
        if start and stop and start.number == stop.number:
            return self._tokens(start, start.gone, stop.gone + self._overlap) if start.gone < stop.gone else ()
        head = self._tokens(start, start.gone, None) if start else ()
        tail = self._tokens(stop, None, stop.gone + self._overlap) if stop else ()
        if stop and stop.number == (start.number + 1 if start else 0):
            return head + tail
        return head + self._parent.work(start and start.inner, stop and stop.before) + tail

    def _tokens(self, mark: PackMark, start: int | None, stop: int | None) -> Work:
        """Some of the tokens that are left of the document at a mark."""
        batch, item = mark.batch, mark.batch.trimmed
        if start == batch.ends[mark.document] - batch.starts[mark.document]:
            return ()
        if item is None:
            work = self._parent.row(mark.before, mark.inner)
            item = Trimmed(work, 0, level=self._level, lap=work[0].lap)
        return (replace(item, start=item.start if start is None else start, stop=item.stop if stop is None else stop),)
