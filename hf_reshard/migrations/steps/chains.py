"""From today's chain to the earlier one, and what a state of format 2 says of that."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from hf_reshard.chain import batch, combine, layout, op, pack, repeat, selections, shuffle
from hf_reshard.chain.blend.operation import Blend as LiveBlend
from hf_reshard.chain.sample.operation import Sample as LiveSample
from hf_reshard.migrations.positions import Continuation, Recipe
from hf_reshard.migrations.steps import rows
from hf_reshard.migrations.steps.base import Node, Step
from hf_reshard.migrations.steps.blend import Blend, Gone
from hf_reshard.migrations.steps.layout import EqualShard, Lanes, Shard, Split
from hf_reshard.migrations.steps.leftovers import Continued
from hf_reshard.migrations.steps.passes import Repeat
from hf_reshard.migrations.steps.shuffle import Shuffle
from hf_reshard.migrations.streams.shuffle import Request
from hf_reshard.work.shares import Rank, Share


class Buffers(NamedTuple):
    """The `buffer_size` of a shuffle that now has none."""

    usual: int = 1000
    beneath_a_slice: int = 1000  # train_test_split() had its own


# Before the default, the docs advised 10,000.
LIKELY_BUFFERS = [Buffers(usual, beneath) for usual in (1000, 10_000) for beneath in (1000, 10_000)]


def earlier_chain(live: op.Op, buffers: Buffers) -> Node:
    base, *steps = op.trunk(live)
    node = _start(base, buffers)
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        is_sliced = isinstance(following, selections.Slice)
        node = _step(step, node, buffers.beneath_a_slice if is_sliced else buffers.usual)
    return node


def _start(live: op.Op, buffers: Buffers) -> Node:
    if not isinstance(live, combine.Combination):
        return rows.Source(live)
    sources = tuple(earlier_chain(source, buffers) for source in live.all_sources)
    if not isinstance(live, LiveBlend):
        return (rows.Zip if isinstance(live, combine.Zip) else rows.Concat)(live, sources)
    count, present = len(live.sources), dict(zip(live.all_names, sources, strict=True))
    settings = live.weights, live.shares, live.schedule, live.strategy, live.in_sequence, live.rows_wanted, live.margin
    blend = Blend(live, sources[:count], live.names, *settings, present)
    return replace(blend, sources=tuple(blend.placed(source, n, count) for n, source in enumerate(blend.sources)))


def _step(live: op.Op, parent: Node, buffer_size: int) -> Node:
    match live:
        case shuffle.Shuffle():
            return Shuffle(live, parent, Request(live.seed, live.buffer_size or buffer_size, live.open_units))
        case selections.Slice():
            return rows.Slice(live, parent, live.start, live.stop)
        case repeat.Repeat():
            return Repeat(live, parent, live.times)
        case layout.Split():
            return Split(live, parent)
        case layout.Lanes():
            return Lanes(live, parent)
        case layout.EqualShard():
            return EqualShard(live, parent)
        case layout.Shard():
            return Shard(live, parent)
        case pack.Pack():
            return rows.Pack(live, parent)
        case batch.Batch():
            return rows.Batch(live, parent)
        case LiveSample():
            return rows.Sample(live, parent)
    return rows.WithIndices(live, parent) if live.depends_on_order else rows.OnRows(live, parent)


def rebuilt(steps: Sequence[Node], split_at: int | None) -> Node:
    """A chain of `steps`, with its split after `split_at` of them."""
    node = steps[0]
    for number, step in enumerate(steps[1:], 1):
        assert isinstance(step, Step)
        node = step.on(Split.of(node) if number == split_at else node)
    return Split.of(node) if split_at == len(steps) else node


def by_recipe(present: Blend, recipe: Recipe, kept: set[str]) -> Blend:
    """An earlier blend of today's sources. Those that aren't `kept` stand empty."""
    count = len(recipe.sources)
    sources = tuple(
        present.placed(present.present[name], number, count) if name in kept else Gone(present.live, endless)
        for number, (name, _, _, endless) in enumerate(recipe.sources)
    )
    shares = tuple(map(Fraction, recipe.shares)) if recipe.shares else None
    ending = recipe.schedule, recipe.strategy, recipe.in_sequence, recipe.rows_wanted, recipe.margin
    gone = frozenset(number for number, name in enumerate(recipe.names) if name not in kept)
    return Blend(present.live, sources, tuple(recipe.names), recipe.weights, shares, *ending, present.present, gone)


def repeats_for_ever(step: Node) -> bool:
    return isinstance(step, Repeat) and step.times is None


def is_skip(step: Node) -> bool:
    return isinstance(step, rows.Slice) and step.is_skip


def can_go_on_by_source(step: Node) -> bool:
    """Whether a state above this step says where each source of the blend beneath is."""
    is_local = step.acts_on_single_rows or step.only_reorders or step.joins_rows
    return is_local or repeats_for_ever(step) or is_skip(step)


def continued(
    steps: Sequence[Node], split_at: int | None, continuation: Continuation, to: tuple[Rank, Share] | None = None
) -> Node:
    """The chain with a `Continued` for its blend. That repeats the sources, and whatever was to be skipped is gone."""
    blend = steps[0]
    assert isinstance(blend, Blend)
    above = [step.variant(start=0) if is_skip(step) else step for step in steps[1:] if not repeats_for_ever(step)]
    split_at = split_at and split_at - sum(map(repeats_for_ever, steps[:split_at]))
    return rebuilt([Continued.of(blend, continuation, to), *above], split_at)
