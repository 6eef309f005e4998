"""shuffle, and the reshard that sets its units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hf_reshard.chain.op import Step, repeats_inside
from hf_reshard.seeds import small_seed
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Sharding, Share
from hf_reshard.work.shuffling import Mixing, shuffled


@dataclass(frozen=True, eq=False)
class _Reordering(Step):
    only_reorders = passes_splits = True

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        return self.parent.count(context, limit)


@dataclass(frozen=True, eq=False)
class Shuffle(_Reordering):
    """`work/shuffling.py` does it."""

    seed: int
    buffer_size: int | None = None
    open_units: int | None = None

    is_shuffled = True
    ordered = False

    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed, "buffer_size": self.buffer_size, "max_buffer_input_shards": self.open_units}

    def _shuffled(self, work: Work, context: ReadContext) -> Work:
        how = Mixing(small_seed(self.seed, context.epoch), self.buffer_size, self.open_units, self.sharding)
        return shuffled(self.pipeline(context), work, how)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        if self.per_rank and context.node.even:  # workers must get their exact numbers of rows first
            return self._shuffled(self.parent.work(context, share), context)
        return deal(self.pipeline(context), self._shuffled(self.parent.work(context), context), share)

    def work_by_rows(self, context: ReadContext) -> Work:
        return self._shuffled(self.parent.work_by_rows(context), context)

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        if not repeats_inside(self.parent):
            return super().endless_work(context, share)
        return deal(self.pipeline(context), self._shuffled(self.parent.endless_work(context, ()), context), share)


@dataclass(frozen=True, eq=False)
class Reshard(_Reordering):
    """Sets the units that a shuffle above it permutes. Shares don't depend on it."""

    chosen: Sharding

    def settings(self) -> dict[str, Any]:
        return dict(vars(self.chosen))

    @cached_property
    def sharding(self) -> Sharding:
        return self.chosen

    @cached_property
    def num_shards(self) -> int:
        return self.chosen.count(self.size)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        return self.parent.work(context, share)

    def work_by_rows(self, context: ReadContext) -> Work:
        return self.parent.work_by_rows(context)

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        return self.parent.endless_work(context, share)
