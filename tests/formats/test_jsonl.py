import gzip
import json
import math

import pytest
from datasets import Features, Json, Value

import hf_reshard
from hf_reshard import DataError, ReshardWarning
from hf_reshard.schema.convert import to_rows
from hf_reshard.source import survey
from tests.helpers import everything, ids, load, metered, numbered, write


def saved(tmp_path, data, name="a.jsonl"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tmp_path / name


def arrow_rows(dataset):
    return [row for table in dataset.with_format("arrow").iter(100) for row in to_rows(table)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_a_cut_at_every_byte(tmp_path, name):
    """Inside a character, on a newline, between CR and LF, and inside a row longer than a shard."""
    lines = [json.dumps({"t": text}, ensure_ascii=False) for text in ("漢😀", "x" * 40, "", "é")]
    path = saved(tmp_path, "\ufeff" + "\r\n".join(lines), name)
    expected = [json.loads(line) if name == "a.jsonl" else {"text": line} for line in lines]
    assert everything(load(path), path.stat().st_size) == expected


def test_values_are_exact(tmp_path):
    values = [0.1 + 0.2, 5e-324, 2**53 + 1, -(10**30), math.inf, "42", "2021-03-04", "\ud83d", {"a": [1, None]}, True]
    rows = [{"v": value, "f": 1e300, "u": 2**64 - 1, "nan": math.nan} for value in values]
    dataset = load(saved(tmp_path, "".join(json.dumps(row) + "\n" for row in rows)))
    assert dataset.features == {"v": Json(), "f": Value("float64"), "u": Value("uint64"), "nan": Value("float64")}
    assert repr(list(dataset)) == repr(arrow_rows(dataset)) == repr(rows)


def test_an_integer_of_any_length(tmp_path):
    dataset = load(saved(tmp_path, '{"n": 1' + "0" * 6000 + "}\n"))
    assert [row["n"] for row in (*dataset, *arrow_rows(dataset))] == [10**6000] * 2


def test_awkward_keys_and_maps(tmp_path):
    rows = [{'q"\\': i, "": "e", "m": {f"k{i}": i}, "empty": {}} for i in range(300)]
    dataset = load(write(tmp_path / "a.jsonl", rows))
    assert dataset.features["m"] == Json()
    assert list(dataset) == arrow_rows(dataset) == rows


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": oops}', "not valid JSON"),
        (b'{"id": 5} 6', "not valid JSON"),
        (b'{"id": 5, "t": "\xff"}', "not valid UTF-8"),
        (b"[1]", "not a JSON object"),
        (b"null", "not a JSON object"),
        (b'{"t": ' + b"[" * 5000 + b"]" * 5000 + b"}", "JSON nested deeper"),
        (b'{"t": "' + b"x" * 20_000 + b'"}', "a row is longer than max_row_bytes"),
    ],
    ids=range(7),
)
def test_bad_rows_raise_or_are_reported_once(tmp_path, line, cause):
    path = saved(tmp_path, b'{"id": 0}\n' + line + b'\n{"id": 1}\n' + line + b'\n{"id": 2')
    dataset = load(path, max_row_bytes=15_000)
    assert ids(dataset.take(1)) == [0]
    for rows in (dataset, dataset.with_format("arrow")):
        with pytest.raises(DataError, match=f"a.jsonl, byte 10: {cause}.*on_bad_rows"):
            list(rows)
    skipping = load(path, max_row_bytes=15_000, on_bad_rows="skip")
    with pytest.warns(ReshardWarning, match="skipped 3 bad rows") as caught:
        assert ids(skipping) == [0, 1]
    assert len(caught) == 1 and skipping.count() == 2


def test_a_huge_file_with_no_newline_is_refused_early(tmp_path):
    with open(tmp_path / "a.jsonl", "wb") as file:
        file.write(b'{"t": "')
        file.truncate(10 * 2**30)
    with metered() as meter, pytest.raises(DataError, match="max_row_bytes"):
        list(load(tmp_path / "a.jsonl", max_row_bytes="1MB"))
    assert meter.bytes < 100e6


