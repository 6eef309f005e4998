"""Parquet by row groups: only the groups and columns that are needed, each from its start, in bounded memory."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Interval, Probe, Request
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.parquet.batches import Batches
from hf_reshard.formats.parquet.pages import MALFORMED, Header, chunk_range
from hf_reshard.formats.parquet.shape import shape_of_file
from hf_reshard.formats.parquet.visits import Tables, in_visits
from hf_reshard.schema.arrays import shape_of_table, table_without_columns
from hf_reshard.schema.shape import Shape
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index
from hf_reshard.storage.threads import RANGES_AT_ONCE, ahead, gradually_ahead

USUAL_PAGE_BYTES = MIB  # a sample's budget allows for one page of each column that it starts
OPEN_READERS_BYTES = 64 * MIB  # for the sources of one blend, or the shards of one shuffle, together
_SHUFFLED_READERS = 128  # twice the most open shards, since each also holds its next row
_LONG_ROW_BYTES = 128 * KIB


def _tail(file: File, index: Index) -> bytes:
    """The file's last bytes, with the whole footer."""
    is_costly = file.remote and file.size > 32 * KIB and not file.content
    if is_costly and (kept := index.get_bytes(file, "footer")):
        return kept
    tail = file.content or reading.read(file, max(file.size - (32 * KIB if file.remote else 8), 0), file.size)
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if tail[-4:] != b"PAR1" or length > file.size:
        cause = "it is encrypted" if tail[-4:] == b"PARE" else "it has no footer, so it is cut short or not Parquet"
        raise DataError(f"{file.name}: can't be read as Parquet: {cause}")
    if length > len(tail):
        tail = reading.read(file, file.size - length, file.size - len(tail)) + tail
    if is_costly and length < 4 * MIB:
        index.put_bytes(file, "footer", tail[-length:])
    return tail


