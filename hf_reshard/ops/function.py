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

from hf_reshard.ops.base import Op, Run, Step, reordered
from hf_reshard.ops.columns_read import columns_read
from hf_reshard.ops.streams.base import Stream
from hf_reshard.ops.streams.chunk import Chunk
from hf_reshard.ops.streams.numbered import Numbered
from hf_reshard.ops.streams.weave import Scatter
from hf_reshard.ops.view import View
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share


@lru_cache(maxsize=1)
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop a process, in its own thread: clients stay bound to it, and a notebook's own loop isn't disturbed."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[..., Any]
    view: View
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
        return not self.view.is_table and not self.waits

    @cached_property
    def columns(self) -> tuple[str, ...] | None:
        """The only columns that the function looks at, if they are known."""
        return self.input_columns or columns_read(self.function)

    def arguments(self) -> list[str]:
        named = {"with_indices": self.with_indices, "input_columns": self.input_columns, "batch_size": self.batch_size}
        simple = {k: v for k, v in sorted(self.kwargs.items()) if isinstance(v, int | float | bool)}
        return [f"{name}={value!r}" for name, value in {**named, "fn_kwargs": simple}.items() if value]

    def on_rows(self, chunk: Chunk, inputs: Iterable[Any]) -> list[Any]:
        """What the function returns for `inputs`, which are the chunk's rows as `view` shows them."""
        first = self._first_index(chunk)
        return self._results(inputs, range(first, first + len(chunk)))

    def on_batch(self, chunk: Chunk) -> tuple[Any, Any]:
        first, batch = self._first_index(chunk), self.view.batch(chunk.data)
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

    @abstractmethod
    def wrap(self, stream: Stream, run: Run) -> Stream: ...

    def inner(self, run: Run) -> Run:
        return run.but(arrow=self.call.view.is_table)

    def open(self, run: Run, share: Share) -> Stream:
        if not self.call.with_indices:
            return self.wrap(self.parent.open(self.inner(run), share), run)

        def numbered(first: Run) -> Stream:
            first = self.inner(first)
            return self.wrap(Numbered(self.parent.open(first, ()), self.parent.ruler(first, None)), run)

        return reordered(self.parent, run, share, numbered)

    @property
    def loose_shuffle(self) -> Scatter | None:
        return self.shuffle if self.call.with_indices else self.parent.loose_shuffle

    def scan(self, consumers: int) -> str | None:
        return "counts all rows, to number them" if self.call.with_indices and consumers > 1 else None

    def with_blocks(self, part: Part) -> Op | None:
        return None if self.call.with_indices else self.blocks_beneath(part)
