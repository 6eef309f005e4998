"""What a state of format 2 says of its chain."""

from typing import Any

from hf_reshard.chain.sources import file_sources
from hf_reshard.migrations.positions import Mark, Recipe
from hf_reshard.migrations.steps.base import Node, Step, trunk
from hf_reshard.migrations.steps.blend import Blend
from hf_reshard.seeds import derive
from hf_reshard.state.identity import described, hash_of

_MOST_LISTED_SOURCES = 8


def unsplit(op: Node) -> list[Node]:
    """A chain's steps, apart from split_by_node."""
    return [step for step in trunk(op) if not step.splits_by_node]


def steps_of(op: Node) -> list[Any]:
    return [_step(step, top=True) for step in unsplit(op)]


def _step(op: Node, top: bool) -> dict[str, Any]:
    found = described(op.name, op.settings())
    if op.inputs and not isinstance(op, Step):
        chains = [[_step(step, top=False) for step in trunk(source)] for source in op.inputs]
        listed = top and len(chains) <= _MOST_LISTED_SOURCES
        found["sources"] = chains if listed else [f"#{hash_of(chain)[:8]}" for chain in chains]
    return found


def recipe_of(blend: Blend, everything: bool = False) -> Recipe:
    """With `everything`, its idle sources are all of today's that it doesn't use."""
    unused = blend.present if everything else dict(blend.live.idle)
    names = [name for name in blend.names if name in blend.present]
    sources, idle = (
        tuple(_mark(blend, name) for name in own) for own in (names, [name for name in unused if name not in names])
    )
    shares = tuple(map(str, blend.shares)) if blend.shares else None
    ending = blend.schedule, blend.strategy, blend.in_sequence, blend.rows_wanted, blend.margin
    return Recipe(sources, idle, blend.weights, shares, *ending)


def _mark(blend: Blend, name: str) -> Mark:
    source = blend.present[name]
    files = [(file.name.rpartition("/")[2], file.size) for op in file_sources(source.live) for file in op.files.files]
    return Mark(name, f"{derive(files):x}", f"{derive(steps_of(blend.placed(source, 0, 1))):x}", source.endless)
