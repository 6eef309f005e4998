"""Parquet: only the row groups and columns that are needed, in bounded memory."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Interval, Probe, Request
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.parquet_batches import Batches
from hf_reshard.formats.parquet_visits import in_visits
from hf_reshard.pinned import Pinned
from hf_reshard.schema.shape import EXACT_FLOAT, Shape
from hf_reshard.schema.unify import features_of, marked_feature, shape_of
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index

USUAL_PAGE_BYTES: Pinned[int] = MIB  # a sample's budget allows for one page of each column that it starts
_OPEN_READERS_BYTES = 64 * MIB  # for the sources of one blend, or the shards of one shuffle, together
_SHUFFLED_READERS = 128  # twice the most open shards, since each also holds its next row
_LONG_ROW_BYTES = 128 * KIB


def _tail(file: File, index: Index) -> bytes:
    """The file's last bytes, with the whole footer."""
    if file.remote and file.size > 32 * KIB and (kept := index.get_bytes(file, "footer")):
        return kept
    tail = reading.read(file, max(file.size - (32 * KIB if file.remote else 8), 0), file.size)
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if tail[-4:] != b"PAR1" or length > file.size:
        cause = "it is encrypted" if tail[-4:] == b"PARE" else "it has no footer, so it is cut short or not Parquet"
        raise DataError(f"{file.name}: can't be read as Parquet: {cause}")
    if length > len(tail):
        tail = reading.read(file, file.size - length, file.size - len(tail)) + tail
    if file.remote and file.size > 32 * KIB and length < 4 * MIB:
        index.put_bytes(file, "footer", tail[-length:])
    return tail


