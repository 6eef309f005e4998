"""What can be said of one column from some of its values."""

import datetime
import decimal
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from datasets import ClassLabel

from hf_reshard.reports.cells import as_text, is_media
from hf_reshard.reports.layout import clipped
from hf_reshard.schema.unify import Feature, describe

_QUANTILES = {"min": 0, "25%": 0.25, "50%": 0.5, "75%": 0.75, "99%": 0.99, "max": 1}
_BINS, _COMMONEST, _LONGEST_VALUE = 12, 5, 200


@dataclass(frozen=True)
class ColumnStats:
    type: str
    null_share: float
    measure: str | None  # what the quantiles and the histogram are of: "value", "characters", "items" or "bytes"
    quantiles: dict[str, Any]
    histogram: list[int]  # in equal steps from the least to the greatest
    commonest: list[tuple[str, float]]  # values that come more than once, each with its share of all rows
    duplicate_share: float  # of the values that aren't null: those that an earlier row has too

    @staticmethod
    def of(values: list[Any], feature: Feature) -> "ColumnStats":
        present = [value for value in values if value is not None]
        keys = [xxhash.xxh3_128_digest(repr(value).encode(errors="backslashreplace")) for value in present]
        counts, examples = Counter(keys), dict(zip(keys, present, strict=True))
        measure, numbers = (None, []) if isinstance(feature, ClassLabel) else _measured(present)
        return ColumnStats(
            type=describe(feature) if feature is not None else "unknown",
            null_share=1 - len(present) / len(values) if values else 0.0,
            measure=measure,
            quantiles={
                name: _shown(numbers[round(at * (len(numbers) - 1))]) for name, at in _QUANTILES.items() if numbers
            },
            histogram=_histogram(numbers),
            commonest=[
                (clipped(as_text(examples[key], feature), _LONGEST_VALUE), count / len(values))
                for key, count in counts.most_common(_COMMONEST)
                if count > 1
            ],
            duplicate_share=1 - len(counts) / len(present) if present else 0.0,
        )


def _measured(values: list[Any]) -> tuple[str | None, list[Any]]:
    """The measure that most values have, and theirs in order."""
    found: dict[tuple[str, Any], list[Any]] = {}
    for value in values:
        value = value["bytes"] if is_media(value) else value
        if isinstance(value, str | bytes | list):
            found.setdefault(({str: "characters", bytes: "bytes"}.get(type(value), "items"), None), []).append(
                len(value)
            )
        elif isinstance(value, datetime.date):  # only those of one kind compare
            found.setdefault(("value", (type(value), not getattr(value, "tzinfo", None))), []).append(value)
        elif type(value) in (int, float, decimal.Decimal) and -1e300 < value < 1e300:
            found.setdefault(("value", None), []).append(value)
    if not found:
        return None, []
    key = max(found, key=lambda one: len(found[one]))
    return key[0], sorted(found[key])


def _shown(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime.date) else value if isinstance(value, int) else float(value)


def _histogram(values: list[Any]) -> list[int]:
    if not values or values[0] == values[-1]:
        return [len(values)] * bool(values)
    least, greatest = values[0], values[-1]
    if not isinstance(least, datetime.date) and not all(isinstance(value, int) for value in values):
        least, greatest, values = float(least), float(greatest), list(map(float, values))
    # A few whole numbers get a bin each, or the picture would have gaps.
    bins = min(_BINS, greatest - least + 1) if isinstance(least, int) else _BINS
    places = [min(math.floor((value - least) / (greatest - least or 1) * bins), bins - 1) for value in values]
    return np.bincount(places, minlength=bins).tolist()
