"""The shuffle that `Trainer`'s sampler would do, at the place in the chain where it mixes best."""

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.blend.spec import seeded
from hf_reshard.chain.op import Op, shuffle_runs_beneath, stacked, trunk, unstacked
from hf_reshard.chain.pack import Pack
from hf_reshard.chain.selections import takes_at_most
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.sizes import MIB

_SMALL_BYTES, _SMALL_ROWS = 16 * MIB, 20_000


def is_small(op: Op) -> bool:
    """Whether one process reads it in seconds, and one buffer holds most of it."""
    return op.size <= _SMALL_BYTES or takes_at_most(op, _SMALL_ROWS)


def has_batched_steps(op: Op) -> bool:
    """Whether the number of its rows may depend on where shares and shards are cut. `pack` sees to that itself."""
    return any(step.joins_rows and not isinstance(step, Pack) for step in trunk(op))


def own_seeds(op: Op) -> set[int]:
    """Those that the user has shuffled all its rows with; none if some rows are still in their order."""
    base, *steps = trunk(op)
    if seeds := {step.seed for step in steps if isinstance(step, Shuffle)}:
        return seeds
    if not isinstance(base, Blend):
        return set()
    if base.seed is not None:
        return {base.seed}
    by_source = [own_seeds(source) for source in base.sources]
    return set().union(*by_source) if all(by_source) and not base.in_sequence else set()


def shuffled(op: Op, seed: int) -> Op:
    """A blend is shuffled source by source, which keeps its weights and its schedule at every step.

    A shuffle above `pack` mixes only inside its buffer, so large data is shuffled beneath it. Neither is done beneath
    a step that selects rows by their place, since it would select others.
    """
    base, above = unstacked(op, lambda step: shuffle_runs_beneath(step) or step.only_reorders)
    if isinstance(base, Blend) and not base.in_sequence and base.seed is None:
        return stacked(seeded(base, seed), above)
    if isinstance(base, Pack) and not is_small(base):
        return stacked(base.on(shuffled(base.parent, seed)), above)
    return Shuffle(op, seed)
