"""Sources that aren't files: an Arrow table, and mock tokens."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, List, Value

from hf_reshard.ops.base import Op, spread
from hf_reshard.ops.context import ReadContext
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import derive, hashes
from hf_reshard.plan.shares import Share
from hf_reshard.rows import ArrowRows, Rows
from hf_reshard.streams.base import Stream
from hf_reshard.streams.listed import Listed

MOCK_TOKEN_BYTES: Pinned[int] = 4


@dataclass(frozen=True, eq=False)
class Table(Op):
    dataset: Dataset  # in Arrow format

    def open(self, context: ReadContext, share: Share) -> Stream:
        def rows(start: int, stop: int) -> Rows:
            return ArrowRows(self.dataset[start:stop])

        return spread(Listed(len(self.dataset), rows, self.size // max(len(self.dataset), 1)), context, share)

    def describe(self) -> str:
        return f"table(rows={len(self.dataset)})"

    @property
    def features(self) -> Features:
        return self.dataset.features

    @cached_property
    def size(self) -> int:
        return self.dataset.data.nbytes


@dataclass(frozen=True, eq=False)
class Mock(Op):
    rows: int
    seq_len: int
    vocab_size: int
    seed: int

    def open(self, context: ReadContext, share: Share) -> Stream:
        schema = self.features.arrow_schema

        def rows(start: int, stop: int) -> Rows:
            noise = hashes(derive("mock", self.seed), (stop - start) * self.seq_len, start * self.seq_len)
            tokens = (noise % np.uint64(self.vocab_size)).astype(np.int32)
            offsets = np.arange(stop - start + 1, dtype=np.int32) * self.seq_len
            return ArrowRows(pa.table([pa.ListArray.from_arrays(offsets, tokens)], schema=schema))

        return spread(Listed(self.rows, rows, MOCK_TOKEN_BYTES * self.seq_len), context, share)

    def describe(self) -> str:
        return f"mock({self.rows}, seq_len={self.seq_len}, vocab_size={self.vocab_size}, seed={self.seed})"

    @property
    def features(self) -> Features:
        return Features({"input_ids": List(Value("int32"))})

    @cached_property
    def size(self) -> int:
        return MOCK_TOKEN_BYTES * self.rows * self.seq_len
