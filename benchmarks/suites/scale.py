"""A real 10 GB file, plans for 10 and 100 TB of sparse files, and the time to import."""

import json
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from datasets import Features, Value

from benchmarks import data
from benchmarks.loading import empty_index, first, ours, warm_up
from benchmarks.measure import MB, bytes_read, drain, forked_trial, fresh, growth, medians, proc, spent, wall
from benchmarks.report import report

_FEATURES = Features(id=Value("string"), text=Value("string"))
_CONSUMERS = 4096


def run() -> None:
    warm_up()
    for line in fresh(_real_file, data.jsonl("DOCS", 10_000)):
        report(*line)
    # Never kept in .data, where a copy or a backup would meet 100 TB.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _sparse_files(folder, data.scaled(100_000))
        [seconds] = medians(forked_trial(lambda: _plan(folder / "0" / "*.jsonl"), wall))
        report("10 TB in 10,000 files, listing and planning", seconds, "s", "< 1")
        for line in fresh(_one_consumer, folder / "*" / "*.jsonl"):
            report(*line)
    _imports()


def _real_file(path: Path) -> list[tuple]:
    drain(ours(data.one_row()))
    start = wall()
    memory = growth(lambda: first(ours(path, index_dir=empty_index()).split_by_node(63, 64)))
    to_first, start, before = wall() - start, wall(), bytes_read()
    memory = max(memory, growth(lambda: drain(ours(path, index_dir=empty_index()))))
    seconds, read = wall() - start, bytes_read() - before
    return [
        ("10 GB file, first row of rank 63 of 64, cold", to_first, "s"),
        ("10 GB file, full pass, cold", seconds, "s", "", f"{read / data.size(path):.3f}x its bytes, {memory:.0f} MB"),
    ]


def _sparse_files(folder: Path, count: int) -> None:
    """Files of 1 GB in ten folders. Only the one where the middle consumer starts begins with real rows."""
    for number in range(count):
        path = folder / str(number * 10 // count) / f"{number:06}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data.jsonl("DOCS", 400).read_bytes()[: 40 * MB] if number == count // 2 else b"")
        os.truncate(path, 1000 * MB)


def _plan(pattern: Path) -> object:
    share = ours(pattern, features=_FEATURES).split_by_node(_CONSUMERS // 2, _CONSUMERS)
    assert share.num_shards > 0
    return share


def _one_consumer(pattern: Path) -> list[tuple]:
    drain(ours(data.one_row()))
    shares, start, calls, before = [], wall(), proc("io", "syscr"), bytes_read()
    memory = growth(lambda: shares.append(_plan(pattern)))
    planning, planned = wall() - start, bytes_read()
    rows = iter(shares[0])
    to_first = spent(lambda: next(rows), wall)
    calls, read = proc("io", "syscr") - calls, bytes_read() - planned
    drain(islice(rows, 100))
    name = "100 TB in 100,000 files, one of 4,096 consumers:"
    return [
        (f"{name} plan", planning, "s", "", f"with listing; {(planned - before) / MB:.2f} MB read"),
        (f"{name} memory", memory, "MB"),
        (f"{name} first row", to_first, "s", "", f"{read / MB:.2f} MB read"),
        (f"{name} read calls", calls, "", "", "to the first row, those on /proc included"),
        (f"{name} state", len(json.dumps(shares[0].state_dict())), "bytes"),
    ]


def _imports() -> None:
    """With bytecode, as pip leaves an installed package: the first run writes it to the scratch folder."""
    script = "import datasets, time; t = time.perf_counter(); import hf_reshard; print(time.perf_counter() - t)"
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": tempfile.mkdtemp()}

    def seconds() -> float:
        return float(subprocess.check_output([sys.executable, "-c", script], env=settings))

    compiling = seconds()
    report(
        "importing hf_reshard after datasets", *medians(seconds), "s", "< 0.15", f"{compiling:.2f} s without bytecode"
    )
