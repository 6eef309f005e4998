"""Taking a chain's topmost steps off, and putting them back. Loops, since there may be hundreds."""

from collections.abc import Callable, Iterable

from hf_reshard.ops.base import Op
from hf_reshard.ops.shuffle.operation import Shuffle


def in_segment(op: Op) -> bool:
    return op.acts_on_single_rows or isinstance(op, Shuffle)


def unstacked(op: Op, belongs: Callable[[Op], bool] = in_segment) -> tuple[Op, list[Op]]:
    """The topmost operation for which `belongs` is false, and the steps above it, lowest first."""
    steps = []
    while belongs(op):
        steps.append(op)
        [op] = op.inputs
    return op, steps[::-1]


def stacked(base: Op, steps: Iterable[Op]) -> Op:
    """The reverse of `unstacked`."""
    for step in steps:
        base = step.with_inputs([base])
    return base
