"""1,000 random rows: what they cost, and how fair they are."""

import statistics
import warnings
from pathlib import Path

import duckdb

from benchmarks import data, shapes
from benchmarks.loading import empty_index, ours, warm_up
from benchmarks.measure import MB, bytes_read, cpu, forked, forked_trial, medians, spent
from benchmarks.report import faster, report


def run() -> None:
    warm_up()
    _jsonl(data.jsonl("DOCS", 10_000))
    _hive("hive Parquet, 0.4 MB row groups", data.hive(200, 6000, 200))
    _hive("hive Parquet, one row group a file", data.hive(200, 6000, 6000))


def _jsonl(path: Path) -> None:
    def draw(**options: str) -> None:
        assert len(list(ours(path, **options).sample(1000))) == 1000

    def draw_with_duckdb() -> None:
        connection = duckdb.connect().execute("SET enable_progress_bar = false")
        query = "SELECT * FROM read_ndjson(?) USING SAMPLE 1000 ROWS"
        assert len(connection.execute(query, [str(path)]).fetchall()) == 1000

    cold, warm = (forked_trial(draw, bytes_read)() / MB for _ in range(2))
    report("10 GB of JSONL, read beyond the probe", warm, "MB", "<= 100", f"{cold:.0f} MB with the probe")
    warm, cold = medians(forked_trial(draw), forked_trial(lambda: draw(index_dir=empty_index())))
    other = forked_trial(draw_with_duckdb)()
    faster("10 GB of JSONL / DuckDB, warm", warm, other, ">= 20")
    faster("10 GB of JSONL / DuckDB, cold", cold, other)

    dataset, truth = ours(path), statistics.fmean(len(row["text"]) for row in shapes.block("DOCS"))
    mean = statistics.fmean(len(row["text"]) for seed in range(50) for row in dataset.sample(1000, seed=seed))
    report("error of mean row length, 50 seeds", abs(mean / truth - 1) * 100, "%", "<= 5")


def _hive(name: str, folder: Path) -> None:
    def draw() -> tuple[int, float, float, list[str]]:
        rows, start = [], cpu()
        with warnings.catch_warnings(record=True) as caught:
            read = spent(lambda: rows.extend(ours(folder, partitioning="hive").sample(1000)), bytes_read)
        assert len({row["id"] for row in rows}) == 1000
        return len({row["file"] for row in rows}), read / MB, cpu() - start, [str(one.message) for one in caught]

    cold = forked(draw)[1]
    files, read, seconds, said = forked(draw)
    report(f"{name}, files drawn from", files, "of 200", ">= 100", "warns: " + said[0][:70] if said else "")
    note = f"of {data.size(folder) / MB:,.0f} MB, in {seconds:.1f} CPU s; cold {cold:.0f} MB"
    report(f"{name}, read", read, "MB", "<= 1000", note)
