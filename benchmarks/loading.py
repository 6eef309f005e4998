"""The same files opened by hf_reshard and by stock `datasets`."""

import tempfile
from typing import Any

import datasets

import hf_reshard
from benchmarks import data
from benchmarks.measure import drain

datasets.config.USE_PARQUET_EXPORT = False


def ours(files: Any, builder: str = "reshard", **options: Any) -> hf_reshard.ShardedDataset:
    return hf_reshard.load_dataset(builder, data_files=str(files), split="train", streaming=True, **options)


def stock(files: Any, builder: str = "json", **options: Any) -> datasets.IterableDataset:
    return datasets.load_dataset(builder, data_files=str(files), split="train", streaming=True, **options)


def empty_index() -> str:
    """A cold `index_dir`, in the suite's scratch folder."""
    return tempfile.mkdtemp()


def first(rows: Any) -> Any:
    return next(iter(rows))


def warm_up() -> None:
    """Read a one-row dataset, which finishes the lazy imports (torch among them) and is the baseline of memory."""
    drain(ours(data.one_row()))
    drain(stock(data.one_row()))
