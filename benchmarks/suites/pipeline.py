"""From raw files to batches of packed tokens, beside other libraries: speed, mixing and memory over one epoch."""

import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from benchmarks import data
from benchmarks.measure import RUNS, cpu, growth, in_turns, process, wall
from benchmarks.pipelines import EOS, PIPELINES
from benchmarks.report import report

_SOURCES, _FILES, _ROWS = 3, 30, 1000
_WINDOW = 256  # documents


class Epoch(NamedTuple):
    tokens: int
    cpu_seconds: float
    wall_seconds: float
    variety: float  # the files that a window's documents are from, as a share of a true permutation's
    megabytes: float


def run() -> None:
    for suffix in "jsonl.zst", "parquet":
        names = [name for name in PIPELINES if suffix == "parquet" or name != "litdata"]
        with ExitStack() as stack:
            trials = [_trial(stack, name, suffix) for name in names]
            results = dict(zip(names, in_turns(*trials, runs=min(RUNS, 3)), strict=True))
        print(f"  {suffix:<12} tokens/CPU s    tokens/s  variety   memory")
        rates = {}
        for name, epochs in results.items():
            rates[name] = median(epoch.tokens / epoch.cpu_seconds for epoch in epochs)
            by_wall = median(epoch.tokens / epoch.wall_seconds for epoch in epochs)
            costs = f"{epochs[0].variety:>9.2f}{epochs[0].megabytes:>6.0f} MB"
            print(f"  {name:<12}{rates[name] / 1e6:>12.1f}M{by_wall / 1e6:>11.1f}M{costs}", flush=True)
        for name in names[1:]:
            report(f"{suffix}, tokens a CPU second / {name}", rates["hf_reshard"] / rates[name], "x", "> 1")


def _trial(stack: ExitStack, name: str, suffix: str) -> partial[Epoch]:
    """The library keeps a process of its own. A small epoch there ends its imports, and is memory's baseline."""
    own = stack.enter_context(process())
    small, large = (data.sources(suffix, _SOURCES, *size) for size in [(1, 600), (_FILES, _ROWS)])
    own.submit(_epoch, name, _indexed_for(name, small, suffix)).result()
    folders = _indexed_for(name, large, suffix)
    return partial(lambda: own.submit(_epoch, name, folders).result())


def _indexed_for(name: str, root: Path, suffix: str) -> list[Path]:
    """A copy of the sources, with the index that a library needs beside them. Making that is not timed."""
    folders = sorted(shutil.copytree(root, Path(tempfile.mkdtemp(), "copy")).iterdir())
    for folder in folders:
        if name == "Zephon":
            from zephon.build_index import build_index

            build_index(suffix.partition(".")[0], folder, progress=False)
        elif name == "litdata":
            from litdata import index_parquet_dataset

            index_parquet_dataset(str(folder))
    return folders


def _epoch(name: str, folders: list[Path]) -> Epoch:
    sizes, files = list[int](), list[int]()

    def read() -> None:
        for batch in PIPELINES[name](folders):
            ids = batch.numpy()
            sizes.append(ids.size)
            files.extend(ids[:, 1:][ids[:, :-1] == EOS].tolist())  # a document's first token is its file's number

    cpu_before, wall_before = cpu(), wall()
    megabytes = growth(read)
    seconds = cpu() - cpu_before, wall() - wall_before
    count = len(set(files))
    variety = fmean(len(set(files[at : at + _WINDOW])) for at in range(0, max(len(files) - _WINDOW, 1), _WINDOW))
    return Epoch(sum(sizes), *seconds, variety / (count * (1 - (1 - 1 / count) ** _WINDOW)), megabytes)
