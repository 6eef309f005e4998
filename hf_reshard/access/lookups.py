"""For each operation of a chain: its rows, by their ids. Each asks the lookups beneath it, and applies its own step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from hf_reshard.access.columns import Column
from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.combine import Combination, Zip
from hf_reshard.chain.filter import Filter
from hf_reshard.chain.map import BatchedMap
from hf_reshard.chain.op import RowStep
from hf_reshard.chain.pack import Pack
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.errors import DataError
from hf_reshard.rows import DictRows, Rows, concat, interleave
from hf_reshard.stages.chunk import Chunk, Mark
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.pack.tokens import Tokens
from hf_reshard.stages.rowwise import Change, Rowwise
from hf_reshard.stages.sequence import CountMark
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Work


@dataclass(eq=False)
class Lookup(ABC):
    context: ReadContext

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @abstractmethod
    def rows(self, ids: np.ndarray) -> Rows:
        """At least one id. They may come in any order, and more than once."""

    def chunks(self, ids: np.ndarray) -> list[Chunk]:
        """The same rows, for a stage."""
        return [Chunk(self.rows(ids), lambda _: None)]


class Given(Stage):
    """Rows that are at hand. It is never asked for its work."""

    def __init__(self, chunks: list[Chunk]) -> None:
        self._chunks = chunks

    def chunks(self) -> Iterator[Chunk]:
        return iter(self._chunks)

    def work(self, start: Mark, stop: Mark) -> Work:
        raise NotImplementedError


def in_any_order(ids: np.ndarray, in_order: Callable[[np.ndarray], Rows]) -> Rows:
    """`in_order` takes ids that rise. One that comes again is read again, since a function may change its row."""
    if len(ids) == 1:
        return in_order(ids)
    parts, places, left = [], [], np.arange(len(ids))
    while len(left):
        distinct, firsts = np.unique(ids[left], return_index=True)
        parts.append(in_order(distinct))
        places.append(left[firsts])
        left = np.delete(left, firsts)
    return concat(parts).take(np.argsort(np.concatenate(places)))


def _all_rows(stage: Stage, at_least: int) -> Rows:
    parts = [chunk.data for chunk in stage.chunks()]
    if sum(map(len, parts)) < at_least:
        raise DataError("a step gives other rows than it did for indexed(); functions must be deterministic")
    return concat(parts)


@dataclass(eq=False)
class StepsLookup(Lookup):
    """Steps on single rows, which keep their ids. A filter is called again, but only for what it changes in a row."""

    parent: Lookup
    steps: list[RowStep]

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self.steps[-1].pipeline(self.context)

    def rows(self, ids: np.ndarray) -> Rows:
        stage: Stage = Given(self.parent.chunks(ids))
        for step in self.steps:
            if isinstance(step, Filter):
                stage = Rowwise(stage, Change(step.shown))
            else:
                stage = step.stage(stage, self._pipeline, self.context, False)
        return _all_rows(stage, len(ids))


@dataclass(eq=False)
class IndexLookup(Lookup):
    """The rows of a step that is given their indices. An id is a place in the two columns."""

    parent: Lookup
    parent_ids: Column
    indices: Column

    def note(self, ids: np.ndarray, indices: np.ndarray) -> np.ndarray:
        self.parent_ids.extend(ids)
        self.indices.extend(indices)
        return np.arange(len(self.indices) - len(ids), len(self.indices))

    def rows(self, ids: np.ndarray) -> Rows:
        return self.parent.rows(self.parent_ids.numbers[ids])

    def chunks(self, ids: np.ndarray) -> list[Chunk]:
        """One a row, since the indices in a chunk must follow each other."""
        rows = self.rows(ids)
        marks = (CountMark(0, index, None) for index in self.indices.numbers[ids].tolist())
        return [Chunk(rows.slice(n, n + 1), lambda _, mark=mark: mark) for n, mark in enumerate(marks)]  # type: ignore[misc]


@dataclass(eq=False)
class CombinedLookup(Lookup):
    """A blend or a concatenation. An id is that of a source's row, times the number of sources, plus that source's."""

    op: Combination
    sources: dict[int, Lookup]

    def rows(self, ids: np.ndarray) -> Rows:
        inner, numbers = np.divmod(ids, len(self.op.all_sources))
        used, order = np.unique(numbers, return_inverse=True)
        conformed = self.op.labelled if isinstance(self.op, Blend) else self.op.conformed
        parts = []
        for number in used.tolist():
            own = inner[numbers == number]
            parts.append(_all_rows(conformed(Given(self.sources[number].chunks(own)), number, self.context), len(own)))
        return interleave(parts, order)


@dataclass(eq=False)
class ZipLookup(Lookup):
    """Datasets side by side. An id is a place in the columns, which hold each one's id, or -1 once it has ended."""

    op: Zip
    sources: list[Lookup]
    source_ids: list[Column]

    def rows(self, ids: np.ndarray) -> Rows:
        rows = [dict.fromkeys(self.op.hints) for _ in ids]
        for source, column in zip(self.sources, self.source_ids, strict=True):
            own = column.numbers[ids]
            places = np.flatnonzero(own >= 0)
            if len(places):
                for place, row in zip(places.tolist(), source.rows(own[places]).dicts(), strict=True):
                    rows[place].update(row)
        return DictRows(rows)


