"""What a job has left, counted and cut at row numbers, so that `even=` can give every rank the same number."""

from collections.abc import Iterator
from functools import partial

from hf_reshard.resume.opening import Opener
from hf_reshard.resume.position import Piece, Spare
from hf_reshard.resume.unfolding import Unfolded
from hf_reshard.runtime.scan_cache import ScanCache
from hf_reshard.streams.locator import RowLocator
from hf_reshard.streams.marks import USUAL_MARKS, Marks, marks_of


class ByNumber:
    """The rows of `pieces`, numbered from the first piece to the last."""

    def __init__(self, pieces: list[Piece], opener: Opener, cache: ScanCache, prefix: str) -> None:
        """What scans find is kept in `cache`, under keys that begin with `prefix`. A team scans at once."""

        def key(number: int | None, name: str) -> str:
            return f"{prefix}-{number}-{name}"

        locators = [RowLocator(partial(opener, p), None, cache, partial(key, n)) for n, p in enumerate(pieces)]
        if cache.team_size:
            cache.get(key(None, "shared"), partial(_scan_together, locators, cache))
        self._located = list(zip(pieces, locators, strict=True))

    def total(self) -> int:
        return sum(locator.total() for _, locator in self._located)

    def between(self, lo: int, hi: int) -> Iterator[Piece]:
        """The rows `lo` to `hi`."""
        before = 0
        for piece, locator in self._located:
            start, stop = max(lo - before, 0), min(hi - before, locator.total())
            if start < stop:
                yield piece.between(locator.locate(start), locator.locate(stop))
            before += locator.total()

    def beyond_the_end(self) -> Spare:
        """For pieces that were dealt by source: what the sources still hold where each blend ends."""
        beyond = Unfolded()
        for piece, locator in self._located:
            if piece.basis and not piece.basis.is_held_group:
                beyond.add(locator.stream, locator.locate(locator.total()), locator.stream.span[1])
        return beyond.sources


def _scan_together(locators: list[RowLocator], cache: ScanCache) -> bool:
    """Each piece is read by one member of the team."""
    unknown = [locator for locator in locators if not locator.stream.countable]

    def scan(number: int) -> Marks:
        stream = unknown[number].stream
        return marks_of(stream, stream.span, None, max(USUAL_MARKS // len(unknown), 8))

    for locator, marks in zip(unknown, cache.together(scan, len(unknown)), strict=True):
        locator.marks(marks.copy)
    return True
