"""The shapes that operations have: a source of rows, a step that shapes work, and a step that changes rows."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from datasets import Features

from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.rows import Types
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import shape_of
from hf_reshard.source.blocks import Part
from hf_reshard.source.space import Holding, SizeEstimate, Space
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.stage import Stage
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Passes, Stretches, Work
from hf_reshard.work.shares import Sharding, Share

# Cached properties that follow from those of an operation's inputs. They are computed as each operation is made, since
# asking first at the top of a long chain would recurse down all of it.
_INHERITED = (
    *("features", "hints", "nested", "reads_json", "size", "num_shards", "sharding", "level"),
    *("is_shuffled", "per_rank", "ordered", "endless", "counting_packs_all"),
)
_NO_SETTINGS = ("parent", "sources", "made_by")


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """An immutable description of rows."""

    made_by: Any = field(default=None, kw_only=True)  # of a split: its call, from which a state's own split is found

    # An operation overrides those of these that hold for it.
    starts_a_pipeline = False  # its rows have positions of their own, or come from several datasets
    changes_rows = False  # it has a stage; the others only shape work
    acts_on_single_rows = False  # it changes or drops each row by itself, whatever the row's place and neighbours
    drops_rows = False
    joins_rows = False  # it takes neighbouring rows together, so what it gives depends on where shares are cut
    depends_on_order = False  # it selects or numbers rows by their place among all rows
    only_reorders = False
    repeats_rows = False  # it may give a row of its inputs more than once
    passes_splits = False  # a split above it may be made beneath it
    goes_on_across_passes = False  # under `repeat(None)`, it is given its inputs' passes as one
    shares_rows_out = False  # it decides only which consumer gets each row, and in what turn
    splits_by_node = False  # it is where the ranks part. That belongs to a state's layout, not to its chain.

    def __post_init__(self) -> None:
        if not self.inputs:
            return
        for name in _INHERITED:
            getattr(self, name)

    # What it is.

    @property
    def name(self) -> str:
        """As the user calls it. With `settings`, it is what a saved state is checked against."""
        return type(self).__name__.lower()

    def settings(self) -> dict[str, Any]:
        """The arguments that decide which rows there are. One that is None, False or empty counts as absent."""
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name not in _NO_SETTINGS}

    def describe(self) -> str:
        """For people. Nothing that is stored depends on it."""
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in stated(self.settings()).items())})"

    def scan(self, consumers: int) -> str | None:
        """For `explain()`: the counting that this step needs before its first row."""
        return None

    @property
    def inputs(self) -> tuple[Op, ...]:
        return ()

    def walk(self) -> Iterator[Op]:
        """Every operation in the chain, each after its inputs."""
        waiting, found = list[Op]([self]), []
        while waiting:
            found.append(waiting.pop())
            waiting += found[-1].inputs
        return reversed(found)

    def variant(self, **changes: Any) -> Self:
        """A copy that keeps all that is known about its rows."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    # What its rows are like.

    @property
    @abstractmethod
    def features(self) -> Features | None:
        """None after a map() that states none."""

    @cached_property
    def hints(self) -> Features:
        """The features, or after a map() those that its columns probably still have."""
        return self.features or Features()

    @cached_property
    def nested(self) -> Nested:
        """The loader's option; of several sources, the one that keeps the most as written."""
        return max((op.nested for op in self.inputs), key=list(Nested).index, default=Nested.AUTO)

    @cached_property
    def reads_json(self) -> bool:
        """Whether its structs may be JSON objects, which `nested` applies to."""
        return any(op.reads_json for op in self.inputs)

    @property
    def shape(self) -> Shape:
        """Of its hints, for unifying them with those of other operations."""
        return shape_of(self.hints).keeping_keys(self.nested if self.reads_json else Nested.UNION)

    @cached_property
    def types(self) -> Types:
        return Types(self.hints, self.features is not None, self.nested)

    @cached_property
    def size(self) -> int:
        """Stored bytes."""
        return sum(op.size for op in self.inputs)

    @cached_property
    def num_shards(self) -> int:
        return Sharding().count(self.size)

    @cached_property
    def sharding(self) -> Sharding:
        """From the nearest reshard() beneath."""
        return next((op.sharding for op in self.inputs if op.sharding != Sharding()), Sharding())

    @cached_property
    def level(self) -> int:
        """How many steps that change rows lie between it and the nearest source or combination, with itself."""
        return 0

    @cached_property
    def is_shuffled(self) -> bool:
        """If so, its order depends on the epoch."""
        return any(op.is_shuffled for op in self.inputs)

    @cached_property
    def per_rank(self) -> bool:
        """Whether it lies above `split_by_node`."""
        return any(op.per_rank for op in self.inputs)

    @cached_property
    def ordered(self) -> bool:
        """Whether the shares of a layout, end to end, are in the order of one reading."""
        return all(op.ordered for op in self.inputs)

    @cached_property
    def endless(self) -> bool:
        return any(op.endless for op in self.inputs)

    @cached_property
    def counting_packs_all(self) -> bool:
        """Whether counting its rows means packing all the data."""
        return any(op.counting_packs_all for op in self.inputs)

    @property
    def maps_rows(self) -> bool:
        """It gives one row for each row, so its rows can be counted and found without running it."""
        return self.changes_rows and not self.drops_rows and not self.joins_rows

    # Its work.

    @abstractmethod
    def work(self, context: ReadContext, share: Share = ()) -> Work:
        """What one consumer is to read. The shares of a layout hold every row once."""

    def work_by_rows(self, context: ReadContext) -> Work:
        """All its work, for `even=`, which must count it and cut it at rows."""
        return self.work(context)

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        """As `work`, under `repeat(None)`."""
        whole = self.work(context)
        later = Passes(whole, 1, None, level=self.level)
        return deal(self.pipeline(context), (*whole, later), share)

    def pipeline(self, context: ReadContext) -> Pipeline:
        """What reads, counts and measures its work."""
        return Pipeline.of(self, context)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        """The number of rows, or `limit` if there are more."""
        op = without_shuffles(self)
        return op.pipeline(context).count(op.work(context), limit)

    def with_blocks(self, part: Part) -> Op | None:
        """For a split by blocks: this operation on only some blocks of its files, if that selects just their rows."""
        return None


