"""Whether a shuffle of sorted text trains a small model as well as a true permutation does.

The text is that of this Python's own files, sorted by kind: source, C headers, packages' descriptions and licences.
The model predicts a byte from the four before it, and sees each piece once. Every tenth piece is held out.
"""

import json
import sysconfig
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from benchmarks import data
from benchmarks.loading import ours
from benchmarks.report import report

_PIECES, _PIECE_BYTES, _CONTEXT, _BATCH = 72_000, 48, 4, 32
_ROW_BYTES, _FILES = 6000, 200  # rows are padded, so that the files are several times what a shuffle holds
_SEEDS = range(3)


def run() -> None:
    pieces = _pieces(data.scaled(_PIECES))
    held_out, pieces = pieces[::10], np.delete(pieces, slice(None, None, 10), axis=0)
    folder = Path(tempfile.mkdtemp())
    _write(folder, len(pieces))

    def loss(orders: Iterator[Any]) -> float:
        return fmean(_held_out_loss(pieces[order], held_out, seed) for seed, order in zip(_SEEDS, orders, strict=True))

    best = loss(np.random.default_rng(seed).permutation(len(pieces)) for seed in _SEEDS)
    for name, files in [("one JSON Lines file", "all.jsonl"), (f"{_FILES} zstd files", "*.zst")]:
        dataset = ours(folder / files)
        found = loss([row["id"] for row in dataset.shuffle(seed=seed)] for seed in _SEEDS)
        report(f"held-out loss above a permutation's: {name}", 100 * (found / best - 1), "%", "<= 0.5")


def _pieces(count: int) -> np.ndarray:
    """As many of each kind of text, in the order of their files."""
    library, packages = (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))
    kinds = [library.glob("*.py"), packages.glob("torch/include/c10/**/*.h")]
    kinds += [packages.glob("*.dist-info/METADATA"), packages.glob("*.dist-info/**/*LICENSE*")]
    found = []
    for paths in kinds:
        text = b"".join(path.read_bytes() for path in sorted(paths) if path.is_file())
        own = np.frombuffer(text[: len(text) // _PIECE_BYTES * _PIECE_BYTES], np.uint8).reshape(-1, _PIECE_BYTES)
        found.append(own[:: max(len(own) * len(kinds) // count, 1)][: count // len(kinds)])
    return np.concatenate(found)


def _write(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    lines = (json.dumps({"id": n, "padding": random.bytes(_ROW_BYTES // 2).hex()}) + "\n" for n in range(count))
    with open(folder / "all.jsonl", "wb") as whole:
        for number in range(_FILES):
            text = "".join(islice(lines, -(-count // _FILES))).encode()
            whole.write(text)
            if text:
                (folder / f"{number:03}.jsonl.zst").write_bytes(pa.compress(text, "zstd", asbytes=True))


def _held_out_loss(pieces: np.ndarray, held_out: np.ndarray, seed: int) -> float:
    torch.manual_seed(seed)
    layers = torch.nn.Embedding(256, 16), torch.nn.Flatten(), torch.nn.Linear(16 * _CONTEXT, 128)
    model = torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(128, 256))

    def loss(batch: np.ndarray) -> torch.Tensor:
        windows = torch.from_numpy(batch.astype(np.int64)).unfold(1, _CONTEXT + 1, 1).flatten(0, 1)
        return torch.nn.functional.cross_entropy(model(windows[:, :-1]), windows[:, -1])

    batches = np.array_split(pieces, len(pieces) // _BATCH)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return loss(held_out).item()
