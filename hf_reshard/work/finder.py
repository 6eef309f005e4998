"""What dealing and shuffling must ask of the data. `chain/pipeline.py` answers."""

from __future__ import annotations

from typing import Protocol

from hf_reshard.source.space import SizeEstimate, Space
from hf_reshard.work.items import Shuffled, Work
from hf_reshard.work.units import Units


class Finder(Protocol):
    """For the rows as they are after a chain's first `level` steps."""

    @property
    def level(self) -> int: ...

    @property
    def space(self) -> Space:
        """That of the source."""

    @property
    def is_blend(self) -> bool: ...

    @property
    def has_schedule(self) -> bool: ...

    @property
    def counted_level(self) -> int:
        """The level of the last step that doesn't give one row for each row, or 0."""

    @property
    def joined_level(self) -> int:
        """The level of the last step that takes neighbouring rows together, or 0."""

    @property
    def unshuffled_level(self) -> int:
        """The level of the last step whose rows a shuffle beneath it would change, or 0."""

    @property
    def wrapped_level(self) -> int:
        """The level of the last `pack` that drops the tokens which fill no row, or 0."""

    @property
    def grouped_level(self) -> int:
        """The level of the last `batch(by_column=…)`, or 0."""

    def packed_rows(self, work: Work) -> int:
        """An estimate, at the `wrapped_level`."""

    def first_group_rows(self, work: Work) -> int:
        """At the `grouped_level`: how many rows the first group is made of."""

    def at(self, level: int) -> Finder: ...

    def source(self, number: int) -> Finder:
        """Of a blend or a concatenation."""

    def size_estimate(self) -> SizeEstimate:
        """Of the source's rows."""

    def row_bytes(self) -> float:
        """About what a row at this level takes in memory."""

    def units(self, item: Shuffled) -> Units: ...

    def count(self, work: Work, limit: int | None = None) -> int:
        """The number of rows, or `limit` if there are more."""

    def between(self, work: Work, lo: int, hi: int | None, in_order: bool = True, limit: int | None = None) -> Work:
        """The rows numbered `lo` to `hi`. Unless `in_order`, they are numbered in any way that is quick.

        Calls with one `limit`, which is past all their rows, share one scan.
        """
