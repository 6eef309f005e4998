"""Megatron's indexed token files: a `.bin` of token ids, and an `.idx` that says where each sequence lies."""

import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
from datasets import Features, List, Value

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Estimate, Probe, Request
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.schema.conform import Row
from hf_reshard.schema.shape import Shape
from hf_reshard.schema.unify import shape_of
from hf_reshard.storage import reading
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index
from hf_reshard.storage.listing import find_file
from hf_reshard.storage.threads import gradually_ahead

MAGIC = b"MMIDIDX\0\0"
_OLD_FAIRSEQ_MAGIC, _FAIRSEQ_HEADER_BYTES = b"TNTIDX\0\0", 26  # fairseq's header has no count of documents
HEADER = struct.Struct("<9sQBQQ")  # magic, version, dtype code, sequences, documents + 1
DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float64", 7: "float32", 8: "uint16"}
_PAGE = 4096  # sequences
TOKEN_EXPANSION = 8  # as Python integers, tokens are several times larger


def partner_of(file: File) -> str:
    """The URL of a `.bin`'s `.idx`, or of an `.idx`'s `.bin`."""
    prefix, _, ending = file.url.rpartition(".")
    other = "bin" if ending.lower() == "idx" else "idx"
    return f"{prefix}.{other.upper() if ending.isupper() else other}"


def is_index(file: File) -> bool:
    """Whether it begins as Megatron's index does. So does fairseq's, which the reader refuses by its name."""
    return reading.read(file, 0, len(MAGIC)).startswith((MAGIC, _OLD_FAIRSEQ_MAGIC))


