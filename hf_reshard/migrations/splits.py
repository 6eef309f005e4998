"""Splits as 0.1.0 and 0.2.0 made them, for the runs that began with those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.blend.spec import BlendCall, BlendSpec, seeded
from hf_reshard.chain.combine import Combination
from hf_reshard.chain.op import Op, Step, stacked, trunk, unstacked
from hf_reshard.chain.selections import Slice, numbered_work
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.chain.split_steps import RowBlocks
from hf_reshard.chain.splits import SplitCall
from hf_reshard.errors import warn
from hf_reshard.source.blocks import Part
from hf_reshard.stages.context import ReadContext
from hf_reshard.state.identity import steps_of
from hf_reshard.state.matching import Matcher
from hf_reshard.state.state import Saved, State
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Share


def with_earlier_splits(states: Sequence[Saved], op: Op, allow_changes: bool) -> Op:
    """`op` with its splits as they were, if those are others and the states fit them."""
    advice = list[str]()
    earlier = _earlier(op, advice)
    if steps_of(earlier) == steps_of(op):
        return op if isinstance(states[0], State) else earlier  # that refuses no split
    if not Matcher(earlier).fits(states, allow_changes):
        return op
    remedy = (
        f"Pass {' and '.join(dict.fromkeys(advice))} to keep them all" if advice else "CHANGELOG.md says what to do"
    )
    warn(
        "this run began under an earlier release, which made its split in another way. It keeps that split, but the "
        f"other splits are made anew, so they may hold rows that it trains on. {remedy}"
    )
    return earlier


def _earlier(op: Op, advice: list[str]) -> Op:
    """`advice` gets the arguments with which today's release makes the same splits."""
    base, steps = unstacked(op, lambda step: not step.made_by)
    if isinstance(call := base.made_by, SplitCall):
        found = _split(_earlier(call.chain[-1], advice), call)
    elif isinstance(base, Blend) and isinstance(call, BlendCall):
        found = _blend(base, call, advice)
    elif isinstance(base, Combination):
        found = replace(base, sources=tuple(_earlier(source, advice) for source in base.sources))
    else:
        return op
    return stacked(found, steps)


def _split(op: Op, call: SplitCall) -> Op:
    if call.by == "count":
        return Slice(Shuffle(op, call.seed), call.start, call.stop)
    if call.by == "rows":
        return Slice(op, call.start, None if call.stop == 1 else call.stop)
    part = Part(call.seed, Fraction(call.start), Fraction(call.stop or 0))
    reached_files = not any(one.name in ("pack", "batch") or one.splits_by_node for one in op.walk())
    return (op.with_blocks(part) if reached_files else None) or _RowBlocks(op, part)


@dataclass(frozen=True, eq=False)
class _RowBlocks(RowBlocks):
    """Every step beneath counted for the seed, and rows that repeat were split too."""

    @property
    def depth(self) -> int:
        return sum(isinstance(step, Step) and not step.splits_by_node for step in trunk(self))

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "depth": None if self.depth == super().depth else self.depth}

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        return numbered_work(self, context, share)


@dataclass(frozen=True)
class _Spec(BlendSpec):
    def follows_the_schedule(self, split: str) -> bool:
        return True

    def split_of(self, ops: list[Op], part: Part) -> list[Op]:
        return ops if (part.lo, part.hi) == (0, 1) else [_split(op, SplitCall([], self.split_by, *part)) for op in ops]


def _blend(blend: Blend, call: BlendCall, advice: list[str]) -> Op:
    """`seed` chose the splits too. Sizes without `splits` were their weights, of at least 1% each."""
    spec, sizes = call.spec, {name: size or 0 for name, size in call.spec.split_sizes().items()}
    splits, split_seed = spec.splits, int(spec.seed or 0)
    if splits is None and sum(map(bool, sizes.values())) > 1:
        least = sum(sizes.values()) / 100
        splits = {name: size and max(size, least) for name, size in sizes.items()}
        advice.append(f"splits={splits}")
    if splits is not None and spec.split_by == "blocks" and split_seed != spec.split_seed:
        advice.append(f"split_seed={split_seed}")
    earlier = _Spec(**{**vars(spec), "splits": splits, "split_seed": split_seed})
    found = earlier.build({name: _earlier(op, advice) for name, op in call.sources.items()}, call.weights)[call.split]
    assert isinstance(found, Blend)
    return found if blend.seed == found.seed else seeded(found, blend.seed or 0)  # as `TrainerMixin` does
