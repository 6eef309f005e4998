"""Small files that take far more memory to read than their size suggests."""

import random
from functools import partial
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from pyarrow import feather

from benchmarks.data import jsonl, kept, scaled


@kept(".parquet")
def shared_prompt(path: Path) -> None:
    """60,000 rows that all hold the same 30 kB of text."""
    count = scaled(60_000)
    prompts = pa.DictionaryArray.from_arrays(pa.repeat(0, count), ["Answer with care. " * 1700])
    pq.write_table(pa.table({"prompt": prompts}), path, store_schema=False)


@kept(".jsonl")
def keys_of_their_own(path: Path) -> None:
    path.write_bytes(b"".join(orjson.dumps({f"key {number}": number}) + b"\n" for number in range(scaled(15_000))))


@kept(".jsonl")
def megabyte_rows(path: Path) -> None:
    r = random.Random(0)
    with path.open("wb") as file:
        file.writelines(orjson.dumps({"text": r.randbytes(500_000).hex()}) + b"\n" for _ in range(scaled(600)))


@kept(".parquet")
def megabyte_rows_in_parquet(path: Path) -> None:
    with megabyte_rows().open("rb") as lines:
        pq.write_table(pa.Table.from_pylist(list(map(orjson.loads, lines))), path, row_group_size=4)


@kept(".jsonl.zst")
def thousandfold(path: Path) -> None:
    """960 MB of text in 90 kB."""
    path.write_bytes(zstandard.compress((orjson.dumps({"text": "x" * 988}) + b"\n") * scaled(960_000)))


def _zstd_with_window(log: int, source: Path, path: Path) -> None:
    settings = zstandard.ZstdCompressionParameters.from_level(3, window_log=log)
    path.write_bytes(zstandard.ZstdCompressor(compression_params=settings).compress(source.read_bytes()))


def _texts_of(source: Path) -> pa.Table:
    return pa.table({"text": [orjson.loads(line)["text"] for line in source.read_bytes().splitlines()]})


def _one_page(source: Path, path: Path) -> None:
    pq.write_table(_texts_of(source), path, data_page_size=2**30, write_batch_size=10**6, use_dictionary=False)


def _forty_columns(source: Path, path: Path) -> None:
    text = "".join(_texts_of(source)["text"].to_pylist())
    cells = [text[start : start + 60] for start in range(0, len(text) // 2400 * 2400, 60)]
    pq.write_table(pa.table({f"c{number}": cells[number::40] for number in range(40)}), path)


# Files that take much memory while they are open: each kind's ending, and how to make one of some JSON Lines.
HEAVY_FILES = {
    "zstd at its default window": ("jsonl.zst", partial(_zstd_with_window, 21)),
    "zstd at the window of level 19": ("jsonl.zst", partial(_zstd_with_window, 23)),
    "zstd at the window of --long": ("jsonl.zst", partial(_zstd_with_window, 27)),
    "Parquet of one page": ("parquet", _one_page),
    "Parquet of 40 text columns": ("parquet", _forty_columns),
    "Feather as pandas writes it": ("feather", lambda source, path: feather.write_feather(_texts_of(source), path)),
}


@kept()
def heavy_files(folder: Path, kind: int) -> None:
    """128 links to one file of 40 MB of documents, which repeat. `kind` is a place in `HEAVY_FILES`."""
    ending, write = list(HEAVY_FILES.values())[kind]
    write(jsonl("DOCS", 40), folder / f"000.{ending}")
    for number in range(1, 128):
        (folder / f"{number:03}.{ending}").hardlink_to(folder / f"000.{ending}")


@kept(".csv")
def wide_csv(path: Path, columns: int) -> None:
    r = random.Random(0)
    rows = [
        [f"c{number}" for number in range(columns)],
        *([r.randrange(999) for _ in range(columns)] for _ in range(300)),
    ]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
