"""`indexed()`: random rows a second, and its memory for many rows. Also the padding in batches by length."""

import os
import pickle
import random
from functools import partial
from itertools import accumulate
from operator import truediv
from pathlib import Path
from statistics import median
from typing import Any

import datasets
import orjson
import torch

from benchmarks import data
from benchmarks.loading import empty_index, ours
from benchmarks.measure import MB, RUNS, drain, fresh, in_turns, proc, spent, wall
from benchmarks.report import report
from hf_reshard import ShardedDataset

_READS, _BATCH = 20_000, 32
_MANY_ROWS = 100_000_000


def run() -> None:
    _speed()
    for name, is_shuffled in ("in order", False), ("shuffled", True):
        rows, seconds, own, mapped, in_worker, pickled = fresh(_memory, data.tiny_rows(_MANY_ROWS), is_shuffled)
        note = f"found in {seconds:.0f} s; {own / MB:.0f} MB of it is private; it pickles to {pickled:,} bytes"
        report(f"memory for {rows:,} rows, {name}", (own + mapped) / rows, "B a row", "< 16", note)
        report("what a worker adds to that", in_worker / MB, "MB")
    _padding()


def _speed() -> None:
    path = data.jsonl("DOCS", 400)
    indexed, shuffled = ours(path).indexed(), ours(path).shuffle(seed=0).indexed()
    arrow = datasets.load_dataset("json", data_files=str(path), split="train")
    numbers = random.Random(0).choices(range(len(indexed)), k=data.scaled(_READS))
    batches = [numbers[start : start + _BATCH] for start in range(0, len(numbers), _BATCH)]
    with path.open("rb") as file:
        edges, descriptor = [0, *accumulate(map(len, file))], file.fileno()

        def bare_rows() -> None:
            for n in numbers:
                orjson.loads(os.pread(descriptor, edges[n + 1] - edges[n], edges[n]))

        def bare_batches() -> None:
            for batch in batches:
                [orjson.loads(os.pread(descriptor, edges[n + 1] - edges[n], edges[n])) for n in batch]

        def rows(dataset: Any) -> None:
            for n in numbers:
                dataset[n]

        def in_batches(dataset: Any) -> None:
            for batch in batches:
                dataset.__getitems__(batch)

        for way, read, bare in ("ds[i]", rows, bare_rows), (f"batches of {_BATCH}", in_batches, bare_batches):
            for name, own, other, target in [
                (f"{way} / a stock Arrow Dataset", indexed, partial(read, arrow), ">= 1"),
                (f"{way} / a bare loop", indexed, bare, ">= 0.6"),
                (f"{way}, after shuffle() / a bare loop", shuffled, bare, ">= 0.6"),
            ]:
                times, others = in_turns(partial(spent, partial(read, own)), partial(spent, other), runs=3 * RUNS)
                note = f"{len(numbers) / median(times):,.0f} rows a CPU second"
                report(name, median(map(truediv, others, times)), "x", target, note)


def _memory(path: Path, is_shuffled: bool) -> tuple[int, float, int, int, int, int]:
    """The peak of its private memory is counted, and all that it may map, whether or not that is resident."""
    drain(ours(data.one_row()).loader())
    dataset = ours(path, index_dir=empty_index())
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = proc("status", "VmRSS"), wall()
    indexed = (dataset.shuffle(seed=0) if is_shuffled else dataset).indexed()
    seconds, peak = wall() - start, proc("status", "VmHWM")
    own = (peak - before - _mapped_kilobytes()) * 1024
    mapped = sum(data.size(folder) for folder in Path(os.environ["TMPDIR"]).glob("hf-reshard-*"))
    numbers = random.Random(0).choices(range(len(indexed)), k=data.scaled(_READS))
    loader = torch.utils.data.DataLoader(
        indexed, 1000, sampler=numbers, num_workers=2, collate_fn=_private_bytes, multiprocessing_context="spawn"
    )
    private = list(loader)
    baseline = max(torch.utils.data.DataLoader(ours(data.one_row()).indexed(), **_SPAWNED))
    return len(indexed), seconds, own, mapped, max(private) - baseline, len(pickle.dumps(indexed))


def _mapped_kilobytes() -> int:
    """Those of the tables that are resident."""
    total, is_table = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        name, *rest = line.split()
        if not name.endswith(":"):
            is_table = Path(rest[-1]).parent.name.startswith("hf-reshard-")
        elif name == "Rss:" and is_table:
            total += int(rest[0])
    return total


def _private_bytes(_: Any) -> int:
    return proc("status", "RssAnon") * 1024


_SPAWNED = {"num_workers": 1, "collate_fn": _private_bytes, "multiprocessing_context": "spawn"}


def _padding() -> None:
    r = random.Random(0)
    lengths = [min(round(r.lognormvariate(5.5, 1)) + 1, 8192) for _ in range(data.scaled(200_000))]
    dataset = ShardedDataset.from_dict({"length": lengths}).shuffle(seed=0)
    for name, options, target in [
        ("batches of 32, as they come", {"batch_size": 32}, ""),
        ("batches of 32, by length", {"batch_size": 32, "length_column": "length"}, "> 90"),
        ("max_tokens=16_384", {"max_tokens": 16_384, "length_column": "length"}, "> 90"),
    ]:
        padded = sum(len(batch["length"]) * int(batch["length"].max()) for batch in dataset.loader(**options))
        report(f"real tokens: {name}", 100 * sum(lengths) / padded, "%", target)
