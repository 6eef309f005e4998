"""The ranks that share a dataset's rows, and the little that they say to each other."""

from __future__ import annotations

import json
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

from hf_reshard.runtime.scan_cache import Team, attempted

_HEARTBEAT_SECONDS = 5.0


def running() -> Any:
    """`torch.distributed`, if it has been started."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


class Group(Team):
    """A process group. Every method must be called on all of its ranks."""

    def __init__(self, handle: Any) -> None:
        self._handle, self._dist = handle, running()
        self.rank, self.size = self._dist.get_rank(handle), self._dist.get_world_size(handle)
        if self.rank < 0:
            raise ValueError("this process is not in group=; pass each rank the data-parallel group that it is in")

    @staticmethod
    def of(group: Any = None) -> Group | None:
        """From a process group, a `DeviceMesh` of one dimension, or None for all ranks. None outside a job."""
        if not running():
            if group is not None:
                raise ValueError("group= needs torch.distributed to be started")
            return None
        return Group(group.get_group() if hasattr(group, "get_group") else group)

    def _tensor(self, values: Any, dtype: str = "int64") -> Any:
        import torch

        # Such as "cpu:gloo,cuda:nccl". A default group has no backend's name, and on a GPU machine no CPU backend.
        kinds = [pair.partition(":")[0] for pair in self._dist.get_backend_config(self._handle).split(",")]
        device = "cpu" if "cpu" in kinds else torch.device(kinds[0], torch.get_device_module(kinds[0]).current_device())
        return torch.as_tensor(values, dtype=getattr(torch, dtype), device=device)

    def total(self, value: int) -> int:
        tensor = self._tensor([value])
        self._dist.all_reduce(tensor, group=self._handle)
        return int(tensor)

    def _gathered(self, tensor: Any) -> list[Any]:
        tensors = [tensor.new_empty(tensor.shape) for _ in range(self.size)]
        self._dist.all_gather(tensors, tensor, group=self._handle)
        return tensors

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`, which travels as JSON."""
        data = bytearray(json.dumps(value).encode())
        longest = max(map(int, self._gathered(self._tensor([len(data)]))))
        tensors = self._gathered(self._tensor(memoryview(data.ljust(longest)), "uint8"))
        return [json.loads(tensor.cpu().numpy().tobytes()) for tensor in tensors]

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


def data_parallel_group(mesh: Any) -> Any:
    """Of accelerate's `DeviceMesh`: the ranks that get other rows than this one. None if that is all of them."""
    names = list(mesh.mesh_dim_names or ()) if mesh is not None else []
    shared = [number for number, name in enumerate(names) if name in ("tp", "cp")]
    peers = math.prod(mesh.mesh.shape[number] for number in shared)
    if peers == 1:
        return None
    by_group = mesh.mesh.permute(*shared, *(n for n in range(len(names)) if n not in shared)).reshape(peers, -1)
    return running().new_subgroups_by_enumeration(by_group.tolist())[0]
