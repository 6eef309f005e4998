"""`ShardedDatasetDict`: named splits, with a dataset's methods applied to each."""

import functools
from typing import Any

from datasets import IterableDatasetDict


def _rewrapped(name: str) -> Any:
    stock = getattr(IterableDatasetDict, name)

    @functools.wraps(stock)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return ShardedDatasetDict(stock(self, *args, **kwargs))

    return method


def _on_each(name: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return ShardedDatasetDict({split: getattr(dataset, name)(*args, **kwargs) for split, dataset in self.items()})

    method.__name__, method.__doc__ = name, f"`ShardedDataset.{name}` on each split."
    return method


class ShardedDatasetDict(IterableDatasetDict):
    """An `IterableDatasetDict` of `ShardedDataset`s."""

    with_format = _rewrapped("with_format")
    map = _rewrapped("map")
    filter = _rewrapped("filter")
    rename_column = _rewrapped("rename_column")
    rename_columns = _rewrapped("rename_columns")
    remove_columns = _rewrapped("remove_columns")
    select_columns = _rewrapped("select_columns")
    cast_column = _rewrapped("cast_column")
    cast = _rewrapped("cast")
    shuffle = _on_each("shuffle")
    reshard = _on_each("reshard")
    split_by_node = _on_each("split_by_node")
    pack = _on_each("pack")

    def __repr__(self) -> str:
        return super().__repr__().replace("IterableDatasetDict", "ShardedDatasetDict", 1)
