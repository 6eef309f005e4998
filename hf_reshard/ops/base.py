"""The shape that every operation has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from datasets import Features

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.shuffle.shards import ShuffleRequest, permuted_shards, scattered, shard_count
from hf_reshard.ops.shuffle.window import WindowShuffle
from hf_reshard.pinned import Pinned
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.plan.shares import Sharding, Share, wrapped
from hf_reshard.progress import progress
from hf_reshard.rows import Types
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import shape_of
from hf_reshard.sizes import MIB
from hf_reshard.streams.base import Stream, SubStream, narrow
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.numbered import Numbered, RowLocator

WINDOW_BYTES: Pinned[int] = 96 * MIB  # of decoded rows in a shuffle window; a blend's sources share it
SMALLEST_WINDOW_BYTES: Pinned[int] = MIB
# Where a number of rows is drawn from a shuffle, whole shards are dealt. They are small enough that it takes many.
FEWEST_DEALT_SHARDS: Pinned[int] = 1024
SHARDS_IN_A_DRAW: Pinned[int] = 64


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """An immutable description of rows.

    Code outside `ops/` asks an operation for its traits, never for its class. A new one says which of these it has:
    """

    @property
    def acts_on_single_rows(self) -> bool:
        """It changes or drops each row by itself, whatever the row's place and neighbours."""
        return False

    @property
    def drops_rows(self) -> bool:
        """It leaves rows out as it goes, so shares of equal length may no longer be equal."""
        return False

    @property
    def joins_rows(self) -> bool:
        """It takes neighbouring rows together, so what it gives depends on where shares are cut."""
        return False

    @property
    def depends_on_order(self) -> bool:
        """It selects or numbers rows by their place among all rows."""
        return False

    @property
    def only_reorders(self) -> bool:
        """It gives its parent's rows unchanged, each once."""
        return False

    @property
    def holds_its_rows(self) -> bool:
        """It finds all its rows before it gives one, and would do so again for every share."""
        return False

    @property
    def keeps_cursors(self) -> bool:
        """Its stream has its parent's cursors, so a state saved above it says where its parent is."""
        return self.acts_on_single_rows

    @property
    def runs_in_lanes(self) -> bool:
        """After `split_by_node(lanes=…)` it acts inside each lane, so that its result doesn't depend on the layout."""
        return not self.depends_on_order

    @property
    def counting_packs_all(self) -> bool:
        """Counting its rows means packing all the data."""
        return any(op.counting_packs_all for op in self.inputs)

    @abstractmethod
    def open(self, context: ReadContext, share: Share) -> Stream:
        """One consumer's rows. The shares of a layout hold every row once."""

    @abstractmethod
    def describe(self) -> str:
        """The step with its arguments. Saved states are checked against this text, so it must not change."""

    @property
    @abstractmethod
    def features(self) -> Features | None: ...

    @property
    def inputs(self) -> tuple[Op, ...]:
        return ()

    @property
    def hints(self) -> Features:
        """The features, or after a map() those that its columns probably still have."""
        return self.features or Features()

    @cached_property
    def nested(self) -> Nested:
        """The loader's option; of several sources, the one that keeps the most as written."""
        return max((op.nested for op in self.inputs), key=list(Nested).index, default=Nested.AUTO)

    @cached_property
    def reads_json(self) -> bool:
        """Whether its structs may be JSON objects, which `nested` applies to."""
        return any(op.reads_json for op in self.inputs)

    @property
    def shape(self) -> Shape:
        """Of its hints, for unifying them with those of other operations."""
        return shape_of(self.hints).keeping_keys(self.nested if self.reads_json else Nested.UNION)

    @cached_property
    def types(self) -> Types:
        return Types(self.hints, self.features is not None, self.nested)

    @cached_property
    def size(self) -> int:
        """Stored bytes."""
        return sum(op.size for op in self.inputs)

    @property
    def num_shards(self) -> int:
        return Sharding().count(self.size)

    @cached_property
    def depth(self) -> int:
        return 0

    @cached_property
    def shuffle(self) -> ShuffleRequest | None:
        """The nearest shuffle beneath: if there is one, order depends on the epoch."""
        return next((op.shuffle for op in self.inputs if op.shuffle), None)

    @property
    def loose_shuffle(self) -> ShuffleRequest | None:
        """That shuffle, if `ReadContext.unshuffled` leaves it out."""
        return None

    @cached_property
    def per_rank(self) -> bool:
        return any(op.per_rank for op in self.inputs)

    @property
    def ordered(self) -> bool:
        """Whether the shares of a layout, end to end, are in the order of one reading."""
        return all(op.ordered for op in self.inputs)

    @property
    def endless(self) -> bool:
        return any(op.endless for op in self.inputs)

    def scan(self, consumers: int) -> str | None:
        """The counting that this step needs before its first row."""
        return None

    def with_blocks(self, part: Part) -> Op | None:
        """This operation on only some blocks of its files, if that selects just those blocks' rows."""
        return None

    def walk(self) -> Iterator[Op]:
        for op in self.inputs:
            yield from op.walk()
        yield self

    def key(self, context: ReadContext, name: str) -> str:
        """Names a result about this operation's rows, in the memo and in saved states."""
        order = (context.epoch, context.unshuffled, context.sharding) if self.shuffle else None
        return f"{derive(context.where, self.depth, repr(order), context.node if self.per_rank else None, name):x}"

    def locator(self, context: ReadContext, limit: int | None) -> RowLocator:
        return RowLocator(
            lambda: self.open(context.quietly(), ()),
            limit,
            lambda name, compute: context.scan_cache.get(self.key(context, name), compute),
            lambda name, compute: context.fact(self.key(context, name), compute),
        )

    def _base(self, context: ReadContext) -> ReadContext:
        epoch = 0 if self.loose_shuffle else context.epoch
        return context.in_order().but(unshuffled=True, epoch=epoch)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        base = self._base(context)
        if limit is None and self.loose_shuffle:
            stream = self.open(base.quietly(), ())
            if not stream.joins_rows and not stream.endless and not stream.countable:  # open_rows() shares this scan
                return context.fact(self.key(base, "count"), lambda: sum(self._shard_rows(base, stream, 0, None)))
        return self.locator(base, limit).total()

    def open_range(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream:
        """As `open_rows`, starting again after `total` rows."""
        return Chain.of([self.open_rows(context, *rows, None, context.epoch) for rows in wrapped(lo, hi, total)])

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        """Exactly `hi - lo` rows: those numbered [lo, hi) in an order that only `pick` changes.

        No caller will ask past row `limit`. Shuffled rows are dealt as whole shards, so counting them parses nothing.
        """
        base, shuffle = self._base(context), self.loose_shuffle
        stream = self.open(base, ())
        if not shuffle or stream.joins_rows or stream.endless:
            stream = Numbered(stream, self.locator(base, limit), lo, hi)
            stream = spread(stream, context, ())
        else:
            seed, quiet = derive(shuffle.seed, pick), self.open(base.quietly(), ())
            count = _deck_size(quiet, limit)

            def bounds() -> list[Any]:
                shards, rows = permuted_shards(quiet, count, seed), self._shard_rows(base, quiet, seed, limit)
                if limit is None:
                    rows = [rows[number] for number in permutation(seed, count).tolist()]
                starts = [0, *accumulate(rows)]
                slots = [min(bisect_right(starts, row), len(rows)) - 1 for row in (lo, hi)]
                return [
                    shards.advance([s], shards.span[1], row - starts[s])[0]
                    for s, row in zip(slots, (lo, hi), strict=True)
                ]

            start, stop = context.fact(self.key(base, f"rows-{lo}-{hi}-{limit}-{seed}"), bounds)
            stream = SubStream(permuted_shards(stream, count, seed), (start, stop))
        if not shuffle or context.unshuffled:
            return stream
        return mixed(context, shuffle, lambda inner: spread(stream, inner, ()))

    def _shard_rows(self, context: ReadContext, stream: Stream, seed: int, limit: int | None) -> list[int]:
        """Rows in each shard: all in their own order, or in `seed`'s order until there are `limit`."""

        def count() -> list[int]:
            shards, rows = (
                permuted_shards(stream, _deck_size(stream, limit), None if limit is None else seed),
                list[int](),
            )
            left = limit
            with progress("Counting rows", limit, " rows") as bar:
                while len(rows) < shards.count and left != 0:
                    rows.append(shards.advance([len(rows)], [len(rows) + 1], left)[1])
                    left = left and left - rows[-1]
                    bar.update(rows[-1])
            return rows

        name = f"shard-rows-{limit}-{limit and seed}"
        return context.scan_cache.get(self.key(context, name), lambda: stream.remember(name, count))


def _deck_size(stream: Stream, limit: int | None) -> int:
    """Enough shards that `limit` rows come from many of them."""
    rows = stream.size(*stream.span) // max(stream.size_estimate().row, 1)
    return shard_count(stream, max(FEWEST_DEALT_SHARDS, SHARDS_IN_A_DRAW * rows // limit if limit else 0))


def spread(stream: Stream, context: ReadContext, share: Share) -> Stream:
    """A consumer's share of a stream, scattered if a shuffle above asks for that."""
    if context.scatter:
        return scattered(stream, context.scatter, context.sharding or Sharding(), share, context.fanout)
    return narrow(stream, share)


def mixed(context: ReadContext, shuffle: ShuffleRequest, open_scattered: Callable[[ReadContext], Stream]) -> Stream:
    """A shuffle: shards scattered beneath, and a window over them."""
    seed = derive(shuffle.seed, context.epoch, context.scatter and context.scatter.seed)
    stream = open_scattered(context.but(scatter=shuffle._replace(seed=seed), streams=context.streams * 16, held=True))
    return WindowShuffle(
        stream,
        seed,
        shuffle.rows,
        max(WINDOW_BYTES // context.fanout, SMALLEST_WINDOW_BYTES),
        context.any_rows,
        context.fanout,
    )


def reordered(op: Op, context: ReadContext, share: Share, open_selection: Callable[[ReadContext], Stream]) -> Stream:
    """For a step that selects by position: epoch 0 decides which rows, and later epochs only reorder them."""
    first = context.pinned()
    if op.shuffle and context.epoch and not context.scatter and not context.unshuffled:
        return mixed(context, op.shuffle, lambda inner: spread(open_selection(first), inner, share))
    return spread(open_selection(first), context, share)


@dataclass(frozen=True, eq=False)
class Step(Op):
    """An operation on one parent."""

    parent: Op

    @property
    def inputs(self) -> tuple[Op, ...]:
        return (self.parent,)

    @property
    def features(self) -> Features | None:
        return self.parent.features

    @property
    def hints(self) -> Features:
        return self.features or self.parent.hints

    @property
    def num_shards(self) -> int:
        return self.parent.num_shards

    @cached_property
    def depth(self) -> int:
        return self.parent.depth + 1

    def on(self, parent: Op) -> Op:
        return replace(self, parent=parent)

    def blocks_beneath(self, part: Part) -> Op | None:
        parent = self.parent.with_blocks(part)
        return parent and self.on(parent)


@dataclass(frozen=True, eq=False)
class RowStep(Step):
    """A step that changes each row by itself, so it commutes with sharing, shuffling and counting."""

    acts_on_single_rows = True

    @abstractmethod
    def over(self, context: ReadContext, open_parent: Callable[[ReadContext], Stream]) -> Stream: ...

    def open(self, context: ReadContext, share: Share) -> Stream:
        return self.over(context, lambda inner: self.parent.open(inner, share))

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        return self.over(context, lambda inner: self.parent.open_rows(inner, lo, hi, limit, pick))

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        return self.parent.count(context, limit)

    @property
    def loose_shuffle(self) -> ShuffleRequest | None:
        return self.parent.loose_shuffle

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)
