"""A row whose image or audio can't be decoded is a bad row.

Decoding is costly, so where a bad row is an error it waits until the row is given, and the value carries its place
for that error. Where bad rows are skipped they must not be counted, so each value is tried as it is read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hf_reshard.formats.problems import ProblemLog
from hf_reshard.rows import DeferredRows, Rows
from hf_reshard.schema.conform import Row
from hf_reshard.schema.media import Placed, Undecodable, decoded, map_media

PlaceOf = Callable[[int, Row], str]  # for a row's number and the row, its file and place in words


@dataclass(frozen=True)
class MediaCheck:
    columns: dict[str, Any]  # from `media_columns`
    on_bad_rows: str
    problems: ProblemLog
    tokens: dict[str, Any] = field(repr=False)

    def apply(self, rows: Rows, place_of: PlaceOf, for_arrow: bool) -> tuple[Rows, np.ndarray]:
        """The rows that stay, and their numbers. Rows `for_arrow` are never decoded, so they need no place."""
        if self.on_bad_rows != "error":
            kept = np.array(self._sound(rows, place_of), np.intp)
            return rows.take(kept), kept
        if not for_arrow:
            rows = DeferredRows([partial(self._placed, rows, number, place_of) for number in range(len(rows))])
        return rows, np.arange(len(rows))

    def _placed(self, rows: Rows, number: int, place_of: PlaceOf) -> Row:
        row = dict(next(rows.slice(number, number + 1).dicts()))

        def with_place(_: Any, value: dict[str, Any]) -> Placed:
            placed = Placed(value)
            placed.place = place_of(number, row)
            return placed

        for name in self.columns.keys() & row.keys():
            row[name] = map_media(self.columns[name], row[name], with_place)
        return row

    def _sound(self, rows: Rows, place_of: PlaceOf) -> list[int]:
        """The numbers of the rows whose media can all be decoded. The others are reported."""
        kept = []
        for number, row in enumerate(rows.dicts()):
            try:
                for name, feature in self.columns.items():
                    map_media(feature, row.get(name), partial(decoded, column=name, tokens=self.tokens))
            except Undecodable as error:
                self.problems.bad_row(place_of(number, row), error.cause, self.on_bad_rows)
            else:
                kept.append(number)
        return kept
