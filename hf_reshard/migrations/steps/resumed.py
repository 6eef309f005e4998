"""From a piece to its stream. If steps were added after resume_from(), that means dealing the pieces as it did."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from hf_reshard.migrations.identity import recipe_of
from hf_reshard.migrations.positions import BLEND_VERSION, Basis, Continuation, Piece, Recipe, Remains, SourcePiece
from hf_reshard.migrations.steps.base import Context, Node, Scatterer, Step
from hf_reshard.migrations.steps.blend import Blend
from hf_reshard.migrations.steps.chains import by_recipe, can_go_on_by_source, continued, rebuilt, repeats_for_ever
from hf_reshard.migrations.steps.layout import Lanes, Split
from hf_reshard.migrations.steps.leftovers import dealt, from_pass, owed
from hf_reshard.migrations.steps.passes import Repeat
from hf_reshard.migrations.steps.planner import planned, skipping_unpermuted
from hf_reshard.migrations.steps.rows import Slice
from hf_reshard.migrations.streams.base import Cursor, Span, Stream, within, wrapped
from hf_reshard.migrations.streams.blend import Blended, Named
from hf_reshard.migrations.streams.chain import Chain, Cycle
from hf_reshard.migrations.streams.groups import GroupCursor, InGroups
from hf_reshard.migrations.streams.merge import InSequence
from hf_reshard.migrations.streams.shuffle import Windows
from hf_reshard.seeds import derive
from hf_reshard.state.state import Layout
from hf_reshard.work.shares import Rank, Share, Turn, share

RESUMED_IN_VERSION_1 = "resumed"  # the `where` of the steps that 0.1.0 ran after resume_from()


class Opener:
    """Called with a piece, it gives that piece's stream. Each consumer that the pieces come from is opened once."""

    def __init__(
        self, steps: Sequence[Node], plain: Basis, context: Context, plan: Callable[[Node], Node] = planned
    ) -> None:
        """`plain` is the basis of a piece that names none."""
        self.steps, self.context, self._plain, self._plan = steps, context.but(lanes=None, turn=Turn()), plain, plan
        self._consumer, self._chain, self.blend_of = cache(self._open), cache(self._planned), cache(self._blend_of)

    def __call__(self, piece: Piece) -> Stream:
        basis = self.basis_of(piece)
        stream = within(self._consumer(piece.rank, piece.worker, basis), piece.start, piece.stop)
        if basis.is_held_group:
            stream.endless = False
        return stream

    def basis_of(self, piece: Piece) -> Basis:
        return piece.basis or self._plain

    def _blend_of(self, recipe: Recipe | None) -> Node:
        blend = self.steps[0]
        if recipe is None or not isinstance(blend, Blend):
            return blend
        present = recipe_of(blend, everything=True).marks
        return by_recipe(blend, recipe, {mark.name for mark in recipe.sources if present.get(mark.name) == mark})

    def _planned(self, basis: Basis) -> Node:
        steps, split_at = [self.blend_of(basis.recipe), *self.steps[1:]], basis.layout.split_at
        for number, start, stop in basis.slices:
            steps.insert(number, Slice(steps[number - 1].live, steps[number - 1], start, stop))
        if basis.beneath:
            return self._plan(_over_the_rest(steps, basis, self.context.epoch))
        return self._plan(
            continued(steps, split_at, basis.continuation) if basis.continuation else rebuilt(steps, split_at)
        )

    def _open(self, rank: int, worker: int, basis: Basis) -> Stream:
        layout, lanes = basis.layout, basis.beneath.lanes if basis.beneath else None
        node = Rank(rank, layout.world_size, layout.even)
        context = self.context.but(node=node, where=basis.where, blend_version=basis.version, lanes=lanes)
        return self._chain(basis).open(context, share((worker, layout.workers)))


