"""A folder or a Hub repository as a dataset: the files and options that its card gives for a config."""

import contextlib
import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import datasets
from datasets import DownloadConfig, Features
from datasets.info import DatasetInfosDict
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard, DatasetCardData

from hf_reshard.errors import UnsupportedError
from hf_reshard.formats.base import suffix_of
from hf_reshard.formats.table import SUFFIXES
from hf_reshard.hf.opening import Guessed, data_only, find_matching, patterns_of
from hf_reshard.storage import hub, reading
from hf_reshard.storage.files import Access, File
from hf_reshard.storage.listing import list_files

_MEDIA = (
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".wav",
    ".mp3",
    ".flac",
    ".ogg",
    ".mp4",
    ".pdf",
    ".tar",
    ".zip",
)


@dataclass
class Repository:
    """One config of a dataset: each split's files, and what the card says about them."""

    files: dict[str, list[File]]
    config: str | None
    options: dict[str, Any] = field(default_factory=dict)
    features: Features | None = None
    repo_id: str | None = None


def open_repository(
    path: str, name: str | None, data_dir: Any, data_files: Any, revision: Any, access: Access
) -> Repository:
    repo_id = None
    if os.path.isdir(path):
        base = os.path.abspath(path)
    elif "://" in path and not (path.startswith("hf://datasets/") and path.rstrip("/").count("/") == 4):
        base = path.rstrip("/")
    else:
        repo_id, _, pinned = path.removeprefix("hf://datasets/").rstrip("/").partition("@")
        if repo_id.count("/") > 1 or repo_id.startswith((".", "/", "~")):
            raise FileNotFoundError(f"{path}: no such folder, and not the name of a Hub dataset")
        base = pin(repo_id, str(revision or pinned or "main"), access)
    card = _card(base, access)
    configs = MetadataConfigs.from_dataset_card_data(card)
    if name is None and configs and data_files is None and data_dir is None:
        name = configs.get_default_config_name()
        if name is None:
            raise ValueError(f"{path} has several configs; pick one of {list(configs)}")
    if name is not None and name not in (configs or ["default"]) and data_files is None:
        raise ValueError(f"{path} has no config {name!r}; it has {list(configs) or ['default']}")
    settings = dict(configs.get(name, {}))
    stated, folder = settings.pop("data_files", None), settings.pop("data_dir", None)
    folder = data_dir or folder
    download = DownloadConfig(token=access.token, storage_options=access.storage_options)
    root = f"{base}/{os.fspath(folder)}".rstrip("/") if folder else base
    patterns = patterns_of(data_files or (None if data_dir else stated), root, download)
    files = {split: _data(group, access, given=data_files is not None) for split, group in patterns.items()}
    info = DatasetInfosDict.from_dataset_card_data(card).get(name or "default")
    features = settings.pop("features", None) or (info.features if info and not data_files and not data_dir else None)
    options = {key: value for key, value in settings.items() if key not in ("default", "description", "version")}
    return Repository(files, name, options, features, repo_id)


def pin(repo_id: str, revision: str, access: Access) -> str:
    """The repository's URL at one commit, so that every later request sees the same files."""
    if "/" not in repo_id:
        raise UnsupportedError(f"{repo_id!r} is no folder here, nor a Hub name of the form owner/name")
    return hub.pin([f"hf://datasets/{repo_id}@{quote(revision, safe='')}"], access)[0].rstrip("/")


def _card(base: str, access: Access) -> Any:
    with contextlib.suppress(FileNotFoundError):
        [file] = list_files([f"{base}/{datasets.config.REPOCARD_FILENAME}"], access)
        return DatasetCard(reading.read(file, 0, file.size).decode(errors="replace")).data
    return DatasetCardData()


def _data(patterns: list[str], access: Access, given: bool) -> list[File]:
    files = find_matching(patterns, access, None)
    known = sum(
        suffix_of(file) in SUFFIXES and not file.url.endswith(("metadata.csv", "metadata.jsonl")) for file in files
    )
    if sum(suffix_of(file) in _MEDIA for file in files) > known or not given and not known:
        raise UnsupportedError("its files are media, archives or of an unknown kind")
    guessed = any(isinstance(pattern, Guessed) for pattern in patterns)
    return files if given else data_only(files) if guessed else [file for file in files if suffix_of(file) in SUFFIXES]
