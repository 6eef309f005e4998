"""pack: documents joined in rows of `seq_len` tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from datasets import Features, List, Value

from hf_reshard.chain.layout import joined_work
from hf_reshard.chain.op import Op, RowStep, has_a_steady_order, trunk, without_shuffles
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.sources import hub_token
from hf_reshard.chain.stall import Stall
from hf_reshard.errors import NoColumnToPack
from hf_reshard.rows import Rows, Types
from hf_reshard.sizes import MIB, names_of, whole_number
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.pack.best_fit import OVERFLOWS, BestFit
from hf_reshard.stages.pack.documents import DocumentReader
from hf_reshard.stages.pack.row_shape import RowShape
from hf_reshard.stages.pack.tokenizer import Tokenizer, load_tokenizer
from hf_reshard.stages.pack.tokens import Tokens
from hf_reshard.stages.pack.wrapping import Wrapping
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Share

_INTEGERS = List(Value("int32"))


@dataclass(frozen=True, eq=False)
class Pack(RowStep):
    """Without `best_fit`, tokens that don't fill a row at the end of a share are dropped, unless it is endless.

    So small data is cut in few shares, whose rows several consumers divide.
    """

    seq_len: int
    column: str
    tokenizer: Tokenizer | None
    eos: int | None
    shift_labels: bool
    bos: int | None = None
    others: tuple[str, ...] = ()  # columns that are packed in step with the tokens
    keep: tuple[str, ...] = ()
    boundaries: bool = False
    best_fit: bool = False
    overflow: str | None = None
    output: str | None = None  # the name of the packed tokens, if it isn't "input_ids"

    drops_rows = joins_rows = counting_packs_all = goes_on_across_passes = True
    acts_on_single_rows = lets_shuffles_through = False

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        documents: Callable[[Rows], Tokens] = self.documents
        if is_endless:
            documents = partial(self._some_documents, Stall(pipeline, "pack() has found no token in"))
        if self.best_fit:
            return BestFit(parent, self.level, documents, self.row_shape, self.overflow, context)
        batch_bytes = (2 if self.tokenizer else 12) * MIB
        most = max(min(int(batch_bytes / pipeline.at(self.parent.level).row_bytes()), 1000), 8)
        return Wrapping(parent, documents, self.row_shape, self.parent.level, most)

    def parent_context(self, context: ReadContext) -> ReadContext:
        return context.but(arrow=False)

    def row_bytes(self, parents: float) -> float:
        return 4.0 * self.seq_len * len(self.hints)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        return super().work(context, share) if self.best_fit or self.endless else joined_work(self, context, share)

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        return self.parent.endless_work(context, share)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        op = self if self.best_fit else self.variant(parent=without_shuffles(self.parent))  # the tokens are the same
        return op.pipeline(context).count(op.work(context), limit)

    @property
    def passes_splits(self) -> bool:  # type: ignore[override]
        return not has_a_steady_order(self.parent)

    @cached_property
    def _added(self) -> list[str]:
        labels = ["labels"] if self.shift_labels else []
        return [*labels, "position_ids", "seq_lengths"] if self.boundaries else labels

    @cached_property
    def hints(self) -> Features:
        known = self.parent.hints
        found = dict.fromkeys([self.output or "input_ids", *self.others, *self._added], _INTEGERS)
        return Features(found | {name: List(known[name]) for name in self.keep if name in known})

    @cached_property
    def features(self) -> Features | None:
        """Unknown where a column that is packed or kept may hold anything but whole numbers."""
        known = self.parent.features or {}
        inner = [getattr(getattr(known.get(name), "feature", None), "dtype", "") for name in self.others]
        return self.hints if all("int" in kind for kind in inner) and all(n in known for n in self.keep) else None

    @cached_property
    def row_shape(self) -> RowShape:
        names = (self.output or "input_ids", *self.others)
        schema = self.features and self.features.arrow_schema
        return RowShape(self.seq_len, names, self.shift_labels, self.boundaries, schema)

    @cached_property
    def documents(self) -> DocumentReader:
        hints, complete, nested = self.parent.types
        kept = Types(Features({name: hints[name] for name in self.keep if name in hints}), complete, nested)
        return DocumentReader(self.column, self.tokenizer, self.others, self.keep, self.bos, self.eos, kept)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "tokenizer": self.tokenizer and self.tokenizer.fingerprint()}

    def _some_documents(self, stall: Stall, rows: Rows) -> Tokens:
        tokens = self.documents(rows)
        kept = tokens.lengths[tokens.lengths <= self.seq_len] if self.overflow == "drop" else tokens.lengths
        stall.note(len(rows), int(kept.sum()))
        return tokens


def last_pack(op: Op) -> Pack | None:
    """The one whose rows a chain gives, if any."""
    joining = (step for step in reversed(trunk(op)) if step.joins_rows and step.name != "map")
    last = next(joining, None)
    return last if isinstance(last, Pack) else None


def padding_counter(op: Op) -> Callable[[Rows], np.ndarray] | None:
    """If a chain's rows may be shorter than its `pack`: what gives the tokens that some lack, up to each of them."""
    pack = last_pack(op)
    if not pack or not pack.best_fit:
        return None
    column, length = pack.row_shape.names[0], pack.seq_len

    def padding(rows: Rows) -> np.ndarray:
        values = (row.get(column) for row in rows.dicts(arrays=True))
        return np.cumsum([0 if tokens is None else length - len(tokens) for tokens in values])

    return padding


