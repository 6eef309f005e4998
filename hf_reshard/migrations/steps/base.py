"""What every earlier step is, and what it is told as it is opened."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

from hf_reshard.chain.op import Op
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.migrations.positions import BLEND_VERSION
from hf_reshard.migrations.streams.base import Stream
from hf_reshard.migrations.streams.blend import Blended
from hf_reshard.migrations.streams.numbered import Locator, Numbered
from hf_reshard.migrations.streams.shuffle import Request
from hf_reshard.seeds import derive
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.shares import Rank, Share, Turn, share

ALL_ROWS = 2**62  # as the `hi` of `open_rows`: to the end
Scatterer = Callable[[Stream, Share], Stream]  # gives a share of a stream's permuted shards
_AGREED_PASSES = 4


@dataclass
class Conversion:
    """What is shared while the states of one job are converted."""

    today: ReadContext
    has_all_states: bool
    # The consumer whose work is being found:
    node: Rank = Rank()
    workers: Share = ()
    keeps_lanes: bool = True  # whether it has whole lanes
    blends: dict[Blended, Counter[str]] = field(default_factory=dict)  # at the chain's start, with the rows given
    # What has been found:
    computed: dict[Any, Any] = field(default_factory=dict)
    first_passes: dict[tuple[str, int], int] = field(default_factory=dict)

    def first_pass(self, place: tuple[str, int], unbegun: int) -> int:
        """Of endless rows: the first pass that no consumer has begun. One that is alone takes a round number."""
        if not self.has_all_states:
            return -(-max(unbegun, 1) // _AGREED_PASSES) * _AGREED_PASSES
        self.first_passes[place] = max(self.first_passes.get(place, 0), unbegun)
        return self.first_passes[place]


@dataclass(frozen=True)
class Context:
    conversion: Conversion
    saved: Mapping[str, Any]  # what the states hold of earlier scans
    # These decide which rows come, and in which order.
    epoch: int = 0
    node: Rank = Rank()
    shuffle_seed: int | None = None  # on its way from a shuffle's window to where its shards are permuted
    sources: int = 1  # how many sources of a blend share this consumer
    lanes: dict[int, int] | None = None  # how many rows each lane gave before it was resumed
    turn: Turn = Turn()  # for `open_rows`, which is told no share
    lap: int = 0  # the number of the pass, beneath a repeat
    endless: bool = False  # on its way to a step that `repeats_inside`
    blend_version: int = BLEND_VERSION
    where: str = ""  # the way through combinations to this step, as the keys of `saved` have it
    # These are for today's work.
    path: str = ""  # the same way, by today's numbers
    shards: Share = ()  # of the `shard` steps above

    def but(self, **changes: Any) -> Context:
        return replace(self, **changes)

    @property
    def today(self) -> ReadContext:
        return self.conversion.today.but(where=self.path, node=self.node)

    def for_pass(self, number: int) -> Context:
        """A later pass is shuffled as another epoch would be."""
        if not number:
            return self
        return self.but(epoch=derive(self.epoch, number), shuffle_seed=self.seed_for(number), lap=number)

    def seed_for(self, number: int) -> int | None:
        return None if self.shuffle_seed is None else derive(self.shuffle_seed, number)

    def kept(self, key: str, compute: Callable[[], Any]) -> Any:
        computed = self.conversion.computed
        if key not in self.saved and key not in computed:
            computed[key] = compute()
        return self.saved[key] if key in self.saved else computed[key]


class Address(NamedTuple):
    """Where in a chain a step is, and what else its rows depend on."""

    depth: int
    shuffled: bool
    per_rank: bool
    any_order: bool = False  # whether its shuffles were dropped

    def kept(self, context: Context, name: str, compute: Callable[[], Any]) -> Any:
        """A result about its rows, which the state may hold."""
        order = repr((context.epoch, self.any_order, None) if self.shuffled else None)
        key = derive(context.where, self.depth, order, context.node if self.per_rank else None, name)
        return context.kept(f"{key:x}", compute)


@dataclass(eq=False)
class Node:
    live: Op  # today's step, or the nearest that has the same rows

    acts_on_single_rows = False
    drops_rows = False
    joins_rows = False
    depends_on_order = False
    only_reorders = False
    needs_an_end = False  # it takes all its parent's rows together
    deals_its_rows = False  # its own `open_rows` gives rows by number
    lets_shuffles_through = False  # a shuffle above it permutes shards beneath it
    splits_by_node = False

    def __post_init__(self) -> None:
        self.depth = 0  # how many of the user's steps lie between it and the nearest source or combination
        self.shuffle: Request | None = next((op.shuffle for op in self.inputs if op.shuffle), None)
        self.per_rank: bool = any(op.per_rank for op in self.inputs)
        self.endless: bool = any(op.endless for op in self.inputs)

    @property
    def name(self) -> str:
        return self.live.name

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.live.settings().items() if name != "depth"}

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        """For the planner, which changes how inputs are read but never what they hold."""
        return self

    def variant(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    @property
    def maps_rows(self) -> bool:
        return self.acts_on_single_rows and not self.drops_rows

    @property
    def numbers_follow_epoch(self) -> bool:
        """Whether `open_rows` gives other rows in each epoch."""
        return self.shuffle is not None

    @property
    def address(self) -> Address:
        return Address(self.depth, self.shuffle is not None, self.per_rank)

    def pipeline(self, context: Context) -> Pipeline:
        return self.live.pipeline(context.today)

    def open(self, context: Context, share: Share) -> Stream:
        """One consumer's rows."""
        raise NotImplementedError

    def open_scattered(self, context: Context, share: Share, seed: int, scatter: Scatterer) -> Stream:
        """As `open`, where a shuffle above can get no further down."""
        return scatter(self.open(context, ()), share)

    def open_rows(self, context: Context, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        """The rows numbered `lo` to `hi`, of at most `limit`. Of shuffled rows, `pick` says which numbering to use."""
        return Numbered(self.open(context, ()), self.live.level, self.locator(context, limit), lo, hi)

    def open_wrapping(self, context: Context, lo: int, hi: int, total: int) -> Stream | None:
        """As `open_rows`, with numbers that start again after `total`; None to leave that to `open_rows`."""
        return None

    def repeats_inside(self, context: Context, alone: bool) -> bool:
        """Whether `repeat(None)` above it opens it once, with `context.endless`, rather than once for each pass."""
        return False

    def turn(self, context: Context, levels: Share) -> Turn:
        return Turn.of((share(context.node[:2]) if self.per_rank else ()) + levels)

    def count(self, context: Context, limit: int | None = None) -> int:
        known = self.derived_count(context, limit)
        return self.locator(context, limit).total() if known is None else known

    def derived_count(self, context: Context, limit: int | None) -> int | None:
        """As `count`, if that follows from its inputs' counts."""
        return None

    def locator(self, context: Context, limit: int | None) -> Locator:
        place = self, context.where, context.epoch, context.node if self.per_rank else None
        found = context.conversion.computed.setdefault(place, [])
        return Locator(lambda: self.open(context, ()), limit, partial(self.address.kept, context), found)

    def for_any_order(self) -> Node:
        """The same rows, for a reader that mixes them."""
        return self

    def for_quota(self, rows: int) -> Node:
        """What a sized blend reads that takes `rows` of its rows."""
        return self


@dataclass(eq=False)
class Step(Node):
    parent: Node

    is_numbered = True  # False for a step that the user didn't ask for as one

    def __post_init__(self) -> None:
        super().__post_init__()
        self.depth = self.parent.depth + self.is_numbered

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.parent,)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self.variant(parent=inputs[0])

    def on(self, parent: Node) -> Self:
        """The same step on other rows."""
        return replace(self, parent=parent)


def trunk(op: Node) -> list[Node]:
    """The nearest source or combination beneath `op`, and then every step up to `op`."""
    found = [op]
    while isinstance(op, Step):
        op = op.parent
        found.append(op)
    return found[::-1]
