"""The loader's options, checked."""

import codecs
import csv
import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from datasets import Features

from hf_reshard.chain.blend.spec import BlendSpec
from hf_reshard.errors import UnsupportedError
from hf_reshard.formats.base import FormatOptions
from hf_reshard.formats.table import FORMATS
from hf_reshard.schema.shape import Nested
from hf_reshard.sizes import names_of, parse_size, whole_number
from hf_reshard.source.row_options import RowOptions
from hf_reshard.work.shares import Sharding

_BLEND_OPTIONS = (
    "splits",
    "split_by",
    "split_seed",
    "sizes",
    "pack",
    "seed",
    "mode",
    "margin",
    "stopping_strategy",
    "source_column",
    "schedule",
    "ramp",
)
_ALIASES = {"delimiter": "sep", "column_names": "names"}
# How stock builders buffer their reading; accepted so that scripts keep working, and without effect on rows.
_IGNORED = ("chunksize", "batch_size", "block_size", "use_threads", "writer_batch_size")
_OWN = (
    *("format", "num_shards", "shard_size", "columns", "filters", "rename", "id_column", "drop_null", "schema"),
    *("partitioning", "on_bad_rows", "max_row_bytes", "index_dir", "weights", "field", "sep", "header", "names"),
    *("skiprows", "quotechar", "decimal", "encoding", "keep_linebreaks", "nested", "quoting", "escapechar", "comment"),
    *("dots_in_keys", "cache", "cache_size"),
)
# Where this machine keeps things. They change no row, and a dataset's card has no say in them.
LOCAL_OPTIONS = ("index_dir", "cache", "cache_size")
OUR_OPTIONS = (*_OWN, *_BLEND_OPTIONS, *_ALIASES, *_IGNORED)


@dataclass(frozen=True)
class Options:
    """The loader's options, sorted by who uses them."""

    format: FormatOptions
    row_options: RowOptions
    sharding: Sharding | None
    full_schema: bool
    partitioned: bool
    on_bad_rows: str
    index_dir: str | None
    weights: Any
    spec: BlendSpec | None
    given: Mapping[str, Any]  # as the user spelled them


def sharding_of(num_shards: Any, shard_size: Any) -> Sharding:
    if num_shards is not None and shard_size is not None:
        raise ValueError("give num_shards or shard_size, not both")
    return Sharding(
        None if num_shards is None else whole_number(num_shards, "num_shards", 1),
        None if shard_size is None else parse_size(shard_size, "shard_size"),
    )


def _choice(given: Mapping[str, Any], option: str, *choices: Any) -> Any:
    if (value := given.get(option, choices[0])) not in choices:
        raise ValueError(f"{option}={value!r} must be one of {', '.join(map(repr, choices))}")
    return value


def _character(given: Mapping[str, Any], option: str, default: str | None) -> str | None:
    value = given.get(option, default)
    value = "\t" if value == "\\t" else value
    if value is not None and not (
        isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n"
    ):
        raise UnsupportedError(f"{option}={value!r} must be one ASCII character")
    return value


def _format_options(given: Mapping[str, Any], like_stock: bool) -> FormatOptions:
    header = given.get("header", "infer")
    skiprows = given.get("skiprows")
    encoding = given.get("encoding")
    if (header not in ("infer", None) and type(header) is not int) or (
        skiprows is not None and type(skiprows) is not int
    ):
        raise UnsupportedError(f"header={header!r} and skiprows={skiprows!r} must be numbers of rows")
    if encoding is not None:
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise ValueError(f"encoding={encoding!r} is not a known encoding") from None
    if (quoting := _choice(given, "quoting", *range(4))) == csv.QUOTE_NONNUMERIC:
        raise UnsupportedError("quoting=2 would turn every unquoted cell to a float; leave it out, or pass features=")
    return FormatOptions(
        format=_choice(given, "format", None, *FORMATS),
        encoding=encoding,
        field=given.get("field"),
        sep=_character(given, "sep", None),
        header=header if header in ("infer", None) else whole_number(header, "header"),
        names=names_of(given["names"], "names") if "names" in given else None,
        skiprows=skiprows and whole_number(skiprows, "skiprows"),
        quotechar=None if quoting == csv.QUOTE_NONE else _character(given, "quotechar", '"'),
        decimal=_character(given, "decimal", None),
        keep_linebreaks=bool(given.get("keep_linebreaks")),
        max_row_bytes=parse_size(given.get("max_row_bytes", FormatOptions.max_row_bytes), "max_row_bytes"),
        escapechar=_character(given, "escapechar", None),
        comment=_character(given, "comment", None),
        like_pandas=like_stock,
        trusts_quotes="quoting" in given and quoting != csv.QUOTE_NONE,
        dots_in_keys=_choice(given, "dots_in_keys", None, True, False),
        loose=given.get("format") == "json",
    )


