"""Packed rows by number, without packing all the rows before them."""

from collections.abc import Callable

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.pack.indexed import IndexedPack
from hf_reshard.ops.pack.operation import Pack
from hf_reshard.ops.pack.quotas import MOST_SCANNED_TOKENS, QuotaPack
from hf_reshard.ops.repeat import Repeat
from hf_reshard.ops.shuffle.operation import Shuffle
from hf_reshard.ops.source import Source
from hf_reshard.ops.step import RowStep
from hf_reshard.pinned import Pinned
from hf_reshard.planner.segments import stacked, unstacked

INDEXED_WINDOW_TOKENS: Pinned[int] = 2**18  # the rows are cheap to find anywhere, so a small window mixes them well


def indexed(op: Op) -> IndexedPack | None:
    """If `op` packs Megatron files as they are: as many rows, with the same tokens."""
    if not isinstance(op, Pack) or op.best_fit:
        return None
    source, _ = unstacked(op.parent, lambda step: step.only_reorders)
    return IndexedPack(source, op) if isinstance(source, Source) and IndexedPack.fits(source) else None


def for_quota(op: Op, rows: int, plan: Callable[[Op], Op]) -> Op | None:
    """What a sized blend reads in place of `op`, of which it wants `rows` rows. `plan` plans a chain."""
    pack, above = unstacked(op, lambda step: step.maps_rows or step.only_reorders)
    if not isinstance(pack, Pack) or pack.best_fit or rows * pack.seq_len <= MOST_SCANNED_TOKENS:
        return None
    request, found = op.shuffle, indexed(pack)
    maps = [step for step in above if not step.only_reorders]
    if found:
        window = max(INDEXED_WINDOW_TOKENS // pack.seq_len, 1)
        return plan(stacked(Shuffle(found, request._replace(rows=window)) if request else found, maps))
    base, steps = unstacked(pack.parent, lambda step: step.only_reorders or _repeats(step) or _is_row_wise(step))
    whole = plan(base).open(ReadContext().quietly(), ())
    if whole.endless or whole.joins_rows or base.per_rank:
        return None
    kept = tuple(step for step in steps if isinstance(step, RowStep) and not step.only_reorders)
    if request:
        seed: int | None = request.seed
    elif whole.countable and not any(step.drops_rows for step in kept):
        seed = None
    else:  # rows that a filter keeps may lie together, so each part draws on the whole source
        seed = 0
    return plan(stacked(QuotaPack(base, kept, pack, rows, seed), maps))


def _repeats(step: Op) -> bool:
    return isinstance(step, Repeat) and step.times != 0


def _is_row_wise(step: Op) -> bool:
    return isinstance(step, RowStep) and not step.depends_on_order and not step.needs_an_end
