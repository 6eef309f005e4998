"""Reading from loopback servers that take 20 ms a request. Times are wall times, and bytes the server's count."""

import contextlib
import io
import tempfile
import warnings
from functools import partial
from pathlib import Path

import datasets

import hf_reshard
from benchmarks import DATA, data
from benchmarks.loading import empty_index, first, ours, warm_up
from benchmarks.measure import drain, forked, forked_trial, medians, wall
from benchmarks.report import faster, report
from benchmarks.servers import REPOSITORY, Remote, hub, served, web
from hf_reshard.cli import main as command
from tests.servers.hub import pointed_at


def run() -> None:
    warm_up()
    warnings.filterwarnings("ignore", ".* to start in the middle of this gzip file")
    with served(web, DATA) as server:
        _stream(server, "DOCS JSONL", data.jsonl("DOCS", 400))
        _stream(server, "FLAT JSONL", data.jsonl("FLAT", 100))
        _stream(server, "DOCS Parquet", data.parquet("DOCS", 1, 60_000, 10_000) / "00000.parquet")
        _ranks(server, "40 MB JSONL", data.jsonl("DOCS", 40), "<= 1.15", "<= 10")
        small_groups = data.parquet("DOCS", 1, 22_000, 50) / "00000.parquet"
        _ranks(server, "40 MB Parquet, 0.1 MB row groups", small_groups, "<= 1.15", "<= 10")
        _ranks(server, "100 MB gzip", data.gzipped(220), "<= 1.5")
        _ranks(server, "100 MB multi-frame zstd", data.zstd_frames(260), "<= 1.3")
    folder = data.parquet("DOCS", 2000, 50, 25)
    with served(hub, folder) as server, pointed_at(server):
        _many_files(server, folder)


def _url(server: Remote, path: Path) -> str:
    return f"{server.url}/{path.relative_to(DATA)}"


def _stream(server: Remote, name: str, path: Path) -> None:
    trials = [forked_trial(lambda at=at: drain(ours(at)), wall) for at in (_url(server, path), path)]
    medians(*trials, runs=1)  # warms the index
    faster(f"{name} over HTTP / local", *medians(*trials), ">= 0.7")
    with tempfile.TemporaryDirectory() as cache:
        dataset, local = ours(_url(server, path), cache=cache), ours(path)
        server.traffic()
        first_epoch = forked_trial(partial(drain, dataset), wall)()
        fetched = server.traffic()[1] / data.size(path)
        report(f"{name}, bytes of a first epoch with a cache", fetched, "x", "<= 1.1", f"{first_epoch:.2f} s")
        for order, steps in (("in order", lambda d: d), ("shuffled", lambda d: d.shuffle(seed=0))):
            trials = [forked_trial(partial(drain, steps(one)), wall) for one in (dataset, local)]
            faster(f"{name} from the cache / local, {order}", *medians(*trials), ">= 0.9")


def _ranks(server: Remote, name: str, path: Path, bytes_target: str, requests_target: str = "") -> None:
    url, index = _url(server, path), empty_index()

    def rank(number: int) -> int:
        return sum(1 for _ in ours(url, index_dir=index).split_by_node(number, 8))

    def build_index() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            assert command(["index", url, "--index-dir", index]) == 0

    def layout() -> tuple[list[int], int, float]:
        server.traffic()
        rows, requests, sent = zip(*((forked(partial(rank, n)), *server.traffic()) for n in range(8)), strict=True)
        return list(rows), max(requests), sum(sent) / data.size(path)

    cold_rows, cold_requests, cold = layout()
    forked(build_index)
    rows, requests, warm = layout()
    assert rows == cold_rows
    report(
        f"{name}, 8 ranks, bytes", warm, "x", bytes_target, f"cold {cold:.2f}; {min(rows)} to {max(rows)} rows a rank"
    )
    report(f"{name}, most requests of a rank", requests, "", requests_target, f"cold {cold_requests}")


def _many_files(server: Remote, folder: Path) -> None:
    load = partial(hf_reshard.load_dataset, REPOSITORY, split="train", streaming=True)
    load_stock = partial(datasets.load_dataset, REPOSITORY, split="train", streaming=True)
    forked(lambda: (first(load()), first(ours(folder))))  # warms the index
    [warm] = medians(forked_trial(lambda: first(load().reshard()), wall))
    cold = forked_trial(lambda: first(load(index_dir=empty_index()).reshard()), wall)()
    other = forked_trial(lambda: first(load_stock().reshard()), wall)()
    faster("2,000 Parquet files on the Hub, first row / stock, warm", warm, other, ">= 20")
    faster("2,000 Parquet files on the Hub, first row / stock, cold", cold, other)
    passes = forked_trial(lambda: drain(load()), wall), forked_trial(lambda: drain(ours(folder)), wall)
    faster("2,000 Parquet files of 0.1 MB, full pass / local", *medians(*passes, runs=1), ">= 0.7")
