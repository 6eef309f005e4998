"""Compressing a table that must wait in memory, where hundreds of sources each hold some rows."""

import pyarrow as pa

_PACKING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_UNPACKING = pa.ipc.IpcReadOptions(use_threads=False)


def packed(table: pa.Table) -> bytes:
    """As Python's bytes: small tables left in Arrow's own memory kept three times their size from reuse."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema, options=_PACKING) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def unpacked(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=_UNPACKING).read_all()