@dataclass(eq=False)
class GroupLookup(Lookup):
    """A step that takes rows a group at a time, and must make a row's whole group again.

    An odd id is twice a row's number among all that were noted, plus one. An even one is twice the id of the parent's
    row, for a batched `map` that has been seen to make the same row of that one alone.
    """

    parent: Lookup
    step: RowStep
    inputs: Column  # the ids of each group's rows, end to end
    first_inputs: Column  # for each group, where it begins in those
    first_outputs: Column  # and among the rows that were made
    made: int = 0

    def note(self, inputs: np.ndarray, made: int) -> np.ndarray:
        self.first_inputs.extend([len(self.inputs)])
        self.first_outputs.extend([self.made])
        self.inputs.extend(inputs)
        self.made += made
        return 2 * np.arange(self.made - made, self.made) + 1

    def made_of(self, chunks: list[Chunk], at_least: int) -> Rows:
        step = replace(self.step, drop_last=False) if isinstance(self.step, BatchedMap) else self.step
        return _all_rows(step.stage(Given(chunks), self._pipeline, self.context, False), at_least)

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self.step.pipeline(self.context)

    def rows(self, ids: np.ndarray) -> Rows:
        numbers, is_noted = np.divmod(ids, 2)
        parts = [self._alone(numbers[is_noted == 0])] if not is_noted.all() else []
        parts += [in_any_order(numbers[is_noted == 1], self._from_groups)] if is_noted.any() else []
        return interleave(parts, is_noted)

    def _alone(self, ids: np.ndarray) -> Rows:
        assert isinstance(self.step, BatchedMap)
        singles = (chunk.part(n, n + 1) for chunk in self.parent.chunks(ids) for n in range(len(chunk)))
        return concat([self.step.apply(single)[0] for single in singles])

    def _from_groups(self, numbers: np.ndarray) -> Rows:
        groups, parts = self.first_outputs.numbers.searchsorted(numbers, "right") - 1, []
        for group in np.unique(groups).tolist():
            firsts = self.first_inputs.numbers
            first = firsts[group]
            stop = firsts[group + 1] if group + 1 < len(firsts) else len(self.inputs)
            wanted = numbers[groups == group] - self.first_outputs.numbers[group]
            parts.append(self.made_of(self.parent.chunks(self.inputs.numbers[first:stop]), wanted[-1] + 1).take(wanted))
        return concat(parts)


@dataclass(eq=False)
class PackLookup(Lookup):
    """Packed rows. The columns list the documents as they were packed. An id is that of a token among all of theirs."""

    parent: Lookup
    step: Pack
    documents: Column
    skipped: Column  # tokens at each one's start
    ends: Column  # the id after each one's last token
    tokens: int = 0

    def note(self, documents: np.ndarray, skipped: np.ndarray, lengths: np.ndarray) -> int:
        """It returns the id of their first token."""
        first, self.tokens = self.tokens, self.tokens + int(lengths.sum())
        self.documents.extend(documents)
        self.skipped.extend(skipped)
        self.ends.extend(first + np.cumsum(lengths))
        return first

    def rows(self, ids: np.ndarray) -> Rows:
        ends, length = self.ends.numbers, self.step.seq_len + self.step.shift_labels
        firsts, lasts = (ends.searchsorted(tokens, "right").tolist() for tokens in (ids, ids + length - 1))
        spans = [range(first, last + 1) for first, last in zip(firsts, lasts, strict=True)]
        tokens = self.step.documents(self.parent.rows(self.documents.numbers[np.concatenate(spans)]))
        starts, rows = iter(tokens.starts.tolist()), []
        for id, span in zip(ids.tolist(), spans, strict=True):
            parts = []
            for place in span:
                begin = ends.item(place - 1) if place else 0
                shift = next(starts) + self.skipped.numbers.item(place) - begin  # from an id to a place in `tokens`
                parts.append(tokens.between(max(begin, id) + shift, min(ends.item(place), id + length) + shift))
            rows.append(self.step.row_shape.full_rows(Tokens.joined(parts)))
        return concat(rows)
