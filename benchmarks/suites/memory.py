"""Growth of resident memory in a new interpreter, from loading with a cold index to the last row."""

import resource
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import hf_reshard
from benchmarks import data, hard_data
from benchmarks.loading import empty_index, ours
from benchmarks.measure import MB, drain, fresh, growth, proc, spent
from benchmarks.report import report
from benchmarks.servers import served, web

_GROUP = 68_000  # DOCS rows in 200 MB
_NOISE = "<= 1.1"  # "no more than on a tenth", allowing for the allocator


def run() -> None:
    jsonl = data.jsonl("DOCS", 4000)
    parquet = data.parquet("DOCS", 10, 2 * _GROUP, _GROUP)
    for name, whole, tenth in [
        ("4 GB of JSONL", jsonl, data.jsonl("DOCS", 400)),
        ("ten Parquet files, 200 MB row groups", parquet, parquet / "00000.parquet"),
    ]:
        on_whole, on_tenth = fresh(_growth, _read, whole), fresh(_growth, _read, tenth)
        report(name, on_whole, "MB", "< 250")
        report(f"{name} / a tenth of it", on_whole / on_tenth, "x", _NOISE, f"{on_tenth:.0f} MB on the tenth")
    report("those Parquet files, shuffled", fresh(_growth, _shuffle, parquet), "MB", "< 550")
    with served(web, jsonl.parent) as server:
        remote = fresh(_growth, _shuffle_five_pools, f"{server.url}/{jsonl.name}")
    report("the 4 GB over HTTP, shuffled by a lone consumer", remote, "MB", "< 550")
    for number, kind in enumerate(hard_data.HEAVY_FILES):
        growth = fresh(_growth, _shuffle_five_pools, hard_data.heavy_files(number))
        report(f"128 files of {kind}, shuffled", growth, "MB", "< 512")
    report("export of 4 GB of JSONL to Parquet", fresh(_growth, _export, jsonl), "MB", "< 550")
    report("the same with num_proc=2, largest process", fresh(_growth_of_largest, jsonl), "MB", "< 550")
    docs = data.parquet("DOCS", 1, 3000, 3000)
    for name, work, path in [
        ("60,000 Parquet rows that share a 30 kB prompt", _read, hard_data.shared_prompt()),
        ("the same, shuffled", _shuffle, hard_data.shared_prompt()),
        ("15,000 JSON rows, each with a key of its own", _read, hard_data.keys_of_their_own()),
        ("1 MB rows, shuffled", _shuffle, hard_data.megabyte_rows()),
        ("the same from Parquet", _shuffle, hard_data.megabyte_rows_in_parquet()),
        ("a blend of 200 Parquet sources", _blend_of_200, docs),
        ("the same with seed=", partial(_blend_of_200, seed=0), docs),
        ("the same from JSON Lines", partial(_blend_of_200, seed=0), data.jsonl("DOCS", 4)),
        ("90 kB of zstd that hold 960 MB", _read, hard_data.thousandfold()),
    ]:
        report(name, fresh(_growth, work, path), "MB", "< 250")
    narrow, wide = (fresh(_seconds_to_read, hard_data.wide_csv(columns)) for columns in (1250, 5000))
    report("time for 5,000 CSV columns / 1,250", wide / narrow, "x", "<= 5", f"{wide:.1f} s against {narrow:.1f} s")


def _growth(work: Callable[[Path], None], path: Path) -> float:
    drain(ours(data.one_row()))
    return growth(partial(work, path))


def _growth_of_largest(path: Path) -> float:
    """A fork starts with its parent's anonymous pages only, so those are a worker's baseline."""
    drain(ours(data.one_row()))
    inherited = proc("status", "RssAnon")
    parent = growth(partial(_export, path, 2))
    return max(parent, (resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss - inherited) * 1024 / MB)


def _read(path: Path) -> None:
    drain(ours(path, index_dir=empty_index()))


def _shuffle(path: Path) -> None:
    drain(ours(path, index_dir=empty_index()).shuffle(seed=0))


def _shuffle_five_pools(url: Any) -> None:
    drain(islice(ours(url, index_dir=empty_index()).shuffle(seed=0), 110_000))


def _blend_of_200(path: Path, seed: int | None = None) -> None:
    index = empty_index()
    drain(hf_reshard.blend([ours(path, index_dir=index) for _ in range(200)], seed=seed))


def _seconds_to_read(path: Path) -> float:
    drain(ours(data.one_row()))
    return spent(partial(_read, path))


def _export(path: Path, num_proc: int | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours(path, index_dir=empty_index()).export(folder, num_proc=num_proc)
