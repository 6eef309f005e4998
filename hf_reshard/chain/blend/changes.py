"""Going on with another mix: new weights over the work that each source has left.

The blend's `Mix` items may lie inside others, as they do beneath a `take`. Those are taken off, and put back around
the one new `Mix`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from hf_reshard.chain.blend.operation import STRATEGIES, Blend, later_passes
from hf_reshard.chain.blend.sized import Portion, large_pack, portion_from, sized_work
from hf_reshard.chain.layout import Shard
from hf_reshard.chain.op import Op, Step
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.repeat import Repeat
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.errors import StateError, printable
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.gathering import gathered
from hf_reshard.work.items import (
    Buffered,
    Counted,
    Excerpt,
    Item,
    Lanes,
    Limited,
    Mix,
    Passes,
    Quota,
    Spare,
    Supply,
    Trimmed,
    Work,
    Wrapper,
    in_lap,
    is_endless,
    with_sources,
)


@dataclass(frozen=True)
class Renumbering:
    """Gives work the sources' new numbers, and drops those that have none."""

    numbers: dict[int, int]
    names: list[str]  # by the old numbers

    def of(self, work: Work, is_in_a_group: bool = False) -> Work:
        return tuple(new for item in work for new in self._of_item(item, is_in_a_group))

    def _of_item(self, item: Item, is_in_a_group: bool) -> Work:
        match item:
            case Mix():
                return self._of_mix(item, is_in_a_group)
            case Lanes():
                return (with_sources(item, lambda _, own: self.of(own)),)
            case Excerpt() if item.unread and not is_in_a_group:
                return self.of(item.unread)
            case Excerpt():
                return (replace(item, work=self.of(item.work, True), unread=()),)
        assert isinstance(item, Wrapper)
        return (replace(item, work=self.of(item.work, is_in_a_group)),)

    def _of_mix(self, item: Mix, is_in_a_group: bool) -> Work:
        gone = [self.names[one.number] for one in item.sources if one.number not in self.numbers and one.work]
        if gone and is_in_a_group:
            raise StateError(
                printable(
                    f"source {gone[0]!r} can't be dropped yet: the states lie inside a batch that a function made of "
                    "its rows and others; give it a weight of 0 now, and drop it at a later resume"
                )
            )
        kept = (one._replace(number=self.numbers[one.number]) for one in item.sources if one.number in self.numbers)
        schedule = tuple((row, self._of_weights(weights)) for row, weights in item.schedule)
        mix = replace(item, sources=tuple(kept), weights=self._of_weights(item.weights), schedule=schedule)
        return (mix,) if mix.sources else ()

    def _of_weights(self, weights: tuple[float, ...]) -> tuple[float, ...]:
        known = {self.numbers[old]: weight for old, weight in enumerate(weights) if old in self.numbers}
        return tuple(known.get(number, 0.0) for number in range(max(known, default=-1) + 1))


