"""One 1 GB WebDataset tar: what shares, a resume and a sample read, and the rate beside other readers."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import webdataset

from benchmarks import data
from benchmarks.loading import empty_index, ours, stock, warm_up
from benchmarks.measure import drain, race
from benchmarks.report import faster, report
from benchmarks.servers import served, web
from hf_reshard.storage.meter import traffic


def run() -> None:
    warm_up()
    warnings.filterwarnings("ignore", "to start in the middle")
    path = data.tar(10_000, 100_000)
    _bytes("local", path, path)
    with served(web, path.parent) as server:
        _bytes("HTTP", f"{server.url}/{path.name}", path)
    _speed("100 kB images", path)
    _speed("10 kB images", data.tar(20_000, 10_000))


def _undecoded(dataset: Any) -> Any:
    return dataset.cast_column("jpg", datasets.Image(decode=False))


def _bytes(where: str, source: Any, path: Path) -> None:
    def read(index: str, work: Callable[[Any], Any]) -> float:
        dataset = _undecoded(ours(source, index_dir=index))
        before = traffic()[0]
        work(dataset)
        return (traffic()[0] - before) / data.size(path)

    def ranks(order: Any, dataset: Any) -> None:
        for rank in order:
            drain(dataset.split_by_node(rank, 8))

    def resume(dataset: Any) -> None:
        dataset.load_state_dict(state)
        drain(dataset)

    index, backwards = empty_index(), partial(ranks, range(7, -1, -1))
    report(f"{where}: 8 ranks in turn, cold", read(empty_index(), partial(ranks, range(8))), "x", "<= 1.1")
    report(f"{where}: 8 ranks, the last first, cold", read(index, backwards), "x")
    report(f"{where}: 8 ranks, the last first, warm", read(index, backwards), "x", "<= 1.1")
    first = _undecoded(ours(source, index_dir=index))
    drain(islice(first, first.count() * 9 // 10))
    state = first.state_dict()
    report(f"{where}: resuming at 90%, cold", read(empty_index(), resume), "x", "<= 0.15")
    rows = data.scaled(200)
    sample = read(empty_index(), lambda dataset: drain(dataset.sample(rows, max_bytes=data.size(path) // 10)))
    report(f"{where}: {rows} random rows, cold", sample, "x", "<= 0.1")


def _speed(name: str, path: Path) -> None:
    own, theirs = _undecoded(ours(path)), _undecoded(stock(path, "webdataset"))
    package = webdataset.WebDataset(str(path), shardshuffle=False)
    times = race(*(partial(drain, rows) for rows in (own, package, theirs)))
    faster(f"{name} / webdataset", times[0], times[1], ">= 2")
    faster(f"{name} / stock", times[0], times[2], ">= 2")
