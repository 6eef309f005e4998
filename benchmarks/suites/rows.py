"""Rows and Arrow batches a CPU second, against bare loops and stock `datasets`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import bare, data
from benchmarks.loading import ours, stock
from benchmarks.measure import drain, race
from benchmarks.report import faster


def run() -> None:
    _kind("DOCS", megabytes=200, rows=40_000, group=10_000, jsonl_target=">= 0.95")
    _kind("SMALL", megabytes=50, rows=300_000, group=100_000, jsonl_target=">= 0.75")


def _kind(kind: str, megabytes: int, rows: int, group: int, jsonl_target: str) -> None:
    jsonl, parquet, csv = data.jsonl(kind, megabytes), data.parquet(kind, 1, rows, group), data.csv(kind, rows)
    _rows(f"{kind} JSONL rows / orjson loop", ours(jsonl), partial(bare.jsonl, jsonl), jsonl_target)
    _rows(f"{kind} Parquet rows / pyarrow", ours(parquet), partial(bare.parquet, parquet), ">= 0.9")
    _rows(f"{kind} CSV rows / pyarrow.csv", ours(csv), partial(bare.csv, csv), ">= 0.7")
    _batches(f"{kind} JSONL Arrow batches / stock", ours(jsonl), stock(jsonl), ">= 1.1")
    _batches(f"{kind} Parquet Arrow batches / stock", ours(parquet), stock(parquet / "*", "parquet"), ">= 1")
    drifting, clean = (ours(data.quarters(kind, megabytes // 2, drift)) for drift in (True, False))
    _rows(f"{kind} drifting JSONL / clean", drifting, lambda: clean, ">= 0.8")


def _rows(name: str, dataset: Any, other: Callable[[], Any], target: str) -> None:
    assert sum(1 for _ in dataset) == sum(1 for _ in other())
    faster(name, *race(lambda: drain(dataset), lambda: drain(other())), target)


def _batches(name: str, dataset: Any, other: Any, target: str) -> None:
    def count(source: Any) -> int:
        return sum(map(len, source.with_format("arrow").iter(1000)))

    assert count(dataset) == count(other)
    faster(name, *race(partial(count, dataset), partial(count, other)), target)
