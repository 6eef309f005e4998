"""14 Parquet files of one 200 MB row group each: what shares, a resume and a sample read, locally and in buckets."""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

from benchmarks import data
from benchmarks.loading import ours
from benchmarks.report import report
from hf_reshard.storage.reading import traffic
from tests.servers.gcs import serve_gcs
from tests.servers.s3 import serve_s3

FILES = 14
FILES_IN_A_BUCKET = 2  # the stand-ins load a whole object for each request; shares and budgets a file stay the same


def run() -> None:
    folder = data.paged_parquet(FILES, 125_000)
    size = data.size(folder)
    print(f"  {size / FILES / 1e6:.0f} MB a row group")
    _measure("local", ours(folder), size, FILES)
    for name, serve in (("S3", serve_s3), ("GCS", serve_gcs)):
        with serve() as bucket:
            paths = sorted(folder.glob("*.parquet"))[:FILES_IN_A_BUCKET]
            for path in paths:
                bucket.upload(path.name, path.read_bytes())
            dataset = ours(f"{bucket.root}/*.parquet", storage_options=bucket.storage_options)
            _measure(name, dataset, sum(path.stat().st_size for path in paths), len(paths))


def _read(work: Callable[[], Any]) -> tuple[int, Any]:
    before, result = traffic()[0], work()
    return traffic()[0] - before, result


def _rows(dataset: Any) -> int:
    return sum(map(len, dataset.with_format("arrow").iter(1000)))


def _measure(where: str, dataset: Any, size: int, files: int) -> None:
    each, ranks, n = dataset.count() // files, round(64 * files / FILES), round(1000 * files / FILES)
    read, rows = _read(lambda: sum(_rows(dataset.split_by_node(rank, ranks)) for rank in range(ranks)))
    assert rows == each * files
    report(f"{where}: {files} files on {ranks} ranks", read / size, "x", "<= 1.25")

    own = dataset.split_by_node(0, files)
    given = sum(1 for _ in islice(own, each * 9 // 10))
    own.load_state_dict(own.state_dict())
    read, rest = _read(lambda: sum(1 for _ in own))
    assert given + rest == each
    report(f"{where}: resuming one file at 90%", read * files / size, "x", "<= 0.15")

    read, ids = _read(lambda: [row["id"] for row in dataset.sample(n, max_bytes=size // 10)])
    report(f"{where}: {n} random rows", read / size, "x", "<= 0.1")
    if files == FILES:  # fewer files give too few places for it
        tenths = Counter(int(number) % each * 10 // each for number in ids)
        unevenness = sum((tenths[tenth] - n / 10) ** 2 / (n / 10) for tenth in range(10))
        report(f"{where}: their chi-squared over tenths of a file", unevenness, "", "<= 28")
