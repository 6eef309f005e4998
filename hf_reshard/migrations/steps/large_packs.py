"""How a large sized blend found packed rows by number, without packing all that came before them.

Megatron files found them by their `.idx`. Any other source was cut in parts, each of which owed the same number of rows
in a pass. A part's tokens formed a ring: each pass went on where the last one had stopped.

    part        | 0       | 1       | 2       |         a quota of 3
    pass 0        0  1  2   3  4  5   6  7  8           the rows' numbers
    part 1        [pass 0 ][pass 1 ][pass 2 ...         its tokens, going round
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hf_reshard.chain.op import Op
from hf_reshard.chain.pack import Pack
from hf_reshard.chain.pipeline import no_rows
from hf_reshard.migrations.steps.base import Context, Node, Step
from hf_reshard.migrations.steps.passes import later_passes
from hf_reshard.migrations.streams.base import Stream, SubStream, narrow, narrow_rows
from hf_reshard.migrations.streams.chain import Chain
from hf_reshard.migrations.streams.shuffle import MOST_SHARDS, InSlices
from hf_reshard.migrations.streams.sources import ByNumber
from hf_reshard.migrations.tidying import compacted
from hf_reshard.seeds import derive, permutation, small_seed
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source.space import CutPolicy
from hf_reshard.stages.chunk import Feed
from hf_reshard.storage.files import SHIFT
from hf_reshard.work.boxes import Box
from hf_reshard.work.items import Buffered, Counted, Excerpt, Grid, Quota, Shuffled, Trimmed, Work
from hf_reshard.work.shares import Share
from hf_reshard.work.shuffling import Mixing, shuffled

# Each part has about a megabyte, and is tokenised to list its rows. Of a larger source, only those that were begun
# are. The others give as many rows as they would have, but from their documents packed end to end.
_MOST_LISTED_PARTS = 256
_PROBES = 16


@dataclass(eq=False)
class IndexedPack(Node):
    live: Pack
    source: Op
    is_shuffled: bool = False

    def open(self, context: Context, share: Share) -> Stream:
        pipeline, level = self.pipeline(context), self.live.level
        whole: Work = (Counted(self.source.work(context.today), None, level=level),)

        def work(lo: int, hi: int, in_order: bool) -> Work:
            if in_order or not self.is_shuffled:
                return pipeline.between(whole, lo, hi)
            grid = Grid(0, 1, ((lo << SHIFT, hi << SHIFT),), rows_of=whole)
            return (Shuffled(grid, boxes=(Box((0, 1)),), level=level),)

        return narrow(ByNumber(pipeline.count(whole), 4 * self.live.seq_len, pipeline, work), share)


class Parts(NamedTuple):
    """How a source was cut."""

    parts: int
    shards: int
    open_shards: int
    slices: int  # of each shard
    rows: int  # that a pass gives
    estimate: int  # of the rows that the source holds


@dataclass(eq=False)
class QuotaPack(Step):
    """For a blend that wants `wanted` rows. Its parent is the source before any step on rows."""

    live: Pack
    wanted: int
    seed: int | None  # None to keep the order of the files
    lengths: dict[int, np.ndarray] = field(default_factory=dict)  # of each part's documents, in tokens

    deals_its_rows = True

    def count(self, context: Context, limit: int | None = None) -> int:
        rows = self.parts(context).rows
        return rows if limit is None else min(rows, limit)

    def open(self, context: Context, share: Share) -> Stream:
        return self.open_rows(context, *narrow_rows(0, self.parts(context).rows, share), None, 0)

    def open_rows(self, context: Context, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        rows = self.parts(context).rows
        stream = ByNumber(rows, 4 * self.live.seq_len, self.pipeline(context), _Rings(self, context).work)
        stream.order_matters = True
        return SubStream(stream, (lo, min(hi, rows)))

    def base(self, context: Context) -> Stream:
        return self.parent.open(context.but(epoch=0, shuffle_seed=None), ())

    def tokens_in(self, context: Context, documents: Work) -> np.ndarray:
        """The length of each."""
        chunks = self.pipeline(context).at(self.live.level - 1).open(documents).chunks()
        return np.concatenate([np.zeros(0, int), *(self.live.documents(chunk.data).lengths for chunk in chunks)])

    def parts(self, context: Context) -> Parts:
        return Parts(*self.address.kept(context.but(epoch=0), f"parts-{self.wanted}", lambda: self._parts(context)))

    def _parts(self, context: Context) -> Parts:
        base = self.base(context)
        size, estimate = max(base.size(*base.span), 1), base.size_estimate()
        held = self._tokens_a_position(context, base) * size / self.live.seq_len
        rows = max(-(-self.wanted // max(round(self.wanted / held), 1)), int(held / 2))
        part_size = max(int((MIB << SHIFT) / estimate.expansion), 64 * estimate.row)
        parts, shards, width = max(min(-(-size // part_size), rows // 8), 1), 1, 1
        if self.seed is not None:
            width = max(16 // context.sources, 1) if estimate.unit else 16
            enough = max(1024 * -(-rows // self.wanted), (size >> SHIFT) // (64 * MIB))
            shards = max(min(enough, parts * width, size // max(4 * estimate.unit, 1), MOST_SHARDS), 1)
        width = min(width, shards)
        slices = -(-parts * width // shards)
        if not base.cursors_comparable:
            shards, width, slices = shards * slices, 1, 1
        each = max(shards * slices // parts, 1)  # every part has so many slices
        if slices == 1:
            shards -= shards % each
        else:
            step = each // math.gcd(each, shards)
            slices = -(-slices // step) * step
        return Parts(shards * slices // each, shards, width, slices, rows, int(held))

    def _tokens_a_position(self, context: Context, base: Stream) -> Fraction:
        """An estimate, from a few rows at evenly spaced places."""
        reach, whole = int((24 * KIB << SHIFT) / base.size_estimate().expansion), base.size(*base.span)
        tokens = size = 0
        for number in permutation(0, _PROBES).tolist():
            fractions = Fraction(number, _PROBES), Fraction(number + 1, _PROBES)
            start, stop = base.cut(*base.span, *fractions, CutPolicy(whole, firm=True))
            feed, end = Feed(base.read(start, stop)), start
            while base.size(start, end) < reach and (chunk := feed.some(1)):
                end = chunk.end
            tokens += int(self.tokens_in(context, base.work(start, end, True)).sum())
            size += base.size(start, end if feed.peek() else stop)
            if size > _PROBES * reach:
                break
        return Fraction(max(tokens, 1), max(size, 1))


class _Rings:
    """The rows of the pass that `context.lap` names."""

    def __init__(self, op: QuotaPack, context: Context) -> None:
        self._op, self._context, self._parts = op, context, op.parts(context)
        self._level = op.live.level - 1  # of the documents

    def _first_row(self, part: int) -> int:
        return part * self._parts.rows // self._parts.parts

    def work(self, lo: int, hi: int, in_order: bool) -> Work:
        op, context, numbers = self._op, self._context, range(self._parts.parts)
        first, stop = (bisect_left(numbers, row, key=self._first_row) for row in (lo + 1, hi))
        touched, passes = range(first - 1, stop), -(-op.wanted // self._parts.rows)
        if in_order or len(numbers) * passes <= _MOST_LISTED_PARTS or len(touched) < 3:
            return tuple(self._of_part(part, lo, hi) for part in touched)
        documents = compacted(self._documents(touched[1:-1], in_order=False))
        if op.seed is not None:
            documents = shuffled(
                op.pipeline(context).at(self._level), documents, Mixing(small_seed(op.seed, context.lap))
            )
        rows = self._first_row(touched[-1]) - self._first_row(touched[1])
        middle = Quota(documents + later_passes(op, context, context.lap + 1), rows, level=op.live.level)
        return self._of_part(touched[0], lo, hi), middle, self._of_part(touched[-1], lo, hi)

    @cached_property
    def _slices(self) -> Stream:
        base, seed, (_, count, width, slices, _, _) = self._op.base(self._context), self._op.seed, self._parts
        order = range(count) if seed is None else permutation(seed, count)

        def shard(slot: int) -> Stream:
            lo, hi = Fraction(int(order[slot]), count), Fraction(int(order[slot]) + 1, count)
            return SubStream(base, base.cut(*base.span, lo, hi, CutPolicy()))

        shards = Chain(count, shard, [base], max(base.size(*base.span) // count, 1))
        return InSlices(shards, shards.span, width, slices)

    def _documents(self, parts: range, in_order: bool = True) -> Work:
        each = self._parts.shards * self._parts.slices // self._parts.parts
        return self._slices.work([parts.start * each], [parts.stop * each], in_order)

    def _ring_of(self, part: int) -> tuple[Work, np.ndarray]:
        """A part's documents, and their lengths. One without tokens borrows the next that has some."""
        op, count = self._op, self._parts.parts
        for number in ((part + step) % count for step in range(count)):
            documents = self._documents(range(number, number + 1))
            if number not in op.lengths:
                op.lengths[number] = op.tokens_in(self._context, documents)
            if op.lengths[number].any():
                return documents, op.lengths[number]
        raise no_rows(self._context.today)

    def _of_part(self, part: int, lo: int, hi: int) -> Counted:
        """What a part has of the rows `lo` to `hi`."""
        pack, first, end = self._op.live, self._first_row(part), self._first_row(part + 1)
        lo, hi, offset = max(lo, first), min(hi, end), self._context.lap * (end - first) - first
        start, stop = (offset + lo) * pack.seq_len, (offset + hi) * pack.seq_len + pack.shift_labels
        work: Work = ()
        ring = self._ring_of(part)
        length = int(ring[1].sum())
        for number in range(start // length, -(-stop // length)):
            tokens = max(start - number * length, 0), stop - number * length
            work += self._tokens(*self._round(part, number, *ring), *tokens)
        return Counted(work, hi - lo, is_exact=True, level=pack.level)

    def _round(self, part: int, number: int, documents: Work, lengths: np.ndarray) -> tuple[Work, np.ndarray]:
        """The ring in the order of one of its rounds."""
        if self._op.seed is not None:
            first = derive(self._op.seed, part)
            for seed in [first, derive(first, number)][: 1 + bool(number)]:
                documents = (Buffered(documents, seed, len(lengths), level=self._level),)
                lengths = lengths[permutation(seed, len(lengths))]
        return documents, lengths

    def _tokens(self, documents: Work, lengths: np.ndarray, start: int, stop: int) -> Work:
        """From token `start` of some documents, to the end of the one in which `stop` lies."""

        def some(lo: int, hi: int) -> Work:
            return (Excerpt(documents, lo, hi, len(lengths), level=self._level),) if lo < hi else ()

        ends = np.cumsum(lengths)
        first, last = (min(int(ends.searchsorted(token, "right")), len(ends) - 1) for token in (start, stop - 1))
        if gone := start - int(ends[first] - lengths[first]):
            return (Trimmed(some(first, first + 1), gone, level=self._level), *some(first + 1, last + 1))
        return some(first, last + 1)
