import multiprocessing
import os
import time
from dataclasses import replace

import pytest

from hf_reshard.errors import ReshardWarning
from hf_reshard.storage import index as index_module
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index, forget

FILE = File("https://me:secret@host/a?part=1&X-Amz-Signature=secret", 10, "v1", "a")
FORK = multiprocessing.get_context("fork")


def entries(tmp_path):
    return [path for path in (tmp_path / "index").rglob("*") if path.is_file()]


def test_a_value_belongs_to_one_version_of_one_file(index, tmp_path):
    index.put(FILE, "rows", [2**70, "é\ud800"])
    forget()
    assert index.get(replace(FILE, url="https://host/a?part=1&X-Amz-Signature=new"), "rows") == [2**70, "é\ud800"]
    others = [replace(FILE, size=11), replace(FILE, version="v2"), replace(FILE, url="https://host/a?part=2")]
    assert [index.get(other, "rows") for other in others] + [index.get(FILE, "schema")] == [None] * 4
    (entry,) = entries(tmp_path)
    assert b"secret" not in entry.read_bytes() + bytes(entry.relative_to(tmp_path))


def test_facts_about_a_hub_file_outlive_other_commits(index):
    old, new = (File(f"hf://datasets/o/n@{letter * 40}/a", 1, "blob", "a") for letter in "ab")
    index.put(old, "rows", 3)
    assert index.get(new, "rows") == 3


def test_a_file_without_a_version_is_not_stored(index, tmp_path):
    index.put(replace(FILE, version=""), "rows", 3)
    assert index.get(replace(FILE, version=""), "rows") == 3
    assert not entries(tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:-1] + b"9", lambda b: b"", lambda b: b.replace(b"index 1", b"index 2")]
)
def test_a_damaged_entry_is_a_miss(index, tmp_path, damage):
    index.put(FILE, "rows", 123)
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    forget()
    assert index.once(FILE, "rows", lambda: 456) == 456


def test_an_unwritable_index_warns_once_and_serves_from_memory(tmp_path):
    (tmp_path / "file").touch()
    index = Index(str(tmp_path / "file/index"))
    with pytest.warns(ReshardWarning, match="index_dir") as caught:
        assert [index.once(FILE, kind, lambda: (1, 2)) for kind in "ab"] == [[1, 2]] * 2
    assert len(caught) == 1
    assert index.get(FILE, "a") == [1, 2]


def test_memory_is_bounded(index, monkeypatch):
    monkeypatch.setattr(index_module, "_MEMORY_BYTES", 25_000)
    file = replace(FILE, version="")
    for kind in "abc":
        index.put_bytes(file, kind, bytes(10_000))
    assert [index.get_bytes(file, kind) is not None for kind in "abc"] == [False, True, True]


def test_one_process_computes_for_all(index, tmp_path):
    def compute():
        (tmp_path / f"computed-{os.getpid()}").touch()
        time.sleep(0.2)
        return 7

    workers = [FORK.Process(target=lambda: os._exit(index.once(FILE, "rows", compute))) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(10)
    assert [worker.exitcode for worker in workers] == [7] * 4
    assert len(list(tmp_path.glob("computed-*"))) == len(entries(tmp_path)) == 1


def test_a_lock_nests_and_is_not_kept_by_a_worker_forked_under_it(index):
    with index.lock(FILE, "rows"):
        worker = FORK.Process(target=lambda: os._exit(index.once(FILE, "rows", lambda: 1)), daemon=True)
        worker.start()
        assert index.once(FILE, "rows", lambda: 7) == 7
    worker.join(5)
    assert worker.exitcode == 7
