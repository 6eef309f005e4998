"""The main job: one JSON Lines file, whose rows disagree, feeds 8 ranks. Prints what each reads, beside stock."""

import io
import json
import os
import random
import tempfile
import time

import datasets
import fsspec
from datasets.distributed import split_dataset_by_node
from fsspec.implementations.local import LocalFileSystem

import hf_reshard  # noqa: F401  (registers "reshard")

RANKS, ROWS = 8, 20_000


class CountedFile(io.FileIO):
    total = 0

    def read(self, size=-1):
        data = super().read(size)
        CountedFile.total += len(data)
        return data

    def readinto(self, buffer):
        count = super().readinto(buffer)
        CountedFile.total += count
        return count


class CountedFileSystem(fsspec.AbstractFileSystem):
    """Local files, with every byte that either loader reads counted."""

    protocol = "counted"
    root_marker = "/"

    def info(self, path, **_):
        return LocalFileSystem().info(self._strip_protocol(path))

    def ls(self, path, detail=True, **_):
        return LocalFileSystem().ls(self._strip_protocol(path), detail)

    def _open(self, path, *_, **__):
        file = CountedFile(path := "/" + path.lstrip("/"))
        file.size = os.path.getsize(path)
        return file


def write_corpus(path):
    r = random.Random(0)
    with open(path, "w") as file:
        for number in range(ROWS):
            text = None if number % 50 == 0 else r.randbytes(r.randint(100, 1400)).hex()
            row = {"id": f"doc-{number}", "text": text} if number % 3 else {"content": text}
            file.write(json.dumps(row) + "\n")


def each_rank(dataset):
    for rank in range(RANKS):
        CountedFile.total, start = 0, time.process_time()
        rows = sum(1 for _ in split_dataset_by_node(dataset, rank, RANKS))
        yield rows, CountedFile.total / 1e6, time.process_time() - start


def main():
    fsspec.register_implementation("counted", CountedFileSystem)
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(path := f"{folder}/corpus.jsonl")
        common = {"data_files": f"counted://{path}", "split": "train", "streaming": True, "cache_dir": folder}
        tidy = {"rename": {"content": "text"}, "id_column": "id", "drop_null": ["text"]}
        ours = datasets.load_dataset("reshard", **common, **tidy)
        stock = datasets.load_dataset("json", **common).filter(lambda row: row["text"] or row["content"])
        size = os.path.getsize(path) / 1e6
        print(f"One file of {size:.1f} MB, on {RANKS} ranks.\n\n{ours.schema_report()}\n")
        print(f"{'':6}{'hf_reshard':>30}{'stock':>30}\n{'rank':6}" + f"{'rows':>10}{'MB read':>10}{'CPU s':>10}" * 2)
        lines = [a + b for a, b in zip(each_rank(ours), each_rank(stock), strict=True)]
        totals = [sum(column) for column in zip(*lines, strict=True)]
        for label, line in [*enumerate(lines), ("all", totals)]:
            print(f"{label:<6}" + ("{:10}{:10.1f}{:10.2f}" * 2).format(*line))
        print(f"\nThe file was read {totals[1] / size:.2f} times by hf_reshard, and {totals[4] / size:.2f} by stock.")


if __name__ == "__main__":
    main()