def _over_the_rest(steps: Sequence[Node], basis: Basis, epoch: int) -> Node:
    """`steps` with a `Rest` in place of those that came before resume_from()."""
    remains, count, split_at = basis.beneath, basis.steps_beneath, basis.layout.split_at
    assert remains
    if remains.lanes is not None:  # they stay, and each is given its own pieces
        count = next(number for number, step in enumerate(steps) if isinstance(step, Lanes))
    op: Node = Rest(
        steps[count - 1].live, rebuilt(steps[:count], remains.origin.split_at), steps[:count], epoch, remains
    )
    if basis.where != RESUMED_IN_VERSION_1:
        op.shuffle = None  # its order is that of one epoch
    splits_after = count if split_at is None and steps[0].per_rank else split_at and max(split_at, count)
    for number in range(count, len(steps) + 1):
        if number == splits_after:
            op = Split.of(op, is_even_already=remains.lanes is not None and not remains.is_changed)
        for step in steps[number : number + 1]:
            assert isinstance(step, Step)
            if isinstance(step, Repeat) and basis.where != RESUMED_IN_VERSION_1:
                op = Repeat(step.live, rebuilt(steps[:number], split_at), step.times, resumed=op)
            else:
                op = step.on(op)
    return op


@dataclass(eq=False)
class Rest(Step):
    """What all ranks had left of `steps`."""

    steps: Sequence[Node]
    epoch: int
    remains: Remains
    _found: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        slices = (one for piece in self.remains.all_pieces if piece.basis for one in piece.basis.slices)
        self.per_rank, self.endless = False, self.parent.endless and all(stop is None for _, _, stop in slices)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self  # each piece's chain is planned by itself

    def _opener(self, context: Context, plan: Callable[[Node], Node] = planned) -> Opener:
        context = context.but(epoch=self.epoch, saved={**context.saved, **self.remains.resolved})
        return Opener(self.steps, Basis(self.remains.origin, self.remains.version), context, plan)

    def _stream(self, context: Context, pieces: list[Piece]) -> Stream:
        return InSequence(list(map(self._opener(context), pieces)))

    def open(self, context: Context, levels: Share) -> Stream:
        if (pieces := self._own_pieces(levels)) is None:
            by_source = self._by_source(context)
            pieces = by_source.pieces(levels) if by_source else self._by_size(context, levels)
        return self._stream(context, pieces)

    def open_scattered(self, context: Context, levels: Share, seed: int, scatter: Scatterer) -> Stream:
        return scatter(self.open(context, levels), ())

    def _own_pieces(self, levels: Share) -> list[Piece] | None:
        """If nothing had changed, a consumer went on as it would have."""
        remains, number = self.remains, 0
        if remains.is_changed or (remains.version == 1 and remains.lanes is None):
            return None
        if [count for _, count in levels] != [count for count in (remains.ranks, remains.workers) if count > 1]:
            return None
        for index, count in levels:
            number = number * count + index
        return remains.pieces[number]

    def _by_size(self, context: Context, levels: Share) -> list[Piece]:
        remains, opener = self.remains, self._opener(context)
        if remains.version == 1:
            return dealt(remains.all_pieces, opener, levels)
        left = owed(remains.all_pieces, opener)
        mine = [piece for group in left.groups for piece in dealt(group, opener, levels)]
        if left.furthest and not left.unending:  # later passes were shared out anew
            rank_levels = int(self.parent.per_rank)
            rank, worker = Turn.of(levels[:rank_levels]), Turn.of(levels[rank_levels:])
            layout = Layout(rank.consumers, worker.consumers, None, remains.origin.split_at)
            later = Piece(rank.number, worker.number, basis=Basis(layout, remains.version))
            mine.append(from_pass(later, opener(later), left.next_lap))
        return mine

    def _by_source(self, context: Context) -> _BySource | None:
        """None if the rows were dealt by size instead."""
        (blend, *above), remains = self.steps, self.remains
        if not isinstance(blend, Blend) or (remains.version == 1 and not remains.is_changed):
            return None
        begins_again = any(map(repeats_for_ever, above)) and not blend.can_repeat_sources
        has_gone_on = any(piece.basis and piece.basis.continuation for piece in remains.all_pieces)
        if (begins_again and not has_gone_on and not remains.is_changed) or not all(map(can_go_on_by_source, above)):
            return None
        if "by source" not in self._found:
            try:
                self._found["by source"] = _BySource(remains, self._opener(context))
            except Tangled:
                self._found["by source"] = None
        return self._found["by source"]

    def _counted(self, context: Context) -> list[tuple[Piece, Stream, int]]:
        """All that is left, as pieces with their streams and numbers of rows. That is for `even=`."""
        ranks = context.node.world_size if context.node.even else 1
        if f"counted for {ranks}" not in self._found:
            pieces = self.remains.all_pieces
            if by_source := self._by_source(context):
                pieces = [piece for rank in range(ranks) for piece in by_source.pieces(share((rank, ranks)))]
            streams = list(map(self._opener(context, skipping_unpermuted), pieces))
            self._found[f"counted for {ranks}"] = list(zip(pieces, streams, map(_row_count, streams), strict=True))
        return self._found[f"counted for {ranks}"]

    def derived_count(self, context: Context, limit: int | None) -> int | None:
        if limit is not None:
            return None
        if not context.node.even and (own := self._own_pieces(())) is not None:
            return sum(map(_row_count, map(self._opener(context), own)))
        return sum(rows for _, _, rows in self._counted(context))

    def open_wrapping(self, context: Context, lo: int, hi: int, total: int) -> Stream:
        def between(first: int, last: int) -> Iterator[Piece]:
            for piece, stream, rows in self._counted(context):
                if max(first, 0) < min(last, rows):
                    yield piece.between(
                        *(stream.advance(*stream.span, row)[0] for row in (max(first, 0), min(last, rows)))
                    )
                first, last = first - rows, last - rows

        return self._stream(context, [piece for rows in wrapped(lo, hi, total) for piece in between(*rows)])


