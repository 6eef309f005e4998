"""Other ways to read a folder of JSON Lines as dicts, each as a function of the folder, a rank and a world size.

Imports are local, so that a peer's process holds that peer alone.
"""

import random
import tempfile
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks import bare

Rows = Iterable[dict[str, Any]]
BUFFER_ROWS = 10_000


def hf_reshard(folder: Path, rank: int, ranks: int) -> Rows:
    from benchmarks.loading import ours

    return ours(folder / "*.jsonl").split_by_node(rank, ranks)


def orjson_loop(folder: Path, rank: int, ranks: int) -> Rows:
    for path in sorted(folder.glob("*.jsonl"))[rank::ranks]:
        yield from bare.jsonl(path)


def stock_rows(folder: Path, rank: int, ranks: int) -> Any:
    from datasets.distributed import split_dataset_by_node

    from benchmarks.loading import stock

    dataset = stock(folder / "*.jsonl")
    return split_dataset_by_node(dataset, rank, ranks) if ranks > 1 else dataset


def stock_batches(folder: Path, rank: int, ranks: int) -> Rows:
    return _unbatched(stock_rows(folder, rank, ranks))


def _unbatched(dataset: Any) -> Rows:
    for batch in dataset.iter(1000):
        for values in zip(*batch.values(), strict=True):
            yield dict(zip(batch, values, strict=True))


def line_modulo(folder: Path, rank: int, ranks: int) -> Rows:
    """A generator builder whose shard i parses every line numbered i modulo the shards. No features is fastest."""
    from datasets import IterableDataset
    from datasets.distributed import split_dataset_by_node

    arguments = {"folder": str(folder), "shards": list(range(ranks)), "count": ranks}
    dataset = IterableDataset.from_generator(_every_nth_line, gen_kwargs=arguments)
    return split_dataset_by_node(dataset, rank, ranks) if ranks > 1 else dataset


def _every_nth_line(folder: str, shards: list[int], count: int) -> Rows:
    for shard in shards:
        for path in sorted(Path(folder).glob("*.jsonl")):
            with path.open("rb", buffering=1 << 20) as file:
                for number, line in enumerate(file):
                    if number % count == shard:
                        yield orjson.loads(line)


def datatrove(folder: Path, rank: int, ranks: int) -> Rows:
    from datatrove.pipeline.readers import JsonlReader
    from loguru import logger

    logger.remove()
    reader = JsonlReader(str(folder), glob_pattern="*.jsonl", compression=None, add_file_path=False, adapter=_whole_row)
    for document in reader.run(rank=rank, world_size=ranks):
        yield document.metadata


def _whole_row(reader: Any, row: dict[str, Any], path: str, number: int) -> dict[str, Any]:
    """datatrove skips a row that has no text, as chat and token rows don't."""
    return {"id": row["id"], "text": "-", "metadata": row}


def daft(folder: Path, rank: int, ranks: int) -> Rows:
    import daft

    frame = daft.read_json(f"{folder}/*.jsonl")
    return frame.to_torch_iter_dataset("file", ranks, rank) if ranks > 1 else frame.iter_rows()


def polars(folder: Path, rank: int, ranks: int) -> Rows:
    """Polars knows no ranks, so they take whole files."""
    import polars

    if paths := sorted(folder.glob("*.jsonl"))[rank::ranks]:
        for frame in polars.scan_ndjson(paths).collect_batches(engine="streaming"):
            yield from frame.iter_rows(named=True)


def zephon(folder: Path, rank: int, ranks: int, shuffled: bool = False) -> Rows:
    """Each fetch reads its file from the start, so fetches are as large as a chunk. The folder has an index."""
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    dataset = Dataset.from_path("data", str(folder))
    chunk = 16_384 if ranks == 1 else 2048  # ranks take whole chunks
    source = StaticMixtureWorkSource(
        [dataset], {"data": 1.0}, chunk, shuffle_shards=False, exhausted_policy="redistribute"
    )
    options = {"runner": "inline", "auto_validation": "off", "aggregate_dir": tempfile.mkdtemp()}
    pipeline = Pipeline(source).fetch(1, chunk)
    pipeline = pipeline.shuffle(BUFFER_ROWS) if shuffled else pipeline
    for record in pipeline.options(world_size=ranks, global_rank=rank, **options):
        yield record.payload


def shuffled(name: str, folder: Path) -> Rows:
    """One of `PEERS` through its own shuffle, or if it has none for a stream, through a buffer of as many rows."""
    if PEERS[name] is zephon:
        return zephon(folder, 0, 1, shuffled=True)
    if PEERS[name] is stock_batches:
        return _unbatched(stock_rows(folder, 0, 1).shuffle(seed=0, buffer_size=BUFFER_ROWS))
    rows = PEERS[name](folder, 0, 1)
    return rows.shuffle(seed=0, buffer_size=BUFFER_ROWS) if hasattr(rows, "shuffle") else _through_a_buffer(rows)


def _through_a_buffer(rows: Rows) -> Rows:
    rows, r = iter(rows), random.Random(0)
    buffer = list(islice(rows, BUFFER_ROWS))
    for row in rows:
        place = int(r.random() * BUFFER_ROWS)
        yield buffer[place]
        buffer[place] = row
    r.shuffle(buffer)
    yield from buffer


def reshard_tokens(path: Path) -> Rows:
    from benchmarks.loading import ours

    return ours(path).shuffle(seed=0).pack(2048).with_format("numpy")


def grain_tokens(path: Path) -> Rows:
    """Grain shuffles documents by number, from a mapped file, and its own packer joins and cuts them."""
    import grain

    documents = np.memmap(path, np.int32, "r").reshape(-1, 1000).view(np.ndarray)
    rows = grain.MapDataset.source(documents).shuffle(seed=0).map(lambda ids: {"input_ids": ids})
    in_this_thread = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return grain.experimental.ConcatThenSplitIterDataset(
        rows.to_iter_dataset(in_this_thread), length_struct={"input_ids": 2048}
    )


# Each shuffles the documents of a Megatron `.bin`, and packs them to arrays of 2,048 tokens.
TOKEN_PEERS: dict[str, Callable[[Path], Rows]] = {"hf_reshard": reshard_tokens, "Grain": grain_tokens}

PEERS: dict[str, Callable[[Path, int, int], Rows]] = {
    "bare orjson loop": orjson_loop,
    "hf_reshard": hf_reshard,
    "datasets, row by row": stock_rows,
    "datasets, .iter(1000)": stock_batches,
    "line-modulo builder": line_modulo,
    "datatrove": datatrove,
    "Daft": daft,
    "Polars": polars,
    "Zephon": zephon,
}
