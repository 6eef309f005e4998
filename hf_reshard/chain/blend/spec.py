"""From a blend's options to its operations: each source is split, shuffled and packed, and then each split blended."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.chain.blend.operation import STRATEGIES, Blend
from hf_reshard.chain.op import Op, Step
from hf_reshard.chain.pack import pack
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.chain.sources import hub_token
from hf_reshard.chain.splits import SPLIT_NAMES, exact_weights, named, parts_of, split_sources
from hf_reshard.errors import naming_source
from hf_reshard.seeds import derive
from hf_reshard.sizes import whole_number
from hf_reshard.source.blocks import Part
from hf_reshard.stages.pack.tokenizer import load_tokenizer
from hf_reshard.stages.schedule import ScheduleStage, Weights

_HELD_OUT = Fraction(1, 20)  # of each source, for each split that has a size and no weight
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
    schedule: Mapping[int, Any] | None = None
    split_seed: int = 0
    ramp: bool = False
    is_held_out: bool = False  # whether it is for one split of `blend_per_split`, and not the one to train on

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise ValueError(f"unknown mode={self.mode!r}; the modes are {', '.join(_MODES)}")
        if self.stopping_strategy not in (None, *STRATEGIES):
            raise ValueError(f"unknown stopping_strategy={self.stopping_strategy!r}; there are {', '.join(STRATEGIES)}")
        if self.split_by not in ("blocks", "rows"):
            raise ValueError(f'split_by={self.split_by!r} must be "blocks" or "rows"; for a key, use make_splits()')
        may_have_a_margin = self.sizes is not None and self.mode == "weighted"
        if self.margin is not None and not (may_have_a_margin and 1 <= self.margin < math.inf):
            raise ValueError(f'margin={self.margin!r} must be at least 1, and needs sizes= and mode="weighted"')
        if self.pack is not None and not (isinstance(self.pack, Mapping) and "seq_len" in self.pack):
            raise ValueError('pack= takes the arguments of pack() as a dict, such as {"seq_len": 2048}')
        if self.seed is not None:
            whole_number(self.seed, "seed")
        whole_number(self.split_seed, "split_seed")
        self._check_schedule()
        self.split_sizes()  # it refuses sizes that don't match the splits

    def _check_schedule(self) -> None:
        if self.schedule is not None and not isinstance(self.schedule, Mapping):
            raise ValueError("schedule= takes a dict from a row to the weights that begin there, as in {1000: [3, 7]}")
        if self.schedule and (self.margin is not None or self.mode != "weighted"):
            raise ValueError('schedule= needs mode="weighted", and goes without margin=')
        if self.ramp not in (True, False) or (self.ramp and not self.schedule):
            raise ValueError(f"ramp={self.ramp!r} must be True or False, and needs the stages to reach in schedule=")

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
        """`splits`, or else weights that no size changes, so that a longer run has the same held-out rows."""
        names = [name for name, size in self.split_sizes().items() if size != 0]
        if self.splits is not None or len(names) < 2:
            return self.splits
        training = training_split(names)
        held_out = {name: _HELD_OUT for name in names if name != training}
        return {**held_out, training: max(1 - sum(held_out.values()), Fraction(1, 2))}

    def follows_the_schedule(self, split: str) -> bool:
        return not self.is_held_out and split == training_split(self.split_sizes())

    def split_of(self, ops: list[Op], part: Part) -> list[Op]:
        return split_sources(ops, part, self.split_by)

    def _stages(self, weights: Any, names: list[str]) -> dict[int, list[Any]]:
        """The weights as they were given, by the row at which they begin. It is empty if there are none."""
        given = {} if weights is None else {0: ("weights", weights)}
        for key, later in (self.schedule or {}).items():
            row = whole_number(int(key) if isinstance(key, str) and key.isdigit() else key, "a row in schedule")
            given[row] = f"schedule[{row}]", later
        if given and 0 not in given:
            raise ValueError("schedule= needs weights= too, for the rows before its first stage")
        return {row: _listed(given[row][1], names, given[row][0]) for row in sorted(given)}

    def build(self, sources: Mapping[str, Op], weights: Any) -> dict[str, Op]:
        """A blend for each split. `weights` are a list, a dict of names, text such as "3,7", or None."""
        stages, splits = self._stages(weights, list(sources)), self.split_weights()
        parts = None if splits is None else parts_of(splits, int(self.split_seed))
        packing, blends = dict(self.pack or {}), dict[str, Op]()
        if packing.get("tokenizer") is not None:
            needs_end = packing.get("eos") is None
            packing["tokenizer"] = load_tokenizer(packing["tokenizer"], hub_token(sources.values()), needs_end)
        call = partial(BlendCall, replace(self, pack=packing or None), dict(sources), weights)
        for split, size in self.split_sizes().items():
            if parts is not None and split not in parts and size:
                raise ValueError(f"sizes asks for {size} rows of {split!r}, but its weight in splits is 0")
            if size == 0 or (parts is not None and split not in parts):
                continue
            ops = list(sources.values()) if parts is None else self.split_of(list(sources.values()), parts[split])
            own = stages if self.follows_the_schedule(split) else dict(islice(stages.items(), 1))
            blend = self._of_split(dict(zip(sources, ops, strict=True)), own, packing, size)
            blends[split] = blend.variant(made_by=call(split)) if parts or self.schedule else blend
        return blends

    def _of_split(
        self, sources: dict[str, Op], stages: dict[int, list[Any]], packing: dict[str, Any], size: int | None
    ) -> Blend:
        is_used = [not stages or any(float(one[n]) for one in stages.values()) for n in range(len(sources))]
        stages = {row: list(compress(one, is_used)) for row, one in stages.items()}
        shares = exact_weights(stages[0], "weights") if stages else None
        used = dict(compress(sources.items(), is_used))
        if self.mode != "weighted" and len(set(shares or ())) > 1:
            raise ValueError(f"mode={self.mode!r} gives every source the same share, so its weights must be equal")
        if self.source_column and any(self.source_column in op.hints for op in used.values()) and not self.pack:
            raise ValueError(f"source_column={self.source_column!r} is already a column of a source")
        ops = tuple(self._prepared(name, op, n, packing) for n, (name, op) in enumerate(used.items()))
        idle = []
        for name in (name for name in sources if name not in used):
            with suppress(ValueError):  # one that is never read need not be fit to pack
                idle.append((name, self._prepared(name, sources[name], 0, packing)))
        return replace(self._blend(ops, tuple(used), stages, shares, size), idle=tuple(idle), listed=tuple(sources))

    def _prepared(self, name: str, op: Op, number: int, packing: dict[str, Any]) -> Op:
        if self.seed is not None:
            op = Shuffle(op, derive(int(self.seed), number))
        with naming_source(name, ValueError):
            return pack(op, **packing) if packing else op

    def _blend(
        self,
        ops: tuple[Op, ...],
        names: tuple[str, ...],
        given: dict[int, list[Any]],
        shares: list[Fraction] | None,
        size: int | None,
    ) -> Blend:
        stages = [ScheduleStage(row, normalised(weights)) for row, weights in given.items()]
        if self.mode != "weighted":
            weights = (1 / len(ops),) * len(ops)
        elif stages:
            weights = stages[0].weights
        else:
            weights = None
        default = "first_exhausted" if given and self.mode != "concatenate" else "all_exhausted_without_replacement"
        strategy = default if self.mode == "concatenate" else self.stopping_strategy or default
        if size is not None and self.mode != "weighted":
            size = -(-size // len(ops)) * len(ops)
        return Blend(
            ops,
            names,
            weights,
            strategy,
            in_sequence=self.mode == "concatenate",
            source_column=self.source_column,
            rows_wanted=size,
            margin=self.margin,
            shares=tuple(shares) if shares else None,
            schedule=tuple(stages[1:]),
            ramp=bool(self.ramp and stages[1:]),
            seed=None if self.seed is None else int(self.seed),
            packs=bool(self.pack),
        )


class BlendCall(NamedTuple):
    """How a split of a blend was asked for, as its `made_by`."""

    spec: BlendSpec
    sources: dict[str, Op]
    weights: Any
    split: str


def training_split(names: Collection[str]) -> str:
    return "train" if "train" in names else next(iter(names))


def seeded(blend: Blend, seed: int) -> Blend:
    """A blend that has no seed, shuffled as `seed=` shuffles it. Its splits keep their rows."""

    def shuffled(source: Op, number: int) -> Op:
        if blend.packs and isinstance(source, Step):
            return source.on(Shuffle(source.parent, derive(seed, number)))
        return Shuffle(source, derive(seed, number))

    sources = tuple(shuffled(source, number) for number, source in enumerate(blend.sources))
    idle = tuple((name, shuffled(source, 0)) for name, source in blend.idle)
    return replace(blend, sources=sources, idle=idle, seed=seed)


def placed(blend: Blend, source: Op, number: int) -> Op:
    """One of a blend's sources as it would be if it were source `number`."""
    if blend.seed is None:
        return source
    shuffle = source.inputs[0] if blend.packs else source
    assert isinstance(shuffle, Shuffle) and isinstance(source, Step)
    shuffle = replace(shuffle, seed=derive(blend.seed, number))
    return source.on(shuffle) if blend.packs else shuffle


def _listed(weights: Any, names: list[str], option: str) -> list[Any]:
    """One for each source, checked."""
    if isinstance(weights, Mapping):
        weights = {str(name): weight for name, weight in weights.items()}
        if set(weights) != set(names):
            raise ValueError(f"{option} name {list(weights)}, but the sources are {names}")
        weights = [weights[name] for name in names]
    if not isinstance(weights, Iterable):
        raise ValueError(f"{option} must be a list of weights, or a dict of them by source, not {weights!r}")
    listed = weights.split(",") if isinstance(weights, str) else list(weights)
    if len(listed) != len(names):
        where = "" if option == "weights" else f" in {option}"
        raise ValueError(f"there are {len(listed)} weights for {len(names)} sources{where}")
    exact_weights(listed, option)
    return listed


def normalised(given: list[Any]) -> Weights:
    """As Megatron does it, in floats: their last bits break ties in its order."""
    weights = np.array([float(weight) for weight in given])
    return tuple((weights / np.sum(weights)).tolist())
