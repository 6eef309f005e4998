"""The plainest loops that give rows as dicts: no schema, no shares and no state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow.csv
import pyarrow.parquet as pq

Rows = Iterator[dict[str, Any]]


def jsonl(path: Path) -> Rows:
    with path.open("rb", buffering=1 << 20) as file:
        for line in file:
            yield orjson.loads(line)


def parquet(folder: Path, batch_rows: int) -> Rows:
    for path in sorted(folder.iterdir()):
        for batch in pq.ParquetFile(path).iter_batches(batch_rows, use_threads=False):
            yield from batch.to_pylist()


def tokens(path: Path, length: int = 2048) -> Rows:
    """Slices of a mapped Megatron `.bin`, as tensors."""
    import torch

    ids = np.memmap(path, np.int32, "r")
    for start in range(0, len(ids) - length + 1, length):
        yield {"input_ids": torch.from_numpy(ids[start : start + length].astype(np.int64))}


def csv(path: Path) -> Rows:
    for batch in pyarrow.csv.open_csv(path, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True)):
        yield from batch.to_pylist()
