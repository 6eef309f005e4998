"""What JSON Lines, JSON, CSV and text share: turning records to blocks of rows, reporting bad ones, and probing.

`framed_text.py` finds the records.
"""

import sys
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from typing import Any

from hf_reshard.formats.base import Block, Probe, Request
from hf_reshard.formats.framed_text import FramedText, OpenedText, Sizes
from hf_reshard.formats.framing import Framing, Lines
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.formats.records import RecordRun
from hf_reshard.rows import DictRows
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.sizes import KIB


class TextualReader(FramedText):
    """The base of a `Reader` for text. A subclass gives `framing`, `parse` and `observe`."""

    columnar = False
    probe_bytes = 256 * KIB  # how much text a probe looks at at a time

    @abstractmethod
    def parse(self, run: RecordRun, request: Request) -> Parsed:
        """The run's rows under `request.schema`. Bad ones are listed in the result, and not raised."""

    @abstractmethod
    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        """Add the rows to `shape`, passing over bad ones: reading reports those."""

    def read(self, lo: int, hi: int, request: Request) -> Iterator[Block]:
        size = self.block_bytes(request)
        sizes = Sizes(max(request.read_size(self.file), size), size, request.places, request.sampling, request.at_rows)
        framing = self.framing()
        for whole in self.runs(lo, hi, sizes, framing):
            for checked in self.checked(whole, framing, request.problems):
                # A compressed file gives megabytes at a time, and a short row grows to the schema's whole width.
                for run in checked.parts(size, request.most_rows):
                    yield from self._blocks(self._parsed(run, request), run, request)

    def checked(self, run: RecordRun, framing: Any, problems: ProblemLog) -> Iterator[RecordRun]:
        """The same records. Each that `framing` gives cause to refuse comes alone, as a run with a `problem`."""
        yield run

    def _parsed(self, run: RecordRun, request: Request) -> Parsed:
        return Parsed(DictRows([]), [], [(0, run.problem)]) if run.problem else self.parse(run, request)

    def _has_good_rows(self, request: Request) -> bool:
        """By the file's head. Asked only on the way to an error."""
        trial = replace(request, problems=ProblemLog(quiet=True), values_now=True)
        head = takewhile(lambda run: not run.problem, islice(self.runs(0, self._end), 4))
        return any(len(self.parse(run, trial).data) for run in head)

    def block_bytes(self, request: Request) -> int:
        """How much text is parsed at a time."""
        return request.parse_size

    def _blocks(self, parsed: Parsed, run: RecordRun, request: Request) -> Iterator[Block]:
        """The good rows as one block, if there are any."""
        for path in parsed.drift:
            request.problems.drift(self.file.name, path)
        data, kept, places = parsed.data, parsed.kept, run.places
        if request.on_bad_rows != "error":
            self._report_bad_rows(parsed, run, request)  # now, since a reading may be left part way through the block
        elif parsed.bad:
            # The rows before a bad one are good, and a take() may need no more.
            assert kept is not None
            data = data.slice(0, bisect_left(kept, parsed.bad[0][0]))
        if len(data) and kept is None:
            yield Block(data, places.first, places.offsets(), places.place)
        elif len(data):
            yield Block(data, places.first, places.offsets()[kept[: len(data)]], partial(_via, places.place, kept))
        if request.on_bad_rows == "error":
            self._report_bad_rows(parsed, run, request)

    def _report_bad_rows(self, parsed: Parsed, run: RecordRun, request: Request) -> None:
        for record, cause in parsed.bad:
            policy = request.on_bad_rows
            lines = run.part(record, record + 1).data.rstrip().count(b"\n") + 1
            others_good = policy != "error" or bool(len(parsed.data)) or self._has_good_rows(request)
            where = f"{self.file.name}, {run.places.describe(record)}" + (f" ({lines} lines)" if lines > 1 else "")
            request.problems.bad_row(where, cause, policy, others_good, lines)

    def probe(self, probe: Probe) -> Shape:
        def within_limit() -> Iterator[RecordRun]:
            for lo, hi in probe.windows or [(0, self._end)]:
                for whole in self.probe_runs(lo, hi):
                    if whole.problem:
                        continue
                    for run in whole.parts(self.probe_bytes, sys.maxsize):
                        yield run
                        probe.decoded += len(run.view)
                        if probe.decoded > probe.limit:
                            return

        shape = self.empty_shape()
        self.observe(within_limit(), shape, probe.nested)
        return shape

    def empty_shape(self) -> Shape:
        """What is known of the columns before any row is seen."""
        return Shape(fields={})

    def probe_runs(self, lo: int, hi: int) -> Iterator[RecordRun]:
        """The records of one of a probe's windows; none if it would take a scan to find them."""
        return self.runs(lo, hi) if not lo or self.splittable else iter(())


class LineReader(TextualReader):
    """The base for a format with one record on each line. A subclass gives `parse` and `observe`."""

    def __init__(self, text: OpenedText) -> None:
        self.newline = text.newline
        super().__init__(text, text.start, type(self).__name__)  # so a class's name is part of its index entries' keys

    def framing(self) -> Framing:
        return Lines(self.newline)


def _via(of_record: Callable[[int], int], kept: Any, row: int) -> int:
    """A row's place, by way of the record that it came from."""
    return of_record(int(kept[row]))
