"""What a format implements to be written, and the writers for Parquet, JSON Lines and CSV."""

from __future__ import annotations

import bz2
import csv
import lzma
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip

from hf_reshard.export.columns import Columns
from hf_reshard.export.frames import flat_frame, no_formula, without_formulas
from hf_reshard.schema import jsontext
from hf_reshard.schema.convert import to_rows
from hf_reshard.sizes import MIB
from hf_reshard.storage.codecs import zstd_module

CODEC_ENDINGS = {"gzip": ".gz", "zstd": ".zst", "bz2": ".bz2", "xz": ".xz"}


@dataclass(frozen=True)
class OutputFormat:
    """A writer, with its compression and options."""

    writer: type[Writer]
    compression: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for the library that does the writing

    def __post_init__(self) -> None:
        if self.compression not in (None, *self.writer.compressions):
            choices = ", ".join(map(repr, (None, *self.writer.compressions)))
            raise ValueError(f"compression={self.compression!r} is not one that {self.writer.name} has: {choices}")


class Writer(ABC):
    """Writes one shard to local disk: a file, or several whose paths differ in their endings."""

    name: ClassVar[str]
    compressions: ClassVar[tuple[str, ...]] = ()
    nulls_matter: ClassVar[bool] = False  # whether a column is stored otherwise if any row lacks it
    can_be_empty: ClassVar[bool] = True  # whether a shard with no rows is a valid file
    largest: ClassVar[int] = sys.maxsize  # bytes in a shard

    def __init__(self, stem: str, columns: Columns, format: OutputFormat) -> None:
        self.paths = [stem + ending for ending in self.endings(format)]
        self.columns, self.format = columns, format
        self.file = open(self.paths[0], "wb")  # noqa: SIM115

    @classmethod
    def endings(cls, format: OutputFormat) -> list[str]:
        return [f".{cls.name}{CODEC_ENDINGS.get(format.compression or '', '')}"]

    @classmethod
    def stem(cls, number: int, count: int) -> str:
        return f"part-{numeral(number, count)}-of-{count:05}"

    @classmethod  # noqa: B027
    def check(cls, columns: Columns) -> None:
        """Refuse columns that the format can't hold."""

    @classmethod
    def index(cls, shards: list[tuple[str, Any]], columns: Columns, format: OutputFormat) -> dict[str, bytes]:
        """Files that describe the shards, given each one's stem and what `finish` returned for it."""
        return {}

    @abstractmethod
    def write(self, table: pa.Table) -> None: ...

    @property
    def size(self) -> int:
        return self.file.tell()

    def finish(self) -> Any:
        """Close the files. What it returns must be JSON, and is passed to `index`."""
        self.file.close()

    def discard(self) -> None:
        """Remove whatever is still at the paths. It must work on a full disk, where closing fails again."""
        for close in (self._abandon, self.file.close):
            with suppress(OSError, ValueError):
                close()
        for path in self.paths:
            with suppress(OSError):
                os.unlink(path)

    def _abandon(self) -> None:  # noqa: B027
        """Let go of all but the first file."""


def numeral(number: int, count: int) -> str:
    return str(number).zfill(max(len(str(count)), 5))


def slices(table: pa.Table, size: int = 2 * MIB) -> Iterator[pa.Table]:
    """Slices small enough to be turned into Python values."""
    step = max(len(table) * size // (table.nbytes + 1), 1)
    return (table[start : start + step] for start in range(0, len(table), step))


class ParquetWriter(Writer):
    """Each table becomes a row group."""

    name = "parquet"
    compressions = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")

    def __init__(self, stem: str, columns: Columns, format: OutputFormat) -> None:
        super().__init__(stem, columns, format)
        options = {"compression": format.compression or "snappy", "write_page_index": True, **format.options}
        self._group_rows = options.pop("row_group_size", None)
        self._writer = pq.ParquetWriter(self.file, columns.schema, **options)

    @classmethod
    def endings(cls, format: OutputFormat) -> list[str]:
        return [".parquet"]

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(table, self._group_rows)

    def finish(self) -> None:
        self._writer.close()
        super().finish()

    def _abandon(self) -> None:
        try:
            self._writer.close()
        finally:
            self._writer.is_open = False  # or it tries again when it is collected


class _TextWriter(Writer):
    """Compresses a few megabytes at a time, so that a reader can start at any frame."""

    compressions = tuple(CODEC_ENDINGS)

    @abstractmethod
    def text(self, table: pa.Table) -> bytes: ...

    def _compress(self, data: bytes) -> bytes:
        if self.format.compression == "zstd":
            return zstd_module().compress(data, options={zstd_module().CompressionParameter.checksum_flag: 1})
        codecs: dict[str | None, Callable[[bytes], bytes]] = {
            None: bytes,
            "gzip": partial(igzip.compress, mtime=0),
            "bz2": bz2.compress,
            "xz": lzma.compress,
        }
        return codecs[self.format.compression](data)

    def write(self, table: pa.Table) -> None:
        for part in slices(table):
            self.file.write(self._compress(self.text(part)))

    def finish(self) -> None:
        if not self.size:
            self.file.write(self._compress(self.text(self.columns.schema.empty_table())))
        super().finish()


class JsonLinesWriter(_TextWriter):
    name = "jsonl"

    def text(self, table: pa.Table) -> bytes:
        return b"\n".join([*map(jsontext.dumps, to_rows(table)), b""])


class CsvWriter(_TextWriter):
    name = "csv"
    _rows = 0

    def text(self, table: pa.Table) -> bytes:
        options = {"index": False, **self.format.options}
        encoding = options.pop("encoding", None) or "utf-8"
        if self.size:
            options["header"] = False
        frame = flat_frame(table)
        if options.pop("escape_formulas", False):
            frame = without_formulas(frame)
            options.setdefault("quoting", csv.QUOTE_NONNUMERIC)  # or a reader that parts cells at ";" finds new ones
            if options.get("header", True) is True:
                options["header"] = [no_formula(name) for name in options.get("columns") or frame.columns]
        first = self._rows
        frame.index = range(first, first + len(table))
        self._rows = first + len(table)
        data = frame.to_csv(None, **options).encode(encoding)
        return data.removeprefix("".encode(encoding)) if self.size else data  # one byte order mark a file
