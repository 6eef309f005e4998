"""A source's rows by their ids. A file's rows get the next ids when the chain first comes to it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.access.columns import Column, Folder
from hf_reshard.access.lookups import Lookup, in_any_order
from hf_reshard.chain.op import Origin
from hf_reshard.chain.sources import Source
from hf_reshard.formats.base import WIDEST_BLOCK, Interval
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.megatron import MegatronReader
from hf_reshard.progress import progress
from hf_reshard.rows import DictRows, Rows, concat
from hf_reshard.schema.conform import Row
from hf_reshard.schema.decoder import FAILURES
from hf_reshard.source.places import places
from hf_reshard.source.scan import Scan
from hf_reshard.source.space import Located, Space
from hf_reshard.storage import reading
from hf_reshard.storage.files import SHIFT, changed
from hf_reshard.storage.threads import REQUESTS_AT_ONCE, SCANS_AT_ONCE, ahead

_IDS_AT_ONCE = 8192
Ids = tuple[np.ndarray, int, np.ndarray]  # of some rows, with their `first` and `offsets` as in `Located`


@dataclass(eq=False)
class NumberLookup(Lookup):
    """For a table, a sample or mock data. A row's id is its number."""

    op: Origin

    @cached_property
    def _space(self) -> Space:
        return self.op.space(self.context)

    def rows(self, ids: np.ndarray) -> Rows:
        def in_order(numbers: np.ndarray) -> Rows:
            intervals = [(first << SHIFT, stop << SHIFT) for first, stop in _runs(numbers)]
            return concat([found.rows for found in self._space.read(intervals)])

        return in_any_order(ids, in_order)

    def ids_of(self, found: Located) -> np.ndarray:
        return (found.offsets >> np.uint64(SHIFT)).astype(np.int64) + (found.first >> SHIFT)

    def ids_in(self, space: Space, intervals: Sequence[Interval]) -> Iterator[Ids]:
        for lo, hi in intervals:
            first, stop = -(-lo >> SHIFT), -(-hi >> SHIFT)
            for start in range(first, stop, _IDS_AT_ONCE):
                steps = np.arange(min(stop - start, _IDS_AT_ONCE))
                yield start + steps, start << SHIFT, steps.astype(np.uint64) << np.uint64(SHIFT)


class _FileRows(NamedTuple):
    number: int  # of the file
    first_id: int
    rows: int
    first_byte: int | None  # where its rows' places begin in the two columns, if they are there
    first_fraction: int | None


class _Places(NamedTuple):
    """Those of one file's rows, and then its end. It has the methods by which a `ColumnarReader` gives them."""

    bytes: np.ndarray
    fractions: np.ndarray | None

    def position(self, row: int) -> int:
        return (self.bytes.item(row) << SHIFT) + (0 if self.fractions is None else self.fractions.item(row))

    def rows_before(self, position: int) -> int:
        (byte, fraction), starts = divmod(position, 2**SHIFT), self.bytes[:-1]
        lo, hi = (int(starts.searchsorted(starts.dtype.type(byte), side)) for side in ("left", "right"))
        if self.fractions is None:
            return hi if fraction else lo
        return lo + int(self.fractions[lo:hi].searchsorted(np.uint32(fraction)))

    def offsets(self, start: int, stop: int) -> np.ndarray:
        found = (self.bytes[start:stop] - self.bytes[start]).astype(np.uint64) << np.uint64(SHIFT)
        return found if self.fractions is None else found + self.fractions[start:stop] - self.fractions[start]


