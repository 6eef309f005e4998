"""A repository's card: which files are which split, and their features and counts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from datasets import DatasetInfo, Features, SplitDict, SplitInfo
from datasets.data_files import sanitize_patterns
from datasets.info import DatasetInfosDict
from fsspec.utils import glob_translate
from huggingface_hub import DatasetCard, DatasetCardData
from yaml import YAMLError

from hf_reshard.errors import DataError


class Pushed(NamedTuple):
    """One split as it was uploaded, for the card."""

    pattern: str
    rows: int
    arrow_bytes: int


def matching(patterns: list[str], paths: Mapping[str, int]) -> set[str]:
    """The paths that any of these glob patterns matches."""
    tests = [re.compile(glob_translate(pattern)) for pattern in patterns]
    return {path for path in paths if any(test.match(path) for test in tests)}


class Card:
    """Only the entries of the config that is pushed are changed; the prose and all other metadata stay."""

    def __init__(self, text: str | None, repo_id: str) -> None:
        try:
            self._card = DatasetCard(text or "---\n{}\n---\n")
            self._configs = {entry["config_name"]: entry for entry in self._card.data.get("configs") or []}
            self._infos = DatasetInfosDict.from_dataset_card_data(self._card.data)
        except (YAMLError, ValueError, TypeError, KeyError) as error:
            raise DataError(f"{repo_id}: README.md has metadata that can't be read ({error}); mend it first") from None

    @property
    def configs(self) -> list[str]:
        return list(self._configs)

    def pin(self, splits: Mapping[str, list[str]]) -> None:
        """Spell out the splits that were found by their file names, which stops once a card has any config."""
        self._configs["default"] = {"config_name": "default", "data_files": _entries(splits)}

    def patterns(self, config: str) -> dict[str, list[str]]:
        entry = self._configs.get(config, {})
        found = sanitize_patterns(entry["data_files"]) if entry.get("data_files") else {}
        prefix = f"{entry['data_dir'].rstrip('/')}/" if entry.get("data_dir") else ""
        return {str(split): [prefix + pattern for pattern in patterns] for split, patterns in found.items()}

    def folder(self, config: str) -> str | None:
        """The folder of a config whose splits are found by their file names."""
        entry = self._configs.get(config)
        if not entry or entry.get("data_files"):
            return None
        return entry.get("data_dir") or ""

    def spell_out(self, config: str, splits: Mapping[str, list[str]]) -> None:
        self._configs[config].pop("data_dir", None)
        self._configs[config]["data_files"] = _entries(splits)

    def features_beside(self, config: str, splits: list[str]) -> Features | None:
        """The features that the config's other splits have, if it has any."""
        info = self._infos.get(config)
        return info.features if info and set(self.patterns(config)) - set(splits) else None

    def set_default(self, config: str) -> None:
        if config == "default":
            return
        if "default" in self._configs:
            raise ValueError("set_default=True: a config named 'default' is always the default; rename it first")
        for entry in self._configs.values():
            entry.pop("default", None)
        self._configs.setdefault(config, {"config_name": config})["default"] = True

    def update(
        self, config: str, pushed: Mapping[str, Pushed], features: Features, sizes: Mapping[str, int]
    ) -> DatasetInfo:
        """`sizes` are those of the repository's files, as they will be."""
        patterns = self.patterns(config) | {split: [own.pattern] for split, own in pushed.items()}
        self._configs.setdefault(config, {"config_name": config})
        self.spell_out(config, patterns)
        info = self._infos.get(config) or DatasetInfo(config_name=config)
        counts = dict(info.splits or {}) | {s: SplitInfo(s, own.arrow_bytes, own.rows) for s, own in pushed.items()}
        info.features, info.splits, info.download_checksums = features, None, None
        info.download_size = info.dataset_size = info.size_in_bytes = None
        # The stock loader refuses a config whose counts leave out one of its splits.
        if counts.keys() >= patterns.keys():
            info.splits = SplitDict()
            for split in patterns:
                info.splits.add(counts[split])
            info.dataset_size = sum(counts[split].num_bytes or 0 for split in patterns)
            info.download_size = sum(sizes[path] for path in matching(sum(patterns.values(), []), sizes))
        elif self.features_beside(config, list(pushed)) is None or config not in self._infos:
            info.features = None  # they would be imposed on splits that may have others
        self._write_info(config, info)
        self._card.data["configs"] = list(self._configs.values())
        return info

    def _write_info(self, config: str, info: DatasetInfo) -> None:
        own = DatasetCardData()
        DatasetInfosDict({config: info}).to_dataset_card_data(own)
        old = self._card.data.get("dataset_info") or []
        entries = {entry.get("config_name", "default"): entry for entry in ([old] if isinstance(old, dict) else old)}
        entries[config] = own["dataset_info"]
        named = [{"config_name": name, **entry} for name, entry in entries.items()]
        self._card.data["dataset_info"] = entries["default"] if list(entries) == ["default"] else named

    def __str__(self) -> str:
        return str(self._card)


def _entries(splits: Mapping[str, list[str]]) -> list[dict[str, Any]]:
    return [{"split": split, "path": paths[0] if len(paths) == 1 else paths} for split, paths in splits.items()]
