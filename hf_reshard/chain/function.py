"""Calling users' functions, as `map` and `filter` do."""

import asyncio
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from hf_reshard.chain.op import Op, RowStep, repeats_inside
from hf_reshard.chain.selections import numbered_work
from hf_reshard.clock import timed
from hf_reshard.formats.problems import Caught
from hf_reshard.rows import DictRows
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.seeds import derive
from hf_reshard.stages.chunk import Chunk, Mark, joined
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.merge import MergeMark
from hf_reshard.stages.sequence import CountMark
from hf_reshard.stages.source import SourceMark
from hf_reshard.stages.stage import beneath
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Share


@lru_cache(maxsize=1)
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop a process, in its own thread: clients stay bound to it, and a notebook's own loop isn't disturbed."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@dataclass(frozen=True, eq=False)
class Call:
    """A function, and how it is to be called."""

    function: Callable[..., Any]
    formatter: RowFormatter
    with_indices: bool = False
    input_columns: tuple[str, ...] | None = None
    batch_size: int | None = None  # None for one row at a time
    kwargs: dict[str, Any] = field(default_factory=dict)
    kwargs_identity: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        # Taken now, since the function may change what it is given.
        found = {key: _identity(value) for key, value in sorted(self.kwargs.items())}
        object.__setattr__(self, "kwargs_identity", {key: value for key, value in found.items() if value is not None})

    @property
    def waits(self) -> bool:
        """Whether it is an `async` function."""
        return inspect.iscoroutinefunction(self.function)

    @property
    def by_handfuls(self) -> bool:
        """Whether rows reach it as a handful of dicts at a time. Tables need none, and awaited calls want many."""
        return not self.formatter.is_table and not self.waits

    def settings(self) -> dict[str, Any]:
        named = {"with_indices": self.with_indices, "input_columns": self.input_columns, "batch_size": self.batch_size}
        return {**named, "fn_kwargs": self.kwargs_identity}

    def on_rows(self, chunk: Chunk, inputs: Iterable[Any]) -> list[Any]:
        """What the function returns for `inputs`, which are the chunk's rows as `formatter` shows them."""
        first = index_of(chunk, 0) if self.with_indices else 0
        return self._results(inputs, range(first, first + len(chunk)))

    def on_batch(self, chunk: Chunk, batch: Any) -> Any:
        """What the function returns for `batch`, which is the chunk as `formatter` shows it."""
        # After a resume on another layout, a batch may join rows from several consumers.
        indices = [index_of(chunk, row) for row in range(len(chunk))] if self.with_indices else []
        return self._results([batch], [indices])[0]

    @cached_property
    def _name(self) -> str:
        """For `progress()`."""
        function = getattr(self.function, "func", self.function)
        name = getattr(function, "__name__", type(function).__name__)
        if name == "<lambda>":
            return f"lambda at {os.path.basename(function.__code__.co_filename)}:{function.__code__.co_firstlineno}"
        return f"{name}()"

    def _results(self, inputs: Iterable[Any], indices: Any) -> list[Any]:
        with timed(self._name):
            return self._call(inputs, indices)

    def _call(self, inputs: Iterable[Any], indices: Any) -> list[Any]:
        function, columns, kwargs = self.function, self.input_columns, self.kwargs
        if columns is None and not self.with_indices and not kwargs:
            results = [function(item) for item in inputs]  # map() would take a StopIteration for the end of the rows
        else:
            results = []
            for item, index in zip(inputs, indices, strict=True):
                arguments = [item] if columns is None else [item[name] for name in columns]
                if self.with_indices:
                    arguments.append(index)
                results.append(function(*arguments, **kwargs))
        if not self.waits:
            return results

        async def together() -> list[Any]:
            return await asyncio.gather(*results)

        return asyncio.run_coroutine_threadsafe(together(), _event_loop(os.getpid())).result()


def index_of(chunk: Chunk, row: int) -> int:
    """For a step whose work is `numbered_work`."""
    mark = beneath(chunk.after(row), CountMark)
    assert mark and mark.row_index is not None
    return mark.row_index


def _identity(value: Any) -> Any:
    """A number as it is. Text and containers by a hash, since they may hold a key. None for any other object."""
    if isinstance(value, int | float):
        return value
    plain = _plain(value)
    return None if plain is None else f"#{derive(plain):016x}"


def _plain(value: Any) -> Any:
    """What is the same in every process."""
    if isinstance(value, dict):
        return sorted(([str(_plain(key)), _plain(item)] for key, item in value.items()), key=repr)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | float) else None


def place_of(mark: Mark) -> object:
    """Names the row at a mark, in the same way if the reading begins again."""
    merge = beneath(mark, MergeMark)
    if merge:
        return merge.numbers[merge.last], place_of(merge.marks[merge.last])
    origin = beneath(mark, SourceMark)
    return origin and origin.position


def past_caught_errors(change: Callable[[Chunk], Chunk], caught: Caught) -> Callable[[Chunk], Chunk]:
    """`change`, leaving out the rows whose errors the caller of a loader has caught."""

    def of_row(row: Chunk) -> Chunk:
        try:
            return change(row)
        except Exception as error:
            if not caught.covers(error, place_of(row.end)):
                raise
            return Chunk(DictRows([]), row.after)

    def tolerant(chunk: Chunk) -> Chunk:
        rows = [of_row(chunk.part(number, number + 1)) for number in range(len(chunk))]
        return joined([row for row in rows if len(row)] or rows[:1])

    return tolerant if caught else change


@dataclass(frozen=True, eq=False)
class Calling(RowStep):
    """A step that runs a user's function. With indices, it needs its parent's rows numbered."""

    call: Call

    def settings(self) -> dict[str, Any]:
        return self.call.settings()

    @property
    def depends_on_order(self) -> bool:  # type: ignore[override]
        return self.call.with_indices

    @property
    def acts_on_single_rows(self) -> bool:  # type: ignore[override]
        return not self.depends_on_order and not self.joins_rows

    def parent_context(self, context: ReadContext) -> ReadContext:
        return context.but(arrow=self.call.formatter.is_table)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        return numbered_work(self, context, share) if self.call.with_indices else super().work(context, share)

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        is_one_batch = self.call.batch_size == sys.maxsize  # of all rows, which must therefore have an end
        if self.joins_rows and not self.call.with_indices and not is_one_batch and repeats_inside(self.parent):
            return self.parent.endless_work(context, share)
        return Op.endless_work(self, context, share) if is_one_batch else super().endless_work(context, share)

    def scan(self, consumers: int) -> str | None:
        return "counts all rows, to number them" if self.call.with_indices and consumers > 1 else None

    @property
    def passes_splits(self) -> bool:  # type: ignore[override]
        return not self.call.with_indices
