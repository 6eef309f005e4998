import gzip
import json
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import datasets
import pyarrow.parquet as pq
import pytest

import hf_reshard
from hf_reshard.errors import ReshardWarning, StateError
from hf_reshard.export import folder, location, parts
from tests.export.chains import drift, parquet_rows, visible, widened
from tests.helpers import consume, ids, load, numbered, write
from tests.servers.gcs import serve_gcs
from tests.servers.s3 import SECRET, serve_s3

pytestmark = pytest.mark.filterwarnings("ignore:the blend ended")

CHAINS = {
    "plain": lambda ds: ds,
    "filter.take": lambda ds: ds.filter(lambda row: row["id"] % 3).take(1500),
    "skip.take": lambda ds: ds.skip(700).take(1500),
    "emptied parts": lambda ds: ds.filter(lambda row: row["id"] > 2800),
    "shuffle": lambda ds: ds.shuffle(seed=1, buffer_size=100),
    "batch": lambda ds: ds.batch(7),
    "indices": lambda ds: ds.map(lambda row, i: {"at": i}, with_indices=True),
    "rank": lambda ds: ds.split_by_node(1, 3),
    "in memory": lambda ds: hf_reshard.ShardedDataset.from_list(list(ds)),
    "mock": lambda ds: hf_reshard.mock_dataset(300, seq_len=32, vocab_size=50_000),
    "resumed": lambda ds: ds.resume_from([consume(ds, limit=1234)[1]]),
    "sample": lambda ds: ds.sample(200),
    "blend": lambda ds: hf_reshard.blend([ds.take(500), ds.skip(500)], [1, 3], seed=0),
}


@pytest.mark.parametrize("name", CHAINS)
def test_rows_and_order_are_the_chains_whoever_writes(corpus, tmp_path, name):
    chain = CHAINS[name](corpus)
    expected = list(chain)
    with ThreadPoolExecutor(2) as threads:
        for number, workers in enumerate([{}, {"num_proc": 2}, {"executor": threads}]):
            result = chain.export(tmp_path / str(number), shard_size="12kB", **workers)
            assert parquet_rows(result.path) == expected
            assert result.num_rows == len(expected)


def test_cuts_that_change_rows_depend_on_the_data_alone(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "JOINED_PART_BYTES", 40_000)
    serial, parallel = (parquet_rows(corpus.batch(7).export(tmp_path / str(n), num_proc=n).path) for n in (1, 2))
    assert serial == parallel != list(corpus.batch(7))
    assert [number for row in serial for number in row["id"]] == list(range(3000))


def test_small_data_is_one_file_and_large_data_fills_its_files(corpus, tmp_path):
    assert visible(corpus.export(tmp_path / "a", num_proc=2).path) == ["part-00000-of-00001.parquet"]
    files = corpus.export(tmp_path / "b", format="jsonl", shard_size="20kB").files
    assert files == sorted(files) and len(files) > 4
    assert all(14_000 < os.path.getsize(file) < 22_000 for file in files[:-1])


@pytest.mark.parametrize("options", [{}, {"shard_size": "12kB"}, {"shard_size": "12kB", "num_proc": 2}])
def test_late_drift_widens_every_file(corpus, tmp_path, options):
    result = corpus.map(drift).export(tmp_path / "out", **options)
    assert all(pq.read_schema(file).equals(result.features.arrow_schema) for file in result.files)
    stock = datasets.load_dataset(str(tmp_path / "out"), split="train", streaming=True)
    assert list(stock) == list(load(f"{tmp_path}/out/*")) == widened(numbered(3000))


@pytest.mark.parametrize("format", ["parquet", "jsonl", "mds"])
@pytest.mark.parametrize("shard_size", ["12kB", "1GB"])
def test_values_that_end_up_as_json_stay_as_written(corpus, tmp_path, format, shard_size):
    def value(row):
        return {"v": {2997: "42", 2998: 2**70, 2999: 0.1 + 0.2}.get(row["id"], {f"k{row['id'] % 2}": 1})}

    chain = corpus.map(value)
    chain.export(tmp_path / "out", format=format, shard_size=shard_size)
    assert list(load(f"{tmp_path}/out/*")) == list(chain)


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_jsonl(corpus, tmp_path, compression):
    [file] = corpus.export(tmp_path / "out", format="jsonl", compression=compression).files
    assert list(datasets.load_dataset("json", data_files=file, split="train", streaming=True)) == numbered(3000)


