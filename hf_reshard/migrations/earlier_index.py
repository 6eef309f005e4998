"""The shapes that 0.1.0 kept in the index, where they still hold. Its other entries are read as they are.

They don't say whether objects' keys differ. A repeated header made every column of a CSV text, and an array of bare
values, or of glued objects, had no columns. Such shapes are found again.
"""

import math
from typing import Any

from hf_reshard.formats.base import Probe
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.source.files import Files
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index


def shapes_of_files(files: Files, kind: str, nested: Nested, limit: float) -> list[Any] | None:
    """Each with its files' numbers. `limit` is the most text that a scan may see now."""
    found = files.known(kind)
    if found is None or not all(_still_holds(shape, nested) for shape, _ in found):
        return None
    return found if limit == math.inf or files.overall.decoded <= limit else None


def shape_of_file(file: File, index: Index, kind: str, probe: Probe) -> Any | None:
    found = index.get(file, kind) if probe.limit == math.inf else None
    return found if found is not None and _still_holds(found, probe.nested) else None


def _still_holds(dumped: Any, nested: Nested) -> bool:
    shape = Shape.load(dumped)
    is_all_text = all("cell:string" in column.marks for column in (shape.fields or {}).values())
    return not is_all_text and not any(shape.objects_that_keep_keys(nested))
