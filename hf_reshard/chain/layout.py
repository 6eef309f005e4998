"""Steps that share rows out: split_by_node, lanes and shard."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from hf_reshard.chain.counting import first_rows
from hf_reshard.chain.op import Op, Step, is_plain_step, unstacked
from hf_reshard.source.space import CutPolicy
from hf_reshard.stages.context import ReadContext
from hf_reshard.work import by_size, items
from hf_reshard.work.dealing import deal, deal_by_rows, first_by_rows, spare_beyond
from hf_reshard.work.gathering import joined_parts
from hf_reshard.work.items import Mix, Padding, Stretches, Supply, Work, in_lap, rows_and_spare
from hf_reshard.work.shares import Share, lanes_of, share

# For `Rank.even`: the only rank's workers get known numbers of rows too. Under "drop" and "pad" they go by bytes.
EVEN_WORKERS = "workers"
_MOST_TURNS = 4096  # of shard(contiguous=False), each of which a state lists


def even_work(op: Op, context: ReadContext, ranks: Share, workers: Share, drops: bool) -> Work:
    """A share of `op` in which all ranks have equal numbers of rows, for which a few are left out or repeated."""
    pipeline, work = op.pipeline(context), op.work_by_rows(context)
    total, count = pipeline.count(work), ranks[0][1] if ranks else 1
    extra = total % count
    if extra and drops:
        return first_by_rows(pipeline, work, total - extra, ranks + workers)
    if any(isinstance(item, Mix) and item.until != "all" for item in work):  # where it ends must not follow the shares
        work = pipeline.between(work, 0, total, False, total) + spare_beyond(pipeline, work, total, in_order=False)
    if extra:
        rows, spare = rows_and_spare(work)
        padding = in_lap(first_rows(pipeline, rows, count - extra), max(item.lap for item in rows) + 1)
        work = rows + padding + spare
    return deal_by_rows(pipeline, work, ranks + workers)


@dataclass(frozen=True, eq=False)
class Split(Step):
    """Marks where a chain is split. Which rank it is for comes with the context."""

    is_even_already: bool = False  # whether the parent has a share for each rank, as it has for resumed lanes

    name = "split_by_node"
    splits_by_node = shares_rows_out = per_rank = passes_splits = True

    def settings(self) -> dict[str, Any]:
        return {}

    def is_even(self, context: ReadContext) -> bool:
        _, ranks, even = context.node
        return (
            bool(even) and (ranks > 1 or even == EVEN_WORKERS) and not self.parent.endless and not self.is_even_already
        )

    def work(self, context: ReadContext, workers: Share = ()) -> Work:
        ranks = share(context.node[:2])
        if self.is_even(context):
            return even_work(self.parent, context, ranks, workers, context.node.even == "drop")
        return self.parent.work(context, ranks + workers)

    def endless_work(self, context: ReadContext, workers: Share) -> Work:
        """A rank doesn't keep its share, which may hold few rows or none."""
        if self.is_even(context):
            return super().endless_work(context, workers)
        return self.parent.endless_work(context, share(context.node[:2]) + workers)


def joined_work(step: Step, context: ReadContext, levels: Share) -> Work:
    """For a step that decides where work may be cut. It does so even if the split was written before it."""
    base = unstacked(step.parent, is_plain_step)[0]
    if isinstance(base, Split) and not base.is_even(context):
        base, levels = base.parent, share(context.node[:2]) + levels
    return deal(step.pipeline(context), base.work(context), levels)


@dataclass(frozen=True, eq=False)
class Lanes(Step):
    """Runs its parent once for each of a consumer's lanes, as if each lane were a rank, and takes batches in turn."""

    lanes: int
    batch_size: int

    shares_rows_out = passes_splits = True
    ordered = False

    def work(self, context: ReadContext, workers: Share = ()) -> Work:
        def lane(number: int) -> Supply:
            node = context.node._replace(rank=number, world_size=self.lanes)
            return Supply(number, self.parent.work(context.but(node=node)))

        lanes = map(lane, lanes_of(self.lanes, share(context.node[:2]) + workers))
        return (items.Lanes(tuple(lanes), self.lanes, self.batch_size, level=self.level),)


@dataclass(frozen=True, eq=False)
class Shard(Step):
    """One of `parts` parts. A shuffle above it stays within that part."""

    parts: int
    index: int
    contiguous: bool = True  # else every `parts`-th of the parent's shards

    def settings(self) -> dict[str, Any]:
        return {"num_shards": self.parts, "index": self.index, "contiguous": self.contiguous}

    @cached_property
    def num_shards(self) -> int:
        return max(len(range(self.index, self.parent.num_shards, self.parts)), 1)

    def work(self, context: ReadContext, inner: Share = ()) -> Work:
        pipeline, shards = self.pipeline(context), min(self.parent.num_shards, _MOST_TURNS)
        whole = () if self.contiguous or shards <= self.parts or pipeline.joined_level else self.parent.work(context)
        if not whole or not all(isinstance(item, Stretches | items.Inside) for item in items.walk(whole)):
            return self.parent.work(context, share((self.index, self.parts)) + inner)
        policy = CutPolicy(by_size.size_of(pipeline, whole) // self.parts)
        turns = (
            by_size.cut(pipeline, whole, Fraction(number, shards), Fraction(number + 1, shards), policy)
            for number in range(self.index, shards, self.parts)
        )
        return deal(pipeline, joined_parts(tuple(item for work in turns for item in work)), inner)


@dataclass(frozen=True, eq=False)
class EqualShard(Shard):
    """The shard that `accelerator.prepare` takes for a rank. Its ranks must end together, or a job hangs.

    So all shards have as many rows, for which some come twice, as they do with a stock dataset.
    """

    counts_first: bool = False  # if not, a shard is as usual, and learns at its end how many rows it lacks

    name = "shard"

    def work(self, context: ReadContext, inner: Share = ()) -> Work:
        if self.endless or self.parts == 1:
            return super().work(context, inner)
        if self.counts_first:
            return even_work(self.parent, context, ((self.index, self.parts),), inner, drops=False)
        levels = ((self.index, self.parts), *inner)
        return *self.parent.work(context, levels), Padding(self.parent.work(context), levels, level=self.level)
