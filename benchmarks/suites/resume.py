"""What a resume costs beside a start: the time to one consumer's first row, and the size of a job's states."""

import json
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import hf_reshard
from benchmarks import data
from benchmarks.loading import first, ours, warm_up
from benchmarks.report import report


def run() -> None:
    warm_up()
    three = [ours(data.jsonl("FLAT", megabytes)) for megabytes in (20, 30, 100)]
    _compare("a blend of 3, from 4,096 consumers to 3,000", lambda: _blend(three), data.scaled(4096), data.scaled(3000))
    files = sorted(data.many_jsonl(data.scaled(1000), 200).rglob("*.jsonl"))
    many = [ours(path) for path in files]
    _compare("a blend of 1,000, from 2 consumers to 3", lambda: _blend(many), 2, 3)
    mix, states = _blend(three), list[Any]()
    for ranks in [3, 8, 5, 4, 7, 6, 8, 3] * 2 + [8]:
        states = _states(mix.resume_from(states) if states else mix, ranks, 100)
    report("8 ranks' states of a blend of 3, after 16 changes of layout", len(json.dumps(states)) / 1000, "kB", "< 40")


def _blend(sources: list[Any]) -> Any:
    return hf_reshard.blend(sources, range(1, len(sources) + 1), seed=0).repeat(None)


def _states(dataset: Any, ranks: int, rows: int) -> list[Any]:
    found = []
    for rank in range(ranks):
        own = dataset.split_by_node(rank, ranks)
        list(islice(own, rows))
        found.append(own.state_dict())
    return found


def _compare(name: str, build: Callable[[], Any], before: int, after: int) -> None:
    def seconds(dataset: Callable[[], Any]) -> float:
        start = time.perf_counter()
        first(dataset().split_by_node(after - 1, after))
        return time.perf_counter() - start

    states = _states(build(), before, 10)
    starting, resuming = seconds(build), seconds(lambda: build().resume_from(states))
    text, start = json.dumps(states), time.perf_counter()
    json.loads(text)
    parsing = f"json.loads of the states' {len(text) / 1e6:.2g} MB takes {time.perf_counter() - start:.2g} s"
    report(f"first row of {name}", resuming, "s", note=f"a start takes {starting:.2g} s; {parsing}")