class Origin(Op):
    """An operation whose rows have positions of their own."""

    starts_a_pipeline = True

    @abstractmethod
    def space(self, context: ReadContext) -> Space: ...

    def size_estimate(self, pipeline: Pipeline) -> SizeEstimate:
        return pipeline.space.size_estimate()

    def holding(self, pipeline: Pipeline) -> Holding:
        return pipeline.space.holding()

    def row_bytes(self, pipeline: Pipeline) -> float:
        return pipeline.size_estimate().row_bytes

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        pipeline = self.pipeline(context)
        end = pipeline.space.end
        return deal(pipeline, (Stretches(((0, end),)),), share) if end else ()


@dataclass(frozen=True, eq=False)
class Step(Op):
    """An operation on one parent. Unless it says otherwise, its rows have the parent's columns."""

    parent: Op

    @property
    def inputs(self) -> tuple[Op, ...]:
        return (self.parent,)

    @cached_property
    def features(self) -> Features | None:
        return self.parent.features

    @cached_property
    def hints(self) -> Features:
        return self.features or self.parent.hints

    @cached_property
    def num_shards(self) -> int:
        return self.parent.num_shards

    @cached_property
    def level(self) -> int:
        return self.parent.level + self.changes_rows

    @property
    def runs_in_lanes(self) -> bool:
        """After `split_by_node(lanes=…)` it acts inside each lane, so that its result doesn't depend on the layout."""
        return not self.depends_on_order

    def on(self, parent: Op) -> Self:
        """The same step on other rows."""
        return replace(self, parent=parent)

    def with_blocks(self, part: Part) -> Op | None:
        base, steps = unstacked(self, lambda step: step.passes_splits)
        blocks = None if base is self else base.with_blocks(part)
        return blocks and stacked(blocks, steps)


@dataclass(frozen=True, eq=False)
class RowStep(Step):
    """A step that changes rows. Its work is its parent's, and its `stage` is applied to the rows of that."""

    changes_rows = acts_on_single_rows = passes_splits = True
    lets_shuffles_through = True  # whether its rows are the same, in whatever order it is given its parent's

    @abstractmethod
    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        """This step over its parent's rows. `is_endless` says that those have no end."""

    def parent_context(self, context: ReadContext) -> ReadContext:
        return context

    def row_bytes(self, parents: float) -> float:
        """About what one of its rows takes in memory."""
        return parents

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        return unstacked(self.parent, is_plain_step)[0].work(context, share)

    def work_by_rows(self, context: ReadContext) -> Work:
        return unstacked(self, is_plain_step)[0].work_by_rows(context) if is_plain_step(self) else self.work(context)

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        base = unstacked(self, is_plain_step)[0]
        if base is self or not repeats_inside(base):
            return super().endless_work(context, share)
        return base.endless_work(context, share)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        base = unstacked(self, lambda op: op.maps_rows)[0]
        return super().count(context, limit) if base is self else base.count(context, limit)


def is_plain_step(op: Op) -> bool:
    return op.acts_on_single_rows and op.changes_rows


def shuffle_runs_beneath(op: Op) -> bool:
    """Whether a shuffle that is written after this step can go before it."""
    return isinstance(op, RowStep) and op.lets_shuffles_through and not op.depends_on_order


def repeats_inside(op: Op) -> bool:
    """Whether `repeat(None)` above it must repeat what lies beneath it.

    Begun anew for each pass over a small share, a blend would lose its weights, and pack would lose tokens.
    """
    return any(step.goes_on_across_passes for step in trunk(op)) or op.per_rank


def without_shuffles(op: Op) -> Op:
    """For a reader to whom order is nothing: without the shuffles that decide no row."""
    base, steps = unstacked(op, lambda step: step.acts_on_single_rows or step.only_reorders)
    kept = [step for step in steps if not step.only_reorders]
    if len(kept) == len(steps):
        return op
    for step in kept:
        base = step.variant(parent=base, is_shuffled=base.is_shuffled)
    return base


def trunk(op: Op) -> list[Op]:
    """The nearest source or combination beneath `op`, and then every step up to `op`."""
    base, steps = unstacked(op, lambda step: isinstance(step, Step))
    return [base, *steps]


def unstacked(op: Op, belongs: Callable[[Op], bool]) -> tuple[Op, list[Step]]:
    """The topmost operation for which `belongs` is false, and the steps above it, lowest first.

    It is a loop, since a chain may have thousands of steps.
    """
    steps = []
    while isinstance(op, Step) and belongs(op):
        steps.append(op)
        op = op.parent
    return op, steps[::-1]


def stacked(op: Op, steps: Iterable[Step]) -> Op:
    """The same steps on other rows."""
    for step in steps:
        op = step.on(op)
    return op


def has_a_steady_order(op: Op) -> bool:
    """If not, rows that are joined above it must be split first, or one would be in two splits, or follow a seed."""
    return not any(one.is_shuffled or one.repeats_rows for one in op.walk())


def stated(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that count. An option that a later release adds is absent from older states in the same way."""
    absent: tuple[Any, ...] = (None, (), [], {}, "")
    return {key: value for key, value in settings.items() if value is not False and value not in absent}
