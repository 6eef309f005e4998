"""Where a Parquet row group's pages are, and which rows they hold: from the file's page index, or from their headers.

a column of a row group   [dictionary][page 0][page 1][page 2]
`offsets`                 ^ `start`   ^       ^       ^       ^
`firsts`                              0       900     1750    the number of rows
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Interval
from hf_reshard.formats.parquet.thrift import CutShort, read_struct
from hf_reshard.sizes import MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index
from hf_reshard.storage.threads import SCANS_AT_ONCE, ahead

BY_INDEX, BY_HEADERS = "by its page index", "by its page headers"
_NOT_WALKED = "it has no page index; write one, or run `hf-reshard index`"
_LARGEST_INDEX = 16 * MIB
_USUAL_HEADER_BYTES, _LARGEST_HEADER_BYTES = 128, 16 * MIB  # a header may hold values, as the page's least and greatest
_DATA_PAGE, _DATA_PAGE_V2 = 0, 3
_DICTIONARY_ENCODINGS = (2, 8)
# The numbers of the fields that are read here, by their struct in `parquet.thrift`.
_PAGE_TYPE, _DECODED_SIZE, _PAGE_SIZE, _V1_HEADER, _V2_HEADER = 1, 2, 3, 5, 8  # PageHeader
_V1_VALUES, _V1_ENCODING = 1, 2  # DataPageHeader
_V2_ROWS, _V2_ENCODING = 3, 4  # DataPageHeaderV2
_ROW_GROUPS = 4  # FileMetaData
_COLUMNS = 1  # RowGroup
_INDEX_OFFSET, _INDEX_LENGTH = 4, 5  # ColumnChunk
_LOCATIONS = 1  # OffsetIndex
_OFFSET, _SIZE, _FIRST_ROW = 1, 2, 3  # PageLocation
MALFORMED = (ValueError, LookupError, TypeError)  # what a struct that isn't as Parquet defines it raises


class Header(NamedTuple):
    """What a page's header says."""

    length: int  # of the header alone
    size: int  # with the page
    decoded: int  # the page alone, once decompressed
    is_data: bool
    rows: int | None = None  # None where only decoding tells
    needs_dictionary: bool = False

    @staticmethod
    def at(read: Callable[[int, int], bytes], start: int, is_repeated: bool, likely_length: int = 0) -> Header:
        """`read` gives the file's bytes between two offsets."""
        data = read(start, start + likely_length + _USUAL_HEADER_BYTES)
        while True:
            try:
                fields, length = read_struct(data)
                break
            except CutShort:
                if len(data) > _LARGEST_HEADER_BYTES or not (more := read(start + len(data), start + 4 * len(data))):
                    raise
                data += more
        if not 0 <= fields[_PAGE_SIZE] < 2**31:
            raise ValueError("a page has no size")
        sizes = length, length + fields[_PAGE_SIZE], fields[_DECODED_SIZE]
        if fields[_PAGE_TYPE] == _DATA_PAGE:  # it counts values, of which a row of a repeated column has any number
            page = fields[_V1_HEADER]
            rows = None if is_repeated else page[_V1_VALUES]
            return Header(*sizes, True, rows, page[_V1_ENCODING] in _DICTIONARY_ENCODINGS)
        if fields[_PAGE_TYPE] == _DATA_PAGE_V2:
            page = fields[_V2_HEADER]
            return Header(*sizes, True, page[_V2_ROWS], page[_V2_ENCODING] in _DICTIONARY_ENCODINGS)
        return Header(*sizes, False)


class Pages(NamedTuple):
    """Of one stored column. One whose pages' rows aren't known counts as a single page."""

    start: int
    offsets: list[int]
    firsts: list[int]

    def holding(self, start: int, stop: int) -> range:
        return range(bisect_right(self.firsts, start) - 1, bisect_left(self.firsts, stop))

    def bytes_of(self, pages: range) -> Interval:
        return self.offsets[pages.start], self.offsets[pages.stop]

    @property
    def dictionary(self) -> Interval:
        return self.start, self.offsets[0]

    @property
    def largest(self) -> int:
        return max(b - a for a, b in pairwise(self.offsets))


class GroupPages(NamedTuple):
    how: str  # for `explain()`: how the pages were found, or why they weren't
    columns: list[Pages]  # empty if they weren't found


def chunk_range(chunk: pq.ColumnChunkMetaData) -> Interval:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


