"""From a blend's options to its operations: each source is split, shuffled and packed, and then each split blended."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import STRATEGIES, Blend
from hf_reshard.ops.pack.operation import pack
from hf_reshard.ops.pack.tokenizer import load_tokenizer
from hf_reshard.ops.shuffle.operation import Shuffle
from hf_reshard.ops.shuffle.shards import ShuffleRequest
from hf_reshard.ops.source import hub_token
from hf_reshard.ops.splits import SPLIT_NAMES, exact_weights, make_splits, named
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import derive
from hf_reshard.sizes import whole_number

# With seed=, the sources' shuffle windows hold this many rows together, and each at least the fewest.
BLEND_WINDOW_ROWS: Pinned[int] = 20_000
FEWEST_SOURCE_WINDOW_ROWS: Pinned[int] = 256
SMALLEST_SPLIT: Pinned[Fraction] = Fraction(1, 100)
_MODES = ("weighted", "interleave", "concatenate")


@dataclass(frozen=True)
class BlendSpec:
    """The options of `blend()`, checked."""

    splits: Any = None
    split_by: str = "blocks"
    sizes: Any = None
    mode: str = "weighted"
    margin: float | None = None
    pack: Mapping[str, Any] | None = None
    stopping_strategy: str | None = None
    source_column: str | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise ValueError(f"unknown mode={self.mode!r}; the modes are {', '.join(_MODES)}")
        if self.stopping_strategy not in (None, *STRATEGIES):
            raise ValueError(f"unknown stopping_strategy={self.stopping_strategy!r}; there are {', '.join(STRATEGIES)}")
        if self.split_by not in ("blocks", "rows"):
            raise ValueError(f'split_by={self.split_by!r} must be "blocks" or "rows"; for a key, use make_splits()')
        if self.margin is not None and not (
            self.sizes is not None and self.mode == "weighted" and 1 <= self.margin < math.inf
        ):
            raise ValueError(f'margin={self.margin!r} must be at least 1, and needs sizes= and mode="weighted"')
        if self.pack is not None and not (isinstance(self.pack, Mapping) and "seq_len" in self.pack):
            raise ValueError('pack= takes the arguments of pack() as a dict, such as {"seq_len": 2048}')
        if self.seed is not None:
            whole_number(self.seed, "seed")
        self.split_sizes()

    def split_sizes(self) -> dict[str, int | None]:
        """Each split's size, or None for all that it has."""
        names = list(named(self.splits, "splits")) if self.splits is not None else None
        if self.sizes is None:
            return dict.fromkeys(names or ["train"])
        sizes = named(self.sizes, "sizes", names or SPLIT_NAMES)
        sizes = {name: None if size is None else whole_number(size, f"sizes[{name!r}]") for name, size in sizes.items()}
        if names is not None and set(sizes) != set(names):
            raise ValueError(f"sizes {list(sizes)} don't match the splits {names}")
        return {name: sizes[name] for name in names or sizes}

    @property
    def gives_splits(self) -> bool:
        return self.splits is not None or isinstance(self.sizes, Mapping) or len(self.split_sizes()) > 1

    def split_weights(self) -> Any:
        """`splits`; or so that several sized splits never share rows, their sizes' proportions, at least 1% each."""
        sizes = {name: size for name, size in self.split_sizes().items() if size != 0}
        if self.splits is not None or len(sizes) < 2:
            return self.splits
        known = {name: size for name, size in sizes.items() if size is not None}
        if len(known) < len(sizes):
            raise ValueError('a size of None among several splits needs splits=, such as "98,1,1"')
        return {name: max(Fraction(size, sum(known.values())), SMALLEST_SPLIT) for name, size in known.items()}

    def build(self, sources: Mapping[str, Op], weights: Sequence[Any] | None) -> dict[str, Op]:
        if weights is not None and len(weights) != len(sources):
            raise ValueError(f"there are {len(weights)} weights for {len(sources)} sources")
        shares = None if weights is None else exact_weights(weights, "weights")
        if shares is not None:
            sources = {name: op for (name, op), share in zip(sources.items(), shares, strict=True) if share}
            weights = [float(weight) for weight, share in zip(weights or (), shares, strict=True) if share]
            shares = [share for share in shares if share]
        if self.mode != "weighted" and len(set(shares or ())) > 1:
            raise ValueError(f"mode={self.mode!r} gives every source the same share, so its weights must be equal")
        if self.source_column and any(self.source_column in op.hints for op in sources.values()) and not self.pack:
            raise ValueError(f"source_column={self.source_column!r} is already a column of a source")
        packing, splits = dict(self.pack or {}), self.split_weights()
        if packing.get("tokenizer") is not None:
            packing["tokenizer"] = load_tokenizer(
                packing["tokenizer"], hub_token(sources.values()), packing.get("eos") is None
            )
        parts = [
            None if splits is None else make_splits(op, splits, self.split_by, None, self.seed or 0)
            for op in sources.values()
        ]
        blends: dict[str, Op] = {}
        for split, size in self.split_sizes().items():
            if size == 0:
                continue
            if parts[0] is not None and split not in parts[0]:
                if size is not None:
                    raise ValueError(f"sizes asks for {size} rows of {split!r}, but its weight in splits is 0")
                continue
            ops = [op if own is None else own[split] for op, own in zip(sources.values(), parts, strict=True)]
            ops = [self._prepared(op, number, len(ops), packing) for number, op in enumerate(ops)]
            blends[split] = self._blend(tuple(ops), tuple(sources), weights, shares, size)
        return blends

    def _prepared(self, op: Op, number: int, count: int, packing: dict[str, Any]) -> Op:
        if self.seed is not None:
            op = Shuffle(
                op,
                ShuffleRequest(
                    derive(int(self.seed), number), max(BLEND_WINDOW_ROWS // count, FEWEST_SOURCE_WINDOW_ROWS)
                ),
            )
        return pack(op, **packing) if packing else op

    def _blend(
        self,
        ops: tuple[Op, ...],
        names: tuple[str, ...],
        given: Sequence[Any] | None,
        shares: list[Fraction] | None,
        size: int | None,
    ) -> Op:
        # Normalised as Megatron does, in floats: their last bits break ties in its order.
        weights = None if given is None else tuple((np.array(given, float) / np.sum(np.array(given, float))).tolist())
        if self.mode != "weighted":
            weights = (1 / len(ops),) * len(ops)
        default = (
            "first_exhausted"
            if given is not None and self.mode != "concatenate"
            else "all_exhausted_without_replacement"
        )
        strategy = default if self.mode == "concatenate" else self.stopping_strategy or default
        blend = Blend(ops, names, weights, strategy, self.mode == "concatenate", self.source_column)
        if size is not None and self.mode != "weighted":
            size = -(-size // len(ops)) * len(ops)
        return replace(blend, rows_wanted=size, margin=self.margin, shares=tuple(shares) if shares else None)
