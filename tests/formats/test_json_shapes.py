"""JSON that isn't one object a line, nor an array of objects."""

import gzip
import json
import random

import pytest
from datasets import Features, Value

from hf_reshard import DataError, ReshardWarning
from hf_reshard.formats.json.framing import LooseLines
from hf_reshard.source import survey
from tests.helpers import consume, everything, ids, load, metered, numbered, write

pytestmark = pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning")


def saved(folder, text, name="a.jsonl"):
    (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return folder / name


def untidy(r, count):
    pieces = ["a", "é", "}{", '"', "\\", "\n", "} {", "{"]
    rows = [{"id": n, "text": "".join(r.choices(pieces, k=9)), "parts": [{"n": 1}, {"n": 2}]} for n in range(count)]
    texts = [json.dumps(row, indent=r.choice([None, None, 0, 2])) + r.choice(["\n", "", " ", "\r\n\n"]) for row in rows]
    return rows, texts


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize("seed", range(8))
def test_glued_and_indented_objects_give_one_answer(tmp_path, name, seed):
    rows, texts = untidy(r := random.Random(seed), 900)
    dataset = load(saved(tmp_path, json.dumps(rows[0]) + "\n" + "".join(texts[1:]), name))
    assert everything(dataset, 1 if name.endswith(".gz") else r.randint(2, 30)) == rows and dataset.count() == 900
    head, state = consume(dataset.shuffle(), limit=321)
    assert sorted(ids(head + consume(dataset.shuffle(), state=state)[0])) == list(range(900))


def test_loose_framing_does_not_depend_on_where_bytes_are_cut():
    data, framing = "".join(untidy(random.Random(0), 30)[1]).encode(), LooseLines()
    ends = [at for at in range(len(data)) if len(framing.feed(data[at : at + 1]))]
    assert len(ends) == 29 and ends == LooseLines().feed(data).tolist()


def test_a_broken_row_among_them_takes_no_other_with_it(tmp_path):
    path = saved(tmp_path, '{"id": 0}{"id": 1}\n{"id": 2, "te\n{"id": 3}\noops\n{\n"id": 4\n}\n')
    with pytest.warns(ReshardWarning, match="skipped 2 bad rows"):
        assert ids(load(path, on_bad_rows="skip")) == [0, 1, 3, 4]


def test_where_the_probe_missed_them_the_error_names_an_option_that_works(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "PROBE_BYTES", 20_000)
    path = write(tmp_path / "a.jsonl", numbered(50_000))
    tidy = ids(load(path).shuffle().take(500))
    assert ids(load(path, format="json").shuffle().take(500)) == tidy
    path.write_bytes(path.read_bytes().replace(b'\n{"id": 12345,', b'{"id": 12345,'))
    with pytest.raises(DataError, match='glued together.*format="json"'):
        list(load(path))
    dataset = load(path, format="json")
    with metered() as meter:
        assert ids(everything(dataset, 8)) == list(range(50_000))
    assert meter.bytes < 1.3 * path.stat().st_size


@pytest.mark.parametrize("items", [["a", None, 'b"]'], [[1, 2], []], [None, 1, 2], [True]])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.json.gz"])
def test_an_array_of_bare_values_is_one_column(tmp_path, items, name):
    dataset = load(saved(tmp_path, json.dumps(items * 50), name))
    assert list(dataset) == [{"text": item} for item in items * 50] and dataset.count() == 50 * len(items)


def test_that_column_takes_its_name_from_features(tmp_path):
    path = saved(tmp_path, '{"data": ["a"]}', "a.json")
    assert list(load(path, field="data", features=Features(word=Value("string")))) == [{"word": "a"}]


def test_a_bare_value_among_objects_is_still_a_bad_row(tmp_path):
    with pytest.raises(DataError, match="not a JSON object"):
        list(load(saved(tmp_path, '[{"a": 1}, "b"]', "a.json")))


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ({"a": [1, 2], "b": [3, 4]}, "columns"),
        ({"x": {"a": 1}, "y": {"a": 2}}, "by id"),
        ({"d": numbered(2)}, "field='d'"),
    ],
)
def test_one_object_that_looks_like_rows_says_so(tmp_path, content, advice, end):
    with pytest.warns(ReshardWarning, match=f"single JSON object, and so one row.*{advice}"):
        assert list(load(saved(tmp_path, json.dumps(content) + end, "a.json"))) == [content]


def test_a_folder_of_documents_does_not(tmp_path):
    for number in range(20):
        saved(tmp_path, json.dumps({"messages": numbered(2)}), f"{number}.json")
    assert load(tmp_path).count() == 20


@pytest.mark.parametrize("options", [{}, {"features": Features(a=Value("int64"))}, {"drop_null": "a"}])
def test_skipping_is_not_advised_where_it_would_skip_everything(tmp_path, options):
    with pytest.raises(DataError) as caught:
        list(load(saved(tmp_path, "{'a': 1}\n" * 50), **options))
    assert "not valid JSON" in str(caught.value) and "skip" not in str(caught.value)
