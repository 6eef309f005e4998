"""Steps that change or drop each row by itself, and so keep the marks of the stage beneath."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from hf_reshard.rows import DictRows, Edit, handfuls
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.stage import PassingOn, Stage


class Change:
    """What one step does to the chunks of one reading. This one turns each chunk into another, with `change`."""

    def __init__(self, change: Callable[[Chunk], Chunk]) -> None:
        self.change = change

    def push(self, chunk: Chunk) -> Iterable[Chunk]:
        """The chunks that follow from one more. They may be empty."""
        return [self.change(chunk)]

    def finish(self) -> Iterable[Chunk]:
        """What it still holds when the reading ends."""
        return ()


class PacedChange(Change):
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
            stop = min(start + min(self._size, most), count)
            started = time.perf_counter()
            if rows is None:
                yield self.change(chunk.part(start, stop))
            else:
                for some in handfuls(islice(rows, stop - start), stop - start):
                    yield self.change(Chunk(DictRows(some), chunk.afters_from(start)))
            quick = time.perf_counter() - started < 0.02
            start = stop
            self._size = min(self._size * 2, most) if quick else max(self._size // 2, 1)


class Rowwise(PassingOn):
    """One over another merges with it, so that hundreds of steps run in one loop rather than hundreds of frames."""

    def __init__(self, parent: Stage, change: Change) -> None:
        super().__init__(parent.parent if isinstance(parent, Rowwise) else parent)
        self._changes: list[Change] = [*parent._changes, change] if isinstance(parent, Rowwise) else [change]

    def chunks(self) -> Iterator[Chunk]:
        return _through(self._changes, self.parent.chunks())


def _through(changes: list[Change], chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each chunk goes through all changes before the next is read. At the end each gives what it still holds."""
    for first in range(len(changes) + 1):
        waiting = [iter(changes[first - 1].finish() if first else chunks)]  # waiting[n] goes to change `first + n`
        while waiting:
            chunk = next(waiting[-1], None)
            change = first + len(waiting) - 1
            if chunk is None:
                waiting.pop()
            elif len(chunk) and change == len(changes):
                yield chunk
            elif len(chunk):
                waiting.append(iter(changes[change].push(chunk)))
            del chunk  # it may be a pool, which must go before the next one fills


def edited(parent: Stage, edit: Edit) -> Stage:
    """With a change to the columns, which is made when the rows are decoded."""
    return Rowwise(parent, Change(lambda chunk: Chunk(chunk.data.edited(edit), chunk.after)))
