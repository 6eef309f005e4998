"""Ranks: who this process is, and guarding against being split twice, or not at all."""

import os
from typing import Any

from hf_reshard.chain.layout import Shard
from hf_reshard.chain.op import Op
from hf_reshard.errors import warn
from hf_reshard.sizes import whole_number
from hf_reshard.training._compat_callers import peeked_at_by_a_trainer, split_by_accelerate
from hf_reshard.training.group import Group
from hf_reshard.work.shares import Rank


def node_of(rank: Any, world_size: Any, even: Any, handle: Any = None) -> Rank:
    """This process's rank, from what is given, else from the process group, else from the environment."""
    group = Group.of(handle)
    if rank is None and world_size is None and not group and not {"RANK", "WORLD_SIZE"} & set(os.environ):
        rank, world_size = 0, 1
    if rank is None:
        rank = group.rank if group else _from_environment("RANK", "rank")
    if world_size is None:
        world_size = group.size if group else _from_environment("WORLD_SIZE", "world_size")
    rank, world_size = whole_number(rank, "rank"), whole_number(world_size, "world_size", 1)
    if rank >= world_size:
        raise ValueError(f"rank={rank} must be less than world_size={world_size}")
    if even is not False and even not in (None, "drop", "pad"):
        raise ValueError(f'even={even!r} must be "drop", "pad", False or None')
    if even is None and group and world_size > 1:
        warn(
            "ranks get equal bytes, not equal rows, so they may finish apart and hang DDP; "
            'use loader(), pass even="drop" or "pad", wrap the loader in hf_reshard.lockstep(), or pass even=False'
        )
    return Rank(rank, world_size, even or None)


def _from_environment(variable: str, option: str) -> int:
    if not os.environ.get(variable, "").isdigit():
        raise ValueError(f"{option} is unknown: pass it, start torch.distributed, or set {variable}")
    return int(os.environ[variable])


SPLIT_TWICE = (
    "this dataset is already split by node, and splitting it again would lose rows. With accelerate or Trainer, "
    "leave split_by_node() out, and use loader() or TrainerMixin, or set dispatch_batches=False"
)


def check_accelerate(is_split: bool) -> None:
    """Refuse, or warn, if accelerate is about to share out rows that are shared out already."""
    if split_by_accelerate():
        if is_split:
            raise ValueError(SPLIT_TWICE)
        warn("accelerate has one process read everything; set dispatch_batches=False and split_batches=False")


def warn_if_unsplit(op: Op) -> bool:
    """Whether it has warned. It is for a dataset that is about to be read."""
    group, stated = Group.of(), os.environ.get("WORLD_SIZE", "")  # a spawned worker has only the environment
    if group:
        ranks = group.size
    elif stated.isdigit():
        ranks = int(stated)
    else:
        ranks = 1
    if ranks == 1 or op.per_rank or any(isinstance(step, Shard) for step in op.walk()):
        return False
    if split_by_accelerate() or peeked_at_by_a_trainer():
        return False
    warn(
        f"this job has {ranks} ranks, but the dataset isn't split, so all ranks get the same rows; use its loader(), "
        "or split_by_node(). To read all of it on purpose, use split_by_node(0, 1)"
    )
    return True
