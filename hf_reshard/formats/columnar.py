"""What formats stored in groups of rows share: each group has a stretch of positions, spread evenly over its rows."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.errors import DataError
from hf_reshard.formats.base import WIDEST_BLOCK, Block, Estimate, Interval, Probe, Request, spread
from hf_reshard.formats.parsed import conformed
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.formats.soundness import unsound_rows
from hf_reshard.rows import ArrowRows
from hf_reshard.schema import labels
from hf_reshard.schema.arrays import Misfit, conform_table, has_dictionary, has_json
from hf_reshard.schema.conform import Schema
from hf_reshard.schema.convert import to_rows
from hf_reshard.schema.shape import Shape
from hf_reshard.schema.unify import features_of, portable
from hf_reshard.storage import reading
from hf_reshard.storage.files import SHIFT, File


class ColumnarReader(ABC):
    """The base of a `Reader` for such a format. A subclass gives the groups' sizes, `tables` and `probe`."""

    columnar = counted = True
    overhead = 512

    def __init__(self, file: File, rows: Sequence[int], stored: Sequence[int], decoded: int) -> None:
        """`rows` and `stored` give each group's number of rows and of bytes."""
        self.file, self.stored, self._decoded = file, stored, decoded
        self.firsts = [0, *accumulate(rows)]  # the number of each group's first row, and then the number of rows
        weights = [0, *accumulate(max(size, 1) if count else 0 for size, count in zip(stored, rows, strict=True))]
        self._edges = [(file.size << SHIFT) * weight // max(weights[-1], 1) for weight in weights]

    @abstractmethod
    def tables(self, start: int, stop: int, request: Request) -> Iterator[tuple[int, pa.Table]]:
        """Tables that cover rows [start, stop), each with the number of its first row. They may hold more."""

    @abstractmethod
    def probe(self, probe: Probe) -> Shape: ...

    def stored_schema(self) -> pa.Schema:
        """The file's own, with what `datasets` has noted in it."""
        return pa.schema([])

    @cached_property
    def _labelled(self) -> Features:
        stored = self.stored_schema()
        return features_of(stored) if b"ClassLabel" in (stored.metadata or {}).get(b"huggingface", b"") else Features()

    def renumberings(self, schema: Schema) -> dict[str, labels.Renumber]:
        """For the columns whose labels have other numbers in this file than in the dataset."""
        return labels.renumberings(self._labelled, schema.features)

    def group_of(self, row: int) -> int:
        return bisect_right(self.firsts, row) - 1

    def bundles(self, groups: Iterable[int], most: int) -> Iterator[list[int]]:
        """Neighbouring groups, together up to `most` stored bytes, so that each bundle can be one read."""
        bundle: list[int] = []
        limits = reading.read_sizes(self.file, most)
        size, limit = 0, next(limits)
        for group in groups:
            if bundle and (group != bundle[-1] + 1 or size + self.stored[group] > limit):
                yield bundle
                bundle, size, limit = [], 0, next(limits)
            bundle.append(group)
            size += self.stored[group]
        if bundle:
            yield bundle

    def position(self, row: int) -> int:
        """A group's rows are spread evenly between its edges, which follow the groups' stored sizes."""
        group = self.group_of(row)
        first, rows = self.firsts[group], self.firsts[group + 1] - self.firsts[group]
        return self._edges[group] + (row - first) * (self._edges[group + 1] - self._edges[group]) // rows

    def offsets(self, start: int, stop: int) -> np.ndarray:
        """How far each of these rows lies beyond the first."""
        origin, parts = self.position(start), []
        for group in range(self.group_of(start), self.group_of(stop - 1) + 1):
            first, end = self.firsts[group], self.firsts[group + 1]
            if first < end:
                numbers = np.arange(max(start, first) - first, min(stop, end) - first)
                inside = spread(numbers, self._edges[group + 1] - self._edges[group], end - first)
                parts.append(inside + np.uint64((self._edges[group] - origin) % 2**64))
        return np.concatenate(parts)

    def byte_edges(self) -> Iterator[np.ndarray]:
        """Where each row begins and the last one ends, some at a time, if the format keeps a row's bytes together."""
        return iter(())

    def rows_before(self, position: int) -> int:
        if position >= self._edges[-1]:
            return self.firsts[-1]
        group = bisect_right(self._edges, position) - 1
        edge, rows = self._edges[group], self.firsts[group + 1] - self.firsts[group]
        # The inverse of `position`, rounded up.
        return self.firsts[group] - (edge - position) * rows // (self._edges[group + 1] - edge)

    def read(self, lo: int, hi: int, request: Request) -> Iterator[Block]:
        start, stop = self.rows_before(lo), self.rows_before(hi)
        try:
            if start < stop:
                for first, table in self.tables(start, stop, request):
                    skip = max(start - first, 0)
                    wanted = min(stop - first, len(table))
                    step = _block_rows(table, request)
                    if self.file.size << SHIFT > WIDEST_BLOCK and wanted > skip:
                        width = self.position(first + wanted - 1) - self.position(first + skip)
                        step = min(step, max((wanted - skip) * WIDEST_BLOCK // (width + 1), 1))
                    for row in range(skip, wanted, step):
                        yield from self._sound(table[row : min(row + step, wanted)], first + row, request)
                    if first + len(table) >= stop:
                        return
        except Exception as error:  # names no global: those are gone when Python closes this generator at exit
            if type(error) is not OSError and not isinstance(error, pa.ArrowException):
                raise
            raise DataError(f"{self.file.name}, from row {start}: damaged data ({error})") from error

    def _sound(self, table: pa.Table, first: int, request: Request) -> Iterator[Block]:
        """A table's rows, without those that Python can't hold.

        Checking text costs a quarter of the time, so where a bad row is an error, that is left until it is given.
        """
        if request.may_defer and not request.checks_values:
            try:
                blocks = list(self._conform(table, first, request))
            except DataError:  # it had to become Python values already, and one couldn't
                if not unsound_rows(table):
                    raise
            else:
                yield from blocks
                return
        start, unsound = 0, unsound_rows(table)
        for row in (*unsound, len(table)):
            if start < row:
                yield from self._conform(table[start:row], first + start, request)
            if (start := row + 1) <= len(table):
                where = f"{self.file.name}, row {first + row}"
                request.problems.bad_row(where, unsound[row], request.on_bad_rows, len(unsound) < len(table))

    def _name_unsound_row(self, start: int, stop: int, request: Request) -> None:
        """Read some rows again, with the checks that were put off. It raises if one of them is bad."""
        checking = replace(request, checks_values=True, problems=ProblemLog(quiet=True))
        for _ in self.read(self.position(start), self.position(stop - 1) + 1, checking):
            pass

    def _conform(self, table: pa.Table, first: int, request: Request) -> Iterator[Block]:
        schema, number = request.schema.for_structs, partial(int.__add__, first)

        position = self.position(first)
        offsets = self.offsets(first, first + len(table))
        if changes := self.renumberings(schema):
            table = labels.renumbered_table(table, changes)
        if schema.has_room_for(table.column_names) and (request.arrow or not _becomes_json(table.schema, schema)):
            try:
                table = conform_table(table, schema.arrow, keep_dictionaries=True)
            except Misfit:
                pass
            else:
                rows = ArrowRows(table, rechecks=(partial(self._name_unsound_row, first, first + len(table), request),))
                yield Block(rows, position, offsets, number)
                return
        parsed = conformed(to_rows(table), schema)
        for path in parsed.drift:
            request.problems.drift(self.file.name, path)
        for row, cause in parsed.bad:
            request.problems.bad_row(
                f"{self.file.name}, row {first + row}", cause, request.on_bad_rows, bool(parsed.kept)
            )
        if kept := parsed.kept:
            yield Block(parsed.data, position, offsets[kept], lambda i: number(kept[i]))

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        start, stop = self.rows_before(lo), self.rows_before(hi)
        if limit is None or stop - start < limit:
            return hi, stop - start
        return self.position(start + limit - 1) + 1 if limit else lo, limit

    def unit(self, position: int) -> Interval | None:
        group = bisect_right(self._edges, position) - 1
        return (self._edges[group], self._edges[group + 1]) if group + 1 < len(self._edges) else None

    def group_cost(self, group: int, rows: int, request: Request) -> int:
        """Bytes fetched to read a group's first `rows` rows."""
        return self.stored[group]

    def cost(self, lo: int, hi: int, request: Request) -> int:
        start, stop = self.rows_before(lo), self.rows_before(hi)
        groups = range(self.group_of(start), self.group_of(stop - 1) + 1) if start < stop else ()
        return sum(self.group_cost(g, min(stop, self.firsts[g + 1]) - self.firsts[g], request) for g in groups)

    def cost_by_pages(self, intervals: Sequence[Interval], request: Request) -> int:
        """As `cost`, which is that of reading groups from their start, for a reader that can do better."""
        return self.cost(intervals[0][0], intervals[-1][1], request)

    def entry_bytes(self, position: int) -> int:
        """The most bytes that are read in vain to begin in the group around `position`."""
        return self.stored[bisect_right(self._edges, position) - 1]

    def entry_note(self) -> str | None:
        """For `explain()`: how a group is entered in its middle, if groups are large enough for that to matter."""
        return None

    def open_bytes(self) -> int:
        """About what a reading of all columns holds while it waits inside a group; 0 where that is little."""
        return 0

    def estimate(self) -> Estimate:
        groups = len(set(self._edges)) - 1
        return Estimate(self.firsts[-1], self._decoded, self.file.size // max(groups, 1))

    def prepare(self) -> None:  # noqa: B027
        """Opening the file found all there is to know."""


def _block_rows(table: pa.Table, request: Request) -> int:
    """Few enough that a block is a few megabytes once its dictionaries are decoded and its missing columns added."""
    if not table.schema.equals(request.schema.arrow) and any(map(has_dictionary, table.schema.types)):
        return min(16 * ArrowRows(table).handful, request.most_rows)
    return request.most_rows


def _becomes_json(stored: pa.Schema, schema: Schema) -> bool:
    """Going through Json text would turn a date or bytes into text, which rows need not suffer."""
    wanted = schema.arrow
    return schema.has_json and any(
        column.name in schema.features
        and has_json(kind := wanted.field(column.name).type)
        and kind != portable(column.type)
        for column in stored
    )
