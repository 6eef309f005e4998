"""Other ways to read a folder of JSON Lines as dicts, each as a function of the folder, a rank and a world size.

Imports are local, so that a peer's process holds that peer alone.
"""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import orjson

from benchmarks import bare

Rows = Iterable[dict[str, Any]]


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
    for batch in stock_rows(folder, rank, ranks).iter(1000):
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
    reader = JsonlReader(str(folder), glob_pattern="*.jsonl", compression=None, add_file_path=False)
    for document in reader.run(rank=rank, world_size=ranks):
        yield {"id": document.id, "text": document.text, **document.metadata}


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


def zephon(folder: Path, rank: int, ranks: int) -> Rows:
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
    for record in Pipeline(source).fetch(1, chunk).options(world_size=ranks, global_rank=rank, **options):
        yield record.payload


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
