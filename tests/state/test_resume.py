import json
import shutil
from collections import Counter

import pytest

import hf_reshard
from hf_reshard import StateError
from tests.helpers import consume, everything, ids, load, metered, numbered, stopped, write


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "data" / "a.jsonl", numbered(3000))


@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_seeks(tmp_path, shuffle):
    path = write(tmp_path / "a.jsonl", numbered(50_000, width=200))
    dataset = load(path).shuffle(buffer_size=500) if shuffle else load(path)
    first, state = consume(dataset, limit=45_123)
    with metered() as meter:
        assert sorted(ids(first + consume(dataset, state=state)[0])) == list(range(50_000))
    assert meter.bytes < 0.15 * path.stat().st_size and len(json.dumps(state)) < 1000


def test_a_state_is_used_once_and_moves_with_its_files(path, tmp_path):
    state = consume(load(path), limit=2990)[1]
    moved = load(shutil.copytree(path.parent, tmp_path / "elsewhere") / "a.jsonl")
    moved.load_state_dict(state)
    assert moved.state_dict() == state
    assert (ids(moved), len(list(moved))) == (list(range(2990, 3000)), 3000)


def test_batches_resume_too(path):
    dataset = load(path).shuffle().with_format("numpy")
    batches = dataset.iter(64)
    next(batches)
    state = dataset.state_dict()
    rest = [batch["id"].tolist() for batch in batches]
    dataset.load_state_dict(state)
    assert [batch["id"].tolist() for batch in dataset.iter(64)] == rest


def test_a_state_that_does_not_fit_says_why(path, tmp_path):
    dataset = load(path).shuffle(seed=1)
    _, states = stopped(dataset, 2, 1, 10)
    other = load(write(tmp_path / "a.jsonl", numbered(3001))).shuffle(seed=1)
    for wrong, cause in [
        (other.split_by_node(0, 2), "other files"),
        (load(path).shuffle(seed=2).split_by_node(0, 2), "another chain"),
        (dataset.split_by_node(0, 3), "another layout"),
        (dataset.split_by_node(1, 2), "another layout"),
    ]:
        with pytest.raises(StateError, match=f"{cause}.*resume_from"):
            wrong.load_state_dict(states[0])
    with pytest.raises(StateError, match="another layout"):
        consume(dataset.split_by_node(0, 2), 0, 2, state=states[0])
    for given, cause in [(states[:1], "rank 1.*missing"), ([states[0]] * 2, "is missing"), ([{}], "no saved state")]:
        with pytest.raises(StateError, match=cause):
            dataset.resume_from(given)
    with pytest.raises(StateError, match="other files"):
        other.resume_from(states)
    with pytest.raises(StateError, match="format version 99"):
        dataset.load_state_dict({**states[0], "hf_reshard_state": 99})


def test_steps_after_the_split_and_after_resume_from(path):
    def tail(dataset):
        return dataset.shuffle(seed=3, buffer_size=50).filter(lambda row: row["id"] % 2)

    base = load(path)
    done = [consume(tail(base.split_by_node(rank, 2)), limit=300) for rank in range(2)]
    states, seen = [state for _, state in done], ids(row for rows, _ in done for row in rows)
    rest = ids(row for rank in range(3) for row in tail(base.resume_from(states).split_by_node(rank, 3)))
    assert sorted(seen + rest) == list(range(1, 3000, 2))
    longer = tail(base).resume_from(states).map(lambda row: {"id": -row["id"]})
    first, state = consume(longer, limit=100)
    assert sorted(seen + [-i for i in ids(first + consume(longer, state=state)[0])]) == list(range(1, 3000, 2))


def test_a_resumed_runs_state_loads_into_the_plain_chain(path):
    dataset = load(path).shuffle()
    _, states = stopped(dataset, 4, 2, 100)
    own = dataset.resume_from(states).split_by_node(1, 3)
    first, state = consume(own, limit=50)
    assert first + consume(dataset.split_by_node(1, 3), state=state)[0] == list(own)


