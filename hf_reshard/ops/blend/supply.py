"""How a consumer reads one source of a blend, said in a way that a state can hold and any other consumer can open."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.portions import Portion, open_portion, open_unwanted, rows_in_a_pass
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import endless
from hf_reshard.plan.shares import Rank, Share
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, within
from hf_reshard.streams.chunk import Chunk, Cursor, Span
from hf_reshard.streams.picked import Picked


class Supply(NamedTuple):
    """`form` says which of the source's rows:

    "share"     one pass over `share`
    "passes"    pass after pass, which can be told apart
    "endless"   the same, where only the weights matter
    "portion"   the rows that `portion` numbers
    "unwanted"  the rows that a sized blend left of its last pass
    """

    form: str
    place: tuple[int, int]  # the source's number, and how many there were: with seed=, its shuffle follows from those
    share: Share
    portion: Portion | None
    # The rest are the fields of a `ReadContext`.
    node: Rank
    epoch: int
    shuffle_seed: int | None
    sources: int
    where: str
    blend_version: int
    outer_lap: int  # how many passes the whole blend had made

    @staticmethod
    def load(saved: list[Any]) -> Supply:
        form, place, share, portion, node, *rest = saved
        return Supply(form, tuple(place), tuple(map(tuple, share)), portion and Portion(*portion), Rank(*node), *rest)

    def context(self, context: ReadContext) -> ReadContext:
        names = ("node", "epoch", "shuffle_seed", "sources", "where", "blend_version")
        return context.but(**{name: getattr(self, name) for name in names})

    def op(self, source: Op) -> Op:
        """What it reads for `source`: that itself, unless a portion of it is better packed by quota."""
        if self.portion is None or self.blend_version == 1:
            return source
        return source.for_quota(self.portion.wanted) or source

    def open(self, source: Op, context: ReadContext, measured: bool = False) -> Stream:
        op, context = self.op(source), self.context(context)
        if self.form == "share":
            return op.open(context, self.share)
        if self.form in ("passes", "endless"):
            return endless(op, context, self.share, in_passes=self.form == "passes")
        assert self.portion
        if self.form == "portion":
            return open_portion(op, context, self.portion, measured)
        return open_unwanted(op, context, self.portion.wanted)


class SourcePiece(NamedTuple):
    """A span of a supply; without cursors, all of it."""

    supply: Supply
    stage: int = 0  # of a sized blend, in which it is due
    start: Cursor = None
    stop: Cursor = None
    picks: str | None = None  # if only some of its rows are left: a bit for each row, in base 64

    @staticmethod
    def load(saved: list[Any]) -> SourcePiece:
        return SourcePiece(Supply.load(saved[0]), *saved[1:])

    def open(self, source: Op, context: ReadContext) -> Stream:
        stream = within(self.supply.open(source, context, measured=True), self.start, self.stop)
        return stream if self.picks is None else Picked(stream, _numbers(self.picks))

    def between(self, a: Cursor, b: Cursor) -> SourcePiece:
        if self.picks is None:
            return self._replace(start=a, stop=b)
        return self._replace(picks=_bits(_numbers(self.picks)[a:b]))

    def picking(self, wanted: np.ndarray) -> SourcePiece:
        """`wanted` says of each of its rows whether it stays."""
        return self._replace(
            picks=_bits(np.flatnonzero(wanted) if self.picks is None else _numbers(self.picks)[wanted])
        )


def pieces_beyond(supply: Supply, source: Op, context: ReadContext) -> Iterator[SourcePiece]:
    """What a source holds after the rows that a sized blend wants: `supply`, the rest of a pass, and all later ones."""
    yield SourcePiece(supply)
    if not source.endless:
        assert supply.portion
        wanted, later = supply.portion.wanted, supply._replace(form="passes")
        passes = -(-wanted // rows_in_a_pass(supply.op(source), context, wanted)) if wanted else 1
        stream = later.open(source, context)
        yield SourcePiece(later, 0, stream.at_lap(stream.span[0], passes), stream.span[1])


class Absent(Stream):
    """Stands for a source that was dropped, in a saved run's blend that is opened only to see where it was."""

    span = 0, 0

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return iter(())

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        return a, b

    def size(self, a: Cursor, b: Cursor) -> int:
        return 0

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate(1)


def _bits(numbers: np.ndarray) -> str:
    return base64.b64encode(np.packbits(np.bincount(numbers).astype(bool)).tobytes()).decode()


def _numbers(bits: str) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8)))
