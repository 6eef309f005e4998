"""Seeded data, made once and kept in `benchmarks/.data`.

A file repeats one block of rows from `shapes`, with new ids each time, so that 10 GB is written in seconds.
"""

import gzip
import io
import itertools
import random
import shutil
from collections.abc import Callable, Iterator
from functools import cache, wraps
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zstandard

from benchmarks import DATA, QUICK
from benchmarks.measure import MB
from benchmarks.shapes import Row, block


def scaled(amount: int) -> int:
    return max(amount // 10, 1) if QUICK else amount


def _lines(rows: list[Row]) -> bytes:
    return b"".join(orjson.dumps(row) + b"\n" for row in rows)


def megabytes_of(kind: str, rows: int) -> int:
    return round(len(_lines(block(kind))) / len(block(kind)) * rows / MB)


def _blocks(rows: list[Row], size: int) -> Iterator[bytes]:
    lines = _lines(rows)
    for number in range(max(round(size / len(lines)), 1)):
        yield lines.replace(b'{"id":"000000-', b'{"id":"%06d-' % number)


@cache
def _block_table(kind: str) -> pa.Table:
    return pa.Table.from_pylist(block(kind))


def _table(kind: str, count: int, start: int = 0) -> pa.Table:
    """`count` rows with ascending ids."""
    one = _block_table(kind)
    offset = start % len(one)
    table = pa.concat_tables([one] * (count // len(one) + 2)).slice(offset, count)
    return table.set_column(0, "id", pa.array([f"{number:012}" for number in range(start, start + count)]))


def kept(suffix: str = "") -> Callable[[Callable[..., None]], Callable[..., Path]]:
    """Turns `write(path, *arguments)` into a function of the arguments that gives the path, writing it if need be."""

    def decorate(write: Callable[..., None]) -> Callable[..., Path]:
        @wraps(write)
        def path_of(*arguments: Any) -> Path:
            name = "-".join(map(str, [write.__name__, *arguments]))
            folder = DATA / ("quick" if QUICK else "full") / name
            if not folder.exists():
                partial = folder.with_name(f"{name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir(parents=True)
                write(partial / f"data{suffix}" if suffix else partial, *arguments)
                partial.rename(folder)
            return folder / f"data{suffix}" if suffix else folder

        return path_of

    return decorate


@kept(".jsonl")
def one_row(path: Path) -> None:
    path.write_bytes(_lines(block("DOCS")[:1]))


@kept(".jsonl")
def jsonl(path: Path, kind: str, megabytes: int) -> None:
    with path.open("wb") as file:
        file.writelines(_blocks(block(kind), scaled(megabytes * MB)))


@kept(".jsonl")
def tiny_rows(path: Path, rows: int) -> None:
    """Rows of 11 bytes, so that a hundred million are 1.1 GB."""
    thousand = _lines([{"id": 100 + number % 900} for number in range(1000)])
    with path.open("wb") as file:
        file.writelines(itertools.repeat(thousand, scaled(rows) // 1000))


@kept()
def quarters(folder: Path, kind: str, megabytes: int, drift: bool) -> None:
    """Four files. With `drift`, one lacks a column, one gains a key, and one has integers where others have floats."""
    repeats = max(scaled(megabytes * MB) // 4 // len(_lines(block(kind))), 1)
    for number in range(4):
        rows = orjson.loads(orjson.dumps(block(kind)))
        for row in rows if drift else ():
            inner = row["meta"]["quality"] if kind == "DOCS" else row
            if number == 1:
                del inner["score"]
            elif number == 2:
                inner["checked"] = True
            elif number == 3:
                inner["score"] = int(inner["score"] * 100)
        (folder / f"{number}.jsonl").write_bytes(b"".join(_blocks(rows, repeats * len(_lines(rows)))))


@kept(".jsonl.gz")
def gzipped(path: Path, megabytes: int) -> None:
    """One member. `megabytes` is the size before compression."""
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.writelines(_blocks(block("DOCS"), scaled(megabytes * MB)))


@kept(".jsonl.zst")
def zstd_frames(path: Path, megabytes: int) -> None:
    """A frame for every MB."""
    text = io.BytesIO(b"".join(_blocks(block("DOCS"), scaled(megabytes * MB))))
    with path.open("wb") as file:
        while piece := text.read(MB):
            file.write(zstandard.compress(piece))


@kept(".csv")
def csv(path: Path, kind: str, rows: int) -> None:
    """Nested fields become columns, and lists are left out."""
    table = _table(kind, scaled(rows)).flatten().flatten()
    table = table.select([field.name for field in table.schema if not pa.types.is_list(field.type)])
    pyarrow.csv.write_csv(table.set_column(0, "id", pa.array([f"r{id}" for id in table["id"].to_pylist()])), path)


@kept()
def parquet(folder: Path, kind: str, files: int, rows: int, group: int) -> None:
    """`files` files of `rows` rows each, in row groups of `group`."""
    rows, group = (rows, group) if files > 100 else (scaled(rows), scaled(group))
    for number in range(scaled(files) if files > 100 else files):
        pq.write_table(_table(kind, rows, number * rows), folder / f"{number:05}.parquet", row_group_size=group)


@kept()
def paged_parquet(folder: Path, files: int, rows: int) -> None:
    """DOCS sorted by id, in one row group a file, with a page index."""
    rows = scaled(rows)
    for number in range(files):
        table = _table("DOCS", rows, number * rows)
        pq.write_table(table, folder / f"{number:05}.parquet", row_group_size=rows, write_page_index=True)


@kept(".tar")
def tar(path: Path, samples: int, image_bytes: int) -> None:
    """WebDataset samples of an image's worth of random bytes, JSON and a caption, as `webdataset` writes them."""
    import webdataset  # here, since it imports torch

    r = random.Random(0)
    with webdataset.TarWriter(str(path)) as writer:
        for number in range(scaled(samples)):
            image = r.randbytes(r.randint(image_bytes // 2, image_bytes * 3 // 2))
            about = {"width": number % 999, "url": f"https://example.org/{number}"}
            writer.write({"__key__": f"{number:09}", "jpg": image, "json": about, "txt": f"A picture of {number}."})


@kept(".bin")
def megatron(path: Path, documents: int) -> None:
    """Documents of 1,000 tokens. The `.idx` lies beside it."""
    import hf_reshard  # here, so that a peer's process can do without it

    tokens = hf_reshard.mock_dataset(scaled(documents), seq_len=1000, vocab_size=50_257)
    tokens.export(path.parent / "export", format="megatron")
    for file in (path.parent / "export").glob("part-*"):
        file.rename(path.with_suffix(file.suffix))


@kept()
def hive(folder: Path, files: int, rows: int, group: int) -> None:
    """DOCS sorted by id over `files` files, ten to a partition. The column `file` says which one holds a row."""
    rows = scaled(rows)
    for number in range(files):
        path = folder / f"part={number // 10:02}" / f"{number:03}.parquet"
        path.parent.mkdir(exist_ok=True)
        table = _table("DOCS", rows, number * rows).append_column("file", pa.repeat(number, rows))
        pq.write_table(table, path, row_group_size=group)


@kept()
def many_jsonl(folder: Path, files: int, rows: int) -> None:
    small = itertools.cycle(block("FLAT"))
    for number in range(scaled(files)):
        own = [next(small) | {"id": f"{number:06}-{row:05}"} for row in range(rows)]
        (folder / f"{number:05}.jsonl").write_bytes(_lines(own))


@kept()
def in_order(folder: Path, files: int, rows: int) -> None:
    """FLAT rows whose ids are their numbers, from 0 on."""
    small, each = itertools.cycle(block("FLAT")), scaled(rows) // files
    for number in range(files):
        own = [next(small) | {"id": row} for row in range(number * each, (number + 1) * each)]
        (folder / f"{number:03}.jsonl").write_bytes(_lines(own))


@kept()
def sources(folder: Path, suffix: str, count: int, files: int, rows: int) -> None:
    """A folder of `files` files for each of `count` sources. A text's first line is its file's number among all."""
    documents = itertools.cycle(block("DOCS"))
    for number in range(count * files):
        own = [row | {"text": f"{number}\n{row['text']}"} for row in itertools.islice(documents, scaled(rows))]
        path = folder / str(number // files) / f"{number:03}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(own), path, row_group_size=1000)
        else:
            path.write_bytes(zstandard.compress(_lines(own)))


def size(path: Path) -> int:
    """Bytes in a file, or under a folder."""
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
