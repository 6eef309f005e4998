"""What whole epochs cost: a loader's wall time on two ranks, with `even="rebalance"` and with `"lockstep"`."""

import os
import socket
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.distributed as dist

from benchmarks import data
from benchmarks.loading import ours
from benchmarks.report import report

_RANKS, _PAIRS = 2, 21


def run() -> None:
    paths = data.jsonl("DOCS", 100), data.jsonl("FLAT", 20)
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (f"file://{folder}/store", *paths), _RANKS)


def _rank(rank: int, store: str, docs: Path, flat: Path) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=_RANKS)
    torch.multiprocessing.set_start_method("fork", force=True)  # for the workers, as under torchrun
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name, dataset, workers in [
        ("DOCS, shuffled", ours(docs).shuffle(seed=0), 0),
        ("FLAT, in order", ours(flat), 0),
        ("DOCS, shuffled, two workers a rank", ours(docs).shuffle(seed=0), 2),
    ]:
        pairs = []
        for epoch in range(_PAIRS):
            order = ("rebalance", "lockstep")[:: 1 if epoch % 2 else -1]
            pairs.append(
                {
                    even: _epoch(dataset.loader(64, num_workers=workers, even=even, collate_fn=len), epoch)
                    for even in order
                }
            )
        ratio = median(pair["rebalance"][0] / pair["lockstep"][0] for pair in pairs)
        steps = [median(pair[even][1] for pair in pairs) for even in ("rebalance", "lockstep")]
        if not rank:
            report(f"time of an epoch: {name}", ratio, "x", "< 1.03", "{} steps against {}".format(*steps))
    dist.destroy_process_group()


def _epoch(loader: Any, epoch: int) -> tuple[float, int]:
    """The seconds until its last batch and one more is asked for, and the steps."""
    loader.set_epoch(epoch)
    dist.barrier()
    start, steps = time.perf_counter(), sum(1 for _ in loader)
    return time.perf_counter() - start, steps
