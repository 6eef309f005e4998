"""The "reshard" builder. It does no I/O itself: stock streaming patches a builder's module with one token for all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import datasets
import pyarrow as pa
from datasets import Features
from datasets.fingerprint import Hasher

from hf_reshard.chain.op import Op
from hf_reshard.errors import DataError
from hf_reshard.hf import _compat
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.hf.exact_json import decode_exactly
from hf_reshard.hf.offline import Built, CacheNote
from hf_reshard.hf.options import LOCAL_OPTIONS, Options, parse_options
from hf_reshard.hf.request import Found, found_or_built
from hf_reshard.hf.sources import access_for, list_groups, open_splits
from hf_reshard.schema.arrays import Misfit, conform_table, widened
from hf_reshard.schema.shape import merged
from hf_reshard.schema.unify import unify
from hf_reshard.seeds import derive
from hf_reshard.source.files import Files
from hf_reshard.stages.context import ReadContext
from hf_reshard.storage.hub_client import Offline
from hf_reshard.work.shares import Share, share

_BUILDER_ARGUMENTS = (
    *("cache_dir", "dataset_name", "config_name", "hash", "base_path", "info", "features", "token", "repo_id"),
    *("storage_options", "writer_batch_size"),
)


@dataclass
class ReshardConfig(datasets.BuilderConfig):
    digest: str = ""  # of the files' versions and the options: it names the cache folder


class Reshard(_compat.BuilderSteps, datasets.GeneratorBasedBuilder):
    """Streams the files, or writes them to the cache as a `Dataset`."""

    BUILDER_CONFIG_CLASS = ReshardConfig

    def __init__(self, data_files: Any = None, data_dir: Any = None, found: Found | None = None, **given: Any) -> None:
        """The stock loader passes `data_files`, each split's patterns. Ours has `found` the files already."""
        arguments = {name: given.pop(name) for name in _BUILDER_ARGUMENTS if name in given}
        if found is None:
            features, cache_dir = arguments.pop("features", None), arguments.get("cache_dir")
            options = parse_options(given, features)
            access = access_for(arguments.get("storage_options"), arguments.get("token"), given)
            patterns = {str(split): list(map(str, group)) for split, group in data_files.items()}
            found = found_or_built(
                lambda: Found(list_groups(data_files, options, access, cache_dir), options, datasets.DatasetInfo()),
                CacheNote(cache_dir, (patterns, arguments.get("config_name"), features, dict(sorted(given.items())))),
            )
        self._found = found
        self._ops: dict[str, Op] = {}
        # Credentials stay with the files, and out of the stock builder's hashes and patches.
        arguments.update(token=None, storage_options=None)
        digest = found.built.digest if found.built else _digest(found.groups, found.options)
        super().__init__(**arguments, digest=digest)

    def _info(self) -> datasets.DatasetInfo:
        return replace(self._found.info, splits=None, features=None)

    def as_streaming_dataset(self, split: Any = None, base_path: str | None = None) -> Any:
        self._need_files()
        return ShardedDataset._streamed(split, replace(self._found, info=replace(self.info, splits=None)))

    def _need_files(self) -> None:
        if self._found.built:
            raise Offline

    def prepare_all(self, stock: Callable[[], None], num_proc: int) -> None:
        self._need_files()
        self._ops = open_splits(self._found.groups, replace(self._found.options, full_schema=True))
        self._num_proc = num_proc
        self.info.features = _common_features(self._ops)
        if not self.info.features:
            for op in self._ops.values():
                next(_tables(op, [()], self.info.features), None)  # raises for a bad row
            raise DataError("the files hold no columns, so there is nothing to build a Dataset from")
        tried = []
        while self.info.features not in tried:
            tried.append(self.info.features)
            try:
                return stock()
            except Wider as wider:
                self.info.features = wider.args[0]
        raise DataError("no one type holds all of a column's values, such as times in several units; pass features=")

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [
            datasets.SplitGenerator(name, {"split": name, "parts": _shares(op, self._num_proc)})
            for name, op in self._ops.items()
        ]

    def write_split(self, stock: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from stock
        except datasets.exceptions.DatasetGenerationError as error:
            # The stock wrapper says nothing, and its cause doesn't survive the trip from a worker process.
            cause = error.__cause__
            if not isinstance(cause, DataError | Wider):
                raise
            raise type(cause)(*cause.args) from None

    def read_split(self, stock: Callable[[], Any], split: Any) -> datasets.Dataset:
        if str(split) in self.info.splits and not self.info.splits[str(split)].num_examples:
            return datasets.Dataset(self.info.features.arrow_schema.empty_table(), self.info.copy(), split)
        return stock()

    def _generate_tables(self, split: str, parts: list[Any]) -> Iterator[tuple[int, pa.Table]]:
        yield from enumerate(_tables(self._ops[split], parts, self.info.features))

    def _generate_examples(self, split: str, parts: list[Any]) -> Iterator[tuple[int, Any]]:
        tables = self._generate_tables(split, parts)
        yield from enumerate(row for _, table in tables for row in table.to_pylist())

    def as_dataset(self, *args: Any, **kwargs: Any) -> Any:
        result = super().as_dataset(*args, **kwargs)
        names = {name: getattr(self._found.info, name) for name in ("builder_name", "dataset_name", "version")}
        for dataset in _datasets_in(result):
            decode_exactly(dataset)
            vars(dataset.info).update({name: value for name, value in names.items() if value})
        if self._found.note:
            names["config_name"] = self._found.info.config_name
            self._found.note.write(Built(self.config.digest, {k: v and str(v) for k, v in names.items()}))
        return result


def _datasets_in(result: Any) -> list[datasets.Dataset]:
    """`as_dataset` gives one, or a dict or list of them."""
    if isinstance(result, datasets.Dataset):
        return [result]
    parts = result.values() if isinstance(result, dict) else result
    return [dataset for part in parts for dataset in _datasets_in(part)]


# Building an ordinary cached `Dataset` from operations.


class Wider(Exception):
    """A value that even a full scan can't foresee (Parquet without statistics) needs wider features: start again."""


def _digest(groups: Mapping[str, Files], options: Options) -> str:
    """Names the cache folder: it changes with the files' versions and with the options."""
    files = [(name, [(f.location, f.size, f.version) for f in group.files]) for name, group in groups.items()]
    settings = {name: value for name, value in sorted(options.given.items()) if name not in LOCAL_OPTIONS}
    return f"{derive(files, Hasher.hash((settings, repr(options.format), options.row_options.declared))):016x}"


def _common_features(ops: Mapping[str, Op]) -> Features:
    every = [op.hints for op in ops.values()]
    return every[0] if all(f == every[0] for f in every) else unify(merged(op.shape for op in ops.values()))


def _shares(op: Op, num_proc: int) -> list[Share]:
    """One share a process, where shares end to end are the same rows in the same order."""
    count = num_proc if op.ordered and not any(step.joins_rows for step in op.walk()) else 1
    return [share((index, count)) for index in range(count)]


def _tables(op: Op, shares: list[Share], features: Features) -> Iterator[pa.Table]:
    """The rows of `shares` under `features`. Raises `Wider` at the first that doesn't fit."""
    context = ReadContext(arrow=True, checks_values=True)
    types, schema = op.types._replace(complete=True), features.arrow_schema
    for part in shares:
        for chunk in op.pipeline(context).open(op.work(context, part)).chunks():
            table = chunk.data.arrow(types)
            try:
                if not set(table.column_names) <= set(features):
                    raise Misfit
                yield conform_table(table, schema)
            except Misfit:
                raise Wider(widened(features, table, op.nested)) from None
    context.problems.report()
