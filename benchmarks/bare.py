"""The plainest loops that give rows as dicts: no schema, no shares and no state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import pyarrow.csv
import pyarrow.parquet as pq

Rows = Iterator[dict[str, Any]]


def jsonl(path: Path) -> Rows:
    with path.open("rb", buffering=1 << 20) as file:
        for line in file:
            yield orjson.loads(line)


def parquet(folder: Path) -> Rows:
    for path in sorted(folder.iterdir()):
        for batch in pq.ParquetFile(path).iter_batches(1000):
            yield from batch.to_pylist()


def csv(path: Path) -> Rows:
    for batch in pyarrow.csv.open_csv(path, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True)):
        yield from batch.to_pylist()
