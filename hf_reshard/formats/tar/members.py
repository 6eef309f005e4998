"""What a WebDataset member's ending says: how it is decoded, and which feature it has. Both are stock's."""

from codecs import BOM_UTF8
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import datasets
import numpy as np
import pyarrow as pa
from datasets.packaged_modules.webdataset.webdataset import WebDataset

from hf_reshard.clock import timed
from hf_reshard.schema import jsontext
from hf_reshard.schema.arrays import shape_of_table
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import Feature
from hf_reshard.storage.codecs import CODEC_SUFFIXES, decoder

_MEDIA = ("Mesh", "Video", "Audio", "Image")  # of an ending that several have, the first holds
# A `.pth` member is a pickle, so it stays bytes.
_DECODERS = {ending: one for ending, one in WebDataset.DECODERS.items() if ending != "pth"}
_DECODERS |= dict.fromkeys(("json", "jsn"), lambda data: jsontext.loads(data.removeprefix(BOM_UTF8)))
_DECODERS |= dict.fromkeys(("txt", "text", "transcript"), lambda data: data.decode("utf-8-sig"))


class Kind(NamedTuple):
    media: Feature = None
    codec: str | None = None
    decode: Callable[[bytes], Any] | None = None

    def value(self, data: bytes, most_bytes: int) -> Any:
        """It may hold NumPy arrays."""
        if self.codec:
            parts, size = [], 0
            while data and size <= most_bytes:
                frame = decoder(self.codec, "a member")
                with timed("decompressing"):
                    parts.append(frame.decompress(data, most_bytes + 1 - size))
                data, size = frame.unused_data, size + len(parts[-1])
                if not frame.eof:
                    raise ValueError("it is cut short, or over max_row_bytes once decompressed")
            data = b"".join(parts)
        return self.decode(data) if self.decode else data


@lru_cache(maxsize=1024)
def kind_of(field: str) -> Kind:
    *before, ending = field.lower().split(".")
    if codec := CODEC_SUFFIXES.get(f".{ending}"):
        return Kind(None, codec, _DECODERS.get(before[-1]) if before else None)
    media = (name for name in _MEDIA if ending in getattr(WebDataset, f"{name.upper()}_EXTENSIONS", ()))
    return Kind(next((getattr(datasets, name)() for name in media), None), None, _DECODERS.get(ending))


def last_ending(field: str) -> str:
    """Such as "jpg" of "left.jpg", and "txt.gz" of "left.txt.gz"."""
    parts = field.split(".")
    return ".".join(parts[-2:] if f".{parts[-1].lower()}" in CODEC_SUFFIXES else parts[-1:])


def with_only(value: Any, feature: Feature) -> Any:
    """Without the keys that `feature` leaves out. `features=` chooses among a member's keys, as among the members."""
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: with_only(value[key], child) for key, child in feature.items() if key in value}
    if isinstance(value, list) and isinstance(feature, datasets.List | datasets.LargeList):
        return [with_only(item, feature.feature) for item in value]
    return value


def unpacked(value: Any) -> Any:
    """An `.npz` member as an object of lists."""
    return {name: value[name].tolist() for name in value} if isinstance(value, np.lib.npyio.NpzFile) else value


def observe(shape: Shape, value: Any, nested: Nested) -> None:
    """Add a member's value to its column's shape. An array keeps the type of its numbers."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        kind = pa.from_numpy_dtype(value.dtype)
        for _ in value.shape:
            kind = pa.list_(kind)
        shape.merge((shape_of_table(pa.schema({"": kind}).empty_table()).fields or {})[""], 1)
    else:
        shape.observe(unpacked(value), 1, nested)
