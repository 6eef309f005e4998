"""Real DataLoader workers, and real ranks under torchrun."""

from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from hf_reshard import ReshardWarning, blend
from tests.helpers import ids, load, numbered, write
from tests.training.ranks import reports, torchrun

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")


@pytest.fixture
def dataset(tmp_path):
    return load(write(tmp_path / "data.jsonl", numbered(1000)))


def flat(batches):
    return [i for batch in batches for i in batch["id"].tolist()]


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.release)])
def test_persistent_workers_follow_the_epoch(dataset, context):
    own = dataset.filter(lambda row: row["id"] % 2).shuffle().split_by_node(0, 2)
    loader = DataLoader(own, batch_size=16, num_workers=2, persistent_workers=True, multiprocessing_context=context)
    epochs = []
    for epoch in range(2):
        own.set_epoch(epoch)
        epochs.append(sorted(flat(loader)))
        with pytest.warns(ReshardWarning, match="StatefulDataLoader"):
            own.state_dict()
        assert epochs[-1] == sorted(ids(own))
    assert epochs[0] != epochs[1]


def test_a_ranks_workers_share_one_scan(dataset, tmp_path):
    def logged(row):
        with open(tmp_path / "calls", "a") as log:
            log.write(".")
        return True

    assert sorted(flat(DataLoader(dataset.filter(logged).skip(900), batch_size=8, num_workers=3))) == list(
        range(900, 1000)
    )
    assert (tmp_path / "calls").stat().st_size < 1300


@pytest.mark.parametrize("workers", [0, 2])
def test_stateful_dataloader_resumes_and_the_next_epoch_is_whole(dataset, workers):
    def loader_of():
        own = dataset.shuffle(buffer_size=50).map(lambda batch: batch, batched=True, batch_size=7).split_by_node(1, 2)
        return StatefulDataLoader(own, batch_size=8, num_workers=workers, persistent_workers=workers > 0)

    first = loader_of()
    first.dataset.set_epoch(3)
    batches = iter(first)
    seen = flat(next(batches) for _ in range(11))
    state, rest, second = first.state_dict(), flat(batches), loader_of()
    second.load_state_dict(state)
    assert flat(second) == rest
    for loader in (first, second):
        loader.dataset.set_epoch(4)
    assert flat(second) == flat(first) != seen + rest


@pytest.mark.release
def test_real_ranks(dataset, tmp_path):
    """Starting ranks takes long, so two jobs run all the scenarios."""
    files = {name: str(write(tmp_path / f"{name}.jsonl", numbered(1000, 1000 * n))) for n, name in enumerate("abc")}
    errors = torchrun("train_script.py", tmp_path, ["skewed", "trainer", "first_mix", "killed"], succeeds=False)
    assert reports(tmp_path, "before"), errors[-6000:]
    torchrun("train_script.py", tmp_path, ["resumed", "changed_mix"], ranks=3)
    check_ddp_finished_on_a_skewed_filter(tmp_path)
    check_trainer_saw_every_row_once_and_refused_a_second_split(tmp_path)
    check_the_killed_run_resumed_on_three_ranks(tmp_path)
    check_the_blend_changed_its_weights_and_gained_a_source(tmp_path, files)


def check_ddp_finished_on_a_skewed_filter(tmp_path):
    for even in ("drop", "pad"):
        first, second = reports(tmp_path, even)
        assert len(first) == len(second) == 185 and len({*first, *second}) == 370
    assert all(40 < len(seen) < 70 for seen in reports(tmp_path, "lockstep"))
    assert all("finish apart" in str(caught) and "unread" in str(caught) for caught in reports(tmp_path, "warnings"))


def check_the_killed_run_resumed_on_three_ranks(tmp_path):
    before, after = reports(tmp_path, "before"), reports(tmp_path, "after")
    assert len(before) == 2 and len(after) == 3 and all(after)
    assert sorted(sum(before + after, [])) == list(range(1000))


def check_the_blend_changed_its_weights_and_gained_a_source(tmp_path, files):
    before, after = (sum(reports(tmp_path, name), []) for name in ("first_mix", "changed_mix"))
    assert Counter(i // 1000 for i in before) == pytest.approx({0: 300, 1: 100}, abs=2)
    assert Counter(i // 1000 for i in after) == pytest.approx({0: 900, 1: 1800, 2: 900}, abs=2)
    # a has made 1.2 passes, b 1.9 and c 0.9.
    uses = Counter(before + after)
    assert [{uses[i] for i in range(start, start + 1000)} for start in (0, 1000, 2000)] == [{1, 2}, {1, 2}, {0, 1}]
    mix = blend(files, [1, 2, 1], seed=1).repeat(None)
    found = mix.progress([torch.load(path) for path in tmp_path.glob("later-*.pt")]).to_dict()["sources"]
    assert [one["passes"] for one in found.values()] == pytest.approx([1.2, 1.9, 0.9], abs=0.01)  # by bytes


def check_trainer_saw_every_row_once_and_refused_a_second_split(tmp_path):
    assert sorted(sum(reports(tmp_path, "trainer"), [])) == list(range(1000))
    assert [["already split" in error for error in errors] for errors in reports(tmp_path, "errors")] == [
        [True, True]
    ] * 2
