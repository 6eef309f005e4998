"""The token ids of several documents, as one array, and the columns that go with them."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa


class Tokens(NamedTuple):
    """The constructors raise ValueError, TypeError or OverflowError for anything but lists of numbers."""

    ids: np.ndarray
    lengths: np.ndarray  # of each document
    others: tuple[np.ndarray, ...] = ()  # columns that have a value for each token
    kept: pa.Table | None = None  # columns that have one for each document

    @staticmethod
    def of_lists(documents: list[Any]) -> Tokens:
        ids = array("q")
        try:
            for document in documents:
                ids.fromlist(document)  # three times faster than NumPy reads a list
        except TypeError:  # tensors or arrays from a user's function, or numbers that aren't whole
            return Tokens.of_arrays([np.asarray(document) for document in documents])
        return Tokens(np.frombuffer(ids, np.int64), lengths_of(documents))

    @staticmethod
    def of_arrays(documents: list[np.ndarray]) -> Tokens:
        lengths = lengths_of(documents)
        # An empty list has no type of its own, and would turn the rest to floats.
        ids = np.concatenate(documents if lengths.all() else [np.empty(0, np.uint8), *compress(documents, lengths)])
        if ids.ndim != 1 or ids.dtype.kind not in "biuf":
            raise ValueError
        return Tokens(ids, lengths)

    @staticmethod
    def of_column(column: pa.Array) -> Tokens:
        """From an Arrow array of lists of integers, with no null."""
        return Tokens(column.flatten().to_numpy(), column.value_lengths().to_numpy())

    def narrowed(self) -> Tokens:
        """As int32, the type of packed rows, unless that would change an id."""
        ids, limits = self.ids, np.iinfo(np.int32)
        fits = np.can_cast(ids.dtype, np.int32) or not len(ids)
        fits = fits or (ids.dtype.kind in "iu" and limits.min <= ids.min() and ids.max() <= limits.max)
        return self._replace(ids=ids.astype(np.int32, copy=False)) if fits else self

    @staticmethod
    def joined(parts: Sequence[Tokens]) -> Tokens:
        parts = [part for part in parts if len(part.lengths)] or [Tokens(np.empty(0, np.int32), np.empty(0, int))]
        if len(parts) == 1:
            return parts[0]
        ids, lengths, others, kept = zip(*parts, strict=True)
        table = None if kept[0] is None else pa.concat_tables(kept, promote_options="permissive")
        columns = tuple(map(np.concatenate, zip(*others, strict=True)))
        return Tokens(np.concatenate(ids), np.concatenate(lengths), columns, table)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def _with(self, tokens: Any, lengths: np.ndarray, documents: np.ndarray) -> Tokens:
        """`tokens` indexes the tokens, and `documents` says where each of `lengths` is from."""
        kept = None if self.kept is None else self.kept.take(documents)
        return Tokens(self.ids[tokens], lengths, tuple(column[tokens] for column in self.others), kept)

    def cut_at(self, cuts: np.ndarray) -> Tokens:
        """From the first of `cuts` to the last, with the documents that the others fall in parted. None is empty."""
        ends = np.cumsum(self.lengths)
        edges = np.union1d(cuts, ends[np.searchsorted(ends, cuts[0]) : np.searchsorted(ends, cuts[-1])])
        return self._with(slice(cuts[0], cuts[-1]), np.diff(edges), np.searchsorted(ends, edges[:-1], "right"))

    def between(self, start: int, stop: int) -> Tokens:
        return self.cut_at(np.array([start, min(stop, len(self.ids))]))

    def take(self, documents: np.ndarray, most: int | None = None) -> Tokens:
        """These documents in this order, each with at most `most` tokens."""
        lengths = self.lengths[documents] if most is None else np.minimum(self.lengths[documents], most)
        moves = self.starts[documents] - (np.cumsum(lengths) - lengths)
        return self._with(np.arange(lengths.sum()) + np.repeat(moves, lengths), lengths, documents)

    def positions(self) -> np.ndarray:
        """Of each token in its document."""
        return (np.arange(len(self.ids)) - np.repeat(self.starts, self.lengths)).astype(np.int32)

    def edge_values(self, column: np.ndarray, at_end: bool) -> np.ndarray:
        """Each document's first or last value; 0 for one that is empty."""
        values = np.zeros(len(self.lengths), column.dtype)
        filled = self.lengths > 0
        values[filled] = column[(self.starts + (self.lengths - 1) * at_end)[filled]]
        return values

    def each_with(self, token: int, at_end: bool, values: Sequence[Any] = ()) -> Tokens:
        """With one more token in every document. `values` are what each of `others` gets there."""
        ids = self.ids if token < 2**31 else self.ids.astype(np.result_type(self.ids, np.int64))
        places = np.cumsum(self.lengths) if at_end else self.starts
        others = tuple(np.insert(column, places, value) for column, value in zip(self.others, values, strict=True))
        return Tokens(np.insert(ids, places, token), self.lengths + 1, others, self.kept)


def lengths_of(documents: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, documents), np.int64, len(documents))
