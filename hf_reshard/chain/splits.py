"""make_splits: disjoint parts of a dataset, by blocks, by rows, or by a key.

No row of the files may be in two splits, and a split's rows must not follow a shuffle or a later step. So a split goes
as far down its chain as it can. `split_steps.py` has the steps that select its rows where it can't reach the files.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from hf_reshard.chain.combine import Zip, share_files
from hf_reshard.chain.op import Op, Step, stacked, unstacked
from hf_reshard.chain.repeat import Repeat
from hf_reshard.chain.selections import Bound
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.chain.sources import Source
from hf_reshard.chain.split_steps import Key, RowBlocks, RowHashes, RowRange, hash_split
from hf_reshard.source.blocks import Part

SPLIT_NAMES = ("train", "validation", "test")


class SplitCall(NamedTuple):
    """How a split was asked for, as its `made_by`."""

    chain: list[Op]  # that was split, as `walk` gives it, so that pickling needn't recurse
    by: str  # "count" for train_test_split(n)
    seed: int
    start: Bound
    stop: Bound | None


def exact_weights(values: Sequence[Any], option: str) -> list[Fraction]:
    """Numbers, or text that spells them, as fractions that add up to 1. 0.3 is three tenths."""
    weights = []
    for value in values:
        try:
            weights.append(Fraction(str(value).strip()))
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"{option}: {value!r} is not a finite number") from None
        if weights[-1] < 0:
            raise ValueError(f"{option}: {value!r} is negative")
    if not sum(weights):
        raise ValueError(f"{option}: all are zero, and at least one must be positive")
    return [weight / sum(weights) for weight in weights]


def named(values: Any, option: str, names: Sequence[str] = SPLIT_NAMES) -> dict[str, Any]:
    """A dict as it is; a list, or text such as "98,1,1", under `names`."""
    if isinstance(values, Mapping):
        return {str(name): value for name, value in values.items()}
    listed = values.replace("/", ",").split(",") if isinstance(values, str) else values
    listed = list(listed) if hasattr(listed, "__iter__") else [listed]
    if len(listed) > len(names):
        raise ValueError(f"{option} has {len(listed)} entries, which doesn't match the splits {list(names)}")
    return dict(zip(names, listed, strict=False))


def make_splits(op: Op, weights: Any, by: str, key: Key | None, seed: int) -> dict[str, Op]:
    """Splits of weight zero are left out."""
    if by not in ("blocks", "rows", "hash"):
        raise ValueError(f'by={by!r} must be "blocks", "rows" or "hash"')
    if (by == "hash") != (key is not None):
        raise ValueError('by="hash" and key= go together: rows with the same key stay in one split')
    return {name: _split(op, part, by, key) for name, part in parts_of(weights, seed).items()}


def parts_of(weights: Any, seed: int) -> dict[str, Part]:
    given = named(weights, "splits")
    edges = pairwise([Fraction(0), *accumulate(exact_weights(list(given.values()), "splits"))])
    return {name: Part(seed, lo, hi) for name, (lo, hi) in zip(given, edges, strict=True) if lo < hi}


def split_sources(ops: Sequence[Op], part: Part, by: str) -> list[Op]:
    """One split of each of a blend's sources. Those that have a file in common must agree on its rows."""
    is_whole = (part.lo, part.hi) == (0, 1)
    if by == "blocks" and not is_whole and share_files(ops) and not all(op.with_blocks(part) for op in ops):
        return [_by_blocks(op, part, is_unsteady=True) for op in ops]
    return [_split(op, part, by, None) for op in ops]


def _split(op: Op, part: Part, by: str, key: Key | None) -> Op:
    if (part.lo, part.hi) == (0, 1):
        return op
    if key is not None:
        return hash_split(op, part, key)
    if by == "rows":
        once, repeats = _without(op, Repeat)
        split = stacked(RowRange(once, part.lo, None if part.hi == 1 else part.hi), repeats)
    else:
        split = op.with_blocks(part) or _by_blocks(op, part)
    return split if isinstance(split, Source) else split.variant(made_by=SplitCall(list(op.walk()), by, *part))


def split_by_count(op: Op, rows: int, seed: int) -> dict[str, Op]:
    """For train_test_split(): exactly so many random rows, each once, and the rest."""
    once, later = _without(op, Repeat, Shuffle)
    shuffled, chain = Shuffle(once, seed), list(op.walk())
    train = stacked(RowRange(shuffled, rows), later)
    test = RowRange(shuffled, 0, rows)
    return {
        "train": train.variant(made_by=SplitCall(chain, "count", seed, rows, None)),
        "test": test.variant(made_by=SplitCall(chain, "count", seed, 0, rows)),
    }


def _without(op: Op, *kinds: type[Step]) -> tuple[Op, list[Step]]:
    """The chain without its last steps of some kinds, and those steps."""
    base, steps = unstacked(op, lambda step: step.passes_splits and not step.shares_rows_out)
    left_out = [step for step in steps if isinstance(step, kinds)]
    return stacked(base, [step for step in steps if step not in left_out]) if left_out else op, left_out


def _by_blocks(op: Op, part: Part, is_unsteady: bool = False) -> Op:
    """Where a step that selects rows lies between the split and the files.

    Rows' numbers will do, unless a row may have several, or a seed or a blend's weights decide them.
    """
    base, steps = unstacked(op, lambda step: step.passes_splits)
    beneath = list(base.walk())
    is_unsteady |= any(one.is_shuffled or one.repeats_rows or one.name == "blend" for one in beneath)
    by_positions = is_unsteady and all(map(_keeps_positions, beneath))
    return stacked(RowHashes(base, part) if by_positions else RowBlocks(base, part), steps)


def _keeps_positions(op: Op) -> bool:
    """Whether each of its rows can still be traced to a row of a source."""
    is_numbered = op.depends_on_order and op.changes_rows
    return not op.joins_rows and not is_numbered and not isinstance(op, Zip) and op.name != "sample"
