"""Ranks: who this process is, stopping together, and guarding against being split twice."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from hf_reshard.errors import warn
from hf_reshard.hf._compat_callers import split_by_accelerate
from hf_reshard.plan.shares import Rank
from hf_reshard.sizes import whole_number

T = TypeVar("T")


def process_group() -> Any:
    """`torch.distributed`, if a process group is running."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def node_of(rank: Any, world_size: Any, even: Any) -> Rank:
    """This process's rank, from what is given, else from `torch.distributed`, else from the environment."""
    group = process_group()
    if rank is None and world_size is None and not group and not {"RANK", "WORLD_SIZE"} & set(os.environ):
        rank, world_size = 0, 1
    if rank is None:
        rank = group.get_rank() if group else _from_environment("RANK", "rank")
    if world_size is None:
        world_size = group.get_world_size() if group else _from_environment("WORLD_SIZE", "world_size")
    rank, world_size = whole_number(rank, "rank"), whole_number(world_size, "world_size", 1)
    if rank >= world_size:
        raise ValueError(f"rank={rank} must be less than world_size={world_size}")
    if even is not False and even not in (None, "drop", "pad"):
        raise ValueError(f'even={even!r} must be "drop", "pad", False or None')
    if even is None and group and world_size > 1:
        warn(
            "ranks get equal bytes, not equal rows, so they may finish apart and hang DDP; "
            'pass even="drop" or "pad", wrap the loader in hf_reshard.lockstep(), or pass even=False'
        )
    return Rank(rank, world_size, even or None)


def _from_environment(variable: str, option: str) -> int:
    if not os.environ.get(variable, "").isdigit():
        raise ValueError(f"{option} is unknown: pass it, start torch.distributed, or set {variable}")
    return int(os.environ[variable])


SPLIT_TWICE = (
    "this dataset is already split by node, and splitting it again would lose rows. With accelerate or Trainer, "
    "leave split_by_node() out and set dispatch_batches=False, or don't pass the loader to prepare()"
)


def check_accelerate(is_split: bool) -> None:
    """Refuse, or warn, if accelerate is about to share out rows that are shared out already."""
    if split_by_accelerate():
        if is_split:
            raise ValueError(SPLIT_TWICE)
        warn("accelerate has one process read everything; set dispatch_batches=False and split_batches=False")


def lockstep(loader: Iterable[T]) -> Iterable[T]:
    """`loader`, stopping on all ranks as soon as one has no batch left. It needs no count of the rows.

    Every rank must iterate it. Without a process group it is `loader`'s own batches.
    """
    return _Lockstep(loader)


class _Lockstep:
    def __init__(self, loader: Iterable[Any]) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Any]:
        if not (group := process_group()):
            yield from self._loader
            return
        import torch

        device = torch.device("cuda", torch.cuda.current_device()) if group.get_backend() == "nccl" else "cpu"

        def total(value: int) -> int:
            tensor = torch.tensor([value], device=device)
            group.all_reduce(tensor)
            return int(tensor)

        batches, end = iter(self._loader), object()
        for steps in itertools.count():
            batch = next(batches, end)
            if not total(batch is end):
                yield batch
                continue
            # Counting what is left stops once it is clear that the warning is due.
            given = steps * group.get_world_size()
            left = total((batch is not end) + sum(1 for _ in itertools.islice(batches, given // 99 + 1)))
            if 100 * left > given + left:
                warn(
                    f"lockstep stopped after {steps} steps with at least {left / (given + left):.1%} of the batches "
                    'unread; shuffle before split_by_node() to balance the ranks, or use even="drop"'
                )
            return
