"""Arrow IPC, as a file (Feather) or as a stream (the `datasets` cache), read one record batch at a time."""

import heapq
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter

import pyarrow as pa

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Probe, Request
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.soundness import with_bytes_for_text
from hf_reshard.schema.arrays import shape_of_table
from hf_reshard.schema.shape import Shape, merged
from hf_reshard.sizes import MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index
from hf_reshard.storage.threads import SCANS_AT_ONCE, ahead, gradually_ahead

# From Arrow's flatbuffer schemas: the numbers of the fields that are read here, and the type of a batch's header.
_MESSAGE_HEADER_TYPE, _MESSAGE_HEADER, _MESSAGE_BODY_LENGTH = 1, 2, 3
_BATCH_LENGTH, _BATCH_BUFFERS, _BATCH_COMPRESSION = 0, 2, 3
_FOOTER_BATCHES = 3
_RECORD_BATCH = 3

_MEASURED_BUFFERS = 16


def _slot(data: bytes, table: int, number: int) -> int | None:
    """Where a flatbuffer table keeps a field. pyarrow doesn't tell where batches lie, so we read that much here."""
    vtable = table - struct.unpack_from("<i", data, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", data, vtable)[0]:
        return None
    offset = struct.unpack_from("<H", data, vtable + 4 + 2 * number)[0]
    return table + offset if offset else None


def _scalar(data: bytes, table: int, number: int, kind: str) -> int:
    slot = _slot(data, table, number)
    return 0 if slot is None else struct.unpack_from(kind, data, slot)[0]


def _follow(data: bytes, slot: int | None) -> int:
    if slot is None:
        raise struct.error("a field is missing")
    return slot + struct.unpack_from("<I", data, slot)[0]


def _header(file: File, start: int) -> tuple[bytes, int] | None:
    """The flatbuffer of the message at `start`, and where its body begins; None at the end."""
    data = reading.read(file, start, start + 512)
    prefix = 8 if data.startswith(b"\xff\xff\xff\xff") else 4
    if not data or not (length := struct.unpack_from("<I", data, prefix - 4)[0]):
        return None
    if length > 64 * MIB:
        raise struct.error("a message header is too long")
    if prefix + length > len(data):
        data += reading.read(file, start + len(data), start + prefix + length)
    return data[prefix:], start + prefix + length


def _message(file: File, start: int) -> list[int] | None:
    """[start, stop, rows] of the message at `start`, with -1 rows if it is no record batch; None at the end."""
    if (found := _header(file, start)) is None:
        return None
    data, body = found
    root = _follow(data, 0)
    is_batch = _scalar(data, root, _MESSAGE_HEADER_TYPE, "<B") == _RECORD_BATCH
    stop = body + _scalar(data, root, _MESSAGE_BODY_LENGTH, "<q")
    if not start < stop <= file.size:
        raise struct.error("a message runs past the end of the file")
    if not is_batch:
        return [start, stop, -1]
    header = _follow(data, _slot(data, root, _MESSAGE_HEADER))
    return [start, stop, _scalar(data, header, _BATCH_LENGTH, "<q")]


def _decoded_size(file: File, start: int, stop: int) -> int:
    """Of a record batch. Each compressed buffer begins with its own size, which is read for the large ones."""
    found, size = _header(file, start), stop - start
    assert found
    data, body = found
    batch = _follow(data, _slot(data, _follow(data, 0), _MESSAGE_HEADER))
    if _slot(data, batch, _BATCH_COMPRESSION) is None:
        return size
    buffers = _follow(data, _slot(data, batch, _BATCH_BUFFERS))
    count = struct.unpack_from("<I", data, buffers)[0]
    places = struct.iter_unpack("<qq", data[buffers + 4 : buffers + 4 + 16 * count])
    for offset, length in heapq.nlargest(_MEASURED_BUFFERS, places, key=itemgetter(1)):
        if length >= 8:
            stated = struct.unpack("<q", reading.read(file, body + offset, body + offset + 8))[0]
            size += max(stated - length, 0)
    return size


def _messages(file: File, has_footer: bool) -> list[list[int]]:
    messages: list[list[int]] = []
    if not has_footer:
        while message := _message(file, messages[-1][1] if messages else 0):
            messages.append(message)
        return messages
    length, magic = struct.unpack("<I6s", reading.read(file, file.size - 10, file.size))
    if magic != b"ARROW1" or length > file.size:
        raise struct.error("it has no footer")
    footer = reading.read(file, file.size - 10 - length, file.size - 10)
    blocks = _follow(footer, _slot(footer, _follow(footer, 0), _FOOTER_BATCHES))
    count = struct.unpack_from("<I", footer, blocks)[0]
    starts = [struct.unpack_from("<q", footer, blocks + 4 + 24 * i)[0] for i in range(count)]
    found = ahead(lambda start: _message(file, start), starts, SCANS_AT_ONCE if file.remote else 0)
    return [message for message in found if message]


class ArrowReader(ColumnarReader):
    """An Arrow file or stream. Its record batches are the groups."""

    def __init__(self, file: File, index: Index) -> None:
        self._has_footer = reading.read(file, 0, 6) == b"ARROW1"
        try:
            self._messages = index.once(file, "arrow", lambda: _messages(file, self._has_footer))
        except struct.error as error:
            raise DataError(f"{file.name}: cut short, or not an Arrow file ({error})") from None
        self._batches = [(start, stop) for start, stop, rows in self._messages if rows >= 0]
        counts = [rows for _, _, rows in self._messages if rows >= 0]
        super().__init__(file, counts, [stop - start for start, stop in self._batches], file.size)

    @property
    def maps_single_rows(self) -> bool:
        """Whether a row can be had without reading its batch."""
        return not (self.file.remote or self.file.member or "://" in self.file.url)

    def _bytes(self, start: int, stop: int, for_few_rows: bool) -> pa.Buffer:
        if not self.maps_single_rows or (stop - start < 32 * MIB and not for_few_rows):
            return pa.py_buffer(reading.read(self.file, start, stop))
        # A batch can't be read in part, but a mapped one takes memory only for the pages that are touched.
        reading.read(self.file, start, start + 1)  # raises if the file has changed
        with pa.memory_map(self.file.url) as mapped:
            mapped.seek(start)
            return mapped.read_buffer(stop - start)

    def _table(self, groups: Sequence[int], schema: pa.Schema, rows: slice | None = None) -> pa.Table:
        """Nothing checks a batch's offsets as it is read, and wrong ones would crash the process later."""
        table = self._unchecked_table(groups, schema, rows is not None)[rows or slice(None)]
        for column in table.columns:
            for chunk in column.chunks:
                with_bytes_for_text(chunk).validate(full=True)
        return table

    def _unchecked_table(self, groups: Sequence[int], schema: pa.Schema, for_few_rows: bool) -> pa.Table:
        start, stop = self._batches[groups[0]][0], self._batches[groups[-1]][1]
        if "dictionary<" not in str(schema.types):
            messages = pa.ipc.MessageReader.open_stream(self._bytes(start, stop, for_few_rows))
            return pa.Table.from_batches([pa.ipc.read_record_batch(message, schema) for message in messages], schema)
        if self._has_footer:
            reader = pa.ipc.open_file(reading.RangeFile(self.file), options=pa.ipc.IpcReadOptions(use_threads=False))
            return pa.Table.from_batches([reader.get_batch(group) for group in groups])
        earlier = [(lo, hi) for lo, hi, rows in self._messages if rows < 0 and lo < start]
        pieces = [reading.read(self.file, lo, hi) for lo, hi in [*earlier, (start, stop)]]
        return pa.ipc.open_stream(b"".join(pieces)).read_all()

    def open_bytes(self) -> int:
        """A batch is read whole."""
        if not self._batches:
            return 0
        start, stop = max(self._batches, key=lambda batch: batch[1] - batch[0])
        try:
            return _decoded_size(self.file, start, stop)
        except struct.error:  # reading it names the damage
            return stop - start

    def stored_schema(self) -> pa.Schema:
        return self._schema

    @cached_property
    def _schema(self) -> pa.Schema:
        if self._has_footer:
            return pa.ipc.open_file(reading.RangeFile(self.file)).schema
        return pa.ipc.open_stream(reading.read(self.file, 0, self._messages[0][1])).schema

    def tables(self, start: int, stop: int, request: Request) -> Iterator[tuple[int, pa.Table]]:
        schema = self.stored_schema()
        wanted = range(self.group_of(start), self.group_of(stop - 1) + 1)
        if request.at_rows:
            first = self.firsts[wanted[0]]
            yield start, self._table(wanted, schema, slice(start - first, stop - first))
            return
        bundles = list(self.bundles(wanted, request.read_size(self.file)))
        fetched = gradually_ahead(lambda groups: self._table(groups, schema), bundles, int(self.file.remote))
        for groups, table in zip(bundles, fetched, strict=True):
            first = self.firsts[groups[0]]
            rows = max(4 * request.parse_size * len(table) // (table.nbytes + 64 * len(table) + 1), 1)
            for row in range(max(start - first, 0), len(table), rows):
                yield first + row, table[row : row + rows]

    def probe(self, probe: Probe) -> Shape:
        try:
            schema = self.stored_schema()
            # The values of integers and times decide how they unify with other types, and Arrow keeps no statistics.
            groups = (
                range(len(self._batches))
                if probe.windows is None and re.search("int64|timestamp", str(schema.types))
                else ()
            )
            tables = (self._table(range(group, group + 1), schema) for group in groups)
            return merged([shape_of_table(pa.Table.from_batches([], schema)), *map(shape_of_table, tables)])
        except (pa.ArrowException, DataError, IndexError, OSError) as error:
            raise DataError(f"{self.file.name}: can't be read as Arrow ({error})") from None
