"""shuffle: shards permuted over the whole dataset, and rows mixed in a window."""

from dataclasses import dataclass
from functools import cached_property

from hf_reshard.ops.base import Op, Step, mixed
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.shuffle.shards import ShuffleRequest
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import Stream


@dataclass(frozen=True, eq=False)
class Shuffle(Step):
    scatter: ShuffleRequest

    only_reorders = True

    def open(self, context: ReadContext, share: Share) -> Stream:
        if context.unshuffled:
            return self.parent.open(context, share)
        return mixed(context, self.scatter, lambda inner: self.parent.open(inner, share))

    @cached_property
    def shuffle(self) -> ShuffleRequest:
        return self.scatter

    @property
    def loose_shuffle(self) -> ShuffleRequest:
        return self.scatter

    @property
    def ordered(self) -> bool:
        return False

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)

    def describe(self) -> str:
        seed, rows, streams = self.scatter
        return f"shuffle(seed={seed}, buffer_size={rows}, max_buffer_input_shards={streams})"
