"""From groups of files to their `Source`s: probing them, and checking the options against what was found."""

from collections.abc import Mapping
from dataclasses import replace

from datasets import Features

from hf_reshard.chain.sources import Source
from hf_reshard.errors import DataError, naming_source
from hf_reshard.schema.shape import merged
from hf_reshard.source import hive
from hf_reshard.source.files import Files
from hf_reshard.source.probe import PROBE_BYTES, survey
from hf_reshard.source.row_options import RowOptions
from hf_reshard.source.survey import Survey
from hf_reshard.storage.files import SHIFT


def sources(
    groups: list[Files], row_options: RowOptions, on_bad_rows: str, full: bool, partitioned: bool
) -> list[Source]:
    """One source for each group of files, all under one schema: the splits of a dataset."""
    everything = tuple(file for files in groups for file in files.files)
    together = groups[0] if len(groups) == 1 else replace(groups[0], files=everything)
    found = None if row_options.declared is not None else survey(together, row_options.nested, full)
    return _sources(groups, [found] * len(groups), row_options, on_bad_rows, partitioned)


def sources_apart(
    named: Mapping[str, Files], row_options: RowOptions, on_bad_rows: str, full: bool, partitioned: bool, unified: bool
) -> list[Source]:
    """Sources of a blend, each probed on its part of one budget. Unless `unified`, each keeps its own columns."""
    groups, found = list(named.values()), list[Survey | None]()
    share = 1 if sum(files.starts[-1] for files in groups) >> SHIFT <= PROBE_BYTES else 1 / len(groups)
    for name, files in named.items():
        with naming_source(name, DataError):
            found.append(None if row_options.declared is not None else survey(files, row_options.nested, full, share))
    if not unified:
        return [
            _sources([files], [own], row_options, on_bad_rows, partitioned)[0]
            for files, own in zip(groups, found, strict=True)
        ]
    return _sources(groups, found, row_options, on_bad_rows, partitioned)


def _sources(
    groups: list[Files], surveys: list[Survey | None], row_options: RowOptions, on_bad_rows: str, partitioned: bool
) -> list[Source]:
    found = [*filter(None, dict.fromkeys(surveys))]
    partitions = hive.partition_features([f for files in groups for f in files.files]) if partitioned else Features()
    for name in partitions:
        partitions[name] = (row_options.declared or {}).get(name, partitions[name])
    row_options = replace(row_options, shape=merged(one.shape for one in found), partitions=partitions)
    if found and not row_options.shape.fields and not partitions:  # no rows, so no column that an option could name
        row_options = replace(row_options, columns=None, drop_null=(), filters=None, rename={})
    row_options.check(all(one.complete for one in found))
    if partitions and row_options.filters is not None:
        schema = row_options.stored.arrow
        groups = [
            replace(g, files=tuple(hive.pruned(g.files, partitions, row_options.filters, schema))) for g in groups
        ]
    for one in found:
        one.warn(row_options.rename)
    groups = [replace(g, loose=own.loose) if own and own.loose else g for g, own in zip(groups, surveys, strict=True)]
    return [Source(files, row_options, on_bad_rows, own) for files, own in zip(groups, surveys, strict=True)]
