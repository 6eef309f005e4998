"""A chain, and matched states that it goes on from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import BLEND_VERSION, ReadContext
from hf_reshard.planner import planned
from hf_reshard.resume.lanes import lanes_among, lanes_left
from hf_reshard.resume.mix import Mix
from hf_reshard.resume.position import Basis, Piece, Remains
from hf_reshard.resume.rest import resumed_chain
from hf_reshard.resume.state import State
from hf_reshard.streams.tally import Tally


class Resumption:
    """`chain` is what runs in the states' epoch: the user's steps, with a `Rest` in place of those that were saved."""

    def __init__(
        self, steps: Sequence[Op], split_at: int | None, states: Sequence[State], earlier_mix: Mix | None = None
    ) -> None:
        """`steps` are the user's, without split_by_node. `states` are every consumer's, or one consumer's own."""
        first = states[0]
        self.states, self.epoch, self.done = states, first.epoch, first.position.done
        self.steps = [step for number, step in enumerate(steps) if number not in self.done]
        self.count = len(first.identity.steps) - len(self.done)  # of `steps`; any others were added after resume_from()
        self.split_at = split_at and split_at - sum(number < split_at for number in self.done)
        self.algorithms = {**first.algorithms, **({"blend": BLEND_VERSION} if earlier_mix else {})}
        self.remains = _remains(self.steps[: self.count], states, earlier_mix)
        self.chain, self.rest = resumed_chain(self.steps, self.count, self.split_at, self.epoch, self.remains)

    @cached_property
    def planned(self) -> Op:
        return planned(self.chain)

    def context(self, context: ReadContext) -> ReadContext:
        """For `chain`. The steps above the `Rest` have other rows than they have in any other epoch or run."""
        if self.remains.lanes is not None and (even := self.states[0].layout.even) != context.node.even:
            raise StateError(f"the states were saved with even={even!r}, which lanes must keep")
        return context.but(where=f"resumed-{self.rest.hash}", lanes=self.remains.lanes)


def _remains(steps: Sequence[Op], states: Sequence[State], earlier_mix: Mix | None) -> Remains:
    first, positions = states[0], [state.position for state in states]
    origin, ranks, workers = first.position.origin, first.layout.world_size, first.layout.workers
    pieces = {state.rank * workers + state.worker: state.position.left for state in states}
    if (lanes := lanes_left(steps, states)) and (step := lanes_among(steps)):
        ranks, workers, pieces = step.lanes, 1, {number: lane.left for number, lane in lanes.items()}
        origin = origin if first.position.lanes else origin._replace(world_size=ranks, workers=1)
    if earlier_mix:
        pieces = _with_mix(pieces, Basis(origin, first.algorithms["blend"]), earlier_mix)
    given = [position.given for position in positions if position.given is not None]
    return Remains(
        origin,
        ranks,
        workers,
        pieces,
        first.algorithms["blend"],
        {key: value for position in positions for key, value in position.resolved.items()},
        {number: lane.taken for number, lane in lanes.items()} if lanes else None,
        earlier_mix is not None,
        sum(given, Tally()) if len(given) == len(positions) else None,
        [piece for position in positions for piece in position.spare],
    )


def _with_mix(pieces: dict[int, list[Piece]], plain: Basis, mix: Mix) -> dict[int, list[Piece]]:
    """Pieces of the blend as it was, each saying so."""

    @cache
    def stated(basis: Basis) -> Basis:
        return basis if basis.mix else replace(basis, mix=mix)

    return {n: [piece._replace(basis=stated(piece.basis or plain)) for piece in own] for n, own in pieces.items()}
