"""A blend whose states a release saved can change its mix."""

from collections import Counter

import pytest

from hf_reshard import StateError, blend
from tests.released.orders import record
from tests.released.orders.scenarios import RUNS, two

pytestmark = [pytest.mark.release, pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")]

ONCE = {"stopping_strategy": "all_exhausted_without_replacement"}


def three(load, weights, **options):
    return blend([load("small.jsonl"), *two(load)], weights, **options)


CHANGED = {
    "blend": lambda load: blend([*two(load), load("small.jsonl")], [5, 1, 1], **ONCE),
    "seeded blend": lambda load: three(load, [1, 5, 1], seed=13, **ONCE),
    "shuffled blend": lambda load: three(load, [1, 5, 1], **ONCE).shuffle(seed=14),
}


@pytest.fixture
def load(generated, tmp_path):
    return record.loader(generated, tmp_path)


def saved(name, stage=0):
    return [one["state"] for one in record.release_of(name)["runs"][name][stage]]


def counted(rows):
    return Counter((row["id"], row["text"]) for row in rows)


@pytest.mark.parametrize("stage", [0, 1])
@pytest.mark.parametrize("name", CHANGED)
def test_the_unread_rows_follow(name, stage, load):
    run, changed, states = RUNS[name], CHANGED[name](load), saved(name, stage)
    given = run.rows * sum(ranks * workers for ranks, workers in run.layouts[: stage + 1])
    rest = changed.resume_from(states, allow_changes=True)
    left = counted(row for rank in range(2) for row in rest.split_by_node(rank, 2))
    if name != "seeded blend":  # its small source has been repeated
        assert left.total() == changed.count() - given
        assert counted(record.build(run, load).resume_from(states)) <= left
    assert left.total() >= changed.count() - given
    assert changed.progress(states).to_dict()["rows"] == given or stage


def test_a_source_cannot_be_dropped_at_a_state_of_the_first_release(load):
    with pytest.raises(StateError, match="weight of 0 rather than drop it"):
        blend(two(load)[:1], [1]).resume_from(saved("blend"), allow_changes=True)
