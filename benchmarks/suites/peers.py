"""hf_reshard beside other readers, on one JSON Lines file, from opening it to the last row. Draws the chart."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from zephon.build_index import build_index

from benchmarks import DATA, QUICK, chart, data
from benchmarks.measure import bytes_read, drain, growth, medians, process, spent, wall
from benchmarks.peers import PEERS
from benchmarks.report import report

_CHART = DATA / "quick.png" if QUICK else Path(__file__).parents[2] / "docs" / "benchmarks.png"


def run() -> None:
    files = data.one_row(), data.jsonl("DOCS", 60), data.jsonl("SMALL", 9)
    one_row, docs, small = map(_with_zephon_index, files)
    with ExitStack() as stack:
        # Each reader keeps a process of its own, and they take turns.
        processes = {name: stack.enter_context(process()) for name in PEERS}

        def ask(function: Callable[..., Any], name: str, folder: Path) -> Any:
            return processes[name].submit(function, name, folder).result()

        def timed(function: Callable[..., float], folder: Path) -> dict[str, float]:
            return dict(zip(PEERS, medians(*(partial(ask, function, name, folder) for name in PEERS)), strict=True))

        for name in PEERS:
            ask(_count, name, one_row)
        memory = {name: ask(_memory, name, docs) for name in PEERS}
        rates = {}
        for kind, folder in [("DOCS", docs), ("SMALL", small)]:
            [rows] = {ask(_count, name, folder) for name in PEERS}
            rates[kind] = {name: rows / seconds for name, seconds in timed(_pass, folder).items()}
        first = timed(_first_row, docs)
        print(f"  {'':<24}DOCS rows/s  SMALL rows/s  first row  memory  8 ranks read  largest share")
        for name in PEERS:
            read, largest = ask(_ranks, name, docs)
            speeds = f"{rates['DOCS'][name]:>11,.0f}{rates['SMALL'][name]:>14,.0f}"
            costs = f"{first[name] * 1000:>8.1f} ms{memory[name]:>5.0f} MB"
            # Less than the file means that it was mapped, or read in another way that the kernel doesn't count.
            times = f"{read:.2f}x" if read > 0.99 else "not seen"
            print(f"  {name:<24}{speeds}{costs}{times:>14}{largest:>15.0%}", flush=True)
    for kind, rate in rates.items():
        best = max(set(PEERS) - {"hf_reshard", "bare orjson loop"}, key=rate.get)
        report(f"{kind} rows a CPU second / the best peer", rate["hf_reshard"] / rate[best], "x", "> 1", best)
    chart.draw(rates, _CHART)


def _with_zephon_index(path: Path) -> Path:
    folder = Path(tempfile.mkdtemp())
    os.symlink(path, folder / path.name)
    build_index("jsonl", folder, progress=False)
    return folder


def _count(name: str, folder: Path, rank: int = 0, ranks: int = 1) -> int:
    return sum(type(row) is dict for row in PEERS[name](folder, rank, ranks))


def _pass(name: str, folder: Path) -> float:
    return spent(lambda: drain(PEERS[name](folder, 0, 1)))


def _memory(name: str, folder: Path) -> float:
    return growth(partial(_pass, name, folder))


def _first_row(name: str, folder: Path) -> float:
    start = wall()
    rows = iter(PEERS[name](folder, 0, 1))
    next(rows)
    return wall() - start


def _ranks(name: str, folder: Path) -> tuple[float, float]:
    """Bytes read by 8 ranks over the file's size, and the largest rank's part of the rows."""
    before = bytes_read()
    counts = [_count(name, folder, rank, 8) for rank in range(8)]
    read = bytes_read() - before
    assert sum(counts) == _count("bare orjson loop", folder), (name, counts)
    return read / data.size(folder), max(counts) / sum(counts)
