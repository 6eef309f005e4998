"""One of our datasets as stock code reads it, when it is interleaved or concatenated with a stock dataset."""

from collections.abc import Iterator
from typing import Any

from datasets import iterable_dataset


class StockExamples(iterable_dataset._BaseExamplesIterable):
    """Its state is a count of rows, so resuming reads them again."""

    _sleep_on_threads_shutdown = False

    def __init__(self, dataset: Any, epoch: int) -> None:
        super().__init__()
        self._dataset, self._epoch = dataset, epoch

    def _init_state_dict(self) -> dict[str, Any]:
        self._state_dict: dict[str, Any] = {"rows": 0, "type": type(self).__name__}
        return self._state_dict

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        state = self._state_dict or {"rows": 0}
        for row in self._dataset._rows_alone(self._epoch, state["rows"]):
            state["rows"] += 1
            yield state["rows"], row

    is_typed = property(lambda self: self._dataset.features is not None)
    features = property(lambda self: self._dataset.features)
    num_shards = property(lambda self: self._dataset.num_shards)

    def shuffle_data_sources(self, generator: Any) -> "StockExamples":
        """This is how a new epoch arrives: as a generator that was seeded with its number."""
        seed = generator.bit_generator.seed_seq.entropy
        return StockExamples(self._dataset, self._epoch + (seed if isinstance(seed, int) else sum(map(int, seed))))

    def reshard_data_sources(self) -> "StockExamples":
        return self

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> "StockExamples":
        return StockExamples(self._dataset._shard(num_shards, index, True), self._epoch)


class StockView:
    """Gives stock code what it looks for in its own datasets. It splits a combination by node only as it reads it."""

    _plan: Any
    _unsplit: Any
    _with_features: Any
    epoch: Any

    @property
    def _ex_iterable(self) -> StockExamples:
        return StockExamples(self._unsplit(), self.epoch)

    @property
    def _distributed(self) -> Any:
        node = self._plan.node
        if not self._plan.op.per_rank:
            return None
        return iterable_dataset.DistributedConfig(rank=node.rank, world_size=node.world_size)

    def _resolve_features(self) -> Any:
        return self._with_features()
