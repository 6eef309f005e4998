"""What a state holds of its blend: enough to open that blend again, when the user's has changed."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from hf_reshard.errors import StateError, printable, warn
from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.blend.spec import placed
from hf_reshard.ops.repeat import Repeat
from hf_reshard.ops.source import file_sources
from hf_reshard.ops.table import Mock
from hf_reshard.plan.schedule import Stage, Weights
from hf_reshard.plan.seeds import derive
from hf_reshard.resume.identity import Identity


class Mark(NamedTuple):
    """Tells one source from another, whatever the blend that it is in."""

    name: str
    files: str
    steps: str
    endless: bool

    @property
    def content(self) -> tuple[str, str, bool]:
        """All but the name, to recognise a source that has been renamed."""
        return self.files, self.steps, self.endless

    @staticmethod
    def of(blend: Blend, name: str, source: Op) -> Mark:
        # A file's own name grows longer when another source has one like it.
        files = [(f.name.rpartition("/")[2], f.size) for op in file_sources(source) for f in op.files.files]
        steps = Identity.of(placed(blend, source, 0, 1)).steps
        return Mark(name, f"{derive(files):x}", f"{derive(steps):x}", source.endless)


class Mix(NamedTuple):
    """The fields of a `Blend`."""

    sources: tuple[Mark, ...]
    idle: tuple[Mark, ...]
    weights: Weights | None
    shares: tuple[str, ...] | None
    schedule: tuple[Stage, ...]
    strategy: str
    in_sequence: bool
    rows_wanted: int | None
    margin: float | None

    @staticmethod
    def of(blend: Blend) -> Mix:
        sources = tuple(Mark.of(blend, *source) for source in zip(blend.names, blend.sources, strict=True))
        idle, shares = tuple(Mark.of(blend, *source) for source in blend.idle), blend.shares
        rest = blend.schedule, blend.strategy, blend.in_sequence, blend.rows_wanted, blend.margin
        return Mix(sources, idle, blend.weights, tuple(map(str, shares)) if shares else None, *rest)

    @staticmethod
    def load(saved: list[Any]) -> Mix:
        sources, idle, weights, shares, schedule, *rest = saved
        return Mix(
            tuple(Mark(*mark) for mark in sources),
            tuple(Mark(*mark) for mark in idle),
            weights and tuple(weights),
            shares and tuple(shares),
            tuple(Stage(row, tuple(own)) for row, own in schedule),
            *rest,
        )

    @property
    def names(self) -> list[str]:
        return [mark.name for mark in self.sources]

    @property
    def marks(self) -> dict[str, Mark]:
        return {mark.name: mark for mark in self.sources + self.idle}

    def renamed(self, names: Mapping[str, str]) -> Mix:
        def marks(old: tuple[Mark, ...]) -> tuple[Mark, ...]:
            return tuple(mark._replace(name=names.get(mark.name, mark.name)) for mark in old)

        return self._replace(sources=marks(self.sources), idle=marks(self.idle))

    def require_kept(self, here: Mix) -> None:
        """Of a saved mix: refuse one in which a source of the same name is another."""
        saved, present = self.marks, here.marks
        for name, mark in present.items():
            if name in saved and saved[name] != mark:
                what = "files: their names or sizes differ" if saved[name].files != mark.files else "steps"
                advice = "give new files a source of their own, or rename this source to begin it anew"
                if name.isdigit():
                    advice += ". Sources in a list are named by their place; name them with a dict"
                raise StateError(printable(f"blend source {name!r} was saved with other {what}; {advice}"))
        dropped = {mark.content: name for name, mark in saved.items() if name not in present}
        for name, mark in present.items():
            if name not in saved and mark.content in dropped:
                warn(
                    f"blend source {name!r} is new, and begins at its first row, but it looks like "
                    f"{dropped[mark.content]!r}, which is gone; sources are matched by name"
                )

    def rebuilt(self, present: Blend) -> Blend:
        """This mix of `present`'s sources, with its columns. Those that it no longer has stand empty."""
        ops = present.sources_by_name
        marks, sources, absent = Mix.of(present).marks, list[Op](), set()
        for number, mark in enumerate(self.sources):
            if marks.get(mark.name) == mark:
                sources.append(placed(present, ops[mark.name], number, len(self.sources)))
            else:
                sources.append(Repeat(Mock(0, 1, 1, 0), None if mark.endless else 1))
                absent.add(number)
        fields = {name: value for name, value in self._asdict().items() if name not in ("sources", "idle", "shares")}
        return present.variant(
            sources=tuple(sources),
            names=tuple(self.names),
            absent=frozenset(absent),
            shares=self.shares and tuple(map(Fraction, self.shares)),
            shuffle=next((op.shuffle for op in sources if op.shuffle), None),
            **fields,
        )
