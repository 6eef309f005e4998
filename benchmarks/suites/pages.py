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


def run() -> None:
    folder = data.paged_parquet(FILES, 110_000)
    size = data.size(folder)
    print(f"  {size / FILES / 1e6:.0f} MB a row group")
    _measure("local", ours(folder), size)
    for name, serve in (("S3", serve_s3), ("GCS", serve_gcs)):
        with serve() as bucket:
            for path in folder.glob("*.parquet"):
                bucket.upload(path.name, path.read_bytes())
            _measure(name, ours(f"{bucket.root}/*.parquet", storage_options=bucket.storage_options), size)


def _read(work: Callable[[], Any]) -> tuple[int, Any]:
    before, result = traffic()[0], work()
    return traffic()[0] - before, result


def _rows(dataset: Any) -> int:
    return sum(map(len, dataset.with_format("arrow").iter(1000)))


def _measure(where: str, dataset: Any, size: int) -> None:
    total = dataset.count()
    read, rows = _read(lambda: sum(_rows(dataset.split_by_node(rank, 64)) for rank in range(64)))
    assert rows == total
    report(f"{where}: 64 ranks", read / size, "x", "<= 1.25")

    own = dataset.split_by_node(0, FILES)
    given = sum(1 for _ in islice(own, total // FILES * 9 // 10))
    own.load_state_dict(own.state_dict())
    read, rest = _read(lambda: sum(1 for _ in own))
    assert given + rest == total // FILES
    report(f"{where}: resuming one file at 90%", read * FILES / size, "x", "<= 0.15")

    read, ids = _read(lambda: [row["id"] for row in dataset.sample(1000, max_bytes=size // 10)])
    report(f"{where}: 1,000 random rows", read / size, "x", "<= 0.1")
    tenths = Counter(int(number) % (total // FILES) * 10 // (total // FILES) for number in ids)
    report(
        f"{where}: their chi-squared over tenths of a file",
        sum((tenths[n] - 100) ** 2 / 100 for n in range(10)),
        "",
        "<= 28",
    )
