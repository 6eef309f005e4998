"""map: change rows with a function, one at a time or in batches."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.chain.function import Calling, past_caught_errors, place_of
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.rows import ArrowRows, DictRows, Rows, concat
from hf_reshard.schema.arrays import concat_tables
from hf_reshard.schema.convert import columns_from_rows, rows_from_columns
from hf_reshard.stages.chunk import Chunk, Feed
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.groups import Groups, Made
from hf_reshard.stages.rowwise import PacedChange, Rowwise
from hf_reshard.stages.stage import Stage


@dataclass(frozen=True, eq=False)
class _Mapping(Calling):
    remove: tuple[str, ...] = ()

    name = "map"
    features = None

    @cached_property
    def hints(self) -> Features:
        return Features({name: feature for name, feature in self.parent.hints.items() if name not in self.remove})

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "remove_columns": self.remove}

    def updated(self, stored: dict[str, Any], given: Any, result: Any) -> dict[str, Any]:
        """The function was `given` a copy of the `stored` columns, so as in stock `datasets`, `pop` removes none.

        Those that it leaves alone keep their stored values, so that media isn't encoded twice.
        """
        if result is None:
            result = given
        elif not isinstance(result, Mapping):
            raise TypeError(f"a function given to map() must return a dict, not {type(result).__name__}")
        # As in stock `datasets`, a removed column comes back only in a dict that the function made itself.
        merged = {**stored, **result} if result is given else stored
        if self.remove:
            merged = {name: value for name, value in merged.items() if name not in self.remove}
        return merged if result is given else {**merged, **result}

    def as_table(self, result: Any) -> pa.Table:
        if not isinstance(result, pa.Table):
            if not hasattr(result, "to_arrow") and not hasattr(result, "iloc"):
                raise TypeError(
                    f"in {self.call.formatter.format} format, map() must return a table, not {type(result)}"
                )
            result = (
                result.to_arrow() if hasattr(result, "to_arrow") else pa.Table.from_pandas(result, preserve_index=False)
            )
        return result.drop_columns([name for name in self.remove if name in result.column_names])


@dataclass(frozen=True, eq=False)
class Map(_Mapping):
    """The function changes one row at a time."""

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        apply = past_caught_errors(self._apply, context.problems.caught)
        return Rowwise(parent, PacedChange(apply, decode=self.call.by_handfuls))

    def _apply(self, chunk: Chunk) -> Chunk:
        call, formatter = self.call, self.call.formatter
        if formatter.is_table:
            results = call.on_rows(chunk, formatter.rows(chunk.data))
            table = concat_tables(list(map(self.as_table, results)), self.nested)
            if len(table) != len(chunk):
                raise ValueError("a map() that changes the number of rows needs batched=True")
            return Chunk(ArrowRows(table), chunk.after)
        stored = chunk.dicts()
        given = list(map(dict.copy if formatter.plain else formatter.row, stored))
        return Chunk(DictRows(list(map(self.updated, stored, given, call.on_rows(chunk, given)))), chunk.after)


@dataclass(frozen=True, eq=False)
class BatchedMap(_Mapping):
    """The function is given a batch, and may return any number of rows."""

    drop_last: bool = False

    joins_rows = True

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        return _Batches(parent, self, context)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "drop_last_batch": self.drop_last}

    def apply(self, group: Chunk) -> tuple[Rows, bool]:
        """Its rows, and whether each is known to come from the row at its own place."""
        formatter = self.call.formatter
        stored = formatter.batch(group.data)
        given = stored if formatter.is_table else dict(stored)
        result = self.call.on_batch(group, given)
        if formatter.is_table:
            return ArrowRows(self.as_table(result)), False
        kept = stored if formatter.plain else columns_from_rows(group.dicts())
        columns = self.updated(kept, given, result)
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"a batched map() gave columns of different lengths, {lengths}; see remove_columns=")
        is_aligned = any(columns[name] is kept.get(name) and length == len(group) for name, length in lengths.items())
        return DictRows(rows_from_columns(columns)), is_aligned

    def is_the_same_alone(self, inputs: list[Chunk], made: Rows) -> bool:
        """Whether each row gives alone what it gave in its batch, as under a tokenizer that doesn't pad."""
        if sum(map(len, inputs)) == len(made):
            with suppress(Exception):  # a function need not work on one row
                alone = [self.apply(chunk.part(n, n + 1))[0] for chunk in inputs for n in range(len(chunk))]
                gives_one_each = all(len(rows) == 1 for rows in alone)
                return gives_one_each and _are_equal(list(concat(alone).dicts()), list(made.dicts()))
        return False


class _Batches(Groups):
    def __init__(self, parent: Stage, op: BatchedMap, context: ReadContext) -> None:
        super().__init__(parent, op.level, context)
        self._op, self._caught, self._tries_each_row = op, context.problems.caught, context.origins

    def next_group(self, feed: Feed) -> Chunk | None:
        size = self._op.call.batch_size or 1
        group = feed.exactly(size)
        return None if group and self._op.drop_last and len(group) < size else group

    def apply(self, group: Chunk, number: int) -> Made:
        try:
            rows, is_aligned = self._op.apply(group)
        except Exception as error:
            if not self._caught.covers(error, place_of(group.end)):
                raise
            return Made(DictRows([]))
        if not is_aligned and self._tries_each_row and self._op.is_the_same_alone([group], rows):
            return Made(rows, range(len(rows)))
        return Made(rows, is_aligned=is_aligned)


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except (ValueError, RuntimeError):  # they hold arrays or tensors
        np.testing.assert_equal(one, other)
        return True
