"""The promises, through the real clients, against servers on loopback."""

import gzip
import itertools
import random
import subprocess
import sys

import datasets
import pytest
import zstandard
from torch.utils.data import DataLoader

import hf_reshard
from hf_reshard.cli import main
from hf_reshard.storage import index
from tests.helpers import consume, everything, ids, load, metered, numbered, stopped, write
from tests.servers.gcs import serve_gcs
from tests.servers.http import serve_files
from tests.servers.hub import serve_hub
from tests.servers.s3 import serve_s3

ROWS = 20_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """About 40 MB in each format."""
    root, r = tmp_path_factory.mktemp("remote"), random.Random(0)
    rows = [{"id": i, "text": r.randbytes(1000).hex()} for i in range(ROWS)]
    text = write(root / "a.jsonl", rows).read_bytes()
    write(root / "a.parquet", rows, 50)
    (root / "a.jsonl.gz").write_bytes(gzip.compress(text, 1))
    (root / "a.jsonl.zst").write_bytes(
        b"".join(zstandard.compress(text[at : at + 10**6], 1) for at in range(0, len(text), 10**6))
    )
    return root


def each_rank(server, url, **options):
    """Every rank's rows and requests, each starting as a new process would, with only the index on disk."""
    load(url, **options)
    server.reset()
    found, requests = [], []
    for rank in range(8):
        index.forget()
        found.append(ids(load(url, **options).split_by_node(rank, 8)))
        requests.append(len(server.log) - sum(requests))
    assert sum(found, []) == list(range(ROWS)) and min(map(len, found)) > ROWS / 10
    return max(requests)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.release
def test_few_large_requests(folder, name):
    size = (folder / name).stat().st_size
    with serve_files(folder) as server:
        assert each_rank(server, f"{server.url}/{name}") <= 10 and server.bytes_sent <= 1.15 * size
    with serve_s3() as server:
        url = server.upload(name, (folder / name).read_bytes())
        assert each_rank(server, url, storage_options=server.storage_options) <= 10 and server.bytes_sent <= 1.15 * size


