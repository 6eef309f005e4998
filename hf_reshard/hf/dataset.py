"""`ShardedDataset`, and the ways to make one. Its methods are in the modules of its base classes."""

from __future__ import annotations

from functools import partial
from typing import Any

from datasets import Dataset, IterableDataset

from hf_reshard.chain.sources import Table
from hf_reshard.hf.by_rank import ByRank
from hf_reshard.hf.dataset_dict import ShardedDatasetDict
from hf_reshard.hf.outputs import Outputs
from hf_reshard.hf.reports import Reports
from hf_reshard.hf.request import Found, LoadRequest
from hf_reshard.hf.sources import open_splits, select_split


def _from_stock(name: str) -> Any:
    def build(cls: Any, *args: Any, num_shards: int | None = None, **kwargs: Any) -> Any:
        dataset = getattr(Dataset, name)(*args, **kwargs)
        result = cls._of(Table(dataset.with_format("arrow")), dataset.info, dataset.split)
        return result if num_shards is None else result.reshard(num_shards)

    build.__name__ = name
    build.__doc__ = f"A table in memory, in `num_shards` shards. The other arguments are as in `Dataset.{name}`."
    return classmethod(build)


def _from_files(format: str) -> Any:
    def build(
        path_or_paths: Any, split: Any = None, features: Any = None, keep_in_memory: bool = False, **options: Any
    ) -> Any:
        files = path_or_paths if isinstance(path_or_paths, dict) else {str(split or "train"): path_or_paths}
        split = split if isinstance(path_or_paths, dict) else split or "train"
        request = LoadRequest.of(format, data_files=files, split=split, features=features, streaming=True, **options)
        return request.fulfil(partial(ShardedDataset._streamed, split))

    build.__doc__ = f"Stream the {format} files `path_or_paths`. The other arguments are as in `load_dataset`."
    return staticmethod(build)


class ShardedDataset(ByRank, Reports, Outputs, IterableDataset):
    """An `IterableDataset` whose rows each go to exactly one DataLoader worker of one rank, with exact resume.

    It comes from `load_dataset(..., streaming=True)`, `blend` or `mock_dataset`. Every stock method works. For
    training see `loader`, and for a look at the data `sample`, `describe` and `explain`.
    """

    from_dict, from_list, from_pandas, from_polars = map(
        _from_stock, ("from_dict", "from_list", "from_pandas", "from_polars")
    )
    from_csv, from_json, from_parquet, from_text = map(_from_files, ("csv", "json", "parquet", "text"))

    @staticmethod
    def from_file(filename: str) -> Any:
        """Stream the Arrow file `filename`."""
        return _from_files("arrow")(filename)

    @classmethod
    def _streamed(cls, split: Any, found: Found) -> Any:
        """The `split` of `load_dataset`: a name or a slice, a list or dict of those, or None for all."""
        ops = open_splits(found.groups, found.options)

        def stream(wanted: Any) -> Any:
            if isinstance(wanted, list | tuple):
                return [stream(item) for item in wanted]
            if isinstance(wanted, dict):
                return ShardedDatasetDict({name: stream(item) for name, item in wanted.items()})
            return cls._of(select_split(ops, wanted), found.info, wanted, found.tokens)

        return stream({name: name for name in ops} if split is None else split)
