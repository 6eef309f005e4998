"""`ShardedDataset`: what it adds to the stock `IterableDataset`."""

from __future__ import annotations

from concurrent.futures import Executor
from fractions import Fraction
from functools import partial
from typing import Any, Self

from datasets import Dataset, IterableDataset

from hf_reshard.hf import _compat
from hf_reshard.hf.advice import warn_of_stages_by_rank
from hf_reshard.hf.chaining import Chaining
from hf_reshard.hf.dataset_dict import ShardedDatasetDict
from hf_reshard.hf.distributed import SPLIT_TWICE, node_of
from hf_reshard.hf.opening import open_splits, select_split
from hf_reshard.hf.request import Found, LoadRequest
from hf_reshard.hf.writing import Writing
from hf_reshard.ops import splits
from hf_reshard.ops.base import Op
from hf_reshard.ops.node import Lanes, Split
from hf_reshard.ops.pack.operation import pack
from hf_reshard.ops.sample.operation import Sample
from hf_reshard.ops.slice import Slice
from hf_reshard.ops.table import Table
from hf_reshard.pinned import Pinned
from hf_reshard.reports.explanation import Explanation, explain
from hf_reshard.reports.progress import Progress, progress
from hf_reshard.reports.schema import SchemaReport, schema_report
from hf_reshard.resume.collect import complete_set
from hf_reshard.runtime.counting import count_rows
from hf_reshard.sizes import parse_size, whole_number

TEST_SPLIT_WINDOW_ROWS: Pinned[int] = 10_000


def _from_stock(name: str) -> Any:
    def build(cls: Any, *args: Any, num_shards: int | None = None, **kwargs: Any) -> Any:
        dataset = getattr(Dataset, name)(*args, **kwargs)
        result = cls._of(Table(dataset.with_format("arrow")), dataset.info, dataset.split)
        return result if num_shards is None else result.reshard(num_shards)

    build.__name__, build.__doc__ = name, f"As `Dataset.{name}`, giving a `ShardedDataset` over that table."
    return classmethod(build)


def _from_files(format: str) -> Any:
    def build(
        path_or_paths: Any, split: Any = None, features: Any = None, keep_in_memory: bool = False, **options: Any
    ) -> Any:
        files = path_or_paths if isinstance(path_or_paths, dict) else {str(split or "train"): path_or_paths}
        split = split if isinstance(path_or_paths, dict) else split or "train"
        request = LoadRequest.of(format, data_files=files, split=split, features=features, streaming=True, **options)
        return request.fulfil(partial(ShardedDataset._streamed, split))

    build.__doc__ = f'As `load_dataset("{format}", data_files=path_or_paths, streaming=True)`.'
    return staticmethod(build)


