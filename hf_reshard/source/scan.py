"""The rows of files that are laid end to end."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from hf_reshard.formats.base import Block, Interval, Request
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.progress import progress, scan_warning
from hf_reshard.schema.conform import Row
from hf_reshard.schema.media import media_columns
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source import blocks, costs
from hf_reshard.source.cutting import Cutter
from hf_reshard.source.files import Files
from hf_reshard.source.hive import partition_of
from hf_reshard.source.intervals import FileIntervals, WantedIntervals
from hf_reshard.source.media import MediaCheck
from hf_reshard.source.row_options import RowOptions
from hf_reshard.source.space import CutPolicy, DocumentPlace, Holding, Located, SizeEstimate, Space, between
from hf_reshard.storage.files import SHIFT
from hf_reshard.storage.reading import read, verify
from hf_reshard.storage.threads import REQUESTS_AT_ONCE, ahead, gradually_ahead

ROW_OVERHEAD_BYTES = 200  # what a small row takes as Python objects, however well it was compressed
_SMALL_FILE_BYTES = 512 * KIB  # such a remote file is fetched in one request
_BYTES_AHEAD, _LONG_COUNT_BYTES = 32 * MIB, 10**10


class Scan(Space):
    """Reads files through their readers. With `parts`, only the blocks of one split count."""

    def __init__(self, files: Files, row_options: RowOptions, parts: Sequence[blocks.Part], request: Request) -> None:
        self.files, self._row_options, self._parts, self.request = files, row_options, parts, request
        self.end, self.is_remote = files.starts[-1], files.remote
        self.countable = not row_options.drop_null and row_options.filters is None and request.on_bad_rows == "error"
        self._wanted = WantedIntervals(files, parts, request)
        self._cutter = Cutter(self._wanted, parts)
        media = media_columns(row_options.features)
        self._media = MediaCheck(media, request.on_bad_rows, request.problems, files.hub_tokens) if media else None

    def over(self, files: Files) -> Scan:
        return Scan(files, self._row_options, self._parts, self.request)

    @property
    def is_plain(self) -> bool:
        """Whether rows are given just as their readers make them."""
        return self._row_options.idle and not self._media

    def place_of(self, position: int, row: Row) -> str:
        """The file and place of `row`, which lies at `position`, in words."""
        number = self.files.at(position)
        name, position = self.files.files[number].name, position - self.files.starts[number]
        if "__key__" in row:
            return f"{name}, key {row['__key__']!r}"
        reader = self.files.reader(number)
        if isinstance(reader, ColumnarReader):
            return f"{name}, row {reader.rows_before(position)}"
        byte = "near compressed byte" if self.files.kind(number) == "compressed" else "byte"
        return f"{name}, {byte} {position >> SHIFT}"

    def name_of(self, position: int) -> tuple[str, int]:
        number = self.files.at(position)
        file = self.files.files[number]
        return f"{file.location.rpartition('/')[2]} {file.size}", position - self.files.starts[number]

    @property
    def identity(self) -> int:
        return id(self.files)

    def origins(self, positions: Sequence[int]) -> dict[int, list[DocumentPlace]]:
        """A place is as `id_column` has it."""
        request = replace(self.request, places=True, at_rows=True, problems=ProblemLog(quiet=True), on_bad_rows="skip")
        scan = Scan(self.files, self._row_options, (), request)
        found = dict[int, list[DocumentPlace]]()
        for number, intervals in scan.by_file([(position, position + 1) for position in positions]):
            reader, base = self.files.reader(number), self.files.starts[number]
            if isinstance(reader, ColumnarReader):
                places = {lo: reader.rows_before(lo) for lo, _ in intervals}
            else:
                blocks = scan._blocks(number, intervals)
                places = {b.first + b.offsets.item(n): b.place(n) for b in blocks for n in range(len(b.data))}
            found |= {base + lo: [{"file": reader.file.location, "place": int(places[lo])}] for lo, _ in intervals}
        return found

    def by_file(self, intervals: Sequence[Interval]) -> Iterator[FileIntervals]:
        """Each file's number, with what counts of the intervals in it."""
        return self._wanted.by_file(intervals)

    def _blocks(self, number: int, intervals: list[Interval]) -> Iterator[Block]:
        reader = self.files.reader(number)
        for group in self._wanted.readings(number, intervals):
            request = self.request if len(group) == 1 else replace(self.request, only=group)
            found = reader.read(group[0][0], group[-1][1], request)
            yield from found if len(group) == 1 else map(partial(_within, intervals=group), found)
        reads_all = intervals == [(0, reader.file.size << SHIFT)] and self.request.prune is None
        if reads_all and self._row_options.columns is None:
            verify(reader.file)

    def _blocks_in(self, number: int, content: bytes) -> Iterator[Block]:
        yield from self.files.reader_of_content(number, content).read(0, len(content) << SHIFT, self.request)

    def _located(self, number: int, found: Iterable[Block]) -> Iterator[Located]:
        file, row_options, base = self.files.files[number], self._row_options, self.files.starts[number]
        partition = partition_of(file, row_options.partitions)
        for block in found:
            if len(block.data):
                block = row_options.apply(block, file.name, partition, self.request.problems)
            rows = block.data.shelved() if self.request.held else block.data
            located = self._with_sound_media(Located(rows, base + block.first, block.offsets))
            del block  # a shuffle has a thousand of these readings open, whose rows must wait shelved
            if len(located.rows):
                yield located

    def _with_sound_media(self, found: Located) -> Located:
        if not self._media:
            return found
        rows, kept = self._media.apply(
            found.rows, lambda n, row: self.place_of(found.position(n), row), self.request.arrow
        )
        return Located(rows, found.first, found.offsets[kept])

    def read(self, intervals: Sequence[Interval]) -> Iterator[Located]:
        if len(intervals) > 1 and self.request.sampling:
            return self._read_windows(intervals)
        if len(intervals) == 1 and not self._parts:
            [(lo, hi)] = intervals
            number = self.files.at(lo)
            if lo < hi <= self.files.starts[number + 1]:  # it lies in one file, as most units do
                base = self.files.starts[number]
                return self._located(number, self._blocks(number, [(lo - base, hi - base)]))
        return self._read_files(intervals)

    def _read_files(self, intervals: Sequence[Interval]) -> Iterator[Located]:
        """The next remote files' first requests go out while this one is parsed."""
        depth = self._files_ahead(intervals[0][0], intervals[-1][1])
        wants_every_byte = self.request.prune is None and self._row_options.columns is None

        def started(work: FileIntervals) -> tuple[int, Iterator[Block]]:
            number, own = work
            file = self.files.files[number]
            is_small_and_whole = file.size <= _SMALL_FILE_BYTES and own == [(0, file.size << SHIFT)]
            if depth and wants_every_byte and is_small_and_whole:
                # Only fetched here: 32 threads that also parse spend as long again waiting for the GIL.
                return number, self._blocks_in(number, read(file, 0, file.size))
            return number, _begun(self._blocks(number, own), 1)

        for number, found in gradually_ahead(started, self._wanted.by_file(intervals), depth):
            yield from self._located(number, found)

    def _files_ahead(self, lo: int, hi: int) -> int:
        """More of them where they are small."""
        later_files = self.files.at(hi - 1) - self.files.at(lo)
        if not self.is_remote or later_files <= 0:
            return 0
        fitting = _BYTES_AHEAD * later_files // max((hi - lo) >> SHIFT, 1)
        return min(max(fitting, 1), REQUESTS_AT_ONCE) // self.request.streams

    def _read_windows(self, spans: Sequence[Interval]) -> Iterator[Located]:
        """Many small intervals, whose requests go out together."""

        def readings(work: FileIntervals) -> list[FileIntervals]:
            return [(work[0], group) for group in self._wanted.readings(*work)]

        def fetch(work: FileIntervals) -> tuple[int, Iterator[Block]]:
            return work[0], _begun((block for block in self._blocks(*work) if len(block.data)), 4)

        every_reading = chain.from_iterable(self.files.map(readings, self._wanted.by_file(spans)))
        for number, found in self.files.map(fetch, every_reading):
            yield from self._located(number, found)

    def cost(self, intervals: Sequence[Interval]) -> int:
        return costs.for_a_sample(self._wanted, intervals)

    def warm_cost(self, span: Interval) -> int:
        """About how many positions' worth `read` would fetch, given what the index holds now."""
        return costs.with_the_index(self._wanted, span)

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        if limit == 0:
            return lo, 0
        files, total = self.files, 0

        def count(work: FileIntervals) -> tuple[FileIntervals, int | None]:
            """Whole counts where they will all be needed, or cost only a footer."""
            whole = limit is None or files.reader(work[0]).columnar
            return work, self._advance_in(*work, None)[1] if whole else None

        self._warn_of_a_long_count(lo, hi, limit)
        depth = 0
        if files.remote and files.at(lo) < files.at(hi - 1):
            depth = REQUESTS_AT_ONCE if limit is None else 4
        with progress("Counting rows", (hi - lo) >> SHIFT if limit is None else None) as bar:
            for (number, intervals), rows in ahead(count, self._wanted.by_file([(lo, hi)]), depth):
                if rows is None or (limit is not None and total + rows >= limit):
                    position, rows = self._advance_in(number, intervals, limit and limit - total)
                    if total + rows == limit:
                        return files.starts[number] + position, total + rows
                total += rows
                bar.update(sum(stop - start for start, stop in intervals) >> SHIFT)
        return hi, total

    def _warn_of_a_long_count(self, lo: int, hi: int, limit: int | None) -> None:
        size = (hi - lo) >> SHIFT
        if size > _LONG_COUNT_BYTES and limit is not None:  # only then is the estimate worth a look at the files
            size = min(size, (limit * self.size_estimate().row) >> SHIFT)
        if size > _LONG_COUNT_BYTES and not self.files.reader(self.files.at(lo)).counted:
            scan_warning(size, "counting rows")

    def _advance_in(self, number: int, intervals: list[Interval], limit: int | None) -> tuple[int, int]:
        """As `advance`, in one file."""
        position, total = intervals[-1][1], 0
        if len(intervals) > 1 and self.files.kind(number) == "compressed":  # each would be read from the file's start
            for block in self._blocks(number, intervals):
                if limit is not None and total + len(block.data) >= limit:
                    return block.first + block.offsets.item(limit - total - 1) + 1, limit
                total += len(block.data)
            return position, total
        for lo, hi in intervals:
            position, rows = self.files.reader(number).advance(lo, hi, limit and limit - total)
            total += rows
            if total == limit:
                break
        return position, total

    def size(self, lo: int, hi: int) -> int:
        return self._cutter.size(lo, hi)

    def cut(self, lo: int, hi: int, first: Fraction, last: Fraction, policy: CutPolicy) -> Interval:
        return self._cutter.cut(lo, hi, first, last, policy)

    def holding(self) -> Holding:
        return self.files.holding

    def size_estimate(self) -> SizeEstimate:
        return self._size_estimate

    @cached_property
    def _size_estimate(self) -> SizeEstimate:
        estimate, total = self.files.overall, self.end
        stored = max(estimate.unit, estimate.reach * self.request.sampling)
        if self.files.go_whole and not self.request.sampling:
            stored = (total >> SHIFT) // len(self.files.files)
        row = int(total / max(estimate.rows, 1))
        unit = between(0, stored << SHIFT, self._cutter.density)
        decoded = estimate.decoded + ROW_OVERHEAD_BYTES * estimate.rows
        expansion = max(decoded / max(total >> SHIFT, 1), 1.0)
        return SizeEstimate(
            row=max(row, 1),
            unit=unit,
            expansion=expansion,
            is_heavy=bool(estimate.unit),
            files=len(self.files.files),
            is_compact=self.files.format_names == ["megatron"],
        )


def _begun(found: Iterator[Block], count: int) -> Iterator[Block]:
    """The same blocks, of which the first few are read now."""
    return chain(list(islice(found, count)), found)


def _within(block: Block, intervals: list[Interval]) -> Block:
    found = Located(block.data, block.first, block.offsets)
    first = found.position(0)
    last = found.position(len(block.data) - 1)
    near = intervals[max(bisect_left(intervals, (first,)) - 1, 0) : bisect_left(intervals, (last + 1,))]
    kept = [row for lo, hi in near for row in range(found.rows_before(lo), found.rows_before(hi))]
    return block if len(kept) == len(block.data) else block.take(np.array(kept, np.intp))
