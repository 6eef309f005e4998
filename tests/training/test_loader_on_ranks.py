"""The loader beside other users of the job's process group."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import hf_reshard
from tests.helpers import ids, numbered
from tests.training.ranks import gathered, rank, shared
from tests.training.test_errors import going_on

pytestmark = [
    pytest.mark.ranks,
    pytest.mark.skipif("TORCHELASTIC_RUN_ID" not in os.environ, reason="it needs several ranks"),
]


@pytest.fixture
def dataset(folder):
    return shared(folder / "data.jsonl", [{"id": 1000 + n} for n in range(2000)])


def test_it_runs_beside_asynchronous_checkpoints(folder, dataset):
    loader, weights, saving, seen = dataset.loader(5, collate_fn=ids), torch.ones(2**20), None, []
    for step, batch in enumerate(loader):
        seen += batch
        if step % 40 == 0:
            saving and saving.result()
            saving = dcp.async_save({"data": loader, "weights": weights}, checkpoint_id=folder / str(step))
    saving.result()
    resumed = dataset.loader(5, collate_fn=ids)
    dcp.load({"data": resumed}, checkpoint_id=folder / "40")
    assert sum(resumed, []) == seen[41 * 5 :] and len(set(sum(gathered(seen), []))) == 2000


@pytest.mark.parametrize("is_ours", [True, False])
def test_threads_read_two_loaders_while_the_job_reduces_and_saves(folder, dataset, is_ours):
    loader = dataset.loader(5, collate_fn=ids)
    other = shared(folder / "other.jsonl", numbered(500)).split_by_node(even="drop")
    other = other.loader(5, even="drop") if is_ours else hf_reshard.lockstep(torch.utils.data.DataLoader(other, 5))
    batches = iter(loader)
    with ThreadPoolExecutor() as threads:
        readers = [threads.submit(list, own) for own in (batches, other)]
        for _ in range(100):
            dist.all_reduce(total := torch.ones(7))
            assert total.tolist() == [dist.get_world_size()] * 7
            loader.state_dict()
    assert [len(reader.result()) * 5 * dist.get_world_size() for reader in readers] == [2000, 500]


def test_one_rank_catches_an_error_and_the_ranks_stay_in_step(dataset):
    def collate(rows):
        return {}["bad"] if 1010 in ids(rows) else ids(rows)

    seen, errors = going_on(iter(dataset.loader(5, collate_fn=collate)))
    assert len(errors) == (rank() == 0) and len(set(gathered(len(seen)))) == 1
    assert set(sum(gathered(seen), [])) == set(range(1000, 3000)) - set(range(1010, 1015))


def test_loaders_leave_no_connection_open(dataset):
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(8):
        loader = dataset.loader(500, num_workers=0)
        assert list(loader) and loader.state_dict()
    assert len(os.listdir("/proc/self/fd")) < before + 16
