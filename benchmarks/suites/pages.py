"""14 Parquet files of one 200 MB row group each: what shares, a resume and a sample read, locally and in buckets."""

import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.loading import ours
from benchmarks.report import report
from hf_reshard.storage.meter import traffic
from tests.servers.base import Request, Response, ranged
from tests.servers.gcs import serve_gcs
from tests.servers.s3 import serve_s3

FILES = 14
RANKS, SAMPLE = 64, 1000


def run() -> None:
    folder = data.paged_parquet(FILES, 125_000)
    size = data.size(folder)
    print(f"  {size / FILES / 1e6:.0f} MB a row group")
    _measure("local", ours(folder), size)
    for name, serve in (("S3", serve_s3), ("GCS", serve_gcs)):
        with serve() as bucket:
            for path in folder.glob("*.parquet"):
                bucket.upload(path.name, path.read_bytes())
            bucket.app = partial(_with_ranges_from_disk, bucket.app, folder, {})
            _measure(name, ours(f"{bucket.root}/*.parquet", storage_options=bucket.storage_options), size)


def _with_ranges_from_disk(app: Callable[[Request], Response], folder: Path, known: dict, request: Request) -> Response:
    """The stand-ins load a whole object for each range. So they answer the first, and the rest get its headers."""
    if request.method != "GET" or "Range" not in request.headers:
        return app(request)
    path = folder / request.path.rpartition("/")[2]
    if path not in known:
        response = app(request)
        known[path] = {
            name: value for name, value in response.headers.items() if not name.lower().startswith("content-")
        }
        return response
    with path.open("rb") as file:
        return ranged(request, path.stat().st_size, lambda a, b: os.pread(file.fileno(), b - a, a), known[path])


def _read(work: Callable[[], Any]) -> tuple[int, Any]:
    before, result = traffic()[0], work()
    return traffic()[0] - before, result


def _rows(dataset: Any) -> int:
    return sum(map(len, dataset.with_format("arrow").iter(1000)))


def _measure(where: str, dataset: Any, size: int) -> None:
    each = dataset.count() // FILES
    read, rows = _read(lambda: sum(_rows(dataset.split_by_node(rank, RANKS)) for rank in range(RANKS)))
    assert rows == each * FILES
    report(f"{where}: {RANKS} ranks", read / size, "x", "<= 1.25")

    own = dataset.split_by_node(0, FILES)
    given = sum(1 for _ in islice(own, each * 9 // 10))
    own.load_state_dict(own.state_dict())
    read, rest = _read(lambda: sum(1 for _ in own))
    assert given + rest == each
    report(f"{where}: resuming one file at 90%", read * FILES / size, "x", "<= 0.15")

    read, ids = _read(lambda: [row["id"] for row in dataset.sample(SAMPLE, max_bytes=size // 10)])
    report(f"{where}: {SAMPLE} random rows", read / size, "x", "<= 0.1")
    tenths = Counter(int(number) % each * 10 // each for number in ids)
    unevenness = sum((tenths[tenth] - SAMPLE / 10) ** 2 / (SAMPLE / 10) for tenth in range(10))
    report(f"{where}: their chi-squared over tenths of a file", unevenness, "", "<= 28")
