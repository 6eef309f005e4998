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

    What only the stock loader can read is handed to it with a warning. Under the name "reshard" that is an error.

    Args:
        path: "reshard" to detect each file's format; "json", "csv", "text", "parquet", "arrow" or "webdataset"; a
            folder; or a Hub name such as "owner/name".
        name: A config of the folder or repository.
        data_dir: A folder to find the files in.
        data_files: Paths, patterns or URLs, or a dict from splits to those.
        split: Such as "train", "train[:1%]" or "train+test". With none, a dict of all splits is given.
        cache_dir: Where a `Dataset` is built, and by default the index.
        features: The rows' types. The schema is then not probed, and other columns are dropped.
        download_config: Only its `token` and `storage_options` are used.
        download_mode: As in stock, when a `Dataset` is built: "force_redownload" builds it anew.
        verification_mode: As in stock, when a `Dataset` is built.
        keep_in_memory: Whether a `Dataset` is copied to memory.
        save_infos: Accepted as in stock, and without effect.
        revision: A branch, tag or commit on the Hub. It is pinned to one commit when the files are listed.
        token: For the Hub. By default that of `hf auth login`, or HF_TOKEN.
        streaming: True gives a `ShardedDataset`, which reads the files as they lie. False builds a `Dataset`.
        num_proc: Processes to build a `Dataset` with.
        storage_options: Credentials and settings for S3, GCS, HTTP or another fsspec file system.
        config_kwargs: The options below.

    Options for rows:
        columns, filters: Read only these columns, and rows that match, such as [("lang", "=", "en")].
        rename: {old: new}. `new` takes `old`'s value where it is missing or null.
        id_column: A text column that gets "<file>:<place>" where it is missing or null.
        drop_null: Leave out rows where one of these columns is null.
        schema: "auto" probes up to 64 MiB for the types, and "full" scans everything.
        nested: Which JSON objects whose keys differ come as written: "auto" (those in lists), "exact" (all), or
            "union" (none: missing keys are null).
        partitioning: "hive" makes columns of `key=value` folders.
        on_bad_rows: "error", "warn" or "skip".
        max_row_bytes: A longer row is a bad row. By default 256 MiB.

    Options for files:
        format: Such as "jsonl", "mds" or "megatron", if the names and first bytes don't say.
        encoding: Of text files.
        field: The key of a JSON file that holds the rows.
        keep_linebreaks: Whether lines of text keep their ends.
        sep, header, names, skiprows, quotechar, quoting, escapechar, comment, decimal: For CSV, as in pandas.
        dots_in_keys: For tars. True if only a member's last ending is its column; False if all after the first dot is.
        num_shards, shard_size: As in `ShardedDataset.reshard`.
        index_dir: A folder or URL to keep counts, schemas and seek points in. It changes only speed.
        cache: A local folder that keeps the remote bytes that are read, for all ranks and runs on this machine.
        cache_size: Its limit, such as "100GB". By default, half of the disk's free space.

    With `weights`, the keys of `data_files` name the sources of a `blend`, whose other options are taken too.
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
