"""How MDS stores one value, by the name of its column's encoding. Nothing here unpickles."""

import io
import math
import struct
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Image, Json, LargeList, List, Value

from hf_reshard.schema import jsontext
from hf_reshard.schema.arrays import values_of
from hf_reshard.schema.unify import Feature

# An array that states its own type does so by its width in bits, plus 0 for unsigned, 1 for signed and 2 for floats.
_NUMBERS = {
    bits + offset: f"{kind}{bits}"
    for offset, kind in enumerate(("uint", "int", "float"))
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
_SCALARS = {"int": "int64", **{name: name for name in _NUMBERS.values()}}
_TEXTS, _BYTES = ("string", "large_string"), ("binary", "large_binary")


def encoding_for(feature: Feature, solid: bool) -> str:
    """Only JSON has a null, so it takes every column that isn't `solid`, and every type that MDS lacks."""
    if not solid:
        return "json"
    if isinstance(feature, Image):
        return "png"  # its decoder opens any image file
    if isinstance(feature, List | LargeList) and getattr(feature.feature, "dtype", None) in _NUMBERS.values():
        return f"ndarray:{feature.feature.dtype}" if isinstance(feature.feature, Value) else "json"
    if isinstance(feature, Value):
        dtype = feature.dtype
    elif hasattr(feature, "int2str"):
        dtype = "int64"
    else:
        dtype = None
    if dtype in _NUMBERS.values():
        return "int" if dtype == "int64" else str(dtype)
    if dtype in _TEXTS:
        return "str"
    return "bytes" if dtype in _BYTES else "json"


def survives_json(feature: Feature) -> bool:
    if isinstance(feature, dict):
        return all(map(survives_json, feature.values()))
    if isinstance(feature, List | LargeList):
        return survives_json(feature.feature)
    return isinstance(feature, Json) or (
        isinstance(feature, Value) and feature.dtype in (*_SCALARS, *_TEXTS, "bool", "null")
    )


def fixed_size(encoding: str) -> int | None:
    return np.dtype(_SCALARS[encoding]).itemsize if encoding in _SCALARS else None


def encode(encoding: str, column: pa.ChunkedArray) -> list[bytes]:
    """For the encodings that `encoding_for` gives."""
    if encoding == "json":
        return list(map(jsontext.dumps, values_of(column)))
    array = column.combine_chunks()
    if encoding in ("str", "bytes", "png"):
        return (array.field("bytes") if encoding == "png" else array).cast(pa.large_binary()).to_pylist()
    if size := fixed_size(encoding):
        data = array.to_numpy().tobytes()
        return [data[at : at + size] for at in range(0, len(data), size)]
    items = array.flatten().to_numpy()
    edges = pairwise(accumulate(array.value_lengths().to_pylist(), initial=0))
    return [_dimension(stop - start) + items[start:stop].tobytes() for start, stop in edges]


def _dimension(length: int) -> bytes:
    """A byte with the number of axes and the width of their lengths, and then the one length."""
    if length < 1 << 8:
        width = 0
    elif length < 1 << 16:
        width = 1
    else:
        width = 2
    return bytes([(1 << 2) | width]) + length.to_bytes(1 << width, "little")


def decoder(encoding: str) -> Callable[[bytes], Any]:
    """Raises KeyError for an encoding that is unknown or unsafe."""
    name, *arguments = encoding.split(":")
    if name == "ndarray":
        dtype = _SCALARS[arguments[0]] if arguments and arguments[0] else None
        return partial(_array, dtype, tuple(map(int, arguments[1].split(","))) if len(arguments) > 1 else None)
    if encoding in _SCALARS:
        return partial(_scalar, np.dtype(_SCALARS[encoding]))
    return _OTHERS[encoding][1]


def feature_of(encoding: str, first: bytes | None) -> Feature:
    """An array's encoding may leave its type and rank to each value, so the `first` one is looked at."""
    if encoding in _SCALARS:
        return Value(_SCALARS[encoding])
    if encoding in _OTHERS:
        return _OTHERS[encoding][0]
    if first is None:
        return Value("null")
    array = decoder(encoding)(first)
    feature = Value(array.dtype.name)
    for _ in range(array.ndim):
        feature = List(feature)
    return feature


def _scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype).item()


def _array(dtype: str | None, shape: tuple[int, ...] | None, data: bytes) -> np.ndarray:
    at = int(dtype is None)
    kind = dtype or _NUMBERS[data[0]]
    if shape is None:
        rank, width = data[at] >> 2, 1 << (data[at] & 3)
        shape = tuple(np.frombuffer(data, f"<u{width}", rank, at + 1).tolist())
        at += 1 + rank * width
    return np.frombuffer(data, kind, math.prod(shape), at).reshape(shape)


def _image(data: bytes) -> dict[str, Any]:
    return {"bytes": data, "path": None}


def _pixels(data: bytes) -> dict[str, Any]:
    import PIL.Image

    width, height, size = struct.unpack_from("<3I", data)
    image = PIL.Image.frombytes(data[12 : 12 + size].decode(), (width, height), data[12 + size :])
    file = io.BytesIO()
    image.save(file, "PNG" if image.mode in ("1", "L", "LA", "RGB", "RGBA") else "TIFF")
    return _image(file.getvalue())


def _several(decode: Callable[[bytes], Any], at: int, data: bytes) -> list[Any]:
    [count] = struct.unpack_from("<I", data, at)
    edges = accumulate(struct.unpack_from(f"<{count}I", data, at + 4), initial=at + 4 + 4 * count)
    return [decode(data[start:stop]) for start, stop in pairwise(edges)]


_OTHERS: dict[str, tuple[Feature, Callable[[bytes], Any]]] = {
    "bytes": (Value("binary"), bytes),
    "str": (Value("string"), bytes.decode),
    "json": (Json(), jsontext.loads),
    "str_int": (Json(), jsontext.loads),  # of any length
    "str_float": (Value("float64"), float),
    "str_decimal": (Value("string"), bytes.decode),  # no Arrow decimal holds every precision
    "jpeg": (Image(), _image),
    "png": (Image(), _image),
    "pil": (Image(), _pixels),
    "list[jpeg]": (List(Image()), partial(_several, _image, 4)),
    "list[png]": (List(Image()), partial(_several, _image, 4)),
    "list[pil]": (List(Image()), partial(_several, _pixels, 4)),
    "jpeg_array": (List(Image()), partial(_several, _image, 0)),
    "jpegarray": (List(Image()), partial(_several, _image, 0)),
}
