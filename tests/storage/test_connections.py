import random
import socket
import time

import pytest

import hf_reshard
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import read
from tests.servers.http import Faults, serve_files, serve_proxy

DATA = random.Random(0).randbytes(200_000)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    with serve_files(tmp_path) as server:
        yield server


def test_reads_share_a_connection(server):
    (file,) = list_files([f"{server.url}/a"], Access())
    read(file, 0, 10)
    before = set(server.connections)
    assert [read(file, at, at + 10) for at in range(5)] == [DATA[at : at + 10] for at in range(5)]
    assert before and server.connections == before


def test_a_connection_that_the_server_closed_while_idle_costs_no_retry(server, monkeypatch):
    (file,) = list_files([f"{server.url}/a"], Access())
    read(file, 0, 10)
    for connection in list(server.connections):
        connection.shutdown(socket.SHUT_RDWR)
    while server.connections:
        time.sleep(0.01)
    monkeypatch.setattr("hf_reshard.storage.retry.Backoff.wait", lambda *_: pytest.fail("it was retried"))
    assert read(file, 5, 9) == DATA[5:9]


@pytest.mark.parametrize("end", [b"", b"\r\n"])
def test_an_answer_that_breaks_off_amid_its_headers_is_no_changed_file(server, end):
    (file,) = list_files([f"{server.url}/a"], Access())
    server.faults = Faults(script=[b"HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 5-8/20" + end])
    assert read(file, 5, 9) == DATA[5:9]


def test_a_proxy_from_the_environment_is_used(server, monkeypatch):
    with serve_proxy(server.url) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        (file,) = list_files([f"{server.url}/a"], Access({"timeout": 17}))  # a route of its own, so a new client
        assert read(file, 5, 9) == DATA[5:9]
    assert len(proxy.log) == len(server.log) == 2


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_small_file_is_fetched_in_one_request(tmp_path, suffix):
    rng = random.Random(0)
    rows = [{"id": n, "text": rng.randbytes(200).hex()} for n in range(1200)]
    for n in range(6):
        part = hf_reshard.ShardedDataset.from_list(rows[200 * n : 200 * n + 200])
        (part.to_json if suffix == "jsonl" else part.to_parquet)(tmp_path / f"{n}.{suffix}")
    with serve_files(tmp_path) as server:
        urls = [f"{server.url}/{n}.{suffix}" for n in range(6)]
        dataset = hf_reshard.load_dataset("reshard", data_files=urls, split="train", streaming=True)
        assert list(dataset) == rows
        server.reset()
        assert list(dataset) == rows
    assert sorted(request.path for request in server.log) == [f"/{n}.{suffix}" for n in range(6)]
