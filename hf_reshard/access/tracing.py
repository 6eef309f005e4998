"""Running a chain on its rows' ids. A reading whose context has a `Tracer` asks it for its spaces and stages.

Pools, blends and limits only move rows about, so they take `Traced` rows as they take any. A step that looks at values
gets the rows themselves, and the ids travel through it in the marks.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.access.columns import Folder
from hf_reshard.access.lookups import (
    CombinedLookup,
    GroupLookup,
    IndexLookup,
    Lookup,
    PackLookup,
    StepsLookup,
    ZipLookup,
)
from hf_reshard.access.sources import FileLookup, NumberLookup
from hf_reshard.access.traced import Traced
from hf_reshard.chain.combine import Combination, Zip
from hf_reshard.chain.function import Calling, index_of
from hf_reshard.chain.map import BatchedMap
from hf_reshard.chain.op import Op, Origin, RowStep, Step, unstacked
from hf_reshard.chain.pack import Pack
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.sources import Source
from hf_reshard.chain.split_steps import RowBlocks, RowHashes
from hf_reshard.formats.base import Interval
from hf_reshard.rows import Rows
from hf_reshard.source.space import Located, Space
from hf_reshard.stages.chunk import Chunk, Mark
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.pack.tokens import Tokens
from hf_reshard.stages.pack.wrapping import Wrapping
from hf_reshard.stages.rowwise import Change, Rowwise
from hf_reshard.stages.stage import PassingOn, Stage
from hf_reshard.work.items import Trimmed


class Tracer:
    """It also makes each operation's lookup, and notes there what that must know."""

    def __init__(self, context: ReadContext, folder: Folder, has_values: bool) -> None:
        """`context` is for the lookups. Without `has_values`, no row is read."""
        self._context, self._folder, self.has_values = context, folder, has_values
        self._lookups: dict[Op, Any] = {}
        self._numbered: dict[Op, IndexLookup] = {}
        self._fixed_rows: dict[Hashable, np.ndarray] = {}

    def lookup(self, op: Op) -> Any:
        if op not in self._lookups:
            self._lookups[op] = self._new_lookup(op)
        return self._lookups[op]

    def _new_lookup(self, op: Op) -> Lookup:
        context, column = self._context, self._folder.column
        if isinstance(op, Source):
            return FileLookup.of(op, context, self._folder)
        if isinstance(op, Origin):
            return NumberLookup(context, op)
        if isinstance(op, Zip):
            return ZipLookup(context, op, list(map(self.lookup, op.sources)), [column() for _ in op.sources])
        if isinstance(op, Combination):
            return CombinedLookup(context, op, dict(enumerate(map(self.lookup, op.all_sources))))
        if isinstance(op, Pack) and not op.best_fit:
            return PackLookup(context, self._beneath(op), op, column(), column(), column())
        if isinstance(op, RowStep) and op.joins_rows:
            return GroupLookup(context, self._beneath(op), op, column(), column(), column())
        if isinstance(op, RowStep) and _takes_indices(op):
            return StepsLookup(context, self._beneath(op), [op])
        base, steps = unstacked(op, _keeps_ids)
        changing = [step for step in steps if isinstance(step, RowStep) and not _only_selects(step)]
        return StepsLookup(context, self.lookup(base), changing) if changing else self.lookup(base)

    def _beneath(self, step: RowStep) -> Lookup:
        """That of the rows which a step is given."""
        return self._indexed(step) if _takes_indices(step) else self.lookup(step.parent)

    def _indexed(self, step: RowStep) -> IndexLookup:
        if step not in self._numbered:
            columns = self._folder.column(), self._folder.column()
            self._numbered[step] = IndexLookup(self._context, self.lookup(step.parent), *columns)
        return self._numbered[step]

    # What a reading asks for.

    def space(self, op: Origin, space: Space) -> Any:
        return _TracedSpace(space, self.lookup(op), self.has_values)

    def rows_in_order(
        self, name: Hashable, read_all: Callable[[], Iterator[Rows]], start: int, stop: int
    ) -> Iterator[Rows]:
        """Without values: some of a fixed run of rows, which is traced just once."""
        if name not in self._fixed_rows:
            self._fixed_rows[name] = np.concatenate([Traced.of(rows).ids for rows in read_all()])
        yield Traced(None, self._fixed_rows[name][start:stop])

    def of_source(self, op: Combination, number: int, stage: Stage) -> Stage:
        return _with_ids(stage, lambda _, ids: ids * len(op.all_sources) + number)

    def side_by_side(self, op: Zip, sources: list[Stage], join: Callable[[list[Stage]], Stage]) -> Stage:
        columns = self.lookup(op).source_ids

        def ids_of(chunk: Chunk) -> np.ndarray:
            marks = [chunk.after(row) for row in range(len(chunk))]
            for n, column in enumerate(columns):
                column.extend([mark.marks[n].id if mark.read[n] == max(mark.read) else -1 for mark in marks])
            return np.arange(len(columns[0]) - len(chunk), len(columns[0]))

        return _Retraced(join(list(map(_Untraced, sources))), ids_of)

    def stage(self, step: RowStep, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        def over(stage: Stage) -> Stage:
            return step.stage(stage, pipeline, context, is_endless)

        if _only_selects(step):
            return over(parent)
        if _takes_indices(step):
            numbered = self._indexed(step)
            parent = _with_ids(parent, lambda chunk, ids: numbered.note(ids, index_of(chunk, 0) + np.arange(len(ids))))
        if isinstance(step, Pack) and not step.best_fit:
            return TracedWrapping(parent, over(parent), self.lookup(step))
        if step.joins_rows:
            inputs = _Untraced(parent, keeps_chunks=True)
            return _Retraced(over(inputs), _Grouping(self.lookup(step), inputs).ids_of)
        if not self.has_values:
            return parent
        if isinstance(parent, _Retraced) and parent.ids_of is _ids_in_marks:  # the ids are in the marks already
            return _Retraced(over(parent.parent), _ids_in_marks)
        return _Retraced(over(_Untraced(parent)), _ids_in_marks)


def _takes_indices(op: Op) -> bool:
    return isinstance(op, Calling) and op.call.with_indices


def _only_selects(step: Step) -> bool:
    """Whether it changes no value, and needs none."""
    return isinstance(step, RowBlocks | RowHashes)


def _keeps_ids(op: Op) -> bool:
    return not op.starts_a_pipeline and not op.joins_rows and not _takes_indices(op)


def _with_ids(stage: Stage, new_ids: Callable[[Chunk, np.ndarray], np.ndarray]) -> Stage:
    def change(chunk: Chunk) -> Chunk:
        traced = Traced.of(chunk.data)
        return Chunk(Traced(traced.rows, new_ids(chunk, traced.ids)), chunk.after)

    return Rowwise(stage, Change(change))


class _TracedSpace:
    """As much of a `Space` as stages use."""

    def __init__(self, space: Space, lookup: Any, has_values: bool) -> None:
        self._space, self._lookup, self._has_values = space, lookup, has_values
        self.end, self.name_of, self.is_remote = space.end, space.name_of, False  # ids are given by one thread

    def read(self, intervals: Sequence[Interval]) -> Iterator[Located]:
        if self._has_values or not self._space.countable:
            for found in self._space.read(intervals):
                yield found._replace(rows=Traced(found.rows if self._has_values else None, self._lookup.ids_of(found)))
        else:
            for ids, first, offsets in self._lookup.ids_in(self._space, intervals):
                yield Located(Traced(None, ids), first, offsets)


class _IdMark(NamedTuple):
    id: int
    number: int  # among the rows of the reading
    after: Callable[[int], Mark]
    row: int

    @property
    def inner(self) -> Mark:
        return self.after(self.row)


class _Untraced(PassingOn):
    """The rows themselves, with their ids in their marks."""

    wraps_marks = True

    def __init__(self, parent: Stage, keeps_chunks: bool = False) -> None:
        super().__init__(parent)
        self._keeps_chunks = keeps_chunks
        self.kept: list[Chunk] = []

    def chunks(self) -> Iterator[Chunk]:
        given = 0
        for chunk in self.parent.chunks():
            traced = Traced.of(chunk.data)
            assert traced.rows is not None
            own = Chunk(traced.rows, partial(_id_mark, traced.ids, given, chunk.after))
            if self._keeps_chunks:
                self.kept.append(own)
            given += len(own)
            yield own


def _id_mark(ids: np.ndarray, first: int, after: Callable[[int], Mark], row: int) -> _IdMark:
    return _IdMark(ids.item(row), first + row, after, row)


def _ids_in_marks(chunk: Chunk) -> np.ndarray:
    return np.array([chunk.after(row).id for row in range(len(chunk))])


class _Retraced(PassingOn):
    def __init__(self, parent: Stage, ids_of: Callable[[Chunk], np.ndarray]) -> None:
        super().__init__(parent)
        self.ids_of = ids_of

    def chunks(self) -> Iterator[Chunk]:
        return (Chunk(Traced(chunk.data, self.ids_of(chunk)), chunk.after) for chunk in self.parent.chunks())


class _Grouping:
    """Notes the groups of one reading. Each comes as one chunk."""

    def __init__(self, lookup: GroupLookup, inputs: _Untraced) -> None:
        self._lookup, self._inputs = lookup, inputs
        self._may_go_alone = isinstance(lookup.step, BatchedMap)

    def ids_of(self, made: Chunk) -> np.ndarray:
        group, kept = made.end.group, self._inputs.kept
        first = group.start.number + 1 if group.start else 0
        stop = group.stop.number + 1
        spans = ((chunk, chunk.after(0).number) for chunk in kept)
        parts = [chunk.part(max(first - at, 0), stop - at) for chunk, at in spans if first - len(chunk) < at < stop]
        kept[:] = [chunk for chunk in kept if chunk.end.number >= stop]
        ids = np.concatenate(list(map(_ids_in_marks, parts)))
        step: Any = self._lookup.step
        self._may_go_alone = self._may_go_alone and step.is_the_same_alone(parts, made.data)
        return 2 * ids if self._may_go_alone else self._lookup.note(ids, len(made))


# `pack` on traced rows. It notes which tokens of which documents each row holds.


class TracedWrapping(Wrapping):
    """Without values, its documents are Megatron's, whose lengths the `.idx` gives. Their tokens are then zeros."""

    def __init__(self, parent: Stage, plain: Any, lookup: PackLookup) -> None:
        """`plain` is the `Wrapping` that it stands in for."""
        super().__init__(parent, plain._documents, plain._shape, plain._level, plain._most)
        self._lookup, self._has_values = lookup, True
        # Of each document that the next row may hold: its id, the first of its tokens that is left, and their number.
        self._waiting = np.empty((3, 0), np.int64)

    def _tokens_of(self, chunk: Chunk, trimmed: Trimmed | None) -> Tokens:
        traced, step = Traced.of(chunk.data), self._lookup.step
        self._has_values = traced.rows is not None
        if traced.rows is None:
            source: Any = self._lookup.parent
            lengths = source.token_counts(traced.ids) + (step.bos is not None) + (step.eos is not None)
            tokens = self._trimmed(Tokens(np.zeros(lengths.sum(), np.uint8), lengths), trimmed)
        else:
            tokens = super()._tokens_of(Chunk(traced.rows, chunk.after), trimmed)
        skipped = np.full(len(chunk), trimmed.start if trimmed else 0)
        self._waiting = np.hstack([self._waiting, [traced.ids, skipped, tokens.lengths - skipped]])
        return tokens

    def _full_rows(self, tokens: Tokens, count: int) -> Rows:
        waiting, used = self._waiting[:, self._waiting[2] > 0], count * self._shape.seq_len
        first = self._lookup.note(*waiting)
        gone = np.clip(used - (np.cumsum(waiting[2]) - waiting[2]), 0, waiting[2])
        self._waiting = np.array([waiting[0], waiting[1] + gone, waiting[2] - gone])
        rows = super()._full_rows(tokens, count) if self._has_values else None
        return Traced(rows, first + np.arange(0, used, self._shape.seq_len))
