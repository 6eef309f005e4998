"""An export goes on, or is written again, only with the rows that it had."""

import importlib
import itertools
import os
import threading

import pytest
from datasets import Features, Value

from hf_reshard import DataError, StateError
from tests.helpers import ids, load, numbered, write


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.jsonl", numbered(100))


def replacing(word):
    return lambda row: {"text": row["text"].replace(word, "*")}


def test_a_resume_names_the_function_that_changed(path, tmp_path):
    out = tmp_path / "out"
    first = load(path).map(replacing("row")).export(out)
    written = os.stat(first.files[0]).st_mtime_ns
    assert os.stat(load(path).map(replacing("row")).export(out, resume=True).files[0]).st_mtime_ns == written
    for other in (replacing("x"), lambda row: {"text": ""}):
        with pytest.raises(StateError, match=r"function of map\(<lambda>\).*overwrite=True"):
            load(path).map(other).export(out, resume=True)
    again = load(path).map(replacing("x")).export(out, resume=True, overwrite=True)
    assert not any("x" in row["text"] for row in load(again.files))


def test_a_resume_sees_an_edit_to_an_imported_function(path, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "cleaning.py").write_text("def keep(row):\n    return row['id'] < 50\n")
    module = importlib.import_module("cleaning")
    load(path).filter(module.keep).export(tmp_path / "out")
    (tmp_path / "cleaning.py").write_text("def keep(row):\n    return row['id'] < 5\n")
    with pytest.raises(StateError, match=r"filter\(keep\)"):
        load(path).filter(importlib.reload(module).keep).export(tmp_path / "out", resume=True)


def test_a_function_that_cannot_be_pickled_is_still_exported_and_resumed(path, tmp_path):
    rows, lock = (row for row in ()), threading.Lock()
    dataset = load(path).filter(lambda row: bool(rows and lock))
    assert dataset.export(tmp_path / "out").num_rows == dataset.export(tmp_path / "out", resume=True).num_rows == 100


def test_a_resume_names_the_input_that_was_edited(path, tmp_path):
    other = write(tmp_path / "b.jsonl", numbered(5))
    load([other, path]).export(tmp_path / "out")
    path.write_bytes(path.read_bytes().replace(b"row", b"ROW"))
    with pytest.raises(StateError, match="input file a.jsonl"):
        load([other, path]).export(tmp_path / "out", resume=True)
    assert list(load(load([other, path]).export(tmp_path / "out").files))[-1]["text"].startswith("ROW")


def test_a_resume_sees_other_stated_types(path, tmp_path):
    load(path).cast_column("id", Value("int32")).export(tmp_path / "out")
    with pytest.raises(StateError, match="features"):
        load(path).cast_column("id", Value("string")).export(tmp_path / "out", resume=True)


def test_overwrite_replaces_another_export_and_nothing_else(path, tmp_path):
    out = tmp_path / "out"
    load(path).export(out, format="jsonl")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        load(path).take(3).export(out)
    assert load(path).take(3).export(out, overwrite=True).num_rows == 3 and ids(load(out)) == [0, 1, 2]
    (out / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="notes.txt"):
        load(path).export(out, overwrite=True)


def late_type(row):
    return {"score": 0.5 if row["id"] == 7990 else 1}


@pytest.mark.parametrize("late", [late_type, lambda row: {"meta": "text" if row["id"] == 900 else {"a": 1}}])
def test_a_part_that_is_written_again_must_have_the_same_rows(tmp_path, late):
    dataset, seen, counter = load(write(tmp_path / "a.jsonl", numbered(8000))), set(), itertools.count()

    def is_new(row):
        return row["id"] not in seen and not seen.add(row["id"])

    stateful = [dataset.filter(is_new), dataset.map(lambda row: {"serial": next(counter)})]
    for number, chain in enumerate(stateful):
        with pytest.raises(DataError, match="read a part again.*keeps state"):
            chain.map(late).export(tmp_path / f"out{number}", shard_size="1MB" if late is late_type else "1GB")
    assert dataset.map(late).export(tmp_path / "plain", shard_size="1MB").num_rows == 8000


def test_stated_types_let_a_function_keep_state(tmp_path):
    seen, features = set(), Features({"id": Value("int64"), "text": Value("string"), "score": Value("float64")})
    dataset = load(write(tmp_path / "a.jsonl", numbered(8000) * 2))
    distinct = dataset.filter(lambda row: row["id"] not in seen and not seen.add(row["id"]))
    assert distinct.map(late_type, features=features).export(tmp_path / "out", shard_size="1MB").num_rows == 8000
