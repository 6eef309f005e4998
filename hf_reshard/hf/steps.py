"""The methods that add a step to a dataset, most of them stock: each checks its arguments and names an operation."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from datasets import Features
from datasets.formatting import get_format_type_from_alias, get_formatter

from hf_reshard.chain.batch import Batch
from hf_reshard.chain.columns import Cast, Project, refuse_misspelling
from hf_reshard.chain.filter import Filter
from hf_reshard.chain.function import Call
from hf_reshard.chain.layout import Lanes
from hf_reshard.chain.map import BatchedMap, Map
from hf_reshard.chain.op import Op, Step
from hf_reshard.chain.pack import pack
from hf_reshard.chain.repeat import Repeat
from hf_reshard.chain.selections import Slice
from hf_reshard.chain.shuffle import Reshard, Shuffle
from hf_reshard.chain.sources import Source
from hf_reshard.errors import warn
from hf_reshard.hf import _compat
from hf_reshard.hf.advice import warn_of_unmixed_documents
from hf_reshard.hf.distributed import SPLIT_TWICE
from hf_reshard.hf.iteration import Iteration
from hf_reshard.hf.options import sharding_of
from hf_reshard.rows.formatter import UNFORMATTED
from hf_reshard.schema.convert import to_table
from hf_reshard.schema.unify import features_of
from hf_reshard.sizes import names_of, whole_number

Columns = str | list[str]


class Steps(Iteration):
    """Each method gives a new dataset with one more step, and reads nothing."""

    @property
    def _op(self) -> Op:
        return self._plan.op

    def _then(self, step: Step) -> Self:
        top = self._op
        op: Op = step
        if isinstance(top, Lanes) and step.runs_in_lanes:
            op = top.on(step.on(top.parent))
        if self._plan.node.even and self._plan.node.world_size > 1 and step.drops_rows:
            warn(f"{step.name}() after split_by_node(even=...) makes the ranks uneven again")
        return self._with(self._plan.then(op))

    def _call(self, function: Any, with_indices: bool, columns: Any, batched: bool, size: Any, kwargs: Any) -> Call:
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        names = None if columns is None else self._known(columns, "input_columns")
        if not batched:
            size = None
        elif size and size > 0:
            size = whole_number(size, "batch_size", 1)
        else:
            size = sys.maxsize  # one batch of all rows
        formatter = self._formatter if names is None else self._formatter.only(names)
        return Call(function, formatter, bool(with_indices), names, size, dict(kwargs or {}))

    def _known(self, columns: Any, option: str) -> tuple[str, ...]:
        names, features = names_of(columns, option), self._op.features
        if missing := [name for name in names if features and name not in features]:
            raise ValueError(f"{option}: no column {missing[0]!r} among {list(features or ())}")
        return names

    def with_format(self, type: str | None = None) -> Self:
        type = get_format_type_from_alias(type)
        get_formatter(type)  # raises for an unknown format, or one whose library is missing
        return self._with(self._plan, type)

    def map(
        self,
        function: Callable[..., Any] | None = None,
        with_indices: bool = False,
        input_columns: Columns | None = None,
        batched: bool = False,
        batch_size: int | None = 1000,
        drop_last_batch: bool = False,
        remove_columns: Columns | None = None,
        features: Features | None = None,
        fn_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        call = self._call(function or _unchanged, with_indices, input_columns, batched, batch_size, fn_kwargs)
        remove = names_of(remove_columns or (), "remove_columns")
        step = BatchedMap(self._op, call, remove, drop_last_batch) if batched else Map(self._op, call, remove)
        mapped = self._then(step)
        if features is None:
            return mapped
        return mapped._then(Cast(mapped._op, _own_copy(features), whole=True, keeps_others=True))

    def filter(
        self,
        function: Callable[..., Any] | None = None,
        with_indices: bool = False,
        input_columns: Columns | None = None,
        batched: bool = False,
        batch_size: int | None = 1000,
        fn_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        if function is None:
            return self._with(self._plan)
        return self._then(
            Filter(self._op, self._call(function, with_indices, input_columns, batched, batch_size, fn_kwargs))
        )

    def shuffle(
        self,
        seed: int | None = None,
        generator: Any = None,
        buffer_size: int | None = None,
        max_buffer_input_shards: int | None = None,
    ) -> Self:
        """Read many places of the dataset at a time, and mix their rows. Each epoch has another order.

        Args:
            seed: The same on all ranks. With none it is 0, so that they agree.
            generator: A NumPy generator to take the seed from. It is left unchanged.
            buffer_size: About the most rows that are mixed at a time. By default, as many as fit in 64 MiB.
            max_buffer_input_shards: Places that a consumer reads at a time. By default, about 2,000 in the whole job.
        """
        if generator is not None:
            seed = int(copy.deepcopy(generator).integers(2**62))
        rows = None if buffer_size is None else whole_number(buffer_size, "buffer_size", 1)
        places = max_buffer_input_shards and whole_number(max_buffer_input_shards, "max_buffer_input_shards", 1)
        warn_of_unmixed_documents(self._op)
        return self._then(Shuffle(self._op, whole_number(seed or 0, "seed"), rows, places))

    def skip(self, n: int) -> Self:
        """All rows but the first `n`, in every layout and epoch."""
        return self._then(Slice(self._op, whole_number(n, "n")))

    def take(self, n: int) -> Self:
        """The first `n` rows, in every layout and epoch."""
        return self._then(Slice(self._op, 0, whole_number(n, "n")))

    limit = take

    def repeat(self, num_times: int | None) -> Self:
        """`num_times` passes, or with None passes without end. Shuffled data is reshuffled for each."""
        return self._then(Repeat(self._op, None if num_times is None else whole_number(max(num_times, 0), "num_times")))

    def shard(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        """Part number `index` of `num_shards`, which are equal in bytes. Unless `contiguous`, they take turns."""
        if whole_number(index, "index") >= whole_number(num_shards, "num_shards", 1):
            raise ValueError(f"index={index} must be less than num_shards={num_shards}")
        if self._plan.node.world_size > 1 and num_shards > 1:
            raise ValueError(SPLIT_TWICE)
        return self._shard(int(num_shards), int(index), bool(contiguous))

    def reshard(self, num_shards: int | None = None, *, shard_size: int | str | None = None) -> Self:
        """Choose the virtual shards that `shuffle` permutes. No file is read or written.

        Args:
            num_shards: Exactly this many.
            shard_size: Or shards of about this size, such as "64MB". With neither, it is automatic.
        """
        return self._then(Reshard(self._op, sharding_of(num_shards, shard_size)))

    def batch(
        self, batch_size: int | None = None, by_column: Columns | None = None, drop_last_batch: bool = False
    ) -> Self:
        """Join neighbouring rows into one row whose values are lists.

        Args:
            batch_size: This many rows at a time.
            by_column: Or each run of rows that agree in this column, or these columns, however long it is.
            drop_last_batch: Leave out a last batch of fewer than `batch_size` rows. It has no effect with `by_column`.
        """
        if isinstance(by_column, bool):  # In `datasets` 4.7 the second argument is `drop_last_batch`.
            by_column, drop_last_batch = None, by_column
        if batch_size is None and by_column is None:
            raise ValueError("batch() needs batch_size or by_column")
        size = None if batch_size is None else whole_number(batch_size, "batch_size", 1)
        return self._then(Batch(self._op, size, self._known(by_column or (), "by_column"), drop_last_batch))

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
            boundaries: Whether to add `position_ids`, which restart at each document, and `seq_lengths`. No label is
                then learnt from another document.
            bos: A token or id to begin each document with.
            keep: Other columns, whose values are listed for the documents in each row.
        """
        options = {name: value for name, value in locals().items() if name != "self"}
        return self._then(pack(self._op, **options))

    def add_column(self, name: str, column: Any) -> Self:
        if name in (self.features or ()):
            raise ValueError(f"there is already a column {name!r}")
        values = column.tolist() if hasattr(column, "tolist") else list(column)
        plain = self.with_format(None)
        added = plain._then(Map(self._op, Call(_AddColumn(name, values), UNFORMATTED, with_indices=True)))
        if self.features is not None:
            added = added.cast(
                Features({**self.features, **features_of(to_table([{name: v} for v in values], None).schema)})
            )
        return added.with_format(self._formatter.format)

    def rename_column(self, original_column_name: str, new_column_name: str) -> Self:
        return self.rename_columns({original_column_name: new_column_name})

    def rename_columns(self, column_mapping: dict[str, str]) -> Self:
        return self._then(Project(self._op, rename=tuple(column_mapping.items())))

    def remove_columns(self, column_names: Columns) -> Self:
        return self._then(Project(self._op, remove=names_of(column_names, "column_names")))

    def select_columns(self, column_names: Columns) -> Self:
        names = tuple(dict.fromkeys(self._known(column_names, "column_names")))
        if isinstance(self._op, Source) and self._op.features and names and not self._plan.resumes:
            return self._with(self._plan.then(self._op.with_columns(names)))  # Parquet then reads only these
        return self._then(Project(self._op, select=names))

    def cast_column(self, column: str, feature: Any) -> Self:
        self._known(column, "cast_column")
        return self._then(Cast(self._op, Features({column: _compat.current_features(feature)}), whole=False))

    def cast(self, features: Features) -> Self:
        if self._op.features:
            refuse_misspelling(self._op.features, features)
        return self._then(Cast(self._op, _own_copy(features), whole=True))

    def decode(self, enable: bool = True, num_threads: int | None = None) -> Self:
        """Turn the decoding of media on or off, by `enable`. `num_threads` has no effect: use DataLoader workers."""
        if not self._op.hints:
            raise ValueError("decode() needs known features; set them with cast()")

        def switch(feature: Any) -> None:
            if hasattr(feature, "decode"):
                feature.decode = enable

        features = self._op.hints.copy()
        _compat.visit_features(features, switch)
        changed = {name: feature for name, feature in features.items() if feature != self._op.hints[name]}
        return self._then(Cast(self._op, Features(changed), whole=False))


def _own_copy(features: Features) -> Features:
    return Features(_compat.current_features(features)).copy()


def _unchanged(*_: Any, **__: Any) -> None:
    return None


@dataclass(frozen=True, eq=False)
class _AddColumn:
    name: str
    values: list[Any]

    def __call__(self, row: Any, index: int) -> dict[str, Any]:
        if index >= len(self.values):
            raise ValueError(f"add_column({self.name!r}) has {len(self.values)} values, but there are more rows")
        return {self.name: self.values[index]}