def test_an_endless_run_keeps_every_row_at_the_same_rate(path):
    dataset = load(path).shuffle().repeat(None)
    seen, states = stopped(dataset, 4, 1, 1000)
    more, states = stopped(dataset.resume_from(states), 3, 1, 2000)
    counts = Counter(ids(seen + more + stopped(dataset.resume_from(states), 5, 1, 4000)[0]))
    assert len(counts) == 3000 and min(counts.values()) >= 6 and max(counts.values()) <= 14


def steps(dataset, ranks, workers, count=None, **options):
    """Each step's set of batches, and the states after them."""
    lanes, size, batches, states = 12, 4, [], []
    each = lanes // (ranks * workers)
    for rank in range(ranks):
        for worker in range(workers):
            own = options.get("after", lambda d: d)(
                dataset.split_by_node(rank, ranks, lanes=lanes, batch_size=size, even=options.get("even"))
            )
            rows, state = consume(own, worker, workers, count and count * each * size)
            batches.append([json.dumps(rows[at : at + size]) for at in range(0, len(rows), size)])
            states.append(state)
    return [
        sorted(b for own in batches for b in own[s * each : (s + 1) * each]) for s in range(len(batches[0]) // each)
    ], states


@pytest.mark.parametrize("kind", ["shuffle", "even", "blend", "pack"])
def test_lanes_give_the_same_batches_in_any_layout(path, kind):
    dataset, options = load(path).shuffle(buffer_size=100), {}
    if kind == "even":
        dataset, options = dataset.filter(lambda row: row["id"] % 7), {"even": "drop"}
    elif kind == "blend":
        dataset = hf_reshard.blend([dataset, dataset.skip(500)], [3, 7], seed=1)
    elif kind == "pack":
        options = {"after": lambda d: d.map(lambda row: {"input_ids": [row["id"]] * (row["id"] % 9)}).pack(5)}
    expected, _ = steps(dataset, 1, 1, 20, **options)
    first, states = steps(dataset, 2, 3, 7, **options)
    second, states = steps(dataset.resume_from(states), 4, 1, 5, **options)
    assert first + second + steps(dataset.resume_from(states), 3, 2, 8, **options)[0] == expected


def test_lanes_hold_every_row_and_refuse_other_layouts(path):
    dataset = load(path)
    assert sorted(ids(everything(dataset, 2, 2, lanes=8, batch_size=5))) == list(range(3000))
    with pytest.raises(ValueError, match="lanes=8 .* 3 consumers"):
        dataset.split_by_node(0, 3, lanes=8)
    with pytest.raises(ValueError, match="lanes=8 .* 6 consumers"):
        everything(dataset, 2, 3, lanes=8)


@pytest.mark.parametrize("step", ["map", "filter"])
def test_lanes_with_row_numbers_after_them_still_give_the_rows_left(tmp_path, step):
    dataset = load(write(tmp_path / "a.jsonl", numbered(100)))

    def split(source, rank, ranks):
        own = source.split_by_node(rank, ranks, lanes=4)
        return getattr(own, step)(lambda row, index: {"index": index}, with_indices=True)

    heads, states = zip(*(consume(split(dataset, rank, 2), limit=5) for rank in range(2)), strict=True)
    assert sorted(ids(sum(heads, list(split(dataset.resume_from(states), 0, 1))))) == list(range(100))


@pytest.mark.parametrize(
    "step", [lambda d: d.take(10**6), lambda d: d.skip(0), lambda d: d.map(lambda row, i: {}, with_indices=True)]
)
def test_steps_that_number_rows_keep_the_epoch_that_was_resumed(path, step):
    dataset = load(path).shuffle(seed=0, buffer_size=100)
    dataset.set_epoch(3)
    head, state = consume(dataset, limit=1234)
    assert sorted(ids(head + everything(step(dataset.resume_from([state])), 2))) == list(range(3000))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_tar_can_be_cut_half_way_between_two_rows(tmp_path, is_shuffled):
    dataset = load(write(tmp_path / "a.tar", numbered(200)), columns=["id"])
    for stop in range(40, 46):
        rest = dataset.take(stop).skip(3)
        assert sorted(ids(everything(rest.shuffle(buffer_size=8) if is_shuffled else rest, 2))) == list(range(3, stop))
        states = [consume(dataset.shard(2, 0), limit=stop)[1]]
        assert ids(everything(dataset.shard(2, 0).resume_from(states), 4))[:1] == [stop]
