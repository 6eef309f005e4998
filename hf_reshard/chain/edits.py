"""Going on with filters and maps that were added or removed: the same work, at the levels that the chain has now.

A step that is added acts on all that is unread. One that is changed needs nothing, since work holds no function.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import groupby

from hf_reshard.chain.op import Op
from hf_reshard.errors import StateError
from hf_reshard.work import items
from hf_reshard.work.items import Item, Work, with_sources

FUNCTIONS = ("filter", "map", "batched_map")  # in an outline, which has a word for each step of a chain


def _gaps(outline: Sequence[str]) -> list[range]:
    """The numbers of each other step, and of the functions that follow it."""
    fixed = [number for number, word in enumerate(outline) if word not in FUNCTIONS]
    return list(map(range, fixed, [*fixed[1:], len(outline)]))


def length_like(outline: Sequence[str], other: Sequence[str]) -> int:
    """How many of an outline's steps go as far as the `other` does, apart from functions."""
    return _gaps(outline)[: len(_gaps(other))][-1].stop


def places_in(present: Sequence[str], saved: Sequence[str]) -> dict[int, int]:
    """The present number of each saved step that is kept. Of two functions alike, the earlier is taken for the old."""
    places = {}
    for old, new in zip(_gaps(saved), _gaps(present), strict=True):
        matcher = SequenceMatcher(None, saved[old.start + 1 : old.stop], present[new.start + 1 : new.stop], False)
        places[old.start] = new.start
        for a, b, size in matcher.get_matching_blocks():
            places |= {old.start + 1 + a + n: new.start + 1 + b + n for n in range(size)}
    return places


@dataclass(frozen=True)
class Edits:
    """Of one chain, and of the sources of its blend."""

    levels: list[int]  # for each old level, the new one
    added: list[int]  # the levels of the new steps
    top: int
    sources: Mapping[int, "Edits"] = field(default_factory=dict)  # by their present numbers, if they have any

    @staticmethod
    def of(steps: Sequence[Op], present: Sequence[str], saved: Sequence[str]) -> "Edits":
        """`present` is the outline of `steps`."""
        places, levels = places_in(present, saved), [0]
        for number in range(len(saved)):
            if number not in places:
                levels.append(levels[-1])
            elif steps[places[number]].changes_rows:
                levels.append(steps[places[number]].level)
        added = [step.level for number, step in enumerate(steps) if number not in places.values()]
        return Edits(levels, added, steps[-1].level)

    def work(self, work: Work, group_level: int | None = None) -> Work:
        """Work inside a begun group is read at `group_level`. It notes the steps that the group was made without."""
        work = tuple(one for item in work for one in self._item(item, group_level is not None))
        for level in (level for level in self.added if level <= (group_level or 0)):
            work = tuple(_made_without(level, work))
        return work

    def _item(self, item: Item, is_in_a_group: bool) -> Work:
        level = self.levels[item.level]
        if isinstance(item, items.Trimmed | items.Lanes):  # these must stay right beneath the step that follows them
            level = self.levels[item.level + 1] - 1 if item.level + 1 < len(self.levels) else self.top
        inside = level if is_in_a_group or isinstance(item, items.Excerpt) else None

        def of_source(number: int, work: Work) -> Work:
            edits = self.sources.get(number)
            return edits.work(work, edits.top if is_in_a_group else None) if edits else work

        match item:
            case items.Mix():
                return (with_sources(item, of_source),)
            case items.Inside():
                return (item,)
            case items.Lanes():
                return (with_sources(item, lambda _, work: self.work(work, inside), level=level),)
            case items.Earlier() if level == self.levels[item.level - 1]:  # its step is gone again
                return self.work(item.work, level)
            case items.Excerpt():
                return (replace(item, work=self.work(item.work, inside), unread=self.work(item.unread), level=level),)
            case items.Wrapper():
                return (replace(item, work=self.work(item.work, inside), level=level),)
        if item.level and (self.sources or self.levels[: item.level + 1] != list(range(item.level + 1))):
            raise StateError(
                "the rows of this state are shuffled by their numbers, which an added or removed step beneath would "
                "change; put that step after the shuffle, or after the blend"
            )
        return (item,)


def _made_without(level: int, work: Work) -> Iterator[Item]:
    for is_beneath, items_in_a_row in groupby(work, lambda item: item.level < level):
        run = tuple(items_in_a_row)
        yield from [items.Earlier(run, level=level, lap=run[0].lap)] if is_beneath else run
