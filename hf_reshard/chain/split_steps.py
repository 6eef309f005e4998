"""The steps that select a split's rows, where it isn't made of blocks of the files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.filter import Filter
from hf_reshard.chain.function import Call, index_of
from hf_reshard.chain.op import Op, RowStep, trunk
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.selections import Slice, numbered_work
from hf_reshard.rows import Types
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.schema import jsontext
from hf_reshard.schema.conform import Row
from hf_reshard.seeds import derive, permutation
from hf_reshard.source.blocks import Part
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.rowwise import Change, Rowwise
from hf_reshard.stages.source import documents_of
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Share

MOST_ROW_BLOCKS = 100_000
Key = str | Sequence[str] | Callable[[Row], Any]


def hash_split(op: Op, part: Part, key: Key) -> Op:
    if isinstance(key, str):
        columns = [key]
    elif callable(key):
        columns = []
    else:
        columns = list(key)
    if missing := [name for name in columns if op.features is not None and name not in op.features]:
        raise ValueError(f"key: no column {missing[0]!r} among {list(op.features or ())}")
    # A split of a split must not reuse its hash, or one side would be empty.
    depth = sum(step.name == HashSplit.name for step in op.walk())
    lo, hi = math.ceil(part.lo * 2**64), math.ceil(part.hi * 2**64)
    member = _Member(key if callable(key) else tuple(columns), derive("hash", part.seed, depth), lo, hi)
    call = Call(member, RowFormatter(Types(op.hints if callable(key) else {}, False)))
    return HashSplit(op, call, tuple(columns), part)


@dataclass(frozen=True, eq=False)
class HashSplit(Filter):
    """The rows whose key's hash, as a fraction, lies in `part`."""

    key_columns: tuple[str, ...]
    part: Part

    name = "hash_split"

    def settings(self) -> dict[str, Any]:
        return {"key": self.key_columns, **_settings_of(self.part)}


def _settings_of(part: Part) -> dict[str, Any]:
    return {"seed": part.seed, "part": f"{part.lo}:{part.hi}"}


@dataclass(frozen=True)
class _Member:
    key: tuple[str, ...] | Callable[[Row], Any]
    seed: int
    lo: int
    hi: int

    def __call__(self, row: Row) -> bool:
        values = [self.key(row)] if callable(self.key) else [row[name] for name in self.key]
        return self.lo <= xxhash.xxh3_64_intdigest(jsontext.dumps(_canonical(values)), self.seed) < self.hi


def _canonical(value: Any) -> Any:
    """The same key whether or not other files have widened its type, or added fields to it."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value) if value[name] is not None}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


@dataclass(frozen=True, eq=False)
class RowHashes(RowStep):
    """The rows whose place in the files has a hash that lies in `part`. A row that comes twice has one hash."""

    part: Part

    name = "row_hashes"
    drops_rows = True
    passes_splits = False

    def settings(self) -> dict[str, Any]:
        return _settings_of(self.part)

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        earlier_splits = sum(isinstance(step, RowHashes) for step in trunk(self.parent))
        lo = math.ceil(self.part.lo * 2**63)
        hi = math.ceil(self.part.hi * 2**63)

        def keep(chunk: Chunk) -> Chunk:
            origins = (documents_of(chunk.after(row))[0] for row in range(len(chunk)))
            hashes = (derive(self.part.seed, earlier_splits, one.space.name_of(one.position)) for one in origins)
            return chunk.keep([row for row, value in enumerate(hashes) if lo <= value < hi])

        return Rowwise(parent, Change(keep))


@dataclass(frozen=True, eq=False)
class RowBlocks(RowStep):
    """Blocks by row number, as after a take, a sample or a pack."""

    part: Part

    name = "blocks"
    depends_on_order = drops_rows = True
    acts_on_single_rows = passes_splits = False

    def settings(self) -> dict[str, Any]:
        return _settings_of(self.part)

    @property
    def depth(self) -> int:
        """It seeds the blocks, so that a split of a split has others. Steps that select no rows don't count."""
        return sum(not (op.maps_rows or op.only_reorders or op.name == "map") for op in trunk(self.parent))

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        _refuse_repeats(self.parent, context)
        return numbered_work(self, context, share)

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        total = self.parent.count(context.but(epoch=0))
        count = max(min(total, MOST_ROW_BLOCKS), 1)
        ranks = permutation(derive("blocks", self.part.seed, self.depth), count)
        member = (ranks >= round(self.part.lo * count)) & (ranks < round(self.part.hi * count))

        def keep(chunk: Chunk) -> Chunk:
            start = index_of(chunk, 0)
            return chunk.keep([i for i in range(len(chunk)) if member[(start + i) * count // total]])

        return Rowwise(parent, Change(keep))

    def scan(self, consumers: int) -> str:
        return "counts all rows"


@dataclass(frozen=True, eq=False)
class RowRange(Slice):
    """A split by rows."""

    def selected(self, work: Work, context: ReadContext) -> Work:
        _refuse_repeats(self.parent, context)
        return super().selected(work, context)


def _refuse_repeats(op: Op, context: ReadContext) -> None:
    """Before `op` is split by its rows' numbers. Whether a blend's size repeats a source takes a count to tell."""
    base, repeating = trunk(op)[0], [one for one in op.walk() if one.repeats_rows]
    if not repeating or (repeating == [base] and isinstance(base, Blend) and base.has_rows_enough(context)):
        return
    raise ValueError(
        f"{repeating[0].name}() may give a row more than once, so this split would hold out rows that are also trained "
        "on; split first, and then repeat or combine the splits. A blend does that with splits="
    )
