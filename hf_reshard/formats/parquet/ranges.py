"""Reading some rows of a Parquet row group from only the pages that hold them.

pyarrow reads a column from its start. So each is given a file in which the wanted pages follow the dictionary at once.
Columns break their pages at different rows, so each is read by itself, and drops its own leading rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_reshard.formats.base import Interval
from hf_reshard.formats.parquet.batches import Batches
from hf_reshard.formats.parquet.pages import Header, Pages
from hf_reshard.schema.arrays import Misfit
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.reading import RangeFile, Seekable, coalesced

_WORTH_SKIPPING = 64 * KIB
_SMALLEST_BATCH_BYTES = 64 * KIB
_LARGEST_HELD_PAGE = 4 * MIB


def page_ranges(columns: Sequence[Pages], runs: Sequence[Interval]) -> list[Interval]:
    """The bytes of the pages that hold these runs of rows, without the dictionaries."""
    return coalesced([pages.bytes_of(pages.holding(*run)) for pages in columns for run in runs], 0)


def length_of(ranges: Sequence[Interval]) -> int:
    return sum(stop - start for start, stop in ranges)


def joined_runs(columns: Sequence[Pages], runs: Sequence[Interval]) -> list[Interval]:
    """Neighbours become one run where beginning anew would decode about as much as reading on."""
    found = [runs[0]]
    for start, stop in runs[1:]:
        reached = (pages.offsets[pages.holding(*found[-1]).stop] for pages in columns)
        gaps = [
            pages.bytes_of(pages.holding(start, stop))[0] - end for pages, end in zip(columns, reached, strict=True)
        ]
        if sum(max(gap, 0) for gap in gaps) < _WORTH_SKIPPING:
            start = found.pop()[0]
        found.append((start, stop))
    return found


@dataclass(frozen=True)
class PagedGroup:
    """Its methods raise ValueError, or what pyarrow does, if the pages aren't what they were said to be."""

    source: RangeFile
    metadata: pq.FileMetaData
    number: int
    columns: dict[int, Pages]  # the wanted ones, by their numbers among the stored columns
    fields: list[pa.Field]  # that those make up
    open_reader: Callable[[Any, list[int]], pq.ParquetReader]  # of a file object, with these columns as dictionaries
    batch_bytes: int
    held: bool

    def fetches(self, runs: list[Interval], most: int) -> Iterator[list[Interval]]:
        """The runs, some at a time. Their pages are then at hand; of a run with over `most` bytes, only the first."""
        columns = list(self.columns.values())
        dictionaries = set[Interval]()
        waiting = runs[::-1]
        while waiting:
            some, size = list[Interval](), 0
            while waiting:
                size += length_of(page_ranges(columns, waiting[-1:]))
                if some and size > most:
                    break
                some.append(waiting.pop())
            ranges = page_ranges(columns, some)
            if length_of(ranges) > most:
                firsts = (pages.bytes_of(pages.holding(some[0][0], some[0][0] + 1)) for pages in columns)
                ranges = [one for one in firsts if length_of([one]) <= _LARGEST_HELD_PAGE]
            self.source.fetch([*ranges, *dictionaries])
            for leaf, pages in self.columns.items():
                if self._header(leaf, pages.holding(*some[0]).start).needs_dictionary:
                    dictionaries.add(pages.dictionary)
            self.source.fetch([*ranges, *dictionaries])
            yield some

    def _header(self, leaf: int, page: int) -> Header:
        start, stop = self.columns[leaf].bytes_of(range(page, page + 1))
        is_repeated = self.metadata.schema.column(leaf).max_repetition_level > 0
        return Header.at(lambda a, b: self.source.between(a, min(b, stop)), start, is_repeated)

    def tables(self, start: int, stop: int) -> Iterator[tuple[int, pa.Table]]:
        """The group's rows `start` to `stop`. Each table comes with the number of its first."""
        leaves = [_Leaf(self._values(leaf, start, stop)) for leaf in self.columns]
        while start < stop:
            rows = min(stop - start, *(leaf.pace() for leaf in leaves))
            yield start, table_of(self.fields, [leaf.take(rows) for leaf in leaves])
            start += rows

    def _values(self, leaf: int, start: int, stop: int) -> Iterator[pa.ChunkedArray]:
        """Of one column from row `start` on."""
        pages = self.columns[leaf]
        wanted = pages.holding(start, stop)
        header, first = self._header(leaf, wanted.start), pages.firsts[wanted.start]
        if wanted.start:  # no other check would notice a wrong number of rows before this page
            one = range(wanted.start, wanted.start + 1)
            rows = sum(map(len, self._decoded(leaf, one, header))) if header.rows is None else header.rows
            if first + rows != pages.firsts[one.stop]:
                raise ValueError("a page holds other rows than the index says")
        for values in self._decoded(leaf, wanted, header):
            if first + len(values) > start:
                yield values.slice(max(start - first, 0))
            first += len(values)

    def _decoded(self, leaf: int, wanted: range, header: Header) -> Iterator[pa.ChunkedArray]:
        pages = self.columns[leaf]
        # A column that outgrew its dictionary goes on without it. pyarrow raises if a later page does need it.
        parts = [pages.dictionary, pages.bytes_of(wanted)] if header.needs_dictionary else [pages.bytes_of(wanted)]
        open_reader = partial(self.open_reader, _Spliced(self.source, pages.start, parts))
        size = max(self.batch_bytes // len(self.columns), _SMALLEST_BATCH_BYTES)
        tables = Batches(self.metadata).of_groups(open_reader, [self.number], [leaf], size, self.held)
        return (table.column(0) for table in tables)


class _Leaf:
    """Hands out a column's values in whatever numbers they are asked for."""

    def __init__(self, values: Iterator[pa.ChunkedArray]) -> None:
        self._values, self._usual = values, 0
        self._held: Any = ()

    def pace(self) -> int:
        """How many of its rows make a batch."""
        if not len(self._held):
            self._held = next(self._values, None)
            if self._held is None:
                raise ValueError("the pages hold fewer rows than the index says")
            self._usual = len(self._held)
        return self._usual

    def take(self, rows: int) -> pa.ChunkedArray:
        chunks = []
        while rows:
            self.pace()
            part = self._held.slice(0, rows)
            self._held = self._held.slice(min(rows, len(self._held)))
            chunks += part.chunks
            rows -= len(part)
        return pa.chunked_array(chunks)


class _Spliced(Seekable):
    """From offset `start` on it holds `parts` of `source`, and then ends."""

    def __init__(self, source: RangeFile, start: int, parts: list[Interval]) -> None:
        super().__init__(source.file)
        self._source, self._start, self._parts = source, start, parts

    def read(self, size: int = -1) -> bytes:
        found, skip = [], self._position - self._start
        for start, stop in self._parts:
            found.append(self._source.between(start + skip, min(start + skip + size, stop)))
            skip = max(skip - (stop - start), 0)
            size = size - len(found[-1])
        self._position += sum(map(len, found))
        return b"".join(found)


# Putting a nested column together from its leaves, each of which was read by itself.


def leaf_count(kind: pa.DataType) -> int:
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_count(kind.storage_type)
    return sum(leaf_count(kind.field(n).type) for n in range(kind.num_fields)) if kind.num_fields else 1


def table_of(fields: list[pa.Field], leaves: list[pa.ChunkedArray]) -> pa.Table:
    """Each of `leaves` has its column's lists and structs, with only itself inside."""
    columns = [
        own[0] if len(own) == 1 else _joined(field.type, [leaf.combine_chunks() for leaf in own])
        for field, own in _by_field(fields, leaves)
    ]
    schema = pa.schema([field.with_type(column.type) for field, column in zip(fields, columns, strict=True)])
    return pa.Table.from_arrays(columns, schema=schema)


def _by_field(fields: list[pa.Field], leaves: list[pa.Array]) -> Iterator[tuple[pa.Field, list[pa.Array]]]:
    remaining = iter(leaves)
    for field in fields:
        yield field, list(islice(remaining, leaf_count(field.type)))


def _joined(kind: pa.DataType, leaves: list[pa.Array]) -> pa.Array:
    first = leaves[0]
    if len(leaves) == 1:
        return first
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _joined(kind.storage_type, leaves))
    mask = first.is_null() if first.null_count else None
    if pa.types.is_struct(kind):
        found = [
            (field, _joined(field.type, [leaf.field(0) for leaf in own])) for field, own in _by_field(kind, leaves)
        ]
        fields = [field.with_type(child.type) for field, child in found]
        return pa.StructArray.from_arrays([child for _, child in found], fields=fields, mask=mask)
    is_large, lengths = pa.types.is_large_list(kind), first.value_lengths().fill_null(0)
    if not (is_large or pa.types.is_list(kind) or pa.types.is_map(kind)):
        raise Misfit
    if not all(leaf.value_lengths().fill_null(0).equals(lengths) for leaf in leaves):
        raise Misfit
    offsets = pa.array(np.insert(np.cumsum(lengths), 0, 0), pa.int64() if is_large else pa.int32())
    items = _joined(kind.field(0).type, [leaf.flatten() for leaf in leaves])
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, items.field(0), items.field(1), mask=mask)
    return (pa.LargeListArray if is_large else pa.ListArray).from_arrays(offsets, items, mask=mask)
