"""Programs written against a release keep working, and what it stored still opens."""

import json
import shutil

import pytest

import hf_reshard
from tests.helpers import consume, everything, ids, metered, numbered
from tests.released import release

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")


def releases_with(name):
    folders = sorted(path.parent for path in release.HERE.glob(f"[0-9]*/{name}"))
    return pytest.mark.parametrize("folder", folders, ids=lambda path: path.name)


def test_this_release_is_kept():
    assert (release.HERE / hf_reshard.__version__ / "interface.json").exists()


@releases_with("interface.json")
def test_names_signatures_and_flags(folder):
    kept, now = json.loads((folder / "interface.json").read_text()), release.signatures()
    for name, parameters in kept["signatures"].items():
        assert [p for p in now[name] if p in parameters] == parameters, name
        positional = [p for p in parameters if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(positional)] == positional, name
        assert all("_empty" not in p[2] or p[1].startswith("VAR_") for p in now[name] if p not in parameters), name
    assert set(kept["flags"]) <= set(release.flags())


@releases_with("states.json")
def test_states(folder):
    chains = release.chains()
    for name, ranks in json.loads((folder / "states.json").read_text()).items():
        dataset, options = chains[name]
        for rank, kept in enumerate(ranks):
            assert ids(consume(dataset.split_by_node(rank, 2, **options), state=kept["state"])[0]) == kept["rest"], name
        rest = everything(dataset.resume_from([kept["state"] for kept in ranks]), 4, **options)
        assert sorted(ids(rest)) == sorted(i for kept in ranks for i in kept["rest"]), name


@releases_with("loader.json")
@pytest.mark.parametrize("workers", [2, 0])
def test_a_loaders_state(folder, workers):
    kept, dataset = json.loads((folder / "loader.json").read_text()), release.chains()["shuffled"][0]
    loader = dataset.loader(8, num_workers=workers)
    loader.load_state_dict(kept["state"])
    assert sorted(kept["given"] + [n for batch in loader for n in batch["id"].tolist()]) == sorted(ids(dataset))


@releases_with("index")
def test_index(folder, tmp_path):
    with metered() as meter:
        dataset = release.load(index_dir=shutil.copytree(folder / "index", tmp_path / "index"))
    assert meter.bytes <= 4 * (release.HERE / "data" / "1.csv").stat().st_size  # CSV is probed again: its rules changed
    assert dataset.count() == 1200 and everything(dataset, 3) == numbered(1200)


@releases_with("webdataset")
def test_an_export_of_tars(folder, tmp_path):
    assert [row["text"] for row in release.load(f"{folder}/webdataset/*")] == [row["text"] for row in numbered(40)]
    copy = shutil.copytree(folder / "webdataset", tmp_path / "copy")
    assert release.load().take(40).export(copy, format="webdataset", resume=True).num_rows == 40


@releases_with("parquet")
def test_exports(folder, tmp_path):
    for format in ("parquet", "jsonl", "mds"):
        assert list(release.load(f"{folder / format}/*")) == numbered(40)
        copy = shutil.copytree(folder / format, tmp_path / format)
        assert release.load().take(40).export(copy, format=format, resume=True).num_rows == 40
    assert list(release.load(f"{folder}/megatron/*")) == list(hf_reshard.mock_dataset(5, seq_len=4, vocab_size=99))
