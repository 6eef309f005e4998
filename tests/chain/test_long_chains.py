"""Chains built in a loop cost about what their length says. Bytes read stand in for time."""

import pickle

import pytest
from datasets import concatenate_datasets

from tests.helpers import consume, everything, ids, load, metered, numbered, write


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.jsonl", numbered(2000))


def resumed_midway(dataset, rows):
    head, state = consume(dataset, limit=rows)
    return head + consume(dataset, state=state)[0]


def negated(row):
    row["id"] = -row["id"]  # in place, so a row that was kept and is given again would show


@pytest.mark.parametrize("step", [lambda d: d, lambda d: d.map(negated)], ids=["plain", "mapped"])
@pytest.mark.release
def test_rounds_of_shuffle_and_skip(path, step):
    dataset = load(path)
    for seed in range(20):
        dataset = step(dataset).shuffle(seed).skip(1)
    with metered() as meter:
        rows = list(dataset)
    assert len(set(ids(rows))) == 1980 and min(ids(rows)) >= 0
    assert meter.bytes < 200 * path.stat().st_size
    assert resumed_midway(dataset, 1234) == rows


@pytest.mark.parametrize("order", [1, -1], ids=["appended", "prepended"])
def test_parts_concatenated_in_a_loop(path, order):
    source = load(path)
    dataset = source.take(1)
    for number in range(1, 200):
        dataset = concatenate_datasets([dataset, source.skip(number).take(1)][::order])
    assert ids(everything(dataset, 3)) == ids(resumed_midway(dataset, 77)) == list(range(200))[::order]
    assert sorted(ids(dataset.shuffle())) == list(range(200))


@pytest.mark.release
def test_a_thousand_steps_on_single_rows(path):
    dataset = load(path).take(40)
    for _ in range(350):
        dataset = dataset.map(lambda row: {"id": row["id"] + 1}).filter(bool).rename_column("text", "text")
    dataset = pickle.loads(pickle.dumps(dataset))
    assert ids(resumed_midway(dataset, 17)) == list(range(350, 390))
    assert sorted(ids(everything(dataset.shuffle(), 2, even="drop"))) == list(range(350, 390))