@pytest.mark.parametrize(("name", "most"), [("a.jsonl.gz", 1.5), ("a.jsonl.zst", 1.3)])
@pytest.mark.release
def test_one_compressed_file_feeds_all_ranks(folder, name, most):
    with serve_files(folder) as server:
        url = f"{server.url}/{name}"
        before = [next(iter(load(url).split_by_node(rank, 8)))["id"] for rank in range(0, 8, 3)]
        assert main(["index", url, "--num-proc", "1"]) == 0
        each_rank(server, url)
        assert server.bytes_sent <= most * (folder / name).stat().st_size
        assert [next(iter(load(url).split_by_node(rank, 8)))["id"] for rank in range(0, 8, 3)] == before
    main(["index", str(folder / name), "--num-proc", "1"])
    state = consume(load(folder / name), limit=ROWS * 9 // 10)[1]
    with metered() as meter:
        assert ids(consume(load(folder / name), state=state)[0]) == list(range(ROWS * 9 // 10, ROWS))
    assert meter.bytes < 0.25 * (folder / name).stat().st_size


def test_one_request_in_five_fails(tmp_path):
    names = ["a.jsonl", "b.parquet", "c.csv", "d.jsonl.gz"]
    for number, name in enumerate(names):
        write(tmp_path / name, numbered(3000, 3000 * number), 500)
    with serve_files(tmp_path, faults=0.2) as server:
        dataset = load([f"{server.url}/{name}" for name in names], storage_options={"timeout": 0.3})
        assert ids(everything(dataset, 5)) == list(range(12_000))


@pytest.mark.parametrize("serve", [serve_s3, serve_gcs])
@pytest.mark.release
def test_buckets_in_workers_with_samples_and_a_shared_index(tmp_path, serve):
    with serve() as server:
        for number in range(6):
            name = f"{number}.{'parquet' if number % 2 else 'jsonl'}"
            server.upload(f"data/{name}", write(tmp_path / name, numbered(2000, 2000 * number, 200), 100).read_bytes())
        options = {"storage_options": server.storage_options, "index_dir": f"{server.root}/index"}
        dataset = load(f"{server.root}/data/*", **options)
        for context in ("fork", "spawn"):
            loader = DataLoader(dataset, batch_size=500, num_workers=2, multiprocessing_context=context)
            assert sorted(i for batch in loader for i in batch["id"].tolist()) == list(range(12_000))
        for max_bytes in ("400KB", None):
            assert list(dataset.sample(20, max_bytes=max_bytes)) == list(
                load(tmp_path / "*").sample(20, max_bytes=max_bytes)
            )
        index.forget()
        with metered() as meter:
            assert load(f"{server.root}/data/*", **options).features == dataset.features
        assert meter.bytes == 0


CARD = """---
configs:
- config_name: small
  data_files:
  - {split: train, path: small/train-*}
  - {split: test, path: small/test.jsonl}
- config_name: large
  data_dir: large
---
"""


def test_a_hub_repository_by_config_and_pinned(tmp_path):
    def data(name, count, start=0):
        return write(tmp_path / name, numbered(count, start)).read_bytes()

    with serve_hub() as hub:
        files = {"small/train-0.parquet": data("a.parquet", 50), "small/test.jsonl": data("b.jsonl", 2, 50)}
        hub.add("org/name", {"README.md": CARD.encode(), "large/part.jsonl": data("c.jsonl", 7, 100), **files})
        small = hf_reshard.load_dataset("org/name", "small", streaming=True)
        hub.add("org/name", {"small/test.jsonl": data("b.jsonl", 3, 60)})
        assert {name: ids(everything(d, 2)) for name, d in small.items()} == {
            "train": list(range(50)),
            "test": [50, 51],
        }
        assert hf_reshard.load_dataset("org/name", "small", split="test")["id"][:] == [60, 61, 62]
        assert ids(hf_reshard.load_dataset("org/name", "large", split="train", streaming=True)) == list(range(100, 107))
        for arguments, error, cause in [
            (("org/name",), ValueError, "several configs"),
            (("org/name", "medium"), ValueError, "no config 'medium'"),
            (("org/none",), FileNotFoundError, "no such repository"),
        ]:
            with pytest.raises(error, match=cause):
                hf_reshard.load_dataset(*arguments, streaming=True)


def test_many_files_under_a_low_limit_on_open_files(tmp_path):
    for number in range(300):
        (tmp_path / f"{number}.jsonl").write_text(f'{{"id": {number}}}\n')
    script = (
        "import resource, sys, hf_reshard; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64));"
        "d = hf_reshard.load_dataset('json', data_files=sys.argv[1], split='train', streaming=True);"
        "many = [d.take(n) for n in range(200)];"
        "print(len(list(d.shuffle(buffer_size=10_000))), len(list(d.sample(per_file=1))))"
    )
    done = subprocess.run([sys.executable, "-c", script, f"{tmp_path}/*"], capture_output=True, text=True)
    assert done.stdout.split() == ["300", "300"], done.stderr


@pytest.mark.release
def test_a_lone_consumers_thousand_places_hold_two_pools_of_remote_bytes(tmp_path):
    write(tmp_path / "a.jsonl", [{"text": f"{n:03000}"} for n in range(10_000)])
    for number in range(70):
        (tmp_path / f"{number}.jsonl").hardlink_to(tmp_path / "a.jsonl")
    features = datasets.Features(text=datasets.Value("string"))
    with serve_files(tmp_path) as server:
        dataset = load([f"{server.url}/{n}.jsonl" for n in range(70)], features=features).shuffle(seed=0)
        for given, _ in enumerate(itertools.islice(dataset, 110_000)):
            if given % 5000 == 0:
                assert server.bytes_sent - given * 3013 < 160e6


@pytest.fixture(params=[True, False], ids=["sizes stated", "streamed"])
def single_frames(tmp_path, request):
    """A server, and 8 sources of 8 zstd files of 3 MB."""
    r = random.Random(0)
    lines = b"".join(b'{"id": %d, "text": "%b"}\n' % (n, r.randbytes(500).hex().encode()) for n in range(6000))
    (tmp_path / "a").write_bytes(zstandard.ZstdCompressor(write_content_size=request.param).compress(lines))
    for number in range(64):
        (tmp_path / f"{number}.jsonl.zst").hardlink_to(tmp_path / "a")
    with serve_files(tmp_path) as server:
        yield server, {str(s): [f"{server.url}/{8 * s + n}.jsonl.zst" for n in range(8)] for s in range(8)}


def test_planning_a_shuffled_blend_of_single_frames_reads_only_the_files_heads(single_frames):
    server, sources = single_frames
    features = datasets.Features(id=datasets.Value("int64"))
    mix = hf_reshard.blend(
        {name: {"data_files": urls, "features": features} for name, urls in sources.items()}, [1] * 8, seed=0
    )
    first, cold = next(iter(mix)), server.bytes_sent
    server.reset()
    assert next(iter(mix)) == first and cold - server.bytes_sent < 64 * 400_000


@pytest.mark.filterwarnings("ignore:.*to start in the middle")
@pytest.mark.release
def test_explain_says_what_a_resume_and_a_small_split_of_single_frames_fetch(single_frames):
    server, sources = single_frames
    dataset = load(sources["0"] + sources["1"]).shuffle(seed=0, buffer_size=2000)
    [note] = dataset.explain().compressed
    state = stopped(dataset, 1, 1, 48_000)[1]
    server.reset()
    next(iter(dataset.resume_from(state)))
    usual = float(note.split()[-8]) * 1e6
    assert "about 16 open" in note and "at most twice" in note and 0.8 * usual < server.bytes_sent < 2 * usual

    held_out = load(sources["2"]).make_splits("999,1")["validation"]
    report = held_out.explain()
    server.reset()
    assert list(held_out) and report.bytes_read == pytest.approx(server.bytes_sent, rel=0.1)
    assert "however small the split is" in str(report)


@pytest.mark.parametrize(("suffix", "advises_an_index"), [("gz", True), ("zst", False)])
def test_one_warning_for_a_folder_advises_only_what_can_help(tmp_path, monkeypatch, suffix, advises_an_index):
    monkeypatch.setattr("hf_reshard.storage.compression._COSTLY_SKIP", 1000)
    rows = [{"text": random.Random(n).randbytes(500).hex()} for n in range(400)]
    dataset = load([write(tmp_path / f"{n}.jsonl.{suffix}", rows) for n in range(6)])
    with pytest.warns(hf_reshard.ReshardWarning, match="to start in the middle") as caught:
        list(dataset.make_splits("99,1")["validation"])
    assert ["hf-reshard index" in str(one.message) for one in caught] == [advises_an_index]
