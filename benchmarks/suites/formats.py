"""CSV rows against pyarrow's, Arrow batches against stock `datasets`, and drifting files against clean ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import bare, data
from benchmarks.loading import ours, stock
from benchmarks.measure import drain, race
from benchmarks.report import faster


def run() -> None:
    for kind, megabytes, rows, group in [
        ("DOCS", 200, 40_000, 10_000),
        ("FLAT", 50, 300_000, 100_000),
        ("CHAT", 100, 80_000, 10_000),
    ]:
        jsonl, parquet = data.jsonl(kind, megabytes), data.parquet(kind, 1, rows, group)
        _batches(f"{kind} JSONL Arrow batches / stock", ours(jsonl), stock(jsonl))
        _batches(f"{kind} Parquet Arrow batches / stock", ours(parquet), stock(parquet / "*", "parquet"))
        if kind != "CHAT":
            csv = data.csv(kind, rows)
            _rows(f"{kind} CSV rows / pyarrow.csv", ours(csv), partial(bare.csv, csv), ">= 0.7")
            drifting, clean = (ours(data.quarters(kind, megabytes // 2, drift)) for drift in (True, False))
            _rows(f"{kind} drifting JSONL / clean", drifting, partial(iter, clean), ">= 0.8")


def _rows(name: str, dataset: Any, other: Callable[[], Any], target: str) -> None:
    assert sum(1 for _ in dataset) == sum(1 for _ in other())
    faster(name, *race(lambda: drain(dataset), lambda: drain(other())), target)


def _batches(name: str, dataset: Any, other: Any) -> None:
    def count(source: Any) -> int:
        return sum(map(len, source.with_format("arrow").iter(1000)))

    assert count(dataset) == count(other)
    faster(name, *race(partial(count, dataset), partial(count, other)), ">= 1")
