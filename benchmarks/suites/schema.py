"""A full schema scan with a cold index, against DuckDB's, in CPU time."""

from functools import partial
from pathlib import Path

import duckdb

from benchmarks import data
from benchmarks.loading import empty_index, ours, warm_up
from benchmarks.measure import forked_trial, medians
from benchmarks.report import faster


def run() -> None:
    warm_up()
    for kind, megabytes, target in [("DOCS", 400, ">= 0.8"), ("FLAT", 150, ">= 1")]:
        folder = data.quarters(kind, megabytes, True)
        seconds = medians(forked_trial(partial(_ours, folder)), forked_trial(partial(_duckdb, folder)))
        faster(f"{kind} full scan of drifting files / DuckDB", *seconds, target)


def _ours(folder: Path) -> None:
    assert "checked" in str(ours(folder, schema="full", index_dir=empty_index()).features)


def _duckdb(folder: Path) -> None:
    connection = duckdb.connect().execute("SET enable_progress_bar = false")
    query = "DESCRIBE SELECT * FROM read_ndjson(?, sample_size=-1, union_by_name=true)"
    assert "checked" in str(connection.execute(query, [f"{folder}/*.jsonl"]).fetchall())
