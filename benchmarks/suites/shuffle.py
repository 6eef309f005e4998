"""How well a shuffle mixes sorted data, beside a true permutation and stock `datasets`.

The rows are sorted into 100 topics of equal size. Each figure is over the batches in the first tenth of an epoch.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.loading import ours, stock

_ROWS, _TOPICS, _BATCH, _RANKS = 2_000_000, 100, 256, 8
_SEEDS = range(3)


def run() -> None:
    rows = data.scaled(_ROWS)
    looked_at = rows // 10 // _BATCH * _BATCH
    print(f"  {'':<58}{'topics in a batch':>18}{'with a neighbour':>18}")

    def show(name: str, orders: Iterable[np.ndarray]) -> None:
        topics, neighbours = np.mean([_mixing(order.reshape(-1, _BATCH), rows) for order in orders], axis=0)
        print(f"  {name:<58}{topics:>18.1f}{neighbours:>18.1%}", flush=True)

    def on_ranks(dataset: Any) -> np.ndarray:
        """The job's batch is made of a part from each rank."""
        return np.stack([_ids(dataset.split_by_node(rank, _RANKS), looked_at // _RANKS) for rank in range(_RANKS)], 1)

    show("a true permutation", (np.random.default_rng(seed).permutation(rows)[:looked_at] for seed in _SEEDS))
    for files in (1, _TOPICS):
        pattern = data.in_order(files, _ROWS) / "*.jsonl"
        for name, dataset, size in [
            ("stock", stock(pattern), 1000),
            ("stock, buffer_size=100,000", stock(pattern), 100_000),
            ("hf_reshard, buffer_size=10,000", ours(pattern), 10_000),
            ("hf_reshard", ours(pattern), None),
        ]:
            shuffles = [dataset.shuffle(seed, buffer_size=size) for seed in _SEEDS]
            show(f"{files} file(s): {name}", (_ids(one, looked_at) for one in shuffles))
        show(f"the same on {_RANKS} ranks", map(on_ranks, shuffles))


def _ids(dataset: Any, count: int) -> np.ndarray:
    batches = islice(dataset.iter(1000), -(-count // 1000))
    return np.concatenate([batch["id"] for batch in batches])[:count]


def _mixing(batches: np.ndarray, rows: int) -> tuple[float, float]:
    """The topics in a batch, and the share of rows whose batch also holds the row that follows them in the files."""
    batches = np.sort(batches)
    topics = 1 + (np.diff(batches * _TOPICS // rows) > 0).sum(axis=1)
    return topics.mean(), (np.diff(batches) == 1).sum() / batches.size
