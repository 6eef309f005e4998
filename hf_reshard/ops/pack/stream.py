"""The stream of packed rows: documents' tokens end to end, cut every `seq_len`."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from hf_reshard.ops.pack.row_shape import RowShape
from hf_reshard.ops.pack.tokens import Tokens
from hf_reshard.rows import Rows
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, Joined, Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span
from hf_reshard.streams.grouped import GroupCursor, InGroups

Bracket = Callable[[int], list[Cursor]]  # for a document of a batch: its cursor's `onward`, `start` and `end`


class Packed(InGroups, Joined):
    """A cursor is the first four fields of a `GroupCursor`: the group is one document, and `given` counts tokens."""

    def __init__(self, parent: Stream, documents: Callable[[Rows], Tokens], shape: RowShape, tokenises: bool) -> None:
        """`documents` gives the tokens of some rows."""
        super().__init__(parent)
        self._documents, self._shape = documents, shape
        self._overlap, self._batch_bytes = int(shape.shift_labels), (2 if tokenises else 8) * MIB
        self.span = [parent.span[0]], [parent.span[1]]

    def _batches(self, first: GroupCursor, last: GroupCursor) -> Iterator[tuple[Tokens, Bracket, int]]:
        """Documents some at a time, with their cursors, and how many tokens of the first are gone."""
        skip, estimate = first.given, self.parent.size_estimate()
        size, most = 8, max(min(int((self._batch_bytes << SHIFT) / estimate.expansion / estimate.row), 1000), 8)
        spans = _spans_before_last_document(first, last)
        last_document = [(last.start, last.end, None)] if last.inside else []
        for number, (before, end, onward) in enumerate(spans + last_document):
            feed = Feed(self.parent.read(before, end))
            while chunk := feed.exactly(size):
                documents = self._documents(chunk.data)
                if number == len(spans):  # the span ends inside this document
                    documents = documents.take(np.zeros(1, int), last.given + self._overlap)
                yield documents, partial(_bracket, onward, before, chunk.after), skip
                before, skip, size = chunk.end, 0, min(4 * size, most)

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        length, overlap, tokens = self._shape.seq_len, self._overlap, Tokens.joined([])
        for documents, bracket, skip in self._batches(GroupCursor(*a), GroupCursor(*b)):
            starts = documents.starts + (len(tokens.ids) - skip)
            tokens = Tokens.joined([tokens, documents.between(skip, len(documents.ids)) if skip else documents])
            if ends := range(length, len(tokens.ids) - overlap + 1, length):
                rows, tokens = self._shape.full_rows(tokens), tokens.between(ends[-1], len(tokens.ids))
                yield Chunk(rows, partial(_cursor, ends, starts, bracket, overlap))

    def size(self, a: Cursor, b: Cursor) -> int:
        first, last = GroupCursor(*a), GroupCursor(*b)
        return 0 if first.in_group_of(last) else self.parent.size(*first.whole_groups_until(last))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """Between documents. The rest of a document that has begun goes to the first part."""
        first, last = GroupCursor(*a), GroupCursor(*b)
        if first.in_group_of(last):
            return b if lo == 1 else a, b if hi == 1 else a
        whole = first.whole_groups_until(last)
        start, stop = self.parent.cut(*whole, lo, hi, policy)
        if lo == 0 and start == whole[0]:
            begin = a
        else:
            begin = [start, first.start, first.end, first.given] if lo == 0 and first.inside else [start]
        return begin, b if hi == 1 else a if hi == 0 else [stop]

    cost = Stream.cost


def _spans_before_last_document(first: GroupCursor, last: GroupCursor) -> list[tuple[Cursor, Cursor, Cursor]]:
    """The parent's spans to read, each with the `onward` that cursors inside it have."""
    if first.in_group_of(last):
        return []
    start, stop = first.whole_groups_until(last)
    if first.reads_on:
        return [(first.start, stop, None)]
    return [(first.start, first.end, first.onward)] * first.inside + [(start, stop, None)]


def _bracket(onward: Cursor, before: Cursor, after: Callable[[int], Cursor], number: int) -> list[Cursor]:
    return [onward, after(number - 1) if number else before, after(number)]


def _cursor(ends: range, starts: np.ndarray, bracket: Bracket, overlap: int, row: int) -> Cursor:
    """In the document that holds the row's last token. With labels, the next row starts on that token."""
    number = bisect_right(starts, ends[row] + overlap - 1) - 1
    return [*bracket(number), ends[row] - int(starts[number])]
