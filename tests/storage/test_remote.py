"""What holds for every kind of remote storage, with the real clients against loopback servers."""

import multiprocessing
import random
import sys
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from hf_reshard.errors import DataError, ReshardWarning
from hf_reshard.storage import s3
from hf_reshard.storage.files import Access
from hf_reshard.storage.index import Index, forget
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.meter import traffic
from hf_reshard.storage.reading import blocks, read
from tests.servers.gcs import serve_gcs
from tests.servers.http import Faults, serve_files
from tests.servers.hub import serve_hub
from tests.servers.s3 import serve_s3

DATA = random.Random(0).randbytes(300_000)
ALL = pytest.mark.parametrize("place", ["http", "s3", "gs", "hf"], indirect=True)
LISTABLE = pytest.mark.parametrize("place", ["s3", "gs", "hf"], indirect=True)
BUCKETS = pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)


@pytest.fixture(scope="module")
def servers():
    with serve_s3() as s3_server, serve_gcs(page_size=10) as gcs_server, serve_hub(page_size=10) as hub:
        yield {"s3": s3_server, "gs": gcs_server, "hf": hub}


@pytest.fixture
def place(request, servers, tmp_path, monkeypatch):
    """An empty remote folder: its `url`, `put(path, data)`, and the `server` and `access` for it."""
    kind, folder = request.param, uuid.uuid4().hex
    monkeypatch.setattr(s3, "_PAGE", 10)
    with ExitStack() as stack:
        server = stack.enter_context(serve_files(tmp_path)) if kind == "http" else servers[kind]
        if kind == "http":
            url, put = server.url, lambda path, data: (tmp_path / path).write_bytes(data)
        elif kind == "hf":
            url, put = f"hf://datasets/org/{folder}", lambda path, data: server.add(f"org/{folder}", {path: data})
        else:
            url, put = f"{server.root}/{folder}", lambda path, data: server.upload(f"{folder}/{path}", data)
        access = Access({kind: getattr(server, "storage_options", {})})
        server.faults = None
        server.reset()

        def file(path="a b+c.jsonl", data=DATA):
            put(path, data)
            (listed,) = list_files([f"{url}/{path}"], access)
            server.reset()
            return listed

        yield SimpleNamespace(url=url, put=put, server=server, access=access, file=file)


@ALL
def test_a_read_is_one_request_for_exactly_its_bytes(place):
    file, before = place.file(), traffic()
    assert read(file, 1_000, 70_000) == DATA[1_000:70_000]
    assert [request.bytes for request in place.server.log] == [69_000]
    assert traffic() == (before.bytes + 69_000, before.requests + 1)
    assert read(file, 299_990, 10**9) == DATA[-10:]
    assert read(file, 0, file.size) == DATA
    assert place.file("empty", b"").size == 0


@ALL
def test_one_request_in_five_may_fail(place):
    place.put("a.jsonl", DATA)
    place.server.faults = Faults(0.2, stall=0.02, script=["503", "drop"])
    (file,) = list_files([f"{place.url}/a.jsonl"], place.access)
    assert b"".join(blocks(file, 0, file.size, 4_000)) == DATA
    assert len({request.fault for request in place.server.log}) >= 6


@pytest.mark.parametrize("place", ["http", "gs", "hf"], indirect=True)
def test_a_short_body_is_resumed_from_the_same_byte(place):
    file = place.file()
    place.server.faults = Faults(script=["short", "short"])
    assert read(file, 0, 200_000) == DATA[:200_000]
    assert [r.headers["Range"] for r in place.server.log] == [f"bytes={at}-199999" for at in (0, 100_000, 150_000)]


@ALL
def test_an_outage_is_waited_out_for_twenty_minutes_and_said(place, waits):
    file = place.file()
    place.server.faults = Faults(script=["503", "drop"] * 25)
    with pytest.warns(ReshardWarning, match=r"trying again for up to 11\d\d s more .HF_RESHARD_RETRY_SECONDS") as said:
        assert read(file, 0, 10) == DATA[:10]
    assert sum(waits) > 4 * 60 and len(said) == 1
    waits.clear()
    place.server.reset()
    place.server.faults = Faults(1.0, ("503",))
    with pytest.raises(ConnectionError, match=r"a b\+c.jsonl: gave up after \d+ attempts in 12\d\d s \(HTTP 503\)"):
        read(file, 0, 10)
    assert len(place.server.log) == len(waits) + 1, "the client's own retries don't multiply ours"


@ALL
@pytest.mark.filterwarnings("ignore:.*trying again")
def test_the_time_is_a_setting_and_a_listing_gives_up_sooner(place, waits, monkeypatch):
    file = place.file()
    place.server.faults = Faults(1.0, ("503",))
    with pytest.raises(ConnectionError, match="after 12 attempts"):
        list_files([file.url], place.access)
    assert sum(waits) < 70
    monkeypatch.setenv("HF_RESHARD_RETRY_SECONDS", "0")
    with pytest.raises(ConnectionError, match="after 1 attempts"):
        read(file, 0, 10)
    monkeypatch.setenv("HF_RESHARD_RETRY_SECONDS", "20min")
    with pytest.raises(ValueError, match="number of seconds"):
        read(file, 0, 10)