def test_too_many_columns(tmp_path):
    with pytest.raises(DataError, match="20,000 columns"):
        load(write(tmp_path / "a.jsonl", [{f"k{i}": 1} for i in range(21_000)]))


@pytest.fixture
def late_drift(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "PROBE_BYTES", 20_000)
    rows = [{"id": i, "n": i, "meta": {"lang": "c"}} for i in range(5000)]
    rows[2600]["meta"]["symlink_target"], rows[3100]["n"] = "x/y", "many"
    return write(tmp_path / "a.jsonl", rows), rows


def test_what_the_probe_missed_is_delivered_as_written(late_drift):
    path, rows = late_drift
    dataset = load(path)
    assert dataset.schema_report().basis == "probe"
    with pytest.warns(ReshardWarning, match='a.jsonl: field .*schema="full"') as caught:
        assert list(dataset) == rows
        found = arrow_rows(dataset)
    assert len(caught) == 4 and (found[2600], found[3100]["n"]) == (rows[2600], "many")
    assert load(path, schema="full").features["n"] == Json()
    assert load(path).features == dataset.features  # whatever the index now holds
    cached = hf_reshard.load_dataset("reshard", data_files=str(path), split="train", num_proc=2)
    assert (cached[2600], cached[3100]["n"], len(cached)) == (rows[2600], "many", 5000)


def test_materialising_json_that_stock_would_alter_warns(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"v": 10**30}, {"v": "x"}])
    with pytest.warns(ReshardWarning, match="stock `datasets` alters"):
        cached = hf_reshard.load_dataset("reshard", data_files=str(path), split="train")
    assert cached.data["v"][0].as_py() == str(10**30)


def test_features_drop_other_columns_and_refuse_misfits(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"id": 1, "x": 2}, {"id": 300}])
    dataset = load(path, features=Features({"id": Value("int8"), "new": Value("string")}))
    assert next(iter(dataset)) == {"id": 1, "new": None}
    with pytest.raises(DataError, match="byte 18: field 'id' doesn't fit"):
        list(dataset)


ROWS = [{"id": 1, "t": 'a,]}"\\'}, {"id": 2, "t": "é"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("data", "name", "field"),
    [
        (json.dumps(ROWS), "a.json", None),
        ("\ufeff \n" + json.dumps(ROWS, indent=2) + "\r\n", "a.JSON", None),
        (json.dumps(ROWS).encode("utf-16"), "a.json", None),
        (json.dumps(ROWS), "array.jsonl", None),
        ("".join(json.dumps(row, indent=1) for row in ROWS), "a.json", None),
        (json.dumps({"rows": 1, "x": {"data": []}, "data": ROWS, "z": "]"}), "a.json", "data"),
        (LINES, "a.json", None),
        (LINES, "no-suffix", None),
        (LINES.encode("utf-16"), "a.jsonl", None),
        (LINES.replace("\n", "\r"), "a.jsonl", None),
        (gzip.compress(LINES.encode()), "misnamed.jsonl", None),
    ],
    ids=range(11),
)
def test_json_as_people_save_it(tmp_path, data, name, field):
    dataset = load(saved(tmp_path, data, name), field=field)
    assert everything(dataset, 9) == ROWS and dataset.count() == 2


@pytest.mark.parametrize(
    ("data", "field", "cause"),
    [
        (json.dumps(ROWS)[:-1], None, "ends before its array is closed"),
        (json.dumps(ROWS) + '{"id": 3}', None, "not valid JSON"),
        (json.dumps({"data": ROWS}), "rows", r"no top-level field 'rows'.*\['data'\]"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", None, "Git LFS pointer"),
    ],
)
def test_broken_documents_name_the_cause(tmp_path, data, field, cause):
    with pytest.raises(DataError, match=cause):
        list(load(saved(tmp_path, data, "a.json"), field=field))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.json"])
def test_eight_ranks_read_a_file_once(tmp_path, name):
    path = write(tmp_path / name, numbered(30_000, width=200))
    load(path).count()
    with metered() as meter:
        assert ids(row for rank in range(8) for row in load(path).split_by_node(rank, 8)) == list(range(30_000))
    assert meter.bytes <= 1.05 * path.stat().st_size
