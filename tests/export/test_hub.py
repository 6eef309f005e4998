import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard

import hf_reshard
from hf_reshard.export import push
from hf_reshard.export.repository import Uploads
from tests.export.chains import drift, widened
from tests.helpers import load, numbered, write
from tests.servers.base import Response
from tests.servers.hub import serve_hub


@pytest.fixture
def hub():
    with serve_hub() as server:
        yield server


@pytest.fixture
def stock(tmp_path_factory):
    """Each split as stock `datasets` reads it. Not streaming, so that it checks the card's counts too."""

    def read(*config, **options):
        found = datasets.load_dataset("me/x", *config, cache_dir=str(tmp_path_factory.mktemp("cache")), **options)
        return {split: list(dataset) for split, dataset in found.items()}

    return read


def test_tool_calls_are_pushed_as_written(hub, stock, tmp_path):
    rows = [{"calls": [{"to": "bob", "amount": 5}]}, {"calls": [{"amount": 2.5, "city": "Oslo"}, {}]}]
    load(write(tmp_path / "a.jsonl", rows)).push_to_hub("me/x")
    assert json.dumps(stock()["train"]) == json.dumps(rows)
    assert json.dumps(list(hf_reshard.load_dataset("me/x", split="train", streaming=True))) == json.dumps(rows)


def shards(hub):
    return [path for path in hub.files("me/x") if path.endswith(".parquet")]


def uploads(hub):
    return [request.path for request in hub.cdn.log if request.method == "PUT"]


def card(hub):
    return DatasetCard(hub.files("me/x")["README.md"].decode())


@pytest.mark.parametrize(
    "chain",
    [
        lambda ds: ds.reshard(7).filter(lambda row: row["id"] % 6).take(2000),
        lambda ds: ds.take(5),
        lambda ds: ds.reshard(7).filter(lambda row: row["id"] > 2900),
    ],
)
def test_stock_datasets_reads_back_the_chains_rows(hub, stock, corpus, chain):
    chain(corpus).push_to_hub("me/x", max_shard_size="20kB", num_proc=2)
    assert stock() == {"train": list(chain(corpus))}
    column = pq.ParquetFile(pa.BufferReader(hub.files("me/x")[shards(hub)[0]])).metadata.row_group(0).column(0)
    assert column.has_offset_index


def test_drift(hub, stock, corpus, tmp_path):
    with ThreadPoolExecutor(2) as threads:
        corpus.map(drift).push_to_hub("me/x", max_shard_size="30kB", executor=threads)
    assert stock() == {"train": widened(numbered(3000))}
    files = [write(tmp_path / "a.jsonl", [{"a": 1, "j": 1}]), write(tmp_path / "b.parquet", [{"b": "x", "j": "y"}])]
    load(files).push_to_hub("me/x")
    assert stock() == {"train": [{"a": 1, "j": 1, "b": None}, {"a": None, "j": "y", "b": "x"}]}
    assert shards(hub) == ["data/train-00000-of-00001.parquet"]


@pytest.mark.filterwarnings("ignore:the blend ended")
def test_a_blends_three_splits(hub, stock, corpus, tmp_path):
    other = load(write(tmp_path / "other.jsonl", numbered(3000, 5000)))
    splits = hf_reshard.blend([corpus, other], [3, 7], splits="8,1,1", seed=0)
    splits.push_to_hub("me/x", num_shards={"train": 3})
    assert stock() == {split: list(dataset) for split, dataset in splits.items()} and len(splits) == 3
    assert len(shards(hub)) == 5
    assert card(hub).data["dataset_info"]["download_size"] == sum(len(hub.files("me/x")[p]) for p in shards(hub))


def test_num_shards_holds_under_a_filter(hub, corpus):
    corpus.filter(lambda row: row["id"] >= 2900).push_to_hub("me/x", num_shards=4, num_proc=2)
    tables = [pq.read_table(pa.BufferReader(hub.files("me/x")[path])).to_pylist() for path in shards(hub)]
    assert tables == [numbered(25, start) for start in range(2900, 3000, 25)]


def test_no_rows(hub, corpus):
    corpus.filter(lambda row: False).push_to_hub("me/x")
    assert list(datasets.load_dataset("me/x", split="train", streaming=True)) == []


def test_other_splits_configs_and_prose_survive(hub, stock, corpus):
    prose = "# Mine\n\n{{ braces }} and\n---\na rule\n"
    hub.add("me/x", {"README.md": f"---\nlicense: mit\n---\n{prose}".encode()})
    datasets.Dataset.from_list(numbered(3)).push_to_hub("me/x", split="test")
    corpus.push_to_hub("me/x", num_shards=3, data_dir="old")
    odd = "a\n---\nlicense: evil"
    corpus.take(2).rename_column("text", odd).push_to_hub("me/x", "other")
    corpus.take(7).push_to_hub("me/x")
    assert stock() == {"test": numbered(3), "train": numbered(7)}
    assert list(stock("other")["train"][0]) == ["id", odd]
    assert (card(hub).text, card(hub).data["license"], len(shards(hub))) == (prose, "mit", 3)


def test_splits_found_by_file_name_survive(hub, stock, corpus, tmp_path):
    hub.add("me/x", {"rows.parquet": write(tmp_path / "rows.parquet", numbered(4)).read_bytes()})
    corpus.take(2).push_to_hub("me/x", split="test")
    assert stock() == {"train": numbered(4), "test": numbered(2)}


