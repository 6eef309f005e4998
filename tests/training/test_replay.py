"""replay() and skip(), held to what a real loader gives. test_jobs.py runs these on several ranks too."""

import json
import os
from itertools import islice
from unittest import mock

import pytest

from hf_reshard import StateError, blend
from tests.chain.test_list_model import random_chain
from tests.helpers import everything, ids, load, numbered, write
from tests.training.ranks import gathered, rank_count
from tests.training.test_rebalancing import gzip_files, one_language

pytestmark = [pytest.mark.ranks, pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")]


def with_tokens(dataset):
    """A token is its document's id."""
    return dataset.map(lambda row: {"input_ids": [row["id"]] * (1 + row["id"] % 9)})


def packed_blend(folder, **options):
    sources = [with_tokens(load(write(folder / f"{n}.jsonl", numbered(300, 1000 * n)))) for n in range(2)]
    pack = {"seq_len": 16, **options}
    return blend(sources, [3, 1], schedule={90: [1, 3]}, ramp=True, pack=pack, seed=1).repeat(None)


JOBS = {
    "uneven ranks": (one_language, {"batch_size": 16}),
    "shuffled": (lambda folder: gzip_files(folder).shuffle(seed=1), {"batch_size": 7, "drop_last": True}),
    "no batches": (lambda folder: gzip_files(folder).take(50), {"batch_size": None}),
    "lockstep": (gzip_files, {"batch_size": 7, "even": "lockstep"}),
    "padded": (gzip_files, {"batch_size": 7, "even": "pad"}),
    "by tokens": (lambda folder: with_tokens(gzip_files(folder)), {"max_tokens": 40}),
    "lanes": (packed_blend, {"batch_size": 2, "lanes": 12}),
    "packed blend": (packed_blend, {"batch_size": 2}),
    "best fit": (lambda folder: packed_blend(folder, strategy="best_fit"), {"batch_size": 2}),
}


def run(loader, steps):
    """Over as many epochs as it takes: the state before each step, and each rank's rows in it."""
    states, batches = [json.loads(json.dumps(loader.state_dict()))], []
    for _ in range(steps):
        for batch in islice(loader, steps - len(batches)) if len(batches) < steps else ():
            batches.append(batch if loader.batch_size else [batch])
            states.append(loader.state_dict())
    return states, list(map(list, zip(*gathered(batches), strict=True)))


def unchanged(rows):
    return rows


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.release)])
@pytest.mark.parametrize("name", JOBS)
def test_replay_gives_each_ranks_rows_in_the_next_steps(tmp_path, name, workers):
    build, options = JOBS[name]
    dataset = build(tmp_path)
    states, steps = run(dataset.loader(num_workers=workers, collate_fn=unchanged, **options), 80)
    with mock.patch("torch.distributed.is_initialized", return_value=False):
        for start in (0, 3, 17, 41):
            assert dataset.replay(states[start], steps=39) == steps[start : start + 39], start


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", 4))))
def test_replay_of_random_chains_with_origins(tmp_path, seed):
    r, dataset, rows, names = random_chain(tmp_path, seed + 80_000)
    loader = dataset.loader(r.choice([1, 3, 20]), num_workers=r.choice([0, 0, 2]), collate_fn=unchanged)
    states, steps = run(loader, 12)
    start = r.randint(0, len(steps))
    replayed = dataset.replay(states[start], len(steps) - start, origins=True)
    for row in (row for step in replayed for batch in step for row in batch):
        assert all(one["file"] and one["place"] >= 0 for one in row.pop("__origins__"))
    assert replayed == steps[start:]


def test_replay_after_a_resume_on_other_workers(tmp_path):
    dataset = packed_blend(tmp_path)
    resumed = dataset.loader(3, collate_fn=unchanged)
    resumed.load_state_dict(run(dataset.loader(2, num_workers=2, collate_fn=unchanged), 9)[0][-1])
    states, steps = run(resumed, 8)
    assert dataset.replay(states[2], 6) == steps[2:]


@pytest.mark.parametrize("options", [{}, {"strategy": "best_fit"}], ids=str)
def test_origins_name_each_document_of_a_packed_row(tmp_path, options):
    dataset = packed_blend(tmp_path, **options)
    [step] = dataset.replay(run(dataset.loader(8, collate_fn=unchanged), 5)[0][-1], origins=True)
    assert [len(batch) for batch in step] == [8] * rank_count()
    for row in sum(step, []):
        found = [document_at(**origin)["id"] for origin in row["__origins__"]]
        assert found == list(dict.fromkeys(row["input_ids"]))


def document_at(file, place):
    with open(file, "rb") as lines:
        lines.seek(place)
        return json.loads(lines.readline())


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet", "a.arrow", "a.tar", "a.json"])
def test_an_origin_is_what_id_column_names(tmp_path, name):
    path = write(tmp_path / name, numbered(40), group=7)
    dataset, named = load(path).shuffle(seed=1), {row["id"]: row["at"] for row in load(path, id_column="at")}
    rows = dataset.replay(dataset.loader(9).state_dict(), origins=True)[0][0]
    assert len(rows) == 9
    for row in rows:
        [origin] = row["__origins__"]
        assert origin["file"] == str(path) and named[row["id"]].endswith(f":{origin['place']}")


def test_replay_refuses_other_states(tmp_path):
    dataset = gzip_files(tmp_path)
    with pytest.raises(StateError, match="of a loader"):
        dataset.replay(dataset.state_dict())
    with pytest.raises(StateError, match="another chain"):
        dataset.shuffle(seed=1).replay(dataset.loader(2).state_dict())


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.release)])
@pytest.mark.parametrize("name", ["uneven ranks", "packed blend"])
def test_skip_passes_over_steps_before_a_loop_and_inside_one(tmp_path, name, workers):
    build, options = JOBS[name]
    dataset, options = build(tmp_path), {**options, "num_workers": workers, "collate_fn": unchanged}
    states, steps = run(dataset.loader(**options), 75)

    resumed = dataset.loader(**options)
    resumed.load_state_dict(states[3])
    resumed.skip(2)
    assert dataset.replay(resumed.state_dict(), 3) == steps[5:8] == run(resumed, 3)[1]

    loader, own = dataset.loader(**options), []
    for batch in loader:
        own.append(batch)
        if len(own) == 2:
            loader.skip(4)
        if len(own) == 5:
            break
    assert list(map(list, zip(*gathered(own), strict=True))) == steps[:2] + steps[6:9]
    assert dataset.progress(loader.state_dict()).skipped_steps == loader.progress().skipped_steps == 4

    resumed.load_state_dict(loader.state_dict())
    resumed.skip(60)  # beyond the epoch's end, where there is one
    assert run(resumed, 6)[1] == steps[69:] and resumed.progress().skipped_steps == 64


def test_skipped_rows_count_as_given_on_another_layout(tmp_path):
    dataset = gzip_files(tmp_path)
    loader = dataset.loader(7, collate_fn=ids)
    skipped = [ids(batch) for step in dataset.replay(loader.state_dict(), 3) for batch in step]
    loader.skip(3)
    rest = everything(dataset.resume_from(loader.state_dict()), 5, even=False)
    assert sorted(sum(skipped, ids(rest))) == list(range(505))
