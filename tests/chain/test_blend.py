import warnings
from collections import Counter
from itertools import accumulate

import datasets
import numpy as np
import pytest

import hf_reshard
from hf_reshard import DataError, ReshardWarning, ShardedDataset, blend, blend_per_split
from tests.helpers import consume, everything, ids, load, metered, numbered, shares, write

pytestmark = pytest.mark.filterwarnings("ignore:the blend ended")
B = 100_000  # the second source's first id


@pytest.fixture
def a(tmp_path):
    return str(write(tmp_path / "a.jsonl", numbered(5000)))


@pytest.fixture
def b(tmp_path):
    return str(write(tmp_path / "b.parquet", [{**row, "extra": 1.5} for row in numbered(4000, B)], 100))


def parts(rows):
    found = ids(rows)
    return sum(i < B for i in found), sum(i >= B for i in found)


@pytest.mark.parametrize(
    ("weights", "options", "expected"),
    [
        (("30", "70"), {}, [(300, 700), (30, 70)]),
        (("30", "70"), {"margin": 1.005}, [(302, 704), (31, 71)]),
        (("1", "1"), {"mode": "interleave"}, [(500, 500), (50, 50)]),
        (("1", "1"), {"mode": "concatenate"}, [(500, 500), (50, 50)]),
    ],
)
@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.release
def test_sized_splits(a, b, weights, options, expected, seed):
    splits = blend([weights[0], a, weights[1], b], splits="90,5,5", sizes=[1000, 100, 0], seed=seed, **options)
    assert list(splits) == ["train", "validation"]
    assert [parts(dataset) for dataset in splits.values()] == expected
    rows = sorted(ids(splits["train"]))
    assert not set(rows) & set(ids(splits["validation"])) and len(set(rows)) == len(rows)
    splits["train"].set_epoch(3)
    found = shares(splits["train"], 3, 2)
    assert sorted(ids(sum(found, []))) == rows and max(map(len, found)) - min(map(len, found)) <= 1


def test_sizes_alone_still_keep_the_splits_apart(a, b):
    train, validation = map(list, blend(["30", a, "70", b], sizes=[1000, 100, 0]).values())
    assert (parts(train), parts(validation)) == ((300, 700), (30, 70)) and not set(ids(train)) & set(ids(validation))


def test_the_ratio_holds_at_every_prefix_on_every_rank(a, b):
    dataset = blend({"a": a, "b": b}, {"b": 7, "a": 3}, source_column="from")
    assert dataset.column_names == ["id", "text", "extra", "from"]
    for rows in (list(dataset), *shares(dataset, 4)):
        taken = accumulate(row["from"] == "a" for row in rows)
        assert len(rows) > 1000 and all(abs(count - 0.3 * step) <= 1 for step, count in enumerate(taken, 1))


@pytest.mark.parametrize("weights", [[30, 70], [1, 1, 1], [0.123, 5, 2.5, 1e-2], list(range(1, 40))])
def test_the_order_is_megatrons(weights):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        helpers = pytest.importorskip("megatron.core.datasets.helpers_cpp", reason="megatron-core is not installed")
    size = 25_000
    order, normalised = np.zeros(size, np.int16), np.array(weights, float) / np.sum(np.array(weights, float))
    helpers.build_blending_indices(order, np.zeros(size, np.int64), normalised, len(weights), size, False)
    sources = [hf_reshard.mock_dataset(size, seq_len=1, vocab_size=9)] * len(weights)
    for dataset in (
        blend(sources, weights, sizes=size, source_column="s"),
        blend(sources, weights, source_column="s").take(size),
    ):
        assert [int(row["s"]) for row in dataset] == order.tolist()


@pytest.mark.parametrize("strategy", ["first_exhausted", "all_exhausted", "all_exhausted_without_replacement"])
def test_stock_interleave_gives_what_it_would_on_stock_datasets(strategy):
    plain = [datasets.Dataset.from_dict({"id": list(range(10 * n, 10 * n + 3 + n))}) for n in range(3)]
    ours = datasets.interleave_datasets(
        [ShardedDataset.from_dict(d.to_dict()) for d in plain], stopping_strategy=strategy
    )
    assert isinstance(ours, ShardedDataset)
    if strategy == "first_exhausted":  # where a stock stream stops sooner than a stock Dataset
        plain = [one.to_iterable_dataset() for one in plain]
    assert ids(ours) == ids(datasets.interleave_datasets(plain, stopping_strategy=strategy))
    assert ours.count() == len(list(ours))


