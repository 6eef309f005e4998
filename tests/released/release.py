"""What a release keeps as fixtures. To keep a new release's: python -m tests.released.release

Folders of earlier releases are never rewritten.
"""

import io
import json
import shutil
import signal
import tempfile
from contextlib import suppress
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from unittest import mock

import fsspec

import hf_reshard
from hf_reshard.cli import main
from hf_reshard.export.location import Location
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


SMALL_SHARDS = {"format": "jsonl", "shard_size": "4kB"}
UNFINISHED = {
    "filtered": lambda rows: rows.filter(lambda row: row["id"] % 3),
    "shuffled": lambda rows: rows.shuffle(seed=1, buffer_size=100),
    "blend": lambda rows: hf_reshard.blend([rows, rows.skip(200)], [2, 1], sizes=400),
}


def keep_unfinished(folder):
    """Exports that stop as their second file is put away."""

    def stopping_at_the_second(take=Location.take):
        calls = count()
        return lambda *arguments: signal.raise_signal(signal.SIGINT) if next(calls) else take(*arguments)

    for name, chain in UNFINISHED.items():
        with mock.patch.object(Location, "take", stopping_at_the_second()), suppress(KeyboardInterrupt):
            chain(load(URLS[:1])).export(folder / "unfinished" / name, **SMALL_SHARDS)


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
    (folder / "states.json").write_text(json.dumps(states) + "\n")
    keep_unfinished(folder)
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
    # Through an import, as the tests will: a function's module is part of what an export notes of it.
    import_module("tests.released.release").keep(HERE / hf_reshard.__version__)
