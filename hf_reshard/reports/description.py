"""describe(): each column, as a sample shows it."""

import datetime
import decimal
import math
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xxhash
from datasets import ClassLabel, Features

from hf_reshard.reports.cells import as_text, is_media
from hf_reshard.reports.layout import clipped, html_text, markup_table, text_table
from hf_reshard.schema.conform import Row
from hf_reshard.schema.unify import Feature, describe

_QUANTILES = {"min": 0, "25%": 0.25, "50%": 0.5, "75%": 0.75, "99%": 0.99, "max": 1}
_BINS, _COMMONEST, _LONGEST_VALUE = 12, 5, 200

_HEADER = ("column", "type", "null", "duplicate", "of", "min / median / max", "histogram", "commonest")
_BARS = " ▁▂▃▄▅▆▇█"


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
        counts = Counter(keys)
        examples = dict(zip(keys, present, strict=True))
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
            measure = {str: "characters", bytes: "bytes"}.get(type(value), "items")
            found.setdefault((measure, None), []).append(len(value))
        elif isinstance(value, datetime.date):  # only those of one kind compare
            found.setdefault(("value", (type(value), not getattr(value, "tzinfo", None))), []).append(value)
        elif type(value) in (int, float, decimal.Decimal) and -1e300 < value < 1e300:
            found.setdefault(("value", None), []).append(value)
    if not found:
        return None, []
    key = max(found, key=lambda one: len(found[one]))
    return key[0], sorted(found[key])


def _shown(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if isinstance(value, int) else float(value)


def _histogram(values: list[Any]) -> list[int]:
    if not values:
        return []
    if values[0] == values[-1]:
        return [len(values)]
    least, greatest = values[0], values[-1]
    if not isinstance(least, datetime.date) and not all(isinstance(value, int) for value in values):
        least = float(least)
        greatest = float(greatest)
        values = list(map(float, values))
    # A few whole numbers get a bin each, or the picture would have gaps.
    bins = min(_BINS, greatest - least + 1) if isinstance(least, int) else _BINS
    places = [min(math.floor((value - least) / (greatest - least or 1) * bins), bins - 1) for value in values]
    return np.bincount(places, minlength=bins).tolist()


@dataclass(frozen=True, repr=False)
class Description:
    """What `describe()` returns. It prints as a table, also in a notebook."""

    rows: int
    is_estimate: bool  # False if the sample held every row
    columns: dict[str, ColumnStats]

    @staticmethod
    def of(rows: list[Row], features: Features, is_estimate: bool) -> "Description":
        names = dict.fromkeys(name for row in rows or [features] for name in row)
        found = {name: ColumnStats.of([row.get(name) for row in rows], features.get(name)) for name in names}
        return Description(len(rows), is_estimate, found)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _title(self) -> str:
        if not self.is_estimate:
            return f"From all {self.rows:,} rows, so these are no estimates."
        return f"These are estimates, from a sample of {self.rows:,} rows. A sample misses rare duplicates."

    def text(self, most_columns: int | None = None) -> str:
        def line(name: str, one: ColumnStats) -> list[str]:
            top = max(one.histogram, default=1)
            bars = "".join(_BARS[-(-8 * count // top)] for count in one.histogram)
            return [
                *(clipped(cell, 36) for cell in _facts(name, one)),
                bars,
                clipped(", ".join(_commonest(one, 12)), 44),
            ]

        shown = list(self.columns.items())[:most_columns]
        hidden = len(self.columns) - len(shown)
        more = f"\n... and {hidden:,} more columns" if hidden else ""
        return f"{self._title()}\n{text_table(_HEADER, [line(*column) for column in shown])}{more}"

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        def line(name: str, one: ColumnStats) -> list[str]:
            facts = (html_text(clipped(cell, 80)) for cell in _facts(name, one))
            return [*facts, _picture(one.histogram), "<br>".join(map(html_text, _commonest(one, 40)))]

        return f"<p>{self._title()}</p>{markup_table(_HEADER, [line(*column) for column in self.columns.items()])}"


def _facts(name: str, one: ColumnStats) -> list[str]:
    spread = " / ".join(_number(one.quantiles[at]) for at in ("min", "50%", "max") if one.quantiles)
    return [name, one.type, f"{one.null_share:.1%}", f"{one.duplicate_share:.1%}", one.measure or "", spread]


def _number(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else value[:10]


def _commonest(one: ColumnStats, length: int) -> list[str]:
    return [f"{clipped(value, length) or repr('')} {share:.0%}" for value, share in one.commonest if share >= 0.01]


def _picture(counts: list[int]) -> str:
    heights = (max(28 * count / max(counts), bool(count)) for count in counts)
    bars = (f'<rect x="{8 * n}" y="{28 - h:.1f}" width="7" height="{h:.1f}"/>' for n, h in enumerate(heights))
    return f'<svg width="96" height="28" fill="#2a78d6">{"".join(bars)}</svg>'
