"""How many batches a rank gets in a pass, where that can be known without reading."""

from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.node import Lanes
from hf_reshard.ops.step import trunk
from hf_reshard.plan.shares import Rank, narrow_rows, share
from hf_reshard.runtime.read_plan import ReadPlan


def has_known_steps(plan: ReadPlan) -> bool:
    """With `even=`, or of a sized blend, if no later step changes the number of rows."""
    steps = trunk(plan.op)
    is_sized = isinstance(steps[0], Blend) and steps[0].rows_wanted is not None
    later = steps[plan.split_at :] if plan.node.even else steps[1:]
    keep_rows = all(step.maps_rows or step.only_reorders or step.shares_rows_out for step in later)
    is_scattered = not plan.node.even and any(step.shuffle is not steps[0].shuffle for step in steps)
    return bool(plan.node.even or is_sized) and keep_rows and not is_scattered and not plan.op.endless


def steps_by_rank(plan: ReadPlan, total: int, workers: int, batch_size: int, drop_last: bool) -> list[int]:
    """For a plan that `has_known_steps`, and whose ranks share `total` rows."""
    ranks, even = plan.node.world_size, plan.node.even
    lanes = next((step for step in trunk(plan.op) if isinstance(step, Lanes)), None)

    def rows(node: Rank, *inner: tuple[int, int]) -> int:
        if not even:
            return len(range(*narrow_rows(0, total, share(node[:2], *inner))))
        each = total // node.world_size if even == "drop" else -(-total // node.world_size)
        return len(range(*narrow_rows(0, each, share(*inner))))

    def steps(rank: int, worker: int) -> int:
        if lanes:
            own = sum(rows(Rank(n, lanes.lanes)) for n in lanes.numbers(rank, ranks, share((worker, workers))))
        else:
            own = rows(Rank(rank, ranks), (worker, workers))
        return own // batch_size if drop_last else -(-own // batch_size)

    return [sum(steps(rank, worker) for worker in range(workers)) for rank in range(ranks)]
