"""Images, audio and the like. They travel as `{"bytes", "path"}`, and are decoded only when they are given."""

from collections.abc import Callable
from typing import Any

from datasets import Features, Json, LargeList, List

from hf_reshard.errors import DataError, printable

_STORED_KEYS = {"bytes", "path"}


class Placed(dict[str, Any]):
    """A stored value that knows where it was read, for the error if it can't be decoded."""

    __slots__ = ("place",)
    place: str

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Undecodable(DataError):
    def __init__(self, column: str, value: dict[str, Any], error: Exception) -> None:
        path = f" ({value['path']})" if value.get("path") else ""
        self.cause = f"column {column!r}{path} can't be decoded ({type(error).__name__}: {error})"
        place = f"{value.place}: " if isinstance(value, Placed) else ""
        super().__init__(printable(f'{place}{self.cause}; pass on_bad_rows="skip" to go on'))

    def __reduce__(self) -> tuple[Any, ...]:
        return DataError, self.args


def is_media(feature: Any) -> bool:
    return hasattr(feature, "decode_example") and not isinstance(feature, Json)


def _has_decoded_media(feature: Any) -> bool:
    if isinstance(feature, dict):
        return any(map(_has_decoded_media, feature.values()))
    if isinstance(feature, List | LargeList):
        return _has_decoded_media(feature.feature)
    return is_media(feature) and feature.decode


def media_columns(features: Features) -> dict[str, Any]:
    """Those that hold media which is to be decoded, at any depth."""
    return {name: feature for name, feature in features.items() if _has_decoded_media(feature)}


def is_stored(value: Any) -> bool:
    """After a map(), a column of media may hold anything."""
    return isinstance(value, dict) and bool(value) and value.keys() <= _STORED_KEYS


def map_media(feature: Any, value: Any, change: Callable[[Any, dict[str, Any]], Any]) -> Any:
    """`value`, with `change(its feature, stored value)` in place of each image or the like."""
    if isinstance(feature, dict) and isinstance(value, dict):
        return {key: map_media(feature.get(key), item, change) for key, item in value.items()}
    if isinstance(feature, List | LargeList) and isinstance(value, list):
        return [map_media(feature.feature, item, change) for item in value]
    return change(feature, value) if is_media(feature) and feature.decode and is_stored(value) else value


def decoded(feature: Any, value: dict[str, Any], column: str, tokens: dict[str, Any]) -> Any:
    """`tokens` are for media on the Hub, by repository."""
    try:
        return feature.decode_example({"bytes": None, "path": None, **value}, token_per_repo_id=tokens)
    except (ImportError, ConnectionError, TimeoutError, MemoryError):
        raise  # the row may well be sound
    except Exception as error:
        raise Undecodable(column, value, error) from error
