"""The files that the pinned orders are read from. They are generated, and must come out the same for ever.

Order rests on stored sizes, so these writers share no code with the other tests, or with the package.
"""

import bz2
import gzip
import io
import json
import lzma
import math
import random
import re
import struct
import tarfile
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard


def rows(count, width, start=0):
    """Texts of uneven length that grow towards the end, so that an estimate from a file's head is off."""
    r = random.Random(start + count)
    return [
        {"id": start + i, "text": "t" + r.randbytes(r.randrange(width // 2 + width * i // count + 1)).hex()}
        for i in range(count)
    ]


def lines(some):
    return "".join(f'{{"id":{row["id"]},"text":"{row["text"]}"}}\n' for row in some).encode()


def csv(some):
    cells = (f'"{row["text"]}\n,""x"""' if row["id"] % 7 == 3 else row["text"] for row in some)
    return "id,text\r\n" + "".join(f"{row['id']},{cell}\r\n" for row, cell in zip(some, cells, strict=True))


def frames(compress, data, size):
    return b"".join(compress(data[at : at + size]) for at in range(0, len(data), size))


def gzipped(data):
    return gzip.compress(data, 1, mtime=0)


def parquet(some, groups, compression="snappy"):
    """Row groups take their numbers of rows from `groups` in turn."""
    table, file, at, turn = pa.Table.from_pylist(some), io.BytesIO(), 0, 0
    with pq.ParquetWriter(file, table.schema, compression=compression, store_schema=False) as writer:
        while at < len(table):
            count = groups[turn % len(groups)]
            writer.write_table(table[at : at + count])
            at, turn = at + count, turn + 1
    return file.getvalue()


def arrow(new_writer, some, batch):
    table, file = pa.Table.from_pylist(some), io.BytesIO()
    with new_writer(file, table.schema) as writer:
        writer.write_table(table, batch)
    return file.getvalue()


def mds(some):
    columns = {"column_names": ["id", "text"], "column_encodings": ["int", "str"], "column_sizes": [8, None]}
    config = json.dumps({**columns, "format": "mds"}).encode()
    samples = [struct.pack("<Iq", len(row["text"]), row["id"]) + row["text"].encode() for row in some]
    offsets = np.cumsum([4 * (len(some) + 2) + len(config), *map(len, samples)])
    return np.array([len(some), *offsets], "<u4").tobytes() + config + b"".join(samples)


def megatron(count):
    lengths = np.arange(count) * 7919 % 400 + 1
    header = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, count, count + 1)
    tables = (
        lengths.astype("<i4"),
        ((np.cumsum(lengths) - lengths) * 2).astype("<i8"),
        np.arange(count + 1, dtype="<i8"),
    )
    tokens = (np.arange(lengths.sum()) % 65_521).astype("<u2")
    return {"tokens.idx": header + b"".join(table.tobytes() for table in tables), "tokens.bin": tokens.tobytes()}


def paged_parquet(some):
    file = io.BytesIO()
    pages = {"write_page_index": True, "data_page_size": 8000, "write_batch_size": 8, "use_dictionary": False}
    pq.write_table(pa.Table.from_pylist(some), file, compression="none", store_schema=False, **pages)
    return file.getvalue()


def tar(some):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for row in some:
            member = tarfile.TarInfo(f"{row['id']}.txt")
            member.size = len(row["text"])
            archive.addfile(member, io.BytesIO(row["text"].encode()))
    return file.getvalue()


def zipped(stored, deflated):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("stored.jsonl"), stored)
        archive.writestr(zipfile.ZipInfo("deflated.jsonl"), deflated, zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()


def contents():
    some = rows(40_000, 40)
    padded = b"".join(b'{"id":%d,"text":"%s"}\n' % (i, b"x" * (2000 + i // 8)) for i in range(12_000))
    return {
        "large.jsonl": lines(rows(300_000, 20)),
        "medium.jsonl": lines(some),
        "small.jsonl": lines(rows(3000, 40)),
        "tiny.jsonl": lines(rows(40, 4)),
        "quoted.csv": csv(some).encode(),
        "utf16.csv": csv(some[:8000]).encode("utf-16"),
        "array.json": json.dumps(some[:15_000], indent=1).encode(),
        "lines.txt": "".join(f"{row['id']} {row['text']}\n" for row in some).encode(),
        "one.jsonl.gz": gzipped(lines(some)),
        "frames.jsonl.zst": frames(zstandard.compress, lines(rows(60_000, 200)), 50_000),
        "frames.jsonl.gz": frames(gzipped, lines(rows(40_000, 200)), 300_000),
        "stored.jsonl.gz": gzip.compress(
            b"".join(b'{"id":%d,"text":"%s"}\n' % (i, b"x" * 3500) for i in range(5000)), 0, mtime=0
        ),
        "padded.jsonl.zst": zstandard.compress(padded),
        "one.csv.bz2": bz2.compress(csv(some[:6000]).encode(), 1),
        "one.jsonl.xz": lzma.compress(lines(some[:6000]), preset=0),
        "groups.parquet": parquet(rows(100_000, 40), [300, 900, 100, 2500, 450]),
        "small-groups.parquet": parquet(some, [30, 70]),
        "tiny-groups.parquet": parquet(some[:20_000], [75]),
        "long-rows.parquet": parquet(rows(600, 3000), [4]),
        "few.parquet": parquet(some, [9000, 2000, 11_000, 6000]),
        "heavy.parquet": parquet(rows(4500, 2000), [4500], "none"),
        "medium-groups.parquet": parquet(rows(6600, 1000), [2200], "none"),
        "stream.arrow": arrow(pa.ipc.new_stream, some, 700),
        "file.feather": arrow(pa.ipc.new_file, some, 3000),
        "shard.00000.mds": mds(some[:9000]),
        "shard.00001.mds.zstd": zstandard.compress(mds(some[9000:12_000])),
        "with-pages.parquet": paged_parquet(rows(2200, 1000)),
        "samples.tar": tar(rows(3000, 700)),
        "short.tar": tar(rows(40, 700)),
        "members.zip": zipped(lines(some[:6000]), lines(some[6000:15_000])),
        **megatron(12_000),
        **{f"many/{n:03}.jsonl.gz": gzipped(lines(rows(60 + n * 37 % 200, 30 + n, 1000 * n))) for n in range(200)},
        **{f"parts/{n:02}.jsonl": lines(rows(1500, 10 + n * n % 97, 10_000 * n)) for n in range(20)},
    }


def generate(folder):
    for name, data in contents().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


class ComputedFileSystem(fsspec.AbstractFileSystem):
    """Terabytes that take no disk.

    `computed://1000x80.jsonl` has 1,000 lines of 80 bytes. `computed://copy/tmp/a.csv/7.csv` is `/tmp/a.csv` under
    another name, and `computed://repeat/tmp/a.gz/7.gz` is `/tmp/a.gz` seven times over.
    """

    protocol = "computed"

    def info(self, path, **_):
        path = self._strip_protocol(path)
        if "/" in path:
            original, times = self._original(path)
            size = original.stat().st_size * times
        else:
            size = math.prod(self._lines(path))
        return {"name": path, "size": size, "type": "file", "ETag": "1"}

    def cat_file(self, path, start=None, end=None, **_):
        path = self._strip_protocol(path)
        if "/" in path:
            original, data = self._original(path)[0], b""
            with original.open("rb") as file:
                while len(data) < end - start:
                    file.seek((start + len(data)) % original.stat().st_size)
                    data += file.read(end - start - len(data))
            return data
        width = self._lines(path)[1]
        numbers = np.arange(start // width, -(-end // width)) + 10**12
        text = np.tile(
            np.frombuffer(b'{"id":%d,"text":"%s"}\n' % (10**12, b"x" * (width - 31)), "u1"), (len(numbers), 1)
        )
        for digit in range(13):
            text[:, 18 - digit] = numbers // 10**digit % 10 + ord("0")
        return text.tobytes()[start % width :][: end - start]

    @staticmethod
    def _original(path):
        how, *folders, name = path.split("/")
        return Path("/", *folders), int(name.partition(".")[0]) if how == "repeat" else 1

    @staticmethod
    def _lines(path):
        return tuple(map(int, re.match(r"(\d+)x(\d+)", path).groups()))


fsspec.register_implementation("computed", ComputedFileSystem, clobber=True)
