"""What a state holds of its blend's sources: enough to know them again in a blend that has changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.blend.spec import placed
from hf_reshard.chain.sources import file_sources
from hf_reshard.errors import StateError, printable, warn
from hf_reshard.seeds import small_seed
from hf_reshard.state.identity import outline_of, steps_of, without_functions
from hf_reshard.state.tally import Tally


class SavedSource(NamedTuple):
    name: str
    files: str  # a hash of their names and sizes; empty once the source has been dropped
    steps: str  # and of its steps apart from filters and maps, whatever its place in the blend
    given: Tally = Tally()
    outline: str = ""  # if it has filters or maps: a word for each of its steps

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in {**self._asdict(), "given": self.given.dump()}.items() if value}

    @staticmethod
    def load(saved: dict[str, Any]) -> SavedSource:
        return SavedSource(**{"name": "", "files": "", "steps": "", **saved, "given": Tally(**saved.get("given", {}))})

    @property
    def content(self) -> tuple[str, str]:
        return self.files, self.steps


def sources_of(blend: Blend) -> tuple[SavedSource, ...]:
    found = []
    for name, source in zip(blend.all_names, blend.all_sources, strict=True):
        # A file's own name grows longer when another source has one like it.
        files = [(file.name.rpartition("/")[2], file.size) for op in file_sources(source) for file in op.files.files]
        steps = steps_of(placed(blend, source, 0))
        fixed = without_functions(steps)
        outline = " ".join(outline_of(steps)) if fixed != steps else ""
        found.append(SavedSource(name, f"{small_seed(files):x}", f"{small_seed(fixed):x}", outline=outline))
    return tuple(found)


def numbers_by_name(saved: Sequence[SavedSource], present: Sequence[SavedSource]) -> dict[int, int]:
    """The new number of each source that is kept. It refuses a source of the same name that is another."""
    old = {source.name: number for number, source in enumerate(saved) if source.files}
    numbers = {}
    names = {source.name for source in present}
    dropped = {source.content: source.name for source in saved if source.name not in names}
    for number, source in enumerate(present):
        name = source.name
        if name in old and saved[old[name]].content != source.content:
            what = "files: their names or sizes differ" if saved[old[name]].files != source.files else "steps"
            advice = "give new files a source of their own, or rename this source to begin it anew"
            if name.isdigit():
                advice += ". Sources in a list are named by their place; name them with a dict"
            raise StateError(printable(f"blend source {name!r} was saved with other {what}; {advice}"))
        if name in old:
            numbers[old[name]] = number
        elif source.content in dropped:
            warn(
                f"blend source {name!r} is new, and begins at its first row, but it looks like "
                f"{dropped[source.content]!r}, which is gone; sources are matched by name"
            )
    return numbers


def numbers_by_place(saved: Sequence[SavedSource], present: Sequence[SavedSource], used: int) -> dict[int, int]:
    """The same for a blend whose `used` sources are as they were. Their names may be paths on another machine."""
    by_content = {source.content: number for number, source in enumerate(present) if number >= used}
    idle = {old: by_content[one.content] for old, one in enumerate(saved) if old >= used and one.content in by_content}
    return {number: number for number in range(used)} | idle
