"""From the command's flags to a dataset."""

import os
import re
from argparse import Namespace
from inspect import signature
from typing import Any

import yaml
from datasets import Features

from hf_reshard.chain.blend.spec import training_split
from hf_reshard.chain.sources import Source, file_sources
from hf_reshard.cli.arguments import LOADER_OPTIONS
from hf_reshard.formats.table import SUFFIXES
from hf_reshard.hf.blends import blend, load_source, named_sources
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.hf.load import load_dataset
from hf_reshard.storage.codecs import CODEC_SUFFIXES

_ROW_OPTIONS = ("columns", "filters", "rename", "drop_null", "id_column")


def _is_hub_name(text: str) -> bool:
    looks = re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and not text.lower().endswith((*SUFFIXES, *CODEC_SUFFIXES))
    return bool(looks) and not os.path.exists(text.partition("/")[0])


def _options(arguments: Namespace) -> dict[str, Any]:
    """Those for `load_dataset` that the flags give."""
    options = {name: value for name in LOADER_OPTIONS if (value := getattr(arguments, name)) is not None}
    if arguments.rename:
        options["rename"] = dict(arguments.rename)
    if arguments.header is not None:
        options["header"] = None if arguments.header.lower() == "none" else int(arguments.header)
    if arguments.quotechar is not None:
        options["quotechar"] = None if arguments.quotechar.lower() == "none" else arguments.quotechar
    return options | {"storage_options": arguments.storage_options} if arguments.storage_options else options


def load(arguments: Namespace) -> ShardedDataset:
    if mix := _mix(arguments):
        loaded = blend(**mix)
        splits = loaded if isinstance(loaded, dict) else {"train": loaded}
        if (split := arguments.split or training_split(splits)) not in splits:
            raise ValueError(f"unknown split {split!r}; the splits are {list(splits)}")
        return splits[split]
    return _of_files(arguments, _options(arguments))


def listed(arguments: Namespace) -> list[Source]:
    """With no columns declared, loading only lists the files."""

    def bare(options: dict[str, Any]) -> dict[str, Any]:
        return {**{name: value for name, value in options.items() if name not in _ROW_OPTIONS}, "features": Features()}

    if mix := _mix(arguments):
        sources = ((name, _as_arguments(source)) for name, source in mix["sources"].items())
        return [one for name, source in sources for one in sources_of(load_source(name, bare(source)))]
    return sources_of(_of_files(arguments, bare(_options(arguments))))


def _of_files(arguments: Namespace, options: dict[str, Any]) -> ShardedDataset:
    data, options = arguments.data, {**options, "streaming": True, "split": arguments.split}
    if len(data) == 1 and (_is_hub_name(data[0]) or (os.path.isdir(data[0]) and (arguments.config or arguments.split))):
        loaded = load_dataset(data[0], arguments.config, revision=arguments.revision, **options)
    else:
        loaded = load_dataset("reshard", data_files=data, **options)
    dataset = loaded.get("train") or next(iter(loaded.values())) if isinstance(loaded, dict) else loaded
    if not isinstance(dataset, ShardedDataset):
        raise ValueError(f"{data[0]} holds data that only the stock loader reads")
    return dataset


def _mix(arguments: Namespace) -> dict[str, Any] | None:
    """The arguments of `blend`, if the data is a YAML file. Loader flags are defaults for each source."""
    path, *others = arguments.data
    if others or arguments.format or not path.lower().endswith((".yaml", ".yml")):
        return None
    with open(path, "rb") as file:
        mix = yaml.safe_load(file)
    if not isinstance(mix, dict) or "sources" not in mix:
        raise ValueError(f"{path} must hold the arguments of blend(), such as sources: and weights:")
    if unknown := [name for name in mix if name not in signature(blend).parameters]:
        raise ValueError(f"{path}: blend() takes no {unknown[0]!r}; it takes {', '.join(signature(blend).parameters)}")
    sources, weights = named_sources(mix["sources"], mix.get("weights"))
    if flags := _options(arguments):
        sources = {name: {**flags, **_as_arguments(source)} for name, source in sources.items()}
    return {**mix, "sources": sources, "weights": weights}


def _as_arguments(source: Any) -> dict[str, Any]:
    return source if isinstance(source, dict) else {"data_files": source}


def sources_of(dataset: ShardedDataset) -> list[Source]:
    return file_sources(dataset._op)


def budget_of(arguments: Namespace) -> str | None:
    return None if arguments.max_bytes.lower() == "none" else arguments.max_bytes
