"""Rows stay undecoded until they are given, and nothing that a user sees depends on that."""

import gc
import json
from unittest import mock

import numpy as np
import pytest
import torch
from datasets import Features, List, Value

import hf_reshard
from hf_reshard import DataError
from tests.helpers import consume, everything, ids, load, write

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")

# Each open place has some dozens of objects, however many rows it has.
SHUFFLE = {"seed": 0, "buffer_size": 10_000, "max_buffer_input_shards": 32}
CHAINS = {
    "plain": lambda d: d,
    "shuffled": lambda d: d.shuffle(**SHUFFLE),
    "filtered and shuffled": lambda d: d.filter(lambda row: row.get("id") % 9).shuffle(**SHUFFLE),
    "renamed and shuffled": lambda d: d.rename_column("tags", "labels").shuffle(**SHUFFLE),
    "blended": lambda d: hf_reshard.blend([d.shard(3, n) for n in range(3)], source_column="source"),
    "lanes": lambda d: d.split_by_node(0, 1, lanes=3, batch_size=4),
    "skipped": lambda d: d.skip(5),
}


def tagged(count):
    return [{"id": i, "tags": [i, 1]} for i in range(count)]


def most_tracked(dataset):
    """The most lists and dicts that the garbage collector gains while the dataset is read."""
    next(iter(dataset))
    before = len(gc.get_objects())
    return max(len(gc.get_objects()) for number, _ in enumerate(dataset) if number % 6000 == 3000) - before


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("chain", CHAINS)
def test_few_rows_are_alive_at_a_time(tmp_path, name, chain):
    settings, frozen = (gc.isenabled(), gc.get_threshold()), gc.get_freeze_count()
    assert most_tracked(CHAINS[chain](load(write(tmp_path / name, tagged(12_000))))) < 5000
    assert (gc.isenabled(), gc.get_threshold()) == settings and gc.get_freeze_count() <= frozen


@pytest.mark.parametrize("options", [{"on_bad_rows": "skip"}, {"drop_null": "tags", "id_column": "uid"}])
def test_rows_that_had_to_be_judged_wait_packed(tmp_path, options):
    dataset = load(write(tmp_path / "a.jsonl", tagged(12_000)), **options)
    shuffled = CHAINS["shuffled"](dataset)
    assert most_tracked(shuffled) < 5000
    assert sorted(shuffled, key=lambda row: row["id"]) == list(dataset)


@pytest.fixture
def damaged(tmp_path):
    """Row 700 is cut short, after a blank line."""
    lines = [json.dumps(row) + "\n" for row in tagged(2000)]
    lines[700] = '\n{"id": 700, "tags": [\n'
    (tmp_path / "bad.jsonl").write_text("".join(lines))
    return load(tmp_path / "bad.jsonl"), len("".join(lines[:700])) + 1


@pytest.mark.parametrize("format", [None, "arrow", "torch"])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_bad_row_names_its_file_and_byte(damaged, chain, format):
    dataset, byte = damaged
    with pytest.raises(DataError, match=f"bad.jsonl, byte {byte}: not valid JSON"):
        list(CHAINS[chain](dataset).with_format(format))


@pytest.mark.parametrize("step", [lambda d: d, lambda d: d.map(lambda row: {}), lambda d: d.select_columns("id")])
def test_the_rows_before_a_bad_one_are_given_and_the_state_stops_there(damaged, step):
    dataset, found = step(damaged[0]), []
    assert ids(dataset.take(700)) == list(range(700))
    with pytest.raises(DataError):
        found.extend(dataset)
    assert ids(found) == list(range(700))
    assert dataset.state_dict() == consume(dataset, limit=700)[1]


def test_a_state_after_a_bad_first_row_gives_nothing_twice(tmp_path):
    paths = [write(tmp_path / "a.jsonl", tagged(3)), tmp_path / "b.jsonl"]
    paths[1].write_text('{"id": 3, "tags"\n{"id": 4, "tags": []}\n')
    dataset = load(paths)
    with pytest.raises(DataError):
        list(dataset)
    assert ids(consume(load(paths, on_bad_rows="skip"), state=dataset.state_dict())[0]) == [4]


def redacting(row):
    if row["id"] > 400:  # so that no look at the first rows can tell
        row["tags"] = []
    return row["id"] % 7


