"""From the command's flags to a dataset."""

import os
import re
from argparse import Namespace
from typing import Any

from hf_reshard.chain.sources import Source, file_sources
from hf_reshard.cli.arguments import LOADER_OPTIONS
from hf_reshard.formats.table import SUFFIXES
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.hf.load import load_dataset
from hf_reshard.storage.compression import CODEC_SUFFIXES


def _is_hub_name(text: str) -> bool:
    looks = re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and not text.lower().endswith((*SUFFIXES, *CODEC_SUFFIXES))
    return bool(looks) and not os.path.exists(text.partition("/")[0])


def load(arguments: Namespace, **extra: Any) -> ShardedDataset:
    options = {name: value for name in LOADER_OPTIONS if (value := getattr(arguments, name)) is not None}
    if arguments.rename:
        options["rename"] = dict(arguments.rename)
    if arguments.header is not None:
        options["header"] = None if arguments.header.lower() == "none" else int(arguments.header)
    if arguments.quotechar is not None:
        options["quotechar"] = None if arguments.quotechar.lower() == "none" else arguments.quotechar
    options.update(extra, streaming=True, storage_options=arguments.storage_options, split=arguments.split)
    data = arguments.data
    if len(data) == 1 and (_is_hub_name(data[0]) or os.path.isdir(data[0]) and (arguments.config or arguments.split)):
        loaded = load_dataset(data[0], arguments.config, revision=arguments.revision, **options)
    else:
        loaded = load_dataset("reshard", data_files=data, **options)
    dataset = loaded.get("train") or next(iter(loaded.values())) if isinstance(loaded, dict) else loaded
    if not isinstance(dataset, ShardedDataset):
        raise ValueError(f"{data[0]} holds data that only the stock loader reads")
    return dataset


def sources_of(dataset: ShardedDataset) -> list[Source]:
    return file_sources(dataset._op)


def budget_of(arguments: Namespace) -> str | None:
    return None if arguments.max_bytes.lower() == "none" else arguments.max_bytes
