"""What is held out stays held out, whatever else a run changes."""

from collections import Counter

import pytest
from datasets import concatenate_datasets

import hf_reshard
from hf_reshard import ShardedDataset, blend, blend_per_split
from tests.helpers import everything, ids, load, numbered, write


@pytest.fixture
def sources(tmp_path):
    return {name: load(write(tmp_path / f"{name}.jsonl", numbered(4000, 10_000 * n))) for n, name in enumerate("ab")}


def members(splits):
    return [set(ids(split)) for split in splits.values()]


def tokens(row):
    return {"input_ids": [row["id"]] * 5}


def documents(splits):
    return [{token for row in split for token in row["input_ids"]} for split in splits.values()]


def test_only_split_seed_chooses_a_blends_splits(sources, tmp_path):
    usual = members(blend(sources, splits="90,10"))
    assert (
        usual
        == members(blend(sources, splits="90,10", seed=1))
        != members(blend(sources, splits="90,10", split_seed=1))
    )
    files = {name: str(tmp_path / f"{name}.jsonl") for name in sources}
    options = {"weights": [1, 1], "splits": "90,10", "split_seed": 1}
    loaded = hf_reshard.load_dataset("reshard", data_files=files, streaming=True, **options)
    assert members(loaded) == members(blend(sources, **options))
    with pytest.raises(ValueError, match="split_seed"):
        blend(sources, splits="90,10", split_seed=-1)


@pytest.mark.parametrize("split_by", ["blocks", "rows"])
def test_a_longer_run_has_the_same_held_out_rows(sources, split_by):
    short, long, more = (
        blend(sources, [1, 1], sizes=n, split_by=split_by) for n in ([1800, 200], [36_000, 200], [9000, 900, 50])
    )
    assert ids(short["validation"]) == ids(long["validation"]) and len(set(ids(short["validation"]))) == 200
    trained = set().union(*(ids(run["train"]) for run in (short, long, more)))
    assert not trained & {*ids(short["validation"]), *ids(more["validation"])}


@pytest.mark.parametrize(
    "between",
    [
        lambda d: d.map(dict),
        lambda d: d.map(lambda batch: batch, batched=True).rename_column("text", "words"),
        lambda d: d.map(lambda row, index: {"index": index}, with_indices=True),
        lambda d: d.shuffle(seed=3),
        lambda d: d.repeat(2),
        lambda d: d.reshard(5),
    ],
)
def test_steps_between_a_take_and_its_split_move_no_row(sources, between):
    expected = members(sources["a"].take(1000).make_splits("90,10"))
    assert members(between(sources["a"].take(1000)).make_splits("90,10")) == expected
    assert members(sources["a"].map(dict).take(1000).make_splits("90,10")) == expected


def test_a_filter_or_another_shuffle_only_leaves_rows_out(sources):
    train, held_out = members(sources["a"].take(1000).make_splits("90,10"))
    odd = members(sources["a"].take(1000).filter(lambda row: row["id"] % 2).make_splits("90,10"))
    assert odd == [{i for i in own if i % 2} for own in (train, held_out)]
    one, other = (
        members(sources["a"].shuffle(seed).take(n).make_splits("90,10")) for seed, n in ((0, 2000), (1, 3000))
    )
    assert not one[0] & other[1] and not one[1] & other[0] and 150 < len(one[1]) < 250


def test_a_split_after_split_by_node_has_the_same_rows_on_any_number_of_ranks(sources):
    ranks = [sources["a"].split_by_node(rank, 3).make_splits("90,10")["validation"] for rank in range(3)]
    assert sum(map(ids, ranks), []) == ids(sources["a"].make_splits("90,10")["validation"])


def test_a_repeat_is_split_by_its_sources_rows(sources):
    train, test = sources["a"].repeat(3).train_test_split(1000).values()
    assert len(set(ids(test))) == test.count() == 1000
    assert Counter(ids(train)) == Counter(dict.fromkeys(set(range(4000)) - set(ids(test)), 3))
    assert members(sources["a"].repeat(3).make_splits("3,1", by="rows")) == [set(range(3000)), set(range(3000, 4000))]


