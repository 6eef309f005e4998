"""Rows a CPU second for each shape of row, as a share of a bare loop over the same file.

As in a training script, torch is imported and the garbage collector is on.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from operator import truediv
from statistics import median
from typing import Any

import torch  # noqa: F401  (its objects are what makes a full collection slow)

import hf_reshard
from benchmarks import bare, data, shapes
from benchmarks.loading import ours
from benchmarks.measure import RUNS, in_turns, seconds_a_row
from benchmarks.report import report

_ROWS = {"FLAT": 200_000, "TAGS": 200_000, "CHAT": 50_000, "TOOLS": 50_000, "IDS": 12_000, "DOCS": 30_000}
_TARGETS = {"plain": 0.9, "blend of 5": 0.7, "shuffled": 0.55, "filtered and shuffled": 0.4}
_TARGETS_FOR_JSON_IDS = {**_TARGETS, "plain": 0.7, "blend of 5": 0.6}


def run() -> None:
    warnings.filterwarnings("ignore", "the blend ended")
    for kind in shapes.TITLES:
        path = data.jsonl(kind, data.megabytes_of(kind, _ROWS[kind]))
        targets = _TARGETS_FOR_JSON_IDS if kind == "IDS" else _TARGETS
        _chains(f"{kind} JSONL", ours(path), partial(bare.jsonl, path), targets)
    for kind in shapes.TITLES:
        if kind != "TOOLS":  # Parquet can't hold objects whose keys differ
            folder = data.parquet(kind, 1, _ROWS[kind], _ROWS[kind] // 10)
            # Large batches of nested rows wake the garbage collector, so the bare loop gets its better size.
            loop = min((partial(bare.parquet, folder, size) for size in (64, 256)), key=seconds_a_row)
            _chains(f"{kind} Parquet", ours(folder), loop, _TARGETS)
    path = data.jsonl("DOCS", 400)  # several pools, each of which takes a little from every place that is open
    for ranks in 1, 8, 64:
        share = ours(path).shuffle(seed=0).split_by_node(0, ranks)
        _share(f"400 MB of DOCS JSONL, shuffled, one rank of {ranks}", share, partial(bare.jsonl, path), None)
    path = data.megatron(20_000)
    for name, dataset, target in [("packed", ours(path), 0.25), ("shuffled and packed", ours(path).shuffle(0), 0.15)]:
        _share(
            f"Megatron tokens to tensors, {name}",
            dataset.pack(2048).with_format("torch"),
            partial(bare.tokens, path),
            target,
        )


def _chains(name: str, dataset: Any, loop: Callable[[], Iterable[Any]], targets: dict[str, float]) -> None:
    """The filters keep 90%, and rows that they drop earn nothing."""
    shuffled = partial(hf_reshard.ShardedDataset.shuffle, seed=0)
    chains = {
        "plain": dataset,
        "blend of 5": hf_reshard.blend([dataset.shard(5, number) for number in range(5)], [21, 20, 20, 20, 19]),
        "shuffled": shuffled(dataset),
        "filtered and shuffled": shuffled(dataset.filter(lambda row: row["label"] > 0)),
    }
    for chain, rows in chains.items():
        _share(f"{name}, {chain}", rows, loop, targets.get(chain))


def _share(name: str, dataset: Any, loop: Callable[[], Iterable[Any]], target: float | None) -> None:
    """A shared machine slows down for about as long as a pass takes, so each is set against the one next to it."""
    own, other = in_turns(partial(seconds_a_row, lambda: dataset), partial(seconds_a_row, loop), runs=3 * RUNS)
    share = median(map(truediv, other, own))
    report(name, share, "x", f">= {target}" if target else "", f"{1 / median(own):,.0f} rows/s")
