"""The ranks that share a dataset's rows, and the little that they say to each other."""

from __future__ import annotations

import json
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from hf_reshard.training._compat import timeout_of
from hf_reshard.work.scan_cache import Team, attempted

_HEARTBEAT_SECONDS = 5.0
_CONNECTIONS: list[Any] = []  # see `_close`


def running() -> Any:
    """`torch.distributed`, if it has been started."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


class Group(Team):
    """The ranks of a user's process group. Every method must be called on all of them.

    They talk over a gloo connection of their own. On the user's group, our messages would cross those that other
    threads send, as `dcp.async_save` does, and under NCCL each one would wait for the GPU.
    """

    def __init__(self, handle: Any, purpose: str) -> None:
        """Ranks must make their first calls on groups of one `purpose` in the same order."""
        self._handle, self._purpose = handle, purpose
        self._connection: Any = None
        self.rank, self.size = running().get_rank(handle), running().get_world_size(handle)
        if self.rank < 0:
            raise ValueError("this process is not in group=; pass each rank the data-parallel group that it is in")

    @staticmethod
    def of(group: Any = None, purpose: str = "") -> Group | None:
        """From a process group, a `DeviceMesh` of one dimension, or None for all ranks. None outside a job."""
        if not running():
            if group is not None:
                raise ValueError("group= needs torch.distributed to be started")
            return None
        return Group(group.get_group() if hasattr(group, "get_group") else group, purpose)

    @property
    def _gloo(self) -> Any:
        # Before Python 3.12 a `cached_property` has one lock for all objects, so threads would wait for each other.
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    def _connect(self) -> Any:
        """Not by `new_group`, which all ranks of the job would have to call, and from their main threads."""
        dist = running()
        handle = self._handle or dist.group.WORLD
        store = handle.get_group_store()
        # A store serves one thread at a time, and this waits in it for the other ranks. torch 2.8 added `clone`.
        store = dist.PrefixStore(f"hf_reshard/{self._purpose}", store.clone() if hasattr(store, "clone") else store)
        number = store.add(f"connections of rank {self.rank}", 1)
        gloo = dist.ProcessGroupGloo(dist.PrefixStore(str(number), store), self.rank, self.size, timeout_of(handle))
        _CONNECTIONS.append(gloo)
        weakref.finalize(self, _close, gloo, os.getpid())
        return gloo

    def numbers(self, value: int) -> list[int]:
        """Every rank's `value`."""
        import torch

        return torch.cat(self._gathered(torch.tensor([int(value)]))).tolist()

    def total(self, value: int) -> int:
        import torch

        tensor = torch.tensor([int(value)])
        self._gloo.allreduce([tensor]).wait()
        return int(tensor)

    def _gathered(self, tensor: Any) -> list[Any]:
        tensors = [tensor.new_empty(tensor.shape) for _ in range(self.size)]
        self._gloo.allgather([tensors], [tensor]).wait()
        return tensors

    def _gathered_bytes(self, data: bytes) -> list[bytes]:
        """Each is padded with spaces, which JSON and pickle both pass over."""
        return [one.numpy().tobytes() for one in self._gathered(_as_tensor(data.ljust(max(self.numbers(len(data))))))]

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`, which travels as JSON."""
        return list(map(json.loads, self._gathered_bytes(json.dumps(value).encode())))

    def broadcast(self, value: Any, source: int = 0) -> Any:
        """The `value` of the rank `source`. It is pickled, as `torch.distributed` does with objects."""
        data = pickle.dumps(value) if self.rank == source else b""
        tensor = _as_tensor(data.ljust(self.total(len(data))))
        self._gloo.broadcast(tensor, source).wait()
        return value if self.rank == source else pickle.loads(tensor.numpy().data)

    def gather_objects(self, value: Any) -> list[Any]:
        """Every rank's `value`, pickled."""
        return list(map(pickle.loads, self._gathered_bytes(pickle.dumps(value))))

    def send(self, value: Any, rank: int) -> None:
        """To a rank that calls `receive`. No other takes part."""
        import torch

        data = pickle.dumps(value)
        for tensor in torch.tensor([len(data)]), _as_tensor(data):
            self._gloo.send([tensor], rank, 0).wait()

    def receive(self, rank: int) -> Any:
        import torch

        size = torch.tensor([0])
        self._gloo.recv([size], rank, 0).wait()
        data = torch.empty(int(size), dtype=torch.uint8)
        self._gloo.recv([data], rank, 0).wait()
        return pickle.loads(data.numpy().data)

    def each(self, compute: Callable[[int], Any], count: int) -> list[Any]:
        found: list[Any] = []
        own = (attempted(compute, part) for part in range(self.rank, count, self.size))
        # A rank that waited in one call for another's long scan would run into the group's timeout.
        thread = threading.Thread(target=found.extend, args=(own,), name="hf_reshard-scan", daemon=True)
        thread.start()
        thread.join(_HEARTBEAT_SECONDS)
        while self.total(thread.is_alive()):
            thread.join(_HEARTBEAT_SECONDS)
        by_rank = self.gather(found)
        return [by_rank[part % self.size][part // self.size] for part in range(count)]


def _as_tensor(data: bytes) -> Any:
    import torch

    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _close(gloo: Any, owner: int) -> None:
    """A forked worker keeps its copy for ever: freeing it would wait for threads that only the parent has."""
    if os.getpid() == owner:
        _CONNECTIONS.remove(gloo)