REPEATING = {
    "sized blend": lambda s: blend(s, [9, 1], sizes=9000, seed=0),
    "endless": lambda s: s["a"].repeat(None).take(9000),
    "overlap": lambda s: concatenate_datasets([s["a"], s["a"].take(2000)]),
    "table": lambda s: blend([ShardedDataset.from_list(numbered(1000))], sizes=3000),
}


@pytest.mark.parametrize("name", REPEATING)
def test_rows_that_repeat_are_split_by_their_places_or_refused(sources, name):
    dataset = REPEATING[name](sources)
    train, held_out = (ids(everything(split, 3)) for split in dataset.make_splits("90,10").values())
    assert not set(train) & set(held_out) and Counter(train + held_out) == Counter(ids(dataset))
    assert 0.06 < len(held_out) / len(train + held_out) < 0.14
    nested = members(dataset.make_splits("50,50")["train"].make_splits("50,50"))
    assert not nested[0] & nested[1] and 0.4 < len(nested[0]) / sum(map(len, nested)) < 0.6
    for splits in dataset.train_test_split(100), dataset.make_splits("90,10", by="rows"):
        with pytest.raises(ValueError, match="split first"):
            members(splits)


def test_a_sized_blend_that_repeats_no_row_can_be_split_by_rows(sources):
    assert list(map(len, members(blend(sources, [1, 1], sizes=3000).train_test_split(100)))) == [2900, 100]


def test_sources_that_share_a_file_agree_on_its_rows(sources):
    train, held_out = members(blend([sources["a"], sources["a"].take(1000)], splits="90,10"))
    assert not train & held_out and len(train | held_out) == 4000


def test_shuffled_or_repeated_documents_are_split_before_they_are_packed(sources):
    expected = members(sources["a"].make_splits("90,10"))
    for mixed in sources["a"].shuffle(seed=1), sources["a"].repeat(2):
        assert documents(mixed.map(tokens).pack(2).make_splits("90,10")) == expected
    with pytest.raises(ValueError, match="split first"):
        documents(blend([sources["a"].map(tokens)], sizes=3000, pack={"seq_len": 8}).make_splits("90,10"))


def test_only_training_follows_a_schedule(sources):
    options = {"schedule": {50: [0, 1]}, "source_column": "source"}
    for splits in (
        blend(sources, [1, 1], splits="80,10,10", sizes=[400, 400, 400], **options),
        blend_per_split(
            {name: (sources, [1, 1]) for name in ("train", "validation", "test")}, sizes=[400] * 3, **options
        ),
    ):
        found = [Counter(row["source"] for row in split) for split in splits.values()]
        assert found == [{"a": 25, "b": 375}, {"a": 200, "b": 200}, {"a": 200, "b": 200}]


@pytest.mark.parametrize("sizes", [None, [1000, 200]])
def test_each_source_has_a_validation_set(sources, sizes):
    splits = blend(sources, [3, 1], splits="90,10", sizes=sizes, seed=1)
    by_source = splits["validation"].map(lambda row: {"seen": True}).by_source()
    assert list(by_source) == ["a", "b"] and all(row["seen"] for row in by_source["b"])
    if sizes:
        assert members(by_source) == [{i for i in ids(splits["validation"]) if i // 10_000 == n} for n in (0, 1)]
    else:
        assert members(by_source) == [members(source.make_splits("90,10"))[1] for source in sources.values()]
    with pytest.raises(ValueError, match="is for a blend"):
        sources["a"].by_source()


def test_a_source_that_a_schedule_adds_later_has_a_validation_set_too(sources):
    validation = blend(sources, [1, 0], schedule={50: [1, 1]}, splits="90,10", sizes=[1000, 200])["validation"]
    assert [own.count() for own in validation.by_source().values()] == [200, 100]
