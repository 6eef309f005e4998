"""Counting the rows of a text file, and finding one by its number, without scanning the same bytes twice.

A scan leaves marks in the index, a few thousand for a file. Later counts start from the nearest mark.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Protocol

from hf_reshard.formats.framing import Offsets
from hf_reshard.formats.records import RecordRun
from hf_reshard.progress import progress
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index

RowMark = Sequence[int]  # the position of a record, and the number of rows before it
_position, _rows_before = itemgetter(0), itemgetter(1)

_NO_MARKS: list[RowMark] = [(0, 0)]
_MOST_HOLDERS = 64  # one file's marks take up to a megabyte as Python objects, and a blend has hundreds of files
_holders: deque[RowMarks] = deque()


class Text(Protocol):
    """What `RowMarks` needs of a reader."""

    file: File
    index: Index

    def scan(self, lo: int, hi: int, size: int, at_record: bool) -> Iterator[RecordRun]:
        """The records in [lo, hi), about `size` bytes at a time. `at_record` says that one starts at `lo`."""

    def rows_in(self, run: RecordRun) -> Offsets:
        """The numbers of the records that hold a row."""


class RowMarks:
    """One file's marks."""

    def __init__(self, text: Text, kind: str) -> None:
        """`kind` names the entry in the index."""
        self._text, self._kind, self._end = text, kind, text.file.size << SHIFT
        self._held = _NO_MARKS

    @property
    def complete(self) -> bool:
        return _position(self.known()[-1]) == self._end

    def known(self) -> list[RowMark]:
        """The marks that there are so far. Another process may have added some since the last call."""
        marks = self._held
        if _position(marks[-1]) < self._end and (stored := self._text.index.get(self._text.file, self._kind)):
            if marks is _NO_MARKS:
                _holders.append(self)
            self._held = marks = stored
            if len(_holders) > _MOST_HOLDERS:
                _holders.popleft()._held = _NO_MARKS
        return marks

    def record_before(self, position: int) -> int:
        """The position of a record at or shortly before `position`."""
        marks = self.reaching(position, None)
        return _position(marks[bisect_right(marks, position, key=_position) - 1])

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        """As `Reader.advance`."""
        marks, file = self.known(), self._text.file
        if lo > _position(marks[-1]) or (file.size < 64 * KIB and not file.remote):
            return self._count(lo, hi, limit)
        position, rows = marks[bisect_right(marks, lo, key=_position) - 1]
        before = rows + self._count(position, lo, None)[1]
        goal = None if limit is None else before + limit
        marks = self.reaching(hi, goal)
        last = bisect_right(marks, hi, key=_position)
        if goal is not None:
            last = min(last, bisect_left(marks, goal, key=_rows_before))
        position, rows = marks[max(last - 1, 0)]
        if position <= lo:
            return self._count(lo, hi, limit)
        cursor, more = self._count(position, hi, None if goal is None else goal - rows)
        return cursor, rows - before + more

    def _count(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        """As `advance`, by reading all from `lo` on."""
        total = 0
        if limit == 0:
            return lo, 0
        if lo < hi:
            for run in self._text.scan(lo, hi, 256 * KIB if limit is None else 32 * KIB, False):
                records = self._text.rows_in(run)
                if limit is not None and total + len(records) >= limit:
                    return run.places.position(int(records[limit - total - 1])) + 1, limit
                total += len(records)
        return hi, total

    def reaching(self, position: int, rows: int | None) -> list[RowMark]:
        """Marks that reach `position`, or `rows` rows; one process extends them for all."""
        marks = self.known()
        if _reach(marks, position, rows):
            return marks
        with self._text.index.lock(self._text.file, self._kind):
            marks = list(self.known())
            if not _reach(marks, position, rows):
                # Going on at least twice as far keeps many small requests from rewriting the entry each time.
                self._extend(marks, min(max(position, 2 * _position(marks[-1])), self._end), rows)
                self._text.index.put(self._text.file, self._kind, marks)
        return marks

    def _extend(self, marks: list[RowMark], position: int, rows: int | None) -> None:
        text, (origin, total) = self._text, marks[-1]
        spacing = min(max(text.file.size // 8192, KIB), 2 * MIB) << SHIFT
        size = MIB if position - origin > (64 * MIB) << SHIFT and rows is None else 64 * KIB
        with progress(f"Scanning {text.file.name}", (position - origin) >> SHIFT) as bar:
            for run in text.scan(origin, self._end, size, True):
                records = text.rows_in(run)
                span = run.places.position(int(records[-1])) - run.places.first if len(records) else 0
                for row in range(0, len(records), max(len(records) * spacing // (span + 1), 1)):
                    if (here := run.places.position(int(records[row]))) >= _position(marks[-1]) + spacing // 2:
                        bar.update((here - _position(marks[-1])) >> SHIFT)
                        marks.append((here, total + row))
                total += len(records)
                if _reach(marks, position, rows):
                    return
        marks.append((self._end, total))


def _reach(marks: list[RowMark], position: int, rows: int | None) -> bool:
    return _position(marks[-1]) >= position or (rows is not None and _rows_before(marks[-1]) >= rows)
