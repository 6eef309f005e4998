import os
import zipfile

import datasets
import pytest
from datasets import Features, Value

import hf_reshard
from hf_reshard import DataError, ReshardWarning, ShardedDataset, ShardedDatasetDict
from tests.helpers import everything, ids, load, numbered, write

LOADERS = pytest.mark.parametrize("load_dataset", [datasets.load_dataset, hf_reshard.load_dataset])


@LOADERS
def test_named_splits_streaming_and_cached(tmp_path, load_dataset):
    write(tmp_path / "[a]" / "train.jsonl", numbered(500))
    write(tmp_path / "[a]" / "test.parquet", [{"id": 9, "new": True}])
    options = {"data_files": {"train": "train.jsonl", "test": ["test.*"]}, "data_dir": str(tmp_path / "[a]")}
    streams = load_dataset("reshard", streaming=True, num_shards=3, **options).map(lambda row: row).shuffle(1)
    assert type(streams) is ShardedDatasetDict and {type(d) for d in streams.values()} == {ShardedDataset}
    assert list(streams["test"]) == [{"id": 9, "text": None, "new": True}] and streams["train"].num_shards == 3
    cached = load_dataset("reshard", num_proc=2, **options)
    assert type(cached) is datasets.DatasetDict and cached["train"]["id"][:] == list(range(500))
    assert load_dataset("reshard", **options)["train"].cache_files == cached["train"].cache_files
    write(tmp_path / "[a]" / "train.jsonl", numbered(3))
    assert len(load_dataset("reshard", split="train", **options)) == 3


@LOADERS
@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"data_files": "missing.jsonl"}, FileNotFoundError, "missing.jsonl"),
        ({"data_files": ["a.jsonl", "*.nope"]}, FileNotFoundError, r"\*.nope"),
        ({"data_files": None}, ValueError, "data_files="),
        ({"shard_size": "big"}, ValueError, "shard_size='big'"),
        ({"shard_sise": 1}, ValueError, "unknown option 'shard_sise'; did you mean 'shard_size'"),
        ({"format": "xml"}, ValueError, "format='xml'"),
        ({"columns": ["nope"]}, ValueError, "no column 'nope'"),
        ({"drop_null": ["nope"]}, ValueError, "no column 'nope'"),
        ({"filters": [("nope", "=", 1)]}, ValueError, "nope"),
        ({"split": "dev"}, ValueError, "unknown split 'dev'"),
    ],
)
def test_bad_calls_name_the_cause(tmp_path, monkeypatch, load_dataset, options, error, cause):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.jsonl", numbered(3))
    with pytest.raises(error, match=cause):
        load_dataset("reshard", **{"data_files": "a.jsonl", "streaming": True, **options})


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_rename_ids_and_drop_null(tmp_path, suffix):
    rows = [(None, "a", None), (7, None, "b"), (None, None, None), (None, "c", "other"), (None, None, "d")]
    rows = [dict(zip(("id", "text", "content"), row, strict=True)) for row in rows]
    paths = [write(tmp_path / folder / f"x.{suffix}", rows) for folder in ("one", "two")]
    dataset = load(paths, rename={"content": "text"}, id_column="id", drop_null=["text"])
    with pytest.warns(ReshardWarning, match="2 rows held different values in 'content' and 'text'"):
        found = list(dataset)
    assert dataset.features == {"id": Value("string"), "text": Value("string")}
    assert [row["text"] for row in found] == list("abcd") * 2 and found[1]["id"] == "7"
    assert found[4]["id"] == f"two/x.{suffix}:{17 if suffix == 'csv' else 0}" and len(set(ids(found))) == 7
    with pytest.warns(ReshardWarning):
        assert everything(dataset, 6) == next(dataset.with_format("arrow").iter(99)).to_pylist() == found


