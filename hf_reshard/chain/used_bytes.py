"""How far a reading has come through its files, from the work that it has left. No row is read for that."""

from collections import Counter, defaultdict
from fractions import Fraction

from hf_reshard.chain.combine import Combination
from hf_reshard.chain.layout import Shard
from hf_reshard.chain.op import Op, trunk
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.selections import Slice
from hf_reshard.storage.files import SHIFT
from hf_reshard.work import items
from hf_reshard.work.by_size import size_of
from hf_reshard.work.dealing import readers_of_a_pass
from hf_reshard.work.items import Item, Work


def unread_bytes(pipeline: Pipeline, work: Work) -> Counter[int | None]:
    """By the number of a blend's source, or else under None.

    Only the difference between two such figures means anything: endless work begins at 0, and goes below it.
    """
    sizes: dict[int | None, float] = defaultdict(float)
    _add(sizes, pipeline, work, 1.0)
    return Counter({source: round(size / 2**SHIFT) for source, size in sizes.items()})


def _add(sizes: dict[int | None, float], pipeline: Pipeline, work: Work, times: float) -> None:
    for item in work:
        own = pipeline.at(item.level)
        match item:
            case items.Mix():
                for source in item.sources:
                    inner = unread_bytes(own.source(source.number), source.work + source.again)
                    sizes[source.number if own.is_blend else None] += times * inner.total() * 2**SHIFT
            case items.Lanes():
                _add(sizes, own, tuple(one for lane in item.sources for one in lane.work), times)
            case items.Passes():
                _add(sizes, own, item.work, times * ((item.stop or 0) - item.first) / readers_of_a_pass(own, item))
            case items.Excerpt():
                _add(sizes, own, item.work, times * (item.stop - item.start) / item.made)
            case items.Trimmed() | items.Spare() | items.Padding():
                pass
            case items.Wrapper() if not _goes_by_size(own, item):
                _add(sizes, own, item.work, times)
            case _:
                sizes[None] += times * size_of(own, (item,))


def _goes_by_size(pipeline: Pipeline, item: Item) -> bool:
    is_a_take = isinstance(item, items.Counted) and item.is_take and item.rows is not None
    return isinstance(item, items.Inside) or (is_a_take and not pipeline.counted_level and not pipeline.is_blend)


def pass_bytes(op: Op, pipeline: Pipeline) -> int:
    """What one pass uses up. The rows that `skip` leaves out are taken to be few."""
    root, steps = pipeline.root, trunk(op)
    steps = steps[max(number for number, step in enumerate(steps) if step.starts_a_pipeline) + 1 :]
    if isinstance(root, Combination):
        size = float(sum(pass_bytes(source, pipeline.source(n)) for n, source in enumerate(root.sources)) << SHIFT)
    else:
        size = pipeline.space.size(0, pipeline.space.end)
    for step in steps:
        if isinstance(step, Shard):
            size /= step.parts
        elif isinstance(step, Slice) and (isinstance(step.start, Fraction) or isinstance(step.stop, Fraction)):
            size *= float((1 if step.stop is None else step.stop) - step.start)
        elif isinstance(step, Slice) and step.stop and step.stop > 0 and not pipeline.at(step.level).counted_level:
            size = min(size, float(step.stop - step.start) * pipeline.size_estimate().row)
    return max(round(size / 2**SHIFT), 1)
