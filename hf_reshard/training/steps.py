"""How many batches a rank gets in a pass, where that can be known without reading."""

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.layout import Lanes
from hf_reshard.chain.op import trunk
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.work.shares import Rank, RoundRobin, lanes_of, share


def has_known_steps(plan: ReadPlan) -> bool:
    """With `even=`, or of a sized blend, if no later step changes the number of rows."""
    steps = trunk(plan.op)
    is_sized = isinstance(steps[0], Blend) and steps[0].rows_wanted is not None
    later = steps[plan.split_at :] if plan.node.even else steps[1:]
    keep_rows = all(step.maps_rows or step.only_reorders or step.shares_rows_out for step in later)
    return bool(plan.node.even or is_sized) and keep_rows and not plan.op.endless


def steps_by_rank(plan: ReadPlan, total: int, workers: int, batch_size: int, drop_last: bool) -> list[int]:
    """For a plan that `has_known_steps`, and whose ranks share `total` rows."""
    ranks, even = plan.node.world_size, plan.node.even
    lanes = next((step for step in trunk(plan.op) if isinstance(step, Lanes)), None)

    def rows(node: Rank, *inner: tuple[int, int]) -> int:
        each = total // node.world_size if even == "drop" else -(-total // node.world_size)
        return RoundRobin.rows_of(share(node[:2], *inner), each * node.world_size if even else total)

    def steps(rank: int, worker: int) -> int:
        if lanes:
            own = sum(
                rows(Rank(n, lanes.lanes)) for n in lanes_of(lanes.lanes, share((rank, ranks), (worker, workers)))
            )
        else:
            own = rows(Rank(rank, ranks), (worker, workers))
        return own // batch_size if drop_last else -(-own // batch_size)

    return [sum(steps(rank, worker) for worker in range(workers)) for rank in range(ranks)]
