"""Reading a row group with its reader closed most of the time, where hundreds of files take turns.

An open Parquet reader holds megabytes of pages, and can only start at a row group's head. So it is opened for a
visit: it passes over the rows that were given, the next few are set aside, and it is closed again.
"""

from collections import deque
from collections.abc import Callable, Iterator

import pyarrow as pa

Tables = Iterator[tuple[int, pa.Table]]  # each with the number of its first row

_MOST_PASSED = 64  # bytes for each one kept; past this, visits cost too much time, and the reader stays open

_PACKING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_UNPACKING = pa.ipc.IpcReadOptions(use_threads=False)


def in_visits(decode: Callable[[], Tables], row: int, size: int) -> Tables:
    """What `decode()` gives from `row` on. About `size` bytes are held between visits."""
    while True:
        tables = decode()
        kept, row, is_last = _one_visit(tables, row, size)
        if not is_last:
            tables = iter(())  # closes the reader
            pa.default_memory_pool().release_unused()  # what is kept is in Python's memory, which can't reuse Arrow's
        while kept:
            yield kept[0][0], _unpacked(kept.popleft()[1])
        if is_last:
            yield from tables
            return


def _one_visit(tables: Tables, row: int, size: int) -> tuple[deque[tuple[int, bytes]], int, bool]:
    """The packed tables from `row` on that fill `size`, the row after them, and whether no other visit follows."""
    kept = deque[tuple[int, bytes]]()
    passed_bytes = kept_bytes = packed_bytes = 0
    for first, table in tables:
        if first + len(table) <= row:
            passed_bytes += table.get_total_buffer_size()
            continue
        # A run of long rows makes a table far larger than was asked for, so it is unpacked a part at a time.
        step = max(len(table) * size // (2 * table.get_total_buffer_size() + 1), 1)
        for at in range(max(row - first, 0), len(table), step):
            kept.append((first + at, _packed(table.slice(at, step))))
            packed_bytes += len(kept[-1][1])
        row = first + len(table)
        kept_bytes += table.get_total_buffer_size()
        if packed_bytes >= size:
            return kept, row, passed_bytes > _MOST_PASSED * kept_bytes
    return kept, row, True


def _packed(table: pa.Table) -> bytes:
    """As Python's bytes: small tables left in Arrow's own memory kept three times their size from reuse."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_PACKING) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _unpacked(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=_UNPACKING).read_all()
