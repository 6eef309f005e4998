"""Files to read, and ways to read them as a whole layout would."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from contextlib import contextmanager
from functools import partial
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import hf_reshard
from hf_reshard.storage.meter import traffic


def seeds(quick, at_release):
    """For a property test: `make test` runs the first few. MODEL_SEEDS says how many there are in all."""
    count = int(os.environ.get("MODEL_SEEDS", at_release))
    return [pytest.param(seed, marks=[pytest.mark.release] * (seed >= quick)) for seed in range(count)]


def load(files, **options):
    files = [str(file) for file in files] if isinstance(files, list) else str(files)
    return hf_reshard.load_dataset("reshard", data_files=files, split="train", streaming=True, **options)


def numbered(count, start=0, width=20):
    return [{"id": i, "text": f"row {i} " + "x" * (i * 7 % width)} for i in range(start, start + count)]


def ids(rows):
    return [row["id"] for row in rows]


def write(path, rows, group=None, newline="\n"):
    """`rows` in the format that the name says."""
    name = path.name
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".zip"):
        inner = write(path.with_suffix(""), rows, group, newline)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED if len(rows) % 3 else zipfile.ZIP_STORED) as archive:
            archive.write(inner, f"folder/{inner.name}")
        inner.unlink()
    elif ".tar" in name:
        values = ((f"{n}.{key}", str(value).encode()) for n, row in enumerate(rows) for key, value in row.items())
        write_tar(path, values)
    elif name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=group)
    elif name.endswith((".arrow", ".feather")):
        table = pa.Table.from_pylist(rows)
        with (pa.ipc.new_stream if name.endswith(".arrow") else pa.ipc.new_file)(str(path), table.schema) as writer:
            writer.write_table(table, group)
    else:
        if ".csv" in name:
            text = io.StringIO(newline="")
            writer = csv.DictWriter(text, list(rows[0]) if rows else [], lineterminator="\r\n")
            writer.writeheader()
            writer.writerows(rows)
            data = text.getvalue().encode()
        elif ".jsonl" in name:
            data = "".join(json.dumps(row, ensure_ascii=False) + newline for row in rows).encode()
        else:
            data = json.dumps(rows, indent=1, ensure_ascii=False).encode()
        compress = {
            ".gz": partial(gzip.compress, mtime=0),
            ".bz2": bz2.compress,
            ".xz": lzma.compress,
            ".zst": zstandard.compress,
        }
        if function := compress.get(path.suffix):
            step = group * 40 if group else len(data) or 1
            data = b"".join(function(data[at : at + step]) for at in range(0, len(data) or 1, step))
        path.write_bytes(data)
    return path


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    """`members` are (name, bytes)."""
    with tarfile.open(
        path, "w" + {".gz": ":gz", ".tgz": ":gz", ".xz": ":xz"}.get(path.suffix, ""), format=format
    ) as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    if path.suffix in (".gz", ".tgz"):  # without its time, so that each rank's copy has the same bytes
        with open(path, "r+b") as file:
            file.seek(4)
            file.write(bytes(4))
    return path


@contextmanager
def as_worker(index, count):
    """What a dataset sees inside a DataLoader worker, without the cost of a process."""
    with mock.patch("hf_reshard.hf.iteration.worker", return_value=(index, count if count > 1 else 0)):
        yield


def consume(dataset, index=0, count=1, limit=None, state=None):
    """One worker's rows, and its state after them."""
    dataset = dataset._with(dataset._plan)
    with as_worker(index, count):
        if state:
            dataset.load_state_dict(state)
        rows = iter(dataset)
        found = list(rows) if limit is None else [row for _, row in zip(range(limit), rows, strict=False)]
        return found, json.loads(json.dumps(dataset.state_dict()))


def shares(dataset, ranks, workers=1, **options):
    split = [dataset.split_by_node(rank, ranks, **options) for rank in range(ranks)]
    return [consume(own, worker, workers)[0] for own in split for worker in range(workers)]


def everything(dataset, ranks, workers=1, **options):
    return [row for share in shares(dataset, ranks, workers, **options) for row in share]


def stopped(dataset, ranks, workers, rows, then=lambda own: own, **options):
    """All consumers' rows, up to `rows` each, and their states. `then` adds the steps that follow the split."""
    split = [then(dataset.split_by_node(rank, ranks, **options)) for rank in range(ranks)]
    done = [consume(own, worker, workers, rows) for own in split for worker in range(workers)]
    return [row for found, _ in done for row in found], [state for _, state in done]


@contextmanager
def metered():
    """`.bytes` and `.requests` of data read inside the block."""
    meter, before = mock.Mock(), traffic()
    yield meter
    meter.bytes, meter.requests = (now - then for now, then in zip(traffic(), before, strict=True))
