"""blend(ramp=True): the weights move in a straight line, over all consumers together."""

import json
import random
from collections import Counter

import numpy as np
import pytest

from hf_reshard import StateError, blend
from tests.helpers import consume, everything, ids, load, numbered, seeds, stopped, write

pytestmark = pytest.mark.filterwarnings("ignore:the blend ended", "ignore:source .* ran out")
SPAN = 100_000  # each source's ids begin at a multiple of it


@pytest.fixture
def sources(tmp_path):
    return [load(write(tmp_path / f"{n}.jsonl", numbered(900, n * SPAN))) for n in range(5)]


def due(stages, rows):
    """For each row of the blend, what each source should have given up to it."""
    weights = np.array([np.array(own) / sum(own) for own in stages.values()])
    middles = np.arange(rows) + 0.5
    return np.cumsum([np.interp(middles, list(stages), column) for column in weights.T], axis=1).T


def worst_gap(rows_by_consumer, expected):
    """After any round, in which each consumer gives a row."""
    rounds = np.array([[number // SPAN for number in ids(own)] for own in rows_by_consumer]).T
    given = np.cumsum([np.bincount(one, minlength=expected.shape[1]) for one in rounds], axis=0)
    return np.abs(given - expected[rounds.shape[1] - 1 :: rounds.shape[1]][: len(given)]).max()


def random_stages(r, count):
    rows = [0, *sorted(r.sample(range(1, 1500), r.randint(1, 3)))]
    stages = {row: [r.choice([0, 1, 3, 20]) for _ in range(count)] for row in rows}
    for weights in stages.values():
        weights[r.randrange(count)] += 1
    return stages


def ramped(sources, stages, **options):
    return blend(sources, stages[0], schedule={row: own for row, own in stages.items() if row}, ramp=True, **options)


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_all_consumers_together_follow_the_line_to_within_a_few_rows(sources, seed):
    r = random.Random(seed)
    stages = random_stages(r, count := r.randint(2, 5))
    mix, ranks, workers = ramped(sources[:count], stages, seed=r.choice([None, 1])), r.randint(1, 8), r.randint(1, 2)
    steps = max(stages) // (ranks * workers) or 1
    split = [mix.repeat(None).split_by_node(rank, ranks) for rank in range(ranks)]
    rows = [consume(own, worker, workers, steps)[0] for own in split for worker in range(workers)]
    assert worst_gap(rows, due(stages, 1800)) < 2 + len(stages)


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_a_resume_goes_on_along_the_line_on_any_layout(sources, seed):
    r = random.Random(seed)
    stages = random_stages(r, 3)
    mix = ramped(sources[:3], stages, seed=1).repeat(None)
    own = mix.split_by_node(1, 3)
    head, state = consume(own, limit=r.randrange(300))
    assert head + consume(own, limit=300, state=state)[0] == consume(own, limit=len(head) + 300)[0]

    given, current = [], mix
    for ranks in (4, 3, 7):
        rows, states = stopped(current, ranks, 1, r.randint(1, 90))
        given, current = given + ids(rows), mix.resume_from(states)
        counts = np.bincount(np.array(given) // SPAN, minlength=3)
        assert np.abs(counts - due(stages, len(given))[-1]).max() < 4 + len(stages)


@pytest.mark.parametrize("ranks", [1, 5])
def test_a_size_holds_the_rows_of_the_line_in_any_layout(sources, ranks):
    stages = {0: [9, 1], 1000: [1, 9]}
    mix = ramped(sources[:2], stages, sizes=600, seed=1)
    rows = ids(everything(mix, ranks))
    assert mix.count() == len(set(rows)) == 600 and sorted(rows) == sorted(ids(mix))
    assert sum(number < SPAN for number in rows) == pytest.approx(due(stages, 600)[-1, 0], abs=1)
    assert mix.indexed()[:]["id"] == ids(mix)


@pytest.mark.parametrize("strategy", ["first_exhausted", "all_exhausted", "all_exhausted_without_replacement"])
@pytest.mark.parametrize("length", [700, 9000])
def test_count_is_what_iterating_gives(sources, strategy, length):
    mix = ramped(sources[:3], {0: [5, 1, 0], length: [1, 2, 6]}, stopping_strategy=strategy)
    uses = Counter(ids(mix))
    assert mix.count() == uses.total()
    assert (len(uses) == 2700) == (strategy != "first_exhausted")
    assert (max(uses.values()) > 1) == (strategy == "all_exhausted")


def test_the_state_and_the_report_are_no_larger_than_a_plain_schedules(sources):
    def sizes(ramp):
        mix = blend(sources[:3], [1, 1, 1], schedule={10**9: [1, 5, 1]}, ramp=ramp).repeat(None)
        return len(json.dumps(stopped(mix, 2, 1, 150)[1])), len(str(mix.explain()).splitlines())

    (state, lines), (plain_state, plain_lines) = sizes(True), sizes(False)
    assert state <= plain_state and lines <= plain_lines


def test_progress_gives_the_weights_of_the_row_reached_and_validation_keeps_the_first(sources):
    splits = ramped(sources[:2], {0: [1, 1], 400: [0, 1]}, splits="8,2", sizes=[1000, 100])
    report = splits["train"].progress(stopped(splits["train"], 2, 1, 100)[1])
    assert [one.weight for one in report.sources.values()] == pytest.approx([0.25, 0.75])
    assert sum(number < SPAN for number in ids(splits["validation"])) == 50


def test_a_ramp_can_be_begun_at_a_resume_but_not_in_silence(sources):
    named = dict(zip("ab", sources, strict=False))
    plain, ramp = (blend(named, [1, 1], schedule={1000: [0, 1]}, ramp=on).repeat(None) for on in (False, True))
    _, states = stopped(plain, 2, 1, 250)
    with pytest.raises(StateError, match="allow_changes=True"):
        ramp.resume_from(states)
    rows, _ = stopped(ramp.resume_from(states, allow_changes=True), 4, 1, 125)
    assert sum(number < SPAN for number in ids(rows)) == pytest.approx(500 * 0.25 / 2, abs=2)


def test_a_ramp_needs_a_schedule(sources):
    with pytest.raises(ValueError, match="needs the stages to reach in schedule="):
        blend(sources, ramp=True)
