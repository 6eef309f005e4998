"""What `progress()` costs: a loader's CPU time, against one whose clock does nothing; and one call."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from statistics import median
from typing import Any
from unittest import mock

import hf_reshard
from benchmarks import data
from benchmarks.loading import ours
from benchmarks.measure import drain, spent
from benchmarks.report import report
from hf_reshard.clock import Clock, timed

_TURNS, _STEPS = 80, 100


def _nothing(*arguments: Any) -> None:
    pass


def _seconds(loader: Any, is_timed: bool) -> float:
    with ExitStack() as patches:
        for kind in () if is_timed else (Clock, timed):
            patches.enter_context(mock.patch.multiple(kind, __enter__=_nothing, __exit__=_nothing))
        return spent(lambda: drain(islice(loader, _STEPS)))


def _ratios(dataset: Any, size: int) -> Iterator[float]:
    """Two loaders take short turns and swap roles, since the machine's speed moves by more than the cost."""
    loaders = [dataset.repeat(None).loader(size, collate_fn=len) for _ in range(2)]
    for turn in range(_TURNS):
        seconds = {n == turn % 2: _seconds(loader, n == turn % 2) for n, loader in enumerate(loaders)}
        yield seconds[True] / seconds[False]


def run() -> None:
    docs, tokens = ours(data.jsonl("DOCS", 100)), ours(data.jsonl("IDS", 40))
    for name, dataset, size in [
        ("DOCS, filtered and shuffled, batches of 64", docs.filter(lambda row: True).shuffle(seed=0), 64),
        ("FLAT, mapped, batches of 256", ours(data.jsonl("FLAT", 20)).map(dict), 256),
        ("a packed blend of 3, batches of 8", hf_reshard.blend([tokens] * 3, [3, 2, 1], pack={"seq_len": 2048}), 8),
    ]:
        report(f"time: {name}", median(_ratios(dataset, size)), "x", "< 1.02")
        loader = dataset.repeat(None).loader(size, collate_fn=len)
        calls = [(drain(islice(loader, 10)), spent(loader.progress))[1] for _ in range(20)]
        report("  one call of progress()", 1000 * median(calls), "ms")
