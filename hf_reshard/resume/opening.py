"""From a piece to its stream."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.slice import Slice
from hf_reshard.plan.shares import Rank, Turn, share
from hf_reshard.resume.chains import continued, rebuilt
from hf_reshard.resume.mix import Mix
from hf_reshard.resume.position import Basis, Piece, Remains
from hf_reshard.streams.base import Stream, within


class Opener:
    """Called with a piece, it gives that piece's stream. Each consumer that the pieces come from is opened once."""

    def __init__(
        self,
        steps: Sequence[Op],
        remains: Remains,
        context: ReadContext,
        plan: Callable[[Op], Op],
        over_rest: Callable[[Sequence[Op], Basis], Op],
    ) -> None:
        """`plan` plans a chain. `over_rest` builds one in which steps were added after resume_from()."""
        self.steps, self._plan, self._over_rest = steps, plan, over_rest
        self.context = context.but(resolved=context.resolved.resuming(remains.resolved), lanes=None, turn=Turn())
        self._plain = Basis(remains.origin, remains.version)
        self._consumer, self._chain = lru_cache(maxsize=64)(self._open), lru_cache(maxsize=64)(self._planned)
        self.blend_of = lru_cache(maxsize=64)(self._blend_of)

    def __call__(self, piece: Piece) -> Stream:
        basis = self.basis_of(piece)
        stream = within(self._consumer(piece.rank, piece.worker, basis), piece.start, piece.stop)
        if basis.is_held_group:
            stream.endless = False
        return stream

    def basis_of(self, piece: Piece) -> Basis:
        return piece.basis or self._plain

    def _blend_of(self, mix: Mix | None) -> Op:
        present = self.steps[0]
        return mix.rebuilt(present) if mix and isinstance(present, Blend) else present

    def _planned(self, basis: Basis) -> Op:
        steps = [self.blend_of(basis.mix), *self.steps[1:]]
        for number, start, stop in basis.slices:
            steps.insert(number, Slice(steps[number - 1], start, stop))
        if basis.beneath:
            return self._plan(self._over_rest(steps, basis))
        split_at = basis.layout.split_at
        return self._plan(continued(steps, split_at, basis.onward) if basis.onward else rebuilt(steps, split_at))

    def _open(self, rank: int, worker: int, basis: Basis) -> Stream:
        layout, lanes = basis.layout, basis.beneath.lanes if basis.beneath else None
        node = Rank(rank, layout.world_size, layout.even)
        context = self.context.but(node=node, where=basis.where, blend_version=basis.version, lanes=lanes)
        return self._chain(basis).open(context, share((worker, layout.workers)))
