"""Writing WebDataset tars. Readers decode a member by its ending, so a column gets one that says what it holds."""

import io
import tarfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Value
from isal import isal_zlib

from hf_reshard.errors import DataError
from hf_reshard.export.columns import Columns
from hf_reshard.export.writers import OutputFormat, Writer, slices
from hf_reshard.formats.tar.headers import BLOCK
from hf_reshard.formats.tar.members import kind_of
from hf_reshard.formats.tar.reader import KEY, URL
from hf_reshard.schema import jsontext
from hf_reshard.schema.convert import to_rows
from hf_reshard.schema.unify import Feature, is_list, type_of

Encode = Callable[[Any], bytes]
# One ending for a whole column, or stock would drop the rest. Decoders go by the bytes, whatever their format.
_MEDIA_ENDINGS = {"Image": "jpg", "Audio": "wav", "Video": "mp4", "Mesh": "glb"}
_TEXT_ENDINGS, _NUMBER_ENDINGS = ("txt", "text", "transcript"), ("cls", "cls2", "index", "inx", "id")


class WebDatasetWriter(Writer):
    """A sample's key is its `__key__`, or else its number in the shard."""

    name, nulls_matter = "webdataset", True
    compressions = ("gzip",)

    def __init__(self, stem: str, columns: Columns, format: OutputFormat) -> None:
        super().__init__(stem, columns, format)
        # As one gzip member: `tarfile`, and so stock and `webdataset`, silently stop at the end of the first.
        self._compressor = isal_zlib.compressobj(wbits=31) if format.compression else None
        self._members, self._rows, self._last_key = _members(columns), 0, ""

    @classmethod
    def endings(cls, format: OutputFormat) -> list[str]:
        return [".tar.gz" if format.compression else ".tar"]

    @classmethod
    def check(cls, columns: Columns) -> None:
        names = [member for member, _ in _members(columns).values()]
        for name in names:
            if "/" in name or names.count(name) > 1:
                raise ValueError(f"a WebDataset can't have a member that ends in {name!r}; rename that column")

    def write(self, table: pa.Table) -> None:
        for part in slices(table):
            self._put(self._samples(part))

    def finish(self) -> None:
        self._put(bytes(2 * BLOCK))
        if self._compressor:
            self.file.write(self._compressor.flush())
        super().finish()

    def _put(self, data: bytes) -> None:
        self.file.write(self._compressor.compress(data) if self._compressor else data)

    def _samples(self, table: pa.Table) -> bytes:
        parts = list[bytes]()
        for row in to_rows(table):
            key, before = self._key(row.get(KEY)), len(parts)
            for column, (field, encode) in self._members.items():
                if row[column] is not None or (encode is jsontext.dumps and field != column):
                    member, data = tarfile.TarInfo(f"{key}.{field}"), encode(row[column])
                    member.size = len(data)
                    parts += [member.tobuf(tarfile.PAX_FORMAT), data, bytes(-len(data) % BLOCK)]
            if len(parts) == before:
                raise DataError(f"the sample {key!r} has only nulls, so a WebDataset would lose it; filter it out")
        return b"".join(parts)

    def _key(self, given: Any) -> str:
        key = f"{self._rows:09}" if given is None else str(given)
        self._rows += 1
        last = key.rpartition("/")[2]
        if last.startswith("__") or "." in last or not last:
            raise DataError(f"{KEY} is {key!r}, but a key's last part can't be empty, hold a dot or begin with __")
        # Neighbours with one key would be read as one sample.
        self._last_key = f"{key}-{self._rows}" if key == self._last_key else key
        return self._last_key


def _members(columns: Columns) -> dict[str, tuple[str, Encode]]:
    """For each column: how its members' names end, and how their bytes are made."""
    features = {name: feature for name, feature in columns.features.items() if name not in (KEY, URL)}
    return {name: _member(name, one, columns.solid is None or name in columns.solid) for name, one in features.items()}


def _member(name: str, feature: Feature, has_no_null: bool) -> tuple[str, Encode]:
    ending = name.lower().rpartition(".")[2]
    kind = type_of(feature)
    known = kind_of(name)
    if media := _MEDIA_ENDINGS.get(type(feature).__name__):
        return name if type(known.media) is type(feature) else f"{name}.{media}", _media_bytes
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return f"{name}.bin" if any(known) else name, bytes
    is_text = isinstance(feature, Value) and feature.dtype.endswith("string")
    is_number = isinstance(feature, Value | ClassLabel) and pa.types.is_integer(kind)
    if (is_text and ending in _TEXT_ENDINGS) or (is_number and ending in _NUMBER_ENDINGS):
        return name, _text
    if ending == "npy" and is_list(kind):
        while is_list(kind):
            kind = kind.value_type
        return name, lambda value: _array(np.array(value, kind.to_pandas_dtype()))
    if has_no_null and (is_text or is_number):
        return f"{name}.{'txt' if is_text else 'cls'}", _text
    return name if ending in ("json", "jsn") else f"{name}.json", jsontext.dumps


def _text(value: Any) -> bytes:
    return str(value).encode()


def _array(value: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return file.getvalue()


def _media_bytes(value: dict[str, Any]) -> bytes:
    if value["bytes"] is None:
        raise DataError(f"the file {value['path']!r} couldn't be read in, so a WebDataset can't hold it")
    return value["bytes"]
