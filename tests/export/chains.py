"""Chains whose schema is known only at their end, and readers that share no code with the writers."""

import importlib.util
import json
import sys
import types
from pathlib import Path

import pyarrow.parquet as pq
import pytest


def drift(row):
    late = {"meta": {"a": 1, "b": "late"}, "extra": 0.1 + 0.2} if row["id"] >= 2900 else {"meta": {"a": 1}}
    return {**row, **late}


def widened(rows):
    """What `drift` gives, under its one complete schema."""
    return [{"extra": None, **row, "meta": {"b": None, **row["meta"]}} for row in map(drift, rows)]


def parquet_rows(folder):
    return [row for path in sorted(Path(folder).glob("*.parquet")) for row in pq.read_table(path).to_pylist()]


def visible(folder):
    return sorted(path.name for path in Path(folder).iterdir() if not path.name.startswith("."))


def mosaic():
    """mosaicml-streaming's format modules. Its packages' own imports need torchvision and cloud clients."""
    if "streaming" not in sys.modules and (spec := importlib.util.find_spec("streaming")):
        root = Path(spec.origin).parent
        for name, path in (("streaming", root), ("streaming.base", root / "base")):
            sys.modules[name] = types.ModuleType(name)
            sys.modules[name].__path__ = [str(path)]
    reason = "needs mosaicml-streaming (with --no-deps), zstd, brotli and python-snappy"
    return pytest.importorskip("streaming.base.format", reason=reason)


def mosaic_rows(folder):
    formats, rows = mosaic(), []
    from streaming.base.compression import decompress

    for entry in json.loads((folder / "index.json").read_text())["shards"]:
        raw = folder / entry["raw_data"]["basename"]
        if entry["zip_data"]:
            packed = (folder / entry["zip_data"]["basename"]).read_bytes()
            assert len(packed) == entry["zip_data"]["bytes"]
            raw.write_bytes(decompress(entry["compression"], packed))
        assert raw.stat().st_size == entry["raw_data"]["bytes"]
        reader = formats.reader_from_json(str(folder), None, entry)
        reader.validate(False)
        rows += [reader[number] for number in range(len(reader))]
    return rows