def _row_count(stream: Stream) -> int:
    return stream.advance(*stream.span, None)[1]


class _BySource:
    """What a job had left of a blend, dealt anew source by source."""

    def __init__(self, remains: Remains, opener: Opener) -> None:
        blend, found = opener.steps[0], Unfolded()
        assert isinstance(blend, Blend)
        self._opener, self._groups, self._layout = opener, list[Piece](), Layout(1, 1, None, remains.origin.split_at)
        for piece in remains.all_pieces:
            basis, stream = opener.basis_of(piece), opener(piece)
            found.groups = [stream.span] if basis.is_held_group else []
            if not basis.is_held_group:
                found.add(stream, *stream.span)
            held = replace(basis, is_held_group=True)
            self._groups += [piece.between(*span)._replace(basis=held) for span in found.groups]
        unwanted = next((one.terms.unwanted for one in found.blends if one.terms.unwanted), None)
        is_numbered = not remains.is_changed and all(one.terms.is_numbered for one in found.blends)
        due = found.sources if is_numbered else [*found.sources, *remains.spare, *(unwanted() if unwanted else ())]
        by_source: list[list[SourcePiece]] = [[own for name, own in due if name == one] for one in blend.names]
        row, is_endless = remains.given.total() if remains.given else 0, any(map(repeats_for_ever, opener.steps))
        self._continuation = Continuation(row, by_source, is_numbered, is_endless)
        earlier = (piece.basis.where for piece in remains.all_pieces if piece.basis and not piece.basis.is_held_group)
        self._where = f"mix-{derive(recipe_of(blend)):x}" if remains.is_changed else next(earlier, "")

    def pieces(self, levels: Share) -> list[Piece]:
        """One consumer's: its part of the groups that were begun, and then a blend of its part of each source."""
        continuation = self._continuation._replace(turn=Turn.of(levels))
        to = (Rank(*levels[0]), levels[1:]) if levels else (Rank(), ())
        context = self._opener.context.but(node=Rank(), where=self._where, blend_version=BLEND_VERSION)
        stream = planned(continued(self._opener.steps, self._layout.split_at, continuation, to)).open(context, ())
        own = continuation._replace(pieces=blend_beneath(stream).pieces())
        basis = Basis(self._layout, BLEND_VERSION, self._where, continuation=own)
        return [*dealt(self._groups, self._opener, levels), Piece(0, 0, basis=basis)]


