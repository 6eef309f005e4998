"""Where an interval of the files is cut: at a fraction of its size, or at an edge nearby that spares rereading."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from hf_reshard.errors import warn
from hf_reshard.formats.base import Interval
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.source.blocks import Part, Selected
from hf_reshard.source.intervals import WantedIntervals
from hf_reshard.source.space import CutPolicy, between
from hf_reshard.storage.files import SHIFT

# A row group that is larger than a share, up to this many times, stays whole if the cut is near one of its edges.
_MOST_SHARES_A_WHOLE_GROUP = 2
_NEAR_EDGE = Fraction(1, 4)  # of a share


class Cutter:
    """With `parts`, sizes and cuts count only the blocks of one split."""

    def __init__(self, wanted: WantedIntervals, parts: Sequence[Part]) -> None:
        self._wanted, self._files, self._is_a_split = wanted, wanted.files, bool(parts)
        self._end = self._files.starts[-1]
        self.density = math.prod((part.hi - part.lo for part in parts), start=Fraction(1))  # the part that counts

    def size(self, lo: int, hi: int) -> int:
        if not self._is_a_split:
            return hi - lo
        return between(0, self._squeezed(hi) - self._squeezed(lo), self.density)

    def cut(self, lo: int, hi: int, first: Fraction, last: Fraction, policy: CutPolicy) -> Interval:
        """As `Space.cut`."""
        start, stop = self._squeezed(lo), self._squeezed(hi)

        def point(fraction: Fraction, is_start: bool) -> int:
            may_widen = policy.outward and fraction == (1 if is_start else 0)
            if fraction in (0, 1) and not may_widen:
                return hi if fraction else lo
            position = min(max(self._unsqueezed(between(start, stop, fraction)), lo), hi)
            if not policy.size or position == hi:
                return position
            return self._moved_to_an_edge(position, (lo, hi), policy, is_start)

        return point(first, is_start=True), point(last, is_start=False)

    def _squeezed(self, position: int) -> int:
        """Where it would be if each file had only the split's blocks, stretched to the file's size."""
        return self._within_its_file(Selected.squeeze, position)

    def _unsqueezed(self, position: int) -> int:
        return self._within_its_file(Selected.unsqueeze, position)

    def _within_its_file(self, move: Callable[[Selected, int], int], position: int) -> int:
        if not self._is_a_split or position >= self._end:
            return position
        number = self._files.at(position)
        base = self._files.starts[number]
        return base + move(self._wanted.selected(number), position - base)

    def _moved_to_an_edge(self, position: int, within: Interval, policy: CutPolicy, is_start: bool) -> int:
        """Of the row group or compressed file that it lies in, if `policy` keeps that whole."""
        number = self._files.at(position)
        base = self._files.starts[number]
        if position == base and not policy.outward:
            return position
        unit = self._best_read_whole(number, position - base)
        if unit is None:
            return position
        lo = max(base + unit[0], within[0])
        hi = min(base + unit[1], within[1])
        nearer = lo if position - lo <= hi - position else hi
        if not self._stays_whole(number, position - base, self.size(lo, hi), abs(nearer - position), policy):
            return position
        if policy.outward:
            return lo if is_start else hi
        return nearer

    def _best_read_whole(self, number: int, position: int) -> Interval | None:
        """The stretch of a file around a position in it. The file is opened only if its name doesn't say."""
        kind = self._files.kind(number)
        if kind == "compressed" or self._wanted.is_read_from_start(number):
            return 0, self._files.files[number].size << SHIFT
        return None if kind == "text" else self._files.reader(number).unit(position)

    def _stays_whole(self, number: int, position: int, size: int, distance: int, policy: CutPolicy) -> bool:
        """For a stretch of that `size`, whose nearer edge is `distance` from the cut."""
        if size <= policy.size:
            return True
        is_columnar = self._files.kind(number) == "columnar"
        if policy.firm:
            return is_columnar or self._wanted.is_read_from_start(number) or not self._files.framed(number)
        if size <= _MOST_SHARES_A_WHOLE_GROUP * policy.size:
            return distance <= policy.size * _NEAR_EDGE
        if is_columnar and not self._wanted.request.problems.quiet:
            self._warn_of_rereading(number, position, policy.size)
        return False

    def _warn_of_rereading(self, number: int, position: int, share: int) -> None:
        reader = self._files.reader(number)
        if not isinstance(reader, ColumnarReader) or reader.entry_bytes(position) << SHIFT > share // 2:
            warn(
                "there are too few row groups for this many consumers, so groups are cut by rows and their "
                "starts reread, at over 1.5x the bytes; see explain(), and write smaller row groups or a page index"
            )
