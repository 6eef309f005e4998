"""Building an ordinary cached `Dataset` from operations."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from datasets import Features
from datasets.fingerprint import Hasher

from hf_reshard.chain.op import Op
from hf_reshard.hf.options import LOCAL_OPTIONS, Options
from hf_reshard.schema.arrays import Misfit, conform_table, widened
from hf_reshard.schema.shape import merged
from hf_reshard.schema.unify import unify
from hf_reshard.seeds import derive
from hf_reshard.source.files import Files
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.shares import Share, share


class Wider(Exception):
    """A value that even a full scan can't foresee (Parquet without statistics) needs wider features: start again."""


def digest(groups: Mapping[str, Files], options: Options) -> str:
    """Names the cache folder: it changes with the files' versions and with the options."""
    files = [(name, [(f.location, f.size, f.version) for f in group.files]) for name, group in groups.items()]
    settings = {name: value for name, value in sorted(options.given.items()) if name not in LOCAL_OPTIONS}
    return f"{derive(files, Hasher.hash((settings, repr(options.format), options.row_options.declared))):016x}"


def common_features(ops: Mapping[str, Op]) -> Features:
    every = [op.hints for op in ops.values()]
    return every[0] if all(f == every[0] for f in every) else unify(merged(op.shape for op in ops.values()))


def parts(op: Op, num_proc: int) -> list[Share]:
    """One share a process, where shares end to end are the same rows in the same order."""
    count = num_proc if op.ordered and not any(step.joins_rows for step in op.walk()) else 1
    return [share((index, count)) for index in range(count)]


def tables(op: Op, shares: list[Share], features: Features) -> Iterator[pa.Table]:
    """The rows of `shares` under `features`. Raises `Wider` at the first that doesn't fit."""
    context, types, schema = (
        ReadContext(arrow=True, checks_values=True),
        op.types._replace(complete=True),
        features.arrow_schema,
    )
    for part in shares:
        for chunk in op.pipeline(context).open(op.work(context, part)).chunks():
            table = chunk.data.arrow(types)
            try:
                if not set(table.column_names) <= set(features):
                    raise Misfit
                yield conform_table(table, schema)
            except Misfit:
                raise Wider(widened(features, table, op.nested)) from None
    context.problems.report()
