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
from hf_reshard.ops.node import EVEN_WORKERS, Lanes, Split
from hf_reshard.ops.pack.operation import pack
from hf_reshard.ops.sample.operation import Sample
from hf_reshard.ops.slice import Slice
from hf_reshard.ops.table import Table
from hf_reshard.pinned import Pinned
from hf_reshard.reports.description import Description
from hf_reshard.reports.explanation import Explanation, explain
from hf_reshard.reports.preview import SHOWN_ROWS, Preview, is_asked_to_show, is_sample, stored_rows
from hf_reshard.reports.progress import Progress, progress
from hf_reshard.reports.schema import SchemaReport, schema_report
from hf_reshard.resume.collect import complete_set
from hf_reshard.runtime.counting import count_rows
from hf_reshard.runtime.read_plan import ReadPlan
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
        group: Any = None,
    ) -> Self:
        """This rank's share. Defaults come from the process `group` or all ranks, then from RANK and WORLD_SIZE.

        `even="drop"` or `"pad"` gives all ranks the same number of rows. With `lanes`, the data is dealt to that
        many fixed lanes, and a consumer takes `batch_size` rows from each of its lanes in turn.
        """
        if self._op.per_rank:
            raise ValueError(SPLIT_TWICE)
        node, batch_size = node_of(rank, world_size, even, group), whole_number(batch_size, "batch_size", 1)
        self._require_countable(bool(node.even))
        if node.world_size > 1:
            warn_of_stages_by_rank(self._op, bool(node.even))
        op: Op = Split(self._op)
        if lanes is not None:
            op = Lanes(op, whole_number(lanes, "lanes", 1), batch_size)
            op.numbers(node.rank, node.world_size, ())
        return self._with(self._plan.then(op, node=node))

    def loader(
        self,
        batch_size: int | None = 1,
        *,
        num_workers: int = 0,
        even: str | bool = "lockstep",
        lanes: int | None = None,
        group: Any = None,
        allow_changes: bool = False,
        **options: Any,
    ) -> Any:
        """This rank's DataLoader. It splits the rows, starts each epoch by itself, and saves the whole job's state.

        Args:
            batch_size: Rows in a batch.
            num_workers: DataLoader processes of this rank.
            even: How ranks get equal steps. "lockstep" stops all when the first runs out. "drop" and "pad" count the
                rows, and leave out or repeat fewer than there are ranks. With False, the steps may differ.
            lanes: As for `split_by_node`: the same batches on any number of ranks and workers that divides it.
            group: The data-parallel process group, or a `DeviceMesh` of one dimension. By default, all ranks.
            allow_changes: Whether `load_state_dict` takes the state of a blend with other weights or sources.
            options: Those of `torch.utils.data.DataLoader`, such as `collate_fn`, `drop_last` and `pin_memory`.
        """
        if even is not False and even not in ("lockstep", "drop", "pad"):
            raise ValueError(f'even={even!r} must be "lockstep", "drop", "pad" or False')
        if self._op.per_rank and (lanes is not None or even in ("drop", "pad") and even != self._plan.node.even):
            raise ValueError(
                "this dataset is already split by node; leave that to loader(), or pass even and lanes there"
            )
        batch_size = None if batch_size is None else whole_number(batch_size, "batch_size", 1)
        options |= {"batch_size": batch_size, "num_workers": whole_number(num_workers, "num_workers")}
        split = partial(self._plan_of_rank, even != "lockstep" and even, lanes, batch_size or 1, num_workers, group)
        self._require_countable(even in ("drop", "pad"))
        try:
            from hf_reshard.training.collating import collate, ragged_columns
            from hf_reshard.training.loader import Loader
        except ModuleNotFoundError as error:
            raise ImportError(f'loader() needs {error.name}: pip install "hf_reshard[torch]"') from None
        if batch_size and not options.get("collate_fn"):
            options["collate_fn"] = partial(collate, ragged_columns(self._op))
        settings = {"in_lockstep": even == "lockstep", "group": group, "allow_changes": bool(allow_changes)}
        return Loader(split, self._formatter, self.epoch, **settings, **options)

    def _plan_of_rank(self, even: Any, lanes: int | None, batch_size: int, workers: int, group: Any) -> ReadPlan:
        if self._op.per_rank:
            return self._plan.then(self._op)  # ranks that scan together must begin with the same, empty, cache
        plan = self.split_by_node(even=even, lanes=lanes, batch_size=batch_size, group=group)._plan
        is_alone = even and plan.node.world_size == 1 and workers > 1 and lanes is None
        return plan.then(plan.op, node=plan.node._replace(even=EVEN_WORKERS)) if is_alone else plan

    def _require_countable(self, is_even: bool) -> None:
        if is_even and self._op.counting_packs_all:
            raise ValueError("even= after pack() would tokenise everything to count it; use lockstep, or take(n) first")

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
        columns: str | list[str] | None = None,
        strategy: str = "wrap",
        overflow: str | None = None,
        boundaries: bool = False,
        bos: int | str | None = None,
        keep: str | list[str] | None = None,
    ) -> Self:
        """Rows of `seq_len` `input_ids`, each made of several documents.

        Args:
            seq_len: Tokens in a row: exactly so many under "wrap", and at most so many under "best_fit".
            tokenizer: A `tokenizers` or `transformers` object, a file, a folder or a Hub name, if the rows are text.
            column: The text or token ids; by default "text" with a tokenizer, and "input_ids" without.
            eos: A token or id to end each document with, or False. By default the tokenizer's, for text.
            shift_labels: Whether to add `labels`: the token that follows each one.
            columns: Lists with a value for each token, such as ["input_ids", "labels"], to be packed in step.
            strategy: "wrap" cuts documents where a row ends. "best_fit" keeps them whole.
            overflow: Under "best_fit", "split", "truncate" or "drop" a longer document. By default it is an error.
            boundaries: Whether to add `position_ids`, which restart at each document, and `seq_lengths`.
            bos: A token or id to begin each document with.
            keep: Other columns, whose values are listed for the documents in each row.
        """
        ends: dict[str, Any] = {"eos": eos, "bos": bos, "shift_labels": shift_labels, "boundaries": boundaries}
        taken: dict[str, Any] = {"tokenizer": tokenizer, "column": column, "columns": columns, "keep": keep}
        return self._then(pack(self._op, seq_len, strategy=strategy, overflow=overflow, **ends, **taken))

    def describe(self, n: int = 1000, *, seed: int = 0, max_bytes: int | str | None = "1GB") -> Description:
        """For each column: its nulls, duplicates and commonest values, and how its values or lengths spread.

        They are estimated from `sample(n, seed=seed, max_bytes=max_bytes)`, or from this dataset if it is a sample.
        """
        drawn = self if is_sample(self._op) else self.sample(whole_number(n, "n", 1), seed=seed, max_bytes=max_bytes)
        rows = stored_rows(drawn._plan, self.epoch)
        return Description.of(rows, self._op.hints, drawn is self or len(rows) == n)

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
        if not is_asked_to_show(self._op):
            hint = "<p>For rows, display <code>.take(10)</code> or <code>.sample(10)</code>.</p>"
            return explain(self._plan, 1, 1, measure=False)._repr_html_() + hint
        rows = stored_rows(self._plan, self.epoch, SHOWN_ROWS + 1)
        count = f"The first {SHOWN_ROWS}" if len(rows) > SHOWN_ROWS else len(rows)
        title = f"{count} row{'s' * (len(rows) != 1)}{' of a sample' * is_sample(self._op)}"
        table = Preview(rows[:SHOWN_ROWS], self._op.hints).html()
        return f'<p>{title}</p><div style="max-height:36em;overflow:auto">{table}</div>'
