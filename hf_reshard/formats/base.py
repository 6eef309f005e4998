"""What every format implements, and what it is given.

A file's positions run from 0 to `size << SHIFT`. Every row has one position, and positions rise with the rows.
The fraction bits give rows their own positions even where many share a byte, as in a compressed file.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from hf_reshard.errors import source_label
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.rows import Rows
from hf_reshard.schema.conform import Schema
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.codecs import CODEC_SUFFIXES
from hf_reshard.storage.files import File
from hf_reshard.storage.reading import READ_AHEAD_BYTES

Interval = tuple[int, int]
_OPTIONS_ALWAYS_NAMED = 11
_MOST_STREAMS_THAT_READ_AHEAD = 256  # each then holds two reads, and a shuffle's thousand took 800 MB
WIDEST_BLOCK = 2**62  # in positions


@dataclass(frozen=True)
class FormatOptions:
    """How to parse a file. None means detect."""

    format: str | None = None
    encoding: str | None = None
    field: str | None = None
    sep: str | None = None
    header: int | str | None = "infer"
    names: tuple[str, ...] | None = None
    skiprows: int | None = None
    quotechar: str | None = '"'
    decimal: str | None = None
    keep_linebreaks: bool = False
    max_row_bytes: int = 256 * MIB
    escapechar: str | None = None
    comment: str | None = None
    like_pandas: bool = False  # short CSV rows are padded, and numbers may have spaces around them
    loose: bool = False  # JSON Lines whose objects may be glued together, or span lines
    trusts_quotes: bool = False  # whether CSV quotes are meant, also where they look stray
    dots_in_keys: bool | None = None  # whether only the last ending of a tar member's name is its column

    def __repr__(self) -> str:
        """It names entries in the index, so the options after `max_row_bytes` appear only when they are set."""
        options = list(vars(self).items())
        first, later = options[:_OPTIONS_ALWAYS_NAMED], options[_OPTIONS_ALWAYS_NAMED:]
        shown = first + [(name, value) for name, value in later if value != getattr(FormatOptions, name)]
        return f"FormatOptions({', '.join(f'{name}={value!r}' for name, value in shown)})"


@dataclass(frozen=True)
class Request:
    """What one reading wants."""

    schema: Schema
    problems: ProblemLog = field(default_factory=ProblemLog)
    on_bad_rows: str = "error"
    arrow: bool = False  # a preference: a reader gives whichever it makes more cheaply
    places: bool = False  # whether `Block.place` must work
    streams: int = 1  # how many readings are open at once; they share one memory budget
    prune: Any = None  # a pyarrow expression; units that can't match it may be left unread
    sampling: bool = False  # a few small windows are wanted, and no scan may be made to find them
    at_rows: bool = False  # a few rows are wanted by their positions, so each interval begins at a row
    values_now: bool = False  # the rows will be looked at straight away, so leaving them undecoded gains nothing
    checks_values: bool = False  # tables will be stored and read as Python values later, so those must be sound
    held: bool = False  # the rows will wait in a shuffle's pool, which reads many units at a time
    sources: int = 1  # how many sources of a blend are read in turn
    only: Sequence[Interval] = ()  # if given, the rows between these intervals may be left out
    source_name: str | None = None  # in a blend

    def name_of(self, file: File) -> str:
        """For messages about its rows. They may be decoded long after they have been mixed with other sources'."""
        return file.name if self.source_name is None else f"{source_label(self.source_name)}: {file.name}"

    @property
    def line_column(self) -> str:
        """Where a line of text or a bare JSON value goes: as in stock `datasets`, to the one column in features=."""
        names = list(self.schema.features)
        return names[0] if self.schema.declared and "text" not in names and len(names) == 1 + self.places else "text"

    @property
    def may_defer(self) -> bool:
        """Whether decoding can wait until rows are given. Not where bad rows are skipped: they must not be counted."""
        return self.on_bad_rows == "error" and not self.values_now

    def read_size(self, file: File) -> int:
        """How many bytes are fetched at a time."""
        if not file.remote:
            return self.parse_size
        if self.streams > _MOST_STREAMS_THAT_READ_AHEAD:
            return READ_AHEAD_BYTES // 2
        return max(min(8 * MIB, 32 * MIB // self.streams), READ_AHEAD_BYTES)

    @property
    def most_rows(self) -> int:
        """The most rows in a block. A row that has one key of thousands still gets a null for every other."""
        return max(2**19 // (len(self.schema.features) + 1), 1)

    @property
    def parse_size(self) -> int:
        # Rows are fastest while a block stays in the CPU's cache; Arrow pays a set-up cost for each block.
        return max(min(MIB if self.arrow else 256 * KIB, 4 * MIB // self.streams), 32 * KIB)


@dataclass
class Probe:
    """One look at a file for its shape."""

    windows: Sequence[Interval] | None = None  # None for all rows
    nested: Nested = Nested.AUTO
    limit: float = math.inf  # it stops once this many bytes of text have been seen
    decoded: int = 0  # how many have been seen so far


class Block(NamedTuple):
    """Consecutive rows, conformed to the schema."""

    data: Rows
    first: int  # a position
    offsets: np.ndarray  # how far beyond it each row lies, as uint64
    place: Callable[[int], int]  # the i-th row's byte offset or row number, for ids

    def take(self, kept: np.ndarray) -> Block:
        place = self.place
        return Block(self.data.take(kept), self.first, self.offsets[kept], lambda i: place(int(kept[i])))


def spread(numbers: np.ndarray, width: int, length: int) -> np.ndarray:
    """`numbers * width // length` as uint64, where the product itself would be too large for that."""
    whole, rest = divmod(width, length)
    numbers = numbers.astype(np.uint64)
    found = numbers * np.uint64(whole % 2**64)
    return found + numbers * np.uint64(rest) // np.uint64(length) if rest else found


class Estimate(NamedTuple):
    """From a file's head or footer, and never from what else the index holds: shuffled order rests on it."""

    rows: float
    decoded: float  # bytes, once decompressed
    unit: int  # stored bytes in a typical unit; 0 where reading can start at any row
    reach: int = 0  # where finding a row takes a scan from the file's start, the file's size


class Reader(Protocol):
    """One file in one format."""

    file: File
    overhead: int  # bytes fetched to open it, and held while it is open
    columnar: bool  # whether its footer gives types and counts

    @property
    def counted(self) -> bool:
        """Whether its rows can be counted without a scan."""

    def read(self, lo: int, hi: int, request: Request) -> Iterator[Block]:
        """The rows whose positions lie in [lo, hi)."""

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        """Count up to `limit` rows in [lo, hi) without parsing: (a position just past them, their number)."""

    def unit(self, position: int) -> Interval | None:
        """The stretch around `position` that is best read whole, if there is one."""

    def cost(self, lo: int, hi: int, request: Request) -> int:
        """About how many bytes `read` would fetch."""

    def probe(self, probe: Probe) -> Shape:
        """The shape of the rows in the probe's windows (in those that are cheap to reach), or of all rows."""

    def estimate(self) -> Estimate: ...

    def prepare(self) -> None:
        """Put counts and seek points in the index."""


def suffix_of(file: File) -> str:
    """The name's ending, in lower case, under any compression ending."""
    parts = [] if file.is_chained_member else file.location.rpartition("/")[2].lower().split(".")[1:]
    if parts and f".{parts[-1]}" in CODEC_SUFFIXES:
        parts.pop()
    return f".{parts[-1]}" if parts else ""
