"""`IndexedDataset`, which `ShardedDataset.indexed()` gives."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from datasets import Features
from datasets.formatting import get_format_type_from_alias

from hf_reshard.access.sources import FileLookup
from hf_reshard.access.table import RowTable
from hf_reshard.errors import warn
from hf_reshard.processes import Portable
from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reports.explanation import Explanation, explain
from hf_reshard.reports.random_rows import cost_of_a_row
from hf_reshard.rows import DictRows, Rows
from hf_reshard.rows.formatter import RowFormatter


class IndexedDataset:
    """A map-style dataset over the files of a `ShardedDataset`. Row `i` is the `i`th row of iterating that.

    A number gives a row. A slice, or a list of numbers, gives a dict of columns, as it does of a `Dataset`.
    """

    def __init__(self, plan: ReadPlan, epoch: int, formatter: RowFormatter, table: RowTable | None = None) -> None:
        self._plan, self._epoch, self._formatter = plan, epoch, formatter
        self._table = table or RowTable.of(plan, epoch)
        if table is None and (cost := cost_of_a_row(plan.op, finds_pages=True)) and cost.advice:
            warn(str(cost))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (Portable((self._plan, self._table)), self._epoch, self._formatter)

    @property
    def features(self) -> Features | None:
        features = self._plan.op.features
        return features and features.copy()

    @property
    def column_names(self) -> list[str] | None:
        return None if self._plan.op.features is None else list(self._plan.op.features)

    @property
    def num_rows(self) -> int:
        return self._table.length

    def __len__(self) -> int:
        return self._table.length

    def __repr__(self) -> str:
        return f"IndexedDataset({{\n    features: {self.column_names or 'Unknown'},\n    num_rows: {len(self)}\n}})"

    def with_format(self, type: str | None = None) -> "IndexedDataset":
        """The same rows in the format `type`, such as "torch". The chain's functions keep the format that they had."""
        formatter = replace(self._formatter, format=get_format_type_from_alias(type))
        return IndexedDataset(self._plan, self._epoch, formatter, self._table)

    def explain(self) -> Explanation:
        """As `ShardedDataset.explain`, with what a random row costs."""
        return explain(self._plan, 1, 1, is_indexed=True)

    def __iter__(self) -> Iterator[Any]:
        return ConsumerPass(self._plan, self._epoch, (0, 1)).rows(self._formatter)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and 0 <= key < self._table.length and (quickly := self._quickly):
            # The way below takes longer over its arrays than over reading 3 kB of JSON.
            ids, row_reader = quickly
            id = ids[key]
            if read := row_reader(id):
                return read(id)
        if isinstance(key, str):
            raise TypeError(f"an indexed dataset takes numbers of rows; for a column, use [:][{key!r}]")
        if isinstance(key, slice):
            key = range(*key.indices(len(self)))
        if np.ndim(key) == 0:
            return self.__getitems__([operator.index(key)])[0]
        if len(key):
            return self._formatter.batch(self._rows(key))
        return self._formatter.batch(DictRows([])) or {name: [] for name in self._formatter.types.hints}

    def __getitems__(self, numbers: Sequence[int]) -> list[Any]:
        """A list of rows, which are read together. A DataLoader calls this."""
        return list(self._formatter.rows(self._rows(numbers))) if len(numbers) else []

    @cached_property
    def _quickly(self) -> tuple[Sequence[int], Callable[[int], Any]] | None:
        """If rows are given just as they are read: their ids, and `FileLookup.row_reader`."""
        lookup, ids = self._table.lookup, self._table.ids
        if not isinstance(lookup, FileLookup) or not self._formatter.plain:
            return None
        return range(len(self)) if ids is None else ids.numbers.data, lookup.row_reader

    def _rows(self, key: Any) -> Rows:
        numbers, length = np.asarray(key), len(self)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise TypeError(f"rows are chosen by a whole number, a slice or a list of whole numbers, not {key!r:.60}")
        outside = numbers[(numbers < -length) | (numbers >= length)]
        if len(outside):
            raise IndexError(f"there is no row {outside[0]} in a dataset of {length} rows")
        numbers, ids = numbers.astype(np.int64) % length, self._table.ids
        return self._table.lookup.rows(numbers if ids is None else ids.numbers[numbers].astype(np.int64))


def _unpickled(parts: Portable, epoch: int, formatter: RowFormatter) -> IndexedDataset:
    plan, table = parts.value
    return IndexedDataset(plan, epoch, formatter, table if table.exists else RowTable.of(plan, epoch))
