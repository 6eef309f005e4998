"""`blend`, `blend_per_split`, `mock_dataset`, and what the stock combining functions do with our datasets."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from datasets import Dataset, DatasetDict, DatasetInfo, Features, IterableDatasetDict

from hf_reshard.chain.blend.spec import BlendSpec, training_split
from hf_reshard.chain.combine import Concat, Zip
from hf_reshard.chain.op import Op
from hf_reshard.chain.sources import Mock, Table
from hf_reshard.chain.splits import named
from hf_reshard.errors import naming_source
from hf_reshard.hf import _compat
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.hf.dataset_dict import ShardedDatasetDict
from hf_reshard.hf.load import load_dataset
from hf_reshard.hf.options import parse_options
from hf_reshard.hf.sources import list_groups, named_sizes, open_sources, patterns_of
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.sizes import whole_number
from hf_reshard.storage.files import Access, File
from hf_reshard.work.shares import Rank


def blend(
    sources: Any,
    weights: Any = None,
    *,
    splits: Any = None,
    split_by: str = "blocks",
    sizes: Any = None,
    mode: str = "weighted",
    margin: float | None = None,
    pack: Mapping[str, Any] | None = None,
    stopping_strategy: str | None = None,
    source_column: str | None = None,
    seed: int | None = None,
    schedule: Mapping[int, Any] | None = None,
    ramp: bool = False,
    split_seed: int = 0,
) -> Any:
    """Sources merged by weight, in Megatron's order. With `splits`, or `sizes` by split, it gives a dict of datasets.

    Args:
        sources: `ShardedDataset`s, `Dataset`s, file patterns, or dicts of arguments for `load_dataset`. They may be in
            a list, in a dict of names, or in a flat list with their weights, such as ["30", a, "70", b].
        weights: A list, or a dict by name. They count rows. By default, each source's number of rows.
        splits: Weights such as "98,1,1". Each source is split first, so one that repeats never leaks.
        split_by: "blocks" (random, with no scan) or "rows" (in order, after a count).
        sizes: The exact number of rows, or a list or dict with one for each split. Short sources repeat. Without
            `splits`, 5% of each source is held out for each split but the training one.
        mode: "weighted"; "interleave" for equal turns; or "concatenate" for one source after another.
        margin: With `sizes`, take this many times each source's share, as Megatron does with 1.005.
        pack: Arguments of `ShardedDataset.pack`. Each source is packed first, so weights and sizes count sequences.
        stopping_strategy: Without `sizes`: "first_exhausted", "all_exhausted" (short sources repeat), or
            "all_exhausted_without_replacement". By default the first with weights, and the last without.
        source_column: Add a column of this name, with each row's source.
        seed: Shuffles each source. With none, sources are read in order.
        schedule: {row: weights}. From that row of the whole blend on, those weights hold. 0 pauses a source. Only
            the training split follows it.
        ramp: Whether the weights move in a straight line from each stage to the next. `weights` are those of row 0.
        split_seed: Chooses the splits' rows.
    """
    spec = BlendSpec(splits, split_by, sizes, mode, margin, pack, stopping_strategy, source_column, seed, schedule)
    return _blended(replace(spec, split_seed=split_seed, ramp=ramp), sources, weights)


def _blended(spec: BlendSpec, sources: Any, weights: Any = None) -> Any:
    given, weights = named_sources(sources, weights)
    given = {
        name: load_source(name, one) if isinstance(one, dict) and _is_arguments(one) else one
        for name, one in given.items()
    }
    blends = spec.build(_operations(given, spec), weights)
    if not blends and not spec.gives_splits:
        [unsized] = replace(spec, sizes=None).build(_operations(given, spec), weights).values()
        return _like(list(given.values()), unsized).take(0)
    found = {name: _like(list(given.values()), op, split=name) for name, op in blends.items()}
    return ShardedDatasetDict(found) if spec.gives_splits else found["train"]


def blend_per_split(blends: Any, *, sizes: Any = None, **options: Any) -> ShardedDatasetDict:
    """A blend for each split, from sources of its own.

    Args:
        blends: A dict from splits' names to what `blend` takes as sources, to a pair (sources, weights), or to None to
            leave the split out. A list means train, validation and test.
        sizes: Each split's number of rows, as a list or a dict.
        options: The other arguments of `blend`, except `splits`.
    """
    if options.get("splits") is not None:
        raise ValueError("blend_per_split() gives each split its own sources, so it takes no splits=")
    given = named(blends, "blends")
    sizes, found = named_sizes(sizes, list(given)), ShardedDatasetDict()
    weights = options.pop("weights", None)
    for name, sources in given.items():
        if sources is None and sizes[name]:
            raise ValueError(f"sizes asks for {sizes[name]} rows of {name!r}, which has no sources")
        if sources is not None and sizes[name] != 0:
            pair = isinstance(sources, tuple) and len(sources) == 2 and _is_weights(sources[1])
            spec = BlendSpec(sizes=sizes[name], is_held_out=name != training_split(given), **options)
            found[name] = _blended(spec, *(sources if pair else (sources, weights)))
            _compat.name_split(found[name], name)
    return found


def mock_dataset(num_rows: int, *, seq_len: int, vocab_size: int, seed: int = 0) -> ShardedDataset:
    """Rows of random `input_ids`, for smoke runs. They shard, shuffle and resume like any others.

    Args:
        num_rows: How many rows. They take no memory or disk.
        seq_len: Tokens in a row.
        vocab_size: Ids are below this.
        seed: Chooses the ids.
    """
    sizes = (
        whole_number(num_rows, "num_rows"),
        whole_number(seq_len, "seq_len", 1),
        whole_number(vocab_size, "vocab_size", 1),
    )
    return ShardedDataset._of(Mock(*sizes, whole_number(seed, "seed")))


def _is_weight(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _is_weights(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple) and all(map(_is_weight, value)))


def _is_arguments(source: dict[Any, Any]) -> bool:
    return not isinstance(source, DatasetDict | IterableDatasetDict)


def load_source(name: str, arguments: Mapping[str, Any]) -> ShardedDataset:
    """One that is given as its arguments for `load_dataset`. It needs no `path`, `split` or `streaming`."""
    with naming_source(name):
        if "weight" in arguments:
            raise ValueError("its weight goes in the blend's weights=")
        dataset = load_dataset(**{"path": "reshard", "split": "train", **arguments, "streaming": True})
        _operation(dataset)
        return dataset


def named_sources(sources: Any, weights: Any) -> tuple[dict[str, Any], Any]:
    if not isinstance(sources, Mapping):
        listed = list(sources) if isinstance(sources, list | tuple) else [sources]
        if any(map(_is_weight, listed)):
            if len(listed) % 2 or not all(map(_is_weight, listed[::2])) or any(map(_is_weight, listed[1::2])):
                odd = "; this one has an odd length" if len(listed) % 2 else ""
                raise ValueError(f'a flat list must alternate weights and sources, as in ["30", a, "70", b]{odd}')
            if weights is not None:
                raise ValueError("weights are given twice: in the flat list, and as weights=")
            listed, weights = listed[1::2], listed[::2]
        # A pattern is named by itself; anything else, or a repeat, by its place in the list.
        texts = [File(os.fspath(s), 0, "", "").location if isinstance(s, str | os.PathLike) else None for s in listed]
        sources = {text if text and texts.count(text) == 1 else str(n): listed[n] for n, text in enumerate(texts)}
    if not sources:
        raise ValueError("a blend needs at least one source")
    return {str(name): source for name, source in sources.items()}, weights


def _operations(sources: Mapping[str, Any], spec: BlendSpec) -> dict[str, Op]:
    patterns = {name: s for name, s in sources.items() if isinstance(s, str | os.PathLike | list | tuple)}
    options = replace(parse_options({}, None), spec=spec)
    groups = list_groups(patterns_of(patterns, None, Access()), options, Access(), are_sources=True)
    opened = open_sources(groups, options, apart=True) if groups else {}
    for name in sources.keys() - opened.keys():
        with naming_source(name):
            opened[name] = _operation(sources[name])
    return {name: opened[name] for name in sources}


def _operation(source: Any) -> Op:
    if isinstance(source, Dataset):
        return Table(source.with_format("arrow"))
    if not isinstance(source, ShardedDataset):
        raise TypeError(
            "a source must be a ShardedDataset, a Dataset, a file pattern or a dict of arguments, not "
            f"{type(source).__name__}; load it with hf_reshard.load_dataset(..., split=...)"
        )
    if source._plan.resumes:
        raise ValueError("call resume_from() on the combined dataset, not on its sources")
    return source._op


def _like(sources: Sequence[Any], op: Op, info: Any = None, split: Any = None) -> ShardedDataset:
    """`op` as a dataset, with the rank, format and tokens that its sources share."""
    ours = [source for source in sources if isinstance(source, ShardedDataset)]
    nodes = {source._plan.node if source._op.per_rank else None for source in ours}
    if any(nodes) and (len(nodes) > 1 or len(ours) < len(sources)):
        raise ValueError(
            "some sources are split by node and others not, or not alike; split the combined dataset instead"
        )
    tokens = {repo: token for source in ours for repo, token in source._formatter.tokens.items()}
    formats = {source._formatter.format for source in ours}
    dataset = ShardedDataset._of(op, info, split, tokens)
    return dataset._with(ReadPlan(op, next(filter(None, nodes), Rank())), formats.pop() if len(formats) == 1 else None)


def stock_split(dataset: ShardedDataset, rank: int, world_size: int, strategy: str = "auto") -> ShardedDataset:
    return dataset.split_by_node(rank, world_size)


def stock_interleave(
    datasets: list[ShardedDataset],
    probabilities: Any = None,
    seed: int | None = None,
    info: Any = None,
    split: Any = None,
    stopping_strategy: str = "first_exhausted",
) -> ShardedDataset:
    """The ratio is exact rather than drawn at random, so `seed` has nothing to decide."""
    spec = BlendSpec(mode="interleave" if probabilities is None else "weighted", stopping_strategy=stopping_strategy)
    ops = {str(number): _operation(dataset._with_features()) for number, dataset in enumerate(datasets)}
    blended = replace(spec.build(ops, probabilities)["train"], looks_ahead=True)  # type: ignore[call-arg]
    return _like(datasets, blended, info or _merged_info(datasets), split)


def stock_concatenate(
    dsets: list[ShardedDataset], info: Any = None, split: Any = None, axis: int = 0
) -> ShardedDataset:
    ops = tuple(_operation(dataset._with_features()) for dataset in dsets)
    names = [name for op in ops for name in op.hints]
    if axis not in (0, 1) or (axis == 1 and len(set(names)) < len(names)):
        raise ValueError(f"axis must be 0, or 1 for datasets with different column names; these have {names}")
    return _like(dsets, Zip(ops) if axis else Concat.of(ops), info or _merged_info(dsets), split)


def _merged_info(datasets: list[ShardedDataset]) -> DatasetInfo:
    return DatasetInfo.from_merge([dataset.info for dataset in datasets])


def stock_aligned(datasets: list[Any]) -> list[Any]:
    """Ours and stock ones, each with nulls for the columns that only others have.

    Stock code fills those in only as it reads Arrow batches, which it doesn't get from us.
    """
    typed = list(map(_compat.with_features, datasets))
    every = {name: feature for dataset in typed for name, feature in (dataset.features or {}).items()}

    def filled(dataset: Any) -> Any:
        lacking = {name: feature for name, feature in every.items() if name not in (dataset.features or every)}
        if not lacking:
            return dataset
        features = Features({**dataset.features, **lacking})
        if isinstance(dataset, ShardedDataset):
            return dataset.cast(features)
        return dataset.map(lambda row: dict.fromkeys(lacking), features=features)

    return list(map(filled, typed))
