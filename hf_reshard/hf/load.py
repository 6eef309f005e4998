"""`load_dataset`, with the stock signature."""

import dataclasses
import importlib
import inspect
import os
from typing import Any

import datasets

from hf_reshard.errors import UnsupportedError, warn
from hf_reshard.formats.base import suffix_of
from hf_reshard.formats.table import SUFFIXES
from hf_reshard.hf import _compat
from hf_reshard.hf.builder import Reshard
from hf_reshard.hf.opening import index_for, list_groups, name_groups, patterns_of
from hf_reshard.hf.options import parse_options
from hf_reshard.hf.plugin import CACHE_VERSION
from hf_reshard.hf.repository import open_repository
from hf_reshard.storage.files import Access

_FORMATS = {"reshard": None, "json": "json", "csv": "csv", "text": "text", "parquet": "parquet", "arrow": "arrow"}


def load_dataset(
    path: str,
    name: str | None = None,
    data_dir: str | None = None,
    data_files: Any = None,
    split: Any = None,
    cache_dir: str | None = None,
    features: datasets.Features | None = None,
    download_config: datasets.DownloadConfig | None = None,
    download_mode: Any = None,
    verification_mode: Any = None,
    keep_in_memory: bool | None = None,
    save_infos: bool = False,
    revision: Any = None,
    token: bool | str | None = None,
    streaming: bool = False,
    num_proc: int | None = None,
    storage_options: dict[str, Any] | None = None,
    **config_kwargs: Any,
) -> Any:
    """Load raw files, a folder or a Hub repository, as `datasets.load_dataset` does.

    Streaming gives a `ShardedDataset` or a `ShardedDatasetDict`, and otherwise the result is an ordinary `Dataset`.
    What only the stock loader can read is handed to it with a warning; under the name "reshard" that is an error.
    """
    stock_arguments = {key: value for key, value in locals().items() if key != "config_kwargs"}
    path = os.fspath(path)
    options = {key: value for key, value in config_kwargs.items() if key != "trust_remote_code"}
    config = download_config or datasets.DownloadConfig()
    access = Access({**config.storage_options, **(storage_options or {})}, config.token if token is None else token)
    try:
        builder = _builder(path, name, data_dir, data_files, revision, cache_dir, features, access, options)
        if streaming:
            if num_proc is not None:
                raise NotImplementedError("num_proc is for building a Dataset; stream with DataLoader workers instead")
            return builder.as_streaming_dataset(split)
        builder.download_and_prepare(
            download_mode=download_mode, verification_mode=verification_mode, num_proc=num_proc
        )
        return builder.as_dataset(split, in_memory=bool(keep_in_memory))
    except UnsupportedError as error:
        if path == "reshard" or not _stock_takes(path, options):
            raise
        warn(f"{error}; so the stock loader reads this dataset, without hf_reshard's guarantees")
    return datasets.load_dataset(**stock_arguments, **config_kwargs)


def _builder(
    path: str,
    name: Any,
    data_dir: Any,
    data_files: Any,
    revision: Any,
    cache_dir: Any,
    features: Any,
    access: Access,
    given: dict[str, Any],
) -> Reshard:
    features = features and _compat.current_features(features)
    repo_id, cache_dir = None, cache_dir and os.fspath(cache_dir)
    if path in _FORMATS:
        options = parse_options(given, features)
        download = datasets.DownloadConfig(token=access.token, storage_options=access.storage_options)
        groups = list_groups(patterns_of(data_files, data_dir, download), options, access, cache_dir)
        kinds = {SUFFIXES.get(suffix_of(file)) for group in groups.values() for file in group.files}
        # "json" covers JSON Lines too, and a name that says which is the better guide.
        if _FORMATS[path] and "format" not in given and not (path == "json" and kinds <= {"json", "jsonl"}):
            given = {**given, "format": _FORMATS[path]}
            stated = parse_options(given, features).format
            groups = {split: dataclasses.replace(group, options=stated) for split, group in groups.items()}
    elif path in _compat.STOCK_BUILDERS:
        raise UnsupportedError(f"{path!r} is not a format that can be cut")
    elif os.path.isfile(path):
        raise ValueError(f'{path} is a file; pass it as load_dataset("reshard", data_files=...)')
    elif os.path.exists(os.path.join(path, datasets.config.DATASET_STATE_JSON_FILENAME)):
        raise ValueError(f'{path} was written by save_to_disk(); use load_from_disk(), or data_files="{path}/*.arrow"')
    else:
        repository = open_repository(path, name, data_dir, data_files, revision, access)
        given, name, repo_id = {**repository.options, **given}, repository.config, repository.repo_id
        # A card's features describe the files, which rename= would contradict.
        features = features or (None if given.get("rename") or given.get("partitioning") else repository.features)
        options = parse_options(given, features)
        groups = name_groups(repository.files, options, index_for(options, access, cache_dir))
    settings = {"cache_dir": cache_dir, "config_name": name, "features": features, "repo_id": repo_id}
    return Reshard(listed=groups, dataset_name="reshard", hash=CACHE_VERSION, token=access.token, **settings, **given)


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
