"""Calling users' functions, as `map` and `filter` do."""

import asyncio
import inspect
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from hf_reshard.ops.base import Op, Step, reordered
from hf_reshard.ops.columns_read import columns_read
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.shuffle.shards import ShuffleRequest
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share
from hf_reshard.runtime.formatter import RowFormatter
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Chunk
from hf_reshard.streams.numbered import Numbered


@lru_cache(maxsize=1)
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop a process, in its own thread: clients stay bound to it, and a notebook's own loop isn't disturbed."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[..., Any]
    formatter: RowFormatter
    with_indices: bool = False
    input_columns: tuple[str, ...] | None = None
    batch_size: int | None = None  # None for one row at a time
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def waits(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @property
    def by_handfuls(self) -> bool:
        """Whether rows reach it as a handful of dicts at a time. Tables need none, and awaited calls want many."""
        return not self.formatter.is_table and not self.waits

    @cached_property
    def columns(self) -> tuple[str, ...] | None:
        """The only columns that the function looks at, if they are known."""
        return self.input_columns or columns_read(self.function)

    def arguments(self) -> list[str]:
        named = {"with_indices": self.with_indices, "input_columns": self.input_columns, "batch_size": self.batch_size}
        simple = {k: v for k, v in sorted(self.kwargs.items()) if isinstance(v, int | float | bool)}
        return [f"{name}={value!r}" for name, value in {**named, "fn_kwargs": simple}.items() if value]

    def on_rows(self, chunk: Chunk, inputs: Iterable[Any]) -> list[Any]:
        """What the function returns for `inputs`, which are the chunk's rows as `formatter` shows them."""
        first = self._first_index(chunk)
        return self._results(inputs, range(first, first + len(chunk)))

    def on_batch(self, chunk: Chunk) -> tuple[Any, Any]:
        first, batch = self._first_index(chunk), self.formatter.batch(chunk.data)
        return batch, self._results([batch], [list(range(first, first + len(chunk)))])[0]

    def _first_index(self, chunk: Chunk) -> int:
        """Rows come from a `Numbered` stream when indices are wanted."""
        return chunk.after(0)[0] - 1 if self.with_indices else 0

    def _results(self, inputs: Iterable[Any], indices: Any) -> list[Any]:
        function, columns, kwargs = self.function, self.input_columns, self.kwargs
        if columns is None and not self.with_indices and not kwargs:
            results = [function(item) for item in inputs]  # map() would take a StopIteration for the end of the rows
        else:
            results = [
                function(
                    *([item] if columns is None else [item[c] for c in columns]),
                    *[index][: self.with_indices],
                    **kwargs,
                )
                for item, index in zip(inputs, indices, strict=True)
            ]
        if not self.waits:
            return results

        async def together() -> list[Any]:
            return await asyncio.gather(*results)

        return asyncio.run_coroutine_threadsafe(together(), _event_loop(os.getpid())).result()


@dataclass(frozen=True, eq=False)
class Calling(Step):
    """A step that runs a user's function."""

    call: Call

    @property
    def depends_on_order(self) -> bool:
        return self.call.with_indices

    @property
    def acts_on_single_rows(self) -> bool:
        return not self.depends_on_order and not self.joins_rows

    @abstractmethod
    def wrap(self, stream: Stream, context: ReadContext) -> Stream: ...

    def inner(self, context: ReadContext) -> ReadContext:
        return context.but(arrow=self.call.formatter.is_table)

    def open(self, context: ReadContext, share: Share) -> Stream:
        if not self.call.with_indices:
            return self.wrap(self.parent.open(self.inner(context), share), context)

        def numbered(first: ReadContext) -> Stream:
            first = self.inner(first)
            return self.wrap(Numbered(self.parent.open(first, ()), self.parent.locator(first, None)), context)

        return reordered(self.parent, context, share, numbered)

    @property
    def loose_shuffle(self) -> ShuffleRequest | None:
        return self.shuffle if self.call.with_indices else self.parent.loose_shuffle

    def scan(self, consumers: int) -> str | None:
        return "counts all rows, to number them" if self.call.with_indices and consumers > 1 else None

    def with_blocks(self, part: Part) -> Op | None:
        return None if self.call.with_indices else self.blocks_beneath(part)
