"""Small files that take far more memory to read than their size suggests."""

import random
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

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


@kept()
def long_windows(folder: Path, window_log: int) -> None:
    """128 zstd files of 40 MB of documents each. `zstd -19` writes a `window_log` of 23, and `--long` of 27."""
    settings = zstandard.ZstdCompressionParameters.from_level(3, window_log=window_log)
    first = folder / "000.jsonl.zst"
    first.write_bytes(zstandard.ZstdCompressor(compression_params=settings).compress(jsonl("DOCS", 40).read_bytes()))
    for number in range(1, 128):
        (folder / f"{number:03}.jsonl.zst").hardlink_to(first)


@kept(".csv")
def wide_csv(path: Path, columns: int) -> None:
    r = random.Random(0)
    rows = [
        [f"c{number}" for number in range(columns)],
        *([r.randrange(999) for _ in range(columns)] for _ in range(300)),
    ]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