class PageFinder:
    """Finds the pages of one file's row groups, and keeps them in the index."""

    def __init__(self, file: File, index: Index, footer: bytes, metadata: pq.FileMetaData) -> None:
        self._file, self._index, self._footer, self._metadata = file, index, footer, metadata
        self._last: tuple[int, GroupPages] | None = None

    def has_index(self, group: int) -> bool:
        footer = self._metadata.row_group(group)
        return all(footer.column(leaf).has_offset_index for leaf in range(footer.num_columns))

    def of(self, group: int, may_walk: bool = False) -> GroupPages:
        """Headers cost a read each, so those of a remote file are walked only with `may_walk`."""
        last = self._last
        if last and last[0] == group and last[1].columns:
            return last[1]
        file, kind, has_index = self._file, f"pages-{group}", self.has_index(group)
        if has_index or may_walk or not file.remote:
            how, columns = self._index.once(file, kind, partial(self._found, group, has_index))
        else:
            how, columns = self._index.get(file, kind) or (_NOT_WALKED, [])
        self._last = last = group, GroupPages(how, [Pages(*column) for column in columns])
        return last[1]

    def _found(self, group: int, has_index: bool) -> tuple[str, list[Pages]]:
        footer = self._metadata.row_group(group)
        chunks = [chunk_range(footer.column(leaf)) for leaf in range(footer.num_columns)]
        try:
            if has_index:
                columns = self._from_index(group, chunks)
            else:
                walk = partial(self._from_headers, chunks, footer.num_rows)
                columns = list(ahead(walk, range(len(chunks)), SCANS_AT_ONCE if self._file.remote else 0))
            for (start, stop), (_, offsets, firsts) in zip(chunks, columns, strict=True):
                rises = all(
                    type(a) is int and a < b for row in (offsets, firsts + [footer.num_rows]) for a, b in pairwise(row)
                )
                if not rises or firsts[0] != 0 or offsets[0] < start or offsets[-1] != stop:
                    raise ValueError("it disagrees with the footer")
        except DataError:
            raise
        except MALFORMED as error:
            return f"its page {'index' if has_index else 'headers'} can't be used ({error})", []
        columns = [column._replace(firsts=[*column.firsts, footer.num_rows]) for column in columns]
        return BY_INDEX if has_index else BY_HEADERS, columns

    @cached_property
    def _index_places(self) -> list[list[Interval]]:
        """Of each column's offset index, by row group."""
        groups = read_struct(self._footer)[0][_ROW_GROUPS]
        indexed = ([chunk for chunk in group[_COLUMNS] if _INDEX_OFFSET in chunk] for group in groups)
        return [[(c[_INDEX_OFFSET], c[_INDEX_OFFSET] + c[_INDEX_LENGTH]) for c in chunks] for chunks in indexed]

    def _from_index(self, group: int, chunks: list[Interval]) -> list[Pages]:
        places, source, columns = self._index_places[group], reading.RangeFile(self._file), []
        if not all(0 <= a < b for a, b in places) or sum(b - a for a, b in places) > _LARGEST_INDEX:
            raise ValueError("the footer misplaces it")
        source.fetch(places)
        for place, (start, _) in zip(places, chunks, strict=True):
            pages: list[Any] = read_struct(source.between(*place))[0][_LOCATIONS]
            if any(page[_OFFSET] + page[_SIZE] != following[_OFFSET] for page, following in pairwise(pages)):
                raise ValueError("its pages don't follow each other")
            offsets = [*(page[_OFFSET] for page in pages), pages[-1][_OFFSET] + pages[-1][_SIZE]]
            columns.append(Pages(start, offsets, [page[_FIRST_ROW] for page in pages]))
        return columns

    def _from_headers(self, chunks: list[Interval], rows: int, leaf: int) -> Pages:
        start, stop = chunks[leaf]
        is_repeated = self._metadata.schema.column(leaf).max_repetition_level > 0
        offsets, firsts, at, header = list[int](), [0], start, Header(0, 0, 0, False)
        while at < stop:
            header = Header.at(partial(reading.read, self._file), at, is_repeated, header.length)
            if header.is_data and header.rows is None:
                return Pages(start, [offsets[0] if offsets else at, stop], [0])
            if header.rows:
                offsets.append(at)
                firsts.append(firsts[-1] + header.rows)
            at += header.size
        if firsts.pop() != rows:
            raise ValueError("they count other rows than the footer")
        return Pages(start, [*offsets, at], firsts)
