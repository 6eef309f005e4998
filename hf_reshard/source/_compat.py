"""What we use of pyarrow that it doesn't document."""

from typing import Any

import pyarrow as pa


def value_sets(expression: Any) -> list[list[Any]]:
    """The values of each `isin` in an expression, whose text leaves most of a long list out.

    An expression pickles as an Arrow file with a column for each literal and for each call's options.
    """
    _, (data,) = expression.__reduce__()
    found = (column[0] for column in pa.ipc.open_file(data).read_all().columns if pa.types.is_struct(column.type))
    return [options["value_set"].as_py() for options in found if "value_set" in options.type.names]
