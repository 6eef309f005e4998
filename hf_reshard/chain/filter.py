"""filter: keep the rows for which a function is true. What the function changes in a row stays changed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import is_, truth
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Value

from hf_reshard.chain.function import Calling, past_caught_errors
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.stall import Stall
from hf_reshard.rows import DictRows, Rows
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import columns_from_rows, rows_from_columns
from hf_reshard.stages.chunk import Chunk, Feed, joined
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.rowwise import Change, PacedChange, Rowwise
from hf_reshard.stages.stage import Stage


@dataclass(frozen=True, eq=False)
class Filter(Calling):
    """Keeps the rows for which the function is true."""

    drops_rows = True

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        stall = Stall(pipeline, "filter() has kept none of") if is_endless else None
        keep = past_caught_errors(partial(self._keep, stall), context.problems.caught)
        if self.call.batch_size:
            return Rowwise(parent, _InBatches(keep, self.call.batch_size))
        return Rowwise(parent, PacedChange(keep, decode=self.call.by_handfuls and not self._sees_only_scalars))

    @property
    def _sees_only_scalars(self) -> bool:
        """Then it can change nothing, and the other columns need not be decoded for it."""
        names, known = self.call.input_columns, self.parent.features or {}
        return bool(names) and all(isinstance(known.get(name), Value) for name in names or ())

    def _keep(self, stall: Stall | None, chunk: Chunk) -> Chunk:
        rows, answers = self._in_a_batch(chunk) if self.call.batch_size else self._one_by_one(chunk)
        flags = bytes(map(truth, answers))
        chunk = Chunk(rows, chunk.after)
        kept = chunk.keep(np.flatnonzero(np.frombuffer(flags, bool))) if 0 in flags else chunk
        if stall:
            stall.note(len(chunk), len(kept))
        return kept

    def shown(self, chunk: Chunk) -> Chunk:
        """Rows that were kept before, as the function leaves them."""
        if self._sees_only_scalars and not self.call.batch_size:
            return chunk
        return Chunk((self._in_a_batch if self.call.batch_size else self._one_by_one)(chunk)[0], chunk.after)

    def _one_by_one(self, chunk: Chunk) -> tuple[Rows, Sequence[Any]]:
        call, formatter = self.call, self.call.formatter
        if formatter.is_table:
            return chunk.data, [_flags(answer)[0] for answer in call.on_rows(chunk, formatter.rows(chunk.data))]
        if self._sees_only_scalars:
            return chunk.data, call.on_rows(chunk, formatter.rows(chunk.data.narrowed(call.input_columns or ())))
        stored = chunk.dicts()
        if formatter.plain:
            return DictRows(stored), call.on_rows(chunk, stored)
        shown = list(map(formatter.row, stored))
        before = list(map(dict, shown))
        answers = call.on_rows(chunk, shown)
        return DictRows(list(map(_with_edits, stored, before, shown))), answers

    def _in_a_batch(self, chunk: Chunk) -> tuple[Rows, Sequence[Any]]:
        call, formatter, rows = self.call, self.call.formatter, chunk.data
        if formatter.is_table:
            answers = _flags(call.on_batch(chunk, formatter.batch(rows)))
        else:
            stored = chunk.dicts()
            shown = formatter.batch(DictRows(stored))
            before = {name: values.copy() if type(values) is list else values for name, values in shown.items()}
            answers = _flags(call.on_batch(chunk, shown))
            rows = DictRows(_batch_with_edits(stored, before, shown))
        if len(answers) != len(chunk):
            raise ValueError(f"a batched filter gave {len(answers)} answers for {len(chunk)} rows")
        return rows, answers


def _with_edits(stored: Row, before: Row, after: Row) -> Row:
    """The function was shown a decoded or formatted copy. What it left alone keeps its stored value."""
    return {name: stored[name] if name in before and before[name] is value else value for name, value in after.items()}


def _batch_with_edits(stored: list[Row], before: dict[str, Any], after: dict[str, Any]) -> list[Row]:
    def is_unchanged(old: Any, new: Any) -> bool:
        return old is new or (type(old) is type(new) is list and len(old) == len(new) and all(map(is_, old, new)))

    changed = {name for name, values in after.items() if not is_unchanged(before.get(name), values)}
    if not changed and after.keys() == before.keys():
        return stored
    columns = columns_from_rows(stored)
    return rows_from_columns({name: values if name in changed else columns[name] for name, values in after.items()})


class _InBatches(Change):
    def __init__(self, keep: Callable[[Chunk], Chunk], size: int) -> None:
        super().__init__(keep)
        self._size, self._waiting, self._count = size, list[Chunk](), 0

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        feed = Feed([chunk])
        while part := feed.some(self._size - self._count):
            self._waiting.append(part)
            self._count += len(part)
            if self._count == self._size:
                yield from self.finish()

    def finish(self) -> list[Chunk]:
        batch, self._waiting, self._count = self._waiting, [], 0
        return [self.change(joined(batch))] if batch else []


def _flags(answer: Any) -> Sequence[Any]:
    if isinstance(answer, pa.Array | pa.ChunkedArray):
        return answer.to_pylist()
    if isinstance(answer, pa.Scalar):
        return [answer.as_py()]
    return list(answer) if hasattr(answer, "__len__") else [answer]
