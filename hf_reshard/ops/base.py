"""The shape that every operation has."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from datasets import Features

from hf_reshard.ops.context import Address, ReadContext
from hf_reshard.ops.traits import Traits
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Sharding, Share, Turn, share
from hf_reshard.rows import Types
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import shape_of
from hf_reshard.streams.base import Stream
from hf_reshard.streams.locator import RowLocator
from hf_reshard.streams.numbered import Numbered

if TYPE_CHECKING:
    from hf_reshard.ops.shuffle.shards import ShuffleRequest

# Cached properties that follow from those of an operation's inputs. They are computed as each operation is made, since
# asking first at the top of a long chain would recurse down all of it.
_INHERITED = (
    "features",
    "hints",
    "nested",
    "reads_json",
    "size",
    "num_shards",
    "depth",
    "shuffle",
    "per_rank",
    "ordered",
    "endless",
    "counting_packs_all",
)
ALL_ROWS = 2**62  # as the `hi` of `open_rows`: to the end


@dataclass(frozen=True, eq=False)
class Op(Traits, ABC):
    """An immutable description of rows. A chain of them is planned (see `planner/`), and then opened as a stream."""

    def __post_init__(self) -> None:
        for name in _INHERITED if self.inputs else ():
            getattr(self, name)

    # What it is.

    @property
    def name(self) -> str:
        """As the user calls it. With `settings`, it is what a saved state is checked against."""
        return type(self).__name__.lower()

    def settings(self) -> dict[str, Any]:
        """The arguments that decide which rows there are. One that is None, False or empty counts as absent."""
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name not in ("parent", "sources")}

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
    def depth(self) -> int:
        """How many steps lie between it and the nearest source or combination."""
        return 0

    @cached_property
    def shuffle(self) -> ShuffleRequest | None:
        """The nearest shuffle beneath: if there is one, order depends on the epoch."""
        return next((op.shuffle for op in self.inputs if op.shuffle), None)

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
    def numbers_follow_epoch(self) -> bool:
        """Whether `open_rows` gives other rows in each epoch, as it does if a shuffle feeds a step that joins rows."""
        return self.shuffle is not None

    # Reading it. Only `open` is needed; the others are for operations that know a better way than the one here.

    @abstractmethod
    def open(self, context: ReadContext, share: Share) -> Stream:
        """One consumer's rows. The shares of a layout hold every row once."""

    def open_scattered(
        self, context: ReadContext, share: Share, seed: int, scatter: Callable[[Stream, Share], Stream]
    ) -> Stream:
        """As `open`, where a shuffle above can get no further down. `scatter` gives a share of a stream's shards."""
        return scatter(self.open(context, ()), share)

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        """A share by row numbers, for `even=` and sized blends, which must give exactly so many rows.

        It holds the rows numbered `lo` to `hi`. No caller asks past row `limit`, so counting may stop there. Where
        rows are shuffled, `pick` says which numbering to use: callers that must not overlap pass the same one.
        From `limit` to `ALL_ROWS` are the rows that no such caller gets.
        """
        return Numbered(self.open(context, ()), self.locator(context, limit), lo, hi)

    def open_wrapping(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream | None:
        """As `open_rows`, with numbers that start again after `total`; None to leave that to `open_rows`."""
        return None

    def repeats_inside(self, context: ReadContext, alone: bool) -> bool:
        """Whether `repeat(None)` above it must open it once, with `context.endless`, rather than once for each pass.

        Begun anew for each pass over a small share, a blend would lose its weights, and pack would lose tokens.
        `alone` says that this consumer is the only one.
        """
        return False

    def turn(self, context: ReadContext, levels: Share) -> Turn:
        """The place, among all ranks' workers, of the consumer that opens it with the share `levels`."""
        return Turn.of((share(context.node[:2]) if self.per_rank else ()) + levels)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        """The number of rows, or `limit` if there are more."""
        known = self.derived_count(context, limit)
        return self.locator(context, limit).total() if known is None else known

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        """As `count`, if that follows from its inputs' counts."""
        return None

    @property
    def address(self) -> Address:
        """Its place in the chain, which names the results of its scans."""
        return Address(self.depth, self.shuffle is not None, self.per_rank)

    def locator(self, context: ReadContext, limit: int | None) -> RowLocator:
        """Finds its rows by number, up to `limit`. What that costs is shared by a rank's workers, and saved."""
        key = partial(self.address.key, context)
        return RowLocator(lambda: self.open(context.quietly(), ()), limit, context.scan_cache, key, context.scanned)

    def borrowed_locator(self, context: ReadContext, limit: int | None) -> RowLocator | None:
        """An input's locator, if it finds the same cursors. That spares a second scan."""
        return None

    # Rewriting it.

    def with_blocks(self, part: Part) -> Op | None:
        """For a split by blocks: this operation on only some blocks of its files, if that selects just their rows."""
        return None

    def for_any_order(self) -> Op:
        """The same rows, for a reader that will mix or only count them, if that allows a cheaper way."""
        return self

    def for_sample(self) -> Op:
        """The same rows, for a reader of a few small windows."""
        return self

    def for_quota(self, rows: int) -> Op | None:
        """What a sized blend that takes `rows` of its rows should read instead; None to read this operation.

        It is for packed rows, where finding one by its number would mean packing too much first.
        """
        return None

    def with_inputs(self, inputs: Sequence[Op]) -> Self:
        """For the planner, which changes how inputs are read but never what they hold."""
        return self

    def variant(self, **changes: Any) -> Self:
        """A copy that gives the same rows in another way, and so keeps all that is known about them."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other


def stated(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that count. An option that a later release adds is absent from older states in the same way."""
    absent: tuple[Any, ...] = (None, (), [], {}, "")
    return {key: value for key, value in settings.items() if value is not False and value not in absent}