def test_zstd_has_many_frames(corpus, tmp_path):
    wide = corpus.map(lambda row: {"text": row["text"] * 200})
    [file] = wide.export(tmp_path / "out", format="jsonl", compression="zstd").files
    with open(file, "rb") as stored:
        assert stored.read().count(b"\x28\xb5\x2f\xfd") > 3
    assert list(load(file)) == list(wide)


def test_no_rows_still_give_the_schema(corpus, tmp_path):
    nothing = corpus.filter(lambda row: False)
    [file] = nothing.export(tmp_path / "a").files
    assert pq.read_table(file).to_pydict() == {"id": [], "text": []}
    [file] = nothing.export(tmp_path / "b", format="jsonl", compression="gzip").files
    with gzip.open(file) as stored:
        assert stored.read() == b""


def test_splits_get_a_folder_each_and_one_schema(corpus, tmp_path):
    results = corpus.make_splits({"train": 2, "test": 1}, by="rows").map(drift).export(tmp_path / "out")
    assert results["train"].features == results["test"].features
    assert parquet_rows(tmp_path / "out/train") + parquet_rows(tmp_path / "out/test") == widened(numbered(3000))


def test_bad_rows_in_other_processes_are_reported(tmp_path):
    path = write(tmp_path / "in.jsonl", numbered(1000))
    path.write_bytes(b"{oops\n" + path.read_bytes() + b"{oops\n")
    with pytest.warns(ReshardWarning, match="skipped 2 bad rows"):
        load(path, on_bad_rows="skip").export(tmp_path / "out", shard_size="10kB", num_proc=2)


@pytest.mark.parametrize("serve", [serve_s3, serve_gcs])
def test_buckets(corpus, serve):
    with serve() as server:
        url, options = f"{server.root}/out", {"storage_options": server.storage_options}
        result = corpus.export(url, format="mds", compression="zstd", shard_size="50kB", **options)
        assert list(load(url, **options)) == numbered(3000)
        target = location.Location.of(url, server.storage_options)
        assert len(target.sizes()) == len(result.files) + 1
        assert SECRET not in json.dumps((target / folder.MANIFEST).read_json())


