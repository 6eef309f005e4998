"""Reading a row group with its reader closed most of the time, where hundreds of files take turns.

An open Parquet reader holds megabytes of pages, and can only start at a row group's head. So it is opened for a
visit: it passes over the rows that were given, the next few are set aside, and it is closed again.
"""

import io
from collections import deque
from collections.abc import Callable, Iterator

import pyarrow as pa

Tables = Iterator[tuple[int, pa.Table]]  # each with the number of its first row

_MOST_PASSED = 64  # rows for each one kept; past this, visits cost too much time, and the reader stays open
_PACKING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_UNPACKING = pa.ipc.IpcReadOptions(use_threads=False)


def in_visits(decode: Callable[[], Tables], head: int, row: int, size: int) -> Tables:
    """What `decode()`, which starts at row `head`, gives from `row` on. About `size` bytes are held between visits."""
    while True:
        tables, kept, held, passed = _from_row(decode(), row), deque[tuple[int, bytes]](), 0, row - head
        while held < size and (found := next(tables, None)):
            kept.append((found[0], _packed(found[1])))
            row, held = found[0] + len(found[1]), held + len(kept[-1][1])
        is_last = held < size or passed > _MOST_PASSED * (row - head - passed)
        tables, found = tables if is_last else iter(()), None
        while kept:
            yield kept[0][0], pa.ipc.open_stream(kept.popleft()[1], options=_UNPACKING).read_all()
        if is_last:
            yield from tables
            return


def _from_row(tables: Tables, row: int) -> Tables:
    for first, table in tables:
        if first + len(table) > row:
            yield max(first, row), table.slice(max(row - first, 0))


def _packed(table: pa.Table) -> bytes:
    """Compressed, more rows fit. And small tables left in Arrow's own memory kept three times their size from reuse."""
    with pa.ipc.new_stream(packed := io.BytesIO(), table.schema, options=_PACKING) as writer:
        writer.write_table(table)
    return packed.getvalue()
