"""Running the parts of one or more jobs until all their shards have one schema."""

import operator
import pickle
import uuid
from functools import reduce

from datasets import Features

from hf_reshard.errors import DataError
from hf_reshard.export.columns import Columns
from hf_reshard.export.digest import Digest
from hf_reshard.export.parts import Workers
from hf_reshard.export.task import Job, PartProgress, WrittenShard, write_empty, write_part
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.processes import Portable, process_pool, run_all
from hf_reshard.progress import progress

PartOfJob = tuple[int, int]  # the job's number, and the part's


def write_jobs(
    jobs: list[Job], workers: Workers, known: Features | None = None
) -> tuple[list[list[WrittenShard]], Columns]:
    """Each job's shards in row order, and the columns that all of them have: `known`, and whatever rows add."""
    declared = [known, *(job.rows.plan.op.features for job in jobs)]
    columns = reduce(operator.or_, map(Columns.declared, declared))
    parts = [(number, part) for number, job in enumerate(jobs) for part in range(job.cut.parts)]
    for job in jobs:
        job.rows.scan_ahead(job.cut, workers)
    results = _run(jobs, dict.fromkeys(parts), columns, workers, "Writing")
    columns = reduce(operator.or_, (result.columns for result in results.values()), columns)
    if narrow := {part: result.digest for part, result in results.items() if not result.fits(columns)}:
        results |= _run(jobs, narrow, columns, workers, "Widening the schema")
    if not all(result.fits(columns) and result.fits(columns | result.columns) for result in results.values()):
        raise DataError("the rows had other types when read again; functions must be deterministic, or pass features=")
    _report([result.problems for result in results.values()])
    shards: list[list[WrittenShard]] = [[] for _ in jobs]
    for (number, _), result in results.items():
        shards[number] += result.shards
    if not columns.features:  # no row came to show what a map() gives
        columns |= Columns.declared(jobs[0].rows.plan.op.hints)
    for job, own in zip(jobs, shards, strict=True):
        if not own and job.format.writer.can_be_empty:
            own.append(write_empty(job, columns))
    return shards, columns


def _run(
    jobs: list[Job], parts: dict[PartOfJob, Digest | None], columns: Columns, workers: Workers, doing: str
) -> dict[PartOfJob, PartProgress]:
    """`parts` has the digest of each part that was read before."""
    with process_pool(min(workers.num_proc or 1, len(parts)), workers.executor) as executor:
        if executor is None:
            with progress(doing, None, " rows") as bar:
                return {
                    (job, part): write_part(jobs[job], part, columns, parts[job, part], bar.update)
                    for job, part in parts
                }
        # Packed once, not once a task. The last argument keeps Dask from reusing the result of an earlier call.
        packed = [pickle.dumps(Portable((job, columns))) for job in jobs]
        call = uuid.uuid4().hex
        tasks = ((packed[job], part, parts[job, part], call) for job, part in parts)
        results = {}
        with progress(doing, len(parts), " parts") as bar:
            for key, result in zip(parts, run_all(_write_packed, tasks, executor), strict=True):
                results[key] = result
                bar.update()
        return results


def _write_packed(packed: bytes, part: int, earlier: Digest | None, call: str) -> PartProgress:
    job, columns = pickle.loads(packed).value
    return write_part(job, part, columns, earlier)


def _report(logs: list[ProblemLog]) -> None:
    total = ProblemLog(quiet=True, skipped=sum(problems.skipped for problems in logs))
    total.extra_lines = sum(problems.extra_lines for problems in logs)
    total.examples = [example for problems in logs for example in problems.examples][:5]
    for problems in logs:
        for (old, new), rows in problems.conflicts.items():
            total.conflict(old, new, rows)
        for how, counts in problems.overflows.items():
            total.overflowed(how, *counts)
    total.report()
