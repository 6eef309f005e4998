"""Which rows a filter kept during an export's scan, so that writing them needn't call it again."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from hf_reshard.streams.chunk import Chunk
from hf_reshard.streams.rowwise import Stage

_ANCHOR_ROWS = 256


@dataclass
class Verdicts:
    """Of one reading of a filter's parent, whose cursors are numbers."""

    kept: bytearray = field(default_factory=bytearray)  # 0 or 1 for each row
    anchors: list[tuple[int, int]] = field(default_factory=list)  # now and then: a cursor, and the rows before it
    is_void: bool = False  # the function changes its rows, so it must run again

    def note(self, chunk: Chunk, kept: bytes) -> None:
        if not self.anchors or len(self.kept) - self.anchors[-1][1] >= _ANCHOR_ROWS:
            self.anchors.append((chunk.after(0), len(self.kept) + 1))
        self.kept += kept


class Recalling(Stage):
    """Filters by the verdicts of earlier readings. Other rows, and those before an anchor, go to the `live` stage."""

    def __init__(self, known: list[Verdicts], live: Callable[[], Stage]) -> None:
        self._anchors = sorted(((*anchor, one.kept) for one in known for anchor in one.anchors), key=_cursor)
        self._live, self._ahead = live(), np.empty(0, bool)

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        while len(chunk):
            if rows := min(len(self._ahead), len(chunk)):
                yield chunk.part(0, rows).keep(np.flatnonzero(self._ahead[:rows]))
                self._ahead = self._ahead[rows:]
            else:
                rows = self._up_to_an_anchor(chunk) if self.is_consecutive else len(chunk)
                yield from self._live.push(chunk.part(0, rows))
                yield from self._live.finish() if len(self._ahead) else ()
            chunk = chunk.part(rows)

    def _up_to_an_anchor(self, chunk: Chunk) -> int:
        """How many of its rows lie before the first anchor, from which the verdicts are then known."""
        number = bisect_left(self._anchors, chunk.after(0), key=_cursor)
        for cursor, before, kept in self._anchors[number : number + 1]:
            row = bisect_left(range(len(chunk)), cursor, key=chunk.after)
            if row < len(chunk) and chunk.after(row) == cursor:
                self._ahead = np.frombuffer(kept, bool)[before:]
                return row + 1
        return len(chunk)

    def finish(self) -> list[Chunk]:
        return list(self._live.finish())


def _cursor(anchor: tuple[int, int, bytearray]) -> int:
    return anchor[0]
