"""`ShardedDatasetDict`: named splits, with a dataset's methods applied to each."""

from __future__ import annotations

import functools
import os
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from datasets import IterableDatasetDict

from hf_reshard.chain.op import trunk
from hf_reshard.chain.sources import file_sources
from hf_reshard.export import folder
from hf_reshard.export.location import Location
from hf_reshard.export.parts import Epoch, Workers
from hf_reshard.hf.outputs import Outputs, push_splits
from hf_reshard.reports.layout import clipped, html_table
from hf_reshard.sizes import format_size

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo


def _rewrapped(name: str) -> Any:
    stock = getattr(IterableDatasetDict, name)

    @functools.wraps(stock)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return ShardedDatasetDict(stock(self, *args, **kwargs))

    return method


def _on_each(name: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return ShardedDatasetDict({split: getattr(dataset, name)(*args, **kwargs) for split, dataset in self.items()})

    method.__name__, method.__doc__ = name, f"Applied to each split. The arguments are as in `ShardedDataset.{name}`."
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

    def _all_rows(self) -> dict[str, Epoch]:
        for split, dataset in self.items():
            if not isinstance(dataset, Outputs):
                raise TypeError(f"split {split!r} is a {type(dataset).__name__}, not a ShardedDataset; write it apart")
        return {str(split): dataset._all_rows() for split, dataset in self.items()}

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        format: str = "parquet",
        shard_size: int | str = "500MB",
        compression: str | None = None,
        num_proc: int | None = None,
        executor: Executor | None = None,
        resume: bool = False,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> dict[str, folder.Exported]:
        """Write a folder for each split, all with one schema. The arguments are as in `ShardedDataset.export`."""
        root, splits = Location.of(path, storage_options), self._all_rows()
        for split in splits:
            if not split or split.startswith(".") or "/" in split:
                raise ValueError(f"split {split!r} can't name a folder; rename it")
        targets = {root / split: rows for split, rows in splits.items()}
        results = folder.export(
            targets, format, shard_size, compression, Workers(num_proc, executor), resume, overwrite
        )
        return dict(zip(splits, results, strict=True))

    def push_to_hub(
        self,
        repo_id: str,
        config_name: str = "default",
        set_default: bool | None = None,
        data_dir: str | None = None,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: str | None = None,
        revision: str | None = None,
        create_pr: bool | None = False,
        max_shard_size: int | str | None = None,
        num_shards: dict[str, int] | None = None,
        embed_external_files: bool = True,
        num_proc: int | None = None,
        *,
        executor: Executor | None = None,
    ) -> CommitInfo:
        """Upload every split under one schema. They change in a single commit; the repository's other splits stay.

        The arguments are as in `ShardedDataset.push_to_hub`, but `num_shards` gives a number for each split.
        """
        if num_shards is not None and not isinstance(num_shards, dict):
            raise ValueError('num_shards must give a number for each split, such as {"train": 128, "test": 4}')
        return push_splits(self._all_rows(), num_shards or {}, locals())

    def __repr__(self) -> str:
        return super().__repr__().replace("IterableDatasetDict", "ShardedDatasetDict", 1)

    def _repr_html_(self) -> str:
        def line(dataset: Any) -> list[str]:
            names = dataset.column_names
            columns = "unknown until it is read" if names is None else clipped(", ".join(names), 200)
            if not isinstance(dataset, Outputs):
                return ["", "", columns, ""]
            op = dataset._plan.op
            files = sum(len(s.files.files) for s in file_sources(op))
            steps = (step.name for step in trunk(op))
            return [f"{files:,}", format_size(op.size), columns, clipped(" -> ".join(steps), 200)]

        lines = [[str(split), *line(dataset)] for split, dataset in self.items()]
        return html_table(("split", "files", "their size", "columns", "steps"), lines)
