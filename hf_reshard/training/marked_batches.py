"""What the DataLoader that runs a loader's workers is given."""

from collections.abc import Iterator
from typing import Any

import torch

from hf_reshard.processes import Portable
from hf_reshard.training.start import Start
from hf_reshard.training.worker import Batching, WorkerMark, WorkerPass
from hf_reshard.work.scan_cache import worker


class MarkedBatches(torch.utils.data.IterableDataset):
    """Its items are pairs of a batch or `LastRows`, and a `WorkerMark`."""

    def __init__(self, start: Start, batching: Batching) -> None:
        self.start, self._batching = start, batching
        self.epoch = torch.tensor(start.epoch).share_memory_()  # persistent workers see this change

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "start": Portable(self.start)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = {**state, "start": state["start"].value}

    def __iter__(self) -> Iterator[tuple[Any, WorkerMark]]:
        epoch = int(self.epoch)
        start = self.start if epoch == self.start.epoch else self.start.at(epoch)
        return WorkerPass(start, self._batching, *worker())
