"""make_splits: disjoint parts of a dataset, by blocks, by rows, or by a key."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

import xxhash

from hf_reshard.chain.filter import Filter
from hf_reshard.chain.function import Call, index_of
from hf_reshard.chain.op import Op, RowStep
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
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Share

MOST_ROW_BLOCKS = 100_000
SPLIT_NAMES = ("train", "validation", "test")
Key = str | Sequence[str] | Callable[[Row], Any]


def exact_weights(values: Sequence[Any], option: str) -> list[Fraction]:
    """Numbers, or text that spells them, as fractions that add up to 1. 0.3 is three tenths."""
    weights = []
    for value in values:
        try:
            weights.append(Fraction(str(value).strip()))
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"{option}: {value!r} is not a finite number") from None
        if weights[-1] < 0:
            raise ValueError(f"{option}: {value!r} is negative")
    if not sum(weights):
        raise ValueError(f"{option}: all are zero, and at least one must be positive")
    return [weight / sum(weights) for weight in weights]


def named(values: Any, option: str, names: Sequence[str] = SPLIT_NAMES) -> dict[str, Any]:
    """A dict as it is; a list, or text such as "98,1,1", under `names`."""
    if isinstance(values, Mapping):
        return {str(name): value for name, value in values.items()}
    listed = values.replace("/", ",").split(",") if isinstance(values, str) else values
    listed = list(listed) if hasattr(listed, "__iter__") else [listed]
    if len(listed) > len(names):
        raise ValueError(f"{option} has {len(listed)} entries, which doesn't match the splits {list(names)}")
    return dict(zip(names, listed, strict=False))


def make_splits(op: Op, weights: Any, by: str, key: Key | None, seed: int) -> dict[str, Op]:
    """Splits of weight zero are left out."""
    if by not in ("blocks", "rows", "hash"):
        raise ValueError(f'by={by!r} must be "blocks", "rows" or "hash"')
    if (by == "hash") != (key is not None):
        raise ValueError('by="hash" and key= go together: rows with the same key stay in one split')
    parts = named(weights, "splits")
    edges = pairwise([Fraction(0), *accumulate(exact_weights(list(parts.values()), "splits"))])
    return {
        name: _split(op, Part(seed, lo, hi), by, key) for name, (lo, hi) in zip(parts, edges, strict=True) if lo < hi
    }


def _split(op: Op, part: Part, by: str, key: Key | None) -> Op:
    if (part.lo, part.hi) == (0, 1):
        return op
    if by == "rows":
        return Slice(op, part.lo, None if part.hi == 1 else part.hi)
    if key is None:
        return op.with_blocks(part) or RowBlocks(op, part)
    columns = [key] if isinstance(key, str) else [] if callable(key) else list(key)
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
class RowBlocks(RowStep):
    """Blocks by row number, where rows no longer come straight from files: after a take, a sample or a pack."""

    part: Part

    name = "blocks"
    depends_on_order = drops_rows = True
    acts_on_single_rows = False

    def settings(self) -> dict[str, Any]:
        return _settings_of(self.part)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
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

    def with_blocks(self, part: Part) -> Op | None:
        return None
