"""Objects inside lists come as written, whatever their shape, and through the compiled decoder."""

import json
import random
from unittest import mock

import pytest

from hf_reshard.schema.conform import Schema
from hf_reshard.schema.convert import to_rows
from tests.helpers import load, seeds, write

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
LEAVES = ["text", 7, -3, 2.5, 1.0, True, None]


def maker(r, depth=0):
    """Of values of one random shape."""
    kind = r.choice(["object", "list", "either", *["leaf"] * depth * 2]) if depth else "object"
    if kind == "object":
        fields = {f"k{n}": maker(r, depth + 1) for n in range(r.randint(1, 3))}
        return lambda: {key: make() for key, make in fields.items()}
    if kind == "leaf":
        leaf = r.choice(LEAVES)
        return lambda: leaf
    one, other = maker(r, depth + 1), maker(r, depth + 1)
    return (lambda: [one() for _ in range(r.randint(0, 3))]) if kind == "list" else lambda: r.choice([one, other])()


def texts(rows):
    """In which 1, 1.0 and true differ, and so does the order of keys."""
    return list(map(json.dumps, rows))


def through_arrow(dataset):
    return [row for table in dataset.with_format("arrow").iter(50) for row in to_rows(table)]


@pytest.mark.parametrize("seed", seeds(15, 200))
def test_any_shape(tmp_path, seed):
    make = maker(random.Random(seed))
    rows = [{"items": [make(), make()]} for _ in range(60)]
    dataset = load(write(tmp_path / "a.jsonl", rows))
    with mock.patch.object(Schema, "columns", property(lambda _: pytest.fail("a value was conformed in Python"))):
        assert texts(dataset) == texts(rows)
    assert texts(through_arrow(dataset)) == texts(rows)


LATE = [
    {"box": [1, 2], "score": 5, "label": "a"},
    {"box": [1.5], "score": 0.5, "label": "a"},
    {"box": [True], "score": 0.5, "label": "a"},
    {"box": "12", "score": [3], "label": 0.5},
    {"box": [2**70], "score": 0.5, "label": "a"},
    {"label": "a", "score": 0.5, "box": [1]},
    {"box": [1]},
    {"box": [1], "score": 0.5, "label": "a", "new": {}},
    ["box", "score", "label"],
]


@pytest.mark.parametrize("late", LATE, ids=str)
def test_a_value_that_the_probe_missed_is_unchanged_also_in_arrow(tmp_path, monkeypatch, late):
    monkeypatch.setattr("hf_reshard.source.survey.PROBE_BYTES", 2000)
    rows = [{"items": [{"box": [n, 2], "score": 0.5, "label": "a"}]} for n in range(400)]
    rows[200] = {"items": [late]}
    dataset = load(write(tmp_path / "a.jsonl", rows))
    assert list(dataset.features["items"].feature) == ["box", "score", "label"]
    assert texts(dataset) == texts(rows) == texts(through_arrow(dataset))
