"""Hive partitions: `key=value` folders as columns."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from datasets import Features, Value

from hf_reshard.formats.csv.cells import typed
from hf_reshard.schema.conform import Row
from hf_reshard.storage.files import File


def _texts(file: File) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in file.location.split("/")[:-1])
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, sign, v in pairs if k and sign}


def partition_features(files: Sequence[File]) -> Features:
    """A key is an integer if every folder spells one plainly; `month=01` stays text."""
    numeric: dict[str, bool] = {}
    for file in files:
        for key, text in _texts(file).items():
            value = 0 if text is None else typed(text, ".")
            numeric[key] = numeric.get(key, True) and type(value) is int and abs(value) < 2**63
    return Features({key: Value("int64" if is_number else "string") for key, is_number in numeric.items()})


def partition_of(file: File, features: Features) -> Row:
    if not features:
        return {}
    texts = _texts(file)
    return {
        key: None if texts.get(key) is None else pa.scalar(texts[key]).cast(feature.pa_type).as_py()
        for key, feature in features.items()
    }


def pruned(files: Sequence[File], features: Features, filters: Any, schema: pa.Schema) -> list[File]:
    """The files whose folders leave `filters` a chance of being true."""
    import pyarrow.dataset as ds
    import pyarrow.fs

    def guarantee(file: File) -> Any:
        known = ds.scalar(True)
        for key, value in partition_of(file, features).items():
            if key in schema.names and key in _texts(file):
                kind = schema.field(key).type
                known &= ds.field(key).is_null() if value is None else ds.field(key) == pa.scalar(value).cast(kind)
        return known

    # pyarrow decides from the expressions alone; these paths are never opened.
    paths = [str(number) for number in range(len(files))]
    guarantees = [guarantee(file) for file in files]
    dataset = ds.FileSystemDataset.from_paths(
        paths, schema, ds.IpcFileFormat(), pyarrow.fs.LocalFileSystem(), guarantees
    )
    return [files[number] for number in sorted(int(fragment.path) for fragment in dataset.get_fragments(filters))]
