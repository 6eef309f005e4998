"""One CSV record at a time, in Python: for a file's first rows, and for the few that pyarrow refuses."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hf_reshard.formats.base import FormatOptions
from hf_reshard.formats.csv.framing import EscapedLines, QuotedLines


class Record(NamedTuple):
    cells: list[str]
    text: str  # without its comment and its line end
    stray_quote: bool = False  # whether text follows a closing quote


@dataclass(frozen=True)
class Syntax:
    """The characters that mean something in a file. Those that it lacks are empty."""

    sep: str
    quote: str = '"'
    escape: str = ""
    comment: str = ""
    spaced: bool = False  # whether a space follows each separator

    @staticmethod
    def of(sep: str, options: FormatOptions, spaced: bool = False) -> "Syntax":
        return Syntax(sep, options.quotechar or "", options.escapechar or "", options.comment or "", spaced)

    @property
    def hides_quotes(self) -> bool:
        """Whether a quote may be escaped, or lie in a comment."""
        return bool(self.escape or self.comment)

    def framing(self) -> QuotedLines:
        sep, quote, escape, comment = (text.encode() for text in (self.sep, self.quote, self.escape, self.comment))
        return EscapedLines(sep, quote, escape, comment) if self.hides_quotes else QuotedLines(sep, quote)

    def unspaced(self, data: bytes) -> bytes:
        """Records without the space after each separator. Those inside quotes stay."""
        sep, quote = self.sep.encode(), self.quote.encode()
        if not quote or quote not in data:
            return data.replace(sep + b" ", sep)
        quoted = b"%b[^%b]*(?:%b[^%b]*)*%b" % tuple(map(re.escape, (quote, quote, 2 * quote, quote, quote)))
        return re.sub(b"(?m)^(%b)|(%b) ?(%b)?" % (quoted, re.escape(sep), quoted), rb"\1\2\3", data)

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        """A quoted part if there is one, and then a bare part."""
        q, s, e, c = map(re.escape, (self.quote, self.sep, self.escape, self.comment))
        escaped = f"|{e}.?" if e else ""
        quoted = f"(?:{q}((?:[^{q}{e}]++|{q}{q}{escaped})*+){q}?)?" if q else "()??"
        return re.compile(f"{quoted}((?:[^{s}{e}{c}]++{escaped})*+)", re.DOTALL)

    def split(self, text: str) -> Record:
        """As Python's `csv` reads it. That module has a limit on the length of cells, for all its users."""
        text = self.unspaced(text.encode()).decode() if self.spaced else text
        text, cells, at, stray = text.rstrip("\r\n"), list[str](), 0, False
        if not text or text[0] == self.comment:
            return Record([], "")
        while found := self._cell.match(text, at):
            quoted, bare = found.groups()
            stray = stray or (quoted is not None and bool(bare.strip(" ")))
            cells.append(self._unescaped(quoted or "", self.quote) + self._unescaped(bare, ""))
            at = found.end() + 1
            if text[at - 1 : at] != self.sep:
                break
        return Record(cells, text[: at - 1], stray)

    def _unescaped(self, text: str, quote: str) -> str:
        if not self.escape:
            return text.replace(2 * quote, quote)
        pattern = f"{re.escape(self.escape)}(.)"
        if quote:
            pattern += f"|{re.escape(quote)}({re.escape(quote)})"
        return re.sub(pattern, lambda found: found[found.lastindex or 0], text, flags=re.DOTALL)
