"""The methods of `ShardedDataset` that write its rows somewhere, or collect them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_reshard.errors import warn
from hf_reshard.export import folder, frames, single
from hf_reshard.export.location import Location
from hf_reshard.export.parts import Epoch, Workers
from hf_reshard.export.writers import CsvWriter, JsonLinesWriter, OutputFormat, ParquetWriter
from hf_reshard.hf.iteration import Iteration
from hf_reshard.progress import progress
from hf_reshard.rows import Rows, concat
from hf_reshard.schema.convert import columns_from_rows
from hf_reshard.sizes import whole_number
from hf_reshard.stages.chunk import Chunk, Feed

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo


def push_splits(splits: dict[str, Epoch], num_shards: Mapping[Any, Any], arguments: Mapping[str, Any]) -> CommitInfo:
    """Behind both `push_to_hub` methods, whose `arguments` it takes by name."""
    from hf_reshard.export.push import Push, push

    how = Push(**{one.name: arguments[one.name] for one in fields(Push)})
    counts = {str(split): count for split, count in num_shards.items() if count is not None}
    return push(splits, how, counts, arguments["token"], Workers(arguments["num_proc"], arguments["executor"]))


class Outputs(Iteration):
    """Each method reads the whole of the present epoch."""

    def _all_rows(self) -> Epoch:
        return Epoch(self._plan, self.epoch, self._formatter.tokens)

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
    ) -> folder.Exported:
        """Write the rows as files that share one schema and sort in row order. They appear when all are done.

        Args:
            path: A folder, or any fsspec URL.
            format: "parquet", "jsonl", "mds", "megatron" or "webdataset".
            shard_size: About how large a file is.
            compression: Such as "zstd". By default snappy for Parquet, and none for the others.
            num_proc: Processes on this machine. Rows and order don't depend on them.
            executor: Any `concurrent.futures.Executor`, such as a Dask cluster's, in their place.
            resume: Whether to go on from where a killed export stopped. Files, steps and functions must be the same.
            overwrite: Whether to replace an export of other files or steps. With `resume`, only if it differs.
            storage_options: Credentials and settings for the URL's file system.

        Returns:
            The `files`, `num_rows`, `num_bytes` and `features` that were written.
        """
        targets = {Location.of(path, storage_options): self._all_rows()}
        workers = Workers(num_proc, executor)
        [exported] = folder.export(targets, format, shard_size, compression, workers, resume, overwrite)
        return exported

    def push_to_hub(
        self,
        repo_id: str,
        config_name: str = "default",
        set_default: bool | None = None,
        split: str | None = None,
        data_dir: str | None = None,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: str | None = None,
        revision: str | None = None,
        create_pr: bool | None = False,
        max_shard_size: int | str | None = None,
        num_shards: int | None = None,
        embed_external_files: bool = True,
        num_proc: int | None = None,
        *,
        executor: Executor | None = None,
    ) -> CommitInfo:
        """Upload exactly these rows, in order, as one split in Parquet. The split changes in a single commit.

        Args:
            repo_id: Such as "owner/name". It is made if it doesn't exist.
            config_name: The config that the split belongs to. Other configs and splits stay.
            set_default: Whether that config becomes the repository's default.
            split: Its name. By default this dataset's, or "train".
            data_dir: The folder for the files. By default "data", or the config's name.
            commit_message: The commit's title.
            commit_description: The commit's text.
            private: Whether a new repository is private.
            token: A token that may write. By default that of `hf auth login`, or HF_TOKEN.
            revision: The branch. By default "main".
            create_pr: Whether to open a pull request instead.
            max_shard_size: About how large a file is. By default "500MB".
            num_shards: Or exactly this many files, for which the rows are counted first.
            embed_external_files: Whether images and audio that are named by path are read into the files.
            num_proc: Processes on this machine.
            executor: Any `concurrent.futures.Executor`, such as a Dask cluster's, in their place.
        """
        split = str(split or self.split or "train")
        return push_splits({split: self._all_rows()}, {split: num_shards}, locals())

    def to_parquet(
        self, path_or_buf: Any, batch_size: int | None = None, storage_options: Any = None, **parquet_writer_kwargs: Any
    ) -> int:
        """Write one Parquet file, and return its size in bytes.

        Args:
            path_or_buf: A path, an fsspec URL or a binary file object.
            batch_size: The most rows in a row group.
            storage_options: Credentials and settings for the URL's file system.
            parquet_writer_kwargs: Those of pyarrow's `ParquetWriter`, such as `compression`.
        """
        format = OutputFormat(ParquetWriter, options={"row_group_size": batch_size, **parquet_writer_kwargs})
        return single.write_file(self._all_rows(), path_or_buf, format, storage_options)

    def to_json(
        self, path_or_buf: Any, batch_size: int | None = None, storage_options: Any = None, **to_json_kwargs: Any
    ) -> int:
        """Write one JSON Lines file, and return its size in bytes.

        Args:
            path_or_buf: A path, an fsspec URL or a binary file object. Its suffix chooses a compression.
            batch_size: Accepted as in stock `datasets`, and without effect.
            storage_options: Credentials and settings for the URL's file system.
            to_json_kwargs: Those of pandas, such as `orient`. With any but `compression`, pandas writes, in memory.
        """
        codec = single.codec_for(path_or_buf, to_json_kwargs.pop("compression", "infer"))
        to_json_kwargs.pop("num_proc", None)
        options = {"orient": "records", "lines": to_json_kwargs.get("orient", "records") == "records", **to_json_kwargs}
        if {"force_ascii": False, **options} == {"orient": "records", "lines": True, "force_ascii": False}:
            return single.write_file(
                self._all_rows(), path_or_buf, OutputFormat(JsonLinesWriter, codec), storage_options
            )
        warn(f"to_json({', '.join(to_json_kwargs)}) is written by pandas, which keeps 15 decimal places at most")

        def make(scratch: str) -> str:
            path = os.path.join(scratch, "rows")
            self.to_pandas().to_json(path, compression=codec, **{"double_precision": 15, **options})
            return path

        return single.deliver(self._all_rows(), path_or_buf, storage_options, make)

    def to_csv(
        self,
        path_or_buf: Any,
        batch_size: int | None = None,
        storage_options: Any = None,
        *,
        escape_formulas: bool = False,
        **to_csv_kwargs: Any,
    ) -> int:
        """Write one CSV file, with nested values as JSON text, and return its size in bytes.

        Args:
            path_or_buf: A path, an fsspec URL or a binary file object. Its suffix chooses a compression.
            batch_size: Accepted as in stock `datasets`, and without effect.
            storage_options: Credentials and settings for the URL's file system.
            escape_formulas: Whether text that a spreadsheet would run, such as `=1+1`, gets a `'` in front.
            to_csv_kwargs: Those of pandas, such as `sep`.
        """
        codec = single.codec_for(path_or_buf, to_csv_kwargs.pop("compression", "infer"))
        to_csv_kwargs.pop("num_proc", None)
        format = OutputFormat(CsvWriter, codec, {**to_csv_kwargs, "escape_formulas": escape_formulas})
        return single.write_file(self._all_rows(), path_or_buf, format, storage_options)

    def to_sql(self, name: str, con: Any, batch_size: int | None = None, **sql_writer_kwargs: Any) -> int:
        """Write a database table from memory, with nested values as JSON text, and return the number of rows.

        Args:
            name: The table's name.
            con: A connection, as pandas takes it.
            batch_size: Rows in one insert.
            sql_writer_kwargs: Those of pandas, such as `if_exists`.
        """
        frame = frames.flat_frame(self._whole_table())
        frame.to_sql(name, con, **{"index": False, "chunksize": batch_size or 1000, **sql_writer_kwargs})
        return len(frame)

    def to_list(self) -> list[dict[str, Any]]:
        """All rows, with media left encoded."""
        return [row for chunk in self._chunks(False) for row in chunk.data.dicts()]

    def to_dict(self, batch_size: int | None = None, batched: bool = False) -> Any:
        """A list of values for each column. With `batched`, an iterator of such dicts of `batch_size` rows."""
        if batched:
            return (columns_from_rows(list(data.dicts())) for data in self._batches(batch_size, False))
        return columns_from_rows(self.to_list()) or {name: [] for name in self._formatter.types.hints}

    def to_pandas(self, batch_size: int | None = None, batched: bool = False) -> Any:
        """A `DataFrame`, or with `batched` an iterator of them, of `batch_size` rows each.

        Integers beside nulls stay integers.
        """
        if batched:
            return (frames.pandas_frame(data.arrow(self._formatter.types)) for data in self._batches(batch_size, True))
        return frames.pandas_frame(self._whole_table())

    def to_polars(
        self, batch_size: int | None = None, batched: bool = False, schema_overrides: Any = None, rechunk: bool = True
    ) -> Any:
        """A Polars `DataFrame`, or with `batched` an iterator of them, of `batch_size` rows each.

        Json values are given as their text. `schema_overrides` and `rechunk` are as in `polars.from_arrow`.
        """
        import polars

        def convert(table: pa.Table) -> Any:
            frame = polars.DataFrame(frames.without_json(table), schema_overrides=schema_overrides)
            return frame.rechunk() if rechunk else frame

        if batched:
            return (convert(data.arrow(self._formatter.types)) for data in self._batches(batch_size, True))
        return convert(self._whole_table())

    def _chunks(self, arrow: bool) -> Iterator[Chunk]:
        rows = self._all_rows()
        op, context = rows.plan.chain(rows.epoch), rows.plan.context(rows.epoch, arrow=arrow)
        stage = op.pipeline(context).open(op.work(context))
        with progress("Reading", None, " rows") as bar:
            for chunk in stage.chunks():
                bar.update(len(chunk))
                yield chunk
        context.problems.report()

    def _batches(self, batch_size: int | None, arrow: bool) -> Iterator[Rows]:
        feed = Feed(self._chunks(arrow))
        size = whole_number(batch_size or 1000, "batch_size", 1)
        while chunk := feed.exactly(size):
            yield chunk.data

    def _whole_table(self) -> pa.Table:
        parts, types = [chunk.data for chunk in self._chunks(True)], self._formatter.types
        return concat(parts).arrow(types) if parts else types.hints.arrow_schema.empty_table()
