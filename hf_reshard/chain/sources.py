"""The starts of chains: files, an Arrow table, and mock tokens."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, List, Value

from hf_reshard.chain.op import Op, Origin
from hf_reshard.formats.base import FormatOptions, Request
from hf_reshard.rows import ArrowRows, Rows
from hf_reshard.schema.shape import Nested
from hf_reshard.seeds import derive, hashes
from hf_reshard.source.blocks import Part
from hf_reshard.source.files import Files
from hf_reshard.source.row_options import RowOptions, expression_text
from hf_reshard.source.scan import Scan
from hf_reshard.source.space import NumberedRows, Space
from hf_reshard.source.survey import Survey
from hf_reshard.stages.context import ReadContext

_MOCK_TOKEN_BYTES = 4


@dataclass(frozen=True, eq=False)
class Source(Origin):
    """Files, and the options to read them with."""

    files: Files
    row_options: RowOptions
    on_bad_rows: str = "error"
    survey: Survey | None = None  # None under features=
    parts: tuple[Part, ...] = ()  # of a split by blocks

    name = "load"

    def space(self, context: ReadContext) -> Scan:
        row_options = self.row_options
        request = Request(
            row_options.stored,
            context.problems,
            "warn" if context.problems.caught.has_bad_row else self.on_bad_rows,
            arrow=context.arrow,
            places=bool(row_options.id_column),
            streams=context.streams,
            prune=row_options.prune,
            sampling=context.sampling,
            at_rows=context.at_rows,
            values_now=not row_options.idle,
            checks_values=context.checks_values,
            held=context.held,
            sources=context.sources,
            source_name=context.source_name,
        )
        return Scan(self.files, row_options, self.parts, request)

    def settings(self) -> dict[str, Any]:
        """`on_bad_rows` and `max_row_bytes` are left out, so that a run which met a bad row can go on."""
        row_options = self.row_options
        options = self.files.options
        default = vars(FormatOptions())
        parsing = {key: repr(value) for key, value in vars(options).items() if value != default[key]}
        ignored = ("format", "max_row_bytes", "like_pandas", "loose", "trusts_quotes")
        return {
            **{key: value for key, value in parsing.items() if key not in ignored},
            "formats": self.files.format_names,
            "rename": row_options.rename,
            "id_column": row_options.id_column,
            "drop_null": row_options.drop_null,
            "filters": None if row_options.filters is None else expression_text(row_options.filters),
            "columns": row_options.columns,
            "blocks": [[part.seed, str(part.lo), str(part.hi)] for part in self.parts],
        }

    @property
    def features(self) -> Features:
        return self.row_options.features

    @cached_property
    def nested(self) -> Nested:
        return self.row_options.nested

    @cached_property
    def reads_json(self) -> bool:
        return self.row_options.declared is None and any(not one or one.is_json for one in self.files.formats)

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files.files)

    def scan(self, consumers: int) -> str | None:
        quoted = consumers > 1 and any(one and one.has_quotes for one in self.files.formats)
        return "may scan a CSV or JSON file for quotes up to a cut, unless it is indexed" if quoted else None

    def with_blocks(self, part: Part) -> Op:
        return replace(self, parts=(*self.parts, part))

    def with_columns(self, columns: tuple[str, ...]) -> Source:
        return replace(self, row_options=replace(self.row_options, columns=columns))


@dataclass(frozen=True, eq=False)
class Table(Origin):
    """The rows of a stock `Dataset`."""

    dataset: Dataset  # in Arrow format

    def space(self, context: ReadContext) -> Space:
        def rows(start: int, stop: int) -> Rows:
            return ArrowRows(self.dataset[start:stop])

        return NumberedRows.in_memory(len(self.dataset), rows, self.size // max(len(self.dataset), 1))

    def settings(self) -> dict[str, Any]:
        return {"rows": len(self.dataset), "ends": f"#{derive(self.ends):016x}"}

    @cached_property
    def ends(self) -> list[str]:
        """A table has no file names to tell it from another of its length, so its first and last rows stand in."""
        return [repr(self.dataset[part].to_pylist()) for part in (slice(16), slice(-16, None))]

    @property
    def features(self) -> Features:
        return self.dataset.features

    @cached_property
    def size(self) -> int:
        return self.dataset.data.nbytes


@dataclass(frozen=True, eq=False)
class Mock(Origin):
    """Random tokens, computed from each row's number."""

    rows: int
    seq_len: int
    vocab_size: int
    seed: int

    def space(self, context: ReadContext) -> Space:
        schema = self.features.arrow_schema

        def rows(start: int, stop: int) -> Rows:
            noise = hashes(derive("mock", self.seed), (stop - start) * self.seq_len, start * self.seq_len)
            tokens = (noise % np.uint64(self.vocab_size)).astype(np.int32)
            offsets = np.arange(stop - start + 1, dtype=np.int32) * self.seq_len
            return ArrowRows(pa.table([pa.ListArray.from_arrays(offsets, tokens)], schema=schema))

        return NumberedRows.in_memory(self.rows, rows, _MOCK_TOKEN_BYTES * self.seq_len)

    @property
    def features(self) -> Features:
        return Features({"input_ids": List(Value("int32"))})

    @cached_property
    def size(self) -> int:
        return _MOCK_TOKEN_BYTES * self.rows * self.seq_len


def file_sources(op: Op) -> list[Source]:
    """The sources of a chain that read files."""
    return [source for source in op.walk() if isinstance(source, Source)]


def hub_token(ops: Iterable[Op]) -> str | bool | None:
    """The `token=` that these chains were loaded with, if any."""
    files = (source.files.files[0] for op in ops for source in file_sources(op) if source.files.files)
    return next((file.access.token for file in files if file.access.token is not None), None)
