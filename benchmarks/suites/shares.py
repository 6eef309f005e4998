"""Bytes read by all ranks together, over the size of the data."""

from functools import partial
from pathlib import Path

from benchmarks import data
from benchmarks.loading import empty_index, ours, warm_up
from benchmarks.measure import bytes_read, forked
from benchmarks.report import report


def run() -> None:
    warm_up()
    jsonl, parquet = data.jsonl("DOCS", 400), data.parquet("DOCS", 14, 9500, 500)
    _layout("one JSONL file", jsonl, 8, "<= 1.05")
    _layout("one JSONL file", jsonl, 64, "")
    _layout("14 Parquet files, 266 row groups", parquet, 8, "<= 1.15")
    _layout("14 Parquet files, 266 row groups", parquet, 64, "<= 1.3")


def _layout(name: str, path: Path, ranks: int, warm_target: str) -> None:
    """Each rank is a new process. They share an index, which is empty in the first round."""
    index = empty_index()
    for state, target in [("cold", ""), ("warm", warm_target)]:
        rows, read = zip(*(forked(partial(_rank, path, rank, ranks, index)) for rank in range(ranks)), strict=True)
        note = f"{min(rows)} to {max(rows)} rows a rank"
        report(f"{name}, {ranks} ranks, {state}", sum(read) / data.size(path), "x", target, note)
    assert sum(rows) == forked(lambda: ours(path).count())


def _rank(path: Path, rank: int, ranks: int, index: str) -> tuple[int, int]:
    before = bytes_read()
    rows = sum(1 for _ in ours(path, index_dir=index).split_by_node(rank, ranks))
    return rows, bytes_read() - before
