"""Batches of rows of like length, on any number of ranks."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import torch

from hf_reshard import DataError
from tests.helpers import everything, ids, load, write
from tests.training.ranks import gathered, rank_count

pytestmark = [pytest.mark.ranks, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


def documents(folder, count, mean=3.0):
    r = random.Random(0)
    lengths = [min(int(r.lognormvariate(mean, 1)) + 1, 1000) for _ in range(count)]
    rows = [{"id": n, "length": length, "input_ids": [1] * length} for n, length in enumerate(lengths)]
    return load(write(folder / "a.jsonl", rows))


def lengths(rows):
    return [(row["id"], len(row["input_ids"])) for row in rows]


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr("hf_reshard.stages.by_length._MOST_BATCHES", 8)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 16, "length_column": "input_ids"},
        {"batch_size": 16, "length_column": "length"},
        {"max_tokens": 1000},
    ],
    ids=str,
)
def test_little_is_padding_and_every_row_comes(tmp_path, options):
    count = 8000 * rank_count() + 5
    loader = documents(tmp_path, count).shuffle(seed=0).loader(collate_fn=lengths, **options)
    steps = list(zip(*gathered(list(loader)), strict=True))
    batches = [[length for _, length in batch] for step in steps for batch in step]
    padded = [len(batch) * max(batch) for batch in batches]
    assert sum(map(sum, batches)) > 0.9 * sum(padded)
    assert {id for step in steps for batch in step for id, _ in batch} == set(range(count))
    assert max(Counter(row for step in steps[:-1] for batch in step for row in batch).values()) == 1
    assert abs(np.corrcoef(range(100), [max(batch) for batch in batches[:100]])[0, 1]) < 0.35
    if "max_tokens" in options:
        assert (
            max(padded) <= 1000
            and np.mean([size + max(one) > 1000 for size, one in zip(padded, batches, strict=True)]) > 0.98
        )
    else:
        assert {len(batch) for step in steps[:-1] for batch in step} == {16} and len(set(map(len, steps[-1]))) == 1


@pytest.mark.parametrize("options", [{"batch_size": 7}, {"max_tokens": 1000}], ids=str)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_resume_is_exact_on_any_layout_and_with_other_batches(tmp_path, small_windows, options, workers):
    dataset = documents(tmp_path, 600).filter(lambda row: row["id"] % 9).shuffle(seed=0, buffer_size=100)
    expected, same = set(ids(dataset)), {"length_column": "input_ids", "collate_fn": ids}
    loader = dataset.loader(num_workers=workers, **same, **options)
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    of_all = gathered(batches)
    for step in {0, len(batches) // 3, len(batches) // 2, len(batches) - 3, len(batches) - 2}:
        state = json.loads(json.dumps(states[step]))
        resumed = dataset.loader(num_workers=workers, **same, **options)
        resumed.load_state_dict(state)
        assert tuple(resumed) == batches[step + 1 :]
        left = expected - {id for own in of_all for batch in own[: step + 1] for id in batch}
        assert sorted(ids(everything(dataset.resume_from(state), 5, even=False))) == sorted(left)
        for other in {"batch_size": 5}, {"max_tokens": 1500}:
            changed = dataset.loader(even=False, **same, **other)
            changed.load_state_dict(state)
            assert sorted(sum(gathered(sum(changed, [])), [])) == sorted(left)


def test_an_endless_dataset_and_the_default_batches(tmp_path, small_windows):
    dataset = documents(tmp_path, 100).repeat(None)
    for _, batch in zip(range(30), dataset.with_format("torch").loader(4, max_tokens=1000), strict=False):
        assert len(batch["id"]) <= 4 and list(map(len, batch["input_ids"])) == batch["length"].tolist()
        assert isinstance(batch["input_ids"], list) and isinstance(batch["input_ids"][0], torch.Tensor)


def test_what_cannot_be_done_says_why(tmp_path):
    dataset = documents(tmp_path, 400)
    with pytest.raises(DataError, match="max_tokens is 20; raise max_tokens, cut the rows"):
        list(dataset.loader(max_tokens=20))
    with pytest.raises(DataError, match="no column 'tokens'"):
        list(dataset.map(dict).loader(4, length_column="tokens"))
    for options, cause in [
        ({"length_column": "tokens"}, "no column 'tokens'"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 9, "even": "pad"}, "equal steps"),
        ({"length_column": "length", "lanes": 6}, "lanes"),
        ({"length_column": "length", "batch_size": None}, "needs a batch_size"),
    ]:
        with pytest.raises(ValueError, match=cause):
            dataset.loader(**options)
    with pytest.raises(TypeError, match="under max_tokens"):
        len(dataset.loader(max_tokens=1000))
    counted = dataset.loader(7, length_column="length", even="pad", num_workers=2)
    assert len(counted) == len(list(counted))
