"""Changing the import changes nothing that it shouldn't: the calls in the `datasets` guides, through both loaders.

A call that is meant to differ belongs in docs/migrating.md, and not here.
"""

import asyncio
import datetime
import gzip
import json
import os
import zipfile
from inspect import signature

import datasets
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from datasets import (
    ClassLabel,
    Features,
    Image,
    IterableDataset,
    List,
    Value,
    concatenate_datasets,
    interleave_datasets,
)
from datasets.distributed import split_dataset_by_node
from packaging.version import Version

import hf_reshard
from tests.helpers import consume, load, numbered, write

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")

ROWS = [
    {"id": n, "text": f"row {n} " + "é" * (n % 3), "label": n % 2, "score": n / 4, "tags": ["a", "bc"][: 1 + n % 2]}
    for n in range(24)
]
FLAT = [{key: row[key] for key in ("id", "text", "label", "score")} for row in ROWS]
FEATURES = Features(
    id=Value("int32"),
    text=Value("string"),
    label=ClassLabel(names=["no", "yes"]),
    score=Value("float32"),
    tags=List(Value("string")),
)
CARD = """---
configs:
- config_name: main
  default: true
  data_files:
  - split: train
    path: ["data/train-*", "more/train-*"]
  - split: test
    path: data/test-*
dataset_info:
- config_name: main
  description: Rows to try things on.
  features:
  - {name: id, dtype: string}
  - {name: at, dtype: "timestamp[s]"}
  splits:
  - {name: train, num_bytes: 99, num_examples: 2}
  - {name: test, num_bytes: 99, num_examples: 1}
---
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")

    def text(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)

    for name in ("a.jsonl", "a.json", "a.parquet", "a.arrow", "a.jsonl.gz", "parquet/0.parquet"):
        write(root / name, ROWS)
    for name in ("a.csv", "splits/train.csv", "splits/test.csv", "nested/train/0.csv", "nested/validation/0.csv"):
        write(root / name, FLAT)
    text("a.txt", "one\n\ntwo\n")
    text("field.json", json.dumps({"version": 1, "data": FLAT, "words": ["a", "b"]}))
    text("strings.json", '["a", "b"]')
    text("spaced.csv", "a,b,c\n1, 2, x\n3, 4.5, y\n")
    text("short.csv", "a,b,c\nx,y,z\nx,y\n")
    text("quotes.tsv", 'a\tb\n"x\ty\nx"\t"y" z\n')
    text("escaped.csv", 'a,b\n"x\\"y",p\\,q\n')
    text("comments.csv", '# by "a tool\na,b\nx,y# why\n#\n"#",z\n')
    text("mixed.jsonl", '{"a": 1, "b": "7", "c": 1, "d": 2.5, "t": "2020-01-02T03:04:05+02:00"}\n')
    for name, content in {"a.txt": "a\n", "b.txt": "b\n", "meta.json": '{"n": 2}\n'}.items():
        text(f"texts/{name}", content)
    text("parquet/stats.json", '{"rows": 24}')
    text("card/README.md", CARD)
    for name in ("train-0", "train-1", "test-0"):
        text(f"card/data/{name}.jsonl", '{"id": 7, "at": "2019-04-25T12:57:54Z"}\n')
    text("tabs/README.md", '---\nconfigs:\n- {config_name: wide, data_files: a.csv, sep: "\\t"}\n---\n')
    text("tabs/a.csv", "a\tb\nx,y\tz\n")
    text("yaml/.huggingface.yaml", "configs:\n- config_name: default\n  data_files: b.jsonl\n")
    write(root / "yaml" / "a.jsonl", ROWS[:2])
    write(root / "yaml" / "b.jsonl", ROWS[2:])
    write(root / "legacy" / "a.jsonl", ROWS)
    legacy = {"description": "Old.", "features": FEATURES.to_dict(), "license": "mit"}
    text("legacy/dataset_infos.json", json.dumps({"me--legacy": legacy}))
    datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)).save_to_disk(str(root / "saved"))
    write(root / "gifs" / "metadata.parquet", [{"file_name": "0.gif", "caption": "dark"}])
    PIL.Image.new("L", (2, 3)).save(root / "gifs" / "0.gif")
    text("paths.txt", f"{root}/gifs/0.gif\n")
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        archive.writestr("a.jsonl", gzip.decompress((root / "a.jsonl.gz").read_bytes()))
    return root


def plain(value):
    """Values and their types, in a form that compares."""
    if isinstance(value, Features):
        return repr(value).replace("large_string", "string")  # which pandas 3 gives the stock CSV builder
    if isinstance(value, datasets.IterableDataset | datasets.Dataset):
        return {"features": plain(value.features), "rows": plain(list(value))}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, np.ndarray | torch.Tensor) and value.ndim:
        return str(value.dtype), plain(value.tolist())
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return value.item()
    if isinstance(value, pa.Table):
        return value.to_pylist()
    if isinstance(value, PIL.Image.Image):
        return value.size
    if hasattr(value, "iloc"):
        return plain(value.to_dict("list"))
    return (type(value).__name__, value) if isinstance(value, int | float | datetime.date) else value


def alike(call, root, tmp_path, monkeypatch, **settings):
    monkeypatch.chdir(root)

    def through(module):
        def load(*arguments, **options):
            return module.load_dataset(*arguments, cache_dir=str(tmp_path / module.__name__), **{**settings, **options})

        return plain(call(load))

    assert through(hf_reshard) == through(datasets)


def skip_where_stock_was_wrong(name):
    mended_later = ("folder saved", "numpy batches", "split, with a stock dataset")
    if name in mended_later and Version(datasets.__version__) < Version("5.1"):
        pytest.skip("stock does this rightly only in later releases")


def info_of(dataset):
    info = dataset.info
    counts = {name: split.num_examples for name, split in (info.splits or {}).items()}
    return [info.description, info.license, info.builder_name, info.dataset_name, info.config_name, counts]


def one(name, kind="string"):
    return Features({name: Value(kind) if isinstance(kind, str) else kind})


MIXED = Features(a=Value("string"), b=Value("int64"), c=Value("bool"), d=Value("string"), t=Value("timestamp[s]"))
LOADS = {
    **{name: (builder, {"data_files": name}) for name, builder in [("a.jsonl", "json"), ("a.jsonl.gz", "json")]},
    **{f"a.{name}": (name, {"data_files": f"a.{name}"}) for name in ("json", "csv", "parquet", "arrow")},
    "text": ("text", {"data_files": "a.txt"}),
    "line breaks": ("text", {"data_files": "a.txt", "keep_linebreaks": True}),
    "paragraphs": ("text", {"data_files": "a.txt", "sample_by": "paragraph"}),
    "text by another name": ("text", {"data_files": "a.txt", "features": one("sentence")}),
    "text that names images": ("text", {"data_files": "paths.txt", "features": one("image", Image())}),
    "all files as text": ("text", {"data_dir": "texts"}),
    "several files": ("json", {"data_files": ["a.jsonl", "a.jsonl.gz"]}),
    "splits": ("csv", {"data_files": {"train": "a.csv", "test": ["splits/*.csv"]}}),
    "a glob without files": ("json", {"data_files": ["a.jsonl", "none-*.jsonl"]}),
    "data_dir": ("csv", {"data_dir": "splits"}),
    "field": ("json", {"data_files": "field.json", "field": "data"}),
    "field of strings": ("json", {"data_files": "field.json", "field": "words"}),
    "array of strings": ("json", {"data_files": "strings.json"}),
    "features": ("json", {"data_files": "a.jsonl", "features": FEATURES}),
    "features of parquet": ("parquet", {"data_files": "a.parquet", "features": Features(FEATURES, id=Value("string"))}),
    "casts": ("json", {"data_files": "mixed.jsonl", "features": MIXED}),
    "a zip": ("json", {"data_files": "a.zip"}),
    "a zip with features": ("json", {"data_files": "a.zip", "features": FEATURES}),
    "columns": ("parquet", {"data_files": "a.parquet", "columns": ["id", "text"]}),
    "filters": ("parquet", {"data_files": "a.parquet", "filters": [("label", "==", 1)]}),
    "column names": ("csv", {"data_files": "a.csv", "column_names": list("wxyz"), "skiprows": 1}),
    "spaces": ("csv", {"data_files": "spaced.csv"}),
    "short rows": ("csv", {"data_files": "short.csv"}),
    "quoting": ("csv", {"data_files": "quotes.tsv", "sep": "\t", "quoting": 3}),
    "escapechar": ("csv", {"data_files": "escaped.csv", "escapechar": "\\"}),
    "comment": ("csv", {"data_files": "comments.csv", "comment": "#"}),
    "a pandas option": ("csv", {"data_files": "a.csv", "usecols": ["id"]}),
    **{f"folder {name}": (name, {}) for name in ("splits", "nested", "texts", "parquet", "saved", "gifs")},
    **{f"folder {name}": (name, {}) for name in ("card", "yaml", "legacy")},
    "a config": ("tabs", {"name": "wide"}),
    "a folder's files": ("splits", {"data_files": "test.csv"}),
    "a folder's folder": ("nested", {"data_dir": "train"}),
}


@pytest.mark.parametrize("streaming", [True, False], ids=["streamed", "built"])
@pytest.mark.parametrize("name", LOADS)
def test_loading(name, streaming, root, tmp_path, monkeypatch):
    skip_where_stock_was_wrong(name)
    path, options = LOADS[name]
    path = os.path.join(root, path) if "data_files" not in options and (root / path).is_dir() else path

    def call(load):
        found = load(path, **options)
        # Stock may know a stream's features only once it has read some rows.
        return {
            split: [list(rows), rows._resolve_features().features if streaming else rows.features]
            for split, rows in found.items()
        }

    alike(call, root, tmp_path, monkeypatch, streaming=streaming)


@pytest.mark.parametrize("folder", ["card", "legacy", "splits"])
def test_a_stream_keeps_its_card(folder, root, tmp_path, monkeypatch):
    def call(load):
        dataset = load(str(root / folder), split="train", streaming=True)
        return [info_of(dataset), info_of(dataset.map(dict).shuffle(seed=0)), str(dataset.split)]

    alike(call, root, tmp_path, monkeypatch)


@pytest.mark.parametrize("split", ["train[:10]", "train[25%:50%]", "train+test", ["train", "test"], "all"])
def test_splits_of_a_dataset(split, root, tmp_path, monkeypatch):
    alike(lambda load: load("csv", data_dir="splits", split=split), root, tmp_path, monkeypatch)


def popped(row):
    row["words"] = row.pop("text")
    return row


def changed_and_not_returned(row):
    row["id"] = -1
    return {"more": 1}


async def waited(row):
    await asyncio.sleep(0)
    return {"more": row["id"]}


def with_info_features(dataset, in_place):
    if in_place:
        dataset.info.features["label"] = FEATURES["label"]
    else:
        dataset.info.features = FEATURES
    return dataset


def longer(dataset, name="length"):
    return dataset.map(lambda row: {name: len(row["text"])})


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def stock():
    return datasets.Dataset.from_list([{**row, "id": -1 - row["id"]} for row in ROWS]).to_iterable_dataset(4)


def on_two_ranks(combine, dataset):
    parts = ([split_dataset_by_node(one, rank, 2) for one in (dataset, stock())] for rank in range(2))
    return by_id(row for own in parts for row in combine(own))


def resumed(dataset):
    rows = iter(dataset)
    next(rows)
    dataset.load_state_dict(dataset.state_dict())
    return list(dataset)


METHODS = {
    "take and skip": lambda d: d.skip(3).take(5),
    "repeat": lambda d: d.take(2).repeat(3),
    "shuffle": lambda d: by_id(d.shuffle(seed=42, buffer_size=1e4 if isinstance(d, hf_reshard.ShardedDataset) else 99)),
    "rename": lambda d: d.rename_column("text", "words").rename_columns({"id": "n"}),
    "remove and select": lambda d: d.remove_columns("tags").select_columns(["id", "text"]),
    "add_column": lambda d: list(d.add_column("more", list(range(24)))),
    "cast": lambda d: d.cast(FEATURES),
    "cast_column": lambda d: d.cast_column("label", FEATURES["label"]).cast_column("id", Value("string")),
    "filter": lambda d: d.filter(lambda row: row["text"].endswith("é")),
    "filter with indices": lambda d: d.filter(lambda row, i: i % 2 == 0, with_indices=True),
    "filter in batches": lambda d: d.filter(lambda labels: labels, input_columns="label", batched=True, batch_size=5),
    "map": lambda d: d.map(lambda row: {"text": "My text: " + row["text"]}, remove_columns=["tags"]),
    "map with indices": lambda d: d.map(lambda row, i: {"i": i}, with_indices=True),
    "map with arguments": lambda d: d.map(lambda n, by: {"more": n * by}, input_columns="id", fn_kwargs={"by": 3}),
    "map to more rows": lambda d: d.map(
        lambda b: {"t": sum(b["tags"], [])}, batched=True, remove_columns=list(ROWS[0])
    ),
    "map that drops a batch": lambda d: d.map(dict, batched=True, batch_size=10, drop_last_batch=True),
    "map that pops": lambda d: d.map(popped),
    "map that pops a batch": lambda d: d.map(popped, batched=True),
    "map that changes its row": lambda d: d.map(changed_and_not_returned),
    "map that waits": lambda d: d.map(waited),
    "map with features": lambda d: d.map(lambda row: {"label": 1}, features=FEATURES),
    "map with some features": lambda d: d.map(lambda row: {"more": 1}, features=one("more", "int32")),
    "map of tables": lambda d: list(
        d.with_format("arrow").map(lambda t: t.append_column("n", pc.negate(t["id"])), batched=True)
    ),
    "map of frames": lambda d: list(
        d.with_format("pandas").map(lambda f: f.assign(n=f.id * 2), batched=True).with_format(None)
    ),
    "batch": lambda d: list(d.batch(5, drop_last_batch=True)),
    "iter": lambda d: list(d.iter(10)),
    "numpy rows": lambda d: list(d.with_format("numpy")),
    "numpy batches": lambda d: list(d.select_columns(list(FLAT[0])).with_format("numpy").iter(10)),
    "torch": lambda d: list(torch.utils.data.DataLoader(d.remove_columns("tags").with_format("torch"), batch_size=7)),
    "arrow": lambda d: list(d.with_format("arrow").iter(10)),
    "a column": lambda d: list(d["text"]),
    "info.features": lambda d: with_info_features(d, False),
    "info.features in place": lambda d: with_info_features(d, True).take(3),
    "concatenate": lambda d: concatenate_datasets([d, d.take(2)]),
    "concatenate after map": lambda d: concatenate_datasets([longer(d), longer(d, "size"), d]),
    "side by side": lambda d: concatenate_datasets([d.select_columns("id"), longer(d).remove_columns("id")], axis=1),
    "interleave after map": lambda d: interleave_datasets([longer(d), d.skip(20)], stopping_strategy="all_exhausted"),
    "with a stock dataset": lambda d: interleave_datasets([longer(d), stock()]),
    "split, with a stock dataset": lambda d: on_two_ranks(concatenate_datasets, d),
    "batch, by position": lambda d: d.batch(
        7, *[None] * ("by_column" in signature(IterableDataset.batch).parameters), True
    ),
    "resume": resumed,
    "a Dataset from it": lambda d: datasets.Dataset.from_list(list(d.take(3)), features=d.features),
    "names": lambda d: [d.column_names, d.num_columns, d.builder_name, d.config_name],
}


@pytest.mark.parametrize("name", METHODS)
def test_methods_of_a_stream(name, root, tmp_path, monkeypatch):
    skip_where_stock_was_wrong(name)

    def call(load):
        return METHODS[name](load("parquet", data_files="a.parquet", split="train", streaming=True))

    alike(call, root, tmp_path, monkeypatch)


def test_a_cast_with_a_misspelt_name_is_refused(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", numbered(3)))
    number, text = datasets.Value("int32"), datasets.Value("string")
    misspelt = datasets.Features({"id": number, "texts": text})
    for chain in (dataset, dataset.map(lambda row: row)):
        with pytest.raises(ValueError, match="no column 'texts', and 'text' would be dropped"):
            list(chain.cast(misspelt))
    assert list(dataset.cast(datasets.Features({"id": number})))[0] == {"id": 0}


@pytest.mark.parametrize("lengths", [(3, 5, 5), (5, 3, 5), (5, 5, 3), (3, 3, 3), (1, 4), (400, 300)])
def test_an_interleave_ends_where_stock_ends(tmp_path, lengths, recwarn):
    paths = [str(write(tmp_path / f"{n}.jsonl", numbered(count, 1000 * n))) for n, count in enumerate(lengths)]
    stock = [datasets.load_dataset("json", data_files=path, split="train", streaming=True) for path in paths]
    expected = list(datasets.interleave_datasets(stock))
    ours = datasets.interleave_datasets([load(path) for path in paths])
    assert list(ours) == expected and ours.count() == len(expected)
    assert consume(ours, state=consume(ours, limit=len(expected))[1])[0] == []
    assert lengths != (3, 3, 3) or not any("'0'" in str(one.message).partition("leaving")[2] for one in recwarn)