@ALL
def test_a_server_that_trickles_is_asked_again(place, monkeypatch):
    options = {"config_kwargs": {"read_timeout": 0.3}} if place.url.startswith("s3") else {"timeout": 0.3}
    place.put("a.jsonl", DATA)
    (file,) = list_files([f"{place.url}/a.jsonl"], Access(place.access.storage_options | options))
    place.server.faults = Faults(script=["trickle"])
    assert read(file, 0, file.size) == DATA
    monkeypatch.setenv("HF_RESHARD_RETRY_SECONDS", "0.5")
    place.server.faults = Faults(1.0, ("trickle",))
    with pytest.raises(ConnectionError, match=r"only \d+ bytes came in 0.3 s"):
        read(file, 0, file.size)


@ALL
@pytest.mark.parametrize(("status", "error"), [("401", PermissionError), ("403", PermissionError), ("404", DataError)])
def test_a_refusal_is_not_retried(place, status, error):
    file = place.file()
    place.server.faults = Faults(1.0, (status,))
    with pytest.raises(error, match=r"a b\+c.jsonl"):
        read(file, 0, 10)
    assert len(place.server.log) == 1


@ALL
def test_the_wait_that_a_server_asks_for_is_kept(place, waits):
    file = place.file()
    place.server.faults = Faults(script=["429"], headers={"Retry-After": "2"})
    assert read(file, 0, 10) == DATA[:10]
    assert waits == [pytest.approx(2, abs=0.06)]


@pytest.mark.parametrize("place", ["http", "s3", "gs"], indirect=True)
@pytest.mark.parametrize("new", [DATA[::-1], DATA[:5]], ids=["same size", "shorter"])
def test_a_file_that_changes_is_an_error(place, new):
    file = place.file("a.jsonl")
    place.put("a.jsonl", new)
    with pytest.raises(DataError, match="a.jsonl changed"):
        read(file, 100, 200)


@pytest.mark.parametrize("place", ["http", "s3", "gs"], indirect=True)
def test_the_check_can_be_turned_off_and_then_sees_only_sizes(place, index):
    place.put("a.jsonl", DATA)
    (file,) = list_files([f"{place.url}/a.jsonl"], Access(place.access.storage_options | {"check_version": False}))
    index.put(file, "rows", 7)
    place.put("a.jsonl", DATA[::-1])
    forget()
    assert read(file, 0, 9) == DATA[::-1][:9] and index.get(file, "rows") is None
    place.put("a.jsonl", DATA[:5000])
    with pytest.raises(DataError, match="a.jsonl changed"):
        read(file, 0, 9)


@ALL
def test_a_missing_file_is_named(place):
    place.file()
    with pytest.raises(FileNotFoundError, match="No data file matches .*missing.jsonl"):
        list_files([f"{place.url}/missing.jsonl"], place.access)


@LISTABLE
def test_globs_and_folders(place):
    for path in ["b.jsonl", "a.jsonl", "README.md", ".hidden", "x[1]/c.jsonl", "x1/d.jsonl", "x1/y/e.csv", "x1.csv"]:
        place.put(path, path.encode())

    def contents(pattern):
        return [read(file, 0, 99).decode() for file in list_files([pattern], place.access, base=place.url)]

    assert contents("*.jsonl") == contents("[ab].jsonl") == ["a.jsonl", "b.jsonl"]
    assert contents("x[1]/*.jsonl") == contents("x[1]") == contents("x[1]/c.jsonl") == ["x[1]/c.jsonl"]
    assert contents("x1") == contents("x1/") == ["x1/d.jsonl", "x1/y/e.csv"]
    assert contents("**/*.csv") == ["x1.csv", "x1/y/e.csv"]
    assert len(list_files([place.url], place.access)) == 6


@LISTABLE
def test_many_names_cost_a_listing_and_a_failed_page_is_retried_alone(place):
    names = [f"{number:02}.jsonl" for number in reversed(range(25))]
    for name in names:
        place.put(name, b"row")
    place.server.faults = Faults(script=[None, None, "500"])
    files = list_files(names, place.access, base=place.url)
    assert [file.name for file in files] == names
    assert len(place.server.log) <= 5
    assert files[:1] == list_files(names[:1], place.access, base=place.url)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_open_their_own_clients(servers, method):
    servers["hf"].add("org/workers", {"a.parquet": DATA})
    files = list_files(["hf://datasets/org/workers/a.parquet"], Access())
    for server in (servers["s3"], servers["gs"]):
        server.faults = None
        files += list_files([server.upload("workers", DATA)], Access(server.storage_options))
    assert [read(file, 0, 9) for file in files] == [DATA[:9]] * 3
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert list(pool.map(read, files, [5] * 3, [50] * 3, timeout=30)) == [DATA[5:50]] * 3
    assert [read(file, 0, 9) for file in files] == [DATA[:9]] * 3


@BUCKETS
def test_an_index_in_a_bucket(place):
    file, index = place.file(), Index(f"{place.url}/index", place.access)
    assert index.once(file, "rows", lambda: 7) == 7
    forget()
    assert index.get(file, "rows") == 7


def test_a_wrong_s3_key_says_what_to_do_and_is_not_shown(servers):
    url, options = servers["s3"].upload("a", b"row"), {**servers["s3"].storage_options, "key": "wrong-key"}
    with pytest.raises(PermissionError, match="refused.*storage_options") as caught:
        list_files([url], Access(options))
    assert "wrong-key" not in str(caught.value)


def test_a_missing_extra_says_what_to_install(servers, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs.core", None)
    with pytest.raises(ImportError, match=r'pip install "hf_reshard\[gcs\]"'):
        list_files(["gs://bucket/a"], Access(servers["gs"].storage_options))
