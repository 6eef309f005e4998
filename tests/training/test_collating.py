"""A loader's own batches take rows as files hold them: with nulls, chats and odd values."""

import datetime

import pytest
import torch

from hf_reshard import ShardedDataset
from tests.helpers import load, write


def first_batch(dataset, size=2):
    return next(iter(dataset.loader(size)))


def test_numbers_become_tensors_and_nulls_stay_in_lists(tmp_path):
    rows = [{"n": 1, "text": None, "meta": {"stars": 4, "late": None}}, {"n": 2, "text": "b", "meta": {"stars": 5}}]
    batch = first_batch(load(write(tmp_path / "a.jsonl", [*rows, {"meta": {"late": 1}}])))
    assert torch.equal(batch["n"], torch.tensor([1, 2])) and torch.equal(batch["meta"]["stars"], torch.tensor([4, 5]))
    assert (batch["text"], batch["meta"]["late"]) == ([None, "b"], [None, None])


@pytest.mark.parametrize("size", [1, 2, 3])
def test_chats_come_as_written_whether_or_not_they_are_equally_long(tmp_path, size):
    chats = [[{"role": "user"}], [{"role": "assistant", "calls": [{"amount": 5}]}], [{"role": "a"}, {"role": "b"}]]
    dataset = load(write(tmp_path / "a.jsonl", [{"messages": chat, "tags": []} for chat in chats]))
    assert first_batch(dataset, size) == {"messages": chats[:size], "tags": [[]] * size}


def test_values_that_pytorch_has_no_tensor_for():
    days = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
    assert first_batch(ShardedDataset.from_dict({"day": days})) == {"day": days}


@pytest.mark.parametrize("format", [None, "torch", "numpy"])
def test_token_lists_of_several_lengths_are_an_error_that_names_them(format):
    dataset = ShardedDataset.from_dict({"input_ids": [[1], [2, 3]]}).with_format(format)
    with pytest.raises(ValueError, match="'input_ids' don't stack.*collate_fn"):
        first_batch(dataset)


@pytest.mark.parametrize("format", [None, "torch", "numpy"])
def test_lists_of_numbers_have_the_batch_as_their_first_dimension(format):
    tokens = ShardedDataset.from_dict({"input_ids": [[1, 2, 3], [4, 5, 6]], "box": [[[0.5, 1.0]], [[2.0, 3.0]]]})
    for dataset in tokens, tokens.pack(3):
        batch = first_batch(dataset.with_format(format))["input_ids"]
        assert batch.dtype == torch.int64 and batch.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert first_batch(tokens.with_format(format))["box"].tolist() == [[[0.5, 1.0]], [[2.0, 3.0]]]