def pack(
    parent: Op,
    seq_len: int,
    *,
    tokenizer: Any = None,
    column: str | None = None,
    eos: Any = None,
    shift_labels: bool = False,
    columns: Any = None,
    strategy: str = "wrap",
    overflow: str | None = None,
    boundaries: bool = False,
    bos: Any = None,
    keep: Any = None,
) -> Pack:
    """From the arguments of `ShardedDataset.pack`, checked against the parent's columns."""
    if strategy not in ("wrap", "best_fit"):
        raise ValueError(f'pack: strategy={strategy!r} must be "wrap" or "best_fit"')
    if overflow is not None and (overflow not in OVERFLOWS or strategy == "wrap"):
        raise ValueError(f'pack: overflow={overflow!r} must be one of {OVERFLOWS}, and needs strategy="best_fit"')
    columns, keep = names_of(columns or (), "columns"), names_of(keep or (), "keep")
    loaded = None if tokenizer is None else load_tokenizer(tokenizer, hub_token([parent]), eos is None)
    column = _default_column(parent.features, columns, bool(loaded)) if column is None else column
    if parent.features:
        _check_columns(parent.features, column, columns + keep, bool(loaded))
        is_text = isinstance(parent.features[column], Value)
    else:
        is_text = bool(loaded) and column not in columns
    if is_text and not loaded:
        raise ValueError(f"pack: column {column!r} holds no token ids; pass tokenizer=")
    if eos is None and loaded and is_text:
        eos = loaded.eos
        if eos is None:
            raise ValueError("pack: the tokenizer names no end token; pass eos=, or eos=False for none")
    op = Pack(
        parent,
        whole_number(seq_len, "seq_len", 1),
        column,
        loaded if is_text else None,
        _token_id(eos, "eos", loaded),
        bool(shift_labels),
        bos=_token_id(bos, "bos", loaded),
        others=tuple(name for name in columns if name != column),
        keep=keep,
        boundaries=bool(boundaries),
        best_fit=strategy == "best_fit",
        overflow=overflow,
        output=column if column in columns and column != "input_ids" and not is_text else None,
    )
    names = [*op.row_shape.names, *op._added, *keep]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"pack: the rows would have two columns called {twice[0]!r}; leave one out, or rename it")
    return op


def _default_column(known: Features | None, columns: tuple[str, ...], has_tokenizer: bool) -> str:
    if "input_ids" in columns:
        return "input_ids"
    if not has_tokenizer:
        return columns[0] if columns else "input_ids"
    # In a blend, one source may be text and another already tokens.
    has_only_tokens = known is not None and "input_ids" in known and "text" not in known
    return "input_ids" if has_only_tokens else "text"


def _check_columns(known: Features, column: str, others: tuple[str, ...], has_tokenizer: bool) -> None:
    if column not in known:
        if "text" in known and not has_tokenizer:
            raise ValueError(f"pack: no column {column!r} among {list(known)}; pass tokenizer=")
        raise NoColumnToPack(f"pack: no column {column!r} among {list(known)}; pass column=")
    if missing := [name for name in others if name not in known]:
        raise ValueError(f"pack: no column {missing[0]!r} among {list(known)}")


def _token_id(token: Any, option: str, tokenizer: Tokenizer | None) -> int | None:
    if isinstance(token, str):
        if (number := tokenizer and tokenizer.token_id(token)) is None:
            raise ValueError(f"pack: {option}={token!r} is not a token of the tokenizer")
        token = number
    return None if token is None or token is False else whole_number(token, option)
