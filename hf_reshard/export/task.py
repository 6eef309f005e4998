"""Writing one part: the task that a process or an executor runs.

The schema is fixed when a part's first file opens. If later rows widen it, the part stops writing and only reads on
to learn the rest; it is written again, from its input, once every part has reported. Converting the finished files
instead would not be exact: a struct that turns out to be Json must not keep the nulls that filled its missing keys.
"""

from __future__ import annotations

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa
from datasets import Features
from datasets.features.features import require_storage_embed
from datasets.table import embed_table_storage

from hf_reshard.export.columns import Columns
from hf_reshard.export.digest import Digest
from hf_reshard.export.parts import Cut, Epoch
from hf_reshard.export.writers import OutputFormat, Writer
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.rows import Types
from hf_reshard.schema.arrays import conform_table
from hf_reshard.schema.unify import features_of
from hf_reshard.sizes import MIB
from hf_reshard.stages.chunk import Chunk, Feed
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Work

GROUP_BYTES = 64 * MIB  # the Hub's viewer reads whole row groups, and wants them under about 100 MB


class WrittenShard(NamedTuple):
    """One finished shard, which may be several files."""

    kept: list[Any]  # what the store returned for each of its files
    sizes: list[int]
    rows: int
    arrow_bytes: int
    facts: Any  # from `Writer.finish`


@dataclass
class PartProgress:
    """How far a part has come."""

    columns: Columns
    shards: list[WrittenShard] = field(default_factory=list)
    signature: str | None = None  # of the columns that its shards were written under
    left: Work | None = None  # None at its start
    done: bool = False
    problems: ProblemLog = field(default_factory=lambda: ProblemLog(quiet=True))
    digest: Digest | None = field(default_factory=Digest)  # None after a checkpoint that has none
    earlier: Digest | None = None  # of the reading before, if this part is being written again

    def fits(self, columns: Columns) -> bool:
        return self.signature in (None, columns.signature)

    @property
    def longest_digest(self) -> Digest | None:
        return max(filter(None, (self.earlier, self.digest)), key=lambda digest: digest.rows, default=None)