@dataclass(eq=False)
class FileLookup(Lookup):
    op: Source
    _bytes: Column
    _fractions: Column
    _files: dict[int, _FileRows] = field(default_factory=dict)  # by their numbers, in the order of their ids

    @staticmethod
    def of(op: Source, context: Any, folder: Folder) -> FileLookup:
        largest = max((file.size for file in op.files.files), default=0)
        return FileLookup(context, op, folder.column(np.uint32 if largest < 2**32 else np.uint64), folder.column("u4"))

    # Finding the rows.

    @property
    def count(self) -> int:
        """Of the rows that have ids so far."""
        last = next(reversed(self._files.values()), None)
        return last.first_id + last.rows if last else 0

    def find_all(self) -> None:
        files = self.op.files

        def prepared(number: int) -> int:
            """Remote files are scanned side by side, into the index."""
            reader = files.reader(number)
            if not reader.columnar and files.remote:
                sum(map(len, places(reader, files.options_of(number))))
            return number

        numbers = [number for number, file in enumerate(files.files) if file.size]
        with progress("Finding rows", self.op.size) as bar:
            for number in ahead(prepared, numbers, SCANS_AT_ONCE if files.remote else 0):
                self._rows_of(number, bar.update)

    def _rows_of(self, number: int, note_bytes: Callable[[int], Any] = lambda _: None) -> _FileRows:
        if number not in self._files:
            self._files[number] = self._found(number, note_bytes)
        return self._files[number]

    def _found(self, number: int, note_bytes: Callable[[int], Any]) -> _FileRows:
        reader, reached = self.op.files.reader(number), 0
        first_byte, first_fraction = len(self._bytes), len(self._fractions)
        if isinstance(reader, ColumnarReader):
            for edges in reader.byte_edges():
                self._bytes.extend(edges)
            rows = reader.firsts[-1]
        else:
            reader.find_seek_points()  # type: ignore[attr-defined]
            for page in places(reader, self.op.files.options_of(number)):
                self._bytes.extend(page["byte"])
                self._fractions.extend(page["fraction"] if reader.unit(0) else ())
                earlier, reached = reached, int(page["byte"].max(initial=reached))
                note_bytes(reached - earlier)
            rows = len(self._bytes) - first_byte
            self._bytes.extend([reader.file.size])
            self._fractions.extend([0] if reader.unit(0) else ())
        note_bytes(reader.file.size - reached)
        has_bytes = len(self._bytes) > first_byte
        has_fractions = len(self._fractions) > first_fraction
        firsts = first_byte if has_bytes else None, first_fraction if has_fractions else None
        return _FileRows(number, self.count, rows, *firsts)

    def _places_of(self, file: _FileRows) -> _Places | ColumnarReader:
        reader = self.op.files.reader(file.number)
        if isinstance(reader, ColumnarReader):
            return reader
        fractions = None if file.first_fraction is None else self._fractions.numbers[file.first_fraction :]
        return _Places(self._bytes.numbers[file.first_byte :][: file.rows + 1], fractions)

    def ids_of(self, found: Located) -> np.ndarray:
        """For rows that were read. They are of one file."""
        file = self._rows_of(self.op.files.at(found.position(0)))
        own = self._places_of(file)
        base = self.op.files.starts[file.number]
        count = len(found.offsets)
        first, last = (own.rows_before(found.position(row) - base) for row in (0, count - 1))
        if last - first + 1 == count:
            return file.first_id + np.arange(first, last + 1)
        return file.first_id + first + own.offsets(first, last + 1).searchsorted(found.offsets - found.offsets[0])

    def ids_in(self, scan: Scan, intervals: Sequence[Interval]) -> Iterator[Ids]:
        """With no row read."""
        for number, inside in scan.by_file(intervals):
            file = self._rows_of(number)
            own, base = self._places_of(file), self.op.files.starts[number]
            for start, stop in (map(own.rows_before, interval) for interval in inside):
                while start < stop:
                    end = min(start + _IDS_AT_ONCE, stop)
                    while own.position(end - 1) - own.position(start) > WIDEST_BLOCK:
                        end = (start + end) // 2
                    yield file.first_id + np.arange(start, end), base + own.position(start), own.offsets(start, end)
                    start = end

    def token_counts(self, ids: np.ndarray) -> np.ndarray:
        """Of Megatron files' rows."""
        files = list(self._files.values())
        counts = np.empty(len(ids), np.int64)
        owners = np.searchsorted([file.first_id for file in files], ids, "right") - 1
        for owner in np.unique(owners).tolist():
            file, own = files[owner], owners == owner
            reader = self.op.files.reader(file.number)
            edges = self._bytes.numbers[file.first_byte :]
            assert isinstance(reader, MegatronReader)
            rows = ids[own] - file.first_id
            counts[own] = (edges[rows + 1] - edges[rows]) // reader.token_bytes
        return counts

    # Reading them.

    @cached_property
    def _by_id(self) -> tuple[list[int], list[_FileRows]]:
        files = [file for file in self._files.values() if file.rows]
        return [file.first_id for file in files], files

    @cached_property
    def _scan(self) -> Scan:
        return replace(self.op, parts=()).space(self.context.but(sampling=True, at_rows=True))

    @cached_property
    def row_reader(self) -> Callable[[int], Callable[[int], Row] | None]:
        """For an id: a function that gives the row for any id of the same file, if there is a quick way."""
        later_firsts, of_file = self._by_id[0][1:], cache(self._row_reader)
        return lambda id: of_file(bisect_right(later_firsts, id))

    def _row_reader(self, place: int) -> Callable[[int], Row] | None:
        """For the file at a place of `_by_id`, if one read of just a row's bytes gives that row."""
        file = self._by_id[1][place]
        reader = self.op.files.reader(file.number)
        decode = getattr(reader, "row_decoder", lambda _: None)(self._scan.request) if self._scan.is_plain else None
        if decode is None or file.first_byte is None:
            return None
        edges = self._bytes.numbers.data
        shift = file.first_byte - file.first_id
        read = reading.reader_of(reader.file)

        def row(id: int) -> Row:
            data = read(edges[id + shift], edges[id + shift + 1])
            try:
                return decode(data)
            except FAILURES:
                pass  # the way of all reading mends the row, or says what is wrong with it
            return next(self._scanned(np.array([id])).dicts())

        return row

    def rows(self, ids: np.ndarray) -> Rows:
        calls: Any = [(self.row_reader(id), id) for id in ids.tolist()]
        if not all(read for read, _ in calls):
            return in_any_order(ids, self._scanned)
        if self.op.files.remote and len(ids) > 1:
            return DictRows(list(ahead(lambda call: call[0](call[1]), calls, REQUESTS_AT_ONCE)))
        return DictRows([read(id) for read, id in calls])

    def _scanned(self, ids: np.ndarray) -> Rows:
        """For ids that rise. It goes the way of all reading, with an interval for each run of rows."""
        (firsts, files), by_file = self._by_id, []
        for place, some in groupby(ids.tolist(), lambda id: bisect_right(firsts, id) - 1):
            file = files[place]
            own, base = self._places_of(file), self.op.files.starts[file.number]
            # A text's row ends where the next begins, so its bytes are one read.
            ends = own.position if isinstance(own, _Places) else lambda stop, own=own: own.position(stop - 1) + 1
            runs = _runs(np.array(list(some)) - file.first_id)
            by_file.append([(base + own.position(first), base + ends(stop)) for first, stop in runs])
        found = list(self._scan.read([interval for intervals in sorted(by_file) for interval in intervals]))
        if sum(len(part.offsets) for part in found) != len(ids):
            raise changed(self.op.files.files[self.op.files.at(by_file[0][0][0])])
        by_id = sorted(found, key=lambda part: self._files[self.op.files.at(part.position(0))].first_id)
        return concat([part.rows for part in by_id])


def _runs(numbers: np.ndarray) -> list[tuple[int, int]]:
    """The first and the stop of each run of numbers that follow each other."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return [(run.item(0), run.item(-1) + 1) for run in runs]
