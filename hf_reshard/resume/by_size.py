"""What a job has left, laid end to end and cut for new consumers by its size in the files. No row is counted."""

from hf_reshard.plan.shares import Share, Turn
from hf_reshard.resume.opening import Opener
from hf_reshard.resume.position import Basis, Layout, Piece, Remains
from hf_reshard.streams.leftovers import cached_by_id, dealt, from_pass, owed


def dealt_by_size(remains: Remains, opener: Opener, levels: Share, is_split: bool) -> list[Piece]:
    """One consumer's pieces. `is_split` says whether the saved chain has a split_by_node.

    Of a chain that repeats without end, only the passes that were begun are cut. Later ones are shared out anew.
    """
    open_piece = cached_by_id(opener)
    if remains.version == 1:
        return dealt(remains.all_pieces, open_piece, levels)
    left = owed(remains.all_pieces, open_piece)
    mine = [piece for group in left.groups for piece in dealt(group, open_piece, levels)]
    if left.furthest and not left.unending:
        later = _whole_share(remains, levels, is_split)
        mine.append(from_pass(later, open_piece(later), left.next_lap))
    return mine


def _whole_share(remains: Remains, levels: Share, is_split: bool) -> Piece:
    """What a new run would give to a consumer."""
    rank_levels = 1 if is_split else 0
    rank, worker = Turn.of(levels[:rank_levels]), Turn.of(levels[rank_levels:])
    layout = Layout(rank.consumers, worker.consumers, None, remains.origin.split_at)
    return Piece(rank.number, worker.number, basis=Basis(layout, remains.version))