def blend_beneath(stream: Stream) -> Blended:
    found = Unfolded()
    found.add(stream, *stream.span)
    return found.blends[0]


def unwanted_beneath(stream: Stream) -> list[Named] | None:
    """Of a sized blend: the rows that no consumer was to give."""
    found = Unfolded()
    found.add(stream, *stream.span)
    return next((list(blend.terms.unwanted()) for blend in found.blends if blend.terms.unwanted), None)


class Tangled(Exception):
    """The stream cuts the blend in shards, or numbers its rows, so a span is no longer a span of each source."""


Outward = Callable[[Cursor], Cursor]  # from a cursor of an inner stream to that of the consumer's


@dataclass
class Unfolded:
    """Spans of a consumer's stream, taken apart into what they hold of each source of the blend beneath."""

    sources: list[Named] = field(default_factory=list)
    groups: list[Span] = field(default_factory=list)  # batches and the like that were begun
    blends: list[Blended] = field(default_factory=list)

    def add(self, stream: Stream, a: Cursor, b: Cursor, outward: Outward = lambda cursor: cursor) -> None:
        stream = stream.origin()
        if isinstance(stream, Blended):
            self.blends.append(stream)
            self.sources += stream.left(a, b)
        elif isinstance(stream, InGroups):
            self._add_groups(stream, a, b, outward)
        elif isinstance(stream, Cycle):
            for lap in stream.laps(a, b):
                self.add(lap.stream, *lap.span, partial(_through, lap.cursor, outward))
                if b is None:  # the blend that goes on repeats its sources itself
                    break
                lap.has_rows = True
        elif type(stream) is Chain and stream.count <= 2:  # the rows of a rank, and its padding
            for number in stream.numbers(a, b):
                in_piece = partial(_through, partial(_in_piece, number), outward)
                self.add(stream.piece(number), *stream.inner(number, a, b), in_piece)
        else:
            raise Tangled

    def _add_groups(self, stream: InGroups, a: Cursor, b: Cursor, outward: Outward) -> None:
        first, last = GroupCursor(*a), GroupCursor(*b)
        if first.in_group_of(last):
            if not self._add_window(stream, first, first.given, last.given):
                self.groups.append((outward(a), outward(b)))
            return
        if first.inside and not self._add_window(stream, first, first.given, first.made):
            self.groups.append((outward(a), outward([first.following])))
        self.add(stream.parent, *first.whole_groups_until(last), lambda cursor: outward([cursor]))
        if last.inside and not self._add_window(stream, last, 0, last.given):
            self.groups.append((outward([last.start]), outward(b)))

    def _add_window(self, stream: InGroups, place: GroupCursor, lo: int, hi: int) -> bool:
        """The rows `lo` to `hi` of a group, if it is a window whose rows can be traced to their sources."""
        blend, a, b = stream.parent.beneath(place.start, place.end)
        if not isinstance(stream, Windows) or not isinstance(blend, Blended):
            return False
        if (order := blend.order(a, b, place.taken)) is None:
            return False
        self.blends.append(blend)
        self.sources += blend.left(a, b, order, np.isin(np.arange(place.taken), stream.order(place)[lo:hi]))
        return True


def _in_piece(number: int, cursor: Cursor) -> Cursor:
    return [number, cursor]


def _through(first: Outward, second: Outward, cursor: Cursor) -> Cursor:
    return second(first(cursor))
