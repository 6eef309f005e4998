"""Steps and passes that follow resume_from()."""

import pytest

from hf_reshard import ReshardWarning
from tests.helpers import everything, ids, load, numbered, stopped, write

CHAINS = {"plain": lambda d: d, "shuffled": lambda d: d.shuffle(seed=1, buffer_size=50)}


@pytest.fixture(params=CHAINS)
def dataset(request, tmp_path):
    return CHAINS[request.param](load(write(tmp_path / "a.jsonl", numbered(2000))))


@pytest.mark.parametrize("ranks", [1, 3])
def test_repeat_gives_the_rest_and_then_whole_passes(dataset, ranks):
    before, states = stopped(dataset, 2, 1, 900)
    left = sorted(set(range(2000)) - set(ids(before)))
    twice = dataset.resume_from(states).repeat(2)
    assert sorted(ids(everything(twice, ranks))) == sorted([*left, *range(2000)])
    assert twice.count() == 2200
    found, later = stopped(twice, ranks, 1, 100)
    assert len(found + everything(dataset.repeat(2).resume_from(later), 2)) == 2200


def test_repeat_without_end_goes_on_with_whole_passes(dataset):
    before, states = stopped(dataset, 2, 1, 900)
    found = ids(dataset.resume_from(states).repeat(None).take(4200))
    assert sorted(ids(before) + found[:200]) == sorted(found[200:2200]) == sorted(found[2200:]) == list(range(2000))


def test_reading_the_rest_again_names_set_epoch(dataset, recwarn):
    rest = dataset.resume_from(stopped(dataset, 2, 1, 900)[1])
    next(iter(rest))
    assert len(list(rest)) == 200 and not recwarn
    with pytest.warns(ReshardWarning, match=r"set_epoch\(1\)"):
        assert len(list(rest)) == 200
    rest.set_epoch(1)
    assert len(list(rest)) == 2000


ADDED = {
    "skip": (lambda d: d.skip(100), 300),
    "skip, map": (lambda d: d.skip(100).map(lambda row: row), 300),
    "shuffle": (lambda d: d.shuffle(seed=4, buffer_size=20), 0),
    "take": (lambda d: d.take(150), None),
}


@pytest.mark.parametrize("name", ADDED)
def test_a_state_from_steps_added_after_the_split_resumes(dataset, name):
    then, skipped = ADDED[name]
    before, states = stopped(dataset, 2, 1, 100)
    rest = dataset.resume_from(states)
    expected = stopped(rest, 3, 1, None, then)[0]
    assert len(expected) == (450 if skipped is None else 1800 - skipped)
    first, states = stopped(rest, 3, 1, 40, then)
    second, states = stopped(dataset.resume_from(states), 2, 2, 30, then)
    third = stopped(dataset.resume_from(states), 1, 1, None, then)[0]
    assert sorted(ids(first + second + third)) == sorted(ids(expected))


def test_a_skip_that_has_done_its_work_may_be_left_out(dataset):
    rest = dataset.resume_from(stopped(dataset, 2, 1, 100)[1])
    first, states = stopped(rest, 3, 1, 40, lambda own: own.skip(100))
    assert len({*ids(first + everything(dataset.resume_from(states), 2))}) == 1500
