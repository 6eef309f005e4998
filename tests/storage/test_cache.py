import errno
import multiprocessing
import os
import random
import stat
import time
from unittest import mock

import datasets
import pytest

import hf_reshard
from hf_reshard import ReshardWarning
from hf_reshard.storage.cache import Cache
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import read
from tests.helpers import everything, ids, load, stopped, write
from tests.servers.gcs import serve_gcs
from tests.servers.http import serve_files
from tests.servers.hub import serve_hub
from tests.servers.s3 import SECRET, serve_s3

MB = 10**6
DATA = random.Random(0).randbytes(10 * MB)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/a").write_bytes(DATA)
    with serve_files(tmp_path / "served") as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def opened(server, cache, limit=None):
    [file] = list_files([f"{server.url}/a"], Access(cache=Cache(str(cache), limit)))
    server.reset()
    return file


def entries(cache):
    return [path for path in cache.glob("*/v1/**/*") if path.is_file()]


def size_of(cache):
    return sum(path.stat().st_size for path in entries(cache))


def read_at_random(file, r, count):
    for _ in range(count):
        start = r.randrange(len(DATA))
        stop = start + r.choice([1, 3000, 70_000, 900_000])
        assert read(file, start, stop) == DATA[start:stop]
        yield start, min(stop, len(DATA))


def documents(count):
    r = random.Random(0)
    return [{"id": n, "text": r.randbytes(500).hex()} for n in range(count)]


def test_a_later_epoch_reads_small_blocks_as_from_a_local_file_though_the_head_was_never_kept(server, cache, tmp_path):
    write(tmp_path / "served/a.jsonl", documents(10_000))
    load(f"{server.url}/a.jsonl")  # so the schema is known, and finding it leaves nothing in the cache
    dataset = load(f"{server.url}/a.jsonl", cache=cache)
    first = ids(dataset)
    with mock.patch.object(Cache, "read", autospec=True, side_effect=Cache.read) as cached_read:
        assert ids(dataset) == first
    assert max(stop - start for (_, _, start, stop, _), _ in cached_read.call_args_list) < 2 * MB


def test_no_byte_is_fetched_twice_and_none_that_was_not_asked_for(server, cache):
    asked = bytearray(len(DATA))
    for start, stop in read_at_random(opened(server, cache), random.Random(1), 150):
        asked[start:stop] = b"\1" * (stop - start)
    assert server.bytes_sent == asked.count(1) < size_of(cache) < 1.01 * server.bytes_sent


@pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.jsonl.zst"])
def test_what_a_first_epoch_fetched_serves_all_that_follows(tmp_path, server, cache, name):
    path = write(tmp_path / "served" / name, documents(4000), group=200 if name == "a.parquet" else None)
    dataset = load(f"{server.url}/{name}", cache=cache).shuffle(seed=0)
    assert sorted(ids(everything(dataset, 4))) == list(range(4000))
    assert server.bytes_sent <= 1.1 * path.stat().st_size
    again = load(f"{server.url}/{name}", cache=str(cache)).shuffle(seed=0)
    server.reset()
    again.set_epoch(1)
    given, states = stopped(again, 3, 1, 500)
    assert sorted(ids(given + everything(again.resume_from(states), 2))) == list(range(4000))
    assert 0 < len(list(again.make_splits("9,1")["validation"])) < 1000
    assert again.indexed()[1234] == list(again)[1234]
    assert server.bytes_sent <= 4  # a state hashes the first bytes, and no reading needs Parquet's magic number


def test_a_rank_fetches_only_its_own_and_workers_share_what_they_fetch(tmp_path, server, cache):
    path = write(tmp_path / "served/a.jsonl", documents(8000))
    features = datasets.Features(id=datasets.Value("int64"), text=datasets.Value("string"))
    own = load(f"{server.url}/a.jsonl", cache=cache, features=features).split_by_node(1, 4)
    first = sorted(sum(own.loader(50, num_workers=2, even=False, collate_fn=ids), []))
    assert server.bytes_sent < 1.1 * path.stat().st_size / 4 and ids(own) == first
    assert server.bytes_sent < 1.1 * path.stat().st_size / 4


def test_a_new_version_of_a_file_is_fetched(tmp_path, server, cache):
    assert read(opened(server, cache), 0, 100) == DATA[:100]
    (tmp_path / "served/a").write_bytes(DATA[::-1])
    assert read(opened(server, cache), 0, 100) == DATA[::-1][:100]


def test_a_file_without_a_version_is_not_kept(tmp_path, cache):
    (tmp_path / "a").write_bytes(DATA[:100])
    with serve_files(tmp_path, validators=dict) as server, pytest.warns(ReshardWarning, match="gives no version"):
        assert read(opened(server, cache), 0, 100) == DATA[:100]
    assert not entries(cache)


