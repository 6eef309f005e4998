"""What a load and a pass ask of the Hub, whose quotas all the ranks of a job share."""

import gc
import itertools
import multiprocessing
import random
import threading

import datasets
import pytest
from huggingface_hub import HfFileSystem

import hf_reshard
from hf_reshard.storage import index
from hf_reshard.storage.files import Access
from tests.helpers import ids, load, numbered, write
from tests.servers.gcs import serve_gcs
from tests.servers.http import Faults, serve_files
from tests.servers.hub import serve_hub
from tests.servers.s3 import serve_s3

CARD = b"---\nconfigs:\n- config_name: default\n  data_files:\n  - {split: train, path: data/train-*}\n"
CARD += b"  - {split: test, path: data/test-*}\n---\n"
THREE = ["train-00000-of-00002.jsonl", "train-00001-of-00002.jsonl", "test-00000-of-00001.jsonl"]
ROW = b'{"id": 1}\n'


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """About 40 MB in each format."""
    root, r = tmp_path_factory.mktemp("large"), random.Random(0)
    rows = [{"id": i, "text": r.randbytes(1000).hex()} for i in range(20_000)]
    for name in ("a.jsonl", "a.csv", "a.parquet", "a.arrow"):
        write(root / name, rows, 200)
    for number in range(40):
        write(root / "many" / f"{number:02}.jsonl", rows[500 * number : 500 * number + 500])
    return root


@pytest.mark.parametrize(
    ("paths", "arguments"),
    [
        (THREE, {}),
        ([f"data/{name}" for name in THREE], {}),
        (["README.md", *(f"data/{name}" for name in THREE)], {}),
        ([f"{split}/{n}/a.jsonl" for split in ("train", "test") for n in range(3)], {}),
        ([f"data/{n}.jsonl" for n in range(300)], {}),
        ([*(f"data/{name}" for name in THREE), *(f"raw/{n}.jsonl" for n in range(900))], {}),
        (["README.md", "data/test-0.jsonl", *(f"data/train-{n}.jsonl" for n in range(300))], {}),
        ([f"{name}/{n}.jsonl" for name in ("en", "de") for n in range(150)], {"data_dir": "en"}),
        ([f"data/{n}.jsonl" for n in range(9)], {"data_files": [f"data/{n}.jsonl" for n in range(6)]}),
        (THREE, {"path": "json", "data_files": {s: f"hf://datasets/org/name/{s}-*" for s in ("train", "test")}}),
    ],
)
def test_a_load_makes_no_more_api_calls_than_stock(paths, arguments):
    calls, splits = {}, {}
    with serve_hub(page_size=100) as hub:
        hub.add("org/name", {path: CARD if path == "README.md" else ROW for path in paths})
        for module in (hf_reshard, datasets):
            HfFileSystem.clear_instance_cache()
            hub.reset()
            splits[module] = list(module.load_dataset(**{"path": "org/name", **arguments}, streaming=True))
            calls[module] = hub.api_calls
    assert splits[hf_reshard] == splits[datasets]
    assert len(set(calls[hf_reshard])) == len(calls[hf_reshard]) <= len(calls[datasets])


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("form", ["hf://datasets/org/name/{name}", "{hub}/datasets/org/name/resolve/main/{name}"])
def test_a_shuffled_pass_resolves_a_file_once(large, name, form):
    with serve_hub() as hub:
        hub.add("org/name", {name: (large / name).read_bytes()})
        assert sorted(ids(load(form.format(hub=hub.url, name=name)).shuffle(seed=0))) == list(range(20_000))
    assert sum(request.path.endswith(name) for request in hub.resolver_requests) == 1 and len(hub.cdn.log) > 5


def settled():
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "hf_reshard-ahead":
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.parametrize("pattern", ["a.jsonl", "a.csv", "a.parquet", "a.arrow", "many/*"])
def test_an_iterator_dropped_after_one_row_has_fetched_little(large, pattern):
    with serve_files(large) as server:
        dataset = load([f"{server.url}/{path.relative_to(large)}" for path in sorted(large.glob(pattern))])
        server.reset()
        assert next(iter(dataset))["id"] == 0
        settled()
        assert server.bytes_sent < 1_500_000


def test_a_dropped_iterator_waits_out_no_outage(large):
    with serve_files(large) as server:
        rows = iter(load(f"{server.url}/a.jsonl"))
        server.faults = Faults(1.0, ("503",), script=[None] * 3)
        assert ids(itertools.islice(rows, 600)) == list(range(600))
        del rows
        settled()


def test_a_bucket_loads_by_name_and_shows_new_files(tmp_path):
    def data(count, start=0):
        return write(tmp_path / "a.jsonl", numbered(count, start)).read_bytes()

    def rows(module, path):
        return {split: ids(dataset) for split, dataset in module.load_dataset(path, streaming=True).items()}

    with serve_hub() as hub:
        hub.put("org/b", {"set/train.jsonl": data(3), "set2/train.jsonl": data(1, 7)})
        assert rows(hf_reshard, "buckets/org/b/set") == {"train": [0, 1, 2]}
        hub.put("org/b", {"set/test.jsonl": data(2, 3)})
        for path in ("buckets/org/b/set", "hf://buckets/org/b/set"):
            assert rows(hf_reshard, path) == {"train": [0, 1, 2], "test": [3, 4]}
        assert rows(hf_reshard, "buckets/org/b") == {"train": [0, 1, 2, 7], "test": [3, 4]}


@pytest.fixture(params=[None, *(pytest.param(serve, marks=pytest.mark.release) for serve in (serve_s3, serve_gcs))])
def shared_index(request, tmp_path):
    """The options that name it."""
    if request.param is None:
        yield {"index_dir": tmp_path}
        return
    with request.param() as server:
        protocol = server.root.partition("://")[0]
        yield {"index_dir": f"{server.root}/index", "storage_options": {protocol: server.storage_options}}


@pytest.mark.release
def test_a_lock_that_a_killed_rank_left_in_a_bucket_is_waited_for_and_then_removed(monkeypatch):
    monkeypatch.setattr(index, "LONGEST_WAIT_SECONDS", 0.3)
    with serve_s3() as server:
        lock, asked = server.upload("entry.lock", b""), []
        with index.lock_in_bucket(lock, Access(server.storage_options), lambda: asked.append(True)):
            assert asked
        assert not server.client.list_objects_v2(Bucket=server.root.removeprefix("s3://"))["KeyCount"]


def test_ranks_that_share_an_index_list_a_commit_once_between_them(shared_index):
    def rank(counts):
        dataset = hf_reshard.load_dataset("org/name", split="train", streaming=True, **shared_index)
        counts.put(dataset.count())

    def job():
        hub.reset()
        counts, ranks = (context := multiprocessing.get_context("fork")).SimpleQueue(), range(4)
        for process in (processes := [context.Process(target=rank, args=(counts,)) for _ in ranks]):
            process.start()
        assert [process.join() or process.exitcode for process in processes] == [0] * 4
        return {counts.get() for _ in ranks}, hub.api_calls

    with serve_hub(page_size=10, latency=0.1) as hub:  # slow enough that the other ranks come while one lists
        hub.add("org/name", {f"data/{n}.jsonl": ROW for n in range(45)})
        counts, calls = job()
        assert counts == {45} and 5 <= len(calls) == len(set(calls))
        assert job() == ({45}, [])
        hub.add("org/name", {"data/new.jsonl": ROW})
        assert job()[0] == {46}
