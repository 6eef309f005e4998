"""The part of `ShardedDataset` that iterates, and saves and restores where it is."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Self

from datasets import DatasetInfo, Features, IterableDataset

from hf_reshard.chain.columns import Cast
from hf_reshard.chain.layout import EqualShard, Shard
from hf_reshard.chain.op import Op
from hf_reshard.chain.resumed import rebuilt, unsplit
from hf_reshard.chain.selections import takes_at_most
from hf_reshard.errors import warn
from hf_reshard.hf import _compat
from hf_reshard.hf._compat_mixing import StockView
from hf_reshard.hf.distributed import check_accelerate, warn_if_unsplit
from hf_reshard.processes import Portable
from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.rows import Types
from hf_reshard.rows.formatter import UNFORMATTED, RowFormatter
from hf_reshard.schema.convert import NotForArrow, to_table
from hf_reshard.schema.unify import features_of
from hf_reshard.sizes import whole_number
from hf_reshard.state.collect import complete_set, load_state
from hf_reshard.state.state import State
from hf_reshard.training._compat_callers import called_by_stateful_loader, sharded_by_accelerate
from hf_reshard.work.scan_cache import worker

_UNSET = -1
_HEAD_ROWS = 5
_QUICKLY_COUNTED_BYTES, _QUICKLY_COUNTED_ROWS = 10**9, 10**6


def _is_same_unsplit(step: Op) -> bool:
    """Whether a step after split_by_node gives all ranks together what it would give before it."""
    return not step.depends_on_order and not step.shares_rows_out


class _NoLength(TypeError, AttributeError):
    """Libraries ask in two ways: they catch the TypeError of `len()`, or use `hasattr`."""


class Iteration(StockView, IterableDataset):
    """The base of `ShardedDataset`. It holds the chain, the format, the epoch, and the pass that is under way."""

    def __init__(
        self, plan: ReadPlan, info: DatasetInfo, split: Any, format: str | None, tokens: dict[str, Any]
    ) -> None:
        if not isinstance(plan, ReadPlan):
            raise TypeError("a ShardedDataset comes from load_dataset(), blend() or mock_dataset()")
        info, features = copy.copy(info), plan.op.features
        info.features = features and features.copy()
        _compat.init_iterable(self, info, split, format, tokens)
        self._built = plan, RowFormatter(plan.op.types, format, tokens)
        # In shared memory, so that persistent DataLoader workers see set_epoch(), and we see that they exist.
        self._shared_epoch = _compat.shared_with_workers(_UNSET)
        self._in_workers = _compat.shared_with_workers(0)
        self._has_read_rest = _compat.shared_with_workers(0)  # whether what resume_from() left was read to its end
        self._has_warned = _compat.shared_with_workers(0)  # that all ranks get the same rows
        self._pass: ConsumerPass | None = None
        self._loaded: State | None = None

    def _current(self) -> tuple[ReadPlan, RowFormatter]:
        """As in stock `datasets`, a change to `info.features` casts the rows."""
        (plan, formatter), stated = self._built, self.info.features
        if stated is not None and stated != plan.op.features:
            op = Cast(plan.op, Features(stated).copy(), whole=True, keeps_others=True)
            self._built = plan.then(op), replace(formatter, types=op.types)
        return self._built

    @property
    def _plan(self) -> ReadPlan:
        return self._current()[0]

    @property
    def _formatter(self) -> RowFormatter:
        return self._current()[1]

    @classmethod
    def _of(cls, op: Op, info: DatasetInfo | None = None, split: Any = None, tokens: Any = None) -> Self:
        return cls(ReadPlan(op), info or DatasetInfo(), split, None, tokens or {})

    def _with(self, plan: ReadPlan, format: Any = ...) -> Self:
        format = self._formatter.format if format is ... else format
        dataset = type(self)(plan, self.info, self.split, format, self._formatter.tokens)
        dataset._shared_epoch += int(self._shared_epoch) - _UNSET
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_built": (Portable(self._plan), self._formatter), "_pass": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = {**state, "_built": (state["_built"][0].value, state["_built"][1])}
        for name in ("_shared_epoch", "_in_workers", "_has_read_rest", "_has_warned"):
            setattr(self, name, _compat.shared_with_workers(state[name]))
        _compat.restore_iterable(self)

    def _rows_alone(self, epoch: int, skip: int) -> Iterator[Any]:
        """For stock code, which has dealt the workers' shares itself."""
        return islice(ConsumerPass(self._plan, epoch, (0, 1)).rows(replace(self._formatter, format=None)), skip, None)

    def _unsplit(self) -> Self:
        """For stock code, which splits a combination of datasets by node itself."""
        plan = self._plan
        if not plan.op.per_rank:
            return self
        steps = unsplit(plan.op)
        later = steps[plan.split_at :]
        if plan.split_at is None or plan.node.even or plan.resumes or not all(map(_is_same_unsplit, later)):
            raise ValueError(
                "with a stock dataset, a source can't keep even=, lanes=, resume_from(), or a take() or skip() after "
                "split_by_node(); combine first and split then, or load the other source with hf_reshard too"
            )
        return self._with(ReadPlan(rebuilt(steps, None)))

    def _with_features(self) -> Self:
        """This dataset with known features: after a map(), those of its first rows, as stock `datasets` finds them."""
        plan = self._plan
        if plan.op.features is not None:
            return self
        rows = ConsumerPass(plan, 0, (0, 1)).rows(UNFORMATTED)
        try:
            head = to_table(list(islice(rows, _HEAD_ROWS)), plan.op.hints, complete=False, nested=plan.op.nested)
        except NotForArrow:
            return self
        found = features_of(head.schema)
        op = plan.op.variant(features=found, hints=found, types=Types(found, True, plan.op.nested))
        return self._with(replace(plan, op=op)) if len(head) else self

    def _shard(self, count: int, index: int, contiguous: bool) -> Self:
        op = self._plan.op
        if sharded_by_accelerate():
            return self._with(self._plan.then(EqualShard(op, count, index, contiguous, self._is_quick_to_count())))
        return self._with(self._plan.then(Shard(op, count, index, contiguous)))

    def _can_be_even(self) -> bool:
        op = self._plan.op
        return not op.endless and not op.counting_packs_all and not op.per_rank

    def _is_quick_to_count(self) -> bool:
        """For deciding whether ranks get equal numbers of rows though the user hasn't asked for a count."""
        op = self._plan.op
        return self._can_be_even() and (op.size <= _QUICKLY_COUNTED_BYTES or takes_at_most(op, _QUICKLY_COUNTED_ROWS))

    @property
    def num_shards(self) -> int:
        return self._plan.op.num_shards

    @property
    def epoch(self) -> int:
        return max(int(self._shared_epoch), 0)

    def set_epoch(self, epoch: int) -> None:
        """Reshuffle for `epoch`. Data that isn't shuffled stays in order."""
        epoch = whole_number(epoch, "epoch")
        check_accelerate(self._plan.node.world_size > 1)
        if self._loaded and self._loaded.epoch < epoch:
            self._loaded = None
        if epoch != self.epoch:
            self._pass = None
        self._shared_epoch += epoch - int(self._shared_epoch)
        self._has_read_rest *= 0

    def _begin(self) -> ConsumerPass:
        plan, saved, (index, count) = self._plan, self._loaded, worker()
        check_accelerate(plan.node.world_size > 1)
        if not index and not int(self._has_warned) and warn_if_unsplit(plan.op):
            self._has_warned += 1
        if saved:
            saved.require_consumer(plan.layout(count or 1), plan.node.rank, index)
        if count and not int(self._in_workers):
            self._in_workers += 1
        elif not count:
            self._in_workers *= 0
        self._loaded = None
        self._pass = ConsumerPass(plan, saved.epoch if saved else self.epoch, (index, count or 1), saved)
        if plan.resumes_in(self._pass.epoch) and not index:
            if int(self._has_read_rest) and not saved:
                warn(
                    "this dataset was resumed and has been read to its end, so it now gives the same rest of that "
                    f"epoch again; call set_epoch({self.epoch + 1}) for the next whole one"
                )
            self._pass.on_end = self._note_end_of_rest
        return self._pass

    def _note_end_of_rest(self) -> None:
        self._has_read_rest += 1

    def __getitem__(self, column_name: str) -> Any:
        if not isinstance(column_name, str):
            raise TypeError(f"a stream has no row [{column_name!r:.40}]; indexed() gives a dataset that has")
        return super().__getitem__(column_name)

    @property
    def __len__(self) -> Any:
        raise _NoLength("a stream has no len(); count() counts its rows, and indexed() gives a dataset that has one")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return self._begin().rows(self._formatter)

    def iter(self, batch_size: int, drop_last_batch: bool = False) -> Iterator[Any]:
        """Batches of `batch_size` rows, as dicts of lists or in the chosen format.

        With `drop_last_batch`, a short batch at the end is left out.
        """
        return self._begin().batches(self._formatter, whole_number(batch_size, "batch_size", 1), drop_last_batch)

    def state_dict(self) -> dict[str, Any]:
        """What this consumer has left, as small JSON. With DataLoader workers, use `StatefulDataLoader`."""
        if self._loaded:
            return self._loaded.dump()
        index, count = worker()
        if not count and int(self._in_workers):
            warn(
                "rows were read in DataLoader workers, whose progress this state lacks; use StatefulDataLoader's state"
            )
        return (self._pass or ConsumerPass(self._plan, self.epoch, (index, count or 1))).state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next iteration go on from `state_dict`, which the same consumer of the same layout saved."""
        saved = load_state(state_dict)
        plan = self._plan.with_splits_of([saved])
        state = plan.matched(saved)
        index, count = worker()
        state.require_consumer(plan.layout(count or 1), plan.node.rank, index if count else None)
        # StatefulDataLoader loads its state only once iteration starts, which may be after set_epoch() moved on.
        if int(self._shared_epoch) > state.epoch and (count or called_by_stateful_loader()):
            return
        self._shared_epoch += state.epoch - int(self._shared_epoch)
        self._built, self._loaded = (plan, self._formatter), state

    def resume_from(self, states: Any, *, allow_changes: bool = False) -> Self:
        """The rest of the epoch in which `states` were saved, to be split over any number of ranks and workers.

        Args:
            states: A list of every rank's `state_dict()`: the dataset's, or its `StatefulDataLoader`'s.
            allow_changes: Whether filters and maps, and a blend's weights, schedule and sources, may differ from the
                saved ones. Sources are matched by name, and each one that is kept goes on with its unread rows.
        """
        saved, allow_changes = complete_set(states), bool(allow_changes)
        plan = self._plan.with_splits_of(saved, allow_changes).resuming(saved, allow_changes)
        dataset = self._with(plan)
        dataset._shared_epoch += plan.resumes[0].epoch - int(dataset._shared_epoch)
        return dataset
