"""Some rows to look at: in a notebook, as a web page, or on a terminal."""

import textwrap
from dataclasses import dataclass
from itertools import islice

from datasets import Features

from hf_reshard.chain.op import Op, trunk
from hf_reshard.chain.selections import takes_at_most
from hf_reshard.errors import printable
from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reports.cells import as_html, as_text
from hf_reshard.reports.layout import clipped, html_text, markup_table, text_table
from hf_reshard.rows import Types
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.schema.conform import Row

SHOWN_ROWS = 100
_MOST_COLUMNS = 50  # in a notebook
_NARROWEST_CUT_COLUMN, _MOST_LINES = 40, 6  # on a terminal


def stored_rows(plan: ReadPlan, epoch: int, limit: int | None = None) -> list[Row]:
    """With media as it is stored, whatever the dataset's format."""
    return list(islice(ConsumerPass(plan, epoch, (0, 1)).rows(RowFormatter(Types(Features(), False))), limit))


def is_sample(op: Op) -> bool:
    return any(step.name == "sample" for step in trunk(op)) and not op.endless


def is_asked_to_show(op: Op) -> bool:
    """Whether displaying it should read rows: it is a sample, or the user has asked for a few with take()."""
    return is_sample(op) or takes_at_most(op, SHOWN_ROWS)


@dataclass(frozen=True)
class Preview:
    rows: list[Row]
    features: Features

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows or [self.features] for name in row))

    def html(self, most_columns: int | None = _MOST_COLUMNS) -> str:
        names = self._names[:most_columns]
        cells = [[as_html(row.get(name), self.features.get(name)) for name in names] for row in self.rows]
        hidden = len(self._names) - len(names)
        more = f"<p>{hidden:,} more columns aren't shown.</p>" if hidden else ""
        return markup_table(names, cells) + more

    def page(self, title: str) -> str:
        policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
        style = "body{font:14px sans-serif}table{border-collapse:collapse}td,th{border-top:1px solid #ccc;padding:6px}"
        head = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'
        title = html_text(title)
        return f"<!doctype html>{head}<title>{title}</title><style>{style}</style><p>{title}</p>{self.html(None)}\n"

    def text(self, width: int) -> str:
        """A table if every cell can then be read, and else a block for each row."""
        names = self._names
        texts = [[as_text(row.get(name), self.features.get(name))[:2000] for name in names] for row in self.rows]
        cells = [list(map(printable, line)) for line in (names, *texts)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        limits = range(width, _NARROWEST_CUT_COLUMN - 1, -1)
        limit = next((most for most in limits if sum(min(own, most) + 2 for own in widths) <= width + 2), None)
        if limit is None or max(widths, default=0) > 2 * limit:
            return "\n".join(_block(number, names, line, width) for number, line in enumerate(texts))
        header, *lines = [[clipped(cell, limit) for cell in line] for line in cells]
        return text_table(header, lines)


def _block(number: int, names: list[str], texts: list[str], width: int) -> str:
    labels = [clipped(printable(name), width // 3) for name in names]
    indent = max(map(len, labels)) + 2
    lines = [f"-- row {number} ".ljust(width, "-")]
    room = max(width - indent, 10)
    for label, text in zip(labels, texts, strict=True):
        own = [part for line in text.split("\n") for part in textwrap.wrap(printable(line), room)] or [""]
        if len(own) > _MOST_LINES:
            own[_MOST_LINES - 1 :] = [own[_MOST_LINES - 1][: room - 4] + " ..."]
        lines += [(label * (not n)).ljust(indent) + part for n, part in enumerate(own)]
    return "\n".join(lines)
