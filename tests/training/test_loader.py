"""The loader of a job with one rank. test_jobs.py has several."""

import json
from unittest import mock

import pytest
import torch

import hf_reshard
from hf_reshard import ReshardWarning, StateError, blend
from hf_reshard.state.state import State
from tests.helpers import load, numbered, stopped, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def dataset(tmp_path):
    return load(write(tmp_path / "data.jsonl", numbered(200))).shuffle(seed=1, buffer_size=20)


def batches(loader, count=None):
    return [batch["id"].tolist() for _, batch in zip(range(count or 10**6), loader, strict=False)]


def rows(loader, count=None):
    return sum(batches(loader, count), [])


WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


@pytest.mark.parametrize("options", WORKERS, ids=str)
def test_each_loop_is_another_epoch_even_if_the_last_was_left_early(dataset, options):
    loader = dataset.loader(8, **options)
    peeked, first, second = rows(loader, 2), rows(loader), rows(loader)
    assert peeked != first[:16] and first != second and sorted(first) == sorted(second) == list(range(200))
    assert loader.epoch == 3
    for epoch, expected in (0, peeked), (0, peeked), (2, second[:16]):
        loader.set_epoch(epoch)
        assert rows(loader, 2) == expected


@pytest.mark.filterwarnings("error")
def test_a_plain_loader_gives_no_warning(dataset):
    assert sorted(rows(dataset.loader(batch_size=8))) == list(range(200))


def test_a_pass_is_whole_once_its_last_batch_is_out(dataset):
    loader = dataset.loader(8, even="drop")
    assert rows(loader, len(loader)) != rows(loader, len(loader)) and loader.epoch == 1


def test_an_endless_dataset_goes_on(dataset):
    loader = dataset.repeat(None).loader(8)
    assert rows(loader, 3) + rows(loader, 40) == rows(dataset.repeat(None).loader(8), 43)


@pytest.mark.parametrize("options", [*WORKERS, {"num_workers": 3, "even": "drop"}], ids=str)
@pytest.mark.parametrize("steps", [0, 7])
def test_a_state_gives_the_same_batches_and_then_the_next_epoch(dataset, options, steps):
    loader = dataset.loader(8, **options)
    loader.set_epoch(2)
    running = iter(loader)
    for _ in range(steps):
        next(running)
    state, resumed = json.loads(json.dumps(loader.state_dict())), dataset.loader(8, **options)
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state
    resumed.set_epoch(0)  # as a loop over the epochs does
    assert batches(resumed) == batches(running)
    assert batches(resumed) == batches(loader) and loader.epoch == 4


@pytest.mark.parametrize("even", ["lockstep", "drop"])
def test_states_move_between_numbers_of_workers(dataset, even):
    seen, state = [], None
    for workers in (2, 0, 3, 3):
        loader = dataset.loader(8, num_workers=workers, even=even)
        if state:
            loader.load_state_dict(state)
        seen += rows(loader, 5)
        state = loader.state_dict()
    assert sorted(seen + [row["id"] for row in dataset.resume_from(state)]) == list(range(200))


def test_a_state_after_a_pass_begins_the_next(dataset):
    loader, resumed = dataset.loader(8), dataset.loader(8, num_workers=2)
    rows(loader)
    resumed.load_state_dict(loader.state_dict())
    dataset.set_epoch(1)
    assert rows(resumed) == rows(dataset.loader(8, num_workers=2))


def test_after_resume_from_only_the_first_pass_is_short(dataset):
    _, states = stopped(dataset, 2, 1, 75)
    loader, again = dataset.resume_from(states).loader(8), dataset.loader(8)
    again.load_state_dict(loader.state_dict())
    assert [len(rows(loader)) for _ in range(3)] == [50, 200, 200] and len(rows(again)) == 50


@pytest.mark.release
def test_spawned_workers(dataset):
    loader = dataset.filter(lambda row: row["id"] % 2).loader(8, num_workers=1, multiprocessing_context="spawn")
    assert sorted(rows(loader)) == list(range(1, 200, 2))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("chain", "options"),
    [
        (lambda d: d, {"even": "drop", "num_workers": 2}),
        (lambda d: d.filter(lambda row: row["id"] % 3), {"even": "pad", "num_workers": 2, "drop_last": True}),
        (lambda d: d, {"even": "drop", "lanes": 6}),
        (lambda d: blend([d, d], sizes=137, seed=0).map(lambda row: row), {"num_workers": 2}),
        (lambda d: blend([d], sizes=137), {"lanes": 6}),
    ],
)
def test_the_length_is_the_number_of_steps(dataset, monkeypatch, chain, options, ranks):
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    monkeypatch.setenv("RANK", str(ranks - 1))
    loader = chain(dataset).loader(7, **options)
    assert len(loader) == len(batches(loader)) == len(batches(loader))


def test_an_unknown_length_says_what_would_make_it_known(dataset):
    with pytest.raises(TypeError, match='even="drop"'):
        len(dataset.loader(8))
    assert dataset.loader(8) and isinstance(dataset.loader(), torch.utils.data.DataLoader)


