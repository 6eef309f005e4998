"""The token ids of several documents, as one array."""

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

    @staticmethod
    def of_lists(documents: list[Any]) -> Tokens:
        ids = array("q")
        try:
            for document in documents:
                ids.fromlist(document)  # three times faster than NumPy reads a list
        except TypeError:  # tensors or arrays from a user's function, or numbers that aren't whole
            return Tokens.of_arrays([np.asarray(document) for document in documents])
        return Tokens(np.frombuffer(ids, np.int64), _lengths(documents))

    @staticmethod
    def of_arrays(documents: list[np.ndarray]) -> Tokens:
        lengths = _lengths(documents)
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
        fits = fits or ids.dtype.kind in "iu" and limits.min <= ids.min() and ids.max() <= limits.max
        return self._replace(ids=ids.astype(np.int32, copy=False)) if fits else self

    def each_ending_with(self, token: int) -> Tokens:
        ids = self.ids if token < 2**31 else self.ids.astype(np.result_type(self.ids, np.int64))
        return Tokens(np.insert(ids, np.cumsum(self.lengths), token), self.lengths + 1)


def _lengths(documents: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, documents), np.int64, len(documents))
