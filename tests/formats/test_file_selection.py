"""Which files of a folder or glob are data."""

import shutil
import struct
import tarfile
from pathlib import Path

import datasets
import pytest

import hf_reshard
from hf_reshard import DataError, ReshardWarning, StateError
from tests.helpers import consume, ids, load, numbered, write

pytestmark = pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning")


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{name}\n")


def texts(files, **options):
    return [row["text"] for row in load(files, **options)]


@pytest.mark.parametrize(
    "name",
    [
        "LICENSE",
        "LICENSE-MIT",
        "licence.txt",
        "COPYING",
        "NOTICE.md",
        "README",
        "README.rst",
        "SOURCE.txt",
        "CITATION.cff",
        "MD5SUMS",
        "sha256sums.txt",
        "a.jsonl.sha256",
        "a.jsonl.crc",
        "_committed_7",
        "_started_7",
        "_metadata",
        "_common_metadata",
        "_temporary/0/a.jsonl",
        "x/_spark_metadata/0",
    ],
)
def test_a_side_file_is_left_out_unless_named(tmp_path, name):
    write(tmp_path / "a.jsonl", numbered(3))
    put(tmp_path, name)
    assert list(load(tmp_path)) == list(load(tmp_path / "**")) == numbered(3)
    assert texts(tmp_path / name, format="text") == [name]


def test_data_with_a_similar_name_stays(tmp_path):
    names = ["SOURCE_1.csv.txt0", "licenses_2020.txt", "notice.txt", "source.txt", "temporary/a.txt"]
    put(tmp_path, *names)
    assert texts(tmp_path) == names


def test_a_glob_that_asks_only_for_side_files_gets_them(tmp_path):
    put(tmp_path, "a/LICENSE", "b/LICENSE", "_temporary/a.txt")
    assert texts(tmp_path / "*/LICENSE*") == texts(tmp_path / "*/LICENSE") == ["a/LICENSE", "b/LICENSE"]
    assert texts(tmp_path / "_temporary") == ["_temporary/a.txt"]
    with pytest.raises(FileNotFoundError, match="only such files as .*LICENSE"):
        load(tmp_path / "a")


def test_a_saved_dataset_has_no_row_for_its_state(tmp_path):
    datasets.Dataset.from_list(numbered(3)).save_to_disk(tmp_path)
    assert list(load(tmp_path)) == numbered(3)
    assert list(hf_reshard.load_dataset("arrow", data_dir=tmp_path, streaming=True)["train"]) == numbered(3)


def test_a_file_that_shares_no_column_gets_a_warning(tmp_path):
    write(tmp_path / "a.jsonl", numbered(3))
    write(tmp_path / "b.csv", [{"id": 3, "more": "x"}])
    write(tmp_path / "stats.json", [{"rows": 4}])
    with pytest.warns(ReshardWarning, match=r"stats.json: it shares no column .*\['rows'\]") as caught:
        assert ids(load(tmp_path)) == [0, 1, 2, 3, None]
    assert len(caught) == 1 and ids(load(tmp_path, rename={"rows": "id"})) == [0, 1, 2, 3, 4]


def from_folder(folder):
    """The rows by each way to name a folder and leave the choice of its files to us."""
    ways = [{"path": str(folder)}, {"path": "reshard", "data_dir": folder}]
    return [list(hf_reshard.load_dataset(**way, split="train", streaming=True)) for way in ways]


def test_a_folder_with_data_in_two_formats_is_refused_unless_one_is_a_copy(tmp_path):
    for name in ("a.parquet", "b.parquet", "a.jsonl"):
        write(tmp_path / name, numbered(3000))
    assert hf_reshard.load_dataset(tmp_path, streaming=True)["train"].count() == 6000
    write(tmp_path / "c.jsonl", numbered(3000))
    with pytest.raises(DataError, match="two formats, such as a.parquet and c.jsonl; name the data with data_files"):
        hf_reshard.load_dataset(tmp_path, streaming=True)


@pytest.mark.parametrize("names", [["a.jsonl", "b.json", "c.ndjson"], ["a.parquet"], ["a.jsonl.gz"]])
@pytest.mark.parametrize("sides", [["labels.csv", "stats.csv"], ["1.png", "2.png", "3.png", "4.png"]])
def test_small_files_never_win_by_their_number(tmp_path, names, sides):
    for name in names:
        write(tmp_path / "made" / name.replace(".ndjson", ".jsonl").replace("b.json", "b.jsonl"), numbered(3000))
        next((tmp_path / "made").iterdir()).rename(tmp_path / name)
    put(tmp_path, *sides)
    assert hf_reshard.load_dataset(tmp_path, streaming=True)["train"].count() == 3000 * len(names)


