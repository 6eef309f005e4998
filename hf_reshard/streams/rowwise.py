"""Streams that change or drop each row by itself, and so keep their parent's cursors."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from hf_reshard.rows import DictRows, Edit, handfuls
from hf_reshard.streams.base import Stream, SubStream
from hf_reshard.streams.chunk import Chunk, Cursor, Span


class Stage:
    """What one step does to the chunks of one reading. This one turns each chunk into another, with `change`."""

    is_consecutive = True  # whether each chunk follows the last in the stream

    def __init__(self, change: Callable[[Chunk], Chunk]) -> None:
        self.change = change

    def push(self, chunk: Chunk) -> Iterable[Chunk]:
        """The chunks that follow from one more. They may be empty."""
        return [self.change(chunk)]

    def finish(self) -> Iterable[Chunk]:
        """What it still holds when the reading ends."""
        return ()


class PacedStage(Stage):
    """Cuts chunks to about 20 ms of downstream work, so that a slow function runs little ahead of what is consumed."""

    def __init__(self, change: Callable[[Chunk], Chunk], decode: bool, limit: int = 1024) -> None:
        """With `decode`, `change` gets dicts, a handful at most, and the rows before a bad one before it raises."""
        super().__init__(change)
        self.decode, self.limit = decode, limit
        self._size = 1

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        start, count = 0, len(chunk)
        most = min(max(chunk.data.handful, 32), self.limit) if self.decode else self.limit
        rows = chunk.data.dicts() if self.decode else None
        while start < count:
            stop, started = min(start + min(self._size, most), count), time.perf_counter()
            if rows is None:
                yield self.change(chunk.part(start, stop))
            else:
                for some in handfuls(islice(rows, stop - start), stop - start):
                    yield self.change(Chunk(DictRows(some), chunk.afters_from(start)))
            quick = time.perf_counter() - started < 0.02
            start, self._size = stop, min(self._size * 2, most) if quick else max(self._size // 2, 1)


class Rowwise(SubStream):
    """One over another merges with it, so that hundreds of steps run in one loop rather than hundreds of frames."""

    def __init__(self, parent: Stream, new_stage: Callable[[], Stage], drops: bool = False) -> None:
        """`new_stage` is called for each reading. `drops` says that the stage leaves rows out."""
        super().__init__(parent)
        self._new_stages: list[Callable[[], Stage]] = [new_stage]
        self._counter: Stream | None = parent  # the lowest stream with as many rows; None if that is this one
        if isinstance(parent, Rowwise):
            self.parent, self._new_stages = parent.parent, [*parent._new_stages, new_stage]
            self._counter = parent._counter or parent
        if drops:
            self._counter, self.countable, self.seekable = None, False, False

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return _through([new() for new in self._new_stages], self.parent.read(a, b))

    def gather(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        stages = [new() for new in self._new_stages]
        for stage in stages:
            stage.is_consecutive = False
        return _through(stages, self.parent.gather(spans))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        return self._counter.advance(a, b, limit) if self._counter else Stream.advance(self, a, b, limit)

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        return self._counter.remember(f"{key}-{self.span}", compute) if self._counter else compute()


def _through(stages: list[Stage], chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each chunk goes through all stages before the next is read. Then each stage in turn gives what it still holds."""
    for first in range(len(stages) + 1):
        waiting = [iter(stages[first - 1].finish() if first else chunks)]  # waiting[n] goes to stage `first + n`
        while waiting:
            chunk = next(waiting[-1], None)
            stage = first + len(waiting) - 1
            if chunk is None:
                waiting.pop()
            elif len(chunk) and stage == len(stages):
                yield chunk
            elif len(chunk):
                waiting.append(iter(stages[stage].push(chunk)))
            del chunk  # it may be a shuffle window, which must go before the next one fills


def edited(stream: Stream, edit: Edit) -> Stream:
    """`stream` with a change to its columns, which is made when the rows are decoded."""
    return Rowwise(stream, partial(Stage, lambda chunk: Chunk(chunk.data.edited(edit), chunk.after)))
