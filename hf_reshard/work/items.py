"""The kinds of item. Work is a tuple of them, and is read from its first to its last.

Most work is one item: some `Stretches` of the files, or some boxes of a shuffle (`Shuffled`). A blend has a `Mix` of
such work. The other kinds wrap work, to repeat it, count it, or say that its first rows are gone.

Items hold no row and no function, so they can be saved. `chain/pipeline.py` reads them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hf_reshard.formats.base import Interval
from hf_reshard.work.boxes import Boxes
from hf_reshard.work.shares import Share, Turn


@dataclass(frozen=True, kw_only=True)
class Item:
    level: int = 0  # how many of the chain's steps on rows it includes; the others are still to be applied to it
    lap: int = 0  # the pass over the data that it belongs to. Each pass is dealt by itself, so they end in order.


Work = tuple[Item, ...]


# Rows of a source.


@dataclass(frozen=True)
class Stretches(Item):
    """The rows that start in some intervals of positions, in the order of the files."""

    intervals: tuple[Interval, ...]

    def within(self, start: int, stop: int) -> Work:
        """What it holds between two positions."""
        clipped = ((max(lo, start), min(hi, stop)) for lo, hi in self.intervals)
        intervals = tuple((lo, hi) for lo, hi in clipped if lo < hi)
        return (replace(self, intervals=intervals),) if intervals else ()


@dataclass(frozen=True)
class Grid:
    """How rows are cut in units and permuted. The rows are either all that lie in `intervals`, or a `selection`."""

    seed: int
    units: int
    intervals: tuple[Interval, ...] = ()
    selection: Shuffled | None = None  # boxes of another grid, whose units and slices are kept
    rows_of: Work = ()  # if given, positions are the numbers of this work's rows, and not places in files


@dataclass(frozen=True)
class Shuffled(Item):
    """Boxes of a grid. `pool` and `last_pool` are each read as one pool, before and after the other `boxes`."""

    grid: Grid
    pool: Boxes = ()
    boxes: Boxes = ()
    last_pool: Boxes = ()
    # What the user asked for, if anything:
    buffer_size: int | None = None
    open_units: int | None = None
    # What `next_pool` is called with. Dealing clears them, and a reading that finds none chooses its own.
    places: int | None = None
    pool_slices: int | None = None

    @property
    def all_boxes(self) -> Boxes:
        return self.pool + self.boxes + self.last_pool

    def with_boxes(self, boxes: Boxes) -> Shuffled:
        """To be read in any pools."""
        return replace(self, pool=(), boxes=boxes, last_pool=(), places=None, pool_slices=None)


# Rows of several sources.


class Supply(NamedTuple):
    """One source in a `Mix`, or one lane."""

    number: int
    work: Work
    again: Work = ()  # what it goes on with, while other sources finish their first pass
    taken: int = 0  # rows, since the weights last changed
    is_dry: bool = False  # whether it has been asked for a row that it lacked


@dataclass(frozen=True)
class Mix(Item):
    """Sources that take turns by their weights. `until` says when that ends:

    "first"     when one is asked for a row that it lacks
    "lapped"    when each has given its `work`
    "drained"   when all that have a weight have ended
    "all"       when all have ended
    "zipped"    the same, for datasets side by side, which don't take turns
    """

    sources: tuple[Supply, ...]
    until: str
    row: int = 0  # how many rows the whole blend had given when this was dealt
    turn: Turn = Turn()  # which of the consumers it was dealt to
    given: int = 0  # rows, since then
    stage: int | None = None  # of the schedule; None for the one that `row` lies in
    weights: tuple[float, ...] = ()  # if given, they hold in place of the blend's weights and schedule
    schedule: tuple[tuple[int, tuple[float, ...]], ...] = ()  # that follows those `weights`
    ramp: bool = False  # of that schedule
    looks_ahead: bool = False  # whether "first" ends right after a source's last row


@dataclass(frozen=True)
class Lanes(Item):
    """Some of a job's `count` lanes, which give a batch each in turn."""

    sources: tuple[Supply, ...]
    count: int
    batch_size: int


# Wrapped work.


@dataclass(frozen=True)
class Wrapper(Item):
    work: Work


@dataclass(frozen=True)
class Inside(Wrapper):
    """Work of one of the datasets in a concatenation."""

    source: int


@dataclass(frozen=True)
class Passes(Wrapper):
    """A consumer's `share` of passes `first` to `stop` over the work. Shuffled work is shuffled anew for each."""

    first: int
    stop: int | None  # None for no end
    share: Share = ()
    rows: int | None = None  # in a pass, if shares are exact numbers of rows
    then_shuffled: tuple[Any, ...] = ()  # the seed, buffer_size and open_units of a shuffle that stays within the share


