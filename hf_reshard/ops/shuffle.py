"""shuffle: shards permuted over the whole dataset, and rows mixed in a window."""

from dataclasses import dataclass
from functools import cached_property

from hf_reshard.ops.base import Op, Run, Step, mixed
from hf_reshard.ops.streams.base import Stream
from hf_reshard.ops.streams.weave import Scatter
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share


@dataclass(frozen=True, eq=False)
class Shuffle(Step):
    scatter: Scatter

    def open(self, run: Run, share: Share) -> Stream:
        if run.unshuffled:
            return self.parent.open(run, share)
        return mixed(run, self.scatter, lambda inner: self.parent.open(inner, share))

    @cached_property
    def shuffle(self) -> Scatter:
        return self.scatter

    @property
    def loose_shuffle(self) -> Scatter:
        return self.scatter

    @property
    def ordered(self) -> bool:
        return False

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)

    def describe(self) -> str:
        seed, rows, streams = self.scatter
        return f"shuffle(seed={seed}, buffer_size={rows}, max_buffer_input_shards={streams})"
