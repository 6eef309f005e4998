"""JSON objects inside lists come as written, however they are read or stored."""

import json
import random

import pytest
import tokenizers
from datasets import Features, Json, List, Value, concatenate_datasets
from transformers import PreTrainedTokenizerFast

import hf_reshard
from hf_reshard import ReshardWarning
from hf_reshard.schema.convert import to_rows
from hf_reshard.schema.shape import Nested, Shape, merged
from hf_reshard.schema.unify import unify
from hf_reshard.source import survey
from tests.helpers import everything, load, write

STRING = Value("string")
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{% if m.content is defined %}{{ m.content }}{% endif %}"
    "{% for call in m.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}"
    "{% endfor %}"
)


def call(name, **arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}


def chats(count, start=0):
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    return [{"id": i, "messages": turns} for i in range(start, start + count)]


TOOLS = [
    {"id": 0, "messages": [{"role": "user", "content": "Pay"}, call("pay", to="bob", amount=5)]},
    {"id": 1, "messages": [call("pay", amount=0.1 + 0.2, to="é"), {"content": None, "role": "tool"}]},
    {"id": 2, "messages": [call("weather", city="Oslo", days=3, limit=10**30), call("stop")]},
]


def same(found, rows):
    """Equal in key order, and in 5 against 5.0."""
    assert json.dumps(list(found)) == json.dumps(rows)


def every_way(dataset, folder, **options):
    yield everything(dataset, 3)
    yield sorted(dataset.shuffle(seed=0), key=lambda row: row["id"])
    yield [row for table in dataset.with_format("arrow").iter(700) for row in to_rows(table)]
    yield dataset.map(lambda row: {})
    for number, (format, source) in enumerate([("parquet", dataset), ("jsonl", dataset), ("mds", dataset.map(dict))]):
        source.export(folder / f"out{number}", format=format)
        yield load(folder / f"out{number}" / "*", **options)


def cached(path, **options):
    return hf_reshard.load_dataset("reshard", data_files=str(path), split="train", **options)


@pytest.mark.filterwarnings("ignore:.*stock `datasets` alters")
@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_tool_calls_render_as_they_do_from_json_loads(tmp_path, name):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE()))

    def texts(rows):
        return [tokenizer.apply_chat_template(row["messages"], chat_template=TEMPLATE, tokenize=False) for row in rows]

    path = write(tmp_path / name, TOOLS)
    assert load(path).features["messages"] == List(Json())
    assert 'pay{"to": "bob", "amount": 5}' in texts(TOOLS)[0]
    for found in (*every_way(load(path), tmp_path), cached(path), cached(path).shuffle(seed=0).sort("id")):
        same(found := list(found), TOOLS)
        assert texts(found) == texts(TOOLS)


def test_objects_with_the_same_keys_stay_structs(tmp_path):
    rows = [{**row, "spans": [{"start": 1, "score": row["id"] or 0.5}]} for row in chats(3)]
    dataset = load(write(tmp_path / "a.jsonl", rows))
    assert dataset.features["messages"] == List({"role": STRING, "content": STRING})
    assert dataset.features["spans"] == List({"start": Value("int64"), "score": Json()})
    assert [repr(row["spans"][0]["score"]) for row in dataset] == ["0.5", "1", "2"]


@pytest.mark.parametrize("late", [[{"role": "user"}], [{"content": "a", "role": "user"}], [call("f", x=5)], [{}]])
@pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
@pytest.mark.release
def test_objects_that_the_probe_missed_come_as_written(tmp_path, monkeypatch, late):
    monkeypatch.setattr(survey, "PROBE_BYTES", 20_000)
    rows = chats(3000)
    rows[1500] = {"id": 1500, "messages": late}
    dataset = load(path := write(tmp_path / "a.jsonl", rows))
    assert dataset.features["messages"] == List({"role": STRING, "content": STRING})
    for found in (*every_way(dataset, tmp_path), cached(path), load(path, on_bad_rows="skip", drop_null="id")):
        same(found, rows)
    assert load(path, schema="full").features["messages"] == List(Json())


def test_an_unseen_key_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "PROBE_BYTES", 20_000)
    path = write(tmp_path / "a.jsonl", [*chats(1500), TOOLS[0], *chats(1500)])
    with pytest.warns(ReshardWarning, match=r"a.jsonl: field 'messages\[\]'"):
        list(load(path))


