"""Tables and bars. What enters them is escaped, since names and values come from users' data."""

from collections.abc import Sequence
from html import escape

from hf_reshard.errors import printable

Cells = Sequence[Sequence[str]]


def text_table(header: Sequence[str], rows: Cells) -> str:
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def html_table(header: Sequence[str], rows: Cells) -> str:
    return markup_table(header, [list(map(html_text, row)) for row in rows])


def markup_table(header: Sequence[str], rows: Cells) -> str:
    """Its cells, but not its `header`, are HTML already. The classes keep a notebook from typesetting `$…$`."""

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (f'<{tag} style="text-align:left;vertical-align:top">{cell}</{tag}>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    lines = line("th", list(map(html_text, header))) + "".join(line("td", row) for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{lines}</table>'


def html_text(text: str) -> str:
    return escape(printable(text))


def html_bars(bars: Sequence[tuple[str, float, float, str]]) -> str:
    """One line for each (label, start, width, caption), where start and width are fractions of the track."""
    lines = (
        f'<g transform="translate(0,{18 * number})"><text y="12">{html_text(label)}</text>'
        f'<rect x="130" width="360" height="14" fill="#8883"/>'
        f'<rect x="{130 + 360 * start:.1f}" width="{max(360 * width, 1):.1f}" height="14" fill="#2a78d6"/>'
        f'<text x="498" y="12">{html_text(caption)}</text></g>'
        for number, (label, start, width, caption) in enumerate(bars)
    )
    return f'<svg width="720" height="{18 * len(bars)}" font-size="12" fill="currentColor">{"".join(lines)}</svg>'
