"""Decoding Parquet row groups in batches whose size is bounded, whatever the footer claims.

A footer gives the size of the encoded values. Rows that share one long value, such as a system prompt, store it
once, so 12 kB can decode to 2 GB. Batches therefore start small and follow what they turn out to hold. For a shuffle
window, a column that swells is read again as a dictionary, which it stays until its rows are given.
"""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from hf_reshard.schema.unify import is_list
from hf_reshard.sizes import KIB, MIB

_FIRST_ROWS, _MOST_ROWS = 32, 2048  # a long value may turn up in any batch, and then fill it
_MOST_DICTIONARY_ROWS = 16_384  # each batch has its own copy of the dictionary, so these are large
_MOST_BATCH_BYTES = 32 * MIB  # if every row held all of a column's dictionary
_LONG_VALUE_BYTES = 256
_SWELLING = 4  # times the encoded size


class Batches:
    """One file's decoding, and what it has learnt about the file's rows."""

    def __init__(self, metadata: pq.FileMetaData) -> None:
        self._metadata = metadata
        self._dictionaries: set[int] = set()  # the stored columns that are read as dictionaries
        self._row_bytes: float | None = None

    def of_group(
        self,
        open_reader: Callable[[list[int]], pq.ParquetReader],
        group: int,
        leaves: list[int] | None,
        size: int,
        held: bool,
    ) -> Iterator[pa.Table]:
        """A row group from its start, in tables of about `size` bytes, of the stored columns `leaves` (None for all).

        `open_reader` is given the columns to read as dictionaries. Rows that won't be `held` in a shuffle window
        need only smaller batches.
        """
        footer, given = self._metadata.row_group(group), 0
        wanted = range(footer.num_columns) if leaves is None else leaves
        suspects = wanted if footer.total_byte_size > 16 * KIB else ()
        repetitive = [leaf for leaf in suspects if _few_long_values(footer.column(leaf))]
        if held:
            self._dictionaries.update(filter(self._is_text, repetitive))
        while True:
            dictionaries = sorted(self._dictionaries.intersection(wanted)) if held else []
            reader, passed, batches, gathered = open_reader(dictionaries), 0, list[pa.RecordBatch](), 0
            most = _MOST_DICTIONARY_ROWS if dictionaries else _MOST_ROWS
            for leaf in set(repetitive).difference(dictionaries):
                most = min(most, max(_MOST_BATCH_BYTES // footer.column(leaf).total_uncompressed_size, 1))
            # On Python file objects, pyarrow's threads sometimes abort the process at exit.
            for batch in reader.iter_batches(self._rows(size, most), [group], leaves, use_threads=False):
                decoded = _decoded_bytes(batch) if dictionaries else batch.get_total_buffer_size()
                self._row_bytes = decoded / len(batch)
                reader.set_batch_size(self._rows(size, most))
                if (passed := passed + len(batch)) > given:
                    batches.append(batch.slice(len(batch) - (passed - given)))
                    given, gathered = passed, gathered + decoded
                swollen = self._row_bytes > _SWELLING * footer.total_byte_size / footer.num_rows + _LONG_VALUE_BYTES
                again = held and swollen and self._add_dictionaries(batch, footer, wanted)
                if batches and (2 * gathered > size or dictionaries or again):
                    yield pa.Table.from_batches(batches)
                    batches, gathered = [], 0
                if again:
                    break
            else:
                if batches:
                    yield pa.Table.from_batches(batches)
                return

    def _is_text(self, leaf: int) -> bool:
        """Or plain bytes. Read as a dictionary, JSON or a decimal would lose its type."""
        return self._metadata.schema.column(leaf).logical_type.type in ("STRING", "NONE")

    def _rows(self, size: int, most: int) -> int:
        return (
            min(_FIRST_ROWS, most) if self._row_bytes is None else max(min(int(size / (self._row_bytes + 8)), most), 1)
        )

    def _add_dictionaries(self, batch: pa.RecordBatch, footer: pq.RowGroupMetaData, leaves: range | list[int]) -> bool:
        """Whether any more columns of a swollen batch are better read as dictionaries."""
        found = set()
        for leaf, values in zip(leaves, (leaf for column in batch.columns for leaf in _leaves(column)), strict=False):
            chunk, size = footer.column(leaf), values.nbytes
            encoded = chunk.total_uncompressed_size * len(batch) / footer.num_rows
            if (
                _has_dictionary(chunk)
                and self._is_text(leaf)
                and size > _SWELLING * encoded + _LONG_VALUE_BYTES * len(batch)
            ):
                found.add(leaf)
        found -= self._dictionaries
        self._dictionaries |= found
        return bool(found)


def _has_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY"


def _few_long_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether a column is mostly its dictionary, and its rows choose among so few entries that they take no room."""
    if not _has_dictionary(chunk):
        return False
    choices = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    return 2 * choices < chunk.num_values and chunk.total_uncompressed_size > 16 * KIB + chunk.num_values / 4


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    """The values of each stored column."""
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage)
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _leaves(child)
    elif is_list(array.type):
        yield from _leaves(array.values)
    else:
        yield array


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    """Without the dictionaries, which are as large for one row as for all."""
    leaves = (leaf for column in batch.columns for leaf in _leaves(column))
    return sum((leaf.indices if isinstance(leaf, pa.DictionaryArray) else leaf).nbytes for leaf in leaves)
