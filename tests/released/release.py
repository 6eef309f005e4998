"""What a release keeps as fixtures. To keep a new release's: python -m tests.released.release

Folders of earlier releases are never rewritten.
"""

import inspect
import io
import json
import shutil
import tempfile
from itertools import islice
from pathlib import Path

import fsspec

import hf_reshard
from hf_reshard.cli import main
from hf_reshard.cli.arguments import parser
from tests.helpers import consume, ids, numbered, write

HERE = Path(__file__).parent
SUFFIXES = ("jsonl", "csv", "parquet", "jsonl.gz")


class ReleasedFileSystem(fsspec.AbstractFileSystem):
    """The kept data files, with the same URLs and versions in every checkout, as the index needs."""

    protocol = "released"

    def info(self, path, **_):
        path = self._strip_protocol(path)
        return {"name": path, "size": (HERE / path).stat().st_size, "type": "file", "ETag": "1"}

    def _open(self, path, *_, **__):
        return io.BytesIO((HERE / path).read_bytes())


fsspec.register_implementation("released", ReleasedFileSystem, clobber=True)
URLS = [f"released://data/{number}.{suffix}" for number, suffix in enumerate(SUFFIXES)]


def load(urls=URLS, **options):
    return hf_reshard.load_dataset("reshard", data_files=urls, split="train", streaming=True, **options)


def chains():
    """Each chain, with its options for split_by_node."""
    tokens = load().map(lambda row: {"input_ids": [row["id"]] * 3})
    return {
        "plain": (load(), {}),
        "shuffled": (load().filter(lambda row: row["id"] % 3).shuffle(seed=1, buffer_size=100).skip(50), {}),
        "even": (load().shuffle(seed=2, buffer_size=100), {"even": "pad"}),
        "blend": (
            hf_reshard.blend([load(URLS[:2]), load(URLS[2:])], [3, 7], splits="9,1", sizes=[900, 0], seed=3)["train"],
            {},
        ),
        "lanes": (tokens.pack(4).map(lambda row: {"id": row["input_ids"][-1]}), {"lanes": 4, "batch_size": 2}),
        "sample": (load().sample(300, seed=4), {}),
    }


def public_callables():
    found = {name: getattr(hf_reshard, name) for name in hf_reshard.__all__}
    for owner in (hf_reshard.ShardedDataset, hf_reshard.ShardedDatasetDict):
        for name, member in inspect.getmembers(owner, callable):
            if not name.startswith("_") and str(getattr(member, "__module__", "")).startswith("hf_reshard"):
                found[f"{owner.__name__}.{name}"] = member
    return found


def signatures():
    return {
        name: []
        if inspect.isclass(member)
        else [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(member).parameters.values()]
        for name, member in public_callables().items()
    }


def flags():
    commands = parser()._subparsers._group_actions[0].choices
    return sorted(f"{name} {flag}" for name, command in commands.items() for flag in command._option_string_actions)


def keep(folder):
    folder.mkdir()
    if not (HERE / "data").exists():
        for number, suffix in enumerate(SUFFIXES):
            write(
                HERE / "data" / f"{number}.{suffix}", numbered(300, 300 * number), 50 if suffix == "parquet" else None
            )
    states = {}
    for name, (dataset, options) in chains().items():
        ranks = [dataset.split_by_node(rank, 2, **options) for rank in range(2)]
        saved = [consume(own, limit=80)[1] for own in ranks]
        states[name] = [{"state": state, "rest": ids(own)[80:]} for own, state in zip(ranks, saved, strict=True)]
    for name, value in (("states", states), ("interface", {"signatures": signatures(), "flags": flags()})):
        (folder / f"{name}.json").write_text(json.dumps(value) + "\n")
    loader = chains()["shuffled"][0].loader(8, num_workers=2)
    given = [number for batch in islice(loader, 5) for number in batch["id"].tolist()]
    (folder / "loader.json").write_text(json.dumps({"given": given, "state": loader.state_dict()}) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        main(["index", *URLS, "--index-dir", scratch, "--num-proc", "1"])
        shutil.copytree(scratch, folder / "index", ignore=shutil.ignore_patterns("*.lock"))
    for format in ("parquet", "jsonl", "mds", "webdataset"):
        load().take(40).export(folder / format, format=format)
    hf_reshard.mock_dataset(5, seq_len=4, vocab_size=99).export(folder / "megatron", format="megatron")


if __name__ == "__main__":
    keep(HERE / hf_reshard.__version__)
