"""Results of scans that ran users' functions: shared by a rank's workers, and gone when the dataset is."""

import contextlib
import json
import sys
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock

from hf_reshard.processes import remove_when_collected


def worker() -> tuple[int, int]:
    """(index, count) of this DataLoader worker."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if data else None
    return (info.id, info.num_workers) if info else (0, 0)


class Team(ABC):
    """Ranks or processes that share the work of scans."""

    size: int

    @abstractmethod
    def each(self, compute: Callable[[int], Any], count: int) -> list[Any]:
        """`attempted(compute, n)` for each `n` up to `count`, whoever computes it. The results must be JSON."""


def attempted(compute: Callable[[int], Any], part: int) -> Any:
    """None if it fails. Whoever needs that part computes it again, and so meets the error itself."""
    with contextlib.suppress(Exception):
        return compute(part)
    return None


class ScanCache:
    """Workers share values through a temporary folder: the first to ask computes, and the others wait."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self.counts: dict[tuple[str, int, int], int] = {}  # of rows in intervals of files, in this process
        self._limits: dict[str, list[int | None]] = {}
        self._team: Team | None = None
        self._folder = Path(tempfile.gettempdir(), f"hf-reshard-{uuid.uuid4().hex}")
        remove_when_collected(self, self._folder)

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._values:
            self._values[key] = self._among_workers(key, compute) if worker()[1] else compute()
        return self._values[key]

    def limits_of(self, name: str) -> list[int | None]:
        """How far each scan of this name went that this process knows of. The caller keeps the list."""
        return self._limits.setdefault(name, [])

    def peek(self, key: str) -> Any:
        """None unless this process has the value."""
        return self._values.get(key)

    def copied(self) -> "ScanCache":
        other = ScanCache()
        other._values.update(self._values)
        other._limits.update({name: list(limits) for name, limits in self._limits.items()})
        return other

    @contextlib.contextmanager
    def shared_by(self, team: Team) -> Iterator[None]:
        """Inside the block, scans are cut in parts for `team`. Workers that are running already get the results too."""
        known, self._team = set(self._values), team
        try:
            yield
        finally:
            self._team = None
        for key in self._values.keys() - known:
            self._among_workers(key, partial(self._values.get, key))

    @property
    def team_size(self) -> int:
        """0 without a team."""
        return self._team.size if self._team else 0

    def together(self, compute: Callable[[int], Any], count: int) -> Iterator[Any]:
        """`compute(n)` for each `n` up to `count`, by the team if there is one. An error waits to be asked for."""
        team = self._team
        if team is None:
            return map(compute, range(count))

        def alone(part: int) -> Any:
            self._team = None  # the others don't meet the scans inside a part
            try:
                return compute(part)
            finally:
                self._team = team

        return (alone(part) if found is None else found for part, found in enumerate(team.each(alone, count)))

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
