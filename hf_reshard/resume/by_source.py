"""What a job has left of a blend, dealt anew source by source. Every consumer then has the weights, old or new.

saved     rank 0: a b a a b …    rank 1: a a b a b …       each a span of a merge
unfolded  a: [0] [1]    b: [0] [1]                         each a span of one source
dealt     a: |--|--|--|    b: |--|--|--|    c: |--|--|--|  a new source begins at its start
"""

from dataclasses import replace

from hf_reshard.errors import StateError, printable
from hf_reshard.ops.blend.continued import Onward
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.blend.stream import Blended
from hf_reshard.ops.blend.supply import SourcePiece
from hf_reshard.ops.context import BLEND_VERSION
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Rank, Share, Turn
from hf_reshard.planner import planned
from hf_reshard.resume.chains import continued, repeats_for_ever
from hf_reshard.resume.mix import Mix
from hf_reshard.resume.opening import Opener
from hf_reshard.resume.position import Basis, Layout, Piece, Remains, Spare
from hf_reshard.resume.unfolding import Unfolded
from hf_reshard.streams.base import Stream
from hf_reshard.streams.leftovers import cached_by_id, dealt
from hf_reshard.streams.tally import Tally


class BySource:
    """Making one raises `Tangled` if the pieces can't be taken apart."""

    def __init__(self, remains: Remains, opener: Opener, given: Tally) -> None:
        blend = opener.steps[0]
        assert isinstance(blend, Blend)
        self._opener, self._open, self._groups = opener, cached_by_id(opener), list[Piece]()
        self._layout, is_changed = Layout(1, 1, None, remains.origin.split_at), remains.is_changed
        found = Unfolded()
        for piece in remains.all_pieces:
            self._unfold(piece, found)
        unwanted = next((one.unwanted for one in found.blends if one.unwanted), None)
        spare = [*remains.spare, *(unwanted() if unwanted else ())]
        is_numbered = not is_changed and all(one.numbered for one in found.blends)
        due, spare = (found.sources, spare) if is_numbered else (found.sources + spare, [])
        idle = dict(blend.idle)
        self.spare: Spare = spare + [(name, own) for name, own in due if name in idle]
        by_name = {name: list[SourcePiece]() for name in blend.names}
        for name, own in due:
            by_name.get(name, []).append(own)
        held = sum((stream.tally_between(*stream.span) or Tally()).total() for stream in map(self._open, self._groups))
        is_endless = any(map(repeats_for_ever, opener.steps))
        self._onward = Onward(given.total() + held, list(by_name.values()), is_numbered, is_endless)
        # What is found about a source is kept under its number, which a change may give to another.
        earlier = (piece.basis.where for piece in remains.all_pieces if piece.basis and not piece.basis.is_held_group)
        self._where = f"mix-{derive(Mix.of(blend)):x}" if is_changed else next(earlier, "")

    def _unfold(self, piece: Piece, found: Unfolded) -> None:
        basis, stream = self._opener.basis_of(piece), self._opener(piece)
        found.groups = [stream.span] if basis.is_held_group else []
        if not basis.is_held_group:
            found.add(stream, *stream.span)
        if not found.groups:
            return
        basis = replace(basis, is_held_group=True)
        blend = self._opener.blend_of(basis.mix)
        assert isinstance(blend, Blend)
        if blend.absent:
            name = blend.names[min(blend.absent)]
            raise StateError(
                printable(
                    f"source {name!r} can't be dropped yet: the states lie inside a batch, or a window "
                    "after a filter, that may hold its rows; give it a weight of 0 now, and drop it at a later resume"
                )
            )
        self._groups += [piece.between(*span)._replace(basis=basis) for span in found.groups]

    def pieces(self, levels: Share) -> list[Piece]:
        """One consumer's: its part of the groups that were begun, and then a blend of its part of each source."""
        steps, onward = self._opener.steps, self._onward._replace(turn=Turn.of(levels))
        seat = (Rank(*levels[0]), levels[1:]) if levels else (Rank(), ())
        context = self._opener.context.but(node=Rank(), where=self._where, blend_version=BLEND_VERSION)
        stream = planned(continued(steps, self._layout.split_at, onward, seat)).open(context, ())
        basis = Basis(
            self._layout, BLEND_VERSION, self._where, onward=onward._replace(pieces=_blended(stream).pieces())
        )
        return [*dealt(self._groups, self._open, levels), Piece(0, 0, basis=basis)]


def _blended(stream: Stream) -> Blended:
    found = Unfolded()
    found.add(stream, *stream.span)
    return found.blends[0]