@pytest.mark.parametrize(
    ("nested", "meta", "spans"),
    [
        ("auto", [{"a": 1.0, "b": None}, {"a": 0.5, "b": 2}], [[{"x": 1}], [{"y": 2}]]),
        ("exact", [{"a": 1}, {"b": 2, "a": 0.5}], [[{"x": 1}], [{"y": 2}]]),
        ("union", [{"a": 1.0, "b": None}, {"a": 0.5, "b": 2}], [[{"x": 1, "y": None}], [{"x": None, "y": 2}]]),
    ],
)
def test_the_option(tmp_path, nested, meta, spans):
    rows = [
        {"id": 0, "meta": {"a": 1}, "spans": [{"x": 1}]},
        {"id": 1, "meta": {"b": 2, "a": 0.5}, "spans": [{"y": 2}]},
    ]
    path = write(tmp_path / "a.jsonl", rows)
    load(path, nested="auto" if nested == "union" else "union")  # the index now holds another option's shapes
    expected = [{"id": i, "meta": meta[i], "spans": spans[i]} for i in range(2)]
    for found in (*every_way(load(path, nested=nested), tmp_path, nested=nested), cached(path, nested=nested)):
        same(found, expected)


def test_exact_keeps_integers_beside_floats(tmp_path):
    rows = [{"id": 0, "meta": {"a": 1}}, {"id": 1, "meta": {"a": 0.5}}]
    for found in every_way(load(write(tmp_path / "a.jsonl", rows), nested="exact"), tmp_path, nested="exact"):
        same(found, rows)


def test_an_unknown_choice_is_refused(tmp_path):
    with pytest.raises(ValueError, match="nested='all' must be one of 'auto', 'exact', 'union'"):
        load(write(tmp_path / "a.jsonl", TOOLS), nested="all")


def test_sources_with_other_keys_add_none_to_each_other(tmp_path):
    named = [{"id": 9, "messages": [{"role": "user", "content": "a", "name": "n"}]}]
    for suffix in ("jsonl", "parquet"):
        paths = [write(tmp_path / "a.jsonl", chats(2)), write(tmp_path / f"b.{suffix}", named)]
        sources = list(map(load, paths))
        for number, dataset in enumerate([load(paths), concatenate_datasets(sources), hf_reshard.blend(sources)]):
            for found in every_way(dataset, tmp_path / f"{suffix}{number}"):
                same(sorted(found, key=lambda row: row["id"]), chats(2) + named)


def test_structs_from_parquet_and_from_features_are_still_filled_in(tmp_path):
    paths = [write(tmp_path / f"{key}.parquet", [{"spans": [{key: 1}]}]) for key in "xy"]
    filled = [{"spans": [{"x": 1, "y": None}]}, {"spans": [{"x": None, "y": 1}]}]
    assert list(load(paths)) == list(concatenate_datasets(list(map(load, paths)))) == filled
    path = write(tmp_path / "a.jsonl", [{"spans": [{key: 1}]} for key in "xy"])
    assert list(load(path, features=Features(spans=List(dict.fromkeys("xy", Value("int64")))))) == filled


def test_objects_that_a_function_makes_are_exported_as_made(tmp_path):
    rows = [{"id": i, "calls": [{"a": 1} if i < 2000 else {"b": 2}]} for i in range(3000)]
    dataset = load(write(tmp_path / "a.parquet", [{"id": row["id"], "text": json.dumps(row)} for row in rows]))
    dataset.map(lambda row: json.loads(row["text"]), remove_columns="text").export(tmp_path / "out")
    same(load(tmp_path / "out" / "*"), rows)


def test_thousands_of_argument_names_are_no_columns(tmp_path):
    arguments = [{f"a{i % 200}": {f"b{i // 200}": 1}} for i in range(25_000)]
    path = write(tmp_path / "a.jsonl", [{"calls": [one]} for one in arguments])
    assert load(path).features == Features(calls=List(Json()))


@pytest.mark.parametrize("nested", [Nested.AUTO, Nested.EXACT])
@pytest.mark.parametrize("seed", range(40))
def test_the_quick_scan_sees_what_observing_every_row_would(tmp_path, seed, nested):
    r = random.Random(seed)

    def item(depth):
        keys = ["a", "b"] if r.random() > 0.002 else r.choice([["b", "a"], ["a"], ["a", "b", "c"]])
        return {key: [item(depth + 1)] if key == "b" and depth < 2 else 1 for key in keys}

    rows = [{"id": i, "one": item(1), "many": [item(0)]} for i in range(200)]
    shapes = [Shape() for _ in rows]
    for shape, row in zip(shapes, rows, strict=True):
        shape.observe(row, 0, nested)
    paths = [write(tmp_path / f"{n}.jsonl", rows[n::2]) for n in range(2)]
    assert load(paths, nested=nested.value).features == unify(merged(shapes)) == unify(merged(shapes[::-1]))
