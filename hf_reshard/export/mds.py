"""Writing MosaicML's MDS: shards, and the `index.json` that lists them."""

import json
import os
import struct
import tempfile
from array import array
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.export.columns import Columns
from hf_reshard.export.writers import OutputFormat, Writer, numeral, slices
from hf_reshard.formats.mds.encodings import encode, encoding_for, fixed_size, survives_json
from hf_reshard.formats.mds.reader import FEATURES_KEY, INDEX
from hf_reshard.sizes import GIB, MIB
from hf_reshard.storage.codecs import zstd_module


def _config(columns: Columns, format: OutputFormat) -> dict[str, Any]:
    encodings = [encoding_for(feature, name in (columns.solid or ())) for name, feature in columns.features.items()]
    return {
        "version": 2,
        "format": "mds",
        "compression": format.compression,
        "hashes": [],
        "size_limit": None,
        "column_names": list(columns.features),
        "column_encodings": encodings,
        "column_sizes": list(map(fixed_size, encodings)),
    }


class MdsWriter(Writer):
    """A shard starts with its samples' offsets, so samples wait in a temporary file. Sizes are before compression."""

    name = "mds"
    compressions = ("zstd",)
    nulls_matter = True
    can_be_empty = False
    largest = 3 * GIB  # offsets have 32 bits

    def __init__(self, stem: str, columns: Columns, format: OutputFormat) -> None:
        super().__init__(stem, columns, format)
        self._config = _config(columns, format)
        self._samples = tempfile.TemporaryFile(dir=os.path.dirname(stem))  # noqa: SIM115
        self._sizes = array("Q")

    @classmethod
    def endings(cls, format: OutputFormat) -> list[str]:
        return [".mds.zstd" if format.compression else ".mds"]

    @classmethod
    def stem(cls, number: int, count: int) -> str:
        return f"shard.{numeral(number, count)}"

    @classmethod
    def index(cls, shards: list[tuple[str, Any]], columns: Columns, format: OutputFormat) -> dict[str, bytes]:
        config = _config(columns, format)

        def entry(stem: str, samples: int, raw: int, stored: int) -> dict[str, Any]:
            plain = {"basename": f"{stem}.mds", "bytes": raw, "hashes": {}}
            packed = {"basename": f"{stem}.mds.zstd", "bytes": stored, "hashes": {}} if format.compression else None
            return {**config, "samples": samples, "raw_data": plain, "zip_data": packed}

        return {INDEX: json.dumps({"version": 2, "shards": [entry(stem, *facts) for stem, facts in shards]}).encode()}

    @property
    def size(self) -> int:
        return self._samples.tell() + 4 * len(self._sizes)

    def write(self, table: pa.Table) -> None:
        varying = [number for number, size in enumerate(self._config["column_sizes"]) if size is None]
        head = struct.Struct(f"<{len(varying)}I").pack
        for part in slices(table):
            cells = map(encode, self._config["column_encodings"], part.columns)
            samples = [b"".join((head(*[len(row[i]) for i in varying]), *row)) for row in zip(*cells, strict=True)]
            self._sizes.extend(map(len, samples))
            self._samples.writelines(samples)

    def finish(self) -> list[int]:
        # Other readers take the columns from index.json, so the shard's own copy can carry the types of JSON columns.
        pairs = zip(self.columns.features.items(), self._config["column_encodings"], strict=True)
        typed = Features({name: f for (name, f), encoding in pairs if encoding == "json" and survives_json(f)})
        config = json.dumps({**self._config, FEATURES_KEY: typed.to_dict()}).encode()
        count = len(self._sizes)
        offsets = np.cumsum(np.concatenate(([4 * (count + 2) + len(config)], np.array(self._sizes, np.int64))))
        if (raw := int(offsets[-1])) >= 4 * GIB:
            raise ValueError("an MDS shard can't reach 4 GiB; pass a smaller shard_size")
        self._samples.seek(0)
        header = struct.pack("<I", count) + offsets.astype("<u4").tobytes() + config
        blocks = chain([header], iter(partial(self._samples.read, MIB), b""))
        if self.format.compression:
            # One frame that states its size: the only kind that every version of MosaicML's zstd binding reads.
            compressor = zstd_module().ZstdCompressor(options={zstd_module().CompressionParameter.checksum_flag: 1})
            compressor.set_pledged_input_size(raw)
            self.file.writelines(map(compressor.compress, blocks))
            self.file.write(compressor.flush())
        else:
            self.file.writelines(blocks)
        stored = self.file.tell()
        self._samples.close()
        super().finish()
        return [count, raw, stored]

    def _abandon(self) -> None:
        self._samples.close()
