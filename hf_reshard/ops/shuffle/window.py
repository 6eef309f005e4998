"""The shuffle window: rows are taken a window at a time, and each window is permuted."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator

import numpy as np

from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.rows import Rows
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import SizeEstimate, Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, joined
from hf_reshard.streams.grouped import GroupCursor, Grouped

# Putting windows away about halves the speed, so it is done only for this many of them, of this size together.
_CROWD, _CROWD_BYTES = 32, 48 * MIB
_PARTS = 16
_REMEMBERED_BYTES, _MOST_REMEMBERED = 16 * MIB, 256


class WindowShuffle(Grouped):
    """Unlike a rolling buffer, a window can be rebuilt from its start, so a saved state needs none of its rows."""

    def __init__(
        self,
        parent: Stream,
        seed: int,
        rows: int,
        max_bytes: int,
        *,
        neighbours: int = 1,
        beneath_shuffle: bool = False,
        skips_unpermuted: bool = False,
    ) -> None:
        """A window ends after `rows` rows, or at about `max_bytes`. `neighbours` windows are open in this consumer.

        With `skips_unpermuted`, `advance` passes over the right number of rows, but not those that would come first.
        """
        estimate = parent.size_estimate()
        all_windows_bytes = neighbours * min(rows * estimate.row * estimate.expansion / 2**SHIFT, max_bytes)
        # Another shuffle cuts windows in two. Made anew for each part, they cost half as much again at every level.
        fitting = min(int(_REMEMBERED_BYTES / max(all_windows_bytes, 1)), _MOST_REMEMBERED)
        super().__init__(parent, remembers=fitting if beneath_shuffle else 0)
        self._seed, self._rows, self._skips_unpermuted = seed, rows, skips_unpermuted
        # Measured in stored bytes, which every process sees alike, rather than in memory used.
        self._reach = int((max_bytes << SHIFT) / estimate.expansion)
        self._crowded = neighbours >= _CROWD and all_windows_bytes > _CROWD_BYTES
        self.countable, self.seekable = parent.countable, skips_unpermuted and parent.seekable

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

    def places(self, place: GroupCursor) -> np.ndarray:
        return permutation(derive(self._seed, place.start), place.taken)

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        if limit is not None and not self._skips_unpermuted:
            return super().advance(a, b, limit)
        first, last = GroupCursor(*a), GroupCursor(*b)
        in_one_window = first.in_group_of(last)
        head = (last.given if in_one_window else first.made) - first.given
        if limit is not None and limit < head:
            return first.with_given(first.given + limit), limit
        if in_one_window:
            return b, head
        cursor, rows = self.parent.advance(*first.whole_groups_until(last), None if limit is None else limit - head)
        if head + rows == limit:
            return [cursor], head + rows
        if limit is not None and limit - head - rows < last.given:
            return last.with_given(limit - head - rows), limit
        return b, head + rows + last.given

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
