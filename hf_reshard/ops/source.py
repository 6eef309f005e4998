"""The start of every chain: files, read under one schema."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from datasets import Features

from hf_reshard.formats.base import Request
from hf_reshard.ops import hive
from hf_reshard.ops.base import Op, Run, spread
from hf_reshard.ops.files import Files
from hf_reshard.ops.probe import PROBE_BYTES, Survey, survey
from hf_reshard.ops.streams.base import Stream
from hf_reshard.ops.streams.scan import Scan
from hf_reshard.ops.tidy import Tidy
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share
from hf_reshard.schema.shape import Nested, merged
from hf_reshard.storage.files import SHIFT


@dataclass(frozen=True, eq=False)
class Source(Op):
    files: Files
    tidy: Tidy
    on_bad_rows: str = "error"
    survey: Survey | None = None  # None under features=
    parts: tuple[Part, ...] = ()

    def scanner(self, run: Run) -> Scan:
        tidy = self.tidy
        request = Request(
            tidy.stored,
            run.tally,
            self.on_bad_rows,
            arrow=run.arrow,
            places=bool(tidy.id_column),
            streams=run.streams,
            prune=tidy.prune,
            sampling=run.sampling,
            values_now=not tidy.idle,
            held=run.held,
            sources=run.fanout,
        )
        return Scan(self.files, tidy, self.parts, request)

    def open(self, run: Run, share: Share) -> Stream:
        return spread(self.scanner(run), run, share)

    def describe(self) -> str:
        """Only the options that decide which rows there are, and where."""
        tidy, options = self.tidy, self.files.options
        settings = {
            "field": options.field,
            "skiprows": options.skiprows,
            "header": None if options.header == "infer" else str(options.header),
            "rename": tidy.rename,
            "id_column": tidy.id_column,
            "drop_null": list(tidy.drop_null),
            "filters": None if tidy.filters is None else str(tidy.filters),
            "columns": tidy.columns and list(tidy.columns),
            "blocks": [[part.seed, str(part.lo), str(part.hi)] for part in self.parts],
        }
        return f"load({', '.join(f'{name}={value!r}' for name, value in settings.items() if value)})"

    @property
    def features(self) -> Features:
        return self.tidy.features

    @cached_property
    def nested(self) -> Nested:
        return self.tidy.nested

    @cached_property
    def reads_json(self) -> bool:
        formats = set(map(self.files.format_of, self.files.files))
        return self.tidy.declared is None and not formats.isdisjoint({"json", "jsonl", None})

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files.files)

    def scan(self, consumers: int) -> str | None:
        quoted = consumers > 1 and not {"csv", "json"}.isdisjoint(map(self.files.format_of, self.files.files))
        return "may scan a CSV or JSON file for quotes up to a cut, unless it is indexed" if quoted else None

    def with_blocks(self, part: Part) -> Op:
        return replace(self, parts=(*self.parts, part))

    def with_columns(self, columns: tuple[str, ...]) -> Source:
        return replace(self, tidy=replace(self.tidy, columns=columns))


def sources(groups: list[Files], tidy: Tidy, on_bad_rows: str, full: bool, partitioned: bool) -> list[Source]:
    """One source for each group of files, all under one schema: the splits of a dataset."""
    everything = tuple(file for files in groups for file in files.files)
    together = groups[0] if len(groups) == 1 else replace(groups[0], files=everything)
    found = None if tidy.declared is not None else survey(together, tidy.nested, full)
    return _sources(groups, [found] * len(groups), tidy, on_bad_rows, partitioned)


def sources_apart(
    groups: list[Files], tidy: Tidy, on_bad_rows: str, full: bool, partitioned: bool, unified: bool
) -> list[Source]:
    """Sources of a blend, each probed on its part of one budget. Unless `unified`, each keeps its own columns."""
    total = sum(files.starts[-1] for files in groups)
    share = 1 if total >> SHIFT <= PROBE_BYTES else 1 / len(groups)
    found = [None if tidy.declared is not None else survey(files, tidy.nested, full, share) for files in groups]
    if not unified:
        return [
            _sources([files], [own], tidy, on_bad_rows, partitioned)[0]
            for files, own in zip(groups, found, strict=True)
        ]
    return _sources(groups, found, tidy, on_bad_rows, partitioned)


def _sources(
    groups: list[Files], surveys: list[Survey | None], tidy: Tidy, on_bad_rows: str, partitioned: bool
) -> list[Source]:
    found = [*filter(None, dict.fromkeys(surveys))]
    partitions = hive.partition_features([f for files in groups for f in files.files]) if partitioned else Features()
    for name in partitions:
        partitions[name] = (tidy.declared or {}).get(name, partitions[name])
    tidy = replace(tidy, shape=merged(one.shape for one in found), partitions=partitions)
    if found and not tidy.shape.fields and not partitions:
        tidy = replace(tidy, columns=None, drop_null=(), filters=None, rename={})  # no rows, so nothing to name
    tidy.check(all(one.complete for one in found))
    if partitions and tidy.filters is not None:
        schema = tidy.stored.arrow
        groups = [replace(g, files=tuple(hive.pruned(g.files, partitions, tidy.filters, schema))) for g in groups]
    return [Source(files, tidy, on_bad_rows, own) for files, own in zip(groups, surveys, strict=True)]
