"""`.json` documents: one array, an array under `field=`, or objects that span lines."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hf_reshard.errors import DataError, UnsupportedError
from hf_reshard.formats.base import Request
from hf_reshard.formats.content import Content
from hf_reshard.formats.encoding import Encoding
from hf_reshard.formats.framed_text import OpenedText
from hf_reshard.formats.framing import Offsets
from hf_reshard.formats.json.framing import JsonScanner, JsonValues
from hf_reshard.formats.json.rows import as_object, block_bytes, parse_objects, parse_values
from hf_reshard.formats.json.shapes import note_single_object, observe_objects
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.records import RecordRun
from hf_reshard.formats.textual import TextualReader
from hf_reshard.rows import DictRows
from hf_reshard.schema import jsontext
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import SHIFT


class JsonReader(TextualReader):
    """A JSON document: an array, an array under `field`, or objects one after another."""

    def __init__(self, text: OpenedText) -> None:
        content, encoding, options, start, _ = text
        head = content.head(512)
        if head[start:].isspace():
            head = content.head(MIB)
        body = head[start:].lstrip()
        self._array = options.field is not None or body.startswith(b"[")
        if (field := options.field) is not None:
            start = content.index.once(content.file, f"field-{field}", lambda: _find_array(content, encoding, field))
        elif self._array:
            start = len(head) - len(body) + 1
        super().__init__(text, start, "json")

    def framing(self) -> JsonValues:
        return JsonValues(self._array, alone=self.options.field is None)

    @cached_property
    def _holds_bare_values(self) -> bool:
        """Whether it is an array of strings, numbers or arrays, by its first item that isn't null."""

        def look() -> bool:
            texts = (text.strip() for run in self.runs(0, self.file.size << SHIFT) for text in self._texts(run))
            return not next((text for text in texts if text not in (b"", b"null")), b"{").startswith(b"{")

        if not self._array or (self.content.direct and self.content.held[self.start :].lstrip().startswith(b"{")):
            return False
        return self.index.once(self.file, f"bare-values-{self.start}", look)

    def _stops(self, run: RecordRun) -> Offsets:
        """Where each record's JSON ends: in an array, before its comma or the closing bracket."""
        return run.ends - 1 if self._array else run.ends

    def _is_after_array(self, run: RecordRun) -> bool:
        return self._array and run.unended and bool(run.data.strip())

    def _texts(self, run: RecordRun) -> list[bytes]:
        data = run.data
        spans = zip(run.starts.tolist(), self._stops(run).tolist(), strict=True)
        return [data[start:stop] for start, stop in spans]

    def blank(self, run: RecordRun) -> Offsets:
        texts = [] if self._is_after_array(run) else self._texts(run)
        return np.flatnonzero([not text or text.isspace() for text in texts])

    def block_bytes(self, request: Request) -> int:
        return block_bytes(request)

    def parse(self, run: RecordRun, request: Request) -> Parsed:
        if self._is_after_array(run):
            return Parsed(DictRows([]), [], [(0, "not valid JSON (text follows the array)")])
        if self._holds_bare_values:
            records, texts = self.rows_in(run).tolist(), self._texts(run)
            return parse_values([texts[record] for record in records], records, request, self.encoding)
        return parse_objects(run, self._stops(run), self.blank(run), request, self.encoding)

    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        batches = (self._texts(run) for run in found if not self._is_after_array(run))
        if self._holds_bare_values:
            batches = ([as_object(text) for text in texts if text.strip()] for texts in batches)
        only = observe_objects(batches, shape, self.encoding, nested).only_text
        if only and not self._array and 2 * len(only) > self.file.size:
            note_single_object(only, shape)


def _find_array(content: Content, encoding: Encoding, field: str) -> int:
    """The offset just inside the array that a top-level key holds, in one streaming pass."""
    scanner, name = JsonScanner(), content.file.name
    keys: list[str] = []
    recent, key_start, found = b"", 0, False
    for segment in content.segments(0, content.file.size << SHIFT, MIB, 256 * KIB):
        base = segment.offset or 0
        data = bytes(segment.data)
        recent = recent[-64 * KIB :] + data
        origin = base + len(segment.data) - len(recent)
        offsets, marks, depths = scanner.scan(data)
        top = (depths <= 1) | ((depths == 2) & ((marks | 32) == ord("{")))
        for offset, mark, depth in zip((offsets[top] + base).tolist(), marks[top], depths[top], strict=True):
            if found and mark == ord("["):
                return offset + 1
            if found:
                raise UnsupportedError(f"{name}: field={field!r} holds no array of rows")
            if mark == ord(":") and depth == 1:
                try:
                    keys.append(jsontext.loads(encoding.utf8(recent[max(key_start - origin, 0) : offset - origin])))
                except ValueError:
                    raise DataError(f"{name}, byte {key_start}: not valid JSON (expected a key)") from None
                found = keys[-1] == field
                del keys[20:]
            key_start = offset + 1
    raise DataError(f"{name}: no top-level field {field!r}; " + (f"it has {keys}" if keys else "it has no keys"))
