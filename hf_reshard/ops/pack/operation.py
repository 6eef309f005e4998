"""pack: documents joined and cut to rows of exactly `seq_len` tokens."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any

import pyarrow as pa
from datasets import Features, List, Value

from hf_reshard.errors import DataError
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import Stall, endless
from hf_reshard.ops.pack.stream import Packed
from hf_reshard.ops.pack.tokenizer import Tokenizer, load_tokenizer
from hf_reshard.ops.pack.tokens import Tokens
from hf_reshard.ops.source import hub_token
from hf_reshard.ops.step import Joining
from hf_reshard.plan.shares import Share
from hf_reshard.rows import Rows
from hf_reshard.schema.arrays import Misfit, values_of
from hf_reshard.schema.conform import Row
from hf_reshard.schema.unify import is_list
from hf_reshard.sizes import whole_number
from hf_reshard.streams.base import Stream


@dataclass(frozen=True, eq=False)
class Pack(Joining):
    """Tokens that don't fill a row at the end of a share are dropped, unless it is repeated without end."""

    seq_len: int
    column: str
    tokenizer: Tokenizer | None
    eos: int | None
    shift_labels: bool

    drops_rows = counting_packs_all = True

    def open(self, context: ReadContext, share: Share) -> Stream:
        if not context.endless:
            return self.wrap(self.open_parent(context, share))
        return self.wrap(endless(self.parent, context.but(arrow=False, endless=False), share))

    def wrap(self, parent: Stream) -> Stream:
        documents = self.documents
        if parent.endless:
            documents = partial(self._some_documents, Stall(self, parent, "pack() has found no token in"))
        return Packed(parent, documents, self.seq_len, self.features.arrow_schema, self.tokenizer is not None)

    def repeats_inside(self, context: ReadContext, alone: bool) -> bool:
        return not alone or self.parent.repeats_inside(context, alone) or not self.count(context.quietly(), 1)

    @property
    def features(self) -> Features:
        return Features(dict.fromkeys(["input_ids", "labels"][: 1 + self.shift_labels], List(Value("int32"))))

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "tokenizer": self.tokenizer and self.tokenizer.fingerprint()}

    def documents(self, rows: Rows) -> Tokens:
        """The tokens of these rows, each ending with `eos`."""
        tokens = rows.narrowed((self.column,)).process(self._of_dicts, self._of_table).narrowed()
        return tokens if self.eos is None else tokens.each_ending_with(self.eos)

    def _some_documents(self, stall: Stall, rows: Rows) -> Tokens:
        tokens = self.documents(rows)
        stall.note(len(rows), len(tokens.ids))
        return tokens

    def _of_table(self, table: pa.Table) -> Tokens:
        if self.column not in table.column_names:
            raise Misfit  # `_of_dicts` says what is wrong
        column = table[self.column]
        if is_list(column.type) and pa.types.is_integer(column.type.value_type) and not self.tokenizer:
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            if not column.null_count and not column.flatten().null_count:
                return Tokens.of_column(column)
        return self._of_values(values_of(column))

    def _of_dicts(self, rows: list[Row]) -> Tokens:
        try:
            values = [row[self.column] for row in rows]
        except KeyError:
            raise DataError(f"pack: no column {self.column!r} among {list(rows[0])}; pass column=") from None
        return self._of_values(values)

    def _of_values(self, values: list[Any]) -> Tokens:
        kinds = set(map(type, values))
        if NoneType in kinds:
            raise DataError(f"pack: column {self.column!r} holds a null; load with drop_null=[{self.column!r}]")
        if self.tokenizer and all(issubclass(kind, str) for kind in kinds):
            return self.tokenizer.encode(values)
        with suppress(ValueError, TypeError, OverflowError):
            if not self.tokenizer:
                return Tokens.of_lists(values)
        raise DataError(f"pack: column {self.column!r} must hold text with tokenizer=, and token ids without")


def pack(
    parent: Op,
    seq_len: int,
    *,
    tokenizer: Any = None,
    column: str | None = None,
    eos: Any = None,
    shift_labels: bool = False,
) -> Pack:
    """From the arguments of `ShardedDataset.pack`, checked against the parent's columns."""
    known = parent.features
    loaded = None if tokenizer is None else load_tokenizer(tokenizer, hub_token([parent]), eos is None)
    if column is None:
        # In a blend, one source may be text and another already tokens.
        has_tokens = known is not None and "input_ids" in known and "text" not in known
        column = "text" if loaded and not has_tokens else "input_ids"
    if known and column not in known:
        hint = "tokenizer=" if "text" in known and not loaded else "column="
        raise ValueError(f"pack: no column {column!r} among {list(known)}; pass {hint}")
    is_text = isinstance(known[column], Value) if known else bool(loaded)
    if is_text and not loaded:
        raise ValueError(f"pack: column {column!r} holds no token ids; pass tokenizer=")
    if isinstance(eos, str):
        token, eos = eos, loaded and loaded.token_id(eos)
        if eos is None:
            raise ValueError(f"pack: eos={token!r} is not a token of the tokenizer")
    elif eos is None and loaded and is_text and (eos := loaded.eos) is None:
        raise ValueError("pack: the tokenizer names no end token; pass eos=, or eos=False for none")
    eos = None if eos is None or eos is False else whole_number(eos, "eos")
    return Pack(
        parent, whole_number(seq_len, "seq_len", 1), column, loaded if is_text else None, eos, bool(shift_labels)
    )
