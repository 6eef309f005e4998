"""Parquet: where only some rows of a large row group are wanted, they are read from the pages that hold them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Interval, Request
from hf_reshard.formats.parquet.groups import OPEN_READERS_BYTES, USUAL_PAGE_BYTES, RowGroupReader, batch_bytes
from hf_reshard.formats.parquet.pages import MALFORMED, PageFinder, Pages
from hf_reshard.formats.parquet.ranges import PagedGroup, joined_runs, length_of, page_ranges
from hf_reshard.formats.parquet.visits import Tables, in_visits
from hf_reshard.schema.arrays import Misfit
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index

SMALLEST_PAGED_GROUP = MIB  # stored bytes; finding the pages of a smaller one costs more than it saves
FOOTERS_IN_A_PAGED_GROUP = 4  # the same: the footer must be decoded again, in Python
_FETCHED_RUNS_BYTES = 16 * MIB
_WALKED_PART = 100  # page headers are small, but each takes a request; a sample counts them as this part of a group


class ParquetReader(RowGroupReader):
    """Chooses, for each row group, between reading some of its pages and reading it from its start."""

    def __init__(self, file: File, index: Index) -> None:
        super().__init__(file, index)
        self._pages = PageFinder(file, index, self._tail[-self.overhead : -8], self._metadata)
        self._doubted: set[int] = set()  # row groups whose pages weren't what they were said to be

    def tables(self, start: int, stop: int, request: Request) -> Iterator[tuple[int, pa.Table]]:
        runs = self._runs(request.only) or [(start, stop)]
        plans = ((group, self._page_plan(group, runs, request)) for group in self._wanted(start, stop, request))
        for is_paged, some in groupby(plans, lambda plan: bool(plan[1])):
            if is_paged:
                for group, own in some:
                    yield from self._by_pages(group, own, stop, request)
            else:
                yield from self._from_their_starts([group for group, _ in some], start, stop, request)

    def _runs(self, intervals: Sequence[Interval]) -> list[Interval]:
        """For each interval of positions that holds any rows, the interval of their numbers."""
        runs = ((self.rows_before(lo), self.rows_before(hi)) for lo, hi in intervals)
        return [(start, stop) for start, stop in runs if start < stop]

    def _is_large(self, group: int) -> bool:
        return self.stored[group] >= max(SMALLEST_PAGED_GROUP, FOOTERS_IN_A_PAGED_GROUP * self.overhead)

    def _columns_pages(self, group: int, request: Request) -> dict[int, Pages]:
        """Of the wanted columns; empty if they can't be used."""
        if group in self._doubted:
            return {}
        found = dict(enumerate(self._pages.of(group, may_walk=request.sampling).columns))
        wanted = self._columns(request) if found else None
        return found if wanted is None else {number: found[number] for number in wanted}

    def _page_plan(self, group: int, runs: list[Interval], request: Request) -> list[Interval]:
        """The group's rows to read by pages, counted from its first. Empty if that would save little."""
        if not self._is_large(group):
            return []
        first, end = self.firsts[group], self.firsts[group + 1]
        own = [(max(a, first) - first, min(b, end) - first) for a, b in runs if a < end and first < b]
        if not own or own == [(0, end - first)]:
            return []
        columns = list(self._columns_pages(group, request).values())
        if not columns:
            return []
        own = joined_runs(columns, own)
        wanted, whole = (length_of(page_ranges(columns, rows)) for rows in (own, [(0, end - first)]))
        return own if wanted < 0.95 * whole else []

    def _by_pages(self, group: int, runs: list[Interval], stop: int, request: Request) -> Tables:
        """At any doubt, it goes on by reading the group from its start, which also names damage that is real."""
        first = self.firsts[group]
        source = reading.RangeFile(self.file)
        leaves = self._columns(request)
        reached = first + runs[0][0]
        most = 2 * request.read_size(self.file) if self.file.remote else 0
        try:
            columns = self._columns_pages(group, request)
            int96 = self._int96_unit(source, 64 * KIB, [group], leaves)
            buffer_size = max(most // 2 // max(len(columns), 2), 64 * KIB)

            def open_reader(spliced: Any, dictionaries: list[int]) -> pq.ParquetReader:
                return self._open(spliced, buffer_size, dictionaries, int96).reader

            fields = [field for field in self._schema if leaves is None or field.name in request.schema.features]
            settings = open_reader, batch_bytes(request), request.held
            paged = PagedGroup(source, self._metadata, group, columns, fields, *settings)
            readers = None if self.file.remote else self._crowd(group, leaves, request)
            for run in chain.from_iterable(paged.fetches(runs, _FETCHED_RUNS_BYTES if len(runs) > 1 else most)):
                decode = partial(paged.tables, *run)
                tables = in_visits(decode, run[0], OPEN_READERS_BYTES // readers) if readers else decode()
                for row, table in tables:
                    reached = first + row + len(table)
                    yield first + row, table
            return
        except DataError:
            raise
        except (*MALFORMED, Misfit, pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and type(error) is not OSError:  # the network's, and not pyarrow's
                raise
            self._doubted.add(group)
        for row, table in self._from_their_starts([group], reached, stop, request):
            if row + len(table) > reached:
                yield max(row, reached), table.slice(max(reached - row, 0))

    def cost_by_pages(self, intervals: Sequence[Interval], request: Request) -> int:
        runs, total = self._runs(intervals), 0
        if runs:
            for group in self._wanted(runs[0][0], runs[-1][1], request):
                if own := self._page_plan(group, runs, request):
                    columns = list(self._columns_pages(group, request).values())
                    if request.sampling and not self._pages.has_index(group):
                        total += self.stored[group] // _WALKED_PART
                    total += length_of(page_ranges(columns, own) + [pages.dictionary for pages in columns])
                else:
                    total += self.group_cost(
                        group, min(runs[-1][1], self.firsts[group + 1]) - self.firsts[group], request
                    )
        return total

    def _group_at(self, position: int) -> int:
        """The group of the first row at or after `position`, or else of the last row; -1 if there are no rows."""
        return self.group_of(min(self.rows_before(position), self.firsts[-1] - 1))

    def entry_bytes(self, position: int) -> int:
        group = self._group_at(position)
        columns = self._pages.of(group).columns if self._is_large(group) else []
        return sum(pages.largest for pages in columns) or self.stored[group]

    def entry_note(self) -> str | None:
        group = max(range(len(self._groups)), key=self.stored.__getitem__, default=None)
        if group is None or not self._is_large(group):
            return None
        how, columns = self._pages.of(group)
        if not columns:
            return f"from the start of a row group, because {how}"
        whole = [
            n for n, pages in enumerate(columns) if len(pages.firsts) == 2 and pages.largest > 4 * USUAL_PAGE_BYTES
        ]
        if not whole:
            return how
        names = ", ".join(dict.fromkeys(self._leaves[leaf][0] for leaf in whole))
        return f"{how}, but {names} from the start: a single page, or lists whose headers count no rows"

    def prepare(self) -> None:
        for group in filter(self._is_large, range(len(self._groups))):
            self._pages.of(group, may_walk=True)
