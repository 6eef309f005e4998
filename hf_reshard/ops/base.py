"""The shape that every operation has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from datasets import Features

from hf_reshard.formats.tally import Tally
from hf_reshard.ops.memo import Memo
from hf_reshard.ops.streams.base import Stream, Through, narrow
from hf_reshard.ops.streams.chain import Chain
from hf_reshard.ops.streams.mix import Mix
from hf_reshard.ops.streams.numbered import Numbered, Ruler
from hf_reshard.ops.streams.weave import Scatter, deck, scattered, shard_count
from hf_reshard.pinned import Pinned
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.plan.shares import Node, Sharding, Share, wrapped
from hf_reshard.progress import progress
from hf_reshard.rows import Types
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import shape_of
from hf_reshard.sizes import MIB

WINDOW_BYTES: Pinned[int] = 96 * MIB  # of decoded rows in a shuffle window; a blend's sources share it
SMALLEST_WINDOW_BYTES: Pinned[int] = MIB
# Where a number of rows is drawn from a shuffle, whole shards are dealt. They are small enough that it takes many.
FEWEST_DEALT_SHARDS: Pinned[int] = 1024
SHARDS_IN_A_DRAW: Pinned[int] = 64


@dataclass(frozen=True)
class Run:
    """What the steps above tell an operation as it is opened."""

    epoch: int = 0
    node: Node = Node()
    arrow: bool = False  # whether tables are preferred to rows
    scatter: Scatter | None = None  # a shuffle above wants the rows spread
    unshuffled: bool = False  # order doesn't matter, so shuffles may be left out
    any_rows: bool = False  # see Mix
    held: bool = False  # the rows will wait in a shuffle window
    sampling: bool = False
    sharding: Sharding | None = None
    fanout: int = 1  # how many sources of a blend share this consumer
    streams: int = 1  # how many readings share the memory budget; never affects order
    where: str = ""  # the path through blends to this operation
    lanes: dict[int, Any] | None = None  # where each lane resumes
    tally: Tally = field(default_factory=Tally)
    memo: Memo = field(default_factory=Memo)
    facts: dict[str, Any] = field(default_factory=dict)  # what scans found; saved with the state

    def but(self, **changes: Any) -> Run:
        return replace(self, **changes)

    def quietly(self) -> Run:
        return self.but(tally=Tally(quiet=True))

    def in_order(self) -> Run:
        """For a step whose result depends on the order of its parent's rows."""
        return self.but(scatter=None, unshuffled=False, any_rows=False, sampling=False, sharding=None)

    def pinned(self) -> Run:
        """For a step that selects rows: its parent's order as it is alone in epoch 0, whatever is built on top."""
        return self.in_order().but(epoch=0, fanout=1)

    def fact(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.facts:
            self.facts[key] = self.memo.get(key, compute)
        return self.facts[key]


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """An immutable description of rows."""

    @abstractmethod
    def open(self, run: Run, share: Share) -> Stream:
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
    def shuffle(self) -> Scatter | None:
        """The nearest shuffle beneath: if there is one, order depends on the epoch."""
        return next((op.shuffle for op in self.inputs if op.shuffle), None)

    @property
    def loose_shuffle(self) -> Scatter | None:
        """That shuffle, if `Run.unshuffled` leaves it out."""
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

    def key(self, run: Run, name: str) -> str:
        """Names a result about this operation's rows, in the memo and in saved states."""
        order = (run.epoch, run.unshuffled, run.sharding) if self.shuffle else None
        return f"{derive(run.where, self.depth, repr(order), run.node if self.per_rank else None, name):x}"

    def ruler(self, run: Run, limit: int | None) -> Ruler:
        return Ruler(
            lambda: self.open(run.quietly(), ()),
            limit,
            lambda name, compute: run.memo.get(self.key(run, name), compute),
            lambda name, compute: run.fact(self.key(run, name), compute),
        )

    def _base(self, run: Run) -> Run:
        epoch = 0 if self.loose_shuffle else run.epoch
        return run.in_order().but(unshuffled=True, epoch=epoch)

    def count(self, run: Run, limit: int | None = None) -> int:
        base = self._base(run)
        if limit is None and self.loose_shuffle:
            stream = self.open(base.quietly(), ())
            if not stream.lossy and not stream.endless and not stream.countable:  # open_rows() shares this scan
                return run.fact(self.key(base, "count"), lambda: sum(self._shard_rows(base, stream, 0, None)))
        return self.ruler(base, limit).total()

    def open_range(self, run: Run, lo: int, hi: int, total: int) -> Stream:
        """As `open_rows`, starting again after `total` rows."""
        return Chain.of([self.open_rows(run, *rows, None, run.epoch) for rows in wrapped(lo, hi, total)])

    def open_rows(self, run: Run, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        """Exactly `hi - lo` rows: those numbered [lo, hi) in an order that only `pick` changes.

        No caller will ask past row `limit`. Shuffled rows are dealt as whole shards, so counting them parses nothing.
        """
        base, shuffle = self._base(run), self.loose_shuffle
        stream = self.open(base, ())
        if not shuffle or stream.lossy or stream.endless:
            stream = Numbered(stream, self.ruler(base, limit), lo, hi)
            stream = spread(stream, run, ())
        else:
            seed, quiet = derive(shuffle.seed, pick), self.open(base.quietly(), ())
            count = _deck_size(quiet, limit)

            def bounds() -> list[Any]:
                shards, rows = deck(quiet, count, seed), self._shard_rows(base, quiet, seed, limit)
                if limit is None:
                    rows = [rows[number] for number in permutation(seed, count).tolist()]
                starts = [0, *accumulate(rows)]
                slots = [min(bisect_right(starts, row), len(rows)) - 1 for row in (lo, hi)]
                return [
                    shards.advance([s], shards.span[1], row - starts[s])[0]
                    for s, row in zip(slots, (lo, hi), strict=True)
                ]

            start, stop = run.fact(self.key(base, f"rows-{lo}-{hi}-{limit}-{seed}"), bounds)
            stream = Through(deck(stream, count, seed), (start, stop))
        if not shuffle or run.unshuffled:
            return stream
        return mixed(run, shuffle, lambda inner: spread(stream, inner, ()))

    def _shard_rows(self, run: Run, stream: Stream, seed: int, limit: int | None) -> list[int]:
        """Rows in each shard: all in their own order, or in `seed`'s order until there are `limit`."""

        def count() -> list[int]:
            shards, rows = deck(stream, _deck_size(stream, limit), None if limit is None else seed), list[int]()
            left = limit
            with progress("Counting rows", limit, " rows") as bar:
                while len(rows) < shards.count and left != 0:
                    rows.append(shards.advance([len(rows)], [len(rows) + 1], left)[1])
                    left = left and left - rows[-1]
                    bar.update(rows[-1])
            return rows

        name = f"shard-rows-{limit}-{limit and seed}"
        return run.memo.get(self.key(run, name), lambda: stream.remember(name, count))


def _deck_size(stream: Stream, limit: int | None) -> int:
    """Enough shards that `limit` rows come from many of them."""
    rows = stream.size(*stream.span) // max(stream.profile().row, 1)
    return shard_count(stream, max(FEWEST_DEALT_SHARDS, SHARDS_IN_A_DRAW * rows // limit if limit else 0))


def spread(stream: Stream, run: Run, share: Share) -> Stream:
    """A consumer's share of a stream, scattered if a shuffle above asks for that."""
    if run.scatter:
        return scattered(stream, run.scatter, run.sharding or Sharding(), share, run.fanout)
    return narrow(stream, share)


def mixed(run: Run, shuffle: Scatter, open_scattered: Callable[[Run], Stream]) -> Stream:
    """A shuffle: shards scattered beneath, and a window over them."""
    seed = derive(shuffle.seed, run.epoch, run.scatter and run.scatter.seed)
    stream = open_scattered(run.but(scatter=shuffle._replace(seed=seed), streams=run.streams * 16, held=True))
    return Mix(stream, seed, shuffle.rows, max(WINDOW_BYTES // run.fanout, SMALLEST_WINDOW_BYTES), run.any_rows)


def reordered(op: Op, run: Run, share: Share, open_selection: Callable[[Run], Stream]) -> Stream:
    """For a step that selects by position: epoch 0 decides which rows, and later epochs only reorder them."""
    first = run.pinned()
    if op.shuffle and run.epoch and not run.scatter and not run.unshuffled:
        return mixed(run, op.shuffle, lambda inner: spread(open_selection(first), inner, share))
    return spread(open_selection(first), run, share)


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

    @abstractmethod
    def over(self, run: Run, open_parent: Callable[[Run], Stream]) -> Stream: ...

    def open(self, run: Run, share: Share) -> Stream:
        return self.over(run, lambda inner: self.parent.open(inner, share))

    def open_rows(self, run: Run, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        return self.over(run, lambda inner: self.parent.open_rows(inner, lo, hi, limit, pick))

    def count(self, run: Run, limit: int | None = None) -> int:
        return self.parent.count(run, limit)

    @property
    def loose_shuffle(self) -> Scatter | None:
        return self.parent.loose_shuffle

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)