def test_a_split_that_doesnt_fit_the_others_changes_nothing(hub, corpus):
    corpus.take(3).push_to_hub("me/x")
    before = hub.files("me/x")
    for misfit in (corpus.rename_column("text", "body"), corpus.map(drift)):
        with pytest.raises(ValueError, match="don't match"):
            misfit.push_to_hub("me/x", split="test")
    assert hub.files("me/x") == before


def test_files_of_other_configs_and_of_users_are_never_replaced(hub, corpus):
    corpus.take(3).push_to_hub("me/x")
    hub.add("me/x", {"data/test-notes.txt": b"mine"})
    before = hub.files("me/x")
    with pytest.raises(FileExistsError, match="belongs to config 'default'"):
        corpus.push_to_hub("me/x", "other", data_dir="data")
    with pytest.raises(FileExistsError, match="test-notes.txt"):
        corpus.push_to_hub("me/x", split="test")
    assert hub.files("me/x") == before


def test_counts_in_an_old_dataset_infos_file_are_updated(hub, stock, corpus):
    infos = {"default": {"splits": {"train": {"name": "train", "num_examples": 1}}}}
    hub.add("me/x", {"dataset_infos.json": json.dumps(infos).encode()})
    corpus.take(3).push_to_hub("me/x")
    assert stock() == {"train": numbered(3)}
    assert json.loads(hub.files("me/x")["dataset_infos.json"])["default"]["splits"]["train"]["num_examples"] == 3


def test_an_interrupted_push_shows_nothing_and_uploads_nothing_twice(hub, stock, corpus, monkeypatch):
    corpus.take(3).push_to_hub("me/x")
    chain, keep = corpus.filter(lambda row: row["id"] % 7), Uploads.keep
    hub.cdn.reset()

    def interrupted(self, path):
        if len(uploads(hub)) == 3:
            raise KeyboardInterrupt
        return keep(self, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Uploads, "keep", interrupted)
        chain.push_to_hub("me/x", max_shard_size="12kB")
    assert stock() == {"train": numbered(3)}
    chain.push_to_hub("me/x", max_shard_size="12kB")
    assert stock() == {"train": list(chain)}
    assert len(uploads(hub)) == len(shards(hub)) > 3


def test_every_commit_of_a_large_push_shows_a_whole_split(hub, stock, corpus, monkeypatch):
    monkeypatch.setattr(push, "FILES_PER_COMMIT", 3)
    monkeypatch.setattr(push, "FILES_PER_FOLDER", 4)
    corpus.take(50).push_to_hub("me/x", num_shards=5)
    corpus.take(70).push_to_hub("me/x", num_shards=4)
    states, commits = [], hub.repos["me/x"].commits
    for commit in commits:
        try:
            states.append(len(stock(revision=commit)["train"]))
        except FileNotFoundError:
            states.append(None)
    assert list(dict.fromkeys(states)) == [None, 50, 70] and len(shards(hub)) == 4
    trees = [set(tree) for tree in commits.values()]
    assert max(len(a ^ b) for a, b in zip(trees, trees[1:], strict=False)) == 3


def test_pull_requests_branches_and_defaults(hub, stock, corpus, monkeypatch):
    corpus.take(1).push_to_hub("x", "a", private=True)
    corpus.take(2).push_to_hub("me/x", "b", set_default=True, revision="dev")
    assert stock(revision="dev") == {"train": numbered(2)} and hub.repos["me/x"].private
    monkeypatch.setattr(push, "FILES_PER_COMMIT", 2)
    info = corpus.take(9).push_to_hub("me/x", "a", create_pr=True, num_shards=3)
    assert info.pr_revision == "refs/pr/1" and "refs/pr/2" not in hub.repos["me/x"].refs
    assert stock(revision=info.oid) == {"train": numbered(9)} and stock() == {"train": numbered(1)}


def test_a_rationed_commit_waits_and_a_racing_one_is_kept(hub, stock, corpus, monkeypatch):
    commit, route, refusals = push.commit_once, hub.app, [Response(429, b"", {"Retry-After": "0"})]
    hub.app = lambda request: refusals.pop() if refusals and "/commit/" in request.path else route(request)

    def raced(*args, **kwargs):
        monkeypatch.setattr(push, "commit_once", commit)
        corpus.take(2).push_to_hub("me/x", split="test")
        return commit(*args, **kwargs)

    monkeypatch.setattr(push, "commit_once", raced)
    corpus.take(3).push_to_hub("me/x")
    assert stock() == {"test": numbered(2), "train": numbered(3)} and not refusals


def test_images_are_embedded(hub, stock, tmp_path):
    image = pytest.importorskip("PIL.Image", reason="needs pillow")
    image.new("RGB", (3, 2)).save(picture := tmp_path / "a.png")
    source = load(write(tmp_path / "a.jsonl", [{"image": str(picture)}]))
    source.cast_column("image", datasets.Image()).push_to_hub("me/x")
    picture.unlink()
    assert stock()["train"][0]["image"].size == (3, 2)


@pytest.mark.parametrize(
    "options",
    [{"split": "a-b"}, {"config_name": "data"}, {"data_dir": "../x"}, {"num_shards": 2, "max_shard_size": "1MB"}],
)
def test_bad_arguments_make_no_repository(hub, corpus, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        corpus.push_to_hub("me/x", **options)
    assert not hub.repos


def test_the_signatures_are_the_stock_ones():
    for ours in (hf_reshard.ShardedDataset, hf_reshard.ShardedDatasetDict):
        stock = datasets.IterableDatasetDict if issubclass(ours, dict) else datasets.IterableDataset
        mine, theirs = (
            [(p.name, p.default) for p in inspect.signature(c.push_to_hub).parameters.values()] for c in (ours, stock)
        )
        assert mine == [*theirs, ("executor", None)]
