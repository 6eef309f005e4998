"""Rows in flight: one protocol, `Rows`, and the few ways in which rows are held until someone needs their values."""

from hf_reshard.rows.arrow import ArrowRows
from hf_reshard.rows.base import Edit, Rows, Types, handful_of, handfuls
from hf_reshard.rows.deferred import DeferredRows
from hf_reshard.rows.dicts import DictRows
from hf_reshard.rows.encoded import Buffer, EncodedRows
from hf_reshard.rows.interleaved import concat, interleave

__all__ = [
    "ArrowRows",
    "Buffer",
    "DeferredRows",
    "DictRows",
    "Edit",
    "EncodedRows",
    "Rows",
    "Types",
    "concat",
    "handful_of",
    "handfuls",
    "interleave",
]
