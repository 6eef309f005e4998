import random

import pytest

from hf_reshard.stages.orders import apportion, deficit_counts, deficit_steps


def by_the_rule(weights, steps):
    taken, order = [0] * len(weights), []
    for step in range(steps):
        errors = [weight * max(step, 1) - count for weight, count in zip(weights, taken, strict=True)]
        order.append(errors.index(max(errors)))
        taken[order[-1]] += 1
    return order, tuple(taken)


@pytest.mark.parametrize("seed", range(12))
def test_the_fast_paths_follow_the_rule(seed):
    r = random.Random(seed)
    weights = [r.choice([1, 3, 7, r.random()]) for _ in range(r.choice([2, 2, 3, 9]))]
    weights = tuple(weight / sum(weights) for weight in weights)
    order, taken = by_the_rule(weights, 30_000)
    start = r.randrange(1000)
    assert deficit_steps(weights, by_the_rule(weights, start)[1], 5000).tolist() == order[start : start + 5000]
    assert deficit_counts(weights, 30_000) == taken


@pytest.mark.parametrize("seed", range(12))
def test_apportioning_adds_up_and_never_takes_back(seed):
    r = random.Random(seed)
    totals = [r.choice([0, 1, 5, 40]) for _ in range(6)] + [3]
    steps = [apportion(totals, seats) for seats in range(sum(totals) + 1)]
    assert [sum(step) for step in steps] == list(range(sum(totals) + 1)) and steps[-1] == totals
    assert all(list(column) == sorted(column) for column in zip(*steps, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_stretches_side_by_side_give_the_order_of_single_steps(seed):
    r = random.Random(seed)
    weights = [r.choice([1, 1, 20, 21, 0.003, r.random()]) for _ in range(r.randint(2, 12))]
    weights = [weight / sum(weights) for weight in weights]
    taken = r.choice(
        [[0] * len(weights), [r.randrange(300) for _ in weights], list(deficit_counts(tuple(weights), 10**9))]
    )
    expected, counts = [], list(taken)
    for step in range(sum(taken), sum(taken) + 3000):
        deficits = [weight * max(step, 1) - count for weight, count in zip(weights, counts, strict=True)]
        expected.append(deficits.index(max(deficits)))
        counts[expected[-1]] += 1
    assert deficit_steps(weights, taken, 3000).tolist() == expected
