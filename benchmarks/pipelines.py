"""Ways to go from three folders of raw files to batches of packed tokens, shuffled and blended in equal parts.

The other libraries only shuffle and blend. Their texts all go through `_packed`, a bare loop in place of their
own steps for tokenising and packing. Imports are local, so that a library's process holds that library alone.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from torch.utils.data import DataLoader, IterableDataset

from benchmarks import DATA

EOS, SEQ_LEN, BATCH_SIZE = 50_256, 2048, 8
TOKENIZER = str(DATA / "tokenizer.json")
Batches = Iterable[torch.Tensor]


def hf_reshard(folders: list[Path]) -> Batches:
    from benchmarks.loading import ours
    from hf_reshard import blend

    sources = [ours(f"{folder}/*.{_suffix(folder)}") for folder in folders]
    pack = {"seq_len": SEQ_LEN, "tokenizer": TOKENIZER}
    mix = blend(sources, [1] * len(sources), seed=0, pack=pack, stopping_strategy="all_exhausted_without_replacement")
    return (batch["input_ids"] for batch in mix.with_format("torch").loader(BATCH_SIZE))


def stock(folders: list[Path]) -> Batches:
    import datasets

    from benchmarks.loading import stock

    builder = "parquet" if _suffix(folders[0]) == "parquet" else "json"
    sources = [stock(f"{folder}/*.{_suffix(folder)}", builder).select_columns("text") for folder in folders]
    mix = datasets.interleave_datasets([source.shuffle(seed=0, buffer_size=10_000) for source in sources])
    return _packed(text for batch in mix.iter(1000) for text in batch["text"])


def litdata(folders: list[Path]) -> Batches:
    """It streams no JSON Lines until they have been converted."""
    from litdata import CombinedStreamingDataset, StreamingDataset
    from litdata.streaming.item_loader import ParquetLoader

    sources = [StreamingDataset(str(one), item_loader=ParquetLoader(columns=["text"]), shuffle=True) for one in folders]
    return _packed(row["text"] for row in CombinedStreamingDataset(sources, seed=0))


def zephon(folders: list[Path]) -> Batches:
    """Each fetch reads its files from the start, so fetches are as large as a chunk."""
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    sources = [Dataset.from_path(folder.name, str(folder)) for folder in folders]
    shuffling = {"shuffle_shards": True, "shuffle_within_shard": True, "shuffle_block_size": "auto"}
    weights = {folder.name: 1 / len(folders) for folder in folders}
    work = StaticMixtureWorkSource(sources, weights, 16_384, exhausted_policy="redistribute", **shuffling)
    pipeline = Pipeline(work).fetch(1, 16_384)
    options = {"runner": "inline", "auto_validation": "off", "aggregate_dir": tempfile.mkdtemp()}
    return _packed(record.payload["text"] for record in pipeline.options(**options))


def _suffix(folder: Path) -> str:
    return "parquet" if any(folder.glob("*.parquet")) else "jsonl.zst"


def _packed(texts: Iterator[str]) -> Batches:
    """Through a DataLoader, as ours are."""
    return DataLoader(_PackedBatches(texts), batch_size=None)


class _PackedBatches(IterableDataset):
    def __init__(self, texts: Iterator[str]) -> None:
        self._texts = texts

    def __iter__(self) -> Iterator[torch.Tensor]:
        return _batches(self._texts)


def _batches(texts: Iterator[str]) -> Iterator[torch.Tensor]:
    tokenizer, end = Tokenizer.from_file(TOKENIZER).compile(), np.array([EOS])
    tokens, size = end[:0], BATCH_SIZE * SEQ_LEN
    while some := list(islice(texts, 256)):
        encodings = tokenizer.encode_batch(some, add_special_tokens=False)
        tokens = np.concatenate([tokens, *(ids for one in encodings for ids in (np.from_dlpack(one.ids_dlpack), end))])
        full, tokens = np.split(tokens, [len(tokens) // size * size])
        yield from torch.from_numpy(full).view(-1, BATCH_SIZE, SEQ_LEN)


PIPELINES: dict[str, Callable[[list[Path]], Batches]] = {
    "hf_reshard": hf_reshard,
    "datasets": stock,
    "litdata": litdata,
    "Zephon": zephon,
}
