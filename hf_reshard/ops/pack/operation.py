"""pack: documents joined and cut to rows of exactly `seq_len` tokens."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features, List, Value

from hf_reshard.errors import DataError
from hf_reshard.ops.base import Op
from hf_reshard.ops.batch import Joined, Joining
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.pack.tokenizer import Tokenizer, load_tokenizer
from hf_reshard.ops.pack.tokens import Tokens
from hf_reshard.plan.shares import Share
from hf_reshard.rows import ArrowRows, Rows
from hf_reshard.schema.arrays import Misfit, values_of
from hf_reshard.schema.conform import Row
from hf_reshard.schema.unify import is_list
from hf_reshard.sizes import MIB, whole_number
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span
from hf_reshard.streams.grouped import middle, same_group


@dataclass(frozen=True, eq=False)
class Pack(Joining):
    seq_len: int
    column: str
    tokenizer: Tokenizer | None
    eos: int | None
    shift_labels: bool

    drops_rows = counting_packs_all = True

    def open(self, context: ReadContext, share: Share) -> Stream:
        return _Packed(self.open_parent(context, share), self)

    @property
    def features(self) -> Features:
        return Features(dict.fromkeys(["input_ids", "labels"][: 1 + self.shift_labels], List(Value("int32"))))

    def describe(self) -> str:
        tokens = self.tokenizer and self.tokenizer.fingerprint()
        options = f"tokenizer={tokens}, eos={self.eos}, shift_labels={self.shift_labels}"
        return f"pack({self.seq_len}, {self.column!r}, {options})"

    def documents(self, rows: Rows) -> Tokens:
        tokens = rows.narrowed((self.column,)).process(self._of_dicts, self._of_table).narrowed()
        return tokens if self.eos is None else tokens.each_ending_with(self.eos)

    def _of_table(self, table: pa.Table) -> Tokens:
        if self.column not in table.column_names:
            raise Misfit  # `_of_dicts` says what is wrong
        column = table[self.column]
        if is_list(column.type) and pa.types.is_integer(column.type.value_type) and not self.tokenizer:
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            if not column.null_count and not column.flatten().null_count:
                return Tokens.of_column(column)
        return self._of_values(values_of(column))

    def _of_dicts(self, rows: list[Row]) -> Tokens:
        try:
            values = [row[self.column] for row in rows]
        except KeyError:
            raise DataError(f"pack: no column {self.column!r} among {list(rows[0])}; pass column=") from None
        return self._of_values(values)

    def _of_values(self, values: list[Any]) -> Tokens:
        kinds = set(map(type, values))
        if NoneType in kinds:
            raise DataError(f"pack: column {self.column!r} holds a null; load with drop_null=[{self.column!r}]")
        if self.tokenizer and all(issubclass(kind, str) for kind in kinds):
            return self.tokenizer.encode(values)
        with suppress(ValueError, TypeError, OverflowError):
            if not self.tokenizer:
                return Tokens.of_lists(values)
        raise DataError(f"pack: column {self.column!r} must hold text with tokenizer=, and token ids without")


def pack(
    parent: Op,
    seq_len: int,
    *,
    tokenizer: Any = None,
    column: str | None = None,
    eos: Any = None,
    shift_labels: bool = False,
) -> Pack:
    known = parent.features
    loaded = None if tokenizer is None else load_tokenizer(tokenizer)
    if column is None:
        # In a blend, one source may be text and another already tokens.
        has_tokens = known is not None and "input_ids" in known and "text" not in known
        column = "text" if loaded and not has_tokens else "input_ids"
    if known and column not in known:
        hint = "tokenizer=" if "text" in known and not loaded else "column="
        raise ValueError(f"pack: no column {column!r} among {list(known)}; pass {hint}")
    is_text = isinstance(known[column], Value) if known else bool(loaded)
    if is_text and not loaded:
        raise ValueError(f"pack: column {column!r} holds no token ids; pass tokenizer=")
    if isinstance(eos, str):
        token, eos = eos, loaded and loaded.token_id(eos)
        if eos is None:
            raise ValueError(f"pack: eos={token!r} is not a token of the tokenizer")
    elif eos is None and loaded and is_text and (eos := loaded.eos) is None:
        raise ValueError("pack: the tokenizer names no end token; pass eos=, or eos=False for none")
    eos = None if eos is None or eos is False else whole_number(eos, "eos")
    return Pack(
        parent, whole_number(seq_len, "seq_len", 1), column, loaded if is_text else None, eos, bool(shift_labels)
    )


class _Packed(Joined):
    """A cursor is [parent's cursor], or [onward, start, end, offset] inside the document from `start` to `end`."""

    def __init__(self, parent: Stream, op: Pack) -> None:
        super().__init__(parent)
        self._op, self._schema = op, op.features.arrow_schema
        self.span = [parent.span[0]], [parent.span[1]]

    def _batches(self, a: Cursor, b: Cursor) -> Iterator[tuple[Tokens, Callable[[int], list[Any]], int]]:
        """Documents with their ends, the [onward, start, end] of each, and how much of the first is gone."""
        op, parent = self._op, self.parent
        start, stop = middle(a, b)
        spans: list[tuple[Cursor, Cursor, Cursor]] = [(start, stop, None)]
        if same_group(a, b):
            spans = []
        elif len(a) > 1:
            spans = [(a[1], stop, None)] if a[0] is None else [(a[1], a[2], a[0]), *spans]
        skip, size_estimate = a[3] if len(a) > 1 else 0, parent.size_estimate()
        batch_bytes = (2 if op.tokenizer else 8) * MIB
        size, most = 8, max(min(int((batch_bytes << SHIFT) / size_estimate.expansion / size_estimate.row), 1000), 8)
        for number, (before, end, onward) in enumerate(spans + [(b[1], b[2], None)] if len(b) > 1 else spans):
            feed = Feed(parent.read(before, end))
            while chunk := feed.exactly(size):
                documents = op.documents(chunk.data)
                if number == len(spans):
                    documents = Tokens.of_arrays([documents.ids[: min(b[3] + op.shift_labels, documents.lengths[0])]])
                yield documents, partial(_bracket, onward, before, chunk.after), skip
                before, skip, size = chunk.end, 0, min(4 * size, most)

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        length, overlap, tokens = self._op.seq_len, int(self._op.shift_labels), np.empty(0, np.int32)
        for documents, bracket, skip in self._batches(a, b):
            starts = np.cumsum(documents.lengths) - documents.lengths + (len(tokens) - skip)
            tokens = np.concatenate((tokens, documents.ids[skip:]))
            if ends := range(length, len(tokens) - overlap + 1, length):
                offsets = np.arange(0, ends[-1] + 1, length, dtype=np.int32)
                columns = [pa.ListArray.from_arrays(offsets, tokens[at : ends[-1] + at]) for at in range(1 + overlap)]
                tokens = tokens[ends[-1] :]
                yield Chunk(ArrowRows(self._table(columns)), partial(_cursor, ends, starts, bracket, overlap))

    def _table(self, columns: list[pa.Array]) -> pa.Table:
        """Ids that int32 can't hold keep their own type."""
        if columns[0].type == self._schema.types[0]:
            return pa.Table.from_arrays(columns, schema=self._schema)
        return pa.Table.from_arrays(columns, self._schema.names)

    def size(self, a: Cursor, b: Cursor) -> int:
        return 0 if same_group(a, b) else self.parent.size(*middle(a, b))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        if same_group(a, b):
            return b if lo == 1 else a, b if hi == 1 else a
        whole = middle(a, b)
        start, stop = self.parent.cut(*whole, lo, hi, policy)
        first = [start] if lo > 0 else a if start == whole[0] else [start, *a[1:]]
        return first, b if hi == 1 else a if hi == 0 else [stop]

    cost = Stream.cost

    def origin(self) -> Stream:
        return self


def _bracket(onward: Cursor, before: Cursor, after: Callable[[int], Cursor], number: int) -> list[Any]:
    return [onward, after(number - 1) if number else before, after(number)]


def _cursor(ends: range, starts: np.ndarray, bracket: Callable[[int], list[Any]], overlap: int, row: int) -> Cursor:
    """In the document that holds the row's last token. With labels, the next row starts on that token."""
    number = bisect_right(starts, ends[row] + overlap - 1) - 1
    return [*bracket(number), ends[row] - int(starts[number])]
