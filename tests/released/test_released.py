"""What a release stored still opens."""

import json
import shutil
import sys
import warnings

import pytest

import hf_reshard
from tests.helpers import consume, everything, ids, metered, numbered
from tests.released import release

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")


def releases_with(name):
    folders = sorted(path.parent for path in release.HERE.glob(f"[0-9]*/{name}"))
    return pytest.mark.parametrize("folder", folders, ids=lambda path: path.name)


def test_this_release_is_kept():
    assert (release.HERE / hf_reshard.__version__ / "states.json").exists()


@releases_with("states.json")
def test_states(folder):
    chains = release.chains()
    for name, ranks in json.loads((folder / "states.json").read_text()).items():
        dataset, options = chains[name]
        for rank, kept in enumerate(ranks):
            found = ids(consume(dataset.split_by_node(rank, 2, **options), state=kept["state"])[0])
            assert sorted(found) == sorted(kept["rest"]), name
            assert found == kept["rest"] or dataset._op.is_shuffled, name
        rest = everything(dataset.resume_from([kept["state"] for kept in ranks]), 4, **options)
        assert sorted(ids(rest)) == sorted(i for kept in ranks for i in kept["rest"]), name


@releases_with("loader.json")
@pytest.mark.parametrize("workers", [2, 0])
def test_a_loaders_state(folder, workers):
    kept, dataset = json.loads((folder / "loader.json").read_text()), release.chains()["shuffled"][0]
    loader = dataset.loader(8, num_workers=workers)
    loader.load_state_dict(kept["state"])
    found = kept["given"] + [n for batch in loader for n in batch["id"].tolist()]
    assert len(found) == len(set(found)) == dataset.count()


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


def test_a_selection_after_a_shuffle_warns_and_others_do_not():
    states, chains = json.loads((release.HERE / "0.2.0" / "states.json").read_text()), release.chains()
    with pytest.warns(hf_reshard.ReshardWarning, match=r"skip\(\) after a shuffle selected other rows"):
        chains["shuffled"][0].resume_from([kept["state"] for kept in states["shuffled"]])
    with warnings.catch_warnings(action="error"):
        chains["even"][0].resume_from([kept["state"] for kept in states["even"]])


@releases_with("states.json")
def test_a_state_that_is_damaged_or_from_another_chain_is_refused(folder):
    saved = [kept["state"] for kept in json.loads((folder / "states.json").read_text())["even"]]
    with pytest.raises(hf_reshard.StateError, match="another chain.*(seed is 2|seed=2)"):
        release.load().shuffle(seed=3, buffer_size=100).resume_from(saved)
    with pytest.raises(hf_reshard.StateError, match="other files"):
        release.load(release.URLS[:3]).shuffle(seed=2, buffer_size=100).resume_from(saved)
    unread = "work" if "work" in saved[0] else "position"
    with pytest.raises(hf_reshard.StateError, match="damaged"):
        release.chains()["even"][0].resume_from([{**state, unread: state[unread][:-9]} for state in saved])


@releases_with("unfinished")
@pytest.mark.parametrize("name", release.UNFINISHED)
def test_an_unfinished_export_keeps_its_files_and_gets_the_other_rows(folder, name, tmp_path):
    if name == "filtered" and folder.name >= "0.3" and sys.version_info[:2] != (3, 11):
        pytest.skip("an export notes its functions' bytecode, which differs between Pythons")
    copy = shutil.copytree(folder / "unfinished" / name, tmp_path / name)
    written = {path.read_bytes() for path in (copy / ".hf_reshard.partial").iterdir() if not path.suffix}
    dataset = release.UNFINISHED[name](release.load(release.URLS[:1]))
    dataset.export(copy, resume=True, **release.SMALL_SHARDS)
    assert written and written <= {path.read_bytes() for path in copy.glob("*.jsonl")}
    found, expected = ids(release.load(f"{copy}/*")), ids(dataset)
    assert found == expected or (dataset._op.is_shuffled and sorted(found) == sorted(expected))