@pytest.mark.parametrize("strategy", ["first_exhausted", "all_exhausted"])
def test_unsized_blends_resume_and_can_be_even(a, b, strategy):
    dataset = blend([a, b], [1, 3], stopping_strategy=strategy, seed=0)
    own = dataset.split_by_node(1, 2)
    first, state = consume(own, limit=1234)
    assert first + consume(own, state=state)[0] == list(own)
    assert {len(share) for share in shares(dataset, 3, even="drop")} == {dataset.count() // 3}
    assert dataset.count() == len(list(dataset))
    if strategy == "all_exhausted":
        assert len(set(ids(everything(dataset, 3)))) == 9000


def test_an_early_end_is_reported(a, b):
    with pytest.warns(ReshardWarning, match="ended with source 'b', leaving about 9.% of 'a' unread"):
        list(blend({"a": a, "b": b}, [1, 9]))


def test_a_short_source_repeats_without_leaking(a, tmp_path):
    short = str(write(tmp_path / "c.jsonl", numbered(100, B)))
    splits = hf_reshard.load_dataset(
        "reshard",
        data_files={"a": a, "c": short},
        weights=[1, 1],
        splits="8,2",
        split_by="rows",
        sizes=[1000, 200],
        streaming=True,
    )
    counts = Counter(i for i in ids(everything(splits["train"], 4)) if i >= B)
    assert set(counts) == set(range(B, B + 80)) and set(counts.values()) == {6, 7}
    assert not set(counts) & set(ids(splits["validation"]))
    assert [(s.rows, s.repeats) for s in splits["train"].explain().sources] == [(4000, 0.125), (80, 6.25)]


def test_building_reads_nothing_and_many_sources_work(tmp_path):
    sources = [load(write(tmp_path / f"{n}.jsonl", numbered(50, 50 * n))) for n in range(100)]
    with metered() as meter:
        dataset = blend(sources, seed=1)
        blend(sources, [1] * 100, splits="9,1", sizes=[5000, 10])
    assert meter.bytes == 0
    assert sorted(ids(everything(dataset, 2))) == list(range(5000))


def test_each_split_from_its_own_sources(a, b):
    splits = blend_per_split({"train": ["1", a, "3", b], "validation": [b], "test": None}, sizes=[400, 10, 0])
    assert {name: parts(dataset) for name, dataset in splits.items()} == {"train": (100, 300), "validation": (0, 10)}


def test_stock_functions_on_ours_and_on_a_mixture(a, b):
    first, second = load(a).take(30), load(b).take(20).rename_columns({"id": "n", "text": "t"})
    side_by_side = datasets.concatenate_datasets([first, second], axis=1)
    assert [(row["id"], row["n"]) for row in everything(side_by_side, 4)] == [
        (i, B + i if i < 20 else None) for i in range(30)
    ]
    stock = datasets.Dataset.from_list(numbered(3, 77)).to_iterable_dataset()
    assert ids(datasets.concatenate_datasets([first, stock])) == [*range(30), 77, 78, 79]
    assert type(datasets.concatenate_datasets([stock, stock])) is datasets.IterableDataset


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"weights": [-1, 2]}, "negative"),
        ({"weights": [float("nan"), 2]}, "not a finite number"),
        ({"weights": [0, 0]}, "all are zero"),
        ({"weights": [1]}, "1 weights for 2 sources"),
        ({"sizes": -5}, "sizes.*at least 0"),
        ({"splits": "9,1", "sizes": [1, 2, 3]}, "match the splits"),
        ({"splits": "8,1,1", "sizes": [1, 2]}, "match the splits"),
        ({"mode": "inter"}, "unknown mode"),
        ({"mode": "interleave", "weights": [1, 2]}, "must be equal"),
    ],
)
def test_bad_arguments(a, b, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        blend([a, b], **arguments)


def test_an_odd_list_and_an_empty_split(a, tmp_path):
    with pytest.raises(ValueError, match="odd"):
        blend(["30", a, "70"])
    one = str(write(tmp_path / "one.jsonl", numbered(1)))
    for sizes in ([10, 10], None):
        with pytest.raises(DataError, match="one.jsonl' has a weight but no rows"):
            list(blend([a, one], [1, 1], splits="9,1", split_by="rows", sizes=sizes)["validation"])
