"""Evaluating on ranks whose shares differ in length, so that every row counts once."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
from accelerate.utils import recursively_apply

from hf_reshard.training.group import Group


def counted(collate: Callable[[list[Any]], Any], rows: list[Any]) -> tuple[int, Any]:
    """A batch with its number of rows, which a collator that joins them would hide."""
    return len(rows), collate(rows)


class Evaluation:
    """Gives all ranks a batch until the last has run out. `gather` leaves out what came from a stand-in batch."""

    remainder = -1  # tells accelerate that it has nothing to cut off

    def __init__(self, loader: Any, stand_in: Callable[[], Any], data_rank: int) -> None:
        """`loader` gives `counted` batches. Ranks with the same `data_rank` get the same ones."""
        self._loader, self._stand_in, self._data_rank = loader, stand_in, data_rank
        self._group = Group.of()
        self._counts: list[int] = []  # the rows that count of each rank's present batch
        self.rows, self.end_of_dataloader = 0, False

    def __iter__(self) -> Iterator[Any]:
        batches, batch = iter(self._loader), None
        following, counts = self._next(batches)
        while any(counts):
            batch = following[0] if following else self._stand_in() if batch is None else batch
            self._counts, (following, counts) = counts, self._next(batches)
            self.rows, self.end_of_dataloader = self.rows + sum(self._counts), not any(counts)
            yield batch

    def _next(self, batches: Iterator[tuple[int, Any]]) -> tuple[list[Any], list[int]]:
        """This rank's next batch, if it has one, and how many rows count of each rank's."""
        found = list(islice(batches, 1))
        own = [self._data_rank, found[0][0] if found else 0]
        ranks = self._group.gather(own) if self._group else [own]
        first = {data_rank: number for number, (data_rank, _) in reversed(list(enumerate(ranks)))}
        return [batch for _, batch in found], [rows * (first[data] == n) for n, (data, rows) in enumerate(ranks)]

    def gather(self, accelerator: Any, values: Any) -> Any:
        """In place of `gather_for_metrics`."""

        def of_tensor(tensor: torch.Tensor) -> torch.Tensor:
            tensor = torch.atleast_1d(tensor)
            lengths = self._group.gather(len(tensor)) if self._group else [len(tensor)]
            parts = accelerator.gather(accelerator.pad_across_processes(tensor)).split(max(lengths))
            kept = zip(parts, lengths, self._counts, strict=True)
            return torch.cat([part[: min(length, rows)] for part, length, rows in kept])

        return recursively_apply(of_tensor, values)
