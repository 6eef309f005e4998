"""Packed rows by number for a large sized blend, without packing all that comes before them.

The source is cut in parts (see `parts`), and each part owes the same number of rows in a pass, whatever it holds.
A row's number then says which part it is in, and where. A part's tokens form a ring: each pass goes on where the last
one stopped, so a part that holds more than its quota loses nothing, and one that holds less begins again.

    part        | 0       | 1       | 2       |         a quota of 3
    pass 0        0  1  2   3  4  5   6  7  8           the rows' numbers
    part 1        [pass 0 ][pass 1 ][pass 2 ...         its tokens, going round
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

from datasets import Features

from hf_reshard.errors import warn
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import no_rows
from hf_reshard.ops.pack.operation import Pack
from hf_reshard.ops.pack.parts import PART_BYTES, Parts, cut_in_parts, tokens_a_position
from hf_reshard.ops.pack.ring import Ring
from hf_reshard.ops.shuffle.interleaving import InterleavedShards
from hf_reshard.ops.step import RowStep, Step
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.plan.shares import Share, narrow_rows
from hf_reshard.rows import Rows
from hf_reshard.streams.base import CutPolicy, Stream, SubStream
from hf_reshard.streams.chain import Chain, ChainCursor
from hf_reshard.streams.chunk import Chunk, Cursor, Feed
from hf_reshard.streams.listed import Counted

MOST_SCANNED_TOKENS: Pinned[int] = 2**24  # a sized blend that takes more from a source uses this file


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
        """The whole source, before `steps`. It is the same in every epoch."""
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

        def tokens_in(chunk: Chunk) -> int:
            return sum(len(self.pack.documents(rows).ids) for rows in self.documents(base, [chunk], context))

        held = tokens_a_position(base, tokens_in) * max(base.size(*base.span), 1) / self.pack.seq_len
        return cut_in_parts(base, held, self.wanted, self.seed is not None, context.sources)


class _Given(SubStream):
    """Rows that were read from another stream already."""

    def __init__(self, parent: Stream, chunks: Iterable[Chunk]) -> None:
        super().__init__(parent)
        self._chunks = chunks

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return iter(self._chunks)


class _Quotas(Counted):
    """The rows of the pass that `context.lap` names."""

    def __init__(self, op: QuotaPack, context: ReadContext) -> None:
        self._op, self._context, self._parts = op, context, op.parts(context)
        super().__init__(self._parts.rows, 4 * op.pack.seq_len)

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
    """The next rows of a reading of `InterleavedShards`, up to the slice with that number."""
    while chunk := feed.some(2**62):
        after = chunk.after
        rows = bisect_left(range(len(chunk)), number, key=lambda row: ChainCursor(*after(row)).piece)
        feed.give_back(len(chunk) - rows)
        if not rows:
            return
        yield chunk.part(0, rows)
