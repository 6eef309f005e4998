"""CSV records that wait undecoded, in a shuffle's pool.

A pool takes a few records from each of a thousand places. Parsing has a cost for each column, so it is left until
they have been put together: with 2,000 columns, parsing each place by itself took seven times as long.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from hf_reshard.formats.csv.columns import ColumnTyper
from hf_reshard.formats.csv.splitting import CellSplitter
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.formats.records import Places, RecordRun
from hf_reshard.rows import EncodedRows, Rows, Types
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.sizes import MIB


@dataclass(frozen=True)
class CsvDecoder:
    """For records in UTF-8 that each hold a row and end their line. A bad one is an error."""

    splitter: CellSplitter = field(compare=False)
    dialect: Hashable  # all that the splitter goes by, so that the records of files that are alike can be mixed
    typer: ColumnTyper
    spare: tuple[str, ...]
    schema: Schema
    problems: ProblemLog

    def handful(self, records: EncodedRows) -> int:
        return max(min(int(2 * MIB / (records.mean_bytes + 1)), 1024), 1)

    def narrowed(self, columns: tuple[str, ...]) -> "CsvDecoder":
        return self

    def dicts(self, records: EncodedRows) -> Iterator[Row]:
        return chain.from_iterable(rows.dicts() for rows in self._parsed(records))

    def arrow(self, records: EncodedRows, types: Types) -> pa.Table:
        [rows] = self._parsed(records)
        return rows.arrow(types)

    def _parsed(self, records: EncodedRows) -> Iterator[Rows]:
        """It gives the rows before a bad one, and then raises."""
        parsed = self._parse(records)
        for path in filter(self.problems.is_news, parsed.drift):
            self.problems.drift(records.locate(self._first_to_drift(records, path))[0], path)
        number, cause = min(parsed.bad, default=(len(records), None))
        yield parsed.data.slice(0, number)
        if cause:
            raise self.problems.error(", ".join(records.locate(number)), cause, bool(len(parsed.data)))

    def _parse(self, records: EncodedRows) -> Parsed:
        text = b"".join(part for _, _, part in records.texts(max(len(records), 1)))
        run = RecordRun(memoryview(text), Places(0, None, np.cumsum(records.lengths), 0, 0, 1, 1))
        return self.typer.rows(self.splitter.cells(run, np.arange(len(run))), self.schema, list(self.spare))

    def _first_to_drift(self, records: EncodedRows, path: str) -> int:
        def has_drifted(last: int) -> bool:
            return path in self._parse(records.slice(0, last + 1)).drift

        return bisect_left(range(len(records)), True, key=has_drifted)
