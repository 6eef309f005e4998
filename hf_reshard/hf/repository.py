"""A folder or a Hub repository as a dataset: the files and options that its card gives for a config.

The card is `README.md`, with `.huggingface.yaml` and `dataset_infos.json`.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml
from datasets import DatasetInfo, Features, config
from datasets.info import DatasetInfosDict
from datasets.naming import camelcase_to_snakecase
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard, DatasetCardData

from hf_reshard.errors import DataError, UnsupportedError, printable
from hf_reshard.hf import _compat
from hf_reshard.hf.data_files import Optional, builder_for, find_matching, of_builder
from hf_reshard.hf.sources import patterns_of
from hf_reshard.storage import hub, reading
from hf_reshard.storage.files import Access, File, location_of
from hf_reshard.storage.globs import has_magic
from hf_reshard.storage.listing import list_files, pinned
from hf_reshard.storage.remote import kind_of
from hf_reshard.storage.threads import ahead

_NO_LOADER_OPTIONS = ("data_files", "data_dir", "features", "default", "description", "version")  # in a config


class CardContents(NamedTuple):
    """Both are by the name of a config."""

    configs: MetadataConfigs
    infos: dict[str, DatasetInfo]

    @property
    def default(self) -> str | None:
        return self.configs.get_default_config_name() or (next(iter(self.infos)) if len(self.infos) == 1 else None)


def read_card(base: str, access: Access) -> CardContents:
    def text(name: str) -> str:
        if kind_of(base) == "hub":
            return (hub.download(f"{base}/{name}", access) or b"").decode(errors="replace")
        with suppress(FileNotFoundError):
            [file] = list_files([f"{base}/{name}"], access)
            return reading.read(file, 0, file.size).decode(errors="replace")
        return ""

    names = (config.REPOCARD_FILENAME, config.REPOYAML_FILENAME, config.DATASETDICT_INFOS_FILENAME)
    readme, standalone, legacy = ahead(text, names, len(names) if "://" in base else 0)
    try:
        data = DatasetCardData(
            **{**(DatasetCard(readme).data.to_dict() if readme else {}), **(yaml.safe_load(standalone) or {})}
        )
        infos = {name: DatasetInfo.from_dict(info) for name, info in json.loads(legacy or "{}").items()}
    except (yaml.YAMLError, json.JSONDecodeError) as error:
        raise DataError(
            printable(f"{location_of(base)}: its card or dataset_infos.json is damaged ({error})")
        ) from None
    # Old pushes named their only config after the repository.
    infos = {"default": next(iter(infos.values()))} if len(infos) == 1 else infos
    return CardContents(
        MetadataConfigs.from_dataset_card_data(data), {**infos, **DatasetInfosDict.from_dataset_card_data(data)}
    )


@dataclass
class DatasetConfig:
    """One config of a dataset: each split's files, and what the card says about them."""

    files: dict[str, list[File]]
    info: DatasetInfo
    options: dict[str, Any]
    features: Features | None
    repo_id: str | None


def open_repository(
    path: str, name: str | None, data_dir: Any, data_files: Any, revision: Any, access: Access
) -> DatasetConfig:
    base, repo_id = _locate(path, revision, access)
    card = read_card(base, access)
    has_own_files = data_files is not None or data_dir is not None
    if name is None and not has_own_files:
        name = card.default
        if name is None and card.configs:
            raise ValueError(f"{path} has several configs; pick one of {list(card.configs)}")
    if name is not None and name not in (card.configs or [*card.infos, "default"]) and data_files is None:
        raise ValueError(f"{path} has no config {name!r}; it has {list(card.configs) or ['default']}")
    settings = dict(card.configs.get(name, {}))
    builder, files = _data(_patterns(base, settings, data_dir, data_files, access), access, data_files is not None)
    info = DatasetInfo() if has_own_files else card.infos.get(name or "default", DatasetInfo())
    features = settings.get("features") or info.features
    info = replace(
        info,
        builder_name=builder or "reshard",
        dataset_name=camelcase_to_snakecase((repo_id or location_of(base)).rpartition("/")[2]),
        config_name=name or "default",
        description=info.description or settings.get("description") or "",
        version=str(settings.get("version") or "0.0.0"),
    )
    options = {key: value for key, value in settings.items() if key not in _NO_LOADER_OPTIONS}
    return DatasetConfig(files, info, options, features, repo_id)


def _locate(path: str, revision: Any, access: Access) -> tuple[str, str | None]:
    """The folder's path or URL; and if it is a dataset on the Hub, its name there."""
    if os.path.isdir(path):
        return os.path.abspath(path), None
    is_root_on_the_hub = path.startswith("hf://datasets/") and path.rstrip("/").count("/") == 4
    if "://" in path and not is_root_on_the_hub:
        return pinned(path, access).rstrip("/"), None
    if path.startswith("buckets/") and path.count("/") > 1:
        return f"hf://{path}".rstrip("/"), None
    repo_id, _, in_path = path.removeprefix("hf://datasets/").rstrip("/").partition("@")
    if repo_id.count("/") > 1 or repo_id.startswith((".", "/", "~")):
        raise FileNotFoundError(f"{path}: no such folder, and not the name of a Hub dataset")
    return pin(repo_id, str(revision or in_path or "main"), access), repo_id


def _patterns(
    base: str, settings: dict[str, Any], data_dir: Any, data_files: Any, access: Access
) -> dict[str, list[str]]:
    """The user's `data_dir` and `data_files` go before those in the config's `settings`."""
    folder = data_dir or settings.get("data_dir")
    root = f"{base}/{os.fspath(folder)}".rstrip("/") if folder else base
    return patterns_of(data_files or (None if data_dir else settings.get("data_files")), root, access)


def pin(repo_id: str, revision: str, access: Access) -> str:
    """The repository's URL at one commit, so that every later request sees the same files."""
    if "/" not in repo_id:
        raise UnsupportedError(f"{repo_id!r} is no folder here, nor a Hub name of the form owner/name")
    return pinned(f"hf://datasets/{repo_id}@{quote(revision, safe='')}", access).rstrip("/")


def _data(patterns: dict[str, list[str]], access: Access, given: bool) -> tuple[str | None, dict[str, list[File]]]:
    """The stock builder for the files, and each split's. Those that the user has `given`, or a card names, all stay."""
    matched = {
        split: find_matching([Optional(p) if has_magic(p) and not given else p for p in group], access, None)
        for split, group in patterns.items()
    }
    if not all(matched.values()):
        raise UnsupportedError("one of its splits has no files")
    try:
        builder = builder_for([file for files in matched.values() for file in files])
    except UnsupportedError:
        if not given or any(_compat.builder_by_names([file.name for file in files]) for files in matched.values()):
            raise
        builder = None  # their names say nothing, but their first bytes may
    chosen = {}
    for split, files in matched.items():
        named = given or not any(map(has_magic, patterns[split]))
        # Stock refuses splits in different formats, and we needn't.
        chosen[split] = files if named else of_builder(files, builder) or of_builder(files, builder_for(files))
    return builder, chosen
