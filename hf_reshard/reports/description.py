"""describe(): each column, as a sample shows it."""

from dataclasses import asdict, dataclass
from typing import Any

from datasets import Features

from hf_reshard.reports.column_stats import ColumnStats
from hf_reshard.reports.layout import clipped, html_text, markup_table, text_table
from hf_reshard.schema.conform import Row

_HEADER = ("column", "type", "null", "duplicate", "of", "min / median / max", "histogram", "commonest")
_BARS = " ▁▂▃▄▅▆▇█"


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
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}" if isinstance(value, float) else value[:10]


def _commonest(one: ColumnStats, length: int) -> list[str]:
    return [f"{clipped(value, length) or repr('')} {share:.0%}" for value, share in one.commonest if share >= 0.01]


def _picture(counts: list[int]) -> str:
    heights = (max(28 * count / max(counts), bool(count)) for count in counts)
    bars = (f'<rect x="{8 * n}" y="{28 - h:.1f}" width="7" height="{h:.1f}"/>' for n, h in enumerate(heights))
    return f'<svg width="96" height="28" fill="#2a78d6">{"".join(bars)}</svg>'
