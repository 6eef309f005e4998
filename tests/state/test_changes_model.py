"""Runs that change their mix and their layout at random, against the lists of their sources' rows."""

import random
from collections import Counter

import pytest

from hf_reshard import blend
from tests.helpers import consume, load, seeds, stopped, write

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")

SEEDS = seeds(quick=4, at_release=12)
ROWS, SPAN = 1500, 100_000  # of each source, whose ids begin at a multiple of SPAN
NAMES = "abcd"
ABOVE = {
    "nothing": lambda d: d,
    "map": lambda d: d.map(lambda row: {"seen": True}),
    "shuffle": lambda d: d.shuffle(seed=5, buffer_size=40),
    "shuffle, map": lambda d: d.shuffle(seed=5, buffer_size=7).map(lambda row: {"seen": True}),
    "batched map": lambda d: d.map(lambda batch: batch, batched=True, batch_size=9),
    "filter, shuffle": lambda d: d.filter(lambda row: row["id"] % 10).shuffle(seed=5, buffer_size=20),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("sources"), {}
    for number, (name, suffix) in enumerate(zip(NAMES, ("jsonl", "parquet", "jsonl.gz", "jsonl"), strict=True)):
        rows = [{"id": number * SPAN + i} for i in range(ROWS)]
        found[name] = load(write(folder / f"{name}.{suffix}", rows, 100))
    return found


def source_of(row):
    return NAMES[row["id"] // SPAN]


def ids_of(name, rows):
    return [row["id"] for row in rows if source_of(row) == name]


def some_weights(r, names):
    weights = {name: r.choice([0, 1, 2, 5]) for name in names}
    return weights if any(weights.values()) else {**weights, r.choice(names): 1}


def expected_counts(stages, start, stop):
    """Of each source, among the blend's rows `start` to `stop`."""
    found = Counter()
    for (row, weights), end in zip(stages.items(), [*list(stages)[1:], stop], strict=True):
        for name, weight in weights.items():
            found[name] += max(min(end, stop) - max(row, start), 0) * weight / sum(weights.values())
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_every_row_of_a_pass_comes_once_and_the_weights_hold_at_once(sources, seed):
    r = random.Random(seed)
    above, shuffle_seed = r.choice(list(ABOVE)), r.choice([None, 3])
    end = r.choice(["first_exhausted", "all_exhausted", "all_exhausted_without_replacement", "endless", "sized"])
    split = r.choice([{}, {}, {"lanes": 6}, {"even": "drop"}])
    # These blends repeat rows, and even= cuts them by row number. So, as on a list, a rank may begin in a later pass.
    is_cut_whole = end == "all_exhausted" or (end == "sized" and above in ("batched map", "filter, shuffle"))
    ranks_repeat_early = "even" in split and is_cut_whole
    print(above, shuffle_seed, end, split)

    def build(stages, last=False):
        options = {"sizes": 10**5 if last else 2400} if end == "sized" else {}
        options |= {"stopping_strategy": end} if "exhausted" in end else {}
        options |= {"stopping_strategy": "all_exhausted"} if last and end == "first_exhausted" else {}
        chosen, schedule = {name: sources[name] for name in stages[0]}, {row: stages[row] for row in stages if row}
        mix = ABOVE[above](blend(chosen, stages[0], schedule=schedule, seed=shuffle_seed, **options))
        return mix.repeat(None) if end == "endless" else mix

    names, seen, states, stages = r.sample(NAMES, 2), [], None, None
    unused = [name for name in NAMES if name not in names]
    for _ in range(4):
        if not stages or r.random() < 0.7:
            if stages and len(names) > 1 and r.random() < 0.3:
                names.remove(r.choice(names))
            if stages and unused and r.random() < 0.5:
                names.insert(r.randint(0, len(names)), unused.pop())
            rows = [0, *sorted(r.sample(range(1, 600), r.choice([0, 0, 2])))]
            stages = {row: some_weights(r, names) for row in rows}
        ranks, workers = r.choice([(1, 1), (2, 1), (3, 1), (1, 2), (3, 2)])
        print(stages, ranks, workers)
        dataset = build(stages).resume_from(states, allow_changes=True) if states else build(stages)
        found, states = stopped(dataset, ranks, workers, r.randint(0, 12) * 12 // (ranks * workers), **split)
        if above in ("nothing", "map") and not (len(stages) > 1 and (end == "sized" or "even" in split)):
            slack = 2 * split.get("lanes", ranks * workers) * len(stages)
            expected = expected_counts(stages, len(seen), len(seen) + len(found))
            assert all(abs(len(ids_of(name, found)) - expected[name]) <= slack for name in NAMES)
        seen += found
        if "filter" not in above:
            report = dataset.progress(states).to_dict()
            counted = Counter({name: one["rows"] for name, one in report["sources"].items()})
            assert counted == Counter(map(source_of, seen)) and report["rows"] == len(seen)
    assert ranks_repeat_early or len({row["id"] for row in seen}) == len(seen)

    # One consumer reads on: each source must give its unread rows before any again.
    last = build({0: dict.fromkeys(names, 1)}, last=True).resume_from(states, allow_changes=True)
    lanes = split.get("lanes")  # their shares of a source differ by whole row groups, so some finish a pass early
    rest = consume(last.split_by_node(0, 1, **split), limit=len(names) * (2 * ROWS if lanes else ROWS + 500))[0]
    for name in names:
        every = {NAMES.index(name) * SPAN + i for i in range(ROWS) if i % 10 or "filter" not in above}
        unread, given = every - set(ids_of(name, seen)), ids_of(name, rest)
        assert len(unread - set(given)) <= (8 if "even" in split else 0)
        due = given[
            : max(0, len(unread) - (2 * ROWS // 3 if lanes else 50 if "shuffle" in above else 8 if split else 0))
        ]
        assert ranks_repeat_early or (len(set(due)) == len(due) and set(due) <= unread)


def test_a_source_is_dropped_after_even_ranks_have_cut_a_begun_batch(sources):
    def mix(names):
        return ABOVE["batched map"](blend({name: sources[name] for name in names}, dict.fromkeys(names, 1)))

    seen, states = stopped(mix("ab"), 3, 1, 4, even="drop")
    more, states = stopped(mix("ab").resume_from(states), 7, 1, 1, even="drop")
    more_still, states = stopped(mix("ab").resume_from(states), 2, 1, 1, even="drop")
    rest = list(mix("a").resume_from(states, allow_changes=True))
    assert sorted(ids_of("a", seen + more + more_still + rest)) == list(range(ROWS))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_schedule_gives_each_stage_its_weights_in_any_layout(sources, seed):
    r = random.Random(seed)
    names = r.sample(NAMES, r.randint(1, 4))
    stages = {row: some_weights(r, names) for row in [0, *sorted(r.sample(range(12, 1200, 12), 3))]}
    sizes = r.choice([None, 1200])
    schedule = {row: weights for row, weights in stages.items() if row}
    mix = blend({n: sources[n] for n in names}, stages[0], schedule=schedule, sizes=sizes, seed=r.choice([None, 1]))
    mix, seen, states, split = mix if sizes else mix.repeat(None), [], None, r.choice([{}, {"lanes": 6}])
    for _ in range(4):
        ranks, workers = r.choice([(1, 1), (2, 1), (3, 1), (1, 2), (3, 2)])
        dataset = mix.resume_from(states) if states else mix
        found, states = stopped(dataset, ranks, workers, 240 // (ranks * workers), **split)
        seen += found
        expected = expected_counts(stages, 0, len(seen))
        assert all(abs(len(ids_of(name, seen)) - expected[name]) <= 24 for name in names)
    assert len({row["id"] for row in seen}) == len(seen) == 4 * 240
    if sizes:
        seen += stopped(mix.resume_from(states), 3, 1, None, **split)[0]
        assert sorted(row["id"] for row in seen) == sorted(row["id"] for row in mix)
