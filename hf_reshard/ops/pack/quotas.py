"""Packed rows by number for a large sized blend, without packing all that comes before them.

The source is cut in parts of about a megabyte, and each part owes the same number of rows in a pass, whatever it holds.
A row's number then says which part it is in, and where. A part's tokens form a ring: each pass goes on where the last
one stopped, so a part that holds more than its quota loses nothing, and one that holds less begins again.

    part        | 0       | 1       | 2       |         a quota of 3
    pass 0        0  1  2   3  4  5   6  7  8           the rows' numbers
    part 1        [pass 0 ][pass 1 ][pass 2 ...         its tokens, going round
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, NamedTuple

from datasets import Features

from hf_reshard.errors import warn
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import no_rows
from hf_reshard.ops.pack.operation import Pack
from hf_reshard.ops.pack.ring import Ring
from hf_reshard.ops.shuffle.interleaving import InterleavedShards
from hf_reshard.ops.shuffle.shards import MOST_SHARDS
from hf_reshard.ops.step import RowStep, Step
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.plan.shares import LARGEST_SHARD_BYTES, USUAL_SHARDS, Share, narrow_rows
from hf_reshard.rows import DictRows, Rows
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, Stream, SubStream
from hf_reshard.streams.chain import Chain, ChainCursor
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, joined
from hf_reshard.streams.listed import Listed

MOST_SCANNED_TOKENS: Pinned[int] = 2**24  # a sized blend that takes more from a source uses this file
PART_BYTES: Pinned[int] = MIB  # decoded; more where that would be too few documents or rows
FEWEST_PART_DOCUMENTS: Pinned[int] = 64
FEWEST_PART_ROWS: Pinned[int] = 8
SLICES_IN_A_PART: Pinned[int] = 16  # from different shards, if the source is shuffled
UNITS_IN_A_SHARD: Pinned[int] = 4  # shards must be equal, so they cut through row groups, and read a little twice
LEAST_USE: Pinned[Fraction] = Fraction(1, 2)  # of a part, where the source has far more than is wanted
TOKEN_PROBES: Pinned[int] = 16
TOKEN_PROBE_BYTES: Pinned[int] = 24 * KIB


class Parts(NamedTuple):
    """How a source is cut. A saved state holds it."""

    parts: int
    shards: int
    open_shards: int
    slices: int  # of each shard
    rows: int  # that a pass gives
    estimate: int  # of the rows that the source holds


@dataclass(frozen=True, eq=False)
class QuotaPack(Step):
    """What `pack` gives of `parent` after `steps`, for a blend that wants `wanted` rows."""

    steps: tuple[RowStep, ...]
    pack: Pack
    wanted: int
    seed: int | None  # None to keep the order of the files

    name = "pack_by_quota"
    deals_its_rows = True

    def settings(self) -> dict[str, Any]:
        return {"seq_len": self.pack.seq_len, "seed": self.seed}

    @property
    def features(self) -> Features | None:
        return self.pack.features

    @cached_property
    def hints(self) -> Features:
        return self.pack.hints

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        rows = self.parts(context).rows
        return rows if limit is None else min(rows, limit)

    def open(self, context: ReadContext, share: Share) -> Stream:
        return self.open_rows(context, *narrow_rows(0, self.parts(context).rows, share), None, 0)

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        return SubStream(_Quotas(self, context), (lo, min(hi, self.parts(context).rows)))

    def base(self, context: ReadContext) -> Stream:
        return self.parent.open(context.but(epoch=0, shuffle_seed=None, arrow=False, held=False), ())

    def documents(self, base: Stream, chunks: Iterable[Chunk], context: ReadContext) -> list[Rows]:
        """What `steps` make of some of `base`'s rows."""
        stream: Stream = _Given(base, chunks)
        for step in self.steps:
            stream = step.wrap(stream, context.but(held=False))
        return [chunk.data for chunk in stream.read(*stream.span)]

    @cached_property
    def last_ring(self) -> dict[int, Ring]:
        """By its part's number. A consumer of a small source returns to one part in every pass."""
        return {}

    def parts(self, context: ReadContext) -> Parts:
        key = self.address.key(context.but(epoch=0), f"parts-{self.wanted}")
        return Parts(*context.scanned(key, partial(self._parts, context.quietly())))

    def _parts(self, context: ReadContext) -> Parts:
        base = self.base(context)
        size, estimate = max(base.size(*base.span), 1), base.size_estimate()
        held = self._tokens_a_position(base, context) * size / self.pack.seq_len
        # Every part gives the same in all, however far off the estimate is.
        rows = max(-(-self.wanted // max(round(self.wanted / held), 1)), int(held * LEAST_USE))
        part = max(int((PART_BYTES << SHIFT) / estimate.expansion), FEWEST_PART_DOCUMENTS * estimate.row)
        parts = max(min(-(-size // part), rows // FEWEST_PART_ROWS), 1)
        shards = width = 1
        if self.seed is not None:
            width = max(SLICES_IN_A_PART // context.sources, 1) if estimate.unit else SLICES_IN_A_PART
            enough = max(USUAL_SHARDS * -(-rows // self.wanted), (size >> SHIFT) // LARGEST_SHARD_BYTES)
            shards = max(min(enough, parts * width, size // max(UNITS_IN_A_SHARD * estimate.unit, 1), MOST_SHARDS), 1)
        slices, width = -(-parts * min(width, shards) // shards), min(width, shards)
        if not base.cursors_comparable:  # each slice must be read by itself
            shards, width, slices = shards * slices, 1, 1
        # A part has a whole number of slices, so that all are of one size.
        each = max(shards * slices // parts, 1)
        shards -= shards % each if slices == 1 else 0
        slices = slices if slices == 1 else -(-slices // (step := each // math.gcd(each, shards))) * step
        return Parts(shards * slices // each, shards, width, slices, rows, int(held))

    def _tokens_a_position(self, base: Stream, context: ReadContext) -> Fraction:
        """From a few rows at evenly spaced places."""
        reach, whole = int((TOKEN_PROBE_BYTES << SHIFT) / base.size_estimate().expansion), base.size(*base.span)
        tokens = size = 0
        for number in permutation(0, TOKEN_PROBES).tolist():
            fractions = Fraction(number, TOKEN_PROBES), Fraction(number + 1, TOKEN_PROBES)
            start, stop = base.cut(*base.span, *fractions, CutPolicy(whole, firm=True))
            feed, chunks, end = Feed(base.read(start, stop)), list[Chunk](), start
            while base.size(start, end) < reach and (chunk := feed.some(1)):
                chunks.append(chunk)
                end = chunk.end
            tokens += sum(
                len(self.pack.documents(rows).ids) for rows in self.documents(base, _together(chunks), context)
            )
            if (size := size + base.size(start, end if feed.peek() else stop)) > TOKEN_PROBES * reach:
                break
        return Fraction(max(tokens, 1), max(size, 1))


def _together(chunks: list[Chunk]) -> list[Chunk]:
    return [joined(chunks)] if chunks else []


class _Given(SubStream):
    """Rows that were read from another stream already."""

    def __init__(self, parent: Stream, chunks: Iterable[Chunk]) -> None:
        super().__init__(parent)
        self._chunks = chunks

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return iter(self._chunks)


class _Quotas(Listed):
    """The rows of the pass that `context.lap` names."""

    def __init__(self, op: QuotaPack, context: ReadContext) -> None:
        self._op, self._context, self._parts = op, context, op.parts(context)
        super().__init__(self._parts.rows, lambda *_: DictRows([]), 4 * op.pack.seq_len)

    def _first_row(self, part: int) -> int:
        return part * self._parts.rows // self._parts.parts

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        pack, numbers = self._op.pack, range(self._parts.parts)
        first, stop = (bisect_left(numbers, row, key=self._first_row) for row in (a + 1, b))
        for part, ring in self._rings(range(first - 1, stop)) if a < b else ():
            start, end = self._first_row(part), self._first_row(part + 1)
            offset, step = self._context.lap * (end - start) - start, 1
            while a < min(b, end):
                rows = min(step, min(b, end) - a)
                lo, hi = (offset + a) * pack.seq_len, (offset + a + rows) * pack.seq_len + pack.shift_labels
                tokens = ring.tokens(lo, hi)
                if ring.is_shorter_than(hi) and self._op.wanted < self._parts.rows:
                    self._warn_of_repeats()
                yield Chunk(pack.row_shape.full_rows(tokens), (a + 1).__add__)
                a, step = a + rows, min(4 * step, max(PART_BYTES // pack.seq_len // 4, 1))

    def _warn_of_repeats(self) -> None:
        if not self._context.problems.quiet and not self._context.lap:
            warn(
                f"some parts of source {self._context.source_name!r} hold far fewer tokens than others, so a sized "
                "blend repeats their documents; export() the filtered source and blend that, or leave sizes= out"
            )

    def _rings(self, numbers: range) -> Iterator[tuple[int, Ring]]:
        kept = self._op.last_ring
        if len(numbers) == 1 and numbers[0] in kept:
            yield numbers[0], kept[numbers[0]]
            return
        for part, documents in zip(numbers, self._documents(numbers), strict=True):
            ring = self._ring(documents, part)
            others = ((part + step) % self._parts.parts for step in range(1, self._parts.parts))
            while ring.is_empty():  # it borrows the next part that has tokens
                if (other := next(others, None)) is None:
                    raise no_rows(self._context)
                self._warn_of_repeats()
                ring = self._ring(next(self._documents(range(other, other + 1))), part)
            kept.clear()
            kept[part] = ring
            yield part, ring

    def _ring(self, documents: list[Rows], part: int) -> Ring:
        seed = self._op.seed
        return Ring(documents, self._op.pack.documents, None if seed is None else derive(seed, part))

    def _documents(self, numbers: range) -> Iterator[list[Rows]]:
        """Of each of these parts. They come from one reading, so that no row group is begun twice."""
        op, (parts, count, width, slices, _, _) = self._op, self._parts
        base = op.base(self._context.but(streams=self._context.streams * width))
        order = range(count) if op.seed is None else permutation(op.seed, count)

        def shard(slot: int) -> Stream:
            lo, hi = Fraction(int(order[slot]), count), Fraction(int(order[slot]) + 1, count)
            return SubStream(base, base.cut(*base.span, lo, hi, CutPolicy()))

        shards = Chain(count, shard, [base], max(base.size(*base.span) // count, 1))
        stream, each = InterleavedShards(shards, shards.span, width, slices), count * slices // parts
        feed = Feed(stream.read([numbers.start * each], [numbers.stop * each]))
        for part in numbers:
            yield op.documents(stream, _before_slice(feed, (part + 1) * each), self._context)


def _before_slice(feed: Feed, number: int) -> Iterator[Chunk]:
    while chunk := feed.some(2**62):
        after = chunk.after
        rows = bisect_left(range(len(chunk)), number, key=lambda row: ChainCursor(*after(row)).piece)
        feed.give_back(len(chunk) - rows)
        if not rows:
            return
        yield chunk.part(0, rows)
