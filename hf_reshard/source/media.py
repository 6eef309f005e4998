"""A row whose image or audio can't be decoded is a bad row.

Decoding is costly, so where a bad row is an error it waits until the row is given, and the value carries its place
for that error. Where bad rows are skipped they must not be counted, so each value is tried as it is read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hf_reshard.formats.problems import ProblemLog
from hf_reshard.rows import DeferredRows
from hf_reshard.schema.conform import Row
from hf_reshard.schema.media import Placed, Undecodable, decoded, map_media
from hf_reshard.streams.chunk import Chunk, Cursor

PlaceOf = Callable[[Cursor, Row], str]  # for a row and the cursor after it, its file and place in words


@dataclass(frozen=True)
class MediaCheck:
    columns: dict[str, Any]  # from `media_columns`
    on_bad_rows: str
    problems: ProblemLog
    tokens: dict[str, Any] = field(repr=False)

    def apply(self, place_of: PlaceOf, for_arrow: bool, chunk: Chunk) -> Chunk:
        """Rows `for_arrow` are never decoded, so there is no error to prepare for."""
        if self.on_bad_rows != "error":
            return chunk.keep(self._sound(chunk, place_of))
        if for_arrow:
            return chunk
        return Chunk(DeferredRows([partial(self._placed, chunk, n, place_of) for n in range(len(chunk))]), chunk.after)

    def _placed(self, chunk: Chunk, number: int, place_of: PlaceOf) -> Row:
        row = dict(next(chunk.data.slice(number, number + 1).dicts()))

        def with_place(_: Any, value: dict[str, Any]) -> Placed:
            placed = Placed(value)
            placed.place = place_of(chunk.after(number), row)
            return placed

        for name in self.columns.keys() & row.keys():
            row[name] = map_media(self.columns[name], row[name], with_place)
        return row

    def _sound(self, chunk: Chunk, place_of: PlaceOf) -> list[int]:
        """The numbers of the rows whose media can all be decoded. The others are reported."""
        kept = []
        for number, row in enumerate(chunk.data.dicts()):
            try:
                for name, feature in self.columns.items():
                    map_media(feature, row.get(name), partial(decoded, column=name, tokens=self.tokens))
            except Undecodable as error:
                self.problems.bad_row(place_of(chunk.after(number), row), error.cause, self.on_bad_rows)
            else:
                kept.append(number)
        return kept