class ShardedDataset(Chaining, Writing, IterableDataset):
    """An `IterableDataset` whose rows go to exactly one consumer in any layout, with exact resume."""

    from_dict, from_list, from_pandas, from_polars = map(
        _from_stock, ("from_dict", "from_list", "from_pandas", "from_polars")
    )
    from_csv, from_json, from_parquet, from_text = map(_from_files, ("csv", "json", "parquet", "text"))

    @staticmethod
    def from_file(filename: str) -> Any:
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

    def split_by_node(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        even: str | bool | None = None,
        lanes: int | None = None,
        batch_size: int = 1,
    ) -> Self:
        """This rank's share. Defaults come from `torch.distributed`, then from RANK and WORLD_SIZE.

        `even="drop"` or `"pad"` gives all ranks the same number of rows. With `lanes`, the data is dealt to that
        many fixed lanes, and a consumer takes `batch_size` rows from each of its lanes in turn.
        """
        if self._op.per_rank:
            raise ValueError(SPLIT_TWICE)
        node, batch_size = node_of(rank, world_size, even), whole_number(batch_size, "batch_size", 1)
        if node.even and self._op.counting_packs_all:
            raise ValueError(
                "even= after pack() would tokenise everything to count it; use lockstep(), or take(n) first"
            )
        if node.world_size > 1:
            warn_of_stages_by_rank(self._op, bool(node.even))
        op: Op = Split(self._op)
        if lanes is not None:
            op = Lanes(op, whole_number(lanes, "lanes", 1), batch_size)
            op.numbers(node.rank, node.world_size, ())
        return self._with(self._plan.then(op, node=node))

    def count(self, *, num_proc: int | None = None, executor: Executor | None = None) -> int:
        """The exact number of rows: from footers or a newline scan where that will do, else by running the chain."""
        return count_rows(self._plan, self.epoch, num_proc and whole_number(num_proc, "num_proc", 1), executor)

    def sample(
        self, n: int | None = None, *, seed: int = 0, per_file: int | None = None, max_bytes: int | str | None = "1GB"
    ) -> Self:
        """`n` distinct rows in random order, each with the same chance, reading at most about `max_bytes`.

        `per_file` takes that many rows from every file instead, which is cheap but not fair.
        """
        if n is None and per_file is None:
            raise ValueError("sample() needs n, or per_file")
        n = None if n is None else whole_number(n, "n")
        per_file = None if per_file is None else whole_number(per_file, "per_file", 1)
        budget = None if max_bytes is None else parse_size(max_bytes, "max_bytes")
        return self.take(0) if n == 0 else self._then(Sample(self._op, n, whole_number(seed, "seed"), per_file, budget))

    def make_splits(
        self, weights: Any, *, by: str = "blocks", key: splits.Key | None = None, seed: int = 0
    ) -> ShardedDatasetDict:
        """Disjoint splits, by a dict of weights or text such as "98,1,1".

        `by` is "blocks" (random, with no scan), "rows" (contiguous), or "hash" (rows with one `key` stay together).
        """
        return self._splits(splits.make_splits(self._op, weights, by, key, whole_number(seed, "seed")))

    def train_test_split(self, test_size: float | int, seed: int = 0) -> ShardedDatasetDict:
        """A fraction by random blocks, or exactly `test_size` rows of a shuffle."""
        if isinstance(test_size, float):
            if not 0 < test_size < 1:
                raise ValueError(f"test_size={test_size} must be a fraction between 0 and 1, or a number of rows")
            part = Fraction(str(test_size))
            return self.make_splits({"train": 1 - part, "test": part}, seed=seed)
        rows = whole_number(test_size, "test_size", 1)
        shuffled = self.shuffle(seed, buffer_size=TEST_SPLIT_WINDOW_ROWS)._op
        return self._splits({"train": Slice(shuffled, rows), "test": Slice(shuffled, 0, rows)})

    def _splits(self, ops: dict[str, Op]) -> ShardedDatasetDict:
        if self._plan.resumes:
            raise ValueError("make splits before resume_from(), and resume each one from its own states")
        found = ShardedDatasetDict({name: self._with(self._plan.then(op)) for name, op in ops.items()})
        for name, dataset in found.items():
            _compat.name_split(dataset, name)
        return found

    def pack(
        self,
        seq_len: int,
        *,
        tokenizer: Any = None,
        column: str | None = None,
        eos: int | str | bool | None = None,
        shift_labels: bool = False,
    ) -> Self:
        """Rows of exactly `seq_len` `input_ids`, from text (with `tokenizer`) or token ids, joined with `eos`."""
        return self._then(
            pack(self._op, seq_len, tokenizer=tokenizer, column=column, eos=eos, shift_labels=shift_labels)
        )

    def schema_report(self) -> SchemaReport:
        """Each field's unified type, the files that lack it or differ, and what was decided."""
        return schema_report(self._op)

    def explain(self, world_size: int = 1, num_workers: int = 1) -> Explanation:
        """Who would read what, at what cost, and which steps need a count first."""
        world_size, workers = whole_number(world_size, "world_size", 1), whole_number(num_workers, "num_workers")
        return explain(self._plan, world_size, max(workers, 1))

    def progress(self, states: Any) -> Progress:
        """For each source of a blend: the rows given, the passes made, and the share reached beside its weight.

        `states` holds every rank's state, as for `resume_from`.
        """
        return progress(self._plan, complete_set(states))

    def __repr__(self) -> str:
        features = "Unknown" if self.features is None else list(self.features)
        return f"ShardedDataset({{\n    features: {features},\n    num_shards: {self.num_shards}\n}})"

    def _repr_html_(self) -> str:
        return explain(self._plan, 1, 1, measure=False)._repr_html_()