class ParquetReader(ColumnarReader):
    """Opening one reads its footer. Its row groups are the groups."""

    def __init__(self, file: File, index: Index) -> None:
        self._tail = _tail(file, index)
        self.overhead = int.from_bytes(self._tail[-8:-4], "little") + 8
        self._matched: tuple[Any, set[int] | None] = None, None
        try:
            self._metadata = pq.read_metadata(pa.BufferReader(self._tail))
            self._schema = self._metadata.schema.to_arrow_schema()
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{file.name}: can't be read as Parquet ({error})") from None
        self._batches = Batches(self._metadata)
        # The row groups' counts are right in files whose overall count is not.
        self._groups = [self._metadata.row_group(i) for i in range(self._metadata.num_row_groups)]
        stored = [sum(g.column(i).total_compressed_size for i in range(g.num_columns)) for g in self._groups]
        decoded = sum(group.total_byte_size for group in self._groups)
        super().__init__(file, [group.num_rows for group in self._groups], stored, decoded)

    @cached_property
    def _leaves(self) -> list[list[str]]:
        """Each stored column's path."""
        return self._open(reading.RangeFile(self.file), 0).reader.column_paths

    def _open(
        self, source: reading.RangeFile, buffer_size: int, dictionaries: list[int] | None = None
    ) -> pq.ParquetFile:
        # pre_buffer would hold whole row groups: 900 MB against 213 on 200 MB groups.
        return pq.ParquetFile(
            source,
            metadata=self._metadata,
            pre_buffer=False,
            buffer_size=buffer_size,
            read_dictionary=dictionaries or None,
        )

    def _columns(self, request: Request) -> list[int] | None:
        schema = request.schema
        if not schema.closed or schema.features.keys() >= set(self._schema.names):
            return None
        return [leaf for leaf, path in enumerate(self._leaves) if path[0] in schema.features]

    def _ranges(self, group: int, columns: list[int] | None) -> list[Interval]:
        ranges, metadata = [], self._groups[group]
        for leaf in range(metadata.num_columns) if columns is None else columns:
            chunk = metadata.column(leaf)
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            ranges.append((start, start + chunk.total_compressed_size))
        return ranges

    def _matching(self, request: Request) -> set[int] | None:
        """The row groups whose statistics allow a match."""
        if request.prune is None:
            return None
        if self._matched[0] is not request.prune:
            import pyarrow.dataset

            try:
                fragment = pyarrow.dataset.ParquetFileFormat().make_fragment(pa.py_buffer(b"PAR1" + self._tail))
                groups = {group.id for group in fragment.subset(request.prune).row_groups}
            except (pa.ArrowException, OSError):
                groups = None  # a column is missing or of another type; the rows are filtered all the same
            self._matched = request.prune, groups
        return self._matched[1]

    def tables(self, start: int, stop: int, request: Request) -> Iterator[tuple[int, pa.Table]]:
        columns, matching, file = self._columns(request), self._matching(request), self.file
        groups = range(self.group_of(start), self.group_of(stop - 1) + 1)
        wanted = [g for g in groups if self._groups[g].num_rows and (matching is None or g in matching)]
        limit = 2 * request.read_size(file) if file.remote else MIB
        depth = (2 if request.streams == 1 else 1) if file.remote and len(wanted) > 1 else 0
        whole_file = len(self._tail) == file.size

        def fetch(bundle: list[int]) -> tuple[list[int], list[tuple[int, bytes]]]:
            stored, rows = sum(self.stored[g] for g in bundle), self.firsts[bundle[-1] + 1] - self.firsts[bundle[0]]
            only_head = stored > 2 * MIB and stop - self.firsts[bundle[0]] < rows // 2
            if whole_file or not file.remote or stored > limit or only_head:
                return bundle, [(0, self._tail)] * whole_file
            ranges = _coalesced([r for group in bundle for r in self._ranges(group, columns)])
            return bundle, list(reading.ahead(lambda r: (r[0], reading.read(file, *r)), ranges, 8 * (len(ranges) > 1)))

        for bundle, held in reading.ahead(fetch, self.bundles(wanted, limit), depth):
            first, end = self.firsts[bundle[0]], self.firsts[bundle[-1] + 1]
            if columns == []:
                yield first, pa.table({"": pa.nulls(end - first)}).select([])
                continue
            source = reading.RangeFile(file)
            for offset, data in held:
                source.hold(offset, data)
            needed = self.group_cost(bundle[0], min(stop, end) - first, request) // len(columns or self._leaves)
            buffer_size = 0 if held else min(limit // 4, max(needed // 2, 64 * KIB)) if file.remote else 64 * KIB
            for together in self._batches.together(bundle, request.held):
                decode = partial(self._decode, source, buffer_size, together, columns, request)
                if (held or not file.remote) and (readers := self._crowd(together[0], columns, request)):
                    yield from in_visits(decode, max(start, self.firsts[together[0]]), _OPEN_READERS_BYTES // readers)
                else:
                    yield from decode()

    def _decode(
        self,
        source: reading.RangeFile,
        buffer_size: int,
        groups: list[int],
        columns: list[int] | None,
        request: Request,
    ) -> Iterator[tuple[int, pa.Table]]:
        """Row groups from their start: tables, each with the number of its first row."""

        def open_reader(dictionaries: list[int]) -> pq.ParquetReader:
            return self._open(source, buffer_size, dictionaries).reader

        first, end = self.firsts[groups[0]], self.firsts[groups[-1] + 1]
        size = min(max(4 * request.parse_size, 4 * MIB // request.streams), _OPEN_READERS_BYTES // 4 // request.sources)
        for table in self._batches.of_groups(open_reader, groups, columns, size, request.held):
            yield first, table
            first += len(table)
        if first != end:
            raise DataError(f"{self.file.name}: row group {groups[-1]} ends at row {first}, but the footer says {end}")

    def _crowd(self, group: int, columns: list[int] | None, request: Request) -> int | None:
        """How many readers like this one take turns, if that is too many to stay open.

        An open one holds about three pages of each column. A page is 1 MB, unless rows are very long.
        """
        footer = self._groups[group]
        has_long_rows = footer.total_byte_size > _LONG_ROW_BYTES * footer.num_rows
        if request.held and has_long_rows and footer.total_byte_size <= 16 * MIB:
            return max(request.sources, _SHUFFLED_READERS)
        if request.sources < 16:
            return None
        sizes = (footer.column(leaf).total_uncompressed_size for leaf in columns or range(footer.num_columns))
        held = request.sources * sum(3 * min(size, MIB) for size in sizes)
        windows = request.sources if request.held else 0  # each takes the room of a reader
        return request.sources + windows if held > 2 * _OPEN_READERS_BYTES else None

    def group_cost(self, group: int, rows: int, request: Request) -> int:
        if (matching := self._matching(request)) is not None and group not in matching:
            return 0
        part = rows / max(self._groups[group].num_rows, 1)
        ranges = self._ranges(group, self._columns(request))
        return sum(min(hi - lo, int((hi - lo) * part) + USUAL_PAGE_BYTES) for lo, hi in ranges)

    def probe(self, probe: Probe) -> Shape:
        try:
            shape = Shape.load(_schema_shape(self._schema.serialize().to_pybytes()))
        except DataError as error:
            raise DataError(f"{self.file.name}: {error}") from None
        integers = [(leaf, target) for leaf, target in enumerate(_leaf_shapes(shape)) if _is_integer(target)]
        if len(_leaf_shapes(shape)) == self._metadata.num_columns:
            for leaf, target in integers:
                for group in self._groups:
                    statistics = group.column(leaf).statistics
                    if statistics is not None and statistics.has_min_max:
                        target.marks |= _facts(statistics.min, statistics.max)
        return shape


@lru_cache(maxsize=64)
def _schema_shape(serialized: bytes) -> list[Any]:
    return shape_of(features_of(pa.ipc.read_schema(pa.py_buffer(serialized)))).dump()


def _leaf_shapes(shape: Shape) -> list[Shape]:
    """One shape for each stored column, in their order."""
    special = next((mark for mark in shape.marks if mark.startswith("feature:")), None)
    if special:
        return [Shape() for _ in _leaf_shapes(shape_of(marked_feature(special), stored=True))]
    children = [shape.item] if shape.item else list((shape.fields or {}).values())
    return [leaf for child in children for leaf in _leaf_shapes(child)] if children else [shape]


def _is_integer(shape: Shape) -> bool:
    return any(mark.startswith(("int", "uint")) for mark in shape.marks)


def _facts(lowest: int, highest: int) -> set[str]:
    # Statistics can't vouch for the values between them, so any integer past 2**53 counts as inexact.
    tests = {"negative": lowest < 0, "above": highest >= 2**63, "inexact": max(-lowest, highest) > EXACT_FLOAT}
    return {fact for fact, holds in tests.items() if holds}


def _coalesced(ranges: list[Interval]) -> list[Interval]:
    """Ranges joined across gaps that cost less than a request."""
    joined: list[Interval] = []
    for start, stop in sorted(ranges):
        if joined and start - joined[-1][1] <= 4 * KIB:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined
