"""A run that an earlier release began keeps its split."""

import json
import re
import warnings

import pytest

from hf_reshard import ReshardWarning, StateError, blend
from tests.helpers import consume, everything, ids, stopped
from tests.released.split_runs import HERE, ONCE, RUNS, sources

RECORDED = json.loads((HERE / "0.2.0" / "split_runs.json").read_text())


def keeps_its_split():
    return pytest.warns(ReshardWarning, match="It keeps that split")


@pytest.mark.parametrize("name", RUNS)
def test_through_later_epochs_and_later_states(name):
    states, given, every = RECORDED[name].values()
    assert sorted(ids(RUNS[name]())) != every
    with keeps_its_split():
        rest = RUNS[name]().resume_from(states)
    more, later = stopped(rest, 3, 1, 10)
    with keeps_its_split():
        again = RUNS[name]().resume_from(later)
    assert sorted(given + ids(more) + ids(everything(again, 2))) == every
    again.set_epoch(1)
    assert sorted(ids(again)) == every


@pytest.mark.parametrize("name", ["seed", "map after take"])
def test_in_load_state_dict_and_in_a_loader(name):
    states, given, every = RECORDED[name].values()
    with keeps_its_split():
        rows = [row for rank in range(2) for row in consume(RUNS[name]().split_by_node(rank, 2), state=states[rank])[0]]
    assert sorted(given + ids(rows)) == every
    loader = RUNS[name]().loader(8, num_workers=2, collate_fn=ids)
    with keeps_its_split():
        loader.load_state_dict(states)
    assert sorted(sum(loader, given)) == sorted(sum(loader, [])) == every


@pytest.mark.parametrize(
    ("name", "options"),
    [("seed", {"split_seed": 1}), ("sizes", {"splits": {"train": 700, "validation": 300, "test": 10.03}})],
)
def test_the_warning_gives_the_argument_that_keeps_all_splits(name, options):
    (states, given, every), [(option, value)] = RECORDED[name].values(), options.items()
    with pytest.warns(ReshardWarning, match=re.escape(f"Pass {option}={value} to keep")):
        assert RUNS[name]().progress(states).rows == len(given)
    with warnings.catch_warnings(action="error"):
        rest = RUNS[name](**options).resume_from(states)
    assert sorted(given + ids(rest)) == sorted(ids(RUNS[name](**options))) == every


@pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
def test_the_mix_may_change_but_a_new_run_with_another_split_seed_is_refused():
    states, given, every = RECORDED["seed"].values()
    changed = blend(sources(), [1, 4], splits="8,2", seed=1, **ONCE)["train"]
    assert sorted(given + ids(changed.resume_from(states, allow_changes=True))) == every
    with pytest.raises(StateError, match="another chain"):
        RUNS["seed"]().resume_from(stopped(RUNS["seed"](split_seed=2), 2, 1, 5)[1])