@dataclass(frozen=True)
class NewMix:
    """For a chain of `steps` that begins with the new blend."""

    steps: list[Op]
    pipeline: Pipeline
    context: ReadContext
    begun: frozenset[int]  # the sources that have been read from. One that has no work left is at its end.

    @property
    def blend(self) -> Blend:
        assert isinstance(self.steps[0], Blend)
        return self.steps[0]

    @property
    def _repeats_for_ever(self) -> bool:
        return any(isinstance(step, Repeat) and step.times is None for step in self.steps)

    def work(self, old: Work, given: int) -> Work:
        """`old` is what all consumers had left, and `given` is how many rows the blend had given."""
        items = list(_unwrapped(old))
        begun = tuple(item for item in items if isinstance(item, Excerpt | Trimmed))
        rest = [item for item in items if not isinstance(item, Excerpt | Trimmed | Passes)]
        later: list[Item] = []
        if not self._repeats_for_ever:  # else the new blend repeats its sources itself
            for item in gathered(self.pipeline, (item for item in items if isinstance(item, Passes))):
                if isinstance(item, Passes):
                    later.append(replace(item, work=replace(self, begun=frozenset()).work(item.work, 0)))
                else:  # a pass that only some consumers had begun
                    rest += _unwrapped([item])
        lap = min((item.lap for item in rest), default=0)
        return (*in_lap(begun, -1), *in_lap(self._rewrapped(rest, given), max(lap, 0)), *later)

    def _rewrapped(self, items: list[Item], given: int) -> Work:
        """One new `Mix` of all that the items hold, inside what the outermost of them did to the old ones."""
        wrappers = [item for item in items if isinstance(item, Limited | Buffered)]
        spare = [inner for item in items if isinstance(item, Spare) for inner in item.work]
        mixes = [item for item in items if isinstance(item, Mix)]
        if not wrappers and not spare:
            return self._mixed(mixes, given)
        wrapped = (inner for item in wrappers for inner in item.work)
        work = self.work((*wrapped, *mixes, *spare), given)
        return (_wrapped_like(wrappers, work),) if wrappers else work

    def _mixed(self, old: list[Mix], row: int) -> Work:
        blend, used = self.blend, len(self.blend.sources)
        left: dict[int, list[Item]] = {number: [] for number in self.begun}
        for mix in old:
            for source in mix.sources:
                left.setdefault(source.number, []).extend(source.work + source.again)
        idle = [Supply(number, self._left(number, left[number]).work) for number in sorted(left) if number >= used]
        supplies = [self._left(number, left.get(number)) for number in range(used)]
        if blend.rows_wanted is not None and not self._repeats_for_ever:
            return self._sized(supplies, idle, row)
        until = STRATEGIES[blend.strategy]
        if self._repeats_for_ever or (until == "lapped" and blend.endless):
            supplies, until = [Supply(one.number, one.work + one.again) for one in supplies], "drained"
        elif until != "lapped":
            supplies = [one._replace(again=()) for one in supplies]
        return (blend.mix(self.context, supplies + idle, until, row),)

    def _sized(self, supplies: list[Supply], idle: list[Supply], row: int) -> Work:
        totals = self.blend.source_totals(self.context, row)
        portions = [self._portion(one.number, one.work + one.again, totals[one.number]) for one in supplies]
        unread = (Spare((Mix(tuple(idle), "all"),)),) if idle else ()
        return sized_work(self.blend.mix(self.context, [], "all", row), portions) + unread

    def _left(self, number: int, items: list[Item] | None) -> Supply:
        """A source's rest of the passes that were begun, and as `again` all later ones. None stands for a new one."""
        op, context = self._prepared(number), self.blend.of_source(self.context, number)
        if items is None:
            return Supply(number, op.work(context), later_passes(op, context, 1))
        pipeline, buffers = self.pipeline.source(number), list[Buffered]()
        work = gathered(pipeline, _without_buffers(items, buffers))
        tails = [item for item in work if isinstance(item, Passes) and item.stop is None and not op.endless]
        rest = tuple(item for item in work if item not in tails)
        first = max((item.first for item in tails), default=max((item.lap for item in rest), default=0) + 1)
        if buffers and rest:
            rest = (replace(buffers[0], work=rest, level=pipeline.level, lap=0),)
        return Supply(number, rest, () if is_endless(rest) else later_passes(op, context, max(first, 1)))

    def _prepared(self, number: int) -> Op:
        """A source with the shuffles and shards that reach it from above the blend."""
        op = self.blend.all_sources[number]
        for step in self.steps:
            if isinstance(step, Step) and isinstance(step, Shuffle | Shard):
                op = step.on(op)
        return op

    def _portion(self, number: int, work: Work, rows: int) -> Portion:
        pipeline = self.pipeline.source(number)
        if large_pack(self.blend.sources[number], rows):
            return Portion((Quota(work, rows, level=pipeline.level),), rows, ())
        return portion_from(pipeline, work, rows)


def _wrapped_like(wrappers: list[Limited | Buffered], work: Work) -> Item:
    """`wrappers` are each consumer's part of one buffer, one `take`, or one step that is given indices."""
    first = wrappers[0]
    if isinstance(first, Buffered):
        return replace(first, work=work)
    limited = [item for item in wrappers if isinstance(item, Limited)]
    if first.is_take:
        return Counted(work, sum(item.rows or 0 for item in limited), is_take=True, level=first.level)
    ends = ((item.first_index or 0) + (item.rows or 0) for item in limited if isinstance(item, Counted))
    return Counted(work, None, first_index=max(ends), level=first.level)  # indices that no row has had


def _without_buffers(work: Iterable[Item], buffers: list[Buffered]) -> Iterator[Item]:
    """A source's items, `_unwrapped` and out of their buffers, which are noted."""
    for item in _unwrapped(work):
        if isinstance(item, Buffered):
            buffers.append(item)
            yield from _without_buffers(item.work, buffers)
        else:
            yield item


def _unwrapped(work: Iterable[Item]) -> Iterator[Item]:
    """Without what only served the old mix or layout: lanes, and limits that the user didn't set."""
    for item in work:
        is_numbered = isinstance(item, Counted) and item.first_index is not None
        if isinstance(item, Lanes):
            yield from _unwrapped(inner for lane in item.sources for inner in lane.work)
        elif isinstance(item, Limited) and not item.is_take and not is_numbered:
            yield from _unwrapped(in_lap(item.work, item.lap) if item.lap else item.work)
        else:
            yield item
