"""How often the work of 1,024 consumers is dealt again. Their steps are worked out from counts of rows."""

import math

import pytest

from hf_reshard.training.rebalancing import Redealer
from hf_reshard.work.dealing import deal
from hf_reshard.work.text import dump_work
from tests.helpers import load

RANKS = 1024


@pytest.mark.release
@pytest.mark.parametrize("skew", [1, 8, 512])
def test_the_rounds_grow_with_the_logarithm_of_the_skew(tmp_path, skew):
    """Each file has half the bytes of the one before it, and twice as many rows in a byte."""
    kinds = int(math.log2(skew)) + 1
    for kind in range(kinds):
        (tmp_path / f"{kind:02}.txt").write_bytes((b"x" * (2 * skew // 2**kind - 1) + b"\n") * 2**17)
    plan = load(tmp_path / "*.txt").split_by_node(0, RANKS)._plan
    pipeline, redealer = plan.op.pipeline(plan.context(0)), Redealer(plan, 0, 1)
    whole, step, rounds, given = plan.op.parent.work(plan.context(0)), 0, 0, 0
    while True:
        works = [deal(pipeline, whole, ((rank, RANKS),)) for rank in range(RANKS)]
        rows = list(map(pipeline.count, works))
        # Without lending, which only makes the lenders end sooner: until over half of the ranks have run out.
        steps = sorted(rows)[RANKS // 2]
        lenders = [(work, own) for work, own in zip(works, rows, strict=True) if own > steps]
        before, left = ([dump_work(pipeline.between(work, n, None)) for work, _ in lenders] for n in (steps - 2, steps))
        step, given = step + steps, given + sum(min(own, steps) for own in rows)
        whole = redealer.gathered(left)
        estimates = [redealer.batches_left([one], [other], 2) for one, other in zip(before, left, strict=True)]
        if not redealer.is_worthwhile(max(estimates, default=0), step):
            break
        rounds += 1
    print(f"{rounds} rounds; then a rank lends {max(rows) - steps} batches, after {step} steps")
    assert max(rows) - steps < max(step / 16, 32)
    assert given + pipeline.count(whole) == kinds * 2**17
    assert rounds <= math.log2(skew) and (rounds or skew == 1)
