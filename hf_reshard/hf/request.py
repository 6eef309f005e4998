"""From the arguments of `load_dataset` to the files that they name, or else to the stock loader."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import datasets
from datasets import DatasetInfo, DownloadConfig, Features

from hf_reshard.errors import UnsupportedError, warn
from hf_reshard.formats.base import suffix_of
from hf_reshard.formats.table import SUFFIXES
from hf_reshard.hf import _compat
from hf_reshard.hf.data_files import BUILDERS
from hf_reshard.hf.offline import Built, CacheNote
from hf_reshard.hf.options import LOCAL_OPTIONS, Options, parse_options
from hf_reshard.hf.repository import open_repository
from hf_reshard.hf.sources import access_for, index_for, list_groups, name_groups, patterns_of
from hf_reshard.source.files import Files
from hf_reshard.storage.files import Access
from hf_reshard.storage.filesystems import for_clients
from hf_reshard.storage.hub_client import Offline
from hf_reshard.storage.listing import listing_once


@dataclass(frozen=True)
class Found:
    """Each split's files, and how to read them."""

    groups: dict[str, Files]
    options: Options
    info: DatasetInfo
    tokens: dict[str, Any] = field(default_factory=dict, repr=False)  # by repository, for media stored on the Hub
    note: CacheNote | None = None  # to be written once a Dataset is built from the files
    built: Built | None = None  # offline, in place of the files


def found_or_built(find: Callable[[], Found], note: CacheNote) -> Found:
    """What `find` gives; or offline, what it gave when the same call last built a `Dataset`."""
    try:
        found = find()
    except Offline:
        if (built := note.read()) is None:
            raise
        return Found({}, parse_options({}, None), DatasetInfo(**built.names), built=built)
    return replace(found, note=note) if any(group.remote for group in found.groups.values()) else found


