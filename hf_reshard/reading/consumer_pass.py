"""One consumer's pass over a chain: it yields rows, and can say at any moment what is left."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, compress, islice, repeat
from operator import length_hint
from typing import Any

from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reading.tallies import Reached, Tallied, Tallies
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.stages.by_length import rows_left_in_batch
from hf_reshard.stages.chunk import Chunk, Feed, Mark
from hf_reshard.stages.stage import Stage, drawn_until
from hf_reshard.state.state import State
from hf_reshard.work.items import ByLength, Work
from hf_reshard.work.shares import share

Noted = Callable[[], Mark]  # a place whose mark hasn't been made yet


class ConsumerPass:
    """Made for each iteration of a dataset, in the process that iterates."""

    def __init__(self, plan: ReadPlan, epoch: int, worker: tuple[int, int], saved: State | None = None) -> None:
        """`worker` is this worker's index and their number. `saved` is this consumer's own state, to go on from."""
        self._plan, self.epoch, self._worker, self._saved = plan, epoch, worker, saved
        self.problems = ProblemLog()
        self.by_length: ByLength | None = None  # set by a loader, before it reads
        self.finds_origins = False  # likewise
        self._stage: Stage | None = None
        self._in_hand = _InHand(before=lambda: None)
        self.on_end: Callable[[], None] = lambda: None  # called once the last row has been read

    @cached_property
    def _pipeline(self) -> Pipeline:
        consumers = self._plan.node.world_size * self._worker[1]
        context = self._plan.context(
            self.epoch, consumers=consumers, problems=self.problems, origins=self.finds_origins
        )
        return self._plan.op.pipeline(context)

    @cached_property
    def _work(self) -> Work:
        if self._saved and self._saved.work is not None:
            return self._saved.work
        return self._plan.chain(self.epoch).work(self._pipeline.context, share(self._worker))

    @cached_property
    def _start(self) -> State:
        """Its state before the first row, but for the work."""
        plan, (worker, _) = self._plan, self._worker
        state = self._saved or self._unread(plan.node.rank, worker)
        if self._saved or not plan.resumes_in(self.epoch):
            return state
        if not plan.node.rank and not worker:  # it carries the rows that were given before
            state = replace(state, given=plan.resumption.given, sources=plan.resumption.sources)
        return replace(state, added=plan.added)

    @cached_property
    def _tallies(self) -> Tallies:
        return Tallies(self._plan.op, self._pipeline)

    @cached_property
    def _unread_at_first(self) -> Counter[int | None]:
        return self._tallies.unread(self._work)

    def chunks(self, arrow: bool) -> Iterator[Chunk]:
        pipeline, context = self._pipeline, self._pipeline.context.but(arrow=arrow)
        if self.by_length:
            how = replace(self.by_length, level=pipeline.level, seed=self.epoch)
            stage = pipeline.open_by_length(self._work, how, context)
        else:
            stage = pipeline.open(self._work, context)
        self._stage = Tallied(stage, self._plan.op)
        try:
            yield from self._stage.chunks()
            self.on_end()
        finally:
            self.problems.report()

    def rows(self, formatter: RowFormatter) -> Iterator[Any]:
        return _Flattened.of(self._rows_by_chunk(formatter))

    def _rows_by_chunk(self, formatter: RowFormatter) -> Generator[Iterator[Any], None, None]:
        before = self.noted()
        for chunk in self.chunks(formatter.is_table):
            self._in_hand = in_hand = _InHand(before, chunk.after, len(chunk))
            before = partial(chunk.after, len(chunk) - 1)
            shown = [in_hand.counting(formatter.rows(chunk.data))]
            del chunk  # no name here may keep a pool alive while the next one fills
            try:
                yield shown.pop()
            except GeneratorExit:
                in_hand.stop()
                raise

    def batches(self, formatter: RowFormatter, size: int, drop_last: bool) -> Iterator[Any]:
        feed = Feed(self.chunks(formatter.is_table))
        while (chunk := feed.exactly(size)) and (len(chunk) == size or not drop_last):
            batch = formatter.batch(chunk.data)
            self._in_hand = _InHand(before=partial(chunk.after, len(chunk) - 1))
            yield batch

    def mark(self) -> Mark:
        """After the rows that have been given."""
        return self.noted()()

    def noted(self) -> Noted:
        """The same, for later. A mark for each batch took a twentieth of the time of a blend that tokenises."""
        return self._in_hand.noted()

    def rows_left_in_batch(self) -> int:
        """Under `by_length`, after the rows that have been given."""
        return rows_left_in_batch(self.mark())

    def state(self) -> dict[str, Any]:
        """What is left after the rows that have been given."""
        return self.state_at(self.mark())

    def state_past_error(self) -> dict[str, Any] | None:
        """After an error: what is left beyond the row that could not be decoded. None if the error was another."""
        mark = self._in_hand.mark_past_next()
        return None if mark is None else self.state_at(mark)

    def state_at(self, mark: Mark) -> dict[str, Any]:
        return self.state_of(self.reached(mark)).dump()

    def tallied_at(self, mark: Mark) -> State:
        """As much of the state as `progress()` needs. It reads nothing."""
        return self._start if mark is None else self.state_of(self.reached(mark, with_contents=False))

    def reached(self, mark: Mark, with_contents: bool = True) -> Reached:
        """All that a state needs of this reading. Any pass over the chain, in any process, can finish it."""
        work = self._stage.work(mark, None) if mark and self._stage else self._work
        contents = self._plan.matcher.contents.marks(self._pipeline, work) if with_contents else ()
        state = replace(self._start, work=work, contents=contents)
        if mark is None:
            return Reached(state, Counter(), 0, 0, Counter())
        return Reached(state, self._unread_at_first, mark.rows, mark.padding, drawn_until(mark))

    def state_of(self, reached: Reached) -> State:
        return self._tallies.state_of(reached) if reached.rows else reached.state

    def unread(self, rank: int, worker: int) -> dict[str, Any]:
        """The state that any consumer of the same layout has before a whole epoch. It takes no scan."""
        return self._unread(rank, worker).dump()

    def _unread(self, rank: int, worker: int) -> State:
        plan, layout = self._plan, self._plan.layout(self._worker[1])
        return State(plan.matcher.identity, self.epoch, layout, rank, worker, None, sources=plan.matcher.sources)


class _Flattened(islice):
    """The rows of each chunk in turn. It behaves as a generator does, which took 5% of the time on small rows.

    It is an `islice` because that, too, gives nothing more once it has raised.
    """

    _parts: Generator[Iterator[Any], None, None]

    @classmethod
    def of(cls, parts: Generator[Iterator[Any], None, None]) -> _Flattened:
        rows = cls(chain.from_iterable(parts), None)
        rows._parts = parts
        return rows

    def close(self) -> None:
        self._parts.close()


class _InHand:
    """How far a consumer has come in the chunk that it is giving. It holds none of the chunk's rows."""

    def __init__(self, before: Noted, after: Callable[[int], Mark] = lambda row: None, rows: int = 0) -> None:
        """`before` is the place before the chunk's first row."""
        self._before, self._after, self._rows = before, after, rows
        self._countdown = repeat(True, rows)  # it counts the rows in C, at next to no cost

    def counting(self, rows: Iterator[Any]) -> Iterator[Any]:
        return compress(rows, self._countdown)

    @property
    def _given(self) -> int:
        return self._rows - length_hint(self._countdown)

    def stop(self) -> None:
        """Make `counting` give no more rows."""
        self._rows -= len(list(self._countdown))

    def noted(self) -> Noted:
        """The place after the rows that have been given."""
        given = self._given
        return partial(self._after, given - 1) if given else self._before

    def mark_past_next(self) -> Mark:
        """None if all its rows have been given."""
        return self._after(self._given) if self._given < self._rows else None
