"""JSONL to Parquet, against stock `to_parquet`."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import pyarrow.dataset

from benchmarks import data
from benchmarks.loading import ours, stock, warm_up
from benchmarks.measure import cpu, forked, medians, wall
from benchmarks.report import faster


def run() -> None:
    warm_up()
    path = data.jsonl("DOCS", 400)
    dataset, other = ours(path), stock(path)
    rows = dataset.count()

    def trial(
        write: Callable[[str], Any], cores: int, meter: Callable[[], float], rows: int = rows
    ) -> Callable[[], float]:
        def timed() -> float:
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
            with tempfile.TemporaryDirectory() as folder:
                start = meter()
                write(folder)
                seconds = meter() - start
                assert pyarrow.dataset.dataset(folder, exclude_invalid_files=True).count_rows() == rows
            return seconds

        return lambda: forked(timed)

    one, stock_one, one_wall, two_wall = medians(
        trial(dataset.export, 1, cpu),
        trial(lambda folder: other.to_parquet(f"{folder}/data.parquet"), 1, cpu),
        trial(dataset.export, 1, wall),
        trial(lambda folder: dataset.export(folder, num_proc=2), 2, wall),
    )
    faster("DOCS on one core / stock to_parquet", one, stock_one, ">= 1")
    faster("DOCS with num_proc=2 / one core, wall time", two_wall, one_wall, ">= 1.6")

    def limited(num_proc: int) -> Callable[[], float]:
        chain = dataset.filter(lambda row: row["label"] > 0).take(rows // 2)
        return trial(lambda folder: chain.export(folder, num_proc=num_proc), num_proc, wall, rows // 2)

    one_wall, two_wall = medians(limited(1), limited(2))
    faster("DOCS filter().take() with num_proc=2 / one core, wall time", two_wall, one_wall, ">= 1.3")
