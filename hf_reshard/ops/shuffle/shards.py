"""Cutting a stream in shards, and permuting them."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from hf_reshard.ops.shuffle.interleaving import InterleavedShards
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import permutation
from hf_reshard.plan.shares import Sharding, Share, rotated
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, Stream, SubStream, narrow
from hf_reshard.streams.chain import Chain

# How many shards are permuted. Starting one costs as much as parsing 100 small rows, so unless the user has chosen
# their size, they are no smaller than USUAL_SHARD_BYTES, as long as that leaves enough in all and for each rank.
MOST_SHARDS: Pinned[int] = 2**21
FEWEST_SHARD_ROWS: Pinned[int] = 16
USUAL_SHARD_BYTES: Pinned[int] = 256 * KIB
ENOUGH_SHARDS: Pinned[int] = 128
ENOUGH_SHARDS_A_RANK: Pinned[int] = 32
WHOLE_UNIT_SHARDS: Pinned[int] = 4  # a row group or compressed file of up to this many shards is not cut
MOST_MEASURED_SHARDS: Pinned[int] = 128  # whole units make shards uneven; among more than this, it evens out

# How many shards are open at a time: one for every ROWS_AN_OPEN_SHARD rows of the window, within these limits.
ROWS_AN_OPEN_SHARD: Pinned[int] = 128
FEWEST_OPEN_SHARDS: Pinned[int] = 10
MOST_OPEN_SHARDS: Pinned[int] = 64
HEAVY_UNIT_BYTES: Pinned[int] = 8 * MIB  # larger units take much memory when open, so the fewest are

# How large a slice of a shard is. One round, a slice from each open shard, should about fill a window.
FEWEST_SLICE_ROWS: Pinned[int] = 8
ROUND_BYTES: Pinned[int] = 64 * MIB


class ShuffleRequest(NamedTuple):
    """A shuffle's settings, which the planner hands down to where the shards are cut."""

    seed: int
    rows: int  # in a window
    open_shards: int | None = None  # None for automatic
    sharding: Sharding | None = None  # from a reshard() on the way down


class ShardLayout(NamedTuple):
    """How a stream is scattered. A saved state holds it, so that a run keeps it if the constants above are retuned."""

    shards: int
    open_shards: int
    slices: int  # of each shard


def shard_count(stream: Stream, wanted: int) -> int:
    """No more shards than can be read without waste."""
    estimate = stream.size_estimate()
    smallest = max(estimate.unit, FEWEST_SHARD_ROWS * estimate.row, 1)
    return max(min(wanted, round(stream.size(*stream.span) / smallest), MOST_SHARDS), 1)


def permuted_shards(stream: Stream, count: int, seed: int | None) -> Chain:
    """A stream cut in `count` shards, which are permuted unless `seed` is None."""
    nominal = max(stream.size(*stream.span) // count, 1)
    order = range(count) if seed is None else permutation(seed, count)

    def shard(slot: int) -> Stream:
        lo, hi = Fraction(int(order[slot]), count), Fraction(int(order[slot]) + 1, count)
        return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy(WHOLE_UNIT_SHARDS * nominal, firm=True)))

    return Chain(count, shard, [stream], 0 if count <= MOST_MEASURED_SHARDS else nominal)


def shard_layout(stream: Stream, request: ShuffleRequest, ranks: int, sources: int) -> ShardLayout:
    """For a stream that `ranks` ranks share (0 if it isn't shared), and that is one of a blend's `sources`."""
    size, estimate, sharding = stream.size(*stream.span), stream.size_estimate(), request.sharding or Sharding()
    wanted = sharding.count(size >> SHIFT)
    if sharding == Sharding():
        wanted = min(wanted, max(size // (USUAL_SHARD_BYTES << SHIFT), ENOUGH_SHARDS, ENOUGH_SHARDS_A_RANK * ranks))
    shards = shard_count(stream, wanted)
    most_open = FEWEST_OPEN_SHARDS if estimate.unit > HEAVY_UNIT_BYTES << SHIFT else MOST_OPEN_SHARDS
    automatic = min(max(request.rows // ROWS_AN_OPEN_SHARD, FEWEST_OPEN_SHARDS), most_open)
    width = max((request.open_shards or automatic) // sources, 1)
    slice_rows = max(request.rows // width, FEWEST_SLICE_ROWS)
    slice_size = min(slice_rows * estimate.row, int((ROUND_BYTES << SHIFT) / width / estimate.expansion))
    slices = -(-size // shards // max(slice_size, 1)) if stream.cursors_comparable and width > 1 else 1
    return ShardLayout(shards, width, slices) if slices > 1 else ShardLayout(shards, 1, 1)


def scattered(stream: Stream, share: Share, seed: int, layout: Callable[[Stream, int], ShardLayout]) -> Stream:
    """A consumer's share of a stream's permuted shards. `layout` is given the stream and the number of ranks."""
    if stream.joins_rows or stream.endless:
        return narrow(stream, rotated(share, seed))
    # Only the outermost level of a share may count here, or a rank's rows would depend on its workers.
    count, width, slices = layout(stream, share[0][1] if share else 0)
    shards = permuted_shards(stream, count, seed)
    return InterleavedShards(shards, narrow(shards, share).span, width, slices)
