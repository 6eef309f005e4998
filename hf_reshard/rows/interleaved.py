"""Putting rows together, whatever kinds they are: end to end, or row by row as a blend does."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types
from hf_reshard.rows.dicts import DictRows
from hf_reshard.schema.arrays import concat_tables
from hf_reshard.schema.conform import Row
from hf_reshard.sizes import MIB

_MOST_JOINED_BYTES = 8 * MIB  # permuting a table copies it, so a large window is kept as several


def concat(parts: Sequence[Rows]) -> Rows:
    """At least one part, end to end."""
    first = parts[0]
    if len(parts) == 1:
        return first
    family = first.family
    if all(part.family == family for part in parts) and sum(part.held_bytes for part in parts) <= _MOST_JOINED_BYTES:
        return first.joined(parts[1:])
    return _end_to_end(parts)


def interleave(parts: Sequence[Rows], order: np.ndarray) -> Rows:
    """`order` says, for each row of the result, which part it is the next row of."""
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, InterleavedRows) for part in parts):
        return InterleavedRows(parts, order)
    strands, owners = list[Rows](), np.empty(len(order), np.intp)
    for part, places in zip(parts, _places(order, len(parts)), strict=True):
        own, own_order = part.strands()
        owners[places] = own_order + len(strands)
        strands += own
    return InterleavedRows(strands, owners)


def _end_to_end(parts: Sequence[Rows]) -> Rows:
    """Strands of one family are joined into groups of a bounded size, and the groups take turns in the parts' order."""
    groups: list[list[Rows]] = []
    sizes: list[int] = []
    filling: dict[Hashable, int] = {}  # the group that takes more of each family
    orders = []
    for part in parts:
        strands, order = part.strands()
        numbers: list[int] = []
        for strand in strands:
            number = filling.get(strand.family)
            # Two strands of one part take turns, so they can't follow each other in a group.
            if number is None or number in numbers or sizes[number] + strand.held_bytes > _MOST_JOINED_BYTES:
                number = filling[strand.family] = len(groups)
                groups.append([])
                sizes.append(0)
            groups[number].append(strand)
            sizes[number] += strand.held_bytes
            numbers.append(number)
        orders.append(np.array(numbers, np.intp)[order])
    return interleave([first.joined(later) if later else first for first, *later in groups], np.concatenate(orders))


def _by_strand(order: np.ndarray, count: int) -> np.ndarray:
    """Row numbers sorted by their strand. NumPy's stable sort is several times faster on 16-bit numbers."""
    return np.argsort(order.astype(np.uint16 if count <= 2**16 else np.intp), kind="stable")


def _places(order: np.ndarray, count: int) -> list[np.ndarray]:
    """The numbers of each strand's rows."""
    return np.split(_by_strand(order, count), np.cumsum(np.bincount(order, minlength=count))[:-1])


class InterleavedRows(Rows):
    """Strands of rows that take turns. Each keeps its own kind, and gives its rows in its own order."""

    def __init__(self, strands: Sequence[Rows], order: np.ndarray) -> None:
        self._strands, self._order = strands, order
        self.columnar = all(strand.columnar for strand in strands)
        self.held_bytes = sum(strand.held_bytes for strand in strands)

    def __len__(self) -> int:
        return len(self._order)

    def _counts(self, order: np.ndarray) -> np.ndarray:
        return np.bincount(order, minlength=len(self._strands))

    def _of(self, strands: list[Rows], order: np.ndarray, counts: np.ndarray) -> Rows:
        """`strands` are those whose count isn't 0."""
        return interleave(strands, (np.cumsum(counts > 0) - 1)[order]) if strands else DictRows([])

    def slice(self, start: int, stop: int) -> Rows:
        order = self._order[start:stop]
        before, counts = self._counts(self._order[:start]).tolist(), self._counts(order)
        spans = zip(self._strands, before, counts.tolist(), strict=True)
        return self._of([strand.slice(at, at + count) for strand, at, count in spans if count], order, counts)

    def _numbers_end_to_end(self) -> np.ndarray:
        """Each row's number if the strands were laid end to end."""
        numbers = np.empty(len(self), np.intp)
        numbers[_by_strand(self._order, len(self._strands))] = np.arange(len(self))
        return numbers

    def take(self, numbers: np.ndarray) -> Rows:
        order, lengths = self._order[numbers], self._counts(self._order)
        inner = self._numbers_end_to_end()[numbers] - (np.cumsum(lengths) - lengths)[order]
        places = zip(self._strands, _places(order, len(self._strands)), strict=True)
        return self._of([strand.take(inner[own]) for strand, own in places if len(own)], order, self._counts(order))

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        turns = np.empty(len(self._strands), object)
        turns[:] = [strand.dicts(arrays) for strand in self._strands]
        return map(next, turns[self._order].tolist())

    def arrow(self, types: Types) -> pa.Table:
        tables = [strand.arrow(types) for strand in self._strands]
        if not self.columnar and any(not table.schema.equals(tables[0].schema) for table in tables):
            return types.table_of(list(self.dicts()))  # types found for all rows together change no value
        table = concat_tables(tables, types.nested)
        in_order = not table.num_columns or (np.diff(self._order) >= 0).all()
        return table if in_order else table.take(self._numbers_end_to_end())

    def narrowed(self, columns: tuple[str, ...]) -> Rows:
        return InterleavedRows([strand.narrowed(columns) for strand in self._strands], self._order)

    def copied(self) -> Rows:
        return InterleavedRows([strand.copied() for strand in self._strands], self._order)

    def edited(self, edit: Edit) -> Rows:
        return InterleavedRows([strand.edited(edit) for strand in self._strands], self._order)

    @property
    def handful(self) -> int:
        return min(strand.handful for strand in self._strands)

    def joined(self, later: Sequence[InterleavedRows]) -> Rows:
        return _end_to_end([self, *later])

    def strands(self) -> tuple[Sequence[Rows], np.ndarray]:
        return self._strands, self._order
