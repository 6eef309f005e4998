"""Where each row of a text or tar file starts. One scan finds that, and the index keeps it in pages."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hf_reshard.formats.base import FormatOptions
from hf_reshard.formats.table import revision_of
from hf_reshard.storage.files import SHIFT

_PAGE_ROWS = 2**20


def place_type(size: int, is_plain: bool) -> np.dtype:
    """A position as its byte, and in a compressed file as a fraction of that byte too."""
    byte = "byte", "<u4" if size < 2**32 else "<u8"
    return np.dtype([byte] if is_plain else [byte, ("fraction", "<u4")])


def places(reader: Any, options: FormatOptions) -> Iterator[np.ndarray]:
    """Those of a reader that isn't columnar, a page at a time. The last page is the first that isn't full."""
    file, index, given = reader.file, reader.index, 0
    kind = f"places-{options}{revision_of(file, options)}"
    dtype = place_type(file.size, reader.unit(0) is None)
    with index.lock(file, kind):
        while (data := index.get_bytes(file, f"{kind}-{given}")) is not None:
            page = np.frombuffer(data, dtype)
            yield page
            if len(page) < _PAGE_ROWS:
                return
            given += 1
        for number, page in enumerate(_scanned(reader, dtype)):
            if number >= given:
                index.put_bytes(file, f"{kind}-{number}", page.tobytes())
                yield page


def _scanned(reader: Any, dtype: np.dtype) -> Iterator[np.ndarray]:
    parts, count = [np.empty(0, dtype)], 0
    for first, offsets in reader.positions():
        beyond = offsets + np.uint64(first % 2**SHIFT)
        part = np.empty(len(offsets), dtype)
        part["byte"] = (beyond >> np.uint64(SHIFT)) + np.uint64(first >> SHIFT)
        if "fraction" in (dtype.names or ()):
            part["fraction"] = beyond % np.uint64(2**SHIFT)
        parts.append(part)
        count += len(part)
        while count >= _PAGE_ROWS:
            page, rest = np.split(np.concatenate(parts), [_PAGE_ROWS])
            parts, count = [rest], len(rest)
            yield page
    yield np.concatenate(parts)
