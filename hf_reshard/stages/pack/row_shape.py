"""The columns of packed rows, and making such rows from tokens."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_reshard.rows import ArrowRows, Rows
from hf_reshard.stages.pack.tokens import Tokens

IGNORED_LABEL = -100  # PyTorch's losses leave it out


class RowShape(NamedTuple):
    seq_len: int
    names: tuple[str, ...]  # of the token ids, and then of `Tokens.others`
    shift_labels: bool
    boundaries: bool
    schema: pa.Schema | None  # None if the types of `columns=` or `keep=` are known only from their values

    def full_rows(self, tokens: Tokens) -> Rows:
        """As many rows as `tokens` fill. With `shift_labels`, each needs one token more than it holds."""
        end = (len(tokens.ids) - self.shift_labels) // self.seq_len * self.seq_len
        edges = np.arange(0, end + 1, self.seq_len)
        labels = self._next_tokens(tokens, self.boundaries)[:end] if self.shift_labels else None
        return self._rows(tokens.cut_at(edges) if self.boundaries or tokens.kept is not None else tokens, edges, labels)

    def whole_documents(self, tokens: Tokens, edges: np.ndarray) -> Rows:
        """Rows that part at `edges`, which lie between documents. None of those is empty."""
        return self._rows(tokens, edges, self._next_tokens(tokens, True) if self.shift_labels else None)

    @staticmethod
    def _next_tokens(tokens: Tokens, within_documents: bool) -> np.ndarray:
        if not within_documents:
            return tokens.ids[1:]
        return _ignored_at(np.roll(tokens.ids, -1), np.cumsum(tokens.lengths[tokens.lengths > 0]) - 1)

    def _rows(self, tokens: Tokens, edges: np.ndarray, labels: np.ndarray | None) -> Rows:
        by_token = dict(zip(self.names, (tokens.ids, *tokens.others), strict=True))
        by_document = (
            {} if tokens.kept is None else {n: tokens.kept[n].combine_chunks() for n in tokens.kept.schema.names}
        )
        if labels is not None:
            by_token["labels"] = labels
        elif self.boundaries and "labels" in by_token:  # a model would learn each first one from the document before
            by_token["labels"] = _ignored_at(by_token["labels"], tokens.starts)
        if self.boundaries:
            by_token["position_ids"] = tokens.positions()
            by_document = {"seq_lengths": tokens.lengths.astype(np.int32), **by_document}
        offsets = edges.astype(np.int32)
        columns = {name: pa.ListArray.from_arrays(offsets, values[: edges[-1]]) for name, values in by_token.items()}
        if by_document:
            offsets = np.searchsorted(tokens.starts, edges).astype(np.int32)
            columns |= {name: pa.ListArray.from_arrays(offsets, values) for name, values in by_document.items()}
        if self.schema and [column.type for column in columns.values()] == self.schema.types:
            return ArrowRows(pa.Table.from_arrays(list(columns.values()), schema=self.schema))
        return ArrowRows(pa.table(columns))  # ids that int32 can't hold keep their own type


def _ignored_at(labels: np.ndarray, places: np.ndarray) -> np.ndarray:
    labels = labels.astype(np.result_type(labels, np.int32))
    labels[places] = IGNORED_LABEL
    return labels