def test_a_small_file_does_not_win_by_a_split_in_its_name(tmp_path):
    write(tmp_path / "corpus.jsonl", numbered(3000))
    stats = write(tmp_path / "train_stats.csv", [{"rows": 3000}])
    with pytest.raises(DataError, match="train_stats.csv are named after a split, and not corpus.jsonl"):
        from_folder(tmp_path)
    stats.rename(tmp_path / "train.csv")
    assert from_folder(tmp_path) == [[{"rows": 3000}]] * 2


@pytest.mark.parametrize(
    "sides", [["sizes.json"], ["0.tar.idx"], ["0.idx", "_info.json"], ["index.idx"], ["0.parquet", "0_stats.json"]]
)
def test_what_lies_beside_tars_gives_no_row(tmp_path, sides):
    with tarfile.open(tmp_path / "0.tar", "w") as archive:
        for name in "abc":
            archive.addfile(tarfile.TarInfo(f"{name}.txt"))
    put(tmp_path, *sides)
    for rows in (*from_folder(tmp_path), load(tmp_path), load(tmp_path / "*")):
        assert [row["__key__"] for row in rows] == ["a", "b", "c"]


def test_a_saved_dataset_is_what_its_state_lists(tmp_path):
    datasets.Dataset.from_list(numbered(9)).save_to_disk(tmp_path / "old", num_shards=3)
    datasets.Dataset.from_list(numbered(4)).save_to_disk(tmp_path / "new", num_shards=2)
    for shard in (tmp_path / "old").glob("*.arrow"):
        shutil.copy(shard, tmp_path / "new")
    datasets.load_from_disk(tmp_path / "new").map(lambda row: {"more": 1})
    assert len(list((tmp_path / "new").glob("*.arrow"))) == 6
    for rows in (
        hf_reshard.load_dataset("reshard", data_dir=tmp_path / "new", split="train"),
        load(tmp_path / "new"),
        load(tmp_path / "new" / "*.arrow"),
    ):
        assert list(rows) == numbered(4)
    assert list(load(tmp_path / "new" / "*-of-00003.arrow")) == numbered(9)
    (tmp_path / "old" / "data-00001-of-00003.arrow").unlink()
    with pytest.raises(DataError, match="data-00001-of-00003.arrow is listed in state.json"):
        load(tmp_path / "old")


def test_a_megatron_prefix_is_read_after_a_run_has_left_its_cache():
    prefix = Path(__file__).parents[1] / "cases" / "megatron-after-a-run" / "input" / "corpus_text_document"
    assert [row["input_ids"] for row in load(prefix)] == [[5, 6, 0], [7, 0], [8, 9, 10, 0]]


FAIRSEQ = b"MMIDIDX\0\0" + struct.pack("<QBQ2i2q", 1, 8, 2, 1, 1, 0, 2)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.ds": b"\xff\x01" * 9, "a.ds.index": bytes(8)}, "datatrove's token files"),
        ({"a.bin": bytes(4), "a.idx": FAIRSEQ}, "fairseq's token files"),
        ({"a.bin": bytes(4), "a.idx": b"TNTIDX\0\0" + bytes(60)}, "fairseq's token files"),
        ({"a.bin": b"\xff\x01" * 9}, "a bare .bin of tokens"),
        ({"a.jsonl": b"{}\n", "tokens.bin": bytes(100_000)}, "a bare .bin of tokens"),
        ({"a.idx": bytes(40)}, "not a Megatron index"),
    ],
)
def test_other_token_files_are_refused_as_such(tmp_path, files, cause):
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(DataError, match=cause):
        list(load(tmp_path))


@pytest.mark.parametrize(
    ("history", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_history_is_refused_but_for_files_that_are_named(tmp_path, history, name):
    write(tmp_path / "a-plain-folder" / "a.parquet", numbered(3))
    live = write(tmp_path / "table" / "data" / "day=1" / "a.parquet", numbered(3))
    put(tmp_path / "table", history)
    for files in (tmp_path, tmp_path / "**/*.parquet", live.parent):
        with pytest.raises(DataError, match=f"{name} table"):
            load(files)
    with pytest.raises(DataError, match=name):
        hf_reshard.load_dataset(tmp_path, streaming=True)
    assert list(load([live])) == numbered(3)


def test_a_state_from_when_a_licence_was_data_resumes_once_it_is_named(tmp_path):
    put(tmp_path, "LICENSE", "A.txt", "z.txt")
    state = {"hf_reshard_state": 1, "files": "3 files, 20 bytes, 66ee01d0378ad757", "steps": ["load()"], "epoch": 0}
    state |= {"layout": [1, 1, None, None], "origin": [1, 1, None, None], "rank": 0, "worker": 0}
    state["position"] = "[[[0,0,1,85899345920]],{}]"
    with pytest.raises(StateError, match="0.1.0 also read licences.*name them in data_files"):
        load(tmp_path).load_state_dict(state)
    assert consume(load([tmp_path, tmp_path / "LICENSE"]), state=state)[0] == [{"text": "LICENSE"}, {"text": "z.txt"}]
