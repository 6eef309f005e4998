"""Steps of training: how many rows each consumer gets where that is known without reading, and filling the last."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import TypeVar

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.layout import Lanes
from hf_reshard.chain.op import trunk
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.work.shares import Rank, RoundRobin, lanes_of, share

T = TypeVar("T")


def has_known_steps(plan: ReadPlan) -> bool:
    """With `even=`, or of a sized blend, if no later step changes the number of rows."""
    steps = trunk(plan.op)
    is_sized = isinstance(steps[0], Blend) and steps[0].rows_wanted is not None
    later = steps[plan.split_at :] if plan.node.even else steps[1:]
    keep_rows = all(step.maps_rows or step.only_reorders or step.shares_rows_out for step in later)
    return bool(plan.node.even or is_sized) and keep_rows and not plan.op.endless


def rows_by_consumer(plan: ReadPlan, total: int, workers: int) -> list[list[int]]:
    """For each worker of each rank, under a plan that `has_known_steps`, and whose ranks share `total` rows."""
    ranks, even = plan.node.world_size, plan.node.even
    lanes = next((step for step in trunk(plan.op) if isinstance(step, Lanes)), None)

    def rows(node: Rank, *inner: tuple[int, int]) -> int:
        each = total // node.world_size if even == "drop" else -(-total // node.world_size)
        return RoundRobin.rows_of(share(node[:2], *inner), each * node.world_size if even else total)

    def of_worker(rank: int, worker: int) -> int:
        if lanes is None:
            return rows(Rank(rank, ranks), (worker, workers))
        own = lanes_of(lanes.lanes, share((rank, ranks), (worker, workers)))
        return sum(rows(Rank(number, lanes.lanes)) for number in own)

    return [[of_worker(rank, worker) for worker in range(workers)] for rank in range(ranks)]


def filled(rows: Sequence[T], count: int) -> list[T]:
    """`count` rows, for which the first ones come again."""
    return list(islice(cycle(rows), count))