class MegatronReader(ColumnarReader):
    """A sequence's position follows its byte offset in the `.bin`; the `.idx` is read a page at a time."""

    def __init__(self, file: File, index: Index) -> None:
        try:
            self._idx = find_file(partner_of(file), replace(file.access, patient=True))
        except FileNotFoundError:
            raise DataError(
                f"{file.name}: a bare .bin of tokens isn't read, since nothing says their type or where documents "
                "end; a Megatron .bin needs its .idx beside it. If it is in another format, state format="
            ) from None
        name = file.name[: -len("bin")] + "idx"
        header = reading.read(self._idx, 0, HEADER.size)
        _, version, code, self._count, documents = HEADER.unpack(header.ljust(HEADER.size, b"\0"))
        if header.startswith(_OLD_FAIRSEQ_MAGIC) or self._idx.size == _FAIRSEQ_HEADER_BYTES + 12 * self._count:
            raise DataError(f"{name}: fairseq's token files aren't read; of token files, only Megatron's are")
        if not header.startswith(MAGIC[: len(header)]):
            raise DataError(f"{name}: not a Megatron index; of token files, only Megatron's are read")
        if self._idx.size < (size := HEADER.size + 12 * self._count + 8 * documents):
            raise DataError(f"{name}: truncated, with {self._idx.size} of {size} bytes")
        if version != 1 or code not in DTYPES:
            raise DataError(f"{name}: unknown version {version} or token type {code}")
        self.file = file
        self._dtype = np.dtype(DTYPES[code]).newbyteorder("<")
        self._page = lru_cache(maxsize=16)(self._read_page)
        if self._count and (size := int(self._page((self._count - 1) // _PAGE)[1][-1])) > file.size:
            raise DataError(f"{file.name}: truncated, with {file.size} of the {size} bytes that its index needs")
        self._scale = ((file.size << SHIFT) - self._count) // max(file.size, 1)
        super().__init__(file, [self._count], [file.size], file.size)

    def _read_page(self, page: int) -> tuple[np.ndarray, np.ndarray]:
        """The byte offsets at which a page's sequences start and end."""
        first = page * _PAGE
        last = min((page + 1) * _PAGE, self._count)
        lengths = np.frombuffer(reading.read(self._idx, HEADER.size + 4 * first, HEADER.size + 4 * last), "<i4")
        base = HEADER.size + 4 * self._count
        starts = np.frombuffer(reading.read(self._idx, base + 8 * first, base + 8 * last), "<i8")
        ends = starts + lengths.astype(np.int64) * self._dtype.itemsize
        begins_right = starts[0] >= 0 if page else starts[0] == 0
        has_gaps = (ends[:-1] != starts[1:]).any()
        if not begins_right or has_gaps or (lengths < 0).any() or ends[-1] > 2**62:
            raise DataError(f"{self.file.name}: its index is damaged near sequence {first}")
        return starts, ends

    def position(self, row: int) -> int:
        """Adding `row` gives empty sequences, which share a byte offset, positions of their own."""
        return int(self._page(row // _PAGE)[0][row % _PAGE]) * self._scale + row

    def offsets(self, start: int, stop: int) -> np.ndarray:
        pages = [self._page(page)[0] for page in range(start // _PAGE, (stop - 1) // _PAGE + 1)]
        starts = np.concatenate(pages)[start % _PAGE :][: stop - start].astype(np.uint64)
        return (starts - starts[0]) * np.uint64(self._scale) + np.arange(stop - start, dtype=np.uint64)

    def byte_edges(self) -> Iterator[np.ndarray]:
        yield np.zeros(1, np.int64)
        yield from (self._read_page(page)[1] for page in range(-(-self._count // _PAGE)))

    @property
    def token_bytes(self) -> int:
        return self._dtype.itemsize

    def row_decoder(self, request: Request) -> Callable[[bytes], Row] | None:
        """For one row's bytes, if its tokens stay whole numbers that the schema has room for."""
        features, dtype = request.schema.features, self._dtype
        kind = getattr(getattr(features.get("input_ids"), "feature", None), "dtype", "")
        if len(features) > 1 or "int" not in kind or not np.can_cast(dtype, kind):
            return None
        return lambda data: {"input_ids": np.frombuffer(data, dtype).tolist()}

    def tokens_before(self, row: int) -> int:
        """The number of tokens in the first `row` sequences."""
        return int(self._page((row - 1) // _PAGE)[1][(row - 1) % _PAGE]) // self._dtype.itemsize if row else 0

    def rows_before(self, position: int) -> int:
        if position <= 0 or position >= self.file.size << SHIFT:
            return self._count if position > 0 else 0
        return bisect_left(range(self._count), position, key=self.position)

    def tables(self, start: int, stop: int, request: Request) -> Iterator[tuple[int, pa.Table]]:
        request = replace(request, arrow=True)  # for its larger blocks: tokens are never parsed

        def spans() -> Iterator[tuple[int, np.ndarray]]:
            row, sizes = start, reading.read_sizes(self.file, request.read_size(self.file))
            while row < stop:
                starts, ends = (array[row % _PAGE :][: stop - row] for array in self._page(row // _PAGE))
                count = max(int(np.searchsorted(ends, starts[0] + next(sizes), "right")), 1)
                yield row, np.concatenate((starts[:1], ends[:count]))
                row += count

        def fetch(span: tuple[int, np.ndarray]) -> tuple[int, pa.Table]:
            row, edges = span
            tokens = np.frombuffer(reading.read(self.file, int(edges[0]), int(edges[-1])), self._dtype)
            offsets = ((edges - edges[0]) // self._dtype.itemsize).astype(np.int32)
            return row, pa.table({"input_ids": pa.ListArray.from_arrays(offsets, tokens)})

        for row, table in gradually_ahead(fetch, spans(), int(self.file.remote)):
            step = -(-len(table) // max(round(table.nbytes / request.parse_size), 1))  # equal blocks, with no crumb
            for first in range(0, len(table), step):
                yield row + first, table[first : first + step]

    def unit(self, position: int) -> None:
        return None

    def cost(self, lo: int, hi: int, request: Request) -> int:
        return (hi - lo) >> SHIFT

    def estimate(self) -> Estimate:
        return Estimate(self._count, TOKEN_EXPANSION * self.file.size, 0)

    def probe(self, probe: Probe) -> Shape:
        return shape_of(Features({"input_ids": List(Value(self._dtype.name))}))
