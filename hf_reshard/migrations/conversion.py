"""From where earlier consumers were to the work that they have left."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from hf_reshard.migrations.matching import Match
from hf_reshard.migrations.positions import Basis, Continuation, Piece, Position, Spare
from hf_reshard.migrations.steps.base import Context, Conversion, Node
from hf_reshard.migrations.steps.blend import Blend
from hf_reshard.migrations.steps.chains import can_go_on_by_source, continued
from hf_reshard.migrations.steps.layout import Lanes
from hf_reshard.migrations.steps.planner import planned
from hf_reshard.migrations.steps.resumed import Opener, Tangled, blend_beneath, unwanted_beneath
from hf_reshard.migrations.tidying import with_one_end
from hf_reshard.stages.context import ReadContext
from hf_reshard.state.state import Layout
from hf_reshard.work import items
from hf_reshard.work.items import Mix, Supply, Work
from hf_reshard.work.shares import Rank, share


class Consumer(NamedTuple):
    layout: Layout
    rank: int
    worker: int
    position: Position


class Converted(NamedTuple):
    work: Work
    given: Counter[str]  # of a blend: rows, by the name of their source


def converted(consumers: Sequence[Consumer], match: Match, epoch: int, version: int) -> list[Converted]:
    """`consumers` are all of a job's, or a single one."""
    layout = consumers[0].layout
    has_all = len(consumers) == layout.world_size * layout.workers
    conversion = Conversion(ReadContext(epoch).quietly(), has_all)
    saved = {key: value for consumer in consumers for key, value in consumer.position.resolved.items()}
    context = Context(conversion, saved, epoch)
    found = _Job(consumers, match, context, version).converted()
    if len(consumers) > 1 and conversion.first_passes:  # only now is it known how far any has come
        found = _Job(consumers, match, context, version).converted()
    return found


class _Job:
    def __init__(self, consumers: Sequence[Consumer], match: Match, context: Context, version: int) -> None:
        first = consumers[0].position
        self._consumers, self._context, self._conversion = consumers, context, context.conversion
        self._steps = steps = [step for number, step in enumerate(match.steps) if number not in first.done]
        self._present = steps[0]
        if first.lanes:
            steps = steps[: next(number for number, step in enumerate(steps) if isinstance(step, Lanes))]
        plain = Basis(first.origin, version)
        earlier = Opener(steps, plain, context).blend_of(match.earlier)
        self._opener = Opener([earlier, *steps[1:]], plain, context)
        self._unwanted: Spare | None = None

    def converted(self) -> list[Converted]:
        found = [self._of_consumer(consumer) for consumer in self._consumers]
        for number, consumer in enumerate(self._consumers):
            is_first = not consumer.rank and not consumer.worker
            if spare := consumer.position.spare + (self._unwanted or []) * is_first:
                found[number] = found[number]._replace(work=found[number].work + self._spare_work(spare))
        return found

    def _of_consumer(self, consumer: Consumer) -> Converted:
        (ranks, workers, even, _), position, conversion = consumer.layout, consumer.position, self._conversion
        conversion.node, conversion.workers = Rank(consumer.rank, ranks, even), share((consumer.worker, workers))
        conversion.keeps_lanes = bool(position.lanes) or position.origin == consumer.layout
        conversion.blends, pipeline = {}, self._steps[-1].pipeline(self._context)
        if position.lanes:
            step = next(step for step in self._steps if isinstance(step, Lanes)).live
            lanes = []
            for number, (taken, left) in position.lanes.items():
                conversion.node, conversion.workers = Rank(number, step.lanes, even), ()
                lanes.append(
                    Supply(number, with_one_end(pipeline.at(step.level), self._work(left, consumer)), (), taken)
                )
            work: Work = (items.Lanes(tuple(lanes), step.lanes, step.batch_size, level=step.level),)
        else:
            work = with_one_end(pipeline, self._work(position.left, consumer))
        return Converted(work, sum(conversion.blends.values(), Counter()) if position.given is None else position.given)

    def _work(self, pieces: list[Piece], consumer: Consumer) -> Work:
        found: Work = ()
        for piece in pieces:
            stream = self._opener(piece)
            is_dealt_anew = piece.basis is not None or consumer.position.origin != consumer.layout
            # even= gave each rank an exact number of rows, which a step that joins rows must not change.
            in_order = bool(consumer.layout.even) and is_dealt_anew and stream.joins_rows and not stream.endless
            found += stream.work(*stream.span, in_order)
            if self._unwanted is None and self._keeps_spare and not (piece.basis and piece.basis.is_held_group):
                with suppress(Tangled):
                    self._unwanted = unwanted_beneath(stream)
        return found

    @property
    def _keeps_spare(self) -> bool:
        has_first = any(not consumer.rank and not consumer.worker for consumer in self._consumers)
        return has_first and isinstance(self._present, Blend) and all(map(can_go_on_by_source, self._opener.steps[1:]))

    def _spare_work(self, spare: Spare) -> Work:
        """Each source's pieces are opened in a blend of all today's sources, under the same shuffles."""
        present, self._conversion.node, self._conversion.workers = self._present, Rank(), ()
        assert isinstance(present, Blend)
        names, sources = tuple(present.present), tuple(present.present.values())
        everything: Node = replace(present, sources=sources, names=names, schedule=(), in_sequence=True)
        pieces = [[piece for name, piece in spare if name == own] for own in names]
        steps = [everything, *(step for step in self._opener.steps[1:] if can_go_on_by_source(step))]
        chain = planned(continued(steps, None, Continuation(0, pieces, False, True)))
        strands = blend_beneath(chain.open(self._context, ())).strands
        works = {number: one.stream.work(*one.stream.span, False) for number, one in enumerate(strands) if one.pieces}
        return (items.Spare((Mix(tuple(Supply(number, work) for number, work in works.items()), "all"),)),)
