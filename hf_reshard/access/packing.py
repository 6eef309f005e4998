"""`pack` on traced rows. It notes which tokens of which documents each row holds."""

from typing import Any

import numpy as np

from hf_reshard.access.lookups import PackLookup
from hf_reshard.access.traced import Traced
from hf_reshard.rows import Rows
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.pack.tokens import Tokens
from hf_reshard.stages.pack.wrapping import Wrapping
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Trimmed


class TracedWrapping(Wrapping):
    """Without values, its documents are Megatron's, whose lengths the `.idx` gives. Their tokens are then zeros."""

    def __init__(self, parent: Stage, plain: Any, lookup: PackLookup) -> None:
        """`plain` is the `Wrapping` that it stands in for."""
        super().__init__(parent, plain._documents, plain._shape, plain._level, plain._most)
        self._lookup, self._has_values = lookup, True
        # Of each document that the next row may hold: its id, the first of its tokens that is left, and their number.
        self._waiting = np.empty((3, 0), np.int64)

    def _tokens_of(self, chunk: Chunk, trimmed: Trimmed | None) -> Tokens:
        traced, step = Traced.of(chunk.data), self._lookup.step
        self._has_values = traced.rows is not None
        if traced.rows is None:
            source: Any = self._lookup.parent
            lengths = source.token_counts(traced.ids) + (step.bos is not None) + (step.eos is not None)
            tokens = self._trimmed(Tokens(np.zeros(lengths.sum(), np.uint8), lengths), trimmed)
        else:
            tokens = super()._tokens_of(Chunk(traced.rows, chunk.after), trimmed)
        skipped = np.full(len(chunk), trimmed.start if trimmed else 0)
        self._waiting = np.hstack([self._waiting, [traced.ids, skipped, tokens.lengths - skipped]])
        return tokens

    def _full_rows(self, tokens: Tokens, count: int) -> Rows:
        waiting, used = self._waiting[:, self._waiting[2] > 0], count * self._shape.seq_len
        first = self._lookup.note(*waiting)
        gone = np.clip(used - (np.cumsum(waiting[2]) - waiting[2]), 0, waiting[2])
        self._waiting = np.array([waiting[0], waiting[1] + gone, waiting[2] - gone])
        rows = super()._full_rows(tokens, count) if self._has_values else None
        return Traced(rows, first + np.arange(0, used, self._shape.seq_len))
