"""From spans of a dataset to the intervals of each file that they hold, and the readings that cover those."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import chain, groupby

from hf_reshard.formats.base import Interval, Request
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source import blocks
from hf_reshard.source.files import Files
from hf_reshard.storage.files import SHIFT

# What a sample counts as the cost of entering a compressed file midway, as a part of the file's unit.
ENTRY_COST = Fraction(1, 4)
# Intervals of a compressed file are read apart, and so cost a sample less, if the gap is at least this large.
SMALLEST_SEEK_BYTES = MIB

FileIntervals = tuple[int, list[Interval]]  # a file's number, and intervals of it


class WantedIntervals:
    """With `parts`, only the blocks of one split are wanted."""

    def __init__(self, files: Files, parts: Sequence[blocks.Part], request: Request) -> None:
        self.files, self._parts, self.request = files, parts, request
        self.selected = lru_cache(maxsize=128)(self._select)

    def _select(self, number: int) -> blocks.Selected:
        file = self.files.files[number]
        # The last part of the name only: the rest of it changes when other files join the dataset.
        return blocks.Selected(self._parts, file.location.rpartition("/")[2], file.size << SHIFT)

    def by_file(self, spans: Iterable[Interval]) -> Iterator[FileIntervals]:
        pieces = chain.from_iterable(self.files.pieces(*span) for span in spans)
        for number, group in groupby(pieces, key=lambda piece: piece[0]):
            intervals = [(lo, hi) for _, lo, hi in group]
            if self._parts:
                pairs = ((max(lo, x), min(hi, y)) for lo, hi in intervals for x, y in self.selected(number).intervals)
                intervals = [(lo, hi) for lo, hi in pairs if lo < hi]
            if intervals:
                yield number, intervals

    def readings(self, number: int, intervals: list[Interval]) -> list[list[Interval]]:
        """Intervals grouped where reading through the gaps is cheaper than skipping them."""
        reader = self.files.reader(number)
        groups = [[intervals[0]]]
        small = (32 * KIB if reader.file.remote else 512) << SHIFT
        for lo, hi in intervals[1:]:
            end, unit = groups[-1][-1][1], reader.unit(lo)
            if self.is_read_from_start(number):
                near = True
            elif unit is None:
                near = lo - end <= min(small, max(hi - lo, 512 << SHIFT) * 4)
            else:
                near = unit[0] < end and (reader.columnar or not self._can_seek(number, lo - end))
            if near:
                groups[-1].append((lo, hi))
            else:
                groups.append([(lo, hi)])
        return groups

    def _can_seek(self, number: int, gap: int) -> bool:
        """Whether a compressed file has frames small enough to skip `gap` by."""
        return (
            gap > SMALLEST_SEEK_BYTES << SHIFT
            and self.files.framed(number)
            and (self.files.estimate(number).unit << SHIFT) * ENTRY_COST < gap
        )

    def is_read_from_start(self, number: int) -> bool:
        """Whether a sample must read this file from its start, as it must a JSON array; or any other reading should."""
        if self.request.at_rows:
            return False
        if self.files.go_whole:
            return not self.request.sampling
        return self.request.sampling and bool(self.files.overall.reach and self.files.estimate(number).reach)
