"""`load_dataset`, with the stock signature."""

from functools import partial
from typing import Any

import datasets

from hf_reshard.hf.builder import Reshard
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.hf.plugin import CACHE_VERSION
from hf_reshard.hf.request import Found, LoadRequest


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
    arguments = {key: value for key, value in locals().items() if key != "config_kwargs"}
    request = LoadRequest.of(**arguments, **config_kwargs)
    return request.fulfil(partial(ShardedDataset._streamed, split) if streaming else partial(_built, request))


def _built(request: LoadRequest, found: Found) -> Any:
    """An ordinary `Dataset`, through the cache."""
    builder = Reshard(
        found=found,
        cache_dir=request.cache_dir,
        dataset_name="reshard",
        config_name=found.info.config_name,
        hash=CACHE_VERSION,
    )
    builder.download_and_prepare(
        download_mode=request.download_mode, verification_mode=request.verification_mode, num_proc=request.num_proc
    )
    return builder.as_dataset(request.split, in_memory=bool(request.keep_in_memory))
