"""resume_from(allow_changes=True) and schedule=: what tests/state/test_changes_model.py doesn't cover."""

from collections import Counter

import pytest

from hf_reshard import ReshardWarning, StateError, blend
from tests.helpers import consume, everything, ids, load, numbered, stopped, write

pytestmark = pytest.mark.filterwarnings("ignore:the blend ended", "ignore:source .* ran out")
SPAN = 100_000  # each source's ids begin at a multiple of it
ONCE = {"stopping_strategy": "all_exhausted_without_replacement"}


@pytest.fixture
def sources(tmp_path):
    return {name: load(write(tmp_path / f"{name}.jsonl", numbered(600, n * SPAN))) for n, name in enumerate("abc")}


def mixed(sources, weights, **options):
    return blend({name: sources[name] for name in weights}, weights, **options)


@pytest.mark.parametrize("options", [{}, {"seed": 1}, {"seed": 1, "sizes": 900}], ids=str)
@pytest.mark.parametrize("shuffles", [False, True])
def test_packed_sources_go_on_in_mid_document(tmp_path, options, shuffles):
    def tokens(number):
        rows = [
            {"input_ids": list(range(start, start + 250))} for start in range(number * SPAN, (number + 1) * SPAN, 2500)
        ]
        return load(write(tmp_path / f"{number}.jsonl", rows))

    def build(weights, **changes):
        mix = mixed(sources, weights, pack={"seq_len": 16}, **options | changes)
        return mix.shuffle(seed=2, buffer_size=10) if shuffles and "seed" in options else mix

    sources = {name: tokens(number) for number, name in enumerate("abc")}
    first, states = stopped(build({"a": 1, "b": 1}), 2, 1, 37)
    second, states = stopped(build({"c": 1, "a": 1, "b": 3}).resume_from(states, allow_changes=True), 3, 1, 50)
    last = build({"a": 1, "b": 1, "c": 1}, sizes=None, **ONCE).resume_from(states, allow_changes=True)
    given = Counter(token for row in first + second + everything(last, 1) for token in row["input_ids"])
    assert set(given.values()) == {1}
    assert 30_000 - len(given) < 3 * 6 * 16  # less than a sequence at the end of each share
    counts = Counter(row["input_ids"][0] // SPAN for row in second)
    assert [counts[number] for number in range(3)] == pytest.approx([30, 90, 30], abs=12 if shuffles else 3)


def test_without_the_flag_the_refusal_names_it(sources):
    _, states = stopped(mixed(sources, {"a": 1, "b": 1}), 2, 1, 10)
    for weights in ({"a": 1, "b": 2}, {"a": 1, "b": 1, "c": 1}, {"a": 1}):
        with pytest.raises(StateError, match="allow_changes=True"):
            mixed(sources, weights).resume_from(states)


def test_a_kept_source_that_differs_is_refused_by_name(sources):
    _, states = stopped(mixed(sources, {"a": 1, "b": 1}), 2, 1, 10)
    for other, what in ((sources["c"], "files"), (sources["b"].skip(1), "steps")):
        with pytest.raises(StateError, match=f"source 'b' was saved with other {what}"):
            mixed({**sources, "b": other}, {"a": 1, "b": 2}).resume_from(states, allow_changes=True)
    with pytest.raises(StateError, match="shuffle"):
        mixed(sources, {"a": 1, "b": 2}).shuffle(seed=1).take(5).resume_from(
            stopped(mixed(sources, {"a": 1, "b": 1}).shuffle(seed=2).take(5), 1, 1, 1)[1], allow_changes=True
        )


def test_a_renamed_source_begins_anew_with_a_warning(sources):
    _, states = stopped(mixed(sources, {"a": 1}), 1, 1, 10)
    renamed = blend({"web": sources["a"], "b": sources["b"]}, [1, 1], **ONCE)
    with pytest.warns(ReshardWarning, match="'web' is new.*looks like 'a'"):
        assert len(list(renamed.resume_from(states, allow_changes=True))) == 1200


LATER_STEPS = {
    "take": lambda d: d.take(900),
    "skip": lambda d: d.skip(0),
    "shuffle": lambda d: d.shuffle(seed=1),
    "shuffled take": lambda d: d.shuffle(seed=1).take(900),
    "shard": lambda d: d.shard(1, 0),
    "indices": lambda d: d.map(lambda row, index: {"index": index}, with_indices=True),
    "batched map": lambda d: d.map(lambda batch: {"n": batch["id"]}, batched=True, batch_size=7),
    "filter and shuffle": lambda d: d.filter(lambda row: row["id"] % 9).shuffle(),
    "repeat": lambda d: d.repeat(2),
}


@pytest.mark.parametrize("later", LATER_STEPS)
@pytest.mark.parametrize(
    "after_split", [lambda own: own, lambda own: own.shuffle(3, buffer_size=10)], ids=["", "shuffled"]
)
@pytest.mark.parametrize("even", [None, "drop"])
@pytest.mark.release
def test_a_mix_can_be_changed_after_any_step(sources, later, after_split, even):
    def build(weights):
        return LATER_STEPS[later](mixed(sources, weights, **ONCE))

    before, states = stopped(build({"a": 1, "b": 1}), 2, 1, 40, then=after_split, even=even)
    changed = build({"b": 1, "c": 3, "a": 1}).resume_from(states, allow_changes=True)
    shares = [ids(after_split(changed.split_by_node(rank, 3))) for rank in range(3)]
    uses = Counter(ids(before) + sum(shares, []))
    if "take" in later:
        assert len(uses) == uses.total() == 900
    else:
        assert uses == Counter(ids(build({"a": 1, "b": 1, "c": 1})))
    head = [number for own in shares for number in own[:60]]
    if later != "indices":  # for which ranks get stretches of the rows
        assert sum(number >= 2 * SPAN for number in head) == pytest.approx(108, abs=12)


def test_a_schedule_beneath_a_take_is_followed_by_all_ranks(sources):
    mix = mixed(sources, {"a": 1, "b": 0}, schedule={20: [0, 1]}).take(100)
    for rank in range(2):
        assert [number // SPAN for number in ids(mix.split_by_node(rank, 2))] == [0] * 10 + [1] * 40


def test_a_paused_source_keeps_its_place(sources):
    mix = mixed(sources, {"a": 1, "b": 1}, schedule={20: {"a": 0, "b": 1}, 50: {"a": 1, "b": 0}})
    assert ids(mix.take(60))[20:] == [*range(SPAN + 10, SPAN + 40), *range(10, 20)]


def test_a_schedule_goes_with_splits_sizes_and_pack(tmp_path):
    files = {n: str(write(tmp_path / f"{n}.jsonl", [{"input_ids": [n] * 30}] * 500)) for n in (0, 1)}
    options = {"splits": "9,1", "sizes": [400, 40], "pack": {"seq_len": 8}, "seed": 0}
    splits = blend(list(files.values()), [1, 0], schedule={100: [1, 2]}, **options)
    for rank in range(4):
        found = [row["input_ids"][0] for row in splits["train"].split_by_node(rank, 4)]
        assert not any(found[:25]) and len(found) == 100 and sum(found) == 50
    assert splits["validation"].count() == 40


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ([1, 2], "takes a dict"),
        ({-1: [1, 1]}, "a row in schedule"),
        ({5: [1]}, r"1 weights for 2 sources in schedule\[5\]"),
        ({5: [0, 0]}, "all are zero"),
        ({5: {"a": 1, "z": 1}}, "the sources are"),
    ],
)
def test_bad_schedules(sources, schedule, cause):
    with pytest.raises(ValueError, match=cause):
        mixed(sources, {"a": 1, "b": 1}, schedule=schedule)


def test_a_schedule_that_the_ranks_would_not_share_warns(sources):
    with pytest.warns(ReshardWarning, match="won't go through its schedule together"):
        mixed(sources, {"a": 1, "b": 1}, schedule={20: [1, 2]}).map(lambda *_: {}, with_indices=True).split_by_node(
            0, 2
        )


def test_a_consumer_goes_on_from_its_own_state_after_a_change(sources):
    _, states = stopped(mixed(sources, {"a": 1, "b": 1}, seed=1).repeat(None), 2, 2, 30)
    changed = mixed(sources, {"c": 1, "b": 2}, seed=1).repeat(None)
    own = changed.resume_from(states, allow_changes=True).split_by_node(1, 3)
    first, state = consume(own, limit=100)
    assert first + consume(changed.split_by_node(1, 3), limit=700, state=state)[0] == consume(own, limit=800)[0]


def test_sources_that_were_split_by_node_resume(sources):
    def own(rank, ranks):
        return blend({name: sources[name].split_by_node(rank, ranks) for name in "ab"}, [1, 2], **ONCE)

    for rank in range(2):
        first, state = consume(own(rank, 2), limit=50)
        assert first + consume(own(rank, 2), state=state)[0] == list(own(rank, 2))
