"""What a probe or a scan found in a dataset's files, and what there is to say about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from hf_reshard.errors import warn
from hf_reshard.formats.json.lines import LOOSE
from hf_reshard.formats.json.shapes import ONE_OBJECT
from hf_reshard.schema.shape import Shape, merged

_MOST_WARNINGS = 5
_MANY_FILES = 16  # with one object in each of more than these, a file is probably meant to be a row


@dataclass(frozen=True, eq=False)
class Survey:
    """The distinct shapes that were found, each with the names of its files."""

    shapes: list[tuple[Shape, list[str]]]
    complete: bool  # whether every row of every file was seen
    files: int
    notes: list[tuple[str, list[str]]]  # what readers found odd, each with the names of its files
    loose: frozenset[str]  # the JSON Lines files whose objects aren't one to a line

    @staticmethod
    def of(shapes: list[tuple[Shape, list[str]]], complete: bool, files: int) -> Survey:
        """From shapes as readers give them, which may hold notes."""
        notes = [(note, names) for shape, names in shapes for note in shape.take_notes()]
        loose = frozenset(name for note, names in notes if note == LOOSE for name in names)
        return Survey(shapes, complete, files, [pair for pair in notes if pair[0] != LOOSE], loose)

    @property
    def shape(self) -> Shape:
        shape = merged(shape for shape, _ in self.shapes)
        shape.width()
        return shape

    def warn(self, rename: Mapping[str, str]) -> None:
        single = sum(len(names) for note, names in self.notes if note.startswith(ONE_OBJECT))
        notes = [pair for pair in self.notes if single <= _MANY_FILES or not pair[0].startswith(ONE_OBJECT)]
        for note, names in islice([*notes, *self._strangers(rename)], _MOST_WARNINGS):
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            warn(f"{names[0]}{others}: {note}")

    def _strangers(self, rename: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
        """Files that share no column with the rest, which are the most files, or else those with the most columns."""
        groups: dict[frozenset[str], list[str]] = {}
        for shape, names in self.shapes:
            if shape.fields:
                groups.setdefault(frozenset(rename.get(name, name) for name in shape.fields), []).extend(names)
        uses = Counter(name for columns in groups for name in columns)
        usual = max(groups, key=lambda columns: (len(groups[columns]), len(columns)), default=None)
        for columns, names in groups.items():
            if columns != usual and all(uses[name] == 1 for name in columns):
                advice = "if it isn't data, leave it out of data_files; if it is, see rename="
                yield f"it shares no column with the other files (it has {sorted(columns)[:5]}); {advice}", names
