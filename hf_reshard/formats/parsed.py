"""What parsing some records gives, and the slow way to make rows fit a schema."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_reshard.rows import DictRows, Rows
from hf_reshard.schema.conform import Row, Schema


class Parsed(NamedTuple):
    """The rows of a run of records, and what was wrong with the others."""

    data: Rows
    kept: Any = None  # the record that each row came from; None if every record gave a row
    bad: Sequence[tuple[int, str]] = ()  # (record, cause)
    drift: Sequence[str] = ()


def conformed(found: list[Row], schema: Schema, records: Any = None, bad: Sequence[tuple[int, str]] = ()) -> Parsed:
    """The slow path: rows conformed one by one. A misfit is a bad row under features=, and drift otherwise.

    `records` and `bad` are as `kept` and `bad` in `Parsed`.
    """
    rows, kept, bad, drift = [], [], list(bad), dict[str, None]()
    for record, row in zip(range(len(found)) if records is None else records, found, strict=True):
        misfits: list[str] = []
        row = schema.conform(row, misfits)
        if misfits and schema.declared:
            bad.append((record, schema.misfit_cause(misfits[0])))
            continue
        drift.update(dict.fromkeys(misfits))
        rows.append(row)
        kept.append(record)
    return Parsed(DictRows(rows), kept, sorted(bad), list(drift))
