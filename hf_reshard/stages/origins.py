"""From the mark after a row to the documents that the row was made of, for `replay(origins=True)`.

A mark of a stage that takes rows from several places has `made_of()`, which gives their marks. Any other has `inner`.
"""

from collections.abc import Sequence

from hf_reshard.source.space import Origin, Space
from hf_reshard.stages.chunk import Mark
from hf_reshard.stages.source import SourceMark


def documents_of(mark: Mark) -> list[SourceMark]:
    while not isinstance(mark, SourceMark):
        if hasattr(mark, "made_of"):
            return [document for inner in mark.made_of() for document in documents_of(inner)]
        mark = mark.inner
    return [mark]


def origins_of(rows: Sequence[list[SourceMark]]) -> list[list[Origin]]:
    """For the documents of each of some rows. Each file is asked once."""
    spaces: dict[int, Space] = {}
    positions: dict[int, set[int]] = {}
    for position, space in (document for row in rows for document in row):
        spaces.setdefault(space.identity, space)
        positions.setdefault(space.identity, set()).add(position)
    found = {key: spaces[key].origins(sorted(own)) for key, own in positions.items()}
    return [[dict(one) for position, space in row for one in found[space.identity][position]] for row in rows]
