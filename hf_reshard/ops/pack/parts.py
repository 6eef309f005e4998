"""Cutting a source in the equal parts that `quotas` packs by themselves, each of about a megabyte.

A part is a run of neighbouring slices. In a shuffled source those come from different shards:

    slices    E1 B1 F1 E2 B2 F2 A1 D1 C1 A2 D2 C2       six shards, three open at a time, in two slices each
    parts    [   0    ][   1   ][   2   ][   3   ]
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from hf_reshard.ops.shuffle.shards import MOST_SHARDS
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import permutation
from hf_reshard.plan.shares import LARGEST_SHARD_BYTES, USUAL_SHARDS
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, Stream
from hf_reshard.streams.chunk import Chunk, Feed, joined

PART_BYTES: Pinned[int] = MIB  # decoded; more where that would be too few documents or rows
FEWEST_PART_DOCUMENTS: Pinned[int] = 64
FEWEST_PART_ROWS: Pinned[int] = 8
SLICES_IN_A_PART: Pinned[int] = 16  # from different shards, if the source is shuffled
UNITS_IN_A_SHARD: Pinned[int] = 4  # shards must be equal, so they cut through row groups, and read a little twice
LEAST_USE: Pinned[Fraction] = Fraction(1, 2)  # of a part, where the source has far more than is wanted
TOKEN_PROBES: Pinned[int] = 16
TOKEN_PROBE_BYTES: Pinned[int] = 24 * KIB


class Parts(NamedTuple):
    """How a source is cut. A saved state holds it."""

    parts: int
    shards: int
    open_shards: int
    slices: int  # of each shard
    rows: int  # that a pass gives
    estimate: int  # of the rows that the source holds


def cut_in_parts(base: Stream, held: Fraction, wanted: int, is_shuffled: bool, sources: int) -> Parts:
    """For a blend of `sources` sources that wants `wanted` packed rows from `base`, which has about `held`."""
    size, estimate = max(base.size(*base.span), 1), base.size_estimate()
    # A whole number of passes gives the wanted rows, so every part gives the same in all, however far off `held` is.
    passes = max(round(wanted / held), 1)
    rows = max(-(-wanted // passes), int(held * LEAST_USE))
    part_size = max(int((PART_BYTES << SHIFT) / estimate.expansion), FEWEST_PART_DOCUMENTS * estimate.row)
    parts = max(min(-(-size // part_size), rows // FEWEST_PART_ROWS), 1)
    shards = width = 1
    if is_shuffled:
        width = max(SLICES_IN_A_PART // sources, 1) if estimate.unit else SLICES_IN_A_PART
        enough = max(USUAL_SHARDS * -(-rows // wanted), (size >> SHIFT) // LARGEST_SHARD_BYTES)
        shards = max(min(enough, parts * width, size // max(UNITS_IN_A_SHARD * estimate.unit, 1), MOST_SHARDS), 1)
    width = min(width, shards)
    slices = -(-parts * width // shards)
    if not base.cursors_comparable:  # each slice must be read by itself
        shards, width, slices = shards * slices, 1, 1
    # Every part must have `each` slices, so the number of all slices is made a multiple of that.
    each = max(shards * slices // parts, 1)
    if slices == 1:
        shards -= shards % each
    else:
        step = each // math.gcd(each, shards)
        slices = -(-slices // step) * step
    return Parts(shards * slices // each, shards, width, slices, rows, int(held))


def tokens_a_position(base: Stream, tokens_in: Callable[[Chunk], int]) -> Fraction:
    """An estimate, from a few rows at evenly spaced places."""
    reach, whole = int((TOKEN_PROBE_BYTES << SHIFT) / base.size_estimate().expansion), base.size(*base.span)
    tokens = size = 0
    for number in permutation(0, TOKEN_PROBES).tolist():
        fractions = Fraction(number, TOKEN_PROBES), Fraction(number + 1, TOKEN_PROBES)
        start, stop = base.cut(*base.span, *fractions, CutPolicy(whole, firm=True))
        feed, chunks, end = Feed(base.read(start, stop)), list[Chunk](), start
        while base.size(start, end) < reach and (chunk := feed.some(1)):
            chunks.append(chunk)
            end = chunk.end
        if chunks:
            tokens += tokens_in(joined(chunks))
        size += base.size(start, end if feed.peek() else stop)
        if size > TOKEN_PROBES * reach:
            break
    return Fraction(max(tokens, 1), max(size, 1))
