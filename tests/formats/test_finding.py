"""Which files of a folder or glob are data."""

import json

import datasets
import pytest

import hf_reshard
from hf_reshard import DataError, ReshardWarning, StateError
from hf_reshard.resume import version1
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


def test_a_folder_says_which_large_files_it_leaves_out(tmp_path):
    for name in ("a.parquet", "b.parquet", "c.jsonl"):
        write(tmp_path / name, numbered(3000))
    with pytest.warns(ReshardWarning, match="such as c.jsonl, are left out"):
        assert hf_reshard.load_dataset(tmp_path, streaming=True)["train"].count() == 6000


@pytest.mark.parametrize(
    ("history", "name"), [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_history_is_refused_but_for_files_that_are_named(tmp_path, history, name):
    live = write(tmp_path / "data" / "day=1" / "a.parquet", numbered(3))
    put(tmp_path, history)
    for files in (tmp_path, tmp_path / "**/*.parquet", live.parent):
        with pytest.raises(DataError, match=f"{name} table"):
            load(files)
    with pytest.raises(DataError, match=name):
        hf_reshard.load_dataset(tmp_path, streaming=True)
    assert list(load([live])) == numbered(3)


def test_a_state_from_when_a_licence_was_data_resumes_once_it_is_named(tmp_path):
    put(tmp_path, "LICENSE", "A.txt", "z.txt")
    before = load([tmp_path / name for name in ("A.txt", "LICENSE", "z.txt")])
    new, identity = consume(before, limit=1)[1], version1.identity_of(before._op)
    position = json.loads(new["position"])
    state = {
        **{key: new[key] for key in ("epoch", "rank", "worker")},
        **identity._asdict(),
        **dict.fromkeys(["layout", "origin"], position["origin"]),
        "hf_reshard_state": 1,
        "position": json.dumps([position["left"], {}]),
    }
    with pytest.raises(StateError, match="0.1.0 also read licences.*name them in data_files"):
        load(tmp_path).load_state_dict(state)
    assert consume(load([tmp_path, tmp_path / "LICENSE"]), state=state)[0] == [{"text": "LICENSE"}, {"text": "z.txt"}]
