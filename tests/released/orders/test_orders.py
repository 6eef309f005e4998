"""An upgrade moves no row: what a release selected is still selected, and its states resume in its order."""

import pytest

from tests.released.orders import constants, record
from tests.released.orders.scenarios import RUNS

pytestmark = [pytest.mark.release, pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")]


def recorded(kind):
    return [
        pytest.param(name, kept, id=f"{release} {name}")
        for release, found in record.releases().items()
        for name, kept in found[kind].items()
        if not name.startswith("samples of") and not name.startswith("samples under")  # a seed may give another
    ]


def column(consumers, key):
    return [one[key] for one in consumers]


@pytest.fixture
def load(generated, tmp_path):
    return record.loader(generated, tmp_path)


@pytest.mark.parametrize("release", record.releases())
def test_the_files_are_those_that_were_recorded(release, generated):
    """If this fails, a library writes other bytes than it did: use the versions in .ci/constraints.txt."""
    assert record.releases()[release]["sizes"].items() <= record.sizes(generated).items()


@pytest.mark.parametrize(("name", "kept"), recorded("selections"))
def test_selections(name, kept, load):
    assert record.select(name, load) == kept


@pytest.mark.parametrize(("name", "stages"), recorded("runs"))
def test_new_runs(name, stages, load):
    found = constants.begin(name, load)
    assert [column(found, key) for key in ("before", "after")] == [
        column(stages[0], key) for key in ("before", "after")
    ]


@pytest.mark.parametrize(("name", "stages"), recorded("runs"))
def test_states_resume_on_their_own_layout(name, stages, load):
    run = RUNS[name]
    dataset = record.build(run, load)
    for stage, kept in enumerate(stages):
        assert record.go_on(dataset, run, stage, column(kept, "state")) == column(kept, "resumed")


@pytest.mark.parametrize(("name", "stages"), [one for one in recorded("runs") if len(one.values[1]) > 1])
def test_states_move_to_other_layouts_and_so_do_the_states_saved_there(name, stages, load):
    run = RUNS[name]
    dataset, states = record.build(run, load), column(stages[0], "state")
    for stage, kept in enumerate(stages[1:], 1):
        found = record.play(dataset.resume_from(states), run, stage)
        assert [column(found, key) for key in ("before", "after")] == [column(kept, key) for key in ("before", "after")]
        states = column(found, "state")
    released = record.play(dataset.resume_from(column(stages[-2], "state")), run, len(stages) - 1)
    assert column(released, "after") == column(stages[-1], "after")