def redacting_a_batch(batch):
    batch["tags"] = [[] if number > 400 else tags for number, tags in zip(batch["id"], batch["tags"], strict=True)]
    return [number % 7 for number in batch["id"]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("later", [lambda d: d, lambda d: d.shuffle(0), lambda d: d.shuffle(1, buffer_size=9).skip(0)])
def test_what_a_filter_changes_in_its_rows_always_stays(tmp_path, name, batched, later):
    dataset = load(write(tmp_path / name, tagged(500))).filter(
        redacting_a_batch if batched else redacting, batched=batched
    )
    assert sorted(everything(later(dataset), 3), key=lambda row: row["id"]) == list(filter(redacting, tagged(500)))


def test_a_function_that_raises_stop_iteration_does_not_end_the_rows_in_silence(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", tagged(50)))
    for step in (dataset.filter, dataset.map):
        with pytest.raises(RuntimeError):
            list(step(lambda row: next(iter(()))))


def test_a_filter_sees_a_column_that_the_schema_lacks(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", tagged(100))).map(lambda row: {"odd": row["id"] % 2})
    assert sorted(ids(dataset.filter(lambda row: row["odd"]).shuffle(seed=0))) == list(range(1, 100, 2))


def test_long_lists_of_integers_keep_every_value(tmp_path):
    rows = [{"id": i, "input_ids": list(range(i, i + 400))} for i in range(600)]
    features = Features(id=Value("int64"), input_ids=List(Value("int64")))
    with mock.patch("hf_reshard.source.survey.PROBE_BYTES", 10_000):
        rows[200]["input_ids"][5], rows[300], rows[400]["id"] = 2**70, {"input_ids": [1] * 900}, 0.5
        dataset = load(write(tmp_path / "a.jsonl", rows))
    assert dataset.features == features
    rows[300] = {"id": None, **rows[300]}
    assert json.dumps(everything(dataset, 3)) == json.dumps(rows)


@pytest.mark.parametrize("format", ["megatron", "mds", "parquet", "arrow"])
def test_token_ids_reach_tensors_without_becoming_lists(tmp_path, format):
    tokens = hf_reshard.mock_dataset(300, seq_len=70, vocab_size=50_000)
    if format == "arrow":
        write(tmp_path / "out" / "a.arrow", list(tokens), 50)
    else:
        tokens.export(tmp_path / "out", format=format)
    dataset = (
        load(tmp_path / "out" / "*").shuffle(seed=0).select_columns("input_ids").pack(64, eos=0, shift_labels=True)
    )
    plain = list(dataset)
    assert len(plain) == 332 and type(plain[0]["input_ids"]) is list and type(plain[0]["labels"][0]) is int
    with mock.patch("hf_reshard.stages.pack.tokens.array") as lists:
        for name, kind, dtype in (("torch", torch.Tensor, torch.int64), ("numpy", np.ndarray, np.int64)):
            found = list(dataset.with_format(name))
            assert all(type(value) is kind and value.dtype == dtype for row in found for value in row.values())
            assert [{key: value.tolist() for key, value in row.items()} for row in found] == plain
            assert next(dataset.with_format(name).iter(4))["labels"].shape == (4, 64)
    assert not lists.called


def test_tensors_can_be_written_to_without_touching_their_neighbours():
    rows = list(hf_reshard.mock_dataset(4, seq_len=8, vocab_size=9).pack(4, shift_labels=True).with_format("torch"))
    labels = rows[0]["labels"].tolist()
    rows[0]["input_ids"][:] = -100
    assert rows[0]["labels"].tolist() == labels


def test_ids_past_32_bits_are_packed_unchanged():
    dataset = hf_reshard.ShardedDataset.from_dict({"input_ids": [[1, 2**40], [], [3]]}).pack(2, eos=9)
    assert [row["input_ids"] for row in dataset] == [[1, 2**40], [9, 9], [3, 9]]


def test_an_iterator_that_has_raised_or_was_closed_gives_no_more_rows(tmp_path):
    """Going on after an error would leave the bad row out in silence, and put the state out of step."""
    path = write(tmp_path / "a.jsonl", tagged(30_000))
    path.write_bytes(path.read_bytes().replace(b'{"id": 5,', b'{"id": 5;'))
    dataset = load(path)
    rows = iter(dataset)
    with pytest.raises(DataError):
        list(rows)
    assert list(rows) == []

    rows = iter(dataset)
    next(rows)
    rows.close()
    assert list(rows) == []
    assert ids(consume(dataset, limit=2, state=dataset.state_dict())[0]) == [1, 2]