class RowGroupReader(ColumnarReader):
    """Opening one reads its footer. Its row groups are the groups. `ParquetReader` adds `tables`."""

    def __init__(self, file: File, index: Index) -> None:
        self._tail = _tail(file, index)
        self.overhead = int.from_bytes(self._tail[-8:-4], "little") + 8
        self._matched: tuple[Any, set[int] | None] = None, None
        try:
            self._metadata = pq.read_metadata(pa.BufferReader(self._tail))
            self._schema = self._open(reading.RangeFile(file), 0).schema_arrow
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{file.name}: can't be read as Parquet ({error})") from None
        self._batches = Batches(self._metadata)
        # The row groups' counts are right in files whose overall count is not.
        self._groups = [self._metadata.row_group(i) for i in range(self._metadata.num_row_groups)]
        stored = [sum(g.column(i).total_compressed_size for i in range(g.num_columns)) for g in self._groups]
        decoded = sum(group.total_byte_size for group in self._groups)
        super().__init__(file, [group.num_rows for group in self._groups], stored, decoded)

    def stored_schema(self) -> pa.Schema:
        return self._schema

    @cached_property
    def _leaves(self) -> list[list[str]]:
        """Each stored column's path."""
        return self._open(reading.RangeFile(self.file), 0).reader.column_paths

    def _open(
        self,
        source: Any,
        buffer_size: int,
        dictionaries: list[int] | None = None,
        int96: str | None = None,
    ) -> pq.ParquetFile:
        # pre_buffer would hold whole row groups: 900 MB against 213 on 200 MB groups.
        return pq.ParquetFile(
            source,
            metadata=self._metadata,
            pre_buffer=False,
            buffer_size=buffer_size,
            read_dictionary=dictionaries or None,
            coerce_int96_timestamp_unit=int96,
            page_checksum_verification=True,
        )

    def _columns(self, request: Request) -> list[int] | None:
        """The numbers of the stored columns that are wanted; None for all."""
        schema = request.schema
        if not schema.closed or schema.features.keys() >= set(self._schema.names):
            return None
        return [leaf for leaf, path in enumerate(self._leaves) if path[0] in schema.features]

    def _ranges(self, group: int, columns: list[int] | None) -> list[Interval]:
        footer = self._groups[group]
        return [
            chunk_range(footer.column(leaf)) for leaf in (range(footer.num_columns) if columns is None else columns)
        ]

    def _matching(self, request: Request) -> set[int] | None:
        """The row groups whose statistics allow a match."""
        if request.prune is None or self.renumberings(request.schema):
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

    def _wanted(self, start: int, stop: int, request: Request) -> list[int]:
        """The row groups that hold rows [start, stop), without those that a filter rules out."""
        groups = range(self.group_of(start), self.group_of(stop - 1) + 1)
        matching = self._matching(request)
        return [g for g in groups if self._groups[g].num_rows and (matching is None or g in matching)]

    def _from_their_starts(self, wanted: list[int], start: int, stop: int, request: Request) -> Tables:
        columns, file = self._columns(request), self.file
        limit = 2 * request.read_size(file) if file.remote else MIB
        whole_file, depth = len(self._tail) == file.size, 0
        if file.remote and len(wanted) > 1 and not whole_file:
            depth = 2 if request.streams == 1 else 1

        def fetch(bundle: list[int]) -> tuple[list[int], list[tuple[int, bytes]]]:
            """The bundle, and the (offset, bytes) fetched ahead for it. Without any, pyarrow reads as it goes."""
            stored = sum(self.stored[g] for g in bundle)
            rows = self.firsts[bundle[-1] + 1] - self.firsts[bundle[0]]
            only_head = stored > 2 * MIB and stop - self.firsts[bundle[0]] < rows // 2
            if whole_file or not file.remote or stored > limit or only_head:
                return bundle, [(0, self._tail)] if whole_file else []
            ranges = reading.coalesced([r for group in bundle for r in self._ranges(group, columns)])
            at_once = RANGES_AT_ONCE if len(ranges) > 1 else 0
            return bundle, list(ahead(lambda span: (span[0], reading.read(file, *span)), ranges, at_once))

        for bundle, held in gradually_ahead(fetch, self.bundles(wanted, limit), depth):
            first, end = self.firsts[bundle[0]], self.firsts[bundle[-1] + 1]
            if columns == []:
                yield first, table_without_columns(end - first)
                continue
            source = reading.RangeFile(file)
            for offset, data in held:
                source.hold(offset, data)
            needed = self.group_cost(bundle[0], min(stop, end) - first, request) // len(columns or self._leaves)
            usual_buffer = min(limit // 4, max(needed // 2, 64 * KIB)) if file.remote else 64 * KIB
            buffer_size = 0 if held else usual_buffer
            for together in self._batches.together(bundle, request.held):
                decode = partial(self._decode, source, buffer_size, together, columns, request)
                readers = self._crowd(together[0], columns, request) if held or not file.remote else 0
                if readers:
                    yield from in_visits(decode, max(start, self.firsts[together[0]]), OPEN_READERS_BYTES // readers)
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

        int96 = self._int96_unit(source, buffer_size, groups, columns)

        def open_reader(dictionaries: list[int]) -> pq.ParquetReader:
            return self._open(source, buffer_size, dictionaries, int96).reader

        first, end = self.firsts[groups[0]], self.firsts[groups[-1] + 1]
        for table in self._batches.of_groups(open_reader, groups, columns, batch_bytes(request), request.held):
            yield first, table
            first += len(table)
        if first != end:
            raise DataError(f"{self.file.name}: row group {groups[-1]} ends at row {first}, but the footer says {end}")

    def _crowd(self, group: int, columns: list[int] | None, request: Request) -> int | None:
        """How many readers like this one take turns, if that is too many to stay open."""
        footer = self._groups[group]
        has_long_rows = footer.total_byte_size > _LONG_ROW_BYTES * footer.num_rows
        if request.held and has_long_rows and footer.total_byte_size <= 16 * MIB:
            return max(request.sources, _SHUFFLED_READERS)
        if request.sources < 16:
            return None
        sizes = (footer.column(leaf).total_uncompressed_size for leaf in columns or range(footer.num_columns))
        held = request.sources * sum(map(_usually_held, sizes))
        windows = 2 * request.sources if request.held else 0  # each takes the room of two readers
        return request.sources + windows if held > 2 * OPEN_READERS_BYTES else None

    def open_bytes(self) -> int:
        """Of the largest row group."""
        footer = max(self._groups, key=lambda group: group.total_byte_size, default=None)
        return sum(self._open_bytes_of(footer.column(leaf)) for leaf in range(footer.num_columns)) if footer else 0

    def _open_bytes_of(self, chunk: pq.ColumnChunkMetaData) -> int:
        """Some writers make a large column all one page, which its header shows."""
        size = chunk.total_uncompressed_size
        usual = _usually_held(size)
        if size <= 4 * USUAL_PAGE_BYTES:
            return usual
        try:
            page = Header.at(partial(reading.read, self.file), chunk.data_page_offset, is_repeated=True)
            return max(usual, min(page.size + page.decoded, 2 * size))
        except MALFORMED:  # reading it names the damage
            return usual

    def group_cost(self, group: int, rows: int, request: Request) -> int:
        matching = self._matching(request)
        if matching is not None and group not in matching:
            return 0
        part = rows / max(self._groups[group].num_rows, 1)
        ranges = self._ranges(group, self._columns(request))
        return sum(min(hi - lo, int((hi - lo) * part) + USUAL_PAGE_BYTES) for lo, hi in ranges)

    def probe(self, probe: Probe) -> Shape:
        schema, source = self._schema, reading.RangeFile(self.file)
        try:
            # INT96 has no statistics, so its values are looked at: all of a small dataset's, else the first group's.
            groups = list(range(len(self._groups)))[: None if probe.windows is None else 1]
            unit = self._int96_unit(source, 64 * KIB, groups, None)
            shape = shape_of_file(self._open(source, 0, None, unit).schema_arrow if unit else schema, self._metadata)
        except (DataError, pa.ArrowException) as error:
            raise DataError(f"{self.file.name}: {error}") from None
        return _marked_far(shape) if unit else shape

    @cached_property
    def _int96_leaves(self) -> list[int]:
        schema = self._metadata.schema
        return [leaf for leaf in range(len(schema)) if schema.column(leaf).physical_type == "INT96"]

    def _int96_unit(
        self, source: reading.RangeFile, buffer_size: int, groups: list[int], columns: list[int] | None
    ) -> str | None:
        """The unit "us" if these groups hold INT96 times that pyarrow's nanoseconds would wrap around; else None."""
        leaves = [leaf for leaf in self._int96_leaves if columns is None or leaf in columns]
        if not leaves or not groups:
            return None
        batches = self._open(source, buffer_size, None, "ms").reader.iter_batches(65_536, groups, leaves, False)
        shapes = (shape_of_table(pa.Table.from_batches([batch])) for batch in batches)
        return "us" if any(_is_far(shape) for shape in shapes) else None


def _usually_held(column_bytes: int) -> int:
    """An open reader holds about three pages of a column: its dictionary, and one as stored and decompressed."""
    return 3 * min(column_bytes, USUAL_PAGE_BYTES)


def batch_bytes(request: Request) -> int:
    return min(max(4 * request.parse_size, 4 * MIB // request.streams), OPEN_READERS_BYTES // 4 // request.sources)


def _is_far(shape: Shape) -> bool:
    return "far" in shape.marks or any(map(_is_far, shape.children))


def _marked_far(shape: Shape) -> Shape:
    """So that another file's nanoseconds don't bring the unit back."""
    shape.marks |= {"far"} if "timestamp[us]" in shape.marks else set()
    for child in shape.children:
        _marked_far(child)
    return shape
