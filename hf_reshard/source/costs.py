"""What reading some spans would fetch, in positions, found without reading them."""

import sys
from collections.abc import Callable, Sequence

from hf_reshard.formats.base import Interval, Reader
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.tar.samples import REMOTE_GAP
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source.files import Files
from hf_reshard.source.intervals import ENTRY_COST, FileIntervals, WantedIntervals
from hf_reshard.storage.files import SHIFT

_HOP_BYTES, _FREE_WALK_BYTES = 8 * KIB, 64 * MIB


def for_a_sample(wanted: WantedIntervals, spans: Sequence[Interval]) -> int:
    """As if the index were empty, since the budget decides which rows a sample holds, and the index must not."""
    files, request = wanted.files, wanted.request

    def of_reading(number: int, reader: Reader, intervals: list[Interval]) -> int:
        lo, hi = intervals[0][0], intervals[-1][1]
        if isinstance(reader, ColumnarReader):
            return reader.cost_by_pages(intervals, request) << SHIFT
        if reader.unit(lo) is None:
            return hi - lo
        before = int(files.estimate(number).unit * ENTRY_COST) << SHIFT if files.framed(number) else lo
        return hi - max(lo - before, 0)

    def of_file(found: FileIntervals) -> int:
        number, intervals = found
        if wanted.is_read_from_start(number):
            return intervals[-1][1]
        return _of_file(wanted, found, files.kind(number) == "text", of_reading)

    return sum(files.map(of_file, wanted.by_file(spans)))


def walk_bytes(files: Files) -> int:
    """About what it takes to walk the headers of all tars among the files."""
    if not any(format and format.is_walked for format in files.formats):
        return 0
    size = files.starts[-1] >> SHIFT
    row_bytes = size / max(files.overall.rows, 1)
    # A remote walk reads through small members, since a request to pass over one would cost more.
    for_a_row = _HOP_BYTES if not files.remote or row_bytes > REMOTE_GAP else row_bytes
    return int(min(for_a_row * files.overall.rows, size))


def affordable_walks(files: Files, max_bytes: int) -> int:
    """How many random places a sample may have in tars, where the headers before each place must be walked.

    The walks may take as much again as `max_bytes`, and at least one file's headers.
    """
    for_all, allowance = walk_bytes(files), max(max_bytes, _FREE_WALK_BYTES)
    if for_all <= allowance or len(files.files) == 1:
        return sys.maxsize
    return max(int(allowance / (for_all / len(files.files) / 2)), 1)


def with_the_index(wanted: WantedIntervals, span: Interval) -> int:
    """By the seek points and page lists that the index has now."""
    files, request = wanted.files, wanted.request
    needs_walks = any(format and format.is_walked for format in files.formats)

    def of_reading(_: int, reader: Reader, intervals: list[Interval]) -> int:
        if isinstance(reader, ColumnarReader):
            return reader.cost_by_pages(intervals, request) << SHIFT
        return reader.cost(intervals[0][0], intervals[-1][1], request) << SHIFT

    def of_file(found: FileIntervals) -> int:
        return _of_file(wanted, found, files.kind(found[0]) == "text" and not needs_walks, of_reading)

    return sum(files.map(of_file, wanted.by_file([span])))


def _of_file(
    wanted: WantedIntervals,
    found: FileIntervals,
    starts_anywhere: bool,
    of_reading: Callable[[int, Reader, list[Interval]], int],
) -> int:
    """The file is opened only if its name and size don't settle it."""
    files, (number, intervals) = wanted.files, found
    is_whole = intervals == [(0, files.files[number].size << SHIFT)]
    if starts_anywhere or (is_whole and files.kind(number) == "compressed"):
        return sum(hi - lo for lo, hi in intervals)
    reader = files.reader(number)
    footer = reader.overhead << SHIFT if reader.columnar else 0
    return footer + sum(of_reading(number, reader, reading) for reading in wanted.readings(number, intervals))
