"""What a release split off is still split off, and its states resume with the rows that they had left."""

import json

import pytest

from tests.released.orders import record
from tests.released.orders.scenarios import RUNS, WITHOUT_END

pytestmark = [pytest.mark.release, pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")]

RESTS = json.loads(record.RESTS.read_text())
# The others are of shuffled rows, or are samples of data that isn't text.
KEPT_SELECTIONS = (
    *("slices", "shards", "block splits", "row splits", "hash splits", "blocks of a take", "sized with a margin"),
    *("rare sources", "samples of lines", "samples of many rows", "samples of csv", "samples of a terabyte"),
)
# Which rows these join, or where they end, follows the order and the layout.
JOINED = ("batch", "pack", "packed blend", "shuffled blend", "seeded blend", "blend of 20")
BY_LAYOUT = (*JOINED, "blend", "interleaved", "best fit")


def recorded(kind, is_wanted):
    return [
        pytest.param(name, kept, id=f"{release} {name}")
        for release, found in record.releases().items()
        for name, kept in found[kind].items()
        if is_wanted(name)
    ]


def kind_of(name):
    return name.removesuffix(", version 2").removesuffix(", format 2")


def states_of(consumers):
    return [one["state"] for one in consumers]


@pytest.fixture
def load(generated, tmp_path):
    return record.loader(generated, tmp_path)


@pytest.mark.parametrize("release", record.releases())
def test_the_files_are_those_that_were_recorded(release, generated):
    """If this fails, a library writes other bytes than it did: use the versions in .ci/constraints.txt."""
    assert record.releases()[release]["sizes"].items() <= record.sizes(generated).items()


@pytest.mark.parametrize(("name", "kept"), recorded("selections", KEPT_SELECTIONS.__contains__))
def test_selections(name, kept, load):
    assert record.select(name, load) == kept


@pytest.mark.parametrize(("name", "stages"), recorded("runs", RESTS.__contains__))
def test_states_resume_on_their_own_layout(name, stages, load):
    """On its first layout and its last."""
    for stage in {0, len(stages) - 1}:
        found, kept = record.rest(name, stage, states_of(stages[stage]), load), RESTS[name][stage]
        if kind_of(name) in (BY_LAYOUT if stage else JOINED):
            assert sum(rows for rows, _ in found) == pytest.approx(sum(rows for rows, _ in kept), rel=0.01, abs=6)
        else:
            assert found == kept


@pytest.mark.parametrize(("name", "stages"), recorded("runs", lambda n: n in RESTS and kind_of(n) not in BY_LAYOUT))
def test_states_move_to_another_layout(name, stages, load):
    run = RUNS[name]
    rest = record.build(run, load).resume_from(states_of(stages[-1]))
    lanes = run.split if "lanes" in run.split else {}
    found = record.in_any_order([row for rank in range(4) for row in rest.split_by_node(rank, 4, **lanes)])
    assert found == list(map(sum, zip(*RESTS[name][-1], strict=True)))


@pytest.mark.parametrize(("name", "stages"), recorded("runs", (WITHOUT_END - {"900 TB, shuffled"}).__contains__))
def test_long_runs_go_on_with_other_rows(name, stages, load):
    run = RUNS[name]
    found = list(record.go_on(record.build(run, load), run, len(stages) - 1, states_of(stages[-1]), 100))
    assert all(len(rows) == 100 for rows in found)
    distinct = {record.digest([row]) for rows in found for row in rows}
    assert len(distinct) >= 100 * len(found) * (0.5 if kind_of(name) in ("endless", "schedule") else 1)
