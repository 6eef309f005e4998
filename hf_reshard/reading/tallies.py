"""Keeping count of what one consumer's pass has given, for `progress()`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from hf_reshard.chain.op import Op, trunk
from hf_reshard.chain.pack import padding_counter
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.used_bytes import pass_bytes, unread_bytes
from hf_reshard.stages.chunk import Chunk, Mark
from hf_reshard.stages.stage import PassingOn, Stage
from hf_reshard.state.state import State
from hf_reshard.state.tally import Tally
from hf_reshard.work.items import Work


class TallyMark(NamedTuple):
    rows: int
    padding: int
    inner: Mark


class Tallied(PassingOn):
    """The top stage of a pass."""

    wraps_marks = True

    def __init__(self, parent: Stage, op: Op) -> None:
        super().__init__(parent)
        self._padding_in = padding_counter(op)
        self._rows = self._padding = 0

    def chunks(self) -> Iterator[Chunk]:
        return map(self._marked, self.parent.chunks())

    def _marked(self, chunk: Chunk) -> Chunk:
        rows, before = self._rows, self._padding
        padding: Callable[[int], int] = self._padding_in(chunk.data).item if self._padding_in else lambda _: 0
        self._rows = rows + len(chunk)
        self._padding = before + padding(len(chunk) - 1)
        return chunk.marked(lambda row, inner: TallyMark(rows + row + 1, before + padding(row), inner))


class Reached(NamedTuple):
    """A state whose tallies are not worked out yet. That took a worker 5% of its time, and dumping the state 12%."""

    state: State  # with the tallies that the pass began with
    unread_at_first: Counter[int | None]
    rows: int
    padding: int
    drawn: Counter[Any]


class Tallies:
    """For the passes over one chain."""

    def __init__(self, op: Op, pipeline: Pipeline) -> None:
        self._op, self._pipeline = op, pipeline
        self._pass_bytes: dict[int | None, int] = {}
        # A selection's rows would take an estimate, and so a look at the files, which a blend has had already.
        self._measures = pipeline.is_blend or not any(step.depends_on_order for step in trunk(op))

    def state_of(self, reached: Reached) -> State:
        state, drawn, used = reached.state, reached.drawn, Counter(reached.unread_at_first)
        used.subtract(self.unread(state.work or ()))
        sources = tuple(
            source._replace(given=self._added(source.given, Tally(drawn[n], drawn["padding", n], used[n]), n))
            for n, source in enumerate(state.sources)
        )
        given = self._added(state.given, Tally(reached.rows, reached.padding, used[None]), None)
        return replace(state, given=given, sources=sources)

    def unread(self, work: Work) -> Counter[int | None]:
        return unread_bytes(self._pipeline, work) if self._measures else Counter()

    def _added(self, before: Tally, more: Tally, source: int | None) -> Tally:
        if not more.rows or not self._measures or (source is None and self._pipeline.is_blend):
            return before.plus(more._replace(bytes=0))
        if source not in self._pass_bytes:
            op = self._op if source is None else self._pipeline.root.all_sources[source]
            self._pass_bytes[source] = pass_bytes(
                op, self._pipeline if source is None else self._pipeline.source(source)
            )
        if not before.pass_bytes:  # rows that were never measured are taken to be like these
            before = before._replace(bytes=before.rows * more.bytes // more.rows)
        return before.plus(more._replace(pass_bytes=self._pass_bytes[source]))