def test_refusals_touch_nothing(corpus, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "in")
    for own in ("in", "link", "."):
        with pytest.raises(FileExistsError, match="own input"):
            corpus.export(tmp_path / own)
    notes = write(tmp_path / "theirs" / "part-00000-of-00001.parquet", numbered(1))
    with pytest.raises(FileExistsError, match="no export wrote"):
        corpus.export(notes.parent, resume=True)
    with pytest.raises(FileExistsError, match="is a file"):
        corpus.export(notes)
    assert os.listdir(notes.parent) == [notes.name] and parquet_rows(notes.parent) == numbered(1)
    corpus.export(tmp_path / "out")
    with pytest.raises(FileExistsError, match="differs in steps"):
        corpus.take(5).export(tmp_path / "out")
    with pytest.raises(StateError, match="differs in format"):
        corpus.export(tmp_path / "out", format="jsonl", resume=True)
    assert parquet_rows(tmp_path / "out") == numbered(3000)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"format": "xml"}, "choose from"),
        ({"format": "mds", "compression": "gzip"}, "'zstd'"),
        ({"shard_size": "big"}, "not a size"),
        ({"num_proc": 0}, "num_proc"),
        ({"format": "megatron"}, "pack"),
    ],
)
def test_bad_arguments(corpus, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        corpus.export(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_tables_of_one_length_are_different_exports(tmp_path):
    hf_reshard.ShardedDataset.from_list(numbered(3)).export(tmp_path / "out")
    with pytest.raises(StateError, match="another export"):
        hf_reshard.ShardedDataset.from_list(numbered(3, 5)).export(tmp_path / "out", resume=True)


def test_endless_data_is_refused(corpus, tmp_path):
    with pytest.raises(ValueError, match="without end"):
        corpus.repeat(None).export(tmp_path / "out")


def test_running_again_replaces_its_own_files(corpus, tmp_path):
    corpus.filter(lambda row: True).export(tmp_path / "out", shard_size="12kB")
    corpus.filter(lambda row: row["id"] < 10).export(tmp_path / "out", shard_size="12kB")
    assert parquet_rows(tmp_path / "out") == numbered(10)


@pytest.mark.parametrize("manifest, message", [('{"hf_reshard_export": 3}', "upgrade"), ("{", "damaged")])
def test_unreadable_manifests(corpus, tmp_path, manifest, message):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / folder.MANIFEST).write_text(manifest)
    with pytest.raises(StateError, match=message):
        corpus.export(tmp_path / "out", resume=True)


@pytest.mark.parametrize("format", ["parquet", "jsonl", "mds"])
def test_a_full_disk_leaves_nothing_that_looks_finished(corpus, tmp_path, format):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            corpus.export(tmp_path / "out", format=format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert visible(tmp_path / "out") == os.listdir(tmp_path / "out" / folder.STAGING) == []
    corpus.export(tmp_path / "out", format=format, resume=True)
    assert list(load(tmp_path / "out")) == numbered(3000)


KILLED = """
import os, signal, sys
from tests.helpers import load

def die(row):
    print(row["id"])
    if row["id"] == 2500 and len(sys.argv) > 2:
        os.kill(os.getpid(), signal.SIGKILL)

load(sys.argv[1] + "/in/*").map(die).export(sys.argv[1] + "/out", shard_size="12kB", resume=True)
"""


@pytest.mark.release
def test_a_killed_export_goes_on_where_it_stopped(corpus, tmp_path):
    def run(*arguments):
        root = os.path.dirname(os.path.dirname(hf_reshard.__file__))
        return subprocess.run([sys.executable, "-c", KILLED, str(tmp_path), *arguments], cwd=root, capture_output=True)

    assert run("die").returncode == -signal.SIGKILL and visible(tmp_path / "out") == []
    assert 1000 < int(run().stdout.split()[0]) <= 2500 and not (tmp_path / "out" / folder.STAGING).exists()
    assert parquet_rows(tmp_path / "out") == numbered(3000)
    assert (finished := run()).returncode == 0 and not finished.stdout


@pytest.mark.parametrize("name, step", [*((name, "take") for name in CHAINS), ("plain", "move_to")])
def test_resuming_from_a_failure_while_writing_or_naming(corpus, tmp_path, monkeypatch, name, step):
    chain, real, calls = CHAINS[name](corpus), getattr(location.Location, step), []

    def fail_once(*args):
        calls.append(args)
        if len(calls) == 2:
            raise KeyboardInterrupt
        real(*args)

    monkeypatch.setattr(location.Location, step, fail_once)
    with pytest.raises(KeyboardInterrupt):
        chain.export(tmp_path / "out", format="jsonl", shard_size="4kB")
    chain.export(tmp_path / "out", format="jsonl", shard_size="4kB", resume=True)
    assert list(load(tmp_path / "out")) == list(chain)


@pytest.mark.release
def test_a_dask_worker_killed_midway(corpus, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs dask[distributed]")
    marker, driver = str(tmp_path / "killed"), os.getpid()

    def die_once(row):
        if row["id"] == 1700 and os.getpid() != driver and not os.path.exists(marker):
            open(marker, "w").close()
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        return {"late": "x"} if row["id"] == 2999 else {}

    chain = corpus.map(die_once)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        chain.export(tmp_path / "cluster", shard_size="12kB", executor=client.get_executor())
    assert os.path.exists(marker)
    rows = parquet_rows(tmp_path / "cluster")
    assert rows == parquet_rows(chain.export(tmp_path / "serial").path) and ids(rows) == list(range(3000))
