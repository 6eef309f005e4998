import asyncio
import inspect
import pickle

import datasets
import numpy as np
import pyarrow.compute as pc
import pytest
import torch
from datasets import ClassLabel, Features, IterableDataset, Value
from datasets.distributed import split_dataset_by_node

from hf_reshard import DataError, ShardedDataset
from tests.helpers import everything, ids, load, metered, numbered, shares, write

CHAINING = {
    "add_column": ("n", range(1000)),
    "batch": (3,),
    "cast": (Features({"id": Value("int32")}),),
    "cast_column": ("id", Value("string")),
    "decode": (),
    "filter": (bool,),
    "map": (dict,),
    "remove_columns": ("text",),
    "rename_column": ("id", "n"),
    "rename_columns": ({"id": "n"},),
    "repeat": (2,),
    "reshard": (),
    "select_columns": ("id",),
    "shard": (3, 1),
    "shuffle": (),
    "skip": (1,),
    "take": (5,),
    "with_format": ("numpy",),
}
OVERRIDDEN = {
    *("iter", "set_epoch", "state_dict", "load_state_dict", "push_to_hub"),
    *(f"to_{name}" for name in ("csv", "dict", "json", "list", "pandas", "parquet", "polars", "sql")),
    *(f"from_{name}" for name in ("csv", "dict", "file", "json", "list", "pandas", "parquet", "polars", "text")),
}
STOCK = {"from_generator", "from_spark"}  # they have no files to cut, and give a stock dataset


@pytest.fixture
def dataset(tmp_path):
    return load(write(tmp_path / "a.jsonl", numbered(1000)))


def test_every_public_method_is_classified_and_keeps_its_parameters():
    public = {
        name for name in vars(IterableDataset) if not name.startswith("_") and callable(getattr(IterableDataset, name))
    }
    assert public == {*CHAINING, *OVERRIDDEN, *STOCK}
    for name in public - STOCK:
        ours, stock = getattr(ShardedDataset, name), getattr(IterableDataset, name)
        assert ours.__module__.startswith("hf_reshard"), name
        if not name.startswith("from_"):
            names = [n for n, p in inspect.signature(stock).parameters.items() if p.kind != p.VAR_KEYWORD]
            own = list(inspect.signature(ours).parameters)
            # In earlier releases these two had fewer parameters, and so another order.
            assert own[: len(names)] == names or (
                name in ("batch", "push_to_hub") and set(names) < set(own) - {"executor"}
            ), name


@pytest.mark.parametrize("name", CHAINING)
def test_chaining_keeps_the_class_and_agrees_with_stock(dataset, name):
    result = getattr(dataset, name)(*CHAINING[name])
    assert type(result) is ShardedDataset and list(result)
    if name not in ("shard", "shuffle", "cast", "reshard"):
        stock = getattr(datasets.Dataset.from_list(numbered(1000)).to_iterable_dataset(), name)(*CHAINING[name])
        assert list(result) == list(stock)
        assert result.features == stock.features or stock.features is None


def test_a_small_file_keeps_many_consumers_busy(dataset):
    assert dataset.num_shards >= 32 and all(shares(dataset, 8, 4)) and all(shares(dataset.shuffle(), 8, 4))
    assert dataset.reshard(3).num_shards == 3 and all(shares(dataset.reshard(3), 8, 4))
    assert ids(row for rank in range(7) for row in split_dataset_by_node(dataset, rank, 7)) == list(range(1000))
    for contiguous in (True, False):
        assert sorted(ids(row for i in range(3) for row in dataset.reshard(10).shard(3, i, contiguous))) == list(
            range(1000)
        )


def test_a_plan_needs_only_names_and_sizes(tmp_path):
    for number in range(100):
        with open(tmp_path / f"{number}.jsonl", "wb") as file:
            file.truncate(10**11)
    with metered() as meter:
        dataset = load(tmp_path / "*", features=Features({"id": Value("int64")})).reshard(shard_size="1GB")
        explanation = dataset.explain(64, 4)
    assert (meter.bytes, dataset.num_shards, explanation.size) == (0, 10_000, 10**13)
    assert {share.size for share in explanation.shares} == {10**13 // 256}


@pytest.mark.parametrize("kind", ["numpy", "torch", "pandas", "polars", "arrow"])
def test_formats_match_stock(dataset, kind):
    def chain(d):
        return d.take(4).map(lambda row: {"v": [row["id"], 1], "x": 0.5}).with_format(kind)

    ours, stock = chain(dataset), chain(datasets.Dataset.from_list(numbered(4)).to_iterable_dataset())
    assert repr(next(iter(ours))) == repr(next(iter(stock)))
    assert (
        next(ours.iter(3)) == next(stock.iter(3))
        if kind == "arrow"
        else repr(next(ours.iter(3))) == repr(next(stock.iter(3)))
    )


def test_functions_see_the_format(dataset):
    tables = dataset.with_format("arrow").filter(lambda t: pc.less(t["id"], 5), batched=True)
    tables = tables.map(lambda t: t.append_column("n", pc.add(t["id"], 1)), remove_columns="text")
    assert everything(tables.with_format(None), 2) == [{"id": i, "n": i + 1} for i in range(5)]
    arrays = dataset.with_format("numpy").map(lambda batch: {"n": batch["id"] * 2}, batched=True)
    assert next(arrays.with_format("arrow").iter(3))["n"].to_pylist() == [0, 2, 4]
    assert isinstance(
        next(iter(dataset.with_format("torch").map(lambda row: {"t": row["id"].float()})))["t"], torch.Tensor
    )


def test_map_options(dataset):
    async def slow(text, suffix):
        await asyncio.sleep(0)
        return {"text": text[:5] + suffix}

    assert next(iter(dataset.map(slow, input_columns="text", fn_kwargs={"suffix": "!"}))) == {"id": 0, "text": "row 0!"}
    features = Features({"id": ClassLabel(names=["a", "b"]), "v": Value("float32")})
    typed = dataset.map(lambda row: {"id": "b", "v": np.float64(0.1)}, features=features, remove_columns=["text"])
    assert typed.features == features and next(iter(typed)) == {"id": 1, "v": float(np.float32(0.1))}
    groups = dataset.map(lambda row: {"g": row["id"] // 400}).batch(by_column="g")
    assert [len(group["id"]) for group in groups] == [400, 400, 200]
    with pytest.raises(DataError, match="'text' can't be cast to int64"):
        list(dataset.cast_column("text", Value("int64")))


def test_lambdas_survive_pickling(dataset):
    limit = 5
    assert ids(pickle.loads(pickle.dumps(dataset.filter(lambda row: row["id"] < limit)))) == list(range(5))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda d: d.reshard(shard_size="big"), "shard_size='big'"),
        (lambda d: d.reshard(0), "num_shards=0"),
        (lambda d: d.split_by_node(8, 8), "rank=8 must be less than world_size=8"),
        (lambda d: d.split_by_node(0, 2, even=True), "even=True"),
        (lambda d: d.split_by_node(0, 2).split_by_node(0, 2), "already split"),
        (lambda d: d.split_by_node(0, 2).shard(2, 0), "already split"),
        (lambda d: d.take(-1), "n=-1"),
        (lambda d: d.select_columns("nope"), "no column 'nope'"),
        (lambda d: d.rename_column("id", "text"), "two columns one name"),
        (lambda d: d.sample(), "needs n"),
        (lambda d: d.repeat(None).count(), "no end"),
    ],
)
def test_bad_calls_fail_at_once(dataset, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(dataset)


def test_ranks_come_from_the_environment(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert list(dataset.split_by_node()) == list(dataset.split_by_node(2, 3))
