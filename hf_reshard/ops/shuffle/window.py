"""The shuffle window: rows are taken a window at a time, and each window is permuted."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator

from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.rows import Rows
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import SizeEstimate, Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, joined
from hf_reshard.streams.grouped import Grouped, middle, same_group

# Putting windows away about halves the speed, so it is done only for this many of them, of this size together.
_CROWD, _CROWD_BYTES = 32, 48 * MIB
_PARTS = 16


class WindowShuffle(Grouped):
    """Unlike a rolling buffer, a window can be rebuilt from its start, so a saved state needs none of its rows."""

    def __init__(
        self, parent: Stream, seed: int, rows: int, max_bytes: int, any_rows: bool = False, neighbours: int = 1
    ) -> None:
        """With `any_rows`, `advance` passes over the right number of rows, but not those that would come first."""
        super().__init__(parent)
        self._seed, self._rows, self._any_rows = seed, rows, any_rows
        # Measured in stored bytes, which every process sees alike, rather than in memory used.
        estimate = parent.size_estimate()
        self._reach = int((max_bytes << SHIFT) / estimate.expansion)
        window_bytes = min(rows * estimate.row * estimate.expansion / 2**SHIFT, max_bytes)
        self._crowded = neighbours >= _CROWD and neighbours * window_bytes > _CROWD_BYTES
        self.countable, self.seekable = parent.countable, any_rows and parent.seekable

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        windows = super().read(a, b)
        return _in_parts(windows) if self._crowded else windows

    def next_group(self, feed: Feed, start: Cursor) -> Chunk | None:
        chunks, wanted, size = list[Chunk](), self._rows, self.parent.size
        while wanted and (chunk := feed.some(wanted)):
            if size(start, chunk.end) > self._reach:
                near = bisect_right(range(len(chunk)), self._reach, key=lambda i: size(start, chunk.after(i)))
                feed.give_back(len(chunk) - near - 1)
                chunks.append(chunk.part(0, near + 1))
                break
            chunks.append(chunk)
            wanted -= len(chunk)
        return joined(chunks) if chunks else None

    def apply(self, group: Chunk, start: Cursor) -> Rows:
        return group.data.take(permutation(derive(self._seed, start), len(group)))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        if limit is not None and not self._any_rows:
            return super().advance(a, b, limit)
        same = same_group(a, b)
        head = (b[3] if same else a[4]) - a[3] if len(a) > 1 else 0
        if limit is not None and limit < head:
            return [*a[:3], a[3] + limit, *a[4:]], limit
        if same:
            return b, head
        cursor, rows = self.parent.advance(*middle(a, b), None if limit is None else limit - head)
        if head + rows == limit:
            return [cursor], head + rows
        tail = b[3] if len(b) > 1 else 0
        if limit is not None and limit - head - rows < tail:
            return [*b[:3], limit - head - rows, *b[4:]], limit
        return b, head + rows + tail

    def size_estimate(self) -> SizeEstimate:
        size_estimate = self.parent.size_estimate()
        return size_estimate._replace(unit=max(size_estimate.unit, min(size_estimate.row * self._rows, self._reach)))


def _in_parts(windows: Iterator[Chunk]) -> Iterator[Chunk]:
    """Each window put away in parts, which are fetched one by one.

    A blend's windows all run out at about the same step. Left whole, each would be held while its successor fills.
    """
    for window in windows:
        step = -(-len(window) // _PARTS)
        parts = (window.part(start, start + step) for start in range(0, len(window), step))
        waiting = deque((part.data.put_away(), part.after) for part in parts)
        del window
        while waiting:
            fetch, after = waiting.popleft()
            yield Chunk(fetch(), after)
