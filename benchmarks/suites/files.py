"""10,000 local files with at most 256 open, from the call that loads them, in wall time."""

import resource
from collections.abc import Callable
from typing import Any

from benchmarks import data
from benchmarks.loading import empty_index, first, ours, stock, warm_up
from benchmarks.measure import drain, forked, forked_trial, medians, wall
from benchmarks.report import faster

_ROWS = 20


def run() -> None:
    warm_up()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    folder = data.many_jsonl(10_000, _ROWS)
    pattern = folder / "*.jsonl"
    assert forked(lambda: sum(1 for _ in ours(pattern, "json"))) == _ROWS * len(list(folder.iterdir()))

    def compare(name: str, read: Callable[[Any], Any], target: str, stock_runs: int) -> None:
        warm, cold = medians(
            forked_trial(lambda: read(ours(pattern, "json")), wall),
            forked_trial(lambda: read(ours(pattern, "json", index_dir=empty_index())), wall),
        )
        [other] = medians(forked_trial(lambda: read(stock(pattern)), wall), runs=stock_runs)
        faster(f"{name} / stock, warm", warm, other, target)
        faster(f"{name} / stock, cold", cold, other)

    compare("first row", first, ">= 2", stock_runs=3)
    compare("full pass", drain, ">= 8", stock_runs=1)