def test_options_together_with_features(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"content": "a", "n": 1, "x": 0}, {"text": "b", "n": 2, "id": 5}])
    features = Features({"id": Value("string"), "text": Value("string"), "n": Value("int8")})
    options = {"rename": {"content": "text"}, "id_column": "id", "filters": [("n", ">", 0)], "columns": ["text", "id"]}
    assert list(load(path, features=features, **options)) == [
        {"text": "a", "id": "a.jsonl:0"},
        {"text": "b", "id": "5"},
    ]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("json", '{"a": 1}\n', {"chunksize": 256}),
        ("csv", "x\n1;2\n", {"delimiter": ";", "skiprows": 1, "column_names": ["a", "b"]}),
        ("text", "one\r\n\nthree", {}),
        ("text", "one\n\nthree", {"keep_linebreaks": True}),
    ],
)
def test_stock_builder_names_give_stock_rows(tmp_path, name, text, options):
    (tmp_path / "data.dat").write_bytes(text.encode())
    arguments = {"data_files": str(tmp_path / "data.dat"), "split": "train", "streaming": True, **options}
    ours = hf_reshard.load_dataset(name, **arguments)
    assert type(ours) is ShardedDataset and list(ours) == list(datasets.load_dataset(name, **arguments))


def test_what_we_cannot_read_goes_to_the_stock_loader(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.jsonl", '{"id": 1}\n')
    (tmp_path / "b.csv").write_text('id\n"1,000"\n')
    for name, file, options, expected in [("json", "a.zip", {}, 1), ("csv", "b.csv", {"thousands": ","}, 1000)]:
        options = {"data_files": str(tmp_path / file), "split": "train", "streaming": True, **options}
        with pytest.warns(ReshardWarning, match="stock loader"):
            assert ids(hf_reshard.load_dataset(name, **options)) == [expected]
        with pytest.raises(ValueError, match="zip|thousands"):
            hf_reshard.load_dataset("reshard", **options)


def test_a_folder_finds_its_splits(tmp_path):
    write(tmp_path / "train-0.jsonl", numbered(3))
    write(tmp_path / "test.jsonl", numbered(1, 9))
    (tmp_path / "README.md").write_text("# Notes\n")
    for loaded in (
        hf_reshard.load_dataset(str(tmp_path), streaming=True),
        datasets.load_dataset("reshard", data_dir=str(tmp_path), streaming=True),
    ):
        assert {name: ids(dataset) for name, dataset in loaded.items()} == {"train": [0, 1, 2], "test": [9]}


def test_empty_data(tmp_path):
    (tmp_path / "a.jsonl").touch()
    dataset = load(tmp_path / "a.jsonl", id_column="id", drop_null=["text"])
    assert everything(dataset.shuffle().take(3), 2) == list(dataset.sample(2)) == [] and dataset.count() == 0


def test_a_cached_dataset_may_be_empty_and_names_a_bad_row(tmp_path):
    arguments = {"data_files": str(write(tmp_path / "a.jsonl", numbered(9))), "split": "train"}
    empty = hf_reshard.load_dataset("reshard", filters=[("id", "<", 0)], **arguments)
    assert (len(empty), empty.column_names) == (0, ["id", "text"])
    with open(tmp_path / "a.jsonl", "a") as file:
        file.write("oops")
    with pytest.raises(DataError, match="a.jsonl, byte .*not valid JSON"):
        hf_reshard.load_dataset("reshard", num_proc=2, **arguments)


def test_a_damaged_index_costs_only_time(tmp_path):
    from hf_reshard.storage import index

    path, folder = write(tmp_path / "a.csv", numbered(9000)), tmp_path / "index"
    expected = everything(load(path, index_dir=folder).shuffle().skip(5), 3)
    entries = [entry for entry in folder.rglob("*") if entry.is_file()]
    for entry in entries:
        entry.write_bytes(entry.read_bytes().replace(b"1", b"2"))
    index.forget()
    assert entries and everything(load(path, index_dir=folder).shuffle().skip(5), 3) == expected


def test_a_file_that_changes_is_an_error(tmp_path):
    path = write(tmp_path / "a.jsonl", numbered(50_000))
    rows = iter(load(path))
    next(rows)
    os.utime(path, (1, 1))
    with pytest.raises(DataError, match="a.jsonl"):
        list(rows)
