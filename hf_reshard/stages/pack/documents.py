"""From rows to their tokens: tokenising or checking the columns, and adding `bos` and `eos`."""

from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from hf_reshard.clock import timed
from hf_reshard.errors import DataError, NoColumnToPack
from hf_reshard.rows import Rows, Types
from hf_reshard.schema.arrays import Misfit, values_of
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import to_table
from hf_reshard.schema.unify import is_list
from hf_reshard.stages.pack.row_shape import IGNORED_LABEL
from hf_reshard.stages.pack.tokenizer import Tokenizer
from hf_reshard.stages.pack.tokens import Tokens


@dataclass(frozen=True)
class DocumentReader:
    """Its fields are those of `Pack`."""

    column: str
    tokenizer: Tokenizer | None
    others: tuple[str, ...]
    keep: tuple[str, ...]
    bos: int | None
    eos: int | None
    kept_types: Types

    def __call__(self, rows: Rows) -> Tokens:
        tokens = rows.narrowed((self.column, *self.others, *self.keep)).process(self._of_dicts, self._of_table)
        for token, at_end in (self.bos, False), (self.eos, True):
            if token is not None:
                values = [_beside(token, at_end, tokens, name, n) for n, name in enumerate(self.others)]
                tokens = tokens.each_with(token, at_end, values)
        return tokens

    def _of_table(self, table: pa.Table) -> Tokens:
        if not {self.column, *self.others, *self.keep} <= set(table.column_names):
            raise Misfit  # `_of_dicts` says what is wrong
        columns = [self._of_column(name, table[name]) for name in (self.column, *self.others)]
        return self._together(columns, [values_of(table[name]) for name in self.keep])

    def _of_column(self, name: str, column: pa.ChunkedArray) -> Tokens:
        is_text = self.tokenizer and name == self.column
        if is_list(column.type) and pa.types.is_integer(column.type.value_type) and not is_text:
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            if not column.null_count and not column.flatten().null_count:
                return Tokens.of_column(column)
        return self._of_values(name, values_of(column))

    def _of_dicts(self, rows: list[Row]) -> Tokens:
        def values(name: str) -> list[Any]:
            try:
                return [row[name] for row in rows]
            except KeyError:
                if name == self.column:
                    option = "column"
                elif name in self.keep:
                    option = "keep"
                else:
                    option = "columns"
                raise NoColumnToPack(f"pack: no column {name!r} among {list(rows[0])}; pass {option}=") from None

        columns = [self._of_values(name, values(name)) for name in (self.column, *self.others)]
        return self._together(columns, list(map(values, self.keep)))

    def _of_values(self, name: str, values: list[Any]) -> Tokens:
        kinds = set(map(type, values))
        tokenizer = self.tokenizer if name == self.column else None
        if NoneType in kinds:
            raise DataError(f"pack: column {name!r} holds a null; load with drop_null=[{name!r}]")
        if tokenizer and all(issubclass(kind, str) for kind in kinds):
            with timed("tokenising"):
                return tokenizer.encode(values)
        with suppress(ValueError, TypeError, OverflowError):
            if not tokenizer:
                return Tokens.of_lists(values)
        holds = "text with tokenizer=, and token ids without" if name == self.column else "a number for each token"
        raise DataError(f"pack: column {name!r} must hold {holds}")

    def _together(self, columns: list[Tokens], kept: list[list[Any]]) -> Tokens:
        tokens, *others = (column.narrowed() for column in columns)
        for name, other in zip(self.others, others, strict=True):
            unequal = np.flatnonzero(other.lengths != tokens.lengths)
            if len(unequal):
                row = unequal[0]
                raise DataError(
                    f"pack: a row has {tokens.lengths[row]} tokens in {self.column!r} but {other.lengths[row]} values "
                    f"in {name!r}; columns that are packed in step must be equally long"
                )
        table = None
        if self.keep:
            rows = [dict(zip(self.keep, values, strict=True)) for values in zip(*kept, strict=True)]
            hints, complete, nested = self.kept_types
            table = to_table(rows, hints, complete=complete, nested=nested).select(self.keep)
        return tokens._replace(others=tuple(other.ids for other in others), kept=table)


def _beside(token: int, at_end: bool, tokens: Tokens, name: str, number: int) -> np.ndarray:
    """What another column holds at an added token: a mask goes on as it was, and an end is learnt with its text."""
    edge = tokens.edge_values(tokens.others[number], at_end)
    if name != "labels":
        return edge
    return np.where((edge != IGNORED_LABEL) & at_end, token, IGNORED_LABEL)