class ShardStore(ABC):
    """Where finished shards wait, out of sight, until all are written."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[str]:
        """A local folder to write in."""

    @abstractmethod
    def keep(self, path: str) -> Any:
        """Take a finished local file, which is then removed if it is still there."""

    def save(self, part: int, progress: PartProgress) -> None:  # noqa: B027
        """Keep a checkpoint, if the store has any."""

    def load(self, part: int) -> PartProgress | None:
        return None


@dataclass(frozen=True)
class Job:
    """One chain to write: how it is cut in parts, in which format, and where the files wait."""

    rows: Epoch
    cut: Cut
    format: OutputFormat
    store: ShardStore
    shard_size: int | None  # None for one shard a part
    embed: bool = True  # whether media named by path are read in


def write_part(
    job: Job, number: int, columns: Columns, earlier: Digest | None, on_rows: Callable[[int], Any] = int
) -> PartProgress:
    """Write a part under at least `columns`, going on from where it stopped. It must have its `earlier` rows."""
    progress = job.store.load(number)
    if progress is None or (progress.done and not progress.fits(progress.columns | columns)):
        progress = PartProgress(columns, earlier=earlier or (progress.digest if progress else None))
    with job.store.scratch() as folder:
        while not progress.done:
            progress = _Pass(job, number, progress, folder, on_rows).run()
    return progress


def write_empty(job: Job, columns: Columns) -> WrittenShard:
    """A shard with no rows, so that an empty split still has its columns."""
    with job.store.scratch() as folder:
        writer = _open(job, folder, columns)
        try:
            return _kept(job, writer, 0, 0)
        finally:
            writer.discard()


def _open(job: Job, folder: str, columns: Columns) -> Writer:
    # An executor may run a task twice at once, so no two attempts share a name.
    return job.format.writer(os.path.join(folder, uuid.uuid4().hex), columns, job.format)


def _kept(job: Job, writer: Writer, rows: int, arrow_bytes: int) -> WrittenShard:
    facts = writer.finish()
    sizes = list(map(os.path.getsize, writer.paths))
    return WrittenShard(list(map(job.store.keep, writer.paths)), sizes, rows, arrow_bytes, facts)


class _Pass:
    """One reading of a part. Its tables are written a group at a time, with a checkpoint after each shard."""

    def __init__(
        self, job: Job, number: int, progress: PartProgress, folder: str, on_rows: Callable[[int], Any]
    ) -> None:
        self._job, self._number, self._progress, self._folder, self._on_rows = job, number, progress, folder, on_rows
        self._limit = job.shard_size and min(job.shard_size, job.format.writer.largest)
        self._group_bytes = min(self._limit // 8, GROUP_BYTES) if self._limit else GROUP_BYTES
        self._writer: Writer | None = None
        self._rows = self._bytes = 0

    def run(self) -> PartProgress:
        """The part's progress: done, or back at its start with wider columns."""
        progress, group, held = self._progress, list[pa.Table](), 0
        nulls_matter, nested = self._job.format.writer.nulls_matter, self._job.rows.plan.op.nested
        rows = self._job.rows
        work = rows.work(self._job.cut, self._number) if progress.left is None else progress.left
        stage = rows.pipeline(progress.problems).open(work)
        try:
            for table, chunk in self._tables(stage):
                if progress.digest:
                    progress.digest.add(table, progress.earlier)
                before = progress.columns
                progress.columns |= Columns.of(table, nulls_matter, nested)
                widened = group and progress.signature is None and progress.columns is not before
                if widened and _json_fields(progress.columns.schema) != _json_fields(before.schema):
                    # The rows in hand must be converted anew, and are still few.
                    return PartProgress(progress.columns, earlier=progress.longest_digest)
                group.append(table)
                if (held := held + table.nbytes) >= self._group_bytes:
                    if self._write(group, held):
                        self._checkpoint(stage.work(chunk.end, None))
                    group, held = [], 0
                self._on_rows(len(table))
            if group:
                self._write(group, held)
            if progress.digest:
                progress.digest.finish(progress.earlier)
            progress.done = True
            self._checkpoint(())
            return progress
        finally:
            if self._writer:
                self._writer.discard()

    def _tables(self, stage: Stage) -> Iterator[tuple[pa.Table, Chunk]]:
        """Tables of a few megabytes. Chunks of rows end where timing has it, so they are regrouped: equal rows must
        give equal files, for the Hub to recognise those it has."""
        job, progress = self._job, self._progress
        op = job.rows.plan.op
        feed = Feed(stage.chunks())
        step = 8
        wanted = min(self._group_bytes // 2, 4 * MIB)
        schema, embeds = None, False
        while ahead := feed.peek():
            found, used = ahead
            chunk = feed.exactly(min(step, max(len(found) - used, 1024)))
            assert chunk
            known, complete = progress.columns.features, op.features is not None
            table = chunk.data.arrow(Types(known if complete else Features({**op.hints, **known}), complete, op.nested))
            if job.embed and not (schema and table.schema.equals(schema, check_metadata=True)):
                schema, embeds = table.schema, require_storage_embed(features_of(table.schema))
            if embeds:
                table = embed_table_storage(table, token_per_repo_id=job.rows.tokens)
            step = max(min(wanted * len(table) // (table.nbytes + 1), 8 * step), 1)
            yield table, chunk

    def _write(self, group: list[pa.Table], size: int) -> bool:
        """Whether a shard's worth has now been dealt with."""
        progress, columns = self._progress, self._progress.columns
        self._bytes += size
        if not progress.fits(columns):
            if self._writer:
                self._writer.discard()
            self._writer = None
            return bool(self._limit and self._bytes >= self._limit)
        if self._writer is None:
            if not columns.features:
                raise ValueError("the rows have no columns, so there is nothing to write")
            self._job.format.writer.check(columns)
            self._writer = _open(self._job, self._folder, columns)
            progress.signature = columns.signature
        before = self._writer.size
        self._writer.write(pa.concat_tables([conform_table(table, columns.schema) for table in group]))
        self._rows += sum(map(len, group))
        after = self._writer.size
        return bool(self._limit and after + (after - before) > self._limit)  # another such group wouldn't fit

    def _checkpoint(self, left: Work) -> None:
        if self._writer:
            self._progress.shards.append(_kept(self._job, self._writer, self._rows, self._bytes))
            self._writer.discard()
        self._writer, self._rows, self._bytes = None, 0, 0
        self._job.store.save(self._number, replace(self._progress, left=left))


def _json_fields(fields: Any) -> list[Any]:
    """The names that lead to Json fields."""
    found: list[Any] = []
    for child in fields:
        kind = child.type
        inner = _json_fields(kind.field(i) for i in range(kind.num_fields))
        if inner or isinstance(kind, pa.JsonType):
            found.append((child.name, inner))
    return found