def _expression(filters: Any) -> pc.Expression:
    try:
        return pq.filters_to_expression(filters)
    except (ValueError, TypeError, LookupError, pa.ArrowException):
        raise ValueError(
            f'filters={filters!r} must be a list of conditions such as [("lang", "==", "en"), ("year", "in", [2023, '
            "2024])], or a pyarrow expression; the operators are ==, !=, <, <=, >, >=, in and not in"
        ) from None


def _row_options(given: Mapping[str, Any], features: Features | None, like_stock: bool) -> RowOptions:
    rename, filters = given.get("rename", {}), given.get("filters")
    if not isinstance(rename, Mapping) or not all(isinstance(name, str) for pair in rename.items() for name in pair):
        raise ValueError(f"rename={rename!r} must be a dict from old column names to new ones")
    rename = {old: new for old, new in rename.items() if old != new}
    if chained := set(rename) & set(rename.values()):
        raise ValueError(f"rename: {min(chained)!r} is both an old and a new name; use rename_columns() to swap names")
    if features is not None and (stale := set(rename) & set(features)):
        raise ValueError(f"features= describes rows after rename, so it can't hold the old name {min(stale)!r}")
    if filters is not None and not isinstance(filters, pc.Expression):
        filters = _expression(filters)
    columns = tuple(dict.fromkeys(names_of(given["columns"], "columns"))) if "columns" in given else None
    if columns == ():
        raise ValueError("columns=[] leaves nothing to read")
    id_column = given.get("id_column")
    if not isinstance(id_column, str | None):
        raise ValueError(f"id_column={id_column!r} must be a column name")
    nested = Nested(_choice(given, "nested", "auto", "exact", "union"))
    drop_null = names_of(given.get("drop_null", ()), "drop_null")
    return RowOptions(features, rename, id_column, drop_null, filters, columns, nested, casts=like_stock)


def parse_options(options: Mapping[str, Any], features: Features | None, like_stock: bool = False) -> Options:
    """Raises `UnsupportedError` for what only a stock builder may know, and ValueError for a wrong value.

    `like_stock` is for a call that stock `datasets` knows too, which must tolerate what that tolerates.
    """
    options = {name: value for name, value in options.items() if name != "sample_by" or value != "line"}
    for name in options:
        if name not in OUR_OPTIONS:
            close = difflib.get_close_matches(name, OUR_OPTIONS, 1)
            raise UnsupportedError(f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    # For these two, None is a choice rather than the default.
    given = {k: v for k, v in options.items() if v is not None or k in ("header", "quotechar")}
    given.update({new: given[old] for old, new in _ALIASES.items() if old in given})
    spec = {name: given[name] for name in _BLEND_OPTIONS if name in given}
    sharded = "num_shards" in given or "shard_size" in given
    return Options(
        format=_format_options(given, like_stock),
        row_options=_row_options(given, features, like_stock),
        sharding=sharding_of(given.get("num_shards"), given.get("shard_size")) if sharded else None,
        full_schema=_choice(given, "schema", "auto", "full") == "full",
        partitioned=_choice(given, "partitioning", None, "hive") == "hive",
        on_bad_rows=_choice(given, "on_bad_rows", "error", "warn", "skip"),
        index_dir=str(given["index_dir"]) if "index_dir" in given else None,
        weights=given.get("weights"),
        spec=BlendSpec(**spec) if spec or "weights" in given else None,
        given=options,
    )
