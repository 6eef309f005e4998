"""Sources that aren't files: an Arrow table, and mock tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, List, Value

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import derive, hashes
from hf_reshard.plan.shares import Share
from hf_reshard.rows import ArrowRows, Rows
from hf_reshard.streams.base import Stream, narrow
from hf_reshard.streams.listed import Listed

MOCK_TOKEN_BYTES: Pinned[int] = 4


@dataclass(frozen=True, eq=False)
class Table(Op):
    """The rows of a stock `Dataset`."""

    dataset: Dataset  # in Arrow format

    def open(self, context: ReadContext, share: Share) -> Stream:
        def rows(start: int, stop: int) -> Rows:
            return ArrowRows(self.dataset[start:stop])

        return narrow(Listed(len(self.dataset), rows, self.size // max(len(self.dataset), 1)), share)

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
class Mock(Op):
    """Random tokens, computed from each row's number."""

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

        return narrow(Listed(self.rows, rows, MOCK_TOKEN_BYTES * self.seq_len), share)

    @property
    def features(self) -> Features:
        return Features({"input_ids": List(Value("int32"))})

    @cached_property
    def size(self) -> int:
        return MOCK_TOKEN_BYTES * self.rows * self.seq_len
