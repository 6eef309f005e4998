"""`Shuffle`, as the user asks for it, and the two operations that the planner turns it into."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import Address, ReadContext
from hf_reshard.ops.shuffle.shards import ShardLayout, ShuffleRequest, scattered, shard_layout
from hf_reshard.ops.shuffle.window import WindowShuffle
from hf_reshard.ops.step import Step, Unnumbered
from hf_reshard.pinned import Pinned
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Sharding, Share
from hf_reshard.sizes import MIB
from hf_reshard.streams.base import Stream

WINDOW_BYTES: Pinned[int] = 96 * MIB  # of decoded rows in a shuffle window; a blend's sources share it
SMALLEST_WINDOW_BYTES: Pinned[int] = MIB


@dataclass(frozen=True, eq=False)
class Shuffle(Step):
    """Opened as it stands, it is only the window. The planner puts a `Scatter` beneath it."""

    request: ShuffleRequest
    skips_unpermuted: bool = False  # see `WindowShuffle`

    only_reorders = True
    ordered = False

    def settings(self) -> dict[str, Any]:
        request = self.request
        return {"seed": request.seed, "buffer_size": request.rows, "max_buffer_input_shards": request.open_shards}

    @cached_property
    def shuffle(self) -> ShuffleRequest:
        return self.request

    def open(self, context: ReadContext, share: Share) -> Stream:
        return windowed(context, self.request, lambda inner: self.parent.open(inner, share), self.skips_unpermuted)

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)


@dataclass(frozen=True, eq=False)
class Scatter(Unnumbered):
    """Cuts its parent in shards, and reads them in the order that the seed from the window above gives."""

    request: ShuffleRequest

    name = "permute_shards"

    def settings(self) -> dict[str, Any]:
        return {"max_buffer_input_shards": self.request.open_shards, **vars(self.request.sharding or Sharding())}

    def open(self, context: ReadContext, share: Share) -> Stream:
        seed = context.shuffle_seed
        assert seed is not None

        def scatter(stream: Stream, own_share: Share) -> Stream:
            return scattered(stream, own_share, seed, partial(self._layout, context))

        return self.parent.open_scattered(context.but(shuffle_seed=None), share, seed, scatter)

    def _layout(self, context: ReadContext, stream: Stream, ranks: int) -> ShardLayout:
        compute = partial(shard_layout, stream, self.request, ranks, context.sources)
        if self.shuffle or self.per_rank:  # its stream differs from pass to pass, and a state can't list them all
            return compute()
        name = f"shards-{self.request.rows}-{ranks}-{context.sources}-{stream.size(*stream.span)}"
        return ShardLayout(*context.resolved.get(Address(self.depth, False, False).key(context, name), compute))


def windowed(
    context: ReadContext,
    request: ShuffleRequest,
    open_scattered: Callable[[ReadContext], Stream],
    skips_unpermuted: bool = False,
) -> Stream:
    """A window over the stream that `open_scattered` gives for a context that holds the shuffle's seed."""
    seed, sources = derive(request.seed, context.epoch, context.shuffle_seed), context.sources
    stream = open_scattered(context.but(shuffle_seed=seed, streams=context.streams * 16, held=True))
    size = context.resolved.get(f"window/{sources}", lambda: max(WINDOW_BYTES // sources, SMALLEST_WINDOW_BYTES))
    return WindowShuffle(
        stream,
        seed,
        request.rows,
        size,
        neighbours=sources,
        beneath_shuffle=context.held,
        skips_unpermuted=skips_unpermuted,
    )
