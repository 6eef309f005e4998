"""What a state must agree with: the files, and each step with its settings."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hf_reshard.chain.edits import FUNCTIONS
from hf_reshard.chain.op import Op, Step, stated, trunk
from hf_reshard.chain.sources import file_sources
from hf_reshard.errors import StateError, printable
from hf_reshard.seeds import derive

# States must stay small. These limits are part of the format: the same chain must always give the same identity.
_LONGEST_VALUE = 300  # characters of JSON; a longer one is kept as its start and a hash
_MOST_LISTED_SOURCES = 8  # more of them, or those of a combination inside another, are kept as a hash each
_EXACT_IN_JSON = 2**53  # many JSON tools round larger integers


class Identity(NamedTuple):
    files: Any  # their count, their bytes, and a hash of their names and sizes
    steps: list[Any]  # each a dict of its name and settings; without split_by_node, which is part of the layout

    @staticmethod
    def of(op: Op) -> Identity:
        groups = [source.files for source in file_sources(op)]
        files = {
            "count": sum(len(group.files) for group in groups),
            "bytes": _stored(sum(file.size for group in groups for file in group.files)),
            "hash": f"{derive([group.fingerprint for group in groups]):016x}",
        }
        return Identity(files, steps_of(op))

    def first(self, count: int) -> Identity:
        """Of the chain's first `count` steps."""
        return self._replace(steps=self.steps[:count])

    def require(self, here: Identity, advice: str | None = None) -> None:
        """Of a saved identity: refuse any other, saying what differs."""
        usual = "a state fits only the files and steps it was saved from (resume_from() changes the layout alone)"
        if self.files != here.files:
            cause = f"other files: their names or sizes differ ({_against(self.files, here.files)})"
        elif self.steps != here.steps:
            cause = f"another chain of operations: {_difference(self.steps, here.steps)}"
        else:
            return
        raise StateError(printable(f"the state is from {cause}; {advice or usual}"))


def steps_of(op: Op) -> list[Any]:
    return [_step(step, top=True) for step in trunk(op) if not step.splits_by_node]


def outline_of(steps: list[Any]) -> list[str]:
    """A word for each step. A function that is given indices can't be added or removed, so it is no `FUNCTIONS`."""

    def word(step: Any) -> str:
        if step.get("with_indices"):
            return "numbered"
        return "batched_map" if _name(step) == "map" and "batch_size" in step else _name(step)

    return list(map(word, steps))


def without_functions(steps: list[Any]) -> list[Any]:
    return [step for step, word in zip(steps, outline_of(steps), strict=True) if word not in FUNCTIONS]


def described(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {"step": name, **{key: _short(_stored(value)) for key, value in stated(settings).items()}}


def _step(op: Op, top: bool) -> dict[str, Any]:
    found = described(op.name, op.settings())
    if op.inputs and not isinstance(op, Step):
        chains = [[_step(step, top=False) for step in trunk(source)] for source in op.inputs]
        listed = top and len(chains) <= _MOST_LISTED_SOURCES
        found["sources"] = chains if listed else [f"#{hash_of(chain)[:8]}" for chain in chains]
    return found


def _stored(value: Any) -> Any:
    """As any JSON tool will give it back. Objects of other types count by their text."""
    if isinstance(value, Mapping):
        return {str(key): _stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_stored, value))
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | float) and abs(value) < _EXACT_IN_JSON:
        return int(value) if value == int(value) else float(value)
    return str(value)


def _short(value: Any) -> Any:
    text = json.dumps(value, sort_keys=True)
    return value if len(text) <= _LONGEST_VALUE else f"{text[:60]}... #{hash_of(value)}"


def hash_of(value: Any) -> str:
    return f"{derive(json.dumps(value, sort_keys=True)):016x}"


def _against(saved: Any, here: Any) -> str:
    return f"{_shown(saved)} in the state, against {_shown(here)} here"


def _shown(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _name(step: Any) -> str:
    return step["step"]


def _difference(saved: list[Any], here: list[Any]) -> str:
    """The first place at which two lists of steps differ."""
    names = [".".join(map(_name, steps)) for steps in (saved, here)]
    if names[0] != names[1]:
        return _against(*names)
    number, old, new = next((n, *pair) for n, pair in enumerate(zip(saved, here, strict=True), 1) if pair[0] != pair[1])
    place = f"step {number}, {_name(old)}()"
    key = next(key for key in {**old, **new} if old.get(key) != new.get(key))
    if key != "sources":
        return f"in {place}, {key} is {_against(old.get(key), new.get(key))}"
    if len(old[key]) != len(new[key]):
        return f"in {place}, the number of sources is {_against(len(old[key]), len(new[key]))}"
    source, was, now = next(
        (n, *pair) for n, pair in enumerate(zip(old[key], new[key], strict=True)) if pair[0] != pair[1]
    )
    return f"in source {source} of {place}: {'its steps differ' if isinstance(was, str) else _difference(was, now)}"
