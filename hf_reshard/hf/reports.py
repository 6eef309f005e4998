"""The methods of `ShardedDataset` that count it, report on it and display it."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from hf_reshard.hf.subsets import Subsets
from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.reading.counting import count_rows
from hf_reshard.reports.description import Description
from hf_reshard.reports.explanation import Explanation, explain
from hf_reshard.reports.preview import SHOWN_ROWS, Preview, is_asked_to_show, is_sample, stored_rows
from hf_reshard.reports.progress import Progress, progress, saved_progress, tallies_of
from hf_reshard.reports.schema import SchemaReport, schema_report
from hf_reshard.sizes import plural, whole_number
from hf_reshard.state.collect import complete_set
from hf_reshard.state.job import JOB_KEY, JobState


class Reports(Subsets):
    def count(self, *, num_proc: int | None = None, executor: Executor | None = None) -> int:
        """The exact number of rows: from footers or a newline scan where that will do, else by running the chain.

        Args:
            num_proc: Processes on this machine to count with.
            executor: Any `concurrent.futures.Executor`, such as a Dask cluster's, in their place.
        """
        return count_rows(self._plan, self.epoch, num_proc and whole_number(num_proc, "num_proc", 1), executor)

    def describe(self, n: int = 1000, *, seed: int = 0, max_bytes: int | str | None = "1GB") -> Description:
        """For each column: its nulls, duplicates and commonest values, and how its values or lengths spread.

        They are estimated from a sample, or from this dataset if it is one.

        Args:
            n: Rows in the sample.
            seed: Chooses the sample.
            max_bytes: About the most to read for it, or None for no limit.
        """
        drawn = self if is_sample(self._op) else self.sample(whole_number(n, "n", 1), seed=seed, max_bytes=max_bytes)
        rows = stored_rows(drawn._plan, self.epoch)
        return Description.of(rows, self._op.hints, drawn is self or len(rows) == n)

    def schema_report(self) -> SchemaReport:
        """Each field's unified type, the files that lack it or differ, and what was decided."""
        return schema_report(self._op)

    def explain(self, world_size: int = 1, num_workers: int = 1) -> Explanation:
        """Who would read what, at what cost, and which steps need a count first.

        It counts a blend's sources and draws a sample, but reads no other rows.

        Args:
            world_size: The number of ranks to plan for.
            num_workers: DataLoader workers on each rank.
        """
        world_size = whole_number(world_size, "world_size", 1)
        workers = whole_number(num_workers, "num_workers")
        return explain(self._plan, world_size, max(workers, 1))

    def progress(self, states: Any = None) -> Progress:
        """The rows and tokens given, and for a blend each source's passes, share and weight. It reads nothing.

        Args:
            states: A list of every rank's `state_dict()`, or the state of a `loader()`. By default it is about what
                this process has read.
        """
        if states is not None:
            skipped = JobState.load(states).skipped if isinstance(states, Mapping) and JOB_KEY in states else 0
            return saved_progress(self._plan, complete_set(states), skipped)
        own = self._pass
        if own is None or self._loaded:
            own = ConsumerPass(self._plan, self.epoch, (0, 1), self._loaded)
        return progress(self._plan, own.epoch, tallies_of([own.tallied_at(own.mark())]), bad_rows=own.problems.skipped)

    def __repr__(self) -> str:
        features = "Unknown" if self.features is None else list(self.features)
        return f"ShardedDataset({{\n    features: {features},\n    num_shards: {self.num_shards}\n}})"

    def _repr_html_(self) -> str:
        if not is_asked_to_show(self._op):
            hint = "<p>For rows, display <code>.take(10)</code> or <code>.sample(10)</code>.</p>"
            return explain(self._plan, 1, 1, measure=False)._repr_html_() + hint
        rows = stored_rows(self._plan, self.epoch, SHOWN_ROWS + 1)
        title = f"The first {SHOWN_ROWS} rows" if len(rows) > SHOWN_ROWS else plural(len(rows), "row")
        if is_sample(self._op):
            title += " of a sample"
        table = Preview(rows[:SHOWN_ROWS], self._op.hints).html()
        return f'<p>{title}</p><div style="max-height:36em;overflow:auto">{table}</div>'