@dataclass(frozen=True)
class Limited(Wrapper):
    """Work that ends after `rows` rows. The three kinds differ in how they are dealt."""

    rows: int | None
    is_take: bool = False  # whether the user set this limit, which then holds even if a blend beneath it changes


@dataclass(frozen=True)
class Counted(Limited):
    """It is cut between the rows of one unbroken reading, so it has the same rows in the same order in any layout."""

    is_exact: bool = False  # whether it is known to have that many
    first_index: int | None = None  # of its first row, for a step that is given indices


@dataclass(frozen=True)
class Even(Limited):
    """Consumers get exact numbers of its rows, from every pass and source."""


@dataclass(frozen=True)
class Quota(Limited):
    """Endless work, of which consumers read exact numbers of rows. Which rows those are depends on the layout."""


@dataclass(frozen=True)
class Buffered(Wrapper):
    """Its rows are permuted `rows` at a time. It is for rows that a step has made, and that so have no position."""

    seed: int
    rows: int
    buffers: int = 0  # that have been given


@dataclass(frozen=True)
class ByLength(Wrapper):
    """One window of a loader's rows, sorted into batches of like length. It is only ever inside an `Excerpt`."""

    column: str
    rows: int | None  # the most in a batch
    max_tokens: int | None
    seed: int

    @staticmethod
    def of(column: str | None, rows: int | None, max_tokens: int | None) -> ByLength | None:
        """How a loader sorts, if it does."""
        return ByLength((), column, rows, max_tokens, 0) if column else None


@dataclass(frozen=True)
class Excerpt(Wrapper):
    """Rows `start` to `stop` of a group that was begun, such as a batched `map`'s, which has `made` rows."""

    start: int
    stop: int
    made: int
    unread: Work = ()  # if it made one row of each: the rows that those came from
    check: int = 0  # if the order of its rows follows from lengths: a hash of those


@dataclass(frozen=True)
class Earlier(Wrapper):
    """Inside an `Excerpt`: rows whose group was made before the step at this level was added to the chain."""


@dataclass(frozen=True)
class Trimmed(Wrapper):
    """Some tokens of one document, for `pack`."""

    start: int
    stop: int | None = None


@dataclass(frozen=True)
class Spare(Wrapper):
    """Rows of a blend that lie beyond its end. They are read only if the mix is changed."""


@dataclass(frozen=True)
class Padding(Wrapper):
    """As many of the work's first rows as make a `share` of it as long as that of any other rank."""

    share: Share


def in_lap(work: Work, lap: int) -> Work:
    return tuple(replace(item, lap=lap) for item in work)


def rows_and_spare(work: Work) -> tuple[Work, Work]:
    """The items that give rows, and those that are `Spare`."""
    spare = tuple(item for item in work if isinstance(item, Spare))
    return tuple(item for item in work if not isinstance(item, Spare)), spare


def with_sources(item: Any, change: Callable[[int, Work], Work], **fields: Any) -> Any:
    """A `Mix` or `Lanes` with `change(its number, its work)` for each source."""
    sources = tuple(
        one._replace(work=one.work and change(one.number, one.work), again=one.again and change(one.number, one.again))
        for one in item.sources
    )
    return replace(item, sources=sources, **fields)


def walk(work: Work, into_sources: bool = True) -> Iterator[Item]:
    """Every item at any depth. Without `into_sources`, none that is another dataset's: of a blend, say."""
    for item in work:
        yield item
        if isinstance(item, Lanes) or (isinstance(item, Mix) and into_sources):
            for source in item.sources:
                yield from walk(source.work + source.again, into_sources)
        elif isinstance(item, Wrapper) and (into_sources or not isinstance(item, Inside)):
            yield from walk(item.work, into_sources)


def is_shuffled(work: Work) -> bool:
    return any(isinstance(item, Shuffled | Buffered) for item in walk(work))


def is_endless(work: Work) -> bool:
    return any(map(_is_endless, work))


def _is_endless(item: Item) -> bool:
    if isinstance(item, Mix | Lanes):
        every = all if isinstance(item, Mix) and item.until == "first" else any
        return every(is_endless(source.work) for source in item.sources)
    if isinstance(item, Passes) and item.stop is None:
        return True
    is_bounded = isinstance(item, Spare) or (isinstance(item, Limited) and item.rows is not None)
    return isinstance(item, Wrapper) and not is_bounded and is_endless(item.work)
