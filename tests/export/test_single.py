import csv
import gzip
import io
import json
import os
import sqlite3

import pyarrow.parquet as pq
import pytest

from hf_reshard.errors import ReshardWarning
from hf_reshard.export import task
from tests.export.chains import drift, widened
from tests.helpers import load, numbered, write

AWKWARD = [
    {"n": 2**60 + 1, "j": "42", "s": {"k": 2**60 + 1}},
    {"n": None, "j": [0.1 + 0.2, 2**70], "s": {"k": None}},
]


@pytest.fixture
def awkward(tmp_path):
    return load(write(tmp_path / "awkward.jsonl", AWKWARD))


def test_one_file_holds_drifting_rows(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "GROUP_BYTES", 10_000)
    chain, expected, out = corpus.map(drift), widened(numbered(3000)), tmp_path / "out"
    assert chain.to_parquet(out / "a.parquet") == (out / "a.parquet").stat().st_size
    assert pq.read_table(out / "a.parquet").to_pylist() == expected
    chain.to_json(out / "a.jsonl.gz")
    assert list(map(json.loads, gzip.decompress((out / "a.jsonl.gz").read_bytes()).splitlines())) == expected
    chain.to_csv(buffer := io.BytesIO(), sep=";")
    rows = list(csv.DictReader(io.StringIO(buffer.getvalue().decode()), delimiter=";"))
    assert [json.loads(row["meta"]) for row in rows] == [row["meta"] for row in expected]
    assert float(rows[-1]["extra"]) == 0.1 + 0.2 and sorted(os.listdir(out)) == ["a.jsonl.gz", "a.parquet"]


def test_a_failure_keeps_the_old_file_and_input_is_never_replaced(corpus, tmp_path):
    old = write(tmp_path / "out" / "a.parquet", numbered(1))
    with pytest.raises(ZeroDivisionError):
        corpus.map(lambda row: {"x": 1 / (row["id"] - 2000)}).to_parquet(old)
    assert os.listdir(old.parent) == [old.name] and pq.read_table(old).to_pylist() == numbered(1)
    with pytest.raises(FileExistsError, match="own input"):
        corpus.to_json(tmp_path / "in" / "0.jsonl")


def test_other_json_layouts(corpus):
    with pytest.warns(ReshardWarning, match="pandas"):
        corpus.to_json(buffer := io.BytesIO(), lines=False)
    assert json.loads(buffer.getvalue()) == numbered(3000)


def test_values_are_exact(awkward):
    assert awkward.to_list() == awkward.with_format("numpy").to_list() == AWKWARD
    assert awkward.to_dict() == {name: [row[name] for row in AWKWARD] for name in AWKWARD[0]}
    assert awkward.to_pandas().to_dict("records") == AWKWARD
    awkward.to_json(buffer := io.BytesIO())
    assert list(map(json.loads, buffer.getvalue().splitlines())) == AWKWARD
    assert awkward.to_sql("t", database := sqlite3.connect(":memory:")) == 2
    assert [(n, json.loads(j)) for n, j in database.execute("select n, j from t")] == [
        (r["n"], r["j"]) for r in AWKWARD
    ]


def test_polars(awkward, corpus):
    pytest.importorskip("polars", reason="needs polars")
    assert [{**row, "j": json.loads(row["j"])} for row in awkward.to_polars().to_dicts()] == AWKWARD
    assert corpus.map(drift).to_polars().to_dicts() == widened(numbered(3000))
    assert corpus.take(0).to_polars().columns == ["id", "text"]


def test_batches(corpus):
    assert [len(batch["id"]) for batch in corpus.to_dict(1300, batched=True)] == [1300, 1300, 400]
    assert [frame["id"].iloc[0] for frame in corpus.to_pandas(1300, batched=True)] == [0, 1300, 2600]


def test_no_rows(corpus):
    nothing = corpus.filter(lambda row: False)
    assert (nothing.to_list(), nothing.to_dict()) == ([], {"id": [], "text": []})
    assert list(nothing.to_pandas().columns) == ["id", "text"]
    assert nothing.to_sql("t", sqlite3.connect(":memory:")) == nothing.to_json(io.BytesIO()) == 0
    nothing.to_csv(buffer := io.BytesIO())
    assert buffer.getvalue() == b"id,text\n"
