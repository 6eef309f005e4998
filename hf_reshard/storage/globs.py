"""Which paths under a folder a glob matches."""

import re
from collections.abc import Sequence
from glob import glob

from fsspec.utils import glob_translate

NOT_DATA = frozenset(
    {
        "README.md",
        "config.json",
        "dataset_info.json",
        "dataset_infos.json",
        "dataset_dict.json",
        "dummy_data.zip",
        "_SUCCESS",
    }
)
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{},]*(?:,[^{},]*)+))\}")
_MOST_NUMBERED_FILES = 1_000_000


def has_magic(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def without_braces(pattern: str) -> list[str]:
    """As a shell spells out `shard-{0000..0099}.tar` and `{a,b}.tar`. A file with such a name is meant itself."""
    found = _BRACES.search(pattern)
    if not found or glob(pattern):
        return [pattern]
    first, last, words = found.groups()
    if words:
        middles = words.split(",")
    else:
        lo, hi = int(first), int(last)
        width = max((len(end) for end in (first, last) if end.startswith("0") and end != "0"), default=0)  # of 0099
        if abs(hi - lo) >= _MOST_NUMBERED_FILES:
            raise ValueError(f"{found[0]} names over {_MOST_NUMBERED_FILES:,} files; use a glob")
        middles = [str(n).zfill(width) for n in (range(lo, hi + 1) if lo <= hi else range(lo, hi - 1, -1))]
    ends = without_braces(pattern[found.end() :])
    return [pattern[: found.start()] + middle + end for middle in middles for end in ends]


class Glob:
    """A pattern, as path components. As in `datasets`, hidden and special names match only where it asks for them."""

    def __init__(self, parts: Sequence[str]) -> None:
        parts = [piece for part in parts for piece in _spell_out(part)]
        self.depth = None if "**" in parts else len(parts)
        self.prefix = re.split(r"[*?[]", "/".join(parts))[0]
        self._whole = re.compile(glob_translate("/".join(parts)))
        leading = parts[: parts.index("**")] if "**" in parts else parts[:-1]
        self._leading = [re.compile(glob_translate(part)) for part in leading]
        self._hidden, self._special = _unusual(parts)
        self._not_data = NOT_DATA - {parts[-1]}

    def matches(self, path: str) -> bool:
        parts = path.split("/")
        return bool(self._whole.match(path)) and parts[-1] not in self._not_data and self._asked_for(parts)

    def enters(self, folder: str) -> bool:
        """Whether anything under `folder` could match."""
        parts = folder.split("/")
        if self.depth is not None and len(parts) >= self.depth:
            return False
        fits = all(pattern.match(part) for pattern, part in zip(self._leading, parts, strict=False))
        return fits and self._asked_for([*parts, ""])

    def _asked_for(self, parts: list[str]) -> bool:
        if len(parts) == 1:
            return self._hidden > 0 or not parts[0].startswith(".")
        hidden, special = _unusual(parts)
        return hidden <= self._hidden and special <= self._special


def _spell_out(part: str) -> list[str]:
    """`**.jsonl` is a common way to write `**/*.jsonl`."""
    if part == "**" or "**" not in part:
        return [part]
    single = re.sub(r"\*+", "*", part)
    return ["**", single] if part.startswith("**") else [single]


def _unusual(parts: Sequence[str]) -> tuple[int, int]:
    """How many of a path's parts are hidden, and how many of its folders are special, as `__pycache__` is."""
    return sum(part.startswith(".") for part in parts), sum(part.startswith("__") for part in parts[:-1])
