"""Results of scans that ran users' functions: shared by a rank's workers, and gone when the dataset is."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock


def worker() -> tuple[int, int]:
    """(index, count) of this DataLoader worker."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if data else None
    return (info.id, info.num_workers) if info else (0, 0)


class ScanCache:
    """Workers share values through a temporary folder: the first to ask computes, and the others wait."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._folder = Path(tempfile.gettempdir(), f"hf-reshard-{uuid.uuid4().hex}")
        weakref.finalize(self, _remove, self._folder, os.getpid())

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._values:
            self._values[key] = self._among_workers(key, compute) if worker()[1] else compute()
        return self._values[key]

    def _among_workers(self, key: str, compute: Callable[[], Any]) -> Any:
        path = self._folder / xxhash.xxh3_128_hexdigest(key.encode())
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            lock = FileLock(f"{path}.lock")
            lock.acquire()
        except OSError:
            return compute()
        try:
            try:
                return json.loads(path.read_text())
            except (OSError, ValueError):
                value = compute()
            with contextlib.suppress(OSError):
                path.write_text(json.dumps(value))
            return value
        finally:
            lock.release()


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
