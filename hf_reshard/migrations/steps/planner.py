"""From the chain that the user wrote to the chain that ran.

    written     load -> filter -> shuffle -> take
    planned     load -> Scatter -> filter -> shuffle -> take -> FirstEpoch

A chain was planned a *segment* at a time: a run of shuffles and of steps on single rows, over one other step, its base.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from hf_reshard.chain.shuffle import Reshard
from hf_reshard.chain.token_index import is_indexed
from hf_reshard.migrations.steps.base import Context, Conversion, Node, Step
from hf_reshard.migrations.steps.large_packs import IndexedPack, QuotaPack
from hf_reshard.migrations.steps.passes import Repeat
from hf_reshard.migrations.steps.rows import OnRows, Pack, Source
from hf_reshard.migrations.steps.shuffle import Dealt, Scatter, Shuffle
from hf_reshard.migrations.streams.base import Stream
from hf_reshard.migrations.streams.shuffle import Request
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.shares import Share

_MOST_SCANNED_TOKENS = 2**24  # a sized blend that took more from a source didn't pack it from its start
_INDEXED_WINDOW_TOKENS = 2**18


def planned(op: Node) -> Planned:
    """What is opened in place of `op`."""
    if isinstance(op, Planned):
        return op
    base, steps = _unstacked(op)
    base = base.with_inputs([planned(one) for one in base.inputs])
    if base.depends_on_order:
        pinned = FirstEpoch(base.live, base)
        if request := base.shuffle:
            pinned.later = Shuffle(base.live, Scatter(base.live, pinned.for_any_order(), request), request)
        base = pinned
    return Planned(op.live, _stacked(base, steps))


@dataclass(eq=False)
class FirstEpoch(Step):
    """A step that selects rows by their place did so in epoch 0. If it is shuffled, later epochs reordered those."""

    later: Node | None = None

    is_numbered = False

    def open(self, context: Context, share: Share) -> Stream:
        if context.epoch and self.later:
            return self.later.open(context, share)
        return self.parent.open(context.but(epoch=0, sources=1), share)

    def derived_count(self, context: Context, limit: int | None) -> int | None:
        return self.parent.derived_count(context.but(epoch=0, sources=1), limit)

    def for_any_order(self) -> Node:
        return self.variant(parent=self.parent.for_any_order(), later=None)


@dataclass(eq=False)
class Planned(Step):
    """A segment with its plans: one to read it, one to count it, and one to give its rows by number."""

    request: Request | None = None  # of a shuffle further up, which is on its way to the files
    first: Callable[[Node], Node] | None = None  # applied before it is planned for reading

    only_reorders, is_numbered = True, False

    @cached_property
    def _for_reading(self) -> Node:
        return _with_shuffles_pushed_down(self.first(self.parent) if self.first else self.parent, self.request)

    @cached_property
    def _for_dealing(self) -> Node:
        base, steps = _unstacked(self.parent, lambda step: step.maps_rows)
        op = self.parent if base.deals_its_rows else _stacked(_dealt(base), steps)
        return _with_shuffles_pushed_down(op, self.request)

    @cached_property
    def _for_quota(self) -> dict[int, Node]:
        return {}

    def open(self, context: Context, share: Share) -> Stream:
        return self._for_reading.open(context, share)

    def open_rows(self, context: Context, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        return self._for_dealing.open_rows(context, lo, hi, limit, pick)

    def open_wrapping(self, context: Context, lo: int, hi: int, total: int) -> Stream | None:
        return self.parent.open_wrapping(context, lo, hi, total)

    def count(self, context: Context, limit: int | None = None) -> int:
        counted, context = _unstacked(self.parent, lambda step: step.maps_rows)[0], context.but(shuffle_seed=None)
        counted = _indexed(counted) or counted
        derived = counted.derived_count(context, limit)
        return _dealt(counted).count(context, limit) if derived is None else derived

    def repeats_inside(self, context: Context, alone: bool) -> bool:
        base, steps = _unstacked(self.parent)
        return not any(step.needs_an_end for step in steps) and base.repeats_inside(context, alone)

    def for_quota(self, rows: int) -> Node:
        if rows not in self._for_quota:
            self._for_quota[rows] = _for_quota(self.parent, rows) or self
        return self._for_quota[rows]

    @property
    def numbers_follow_epoch(self) -> bool:
        return self.shuffle is not None and _droppable_shuffle(self.parent) is None


def skipping_unpermuted(op: Node) -> Node:
    """As what was left of an epoch was planned, to cut it in equal numbers of rows."""

    def change(one: Node) -> Node:
        if isinstance(one, FirstEpoch) and one.later:
            return one.variant(later=change(one.later))
        return one.variant(skips_unpermuted=True) if isinstance(one, Shuffle) else one

    def down_to_the_files(top: Node) -> Node:
        base, steps = _unstacked(top)
        if base.lets_shuffles_through:
            base = base.with_inputs([replace(planned(one), first=down_to_the_files) for one in base.inputs])
        return _stacked(change(base), map(change, steps))

    return replace(planned(op), first=down_to_the_files)


def _in_segment(op: Node) -> bool:
    return op.acts_on_single_rows or isinstance(op, Shuffle)


def _unstacked(op: Node, belongs: Callable[[Node], bool] = _in_segment) -> tuple[Node, list[Node]]:
    """The topmost step for which `belongs` is false, and the steps above it, lowest first."""
    steps = []
    while belongs(op):
        steps.append(op)
        op = op.inputs[0]
    return op, steps[::-1]


def _stacked(base: Node, steps: Iterable[Node]) -> Node:
    for step in steps:
        base = step.with_inputs([base])
    return base


def _with_shuffles_pushed_down(op: Node, request: Request | None) -> Node:
    """Shards were cut as near to the files as could be. Of several shuffles the lowest cut them, with all seeds."""
    base, steps = _unstacked(op)
    for step in reversed(steps):
        sharding = request.sharding if request else None
        if isinstance(step, Shuffle):
            request = step.request._replace(sharding=sharding)
        elif isinstance(step.live, Reshard) and request:
            request = request._replace(sharding=sharding or step.live.chosen)
    if request is None:
        return op
    if isinstance(base, Dealt):
        base = replace(base, outer=request)
    elif base.lets_shuffles_through:
        base = base.with_inputs([replace(planned(one), request=request) for one in base.inputs])
    else:
        base = Scatter(base.live, base.for_any_order(), request)
    return _stacked(base, steps)


def _droppable_shuffle(op: Node) -> Request | None:
    """The topmost shuffle that `_dealt` takes away, which may be the reshuffling of a selection."""
    base, steps = _unstacked(op)
    if any(isinstance(step, Shuffle) for step in steps):
        return op.shuffle
    return base.shuffle if isinstance(base, FirstEpoch) and isinstance(base.parent, Step) else None


def _dealt(op: Node) -> Dealt:
    base, steps = _unstacked(op)
    unshuffled = _stacked(base.for_any_order(), (step for step in steps if not isinstance(step, Shuffle)))
    return Dealt(op.live, unshuffled, op.address, _droppable_shuffle(op))


def _indexed(op: Node) -> IndexedPack | None:
    """If `op` packs Megatron files as they are."""
    if not isinstance(op, Pack):
        return None
    source, _ = _unstacked(op.parent, lambda step: step.only_reorders)
    return (
        IndexedPack(op.live, source.live) if isinstance(source, Source) and is_indexed(op.live, source.live) else None
    )


def _for_quota(op: Node, rows: int) -> Node | None:
    """What a sized blend read in place of `op`, of which it wanted `rows` rows."""
    pack, above = _unstacked(op, lambda step: step.maps_rows or step.only_reorders)
    if not isinstance(pack, Pack) or pack.live.best_fit or rows * pack.live.seq_len <= _MOST_SCANNED_TOKENS:
        return None
    request, maps = op.shuffle, [step for step in above if not step.only_reorders]
    if indexed := _indexed(pack):
        indexed.is_shuffled, window = request is not None, max(_INDEXED_WINDOW_TOKENS // pack.live.seq_len, 1)
        return planned(
            _stacked(Shuffle(pack.live, indexed, request._replace(rows=window)) if request else indexed, maps)
        )
    base, steps = _unstacked(pack.parent, _is_beneath_a_quota)
    whole = planned(base).open(Context(Conversion(ReadContext().quietly(), False), {}), ())
    if whole.endless or whole.joins_rows or base.per_rank:
        return None
    kept = [step for step in steps if isinstance(step, OnRows) and not step.only_reorders]
    is_in_order = not request and whole.countable and not any(step.drops_rows for step in kept)
    seed = None if is_in_order else request.seed if request else 0
    return planned(_stacked(QuotaPack(pack.live, base, rows, seed), maps))


def _is_beneath_a_quota(step: Node) -> bool:
    repeats = isinstance(step, Repeat) and step.times != 0
    return step.only_reorders or repeats or (isinstance(step, OnRows) and not step.needs_an_end)
