import pytest

from tests.helpers import everything, ids, load, metered, numbered, write


def members(splits):
    return {name: ids(dataset) for name, dataset in splits.items()}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv", "a.jsonl.gz"])
def test_blocks_partition_the_rows_and_no_row_moves(tmp_path, name):
    path = write(tmp_path / "x" / name, numbered(20_000), 500 if "parquet" in name else None)
    splits = load(path).make_splits("98,1,1")
    found = members(splits)
    assert sorted(sum(found.values(), [])) == list(range(20_000))
    assert 150 < len(found["test"]) < 250 and max(found["test"]) - min(found["test"]) > 5000
    assert ids(everything(splits["test"], 4, 2)) == found["test"] and splits["test"].count() == len(found["test"])
    grown = load([write(tmp_path / "y" / name, numbered(700, 20_000)), path]).reshard(7).make_splits("98,1,1")
    assert [i for i in ids(grown["test"]) if i < 20_000] == found["test"]
    assert members(load(path).make_splits("98,1,1", seed=1)) != found


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_small_split_reads_few_bytes_and_feeds_all_ranks(tmp_path, name):
    path = write(tmp_path / name, numbered(100_000, width=300), 500)
    test = load(path).train_test_split(0.01)["test"]
    with metered() as meter:
        list(test)
    assert meter.bytes < 0.12 * path.stat().st_size
    assert all(list(test.split_by_node(rank, 4)) for rank in range(4))


def test_rows_and_exact_counts(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", numbered(1005)))
    assert members(dataset.make_splits({"a": 9, "b": 1, "none": 0}, by="rows")) == {
        "a": list(range(904)),
        "b": list(range(904, 1005)),
    }
    found = members(dataset.train_test_split(37))
    assert len(found["test"]) == 37 and sorted(found["test"] + found["train"]) == list(range(1005))
    nested = members(dataset.train_test_split(0.5)["train"].train_test_split(0.5))
    assert 200 < len(nested["test"]) < 300 and not set(nested["test"]) & set(nested["train"])


def test_rows_with_one_key_stay_together(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", [{"id": i, "user": f"u{i % 100}"} for i in range(2000)]))
    users = {
        name: {i % 100 for i in found}
        for name, found in members(dataset.make_splits("8,2", by="hash", key="user")).items()
    }
    assert not users["train"] & users["validation"] and 8 < len(users["validation"]) < 35 and len(users["train"]) > 60
    with pytest.raises(ValueError, match="key="):
        dataset.make_splits("8,2", by="hash")


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.tar.gz"])
def test_counting_a_split_of_a_compressed_file_reads_it_once(tmp_path, name):
    path = write(tmp_path / name, numbered(3000))
    train = load(path).make_splits("3,1")["train"]
    rows = list(train)
    with metered() as meter:
        assert train.count() == len(rows)
    assert meter.bytes <= 3 * path.stat().st_size
    assert list(train.skip(1000)) == rows[1000:]
