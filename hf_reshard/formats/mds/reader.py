"""MosaicML's MDS. A shard is a count, its samples' offsets, a JSON description of its columns, and the samples."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.errors import DataError, UnsupportedError, printable
from hf_reshard.formats.base import Estimate, Interval, Probe, Request
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.mds.encodings import decoder, feature_of
from hf_reshard.schema.convert import to_table
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import shape_of
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import compression, reading
from hf_reshard.storage.codecs import CODEC_SUFFIXES
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index

INDEX = "index.json"
FEATURES_KEY = "hf_reshard_features"
_LONGEST_DESCRIPTION = 16 * MIB


class _Bytes:
    """Ranges of a shard's unpacked bytes, asked for in rising order."""

    def __init__(self, file: File, codec: str | None, index: Index, read_size: int = 64 * KIB) -> None:
        self._file = file
        self._segments = compression.segments(file, codec, index, read_size=read_size) if codec else None
        self._held, self._at = bytearray(), 0

    def read(self, start: int, stop: int) -> bytes:
        if self._segments is None:
            data = reading.read(self._file, start, stop) if start <= stop <= self._file.size else b""
        else:
            while True:
                passed = min(max(start - self._at, 0), len(self._held))
                del self._held[:passed]
                self._at += passed
                if self._at + len(self._held) >= stop or (segment := next(self._segments, None)) is None:
                    break
                self._held += segment.data
            data = bytes(self._held[: stop - start])
        if len(data) != stop - start:
            raise DataError(f"{self._file.name}: truncated, or not an MDS shard: it has no bytes {start} to {stop}")
        return data

    def numbers(self, first: int, count: int) -> np.ndarray:
        """Of the 32-bit numbers that a shard begins with. Number 0 is its count, and the offsets follow."""
        return np.frombuffer(self.read(4 * first, 4 * (first + count)), "<u4").astype(np.int64)


class MdsReader(ColumnarReader):
    """An unpacked shard can be read from any row; a packed one is a unit, read from its start."""

    def __init__(self, file: File, index: Index) -> None:
        self.file, self._index = file, index
        ending = file.location.lower().rpartition(".")[2]
        if ending in ("br", "snappy"):
            raise UnsupportedError(f"{file.name}: shards packed with {ending} can't be read; use zstd, gz or bz2")
        # By the name, since a count of samples can look like any codec's first bytes.
        self._codec = CODEC_SUFFIXES.get(f".{ending}")
        with self._parsing("its header"):
            count, size, config, features = index.once(file, "mds-header", self._header)
            self._names, self._sizes = config["column_names"], config["column_sizes"]
            self._decoders = self._decoders_for(config)
            self._features = Features.from_dict(features)
        self._head = _sample_head(self._sizes)
        super().__init__(file, [count], [file.size], size)

    @contextmanager
    def _parsing(self, what: str) -> Iterator[None]:
        try:
            yield
        except (DataError, UnsupportedError):
            raise
        except (ValueError, LookupError, TypeError, struct.error) as error:
            cause = printable(f"{type(error).__name__}: {error}")
            raise DataError(f"{self.file.name}, {what}: damaged, or not MDS ({cause}); copy the shard again") from None

    def _decoders_for(self, config: dict[str, Any]) -> list[Any]:
        found = []
        for name, encoding in zip(config["column_names"], config["column_encodings"], strict=True):
            try:
                found.append(decoder(encoding))
            except KeyError:
                why = "would run code from the file" if encoding == "pkl" else "is unknown"
                raise DataError(
                    f"{self.file.name}: column {name!r} has the encoding {encoding!r}, which {why}; "
                    "write the dataset again with json, bytes or ndarray"
                ) from None
        return found

    def _header(self) -> list[Any]:
        """What the index keeps: the number of samples, the unpacked size, the description and the features."""
        source = _Bytes(self.file, self._codec, self._index)
        [count] = source.numbers(0, 1).tolist()
        first, second = source.numbers(1, 2).tolist()
        [size] = source.numbers(count + 1, 1).tolist()
        if not 0 < first - 4 * (count + 2) <= _LONGEST_DESCRIPTION:
            raise ValueError("no description follows the offsets")
        if not self._codec and size > self.file.size:
            raise DataError(f"{self.file.name}: truncated, with {self.file.size} of {size} bytes")
        config = json.loads(source.read(4 * (count + 2), first))
        self._decoders_for(config)
        names, encodings, sizes = (config[f"column_{key}"] for key in ("names", "encodings", "sizes"))
        cells = _cells(source.read(first, second), _sample_head(sizes), sizes) if count else [None] * len(names)
        features = Features(zip(names, map(feature_of, encodings, cells), strict=True))
        return [count, size, config, features.to_dict() | config.pop(FEATURES_KEY, {})]

    def tables(self, start: int, stop: int, request: Request) -> Iterator[tuple[int, pa.Table]]:
        source = _Bytes(self.file, self._codec, self._index, request.read_size(self.file))
        offsets, row = source.numbers(1 + start, stop - start + 1), 0
        if (np.diff(offsets) < 0).any():
            raise DataError(f"{self.file.name}: its offsets are damaged after row {start}; copy the shard again")
        wanted = request.schema.features if request.schema.closed else self._features
        features = Features({name: feature for name, feature in self._features.items() if name in wanted})
        columns = [(n, name, self._decoders[n]) for n, name in enumerate(self._names) if name in features]
        sizes = reading.read_sizes(self.file, request.read_size(self.file))
        while start + row < stop:
            end = max(int(np.searchsorted(offsets, offsets[row] + next(sizes), "right")) - 1, row + 1)
            data = source.read(int(offsets[row]), int(offsets[end]))
            rows = list[dict[str, Any]]()
            for a, b in pairwise((offsets[row : end + 1] - offsets[row]).tolist()):
                try:
                    cells = _cells(data[a:b], self._head, self._sizes)
                    rows.append({name: decode(cells[number]) for number, name, decode in columns})
                except Exception:
                    with self._parsing(f"row {start + row + len(rows)}"):
                        raise
            yield start + row, to_table(rows, features, nested=Nested.UNION)
            row = end

    def unit(self, position: int) -> Interval | None:
        return super().unit(position) if self._codec else None

    def group_cost(self, group: int, rows: int, request: Request) -> int:
        return self.file.size * rows // self.firsts[-1]

    def cost(self, lo: int, hi: int, request: Request) -> int:
        if self._codec:
            return super().cost(lo, hi, request)
        return self.file.size * (self.rows_before(hi) - self.rows_before(lo)) // max(self.firsts[-1], 1)

    def estimate(self) -> Estimate:
        return super().estimate()._replace(unit=self.file.size if self._codec else 0)

    def probe(self, probe: Probe) -> Shape:
        return shape_of(self._features)


def _sample_head(sizes: list[int | None]) -> struct.Struct:
    """A sample starts with the sizes of those of its values whose columns have no fixed size."""
    return struct.Struct(f"<{sum(not size for size in sizes)}I")


def _cells(sample: bytes, head: struct.Struct, sizes: list[int | None]) -> list[Any]:
    """The bytes of each of a sample's values."""
    varying = iter(head.unpack_from(sample))
    edges = list(accumulate([size or next(varying) for size in sizes], initial=head.size))
    if edges[-1] != len(sample):
        raise ValueError("the sizes of its values don't add up")
    return [sample[start:stop] for start, stop in pairwise(edges)]
