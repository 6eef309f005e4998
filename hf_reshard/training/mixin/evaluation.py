"""Evaluating on any number of ranks, with the results of one process.

Ranks must have batches of one size at each step, so the last steps repeat rows. Those aren't gathered. Trainers
also take means over all ranks by themselves, so in a step every row comes equally often. Three batches on four ranks:

    step    rank 0    rank 1    rank 2    rank 3
    0       a         b         a         b
    1       c         c         c         c
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, count, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import gather_object, recursively_apply
from transformers import EvalPrediction

from hf_reshard.training.group import Group
from hf_reshard.training.mixin import _compat
from hf_reshard.training.mixin.feeds import CollateFunction, Repeats
from hf_reshard.training.mixin.readers import OneReader, lent, own_part
from hf_reshard.work.scan_cache import worker

Numbered = tuple[int, Any]  # a row, with a number that grows in the dataset's order
_ROWS_OF_A_WORKER = 2**40  # more than there can be


class EvaluationStep(NamedTuple):
    own: list[Numbered]  # this rank's rows
    distinct: int  # how many rows of all ranks count; those after them are repeats


def steps_in_order(reader: OneReader, size: int, ranks: Group | None) -> Iterator[EvaluationStep]:
    """The batches that one process would make of a `Dataset`."""
    numbers = count()
    for rows in reader:
        yield from _steps_of_rows([(next(numbers), row) for row in rows], size, ranks)


def steps_of_prompts(reader: OneReader, repeats: Repeats, ranks: Group | None) -> Iterator[EvaluationStep]:
    """For a trainer that generates: a step holds all the copies of each of its prompts."""
    numbers = count()
    fewest = ranks.size // math.gcd(ranks.size, repeats.copies) if ranks else 1
    for rows in reader:
        prompts = [[(next(numbers), copy) for copy in repeats.copied([row])] for row in rows]
        yield from _steps_of_units(prompts, fewest, repeats.prompts, ranks)


def with_worker(rows: list[Any]) -> tuple[int, list[Any]]:
    """The `collate_fn` for `steps_from_shares`."""
    return worker()[0], rows


def steps_from_shares(loader: Any, size: int, ranks: Group | None) -> Iterator[EvaluationStep]:
    """For large data, which every worker helps to read. The rows of their short last batches are put together."""
    rank, numbers, short = ranks.rank if ranks else 0, count(), list[Numbered]()

    def full_batches() -> Iterator[list[Numbered]]:
        for index, rows in loader:
            first = (rank * max(loader.num_workers, 1) + index) * _ROWS_OF_A_WORKER
            batch = [(first + next(numbers), row) for row in rows]
            if len(batch) == size:
                yield batch
            else:
                short.extend(batch)

    last = list[list[Numbered]]()

    def every_step() -> Iterator[list[Numbered]]:
        last.extend((yield from lent(full_batches(), ranks)))

    for batch in every_step():
        yield EvaluationStep(batch, size * (ranks.size if ranks else 1))
    last += [ranks.broadcast(short, source) for source in range(ranks.size)] if ranks else [short]
    yield from _steps_of_rows(list(chain.from_iterable(last)), size, ranks)


def _steps_of_rows(rows: list[Numbered], size: int, ranks: Group | None) -> Iterator[EvaluationStep]:
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    full, each = len(rows) // size, ranks.size if ranks else 1
    for alike in batches[:full], batches[full:]:
        yield from _steps_of_units(alike, each, each, ranks)


def _steps_of_units(
    units: list[list[Numbered]], fewest: int, most: int, ranks: Group | None
) -> Iterator[EvaluationStep]:
    """`units` are equally long. The ranks can share a multiple of `fewest` of them, and `most` fill a step."""
    while units:
        taken = min(len(units) - len(units) % fewest, most)
        taken = taken or max(divisor for divisor in range(1, len(units) + 1) if fewest % divisor == 0)
        rows, units = list(chain.from_iterable(units[:taken])), units[taken:]
        yield EvaluationStep(own_part(rows * max(fewest // taken, 1), ranks), len(rows))


class Evaluation:
    """What `Trainer.evaluation_loop` is given for a DataLoader."""

    remainder = -1  # tells accelerate that it has nothing to cut off

    def __init__(
        self, steps: Callable[[], Iterable[EvaluationStep]], size: int, ranks: Group | None, collate: CollateFunction
    ) -> None:
        self._steps, self._size, self._ranks, self._collate = steps, size, ranks, collate
        self._step = EvaluationStep([], 0)
        self._numbers: list[list[int]] = []  # for each step, those of this rank's rows that count
        self.rows_by_step: list[int] = []
        self.end_of_dataloader = False

    def __iter__(self) -> Iterator[Any]:
        self._numbers, self.rows_by_step = [], []
        for step, following in pairwise(chain(self._steps(), [None])):
            assert step
            before = len(step.own) * (self._ranks.rank if self._ranks else 0)
            self._numbers.append([number for number, _ in step.own[: max(step.distinct - before, 0)]])
            self.rows_by_step.append(step.distinct)
            self._step, self.end_of_dataloader = step, following is None
            yield self._collate([row for _, row in step.own])

    @property
    def batches_by_step(self) -> list[int]:
        """How many batches of one process each step stands for."""
        return [math.ceil(rows / self._size) for rows in self.rows_by_step]

    @contextmanager
    def steering(self, trainer: Any) -> Iterator[None]:
        """Inside the block, the trainer's losses and metrics are of the rows that count, in their order."""
        accelerator, args = trainer.accelerator, trainer.args
        averages, metrics = args.average_tokens_across_devices, trainer.compute_metrics
        # Under tensor parallelism several ranks have the same batches, and the first speaks for them.
        data_ranks = gather_object([self._ranks.rank if self._ranks else 0])
        speakers = [data_ranks.index(rank) for rank in range(max(data_ranks) + 1)]
        trainer.gather_function = partial(self._gather, accelerator, speakers)
        args.average_tokens_across_devices = False  # a loss must be that of its own batch
        if metrics is not None and not args.batch_eval_metrics:
            trainer.compute_metrics = partial(self._metrics_in_order, metrics)
        try:
            with _compat.as_active_loader(accelerator, self):
                yield
        finally:
            trainer.gather_function, trainer.compute_metrics = accelerator.gather_for_metrics, metrics
            args.average_tokens_across_devices = averages

    def _metrics_in_order(self, metrics: Callable[[Any], Any], found: Any) -> Any:
        return metrics(EvalPrediction(*self.in_order((found.predictions, found.label_ids, found.inputs, found.losses))))

    def _gather(self, accelerator: Any, speakers: list[int], values: Any) -> Any:
        own, distinct = len(self._step.own), self._step.distinct

        def of_tensor(tensor: torch.Tensor) -> torch.Tensor:
            tensor = torch.atleast_1d(tensor)
            of_all = accelerator.gather(tensor).split(len(tensor))
            parts = [of_all[rank] for rank in speakers]
            if distinct == self._size * len(parts):
                return torch.cat(parts)
            return torch.cat([part[:own] for part in parts])[:distinct]

        return recursively_apply(of_tensor, values)

    def in_order(self, values: Any) -> Any:
        """Arrays with a value for each row that was gathered, in the dataset's order. All ranks must call it."""
        by_rank = self._ranks.gather(self._numbers) if self._ranks else [self._numbers]
        order = np.argsort([number for step in zip(*by_rank, strict=True) for own in step for number in own])
        if np.array_equal(order, np.arange(len(order))):
            return values

        def is_by_row(value: Any) -> bool:
            return isinstance(value, np.ndarray) and value.shape[:1] == order.shape

        return recursively_apply(lambda array: array[order], values, test_type=is_by_row)
