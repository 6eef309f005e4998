"""`indexed()`. The list model has random chains; here are its interface, its costs, and the steps that it lacks."""

import gc
import os
import pickle
import random
import threading
import warnings
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from datasets import concatenate_datasets

import hf_reshard
from hf_reshard import DataError, ReshardWarning, ShardedDataset, blend
from hf_reshard.cli import main
from hf_reshard.storage import index
from tests.helpers import ids, load, metered, numbered, write
from tests.servers.base import Response
from tests.servers.http import serve_files

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def dataset(tmp_path):
    return load([write(tmp_path / "a.jsonl", numbered(300)), write(tmp_path / "b.parquet", numbered(200, 300), 50)])


def assert_same_rows(dataset, tries=40):
    expected, indexed = list(dataset), dataset.indexed()
    numbers = random.Random(0).choices(range(len(expected)), k=tries)
    assert len(indexed) == len(expected) and indexed.__getitems__(range(len(expected))) == expected
    assert [indexed[n] for n in numbers] == indexed.__getitems__(numbers) == [expected[n] for n in numbers]
    return indexed


def test_numbers_slices_and_lists(dataset):
    indexed, rows = dataset.indexed(), numbered(500)
    assert (indexed[0], indexed[-1], indexed[np.int32(7)], indexed[torch.tensor(9)]) == tuple(
        rows[n] for n in (0, -1, 7, 9)
    )
    assert indexed[298:302]["id"] == [298, 299, 300, 301] and indexed[::-200]["id"] == [499, 299, 99]
    assert indexed[[400, 3, 400, -1]] == {name: [rows[n][name] for n in (400, 3, 400, -1)] for name in rows[0]}
    assert indexed[5:5] == indexed[[]] == {"id": [], "text": []} and list(indexed) == rows
    assert indexed.features == dataset.features and indexed.column_names == ["id", "text"] and "500" in repr(indexed)
    for key in 500, -501, [1, 500]:
        with pytest.raises(IndexError, match="no row -?50[01] in a dataset of 500"):
            indexed[key]
    for key in "text", 1.5, [1.5], [True], None:
        with pytest.raises(TypeError):
            indexed[key]


def test_a_stream_says_what_to_use(dataset):
    with pytest.raises(TypeError, match=r"indexed\(\)"):
        dataset[5]
    with pytest.raises(TypeError, match=r"count\(\).*indexed\(\)"):
        len(dataset)
    assert dataset and not hasattr(dataset, "__len__") and next(iter(dataset["id"])) == 0
    with pytest.raises(ValueError, match=r"take\(n\)"):
        dataset.repeat(None).indexed()
    assert len(dataset.take(0).indexed()) == len(dataset.filter(lambda row: False).indexed()) == 0


@pytest.mark.parametrize("format", ["torch", "numpy", "arrow", "pandas"])
def test_formats(dataset, format):
    formatted = dataset.with_format(format)
    for indexed in formatted.indexed(), dataset.indexed().with_format(format):
        assert repr(indexed[0]) == repr(next(iter(formatted))) and repr(indexed[:3]) == repr(next(formatted.iter(3)))


@pytest.mark.parametrize("name", ["jsonl", "csv", "json", "parquet", "arrow", "tar", "jsonl.gz", "csv.bz2", "tar.gz"])
@pytest.mark.filterwarnings("ignore:a random row")
def test_loader_options(tmp_path, name):
    path = write(tmp_path / f"a.{name}", [{**row, "text": row["text"] + '"\n,'} for row in numbered(400)], 70)
    options = {"rename": {"text": "words"}, "id_column": "place", "filters": [("id", "!=", 7)]}
    assert_same_rows(load(path, **options).shuffle(seed=1), 10)
    assert_same_rows(load(path, columns=["id"]).make_splits("3,1")["validation"], 10)


@pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
def test_untidy_lines(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"id": 0}\r\n\n  \n{broken\n{"id": 1, "late": NaN}\n{"id": 2, "late": "\xc3\xa9"}')
    assert ids(load(path, on_bad_rows="skip").indexed().__getitems__([2, 1, 0])) == [2, 1, 0]
    strict = load(path).indexed()
    assert strict[0]["id"] == 0 and strict[2]["id"] == 1 and strict[3]["late"] == "é"
    with pytest.raises(DataError, match="a.jsonl, byte 18"):
        strict[1]
    path.write_bytes(path.read_bytes().replace(b"0", b"5"))
    with pytest.raises(DataError, match="changed"):
        strict[0]


def tokens(row):
    return {"input_ids": [row["id"]] * (row["id"] % 13)}


def marking(row):
    row["seen"] = True
    return row["id"] % 3


CHAINS = {
    "a filter that edits": lambda d: d.filter(marking).shuffle(seed=2),
    "add_column": lambda d: d.shuffle(seed=2).add_column("n", list(range(500))),
    "side by side": lambda d: concatenate_datasets([d, d.take(70).rename_columns({"id": "a", "text": "b"})], axis=1),
    "labels": lambda d: blend(
        {"a": d, "b": ShardedDataset.from_dict({"x": [1.5, 2]})}, [9, 1], sizes=99, source_column="s"
    ),
    "groups": lambda d: d.map(lambda row: {"g": row["id"] // 7}).batch(by_column="g").shuffle(seed=1),
    "pack": lambda d: d.shuffle(seed=1).map(tokens).pack(16, bos=1, eos=2, shift_labels=True).repeat(2).skip(5),
    "boundaries": lambda d: d.map(tokens).pack(5, boundaries=True, keep="text").filter(lambda row: row["text"][1:]),
    "best fit": lambda d: d.map(tokens).pack(16, strategy="best_fit", boundaries=True),
    "packed blend": lambda d: blend(
        [d.map(tokens), d.take(40).map(tokens)], [2, 1], sizes=300, pack={"seq_len": 8}, seed=1
    ),
    "many maps": lambda d: long_chain(d.filter(marking).take(20)),
}


def long_chain(dataset):
    for _ in range(1200):
        dataset = dataset.map(dict)
    return dataset


@pytest.mark.parametrize("name", CHAINS)
def test_other_chains(dataset, name):
    assert_same_rows(CHAINS[name](dataset), 8)


def test_a_filter_is_one_scan_and_a_map_is_none(dataset):
    calls = Counter()

    def counted(name):
        return lambda row: calls.update([name]) or row

    dataset.map(counted("map")).shuffle(seed=0).skip(5).indexed()
    dataset.filter(counted("filter")).shuffle(seed=0).indexed()
    assert calls == {"filter": 500}


def test_a_batched_map_is_given_only_the_wanted_rows_if_that_gives_the_same(dataset):
    sizes = []

    def lengths(batch):
        sizes.append(len(batch["id"]))
        return {"length": list(map(len, batch["text"]))}

    with warnings.catch_warnings(action="error"):
        indexed = assert_same_rows(dataset.map(lengths, batched=True, batch_size=100))
    sizes.clear()
    assert indexed[77]["length"] == len(numbered(78)[77]["text"]) and sizes == [1]
    padded = dataset.map(lambda batch: {"most": [max(batch["id"])] * len(batch["id"])}, batched=True, batch_size=100)
    with pytest.warns(ReshardWarning, match="costs its whole batch of about 100"):
        assert_same_rows(padded)


def exported(folder, format):
    r = random.Random(0)
    rows = [{"input_ids": r.choices(range(10_000, 50_000), k=r.randrange(300, 700))} for _ in range(3000)]
    if format in ("jsonl", "arrow"):
        return write(folder / f"a.{format}", rows, 1000)
    if format == "tar":
        return write(folder / "a.tar", [{"txt": str(row)} for row in rows])
    ShardedDataset.from_list(rows).export(folder / "out", format=format)
    return folder / "out" / "*"


@pytest.mark.parametrize(("format", "reads"), [("jsonl", 1), ("megatron", 1), ("mds", 2), ("arrow", 1), ("tar", 4)])
@pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning")
def test_a_random_row_costs_about_its_own_bytes(tmp_path, format, reads):
    dataset = load(exported(tmp_path, format))
    indexed, numbers, expected = dataset.indexed(), random.Random(1).sample(range(3000), 50), list(dataset)
    indexed[1]
    with metered() as meter:
        assert [indexed[n] for n in numbers] == [expected[n] for n in numbers]
    assert meter.requests <= reads * 50 and meter.bytes <= 1.5 * 50 * dataset._op.size / 3000


@pytest.mark.parametrize("has_page_index", [True, False])
@pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning")
def test_parquet_reads_a_page(tmp_path, has_page_index):
    rows, path = [{"id": n, "text": os.urandom(500).hex()} for n in range(8000)], tmp_path / "a.parquet"
    options = {"data_page_size": 50_000, "write_batch_size": 50, "use_dictionary": False}
    pq.write_table(pa.Table.from_pylist(rows), path, write_page_index=has_page_index, **options)
    indexed = load(path).indexed()
    with metered() as meter:
        assert indexed[7000] == rows[7000]
    assert meter.bytes < 0.05 * path.stat().st_size and "a random row of a.parquet" in repr(indexed.explain())


def test_a_file_of_one_frame_warns_once_and_is_explained(tmp_path):
    rows = [{"id": n, "text": os.urandom(100).hex()} for n in range(3000)]
    dataset = load(write(tmp_path / "a.jsonl.zst", rows))
    with pytest.warns(ReshardWarning, match="reads up to about 3.. kB.* many frames") as caught:
        indexed = assert_same_rows(dataset, 5)
    assert len(caught) == 1 and dataset.explain().random_row == indexed.explain().random_row == str(caught[0].message)
    with metered() as meter:
        indexed[list(range(0, 3000, 100))]
    assert meter.bytes < 1.5 * dataset._op.size


@pytest.mark.parametrize("most_scanned", [2**24, 1000])
@pytest.mark.parametrize("seed", [None, 1])
def test_a_sized_packed_blend_of_megatron_files_starts_from_their_idx(tmp_path, monkeypatch, most_scanned, seed):
    monkeypatch.setattr("hf_reshard.chain.blend.sized.MOST_SCANNED_TOKENS", most_scanned)
    large, small = load(exported(tmp_path, "megatron")), tmp_path / "small"
    hf_reshard.mock_dataset(30, seq_len=70, vocab_size=999).export(small, format="megatron")
    pack = {"seq_len": 128, "eos": 0, "shift_labels": True}
    mix = blend([large, load(small / "*")], [7, 3], splits="90,10", sizes=[400, 10], pack=pack, seed=seed)["train"]
    with metered() as meter:
        mix.indexed()
    assert meter.bytes <= 3 * sum(path.stat().st_size for path in tmp_path.rglob("*.idx"))
    assert_same_rows(mix)


@pytest.mark.parametrize("ahead", ["indexed", "command"])
def test_the_index_keeps_the_places(tmp_path, monkeypatch, ahead):
    monkeypatch.setattr("hf_reshard.source.places._PAGE_ROWS", 1000)
    path, folder = write(tmp_path / "a.jsonl", numbered(5000, width=200)), tmp_path / "index"
    if ahead == "command":
        main(["index", str(path), "--index-dir", str(folder), "--num-proc", "1"])
    else:
        load(path, index_dir=folder).indexed()
    index.forget()
    dataset = load(path, index_dir=folder).shuffle(seed=0)
    with metered() as meter:
        indexed = dataset.indexed()
    assert meter.bytes < 1000 and indexed[:]["id"] == ids(dataset)
    for entry in [entry for entry in folder.rglob("*") if entry.is_file() and 4000 < entry.stat().st_size < 4100][:2]:
        entry.write_bytes(entry.read_bytes()[:-1] + b"x")
    index.forget()
    assert load(path, index_dir=folder).indexed()[:]["id"] == list(range(5000))


@pytest.mark.parametrize("name", ["a.jsonl", "a.tar"])
def test_remote_rows_are_read_side_by_side(tmp_path, name):
    write(tmp_path / name, [{"id": n, "text": "x" * 5000} for n in range(1000)])
    with serve_files(tmp_path) as server:
        indexed, numbers = load(f"{server.url}/{name}").indexed(), list(range(990, 0, -45))
        indexed[1]
        server.reset()
        answer, four_at_once = server.app, threading.Event()

        def once_four_wait(request):
            if sum(not one.status for one in server.log) >= 4:
                four_at_once.set()
            return answer(request) if four_at_once.wait(10) else Response(400)

        server.app = once_four_wait
        assert ids(indexed.__getitems__(numbers)) == numbers
        assert server.bytes_sent < 4 * 5000 * len(numbers)


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.release)])
def test_it_pickles_small_and_feeds_workers(tmp_path, start):
    dataset = load(write(tmp_path / "a.jsonl", numbered(100_000))).shuffle(seed=1).map(lambda row: {"n": row["id"]})
    indexed, sampler = dataset.indexed(), range(99_999, 0, -1000)
    loader = torch.utils.data.DataLoader(indexed, 10, sampler=sampler, num_workers=2, multiprocessing_context=start)
    assert torch.cat([batch["n"] for batch in loader]).tolist() == ids(dataset)[99_999:0:-1000]
    assert len(pickle.dumps(indexed)) < 20_000


def test_a_copy_finds_its_rows_again_once_the_original_is_gone(dataset):
    indexed = dataset.shuffle(seed=1).indexed()
    saved, folder, expected = pickle.dumps(indexed), indexed._table.folder.path, indexed[:]
    del indexed
    gc.collect()
    assert not os.path.exists(folder) and pickle.loads(saved)[:] == expected
