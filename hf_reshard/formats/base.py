"""What every format implements, and what it is given.

A file's positions run from 0 to `size << SHIFT`. Every row has one position, and positions rise with the rows.
The fraction bits give rows their own positions even where many share a byte, as in a compressed file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from hf_reshard.formats.tally import Tally
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.shape import Shape
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import File

Data: TypeAlias = list[Row] | pa.Table
Interval = tuple[int, int]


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


@dataclass(frozen=True)
class Request:
    """What one reading wants."""

    schema: Schema
    tally: Tally = field(default_factory=Tally)
    on_bad_rows: str = "error"
    arrow: bool = False  # a preference: a reader gives whichever it makes more cheaply
    places: bool = False  # whether `Block.place` must work
    streams: int = 1  # how many readings are open at once; they share one memory budget
    prune: Any = None  # a pyarrow expression; units that can't match it may be left unread
    sampling: bool = False  # a few small windows are wanted, and no scan may be made to find them

    def read_size(self, file: File) -> int:
        if file.remote:
            return max(min(8 * MIB, 32 * MIB // self.streams), 256 * KIB)
        return self.parse_size

    @property
    def parse_size(self) -> int:
        # Rows are fastest while a block stays in the CPU's cache; Arrow pays a set-up cost for each block.
        return max(min(MIB if self.arrow else 256 * KIB, MIB // self.streams), 32 * KIB)


class Block(NamedTuple):
    """Consecutive rows, conformed to the schema."""

    data: Data
    position: Callable[[int], int]  # of the i-th row
    place: Callable[[int], int]  # the i-th row's byte offset or row number, for ids

    def take(self, kept: Any) -> Block:
        position, place = self.position, self.place
        return Block(take(self.data, kept), lambda i: position(int(kept[i])), lambda i: place(int(kept[i])))


def take(data: Data, kept: Any) -> Data:
    if isinstance(kept, range):
        return data[kept.start : kept.stop]
    if isinstance(data, list):
        kept = kept if isinstance(kept, list) else kept.tolist()
        return list(itemgetter(*kept)(data)) if len(kept) > 1 else [data[i] for i in kept]
    return data.take(pa.array(kept, pa.int64())) if data.num_columns else data[: len(kept)]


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

    def probe(self, windows: Sequence[Interval] | None) -> Shape:
        """The shape of the rows in `windows` (in those that are cheap to reach), or of all rows."""

    def estimate(self) -> Estimate: ...

    def prepare(self) -> None:
        """Put counts and seek points in the index."""
