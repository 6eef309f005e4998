"""What a stopped export leaves behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import datasets
import pytest

import hf_reshard
from hf_reshard import DataError, ReshardWarning
from hf_reshard.export.location import Location
from tests.helpers import load, numbered
from tests.servers.gcs import serve_gcs
from tests.servers.s3 import serve_s3


def stopped(monkeypatch, step, export):
    """Run `export` until its second call of this method of a Location."""
    real, calls = getattr(Location, step), []

    def second_stops(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, step, second_stops)
        export()


@pytest.mark.parametrize("format", ["parquet", "jsonl", "mds"])
@pytest.mark.parametrize("step", ["take", "move_to"])
def test_it_does_not_load_and_says_how_to_finish_it(corpus, tmp_path, monkeypatch, format, step):
    out = tmp_path / "out"
    stopped(monkeypatch, step, lambda: corpus.export(out, format=format, shard_size="12kB"))
    loads = [lambda: load(out), lambda: load(out / "*"), lambda: hf_reshard.load_dataset(str(out), streaming=True)]
    loads += [lambda: datasets.load_dataset("reshard", data_dir=str(out), streaming=True)]
    if visible := sorted(out.glob("[!.]*")):
        loads += [lambda: load(visible), lambda: load(tmp_path / "o*" / "*")]
    for attempt in loads:
        with pytest.raises(DataError, match="isn't finished.*resume=True"):
            attempt()
    corpus.export(out, format=format, shard_size="12kB", resume=True)
    assert list(load(out)) == numbered(3000)


def test_nor_in_a_bucket(corpus, monkeypatch):
    with serve_s3() as s3:
        url, options = f"{s3.root}/out", {"storage_options": s3.storage_options}
        stopped(monkeypatch, "move_to", lambda: corpus.export(url, shard_size="12kB", **options))
        for pattern in (url, f"{url}/part-*"):
            with pytest.raises(DataError, match="isn't finished"):
                load(pattern, **options)


def test_the_export_before_loads_until_its_files_are_replaced(corpus, tmp_path, monkeypatch):
    corpus.export(tmp_path / "out", shard_size="12kB")
    stopped(monkeypatch, "take", lambda: corpus.export(tmp_path / "out", shard_size="12kB"))
    with pytest.warns(ReshardWarning, match="files of the export before"):
        assert list(load(tmp_path / "out")) == numbered(3000)


@pytest.mark.parametrize("serve", [serve_s3, serve_gcs])
def test_a_mistyped_bucket_is_not_made(corpus, serve):
    with serve() as server, pytest.raises(FileNotFoundError, match="no such bucket"):
        corpus.export(f"{server.root}-mistyped/out", storage_options=server.storage_options)
    writes = [request.path for request in server.log if request.method in ("PUT", "POST")]
    assert not any(path.endswith(("-mistyped", "/storage/v1/b")) for path in writes)


STUCK = """
import os, sys, time
from tests.helpers import load

def stuck(row):
    open(f"{sys.argv[1]}/{os.getpid()}.pid", "w").close()
    time.sleep(100)

load(sys.argv[1] + "/in/*").map(stuck).export(sys.argv[1] + "/out", shard_size="12kB", num_proc=2)
"""


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_workers_end_with_a_killed_parent(corpus, tmp_path):
    root = Path(hf_reshard.__file__).parent.parent
    with subprocess.Popen([sys.executable, "-c", STUCK, str(tmp_path)], cwd=root, start_new_session=True) as parent:
        try:
            assert soon(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
            workers = [path.stem for path in tmp_path.glob("*.pid")]
            assert all(map(is_running, workers))
            parent.kill()
            assert soon(lambda: not any(map(is_running, workers)))
        finally:
            os.killpg(parent.pid, signal.SIGKILL)
