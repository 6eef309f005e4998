import os
import random
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_reshard.errors import DataError
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.meter import traffic
from hf_reshard.storage.reading import READ_AHEAD_BYTES, RangeFile, blocks, read
from tests.servers.http import serve_files

DATA = bytes(range(250))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    return list_files([str(tmp_path / "a")], Access())[0]


def test_ranges_are_exact_and_clamped(file):
    assert [read(file, *span) for span in [(3, 7), (240, 999), (300, 400), (7, 3)]] == [DATA[3:7], DATA[240:], b"", b""]
    assert list(blocks(file, 10, 999, 100)) == [DATA[10:110], DATA[110:210], DATA[210:]]


@pytest.mark.parametrize("change", [os.unlink, lambda path: os.utime(path, (1, 1)), lambda path: os.truncate(path, 99)])
def test_a_file_that_changes_is_an_error(file, change):
    change(file.url)
    with pytest.raises(DataError, match=f"{file.url} changed"):
        read(file, 0, 10)


@pytest.mark.parametrize(("size", "requests"), [(READ_AHEAD_BYTES, 3), (READ_AHEAD_BYTES - 1, 2)])
def test_from_the_second_large_remote_block_on_the_next_is_fetched_ahead_and_no_more(tmp_path, size, requests):
    data = random.Random(0).randbytes(10 * size)
    (tmp_path / "a").write_bytes(data)
    with serve_files(tmp_path) as server:
        (remote,) = list_files([f"{server.url}/a"], Access())
        server.reset()
        parts = blocks(remote, 0, len(data), size)
        assert next(parts) == data[:size] and len(server.log) == 1
        assert next(parts) == data[size : 2 * size]
        deadline = time.monotonic() + 5
        while len(server.log) < requests and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.05)
        expected = [f"bytes={n * size}-{(n + 1) * size - 1}" for n in range(requests)]
        assert [request.headers["Range"] for request in server.log] == expected


def test_a_range_file_fetches_only_what_it_does_not_hold(file):
    stream = RangeFile(file)
    stream.hold(100, DATA[100:200])

    def cost(start, size):
        before = traffic().bytes
        stream.seek(start)
        assert stream.read(size) == DATA[start : start + size]
        return traffic().bytes - before

    assert [cost(120, 50), cost(90, 20), cost(190, 999)] == [0, 10, 50]
    stream.fetch([])
    assert cost(120, 50) == 50
    assert stream.seek(-8, os.SEEK_END) == 242


def test_pyarrow_reads_a_range_file(tmp_path):
    table = pa.table({"n": range(100)})
    pq.write_table(table, tmp_path / "a.parquet")
    assert pq.ParquetFile(RangeFile(list_files([str(tmp_path)], Access())[0])).read(use_threads=False) == table