@dataclass(frozen=True, repr=False)
class LoadRequest:
    """The arguments of `datasets.load_dataset`. Those that it doesn't name are in `options`."""

    path: str
    name: str | None = None
    data_dir: Any = None
    data_files: Any = None
    split: Any = None
    cache_dir: Any = None
    features: Features | None = None
    download_config: DownloadConfig | None = None
    download_mode: Any = None
    verification_mode: Any = None
    keep_in_memory: bool | None = None
    save_infos: bool = False
    revision: Any = None
    token: bool | str | None = None
    streaming: bool = False
    num_proc: int | None = None
    storage_options: dict[str, Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(path: Any, **arguments: Any) -> LoadRequest:
        names = {one.name for one in dataclasses.fields(LoadRequest)} - {"options"}
        options = {key: value for key, value in arguments.items() if key not in (*names, "trust_remote_code")}
        return LoadRequest(os.fspath(path), **{key: arguments[key] for key in names & set(arguments)}, options=options)

    def fulfil(self, read: Callable[[Found], Any]) -> Any:
        """What `read` makes of the files. What only the stock loader can read is handed to it, with a warning."""
        if self.streaming and self.num_proc is not None:
            raise NotImplementedError("num_proc is for building a Dataset; stream with DataLoader workers instead")
        try:
            return read(_refuse_foreign_files(self._find_or_recall()))
        except UnsupportedError as error:
            if self.path == "reshard" or not _stock_takes(self.path, self.options):
                raise
            warn(f"{error}; so the stock loader reads this dataset, without hf_reshard's guarantees")
            return self._by_stock()
        except Offline as error:
            if self.streaming or self.path in ("reshard", *BUILDERS) or not _stock_takes(self.path, self.options):
                raise
            try:
                cached = self._by_stock()
            except (ConnectionError, FileNotFoundError):
                raise error from None
            warn(f"offline, {self.path} comes from the cache as the stock loader built it")
            return cached

    def _by_stock(self) -> Any:
        arguments = {key: value for key, value in vars(self).items() if key != "options"}
        arguments["storage_options"] = self.storage_options and for_clients(self.storage_options)
        return datasets.load_dataset(**arguments, **self.options)

    def _find_or_recall(self) -> Found:
        features = self.features and _compat.current_features(self.features)
        call = (
            self.path,
            self.name,
            self.data_dir,
            self.data_files,
            self.revision,
            features,
            dict(sorted(self.options.items())),
        )
        access = self._access
        with listing_once(access, index_for(self.options.get("index_dir"), access, self.cache_dir)) as once:
            find = partial(self._find, features, once)
            return find() if self.streaming else found_or_built(find, CacheNote(self.cache_dir, call))

    @property
    def _access(self) -> Access:
        config = self.download_config or DownloadConfig()
        token = config.token if self.token is None else self.token
        return access_for({**config.storage_options, **(self.storage_options or {})}, token, self.options)

    def _find(self, features: Features | None, access: Access) -> Found:
        path = self.path
        if path in ("reshard", *BUILDERS):
            return self._find_by_format(features, access)
        if path in _compat.STOCK_BUILDERS:
            raise UnsupportedError(f"{path!r} is not a format that can be cut")
        if os.path.isfile(path):
            raise ValueError(f'{path} is a file; pass it as load_dataset("reshard", data_files=...)')
        if os.path.exists(os.path.join(path, datasets.config.DATASET_STATE_JSON_FILENAME)):
            raise ValueError(
                f'{path} was written by save_to_disk(); use load_from_disk(), or data_files="{path}/*.arrow"'
            )
        return self._find_in_repository(features, access)

    def _find_by_format(self, features: Features | None, access: Access) -> Found:
        builder = None if self.path == "reshard" else self.path
        options = parse_options(self.options, features, like_stock=bool(builder))
        patterns = patterns_of(self.data_files, self.data_dir, access)
        groups = list_groups(patterns, options, access, self.cache_dir, builder)
        kinds = {SUFFIXES.get(suffix_of(file)) for group in groups.values() for file in group.files}
        # "json" covers JSON Lines too, and a name that says which is the better guide.
        if builder and not options.format.format and not (builder == "json" and kinds <= {"json", "jsonl"}):
            options = replace(options, format=replace(options.format, format=builder))
            groups = {split: replace(group, options=options.format) for split, group in groups.items()}
        names = {"builder_name": self.path, "dataset_name": self.path, "config_name": self.name or "default"}
        return Found(groups, options, DatasetInfo(**names, version="0.0.0"))

    def _find_in_repository(self, features: Features | None, access: Access) -> Found:
        repository = open_repository(self.path, self.name, self.data_dir, self.data_files, self.revision, access)
        given = {name: value for name, value in repository.options.items() if name not in LOCAL_OPTIONS} | self.options
        # A card's features describe the files, which rename= would contradict.
        features = features or (None if given.get("rename") or given.get("partitioning") else repository.features)
        options = parse_options(given, features, like_stock=True)
        index = index_for(options.index_dir, access, self.cache_dir)
        groups = name_groups(repository.files, options, index, repository.info.builder_name)
        tokens = {repository.repo_id: access.token} if repository.repo_id else {}
        return Found(groups, options, repository.info, tokens)


def _refuse_foreign_files(found: Found) -> Found:
    """With features= there is no probe, which would have met an archive while stock could still take over."""
    if found.options.row_options.declared is not None:
        for group in found.groups.values():
            unknown = {suffix_of(file): n for n, file in enumerate(group.files) if suffix_of(file) not in SUFFIXES}
            for number in unknown.values():
                group.reader(number)
    return found


def _stock_takes(path: str, options: dict[str, Any]) -> bool:
    """Whether the stock builders know every option; if not, our own error is the more useful."""
    names = [path] if path in _compat.STOCK_BUILDERS else ["json", "csv", "text", "parquet", "imagefolder"]
    known = set()
    for name in names:
        module = importlib.import_module(_compat.STOCK_BUILDERS[name][0])
        for _, config in inspect.getmembers(
            module, lambda c: inspect.isclass(c) and issubclass(c, datasets.BuilderConfig)
        ):
            known |= {field.name for field in dataclasses.fields(config)}
    return set(options) <= known
