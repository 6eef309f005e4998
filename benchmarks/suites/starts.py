"""What is asked of a server before a job's first batch."""

import multiprocessing
import random
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import zstandard

import hf_reshard
from benchmarks import data
from benchmarks.loading import empty_index, first, warm_up
from benchmarks.measure import MB, forked
from benchmarks.report import report
from tests.servers.http import serve_files
from tests.servers.hub import serve_hub

_RANKS, _AT_ONCE = 64, 4
_CARD = b"---\nconfigs:\n- {config_name: default, data_files: data/*}\n---\n"


def run() -> None:
    warm_up()
    _single_frames()
    _large_job()


def _zstd(size: int) -> bytes:
    """One frame of about that size, which doesn't state how much it holds."""
    r = random.Random(0)
    lines = (b'{"text": "%b"}\n' % r.randbytes(1000).hex().encode() for _ in range(size // 1000))
    return zstandard.ZstdCompressor(1, write_content_size=False).compress(b"".join(lines))


def _single_frames() -> None:
    with tempfile.TemporaryDirectory() as folder, serve_files(folder) as server:
        Path(folder, "one").write_bytes(_zstd(data.scaled(24 * MB)))
        for number in range(200):
            Path(folder, f"{number}.jsonl.zst").hardlink_to(Path(folder, "one"))
        sources = {f"s{n}": [f"{server.url}/{k}.jsonl.zst" for k in range(n, 200, 20)] for n in range(20)}
        options = {"data_files": sources, "weights": [1] * 20, "seed": 0, "index_dir": empty_index()}

        def rows(count: int) -> None:
            first(hf_reshard.load_dataset("reshard", split="train", streaming=True, **options).iter(count))

        for state, count in (("cold", 1), ("warm", 1), ("warm", 20)):
            server.reset()
            forked(lambda count=count: rows(count))
            report(f"20 sources of single-frame zstd, {state}, {count} row(s)", server.bytes_sent / MB, "MB")


def _first_batch(rank: int, index: str) -> None:
    dataset = hf_reshard.load_dataset("bench/large", split="train", streaming=True, index_dir=index)
    first(dataset.shuffle(seed=0).split_by_node(rank, _RANKS).iter(32))


def _large_job() -> None:
    with serve_hub() as hub:
        hub.add("bench/large", {"README.md": _CARD, "one.jsonl.zst": _zstd(100 * MB)})
        repo, files = hub.repos["bench/large"], data.scaled(100_000)
        card, content = repo.tree("main").values()
        repo.commit("main", {"README.md": card} | {f"data/{n:06}.jsonl.zst": content for n in range(files)})
        repo.entries = cache(repo.entries)  # or each page would take the stand-in half a second
        index = empty_index()
        for state in ("cold", "warm"):
            hub.reset()
            with multiprocessing.get_context("fork").Pool(_AT_ONCE, maxtasksperchild=1) as ranks:
                ranks.starmap(_first_batch, [(rank, index) for rank in range(_RANKS)], chunksize=1)
            counts = Counter(request.path.startswith("/api/") for request in hub.log)
            report(f"{_RANKS} ranks on {files:,} files, {state}: API calls", counts[True], "", "< 1000")
            report(f"{_RANKS} ranks on {files:,} files, {state}: file requests", counts[False], "", "< 5000")
