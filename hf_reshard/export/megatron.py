"""Writing Megatron's `.bin` and `.idx` pair. Each row is a document of one sequence."""

import numpy as np
import pyarrow as pa

from hf_reshard.errors import DataError
from hf_reshard.export.columns import Columns, has_null
from hf_reshard.export.writers import OutputFormat, Writer
from hf_reshard.formats.megatron import DTYPES, HEADER, MAGIC
from hf_reshard.schema.unify import describe, is_list

_CODES = {name: code for code, name in DTYPES.items()}


class MegatronWriter(Writer):
    """Token ids go to a `.bin` file as they come, and their lengths to the `.idx` file at the end."""

    name = "megatron"
    can_be_empty = False  # Megatron maps the `.bin` into memory, which fails for an empty file

    def __init__(self, stem: str, columns: Columns, format: OutputFormat) -> None:
        super().__init__(stem, columns, format)
        name = str(columns.schema.types[0].value_type)
        self._dtype = np.dtype(name if name in _CODES else "int64").newbyteorder("<")
        self._lengths: list[np.ndarray] = []

    @classmethod
    def endings(cls, format: OutputFormat) -> list[str]:
        return [".bin", ".idx"]

    @classmethod
    def check(cls, columns: Columns) -> None:
        kinds = columns.schema.types
        item = kinds[0].value_type if len(kinds) == 1 and is_list(kinds[0]) else pa.string()
        if not pa.types.is_integer(item) and not pa.types.is_null(item):
            found = ", ".join(f"{name!r} ({describe(feature)})" for name, feature in columns.features.items())
            raise ValueError(
                f"a Megatron file holds one column of token ids, and the dataset has {found}; "
                'make one with pack(), or keep it alone with select_columns(["input_ids"])'
            )

    def write(self, table: pa.Table) -> None:
        for chunk in table.column(0).chunks:
            if has_null(chunk):
                raise DataError(f"column {table.column_names[0]!r} holds a null, which Megatron can't; filter() it out")
            self._lengths.append(chunk.value_lengths().to_numpy().astype("<i4"))
            tokens = chunk.flatten().cast(pa.type_for_alias(self._dtype.name))
            self.file.write(tokens.to_numpy().astype(self._dtype, copy=False))

    def finish(self) -> None:
        super().finish()
        lengths = np.concatenate(self._lengths)
        starts = (np.cumsum(lengths, dtype=np.int64) - lengths) * self._dtype.itemsize
        with open(self.paths[1], "wb") as idx:
            idx.write(HEADER.pack(MAGIC, 1, _CODES[self._dtype.name], len(lengths), len(lengths) + 1))
            for array in (lengths, starts.astype("<i8"), np.arange(len(lengths) + 1, dtype="<i8")):
                idx.write(array.tobytes())
