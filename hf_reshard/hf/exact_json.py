"""Json values in a materialised `Dataset`, whose stock codec rounds floats and refuses long integers."""

import json
from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc

from hf_reshard.errors import warn
from hf_reshard.hf import _compat
from hf_reshard.schema import jsontext
from hf_reshard.schema.unify import is_list


class Json(datasets.Json):
    """The stock feature, with an exact decoder. It has the stock name, so that it is saved as the stock feature."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, datasets.Json) and (self.decode, self.id) == (other.decode, other.id)

    def decode_example(self, example_data: Any, token_per_repo_id: Any = None) -> Any:
        if not self.decode or example_data is None:
            return super().decode_example(example_data, token_per_repo_id)
        return jsontext.loads(example_data)


def decode_exactly(dataset: datasets.Dataset) -> None:
    """Where the stock codec would alter one of its values, put ours in its place."""
    for name in dataset.column_names:
        texts = (text for chunk in dataset.data[name].chunks for text in _json_texts(chunk))
        if (text := next(filter(_altered, texts), None)) is not None:
            dataset.info.features[name] = _compat.visit_features(dataset.info.features[name], _exact)
            warn(
                f"column {name!r} holds Json values that stock `datasets` alters as it decodes them, such as "
                f"{text[:80]}. This Dataset gives them exactly, but a copy that is saved and loaded again may not; "
                "the stored text stays exact (see .with_format('arrow'))"
            )


def _exact(feature: Any) -> Any:
    return Json(feature.decode, feature.id) if isinstance(feature, datasets.Json) else feature


def _json_texts(array: pa.Array) -> Iterator[str]:
    if isinstance(array.type, pa.JsonType):
        # Only numbers and escapes can be altered, so other values need no closer look.
        texts = array.storage
        yield from texts.filter(pc.match_substring_regex(texts, r"\d[.eE][-+]?\d|\d{16}|NaN|Infinity|\\u")).to_pylist()
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _json_texts(child)
    elif is_list(array.type):
        yield from _json_texts(array.flatten())


def _altered(text: str) -> bool:
    try:
        return json.dumps(datasets.Json().decode_example(text)) != json.dumps(jsontext.loads(text))
    except (ValueError, OverflowError):
        return True
