"""Our datasets, interleaved or concatenated with stock ones."""

import datasets
import pytest
import torch
from datasets import concatenate_datasets, interleave_datasets
from datasets.distributed import split_dataset_by_node

from tests.helpers import ids, load, numbered, write


@pytest.fixture
def ours(tmp_path):
    return load(write(tmp_path / "a.jsonl", numbered(400)))


@pytest.fixture
def stock():
    return datasets.Dataset.from_list(numbered(400, 400)).to_iterable_dataset(4)


def own(rows):
    return [number for number in ids(rows) if number < 400]


def test_set_epoch_reaches_our_source(ours, stock):
    shuffled = ours.shuffle(seed=1)
    mixed = interleave_datasets([shuffled, stock])
    for epoch in (0, 3):
        mixed.set_epoch(epoch)
        found = own(mixed)
        alone = ours.shuffle(seed=1)
        alone.set_epoch(epoch)
        assert found == ids(alone)


@pytest.mark.release
def test_split_sources_give_every_row_once_in_workers(ours, stock):
    found = []
    for rank in range(2):
        mixed = concatenate_datasets([ours.shuffle().split_by_node(rank, 2), split_dataset_by_node(stock, rank, 2)])
        mixed.set_epoch(2)
        found += ids(torch.utils.data.DataLoader(mixed, batch_size=None, num_workers=2))
    assert sorted(found) == list(range(800))


@pytest.mark.parametrize("combine", [interleave_datasets, concatenate_datasets])
def test_one_split_and_one_not_is_refused(ours, stock, combine):
    for pair in ([ours.split_by_node(0, 2), stock], [ours, split_dataset_by_node(stock, 0, 2)]):
        with pytest.raises(ValueError, match="split.by.node"):
            combine(pair)


def test_what_a_stock_split_would_lose_is_refused(ours, stock):
    for split in (ours.split_by_node(0, 2, even="drop"), ours.split_by_node(0, 2).take(5)):
        with pytest.raises(ValueError, match="combine first"):
            interleave_datasets([split, split_dataset_by_node(stock, 0, 2)])