DAMAGE = {
    "a bit": lambda data, other: data[:90_000] + bytes([data[90_000] ^ 1]) + data[90_001:],
    "a checksum": lambda data, other: bytes(8) + data[8:],
    "cut short": lambda data, other: data[:-1],
    "emptied": lambda data, other: b"",
    "zeros": lambda data, other: bytes(len(data)),
    "another entry": lambda data, other: other,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_fetched_again(server, cache, kind):
    file = opened(server, cache)
    read(file, 0, 200_000), read(file, 200_000, 400_000)
    one, other = sorted(entries(cache))
    one.write_bytes(DAMAGE[kind](one.read_bytes(), other.read_bytes()))
    (one.parent / "notes.txt").write_text("stray")
    server.reset()
    assert read(file, 0, 400_000) == read(file, 0, 400_000) == DATA[:400_000] and server.bytes_sent == 200_000


def test_the_least_recently_used_go_first_and_other_files_stay(server, cache):
    file = opened(server, cache, limit=MB)
    cache.mkdir()
    (cache / "mine.txt").write_bytes(DATA)
    for number in [*range(9), 0, 9, 10]:
        read(file, 100_000 * number, 100_000 * (number + 1))
        assert size_of(cache) <= MB
    assert sorted(int(path.name.split("-")[0]) // 100_000 for path in entries(cache)) == [0, *range(3, 11)]
    assert (cache / "mine.txt").exists()


def test_the_limit_is_by_default_a_share_of_the_free_disk(server, cache):
    with mock.patch("shutil.disk_usage", lambda _: mock.Mock(free=4 * MB - size_of(cache))):
        sizes = [size_of(cache) for _ in read_at_random(opened(server, cache), random.Random(0), 60)]
    assert 1.5 * MB < max(sizes) <= 2 * MB


def test_a_full_disk_changes_no_byte_and_leaves_nothing_behind(server, cache):
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch("os.replace", side_effect=full), pytest.warns(ReshardWarning, match="No space left") as caught:
        list(read_at_random(opened(server, cache), random.Random(0), 5))
    assert len(caught) == 1 and not entries(cache)


def test_a_folder_that_cannot_be_made(server, tmp_path):
    with pytest.warns(ReshardWarning, match="can't be used"):
        assert read(opened(server, tmp_path / "served/a/cache"), 5, 9) == DATA[5:9]


def keep_reading(file, seed, done):
    for _ in read_at_random(file, random.Random(seed), 10**9):
        done.release()


@pytest.mark.parametrize("rounds", [2, pytest.param(25, marks=pytest.mark.release)])
def test_processes_that_evict_and_are_killed(server, cache, rounds):
    file, context, r = opened(server, cache, limit=4 * MB), multiprocessing.get_context("fork"), random.Random(0)
    for _ in range(rounds):
        done = context.Semaphore(0)
        readers = [context.Process(target=keep_reading, args=(file, r.random(), done)) for _ in range(4)]
        for reader in readers:
            reader.start()
        assert all(done.acquire(timeout=60) for _ in range(100))
        for reader in readers:
            time.sleep(r.random() / 100)
            reader.kill()
        assert [reader.join() or reader.exitcode for reader in readers] == [-9] * 4  # none had met a wrong byte
        assert sum(path.stat().st_size for path in entries(cache) if path.suffix != ".tmp") <= 4 * MB
    list(read_at_random(file, r, 100))
    assert size_of(cache) <= 4 * MB and not list(cache.rglob("*.tmp"))


def test_it_is_private_and_holds_no_credential(tmp_path, cache):
    data, before = write(tmp_path / "a.parquet", documents(50)).read_bytes(), os.umask(0)
    try:
        with serve_hub() as hub, serve_s3() as s3, serve_gcs() as gcs, serve_files(tmp_path) as web:
            hub.add("org/name", {"a.parquet": data}, private=True)
            signed = f"{web.url}/a.parquet?X-Amz-Signature=topsecret".replace("//", "//me:topsecret@")
            loaded = [hf_reshard.load_dataset("org/name", split="train", streaming=True, cache=cache)]
            loaded += [datasets.load_dataset("reshard", data_files=signed, split="train", streaming=True, cache=cache)]
            for one in s3, gcs:
                loaded += [load(one.upload("a.parquet", data), storage_options=one.storage_options, cache=cache)]
            assert [ids(dataset) for dataset in loaded] == [list(range(50))] * 4
        assert [ids(dataset) for dataset in loaded] == [list(range(50))] * 4  # with the servers gone
    finally:
        os.umask(before)
    for path in [cache, *cache.rglob("*")]:
        content = bytes(path.relative_to(cache)) + (path.read_bytes() if path.is_file() else b"")
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
        assert not any(secret.encode() in content for secret in ("topsecret", SECRET, hub.token))


def test_a_card_has_no_say_in_where_things_are_kept(tmp_path, cache):
    card = f"---\nconfigs:\n- {{config_name: default, data_files: a.jsonl, cache: {cache}, index_dir: {cache}}}\n---\n"
    with serve_hub() as hub:
        hub.add("org/name", {"README.md": card.encode(), "a.jsonl": b'{"id": 1}\n'})
        assert list(hf_reshard.load_dataset("org/name", split="train", streaming=True)) == [{"id": 1}]
    assert not cache.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cache": True}, "must be a folder"),
        ({"cache": "s3://bucket/cache"}, "must be a folder on this machine"),
        ({"cache_size": "1GB"}, "give that too"),
        ({"cache": "kept", "cache_size": "much"}, "cache_size"),
    ],
)
def test_bad_options(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        load(write(tmp_path / "a.jsonl", documents(1)), **options)