def test_another_mix_needs_allow_changes(dataset):
    sources = {"a": dataset, "b": dataset.map(lambda row: {"id": row["id"] + 1000})}
    loader = blend(sources, [1, 1]).loader(10, num_workers=2)
    before, changed = rows(loader, 4), blend(sources, [1, 4])
    assert loader.progress().to_dict()["sources"]["a"]["rows"] == 20
    with pytest.raises(StateError, match="allow_changes=True"):
        changed.loader(10, num_workers=2).load_state_dict(loader.state_dict())
    resumed = changed.loader(10, num_workers=2, allow_changes=True)
    resumed.load_state_dict(loader.state_dict())
    assert len({*before, *rows(resumed, 10)}) == 140
    assert [one["rows"] for one in resumed.progress().to_dict()["sources"].values()] == pytest.approx([40, 100], abs=1)


def test_a_state_that_is_damaged_or_from_other_data_is_refused(dataset):
    state = dataset.loader(8).state_dict()
    with pytest.raises(StateError, match="damaged"):
        dataset.loader(8).load_state_dict({key: text.replace('"steps":0', '"steps":1') for key, text in state.items()})
    for other in (dataset.skip(1), dataset.shuffle(seed=2)):
        with pytest.raises(StateError, match="another chain"):
            other.loader(8).load_state_dict(state)
    with pytest.raises(StateError, match="no saved state"):
        dataset.loader(8).load_state_dict({"model": 1})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"even": True}, "even=True"),
        ({"in_order": False}, "in_order"),
        ({"batch_size": 0}, "batch_size"),
        ({"shuffle": True}, r"ds.shuffle\(seed=0\).loader"),
        ({"seed": 0}, r"ds.shuffle\(seed=0\).loader"),
        ({"sampler": [1]}, "no sampler=; it gives each rank its own rows"),
        ({"batch_sampler": [[1]]}, "no batch_sampler="),
        ({"workers": 2}, "did you mean num_workers=?"),
        ({"xyz": 2}, "no argument 'xyz'; it takes .*collate_fn"),
    ],
)
def test_bad_options(dataset, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        dataset.loader(**options)


def test_resume_from_takes_equal_duplicates_only(dataset):
    states = stopped(dataset, 2, 1, 10)[1]
    assert dataset.resume_from(states * 2).count() == 180
    with pytest.raises(StateError, match="two states that differ"):
        dataset.resume_from(states + stopped(dataset, 2, 1, 11)[1])


def test_lockstep_passes_on_the_state_and_the_epoch(dataset):
    from torch.distributed.checkpoint.stateful import Stateful
    from torchdata.stateful_dataloader import StatefulDataLoader

    first, second = (hf_reshard.lockstep(StatefulDataLoader(dataset.skip(0), batch_size=8)) for _ in range(2))
    first.set_epoch(2)
    running = iter(first)
    next(running)
    second.load_state_dict(first.state_dict())
    assert batches(second) == batches(running) and second.dataset.epoch == 2
    assert isinstance(first, Stateful) and not isinstance(hf_reshard.lockstep([1]), Stateful)


def test_an_unsplit_dataset_in_a_job_warns_once(dataset, monkeypatch, recwarn):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.warns(ReshardWarning, match="all ranks get the same rows"):
        list(dataset)
    for quiet in (dataset, dataset.split_by_node(), dataset.shard(2, 1), dataset.split_by_node(0, 1), dataset.loader()):
        list(quiet)
    assert not [one for one in recwarn if one.category is ReshardWarning]


def test_accelerate_leaves_a_loader_as_it_is(dataset):
    from accelerate import Accelerator

    loader = dataset.loader(8)
    assert Accelerator(cpu=True).prepare(loader) is loader


def test_lanes_give_the_same_batches_on_other_workers_and_across_a_resume(dataset):
    expected, loader = batches(dataset.loader(5, lanes=4), 16), dataset.loader(5, lanes=4, num_workers=2)
    found, resumed = batches(loader, 8), dataset.loader(5, lanes=4, num_workers=1)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(found) == sorted(expected[:8]) and batches(resumed, 8) == expected[8:]


def test_packed_rows_with_boundaries_make_batches(dataset):
    tokens = dataset.map(lambda row: {"input_ids": [1] * (1 + row["id"] % 9)})
    mix = blend([tokens], pack={"seq_len": 16, "boundaries": True, "keep": "id"}, seed=0)
    batch = next(iter(mix.repeat(None).with_format("torch").loader(batch_size=4, num_workers=1)))
    assert batch["input_ids"].shape == batch["position_ids"].shape == (4, 16)
    assert [int(lengths.sum()) for lengths in batch["seq_lengths"]] == [16] * 4 and len(batch["id"]) == 4
    fitted = next(iter(tokens.pack(16, strategy="best_fit").loader(batch_size=4)))
    assert len(fitted["input_ids"]) == 4 and all(0 < len(row) <= 16 for row in fitted["input_ids"])
    padded = tokens.pack(16, strategy="best_fit").map(lambda row: {"input_ids": (row["input_ids"] + [0] * 16)[:16]})
    assert next(iter(padded.with_format("torch").loader(batch_size=4)))["input_ids"].shape == (4, 16)


def test_a_resumed_loader_saves_without_loading_all_the_old_states_again(dataset):
    loader = dataset.loader(4)
    loader.load_state_dict(stopped(dataset, 16, 1, 2)[1])
    batches(loader, 2)
    with mock.patch.object(State, "load", wraps=State.load) as loaded:
        loader.state_dict()
    assert loaded.call_count <= 1
