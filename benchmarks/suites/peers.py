"""hf_reshard beside other readers, on one JSON Lines file, from opening it to the last row. Draws the chart."""

import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import product, starmap
from operator import eq
from pathlib import Path
from typing import Any

from zephon.build_index import build_index

from benchmarks import DATA, QUICK, chart, data
from benchmarks.measure import bytes_read, drain, fastest, growth, process, seconds_a_row, spent, wall
from benchmarks.peers import PEERS, TOKEN_PEERS, shuffled
from benchmarks.report import report

_CHART = DATA / "quick.png" if QUICK else Path(__file__).parents[2] / "docs" / "benchmarks.png"
_MEGABYTES = {"FLAT": 9, "TAGS": 9, "CHAT": 30, "TOOLS": 30, "IDS": 40, "DOCS": 60}


def run() -> None:
    one_row = _with_zephon_index(data.one_row())
    folders = {kind: _with_zephon_index(data.jsonl(kind, megabytes)) for kind, megabytes in _MEGABYTES.items()}
    docs = folders["DOCS"]
    with ExitStack() as stack:
        # Each reader keeps a process of its own, and they take turns.
        processes = {name: stack.enter_context(process()) for name in {**PEERS, **TOKEN_PEERS}}

        def ask(function: Callable[..., Any], name: str, folder: Path) -> Any:
            return processes[name].submit(function, name, folder).result()

        def timed(function: Callable[..., float], folder: Path, names: Iterable[str] = PEERS) -> dict[str, float]:
            return dict(zip(names, fastest(*(partial(ask, function, name, folder) for name in names)), strict=True))

        for name in PEERS:
            ask(_count, name, one_row)
        memory = {name: ask(_memory, name, docs) for name in PEERS}
        rates, verdicts = {order: {kind: {} for kind in folders} for order in _PASSES}, {}
        for kind, folder in folders.items():
            verdicts[kind] = {name: ask(_verdict, name, folder) for name in PEERS}
            able, rows = [name for name in PEERS if verdicts[kind][name] != "fails"], _count("bare orjson loop", folder)
            # The chart sets the two orders side by side, so they take turns too.
            turns = list(product(able, _PASSES))
            times = fastest(*(partial(ask, _PASSES[order], name, folder) for name, order in turns))
            for (name, order), seconds in zip(turns, times, strict=True):
                rates[order][kind][name] = rows / seconds
        for order, by_kind in rates.items():
            print(f"  {order + ' rows/CPU s':<24}" + "".join(f"{kind:>18}" for kind in folders))
            for name in PEERS:
                cells = (f"{by_kind[kind].get(name, 0):,.0f} {verdicts[kind][name]}".strip() for kind in folders)
                print(f"  {name:<24}" + "".join(f"{cell:>18}" for cell in cells))
        first = timed(_first_row, docs)
        print(f"  {'on DOCS':<24}  first row  memory  8 ranks read  largest share")
        for name in PEERS:
            read, largest = ask(_ranks, name, docs)
            costs = f"{first[name] * 1000:>8.1f} ms{memory[name]:>5.0f} MB"
            # Less than the file means that it was mapped, or read in another way that the kernel doesn't count.
            times = f"{read:.2f}x" if read > 0.99 else "not seen"
            print(f"  {name:<24}{costs}{times:>14}{largest:>15.0%}", flush=True)
        tokens = timed(_seconds_a_packed_row, data.megatron(20_000), TOKEN_PEERS)
    for order, by_kind in rates.items():
        for kind, rate in by_kind.items():
            best = max(set(rate) - {"hf_reshard", "bare orjson loop"}, key=rate.get)
            report(f"{kind} {order} / the best peer", rate["hf_reshard"] / rate[best], "x", "> 1", best)
    speeds = " against ".join(f"{2048 / seconds / 1e6:.0f}M" for seconds in tokens.values())
    report("shuffled, packed tokens / Grain", tokens["Grain"] / tokens["hf_reshard"], "x", "> 1", f"{speeds} tokens/s")
    chart.draw(rates["plain"], rates["shuffled"], _CHART)


def _verdict(name: str, folder: Path) -> str:
    """Empty if the reader gives the rows as they were written."""
    written = PEERS["bare orjson loop"](folder, 0, 1)
    try:
        return "" if all(starmap(eq, zip(PEERS[name](folder, 0, 1), written, strict=True))) else "alters"
    except Exception:  # each library has its own
        return "fails"


def _seconds_a_packed_row(name: str, path: Path) -> float:
    rows = TOKEN_PEERS[name](path)
    assert next(iter(rows))["input_ids"].shape == (2048,)
    return seconds_a_row(lambda: rows)


def _with_zephon_index(path: Path) -> Path:
    folder = Path(tempfile.mkdtemp())
    os.symlink(path, folder / path.name)
    build_index("jsonl", folder, progress=False)
    return folder


def _count(name: str, folder: Path, rank: int = 0, ranks: int = 1) -> int:
    return sum(type(row) is dict for row in PEERS[name](folder, rank, ranks))


def _pass(name: str, folder: Path) -> float:
    return spent(lambda: drain(PEERS[name](folder, 0, 1)))


def _shuffled_pass(name: str, folder: Path) -> float:
    return spent(lambda: drain(shuffled(name, folder)))


_PASSES = {"plain": _pass, "shuffled": _shuffled_pass}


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
