"""Decoding Parquet row groups in batches whose size is bounded, whatever the footer claims.

A footer gives the size of the encoded values. Rows that share one long value, such as a system prompt, store it
once, so 12 kB can decode to 2 GB. Batches therefore start small and follow what they turn out to hold. For a shuffle
window, a column that swells is read again as a dictionary, which it stays until its rows are given.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from hf_reshard.schema.unify import is_list
from hf_reshard.sizes import KIB, MIB

OpenReader = Callable[[list[int]], pq.ParquetReader]  # given the stored columns to read as dictionaries

_FIRST_ROWS, _MOST_ROWS = 32, 2048  # a long value may turn up in any batch, and then fill it
_MOST_DICTIONARY_ROWS = 16_384  # each batch has its own copy of the dictionary, so these are large
_MOST_BATCH_BYTES = 32 * MIB  # if every row held all of a column's dictionary
_PLAIN_GROUP_BYTES = 16 * KIB  # a row group this small holds no value that is long enough to matter
_LONG_VALUE_BYTES = 256
_SWELLING = 4  # times the encoded size


class Batches:
    """One file's decoding, and what it has learnt about the file's rows."""

    def __init__(self, metadata: pq.FileMetaData) -> None:
        self._metadata = metadata
        self._dictionaries: set[int] = set()  # the stored columns that are read as dictionaries
        self._row_bytes: float | None = None

    def together(self, groups: list[int], held: bool) -> Iterator[list[int]]:
        """Neighbouring `groups`, in the lists that `of_groups` takes. Small ones are too costly to open one by one."""
        limit = _PLAIN_GROUP_BYTES if held else 16 * _PLAIN_GROUP_BYTES
        for small, some in groupby(groups, lambda group: self._metadata.row_group(group).total_byte_size <= limit):
            alike = list(some)
            yield from [alike] if small else ([group] for group in alike)

    def of_groups(
        self, open_reader: OpenReader, groups: list[int], leaves: list[int] | None, size: int, held: bool
    ) -> Iterator[pa.Table]:
        """Row groups from their start, in tables of about `size` bytes, of the stored columns `leaves` (None for all).

        Rows that won't be `held` in a shuffle window need no dictionaries, only smaller batches.
        """
        footers = list(map(self._metadata.row_group, groups))
        given = 0
        swollen = Counter[int]()
        wanted = range(footers[0].num_columns) if leaves is None else leaves
        large = (footer for footer in footers if footer.total_byte_size > _PLAIN_GROUP_BYTES)
        chunks = ((leaf, footer.column(leaf)) for footer in large for leaf in wanted)
        repetitive = [(leaf, chunk.total_uncompressed_size) for leaf, chunk in chunks if _few_long_values(chunk)]
        may_encode = held and len(groups) == 1  # pyarrow can't read a nested dictionary across row groups
        if may_encode:
            self._dictionaries.update(leaf for leaf, _ in repetitive if self._is_text(leaf))
        while True:
            dictionaries = sorted(self._dictionaries.intersection(wanted)) if may_encode else []
            reader = open_reader(dictionaries)
            passed = 0
            batches = list[pa.RecordBatch]()
            gathered = 0
            longest = max((length for leaf, length in repetitive if leaf not in dictionaries), default=1)
            most = min(_MOST_DICTIONARY_ROWS if dictionaries else _MOST_ROWS, max(_MOST_BATCH_BYTES // longest, 1))
            # On Python file objects, pyarrow's threads sometimes abort the process at exit.
            for batch in reader.iter_batches(self._rows(size, most), groups, leaves, use_threads=False):
                decoded = _decoded_bytes(batch) if dictionaries else batch.get_total_buffer_size()
                self._row_bytes = decoded / len(batch)
                reader.set_batch_size(self._rows(size, most))
                passed += len(batch)
                if passed > given:
                    batches.append(batch.slice(len(batch) - (passed - given)))
                    given, gathered = passed, gathered + decoded
                again = may_encode and self._add_dictionaries(batch, decoded, footers[0], wanted, swollen)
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

    def _add_dictionaries(
        self,
        batch: pa.RecordBatch,
        decoded: int,
        footer: pq.RowGroupMetaData,
        leaves: Sequence[int],
        swollen: Counter[int],
    ) -> bool:
        """Whether a batch of `decoded` bytes has swollen, in columns that are now to be read as dictionaries.

        `swollen` adds up, for each column, the bytes of its batches that looked so.
        """
        if decoded / len(batch) <= _SWELLING * footer.total_byte_size / footer.num_rows + _LONG_VALUE_BYTES:
            return False
        found = set()
        for leaf, values in zip(leaves, (leaf for column in batch.columns for leaf in _leaves(column)), strict=False):
            chunk, size = footer.column(leaf), values.nbytes
            encoded = chunk.total_uncompressed_size * len(batch) / footer.num_rows
            if (
                _has_dictionary(chunk)
                and self._is_text(leaf)
                and size > _SWELLING * encoded + _LONG_VALUE_BYTES * len(batch)
            ):
                # A run of long rows that all differ looks the same, but can't add up to more than is stored.
                swollen[leaf] += size
                if swollen[leaf] > chunk.total_uncompressed_size:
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
    return 2 * choices < chunk.num_values and chunk.total_uncompressed_size > _PLAIN_GROUP_BYTES + chunk.num_values / 4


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
