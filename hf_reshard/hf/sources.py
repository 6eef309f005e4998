"""From patterns and options to one operation for each split."""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice
from typing import Any

from datasets import DownloadConfig, Features, Split
from datasets.data_files import EmptyDatasetError

from hf_reshard.chain import splits
from hf_reshard.chain.combine import Concat
from hf_reshard.chain.op import Op
from hf_reshard.chain.selections import Bound, Slice
from hf_reshard.chain.shuffle import Reshard
from hf_reshard.chain.sources import Source
from hf_reshard.errors import DataError, naming_source
from hf_reshard.formats.side_files import SMALL_BYTES, is_side_name
from hf_reshard.formats.unfinished import refuse_unfinished_folder
from hf_reshard.hf import _compat
from hf_reshard.hf.data_files import BUILDERS, Optional, for_builder, refuse_splits_of_side_files, with_members
from hf_reshard.hf.options import Options
from hf_reshard.schema.shape import merged
from hf_reshard.source import hive
from hf_reshard.source.files import Files
from hf_reshard.source.row_options import RowOptions
from hf_reshard.source.survey import PROBE_BYTES, Survey, survey
from hf_reshard.storage.cache import Cache, without_fsspec_cache
from hf_reshard.storage.files import SHIFT, Access, File, location_of, named
from hf_reshard.storage.globs import without_braces
from hf_reshard.storage.index import Index
from hf_reshard.storage.listing import first_names, list_files, listing_once
from hf_reshard.storage.remote import kind_of

Patterns = dict[str, list[str]]
_MOST_SIDE_FILES = 20


def patterns_of(data_files: Any, data_dir: Any, access: Access) -> Patterns:
    """Each split's patterns, made absolute."""
    base = os.fspath(data_dir or "")
    base = base.rstrip("/") if "://" in base else os.path.abspath(os.path.expanduser(base))
    if guessed := data_files is None:
        if not data_dir:
            raise ValueError('name the files to load with data_files=, such as "corpus/*.jsonl", or with data_dir=')
        data_files = _guessed_patterns(base, access)
    found = _compat.stock_patterns(_as_text(data_files))
    if empty := [name for name, patterns in found.items() if not patterns]:
        raise ValueError(f"data_files names no file for {empty[0]!r}")
    return {
        name: [Optional(p) if guessed else p for one in patterns for p in without_braces(_absolute(base, one))]
        for name, patterns in found.items()
    }


def stock_patterns_of(data_files: Any, data_dir: Any, download: DownloadConfig | None) -> Patterns:
    """The same, as the stock loader asks for it."""
    access = Access(download.storage_options, download.token) if download else Access()
    with listing_once(access, Index()) as once:
        return patterns_of(data_files, data_dir, once)


def _guessed_patterns(base: str, access: Access) -> Patterns:
    """The folder is listed by us: stock's listing would be a second one, and would find splits in side files."""

    def matches(pattern: str) -> list[str]:
        return [file.url for file in list_files([pattern], access, base) if not is_side_name(file.name)]

    try:
        # Shards in data/ settle it. Otherwise the whole tree is needed, and listing it first covers data/ too.
        if kind_of(base) == "hub" and not any("-of-" in name for name in first_names(f"{base}/data", access)):
            matches("**")
        patterns = _compat.folder_patterns(base, None if "::" in base else matches)
    except FileNotFoundError:
        refuse_unfinished_folder(base, access)
        raise EmptyDatasetError(f"The directory at {location_of(base)} doesn't contain any data files") from None
    if "::" not in base and "**" not in patterns.get("train", ()):
        in_splits = list(islice(_files_of(patterns, base, access), _MOST_SIDE_FILES + 1))
        if len(in_splits) <= _MOST_SIDE_FILES and all(file.size <= SMALL_BYTES for file in in_splits):
            refuse_splits_of_side_files(in_splits, lambda: list_files(["**"], access, base))
    return patterns


def _files_of(patterns: Patterns, base: str, access: Access) -> Iterator[File]:
    for pattern in chain.from_iterable(patterns.values()):
        with suppress(FileNotFoundError):
            yield from list_files([pattern], access, base)


def _absolute(base: str, pattern: str) -> str:
    pattern = without_fsspec_cache(pattern)
    return pattern if "://" in pattern else os.path.join(base, os.path.expanduser(pattern))


def _as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_text(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, str | os.PathLike) else [_as_text(item) for item in value]


def access_for(storage_options: Mapping[str, Any] | None, token: Any, given: Mapping[str, Any]) -> Access:
    """`given` are the loader's options."""
    storage_options = dict(storage_options or {})
    return Access(storage_options, token, cache=Cache.of(given.get("cache"), given.get("cache_size"), storage_options))


def index_for(index_dir: Any, access: Access, cache_dir: Any) -> Index:
    return Index(str(index_dir) if index_dir else cache_dir and os.path.join(cache_dir, "reshard-index"), access)


def list_groups(
    patterns: Patterns,
    options: Options,
    access: Access,
    cache_dir: Any = None,
    builder: str | None = None,
    are_sources: bool = False,
) -> dict[str, Files]:
    """The files of each split or source. `builder` is the stock builder's name that the user gave, if any."""
    listed, index = {}, index_for(options.index_dir, access, cache_dir)
    with listing_once(access, index) as once:
        for name, group in patterns.items():
            with naming_source(name) if are_sources or options.weights is not None else nullcontext():
                listed[name] = for_builder(group, once, options.format.format, builder)
    return name_groups(listed, options, index, builder)


def name_groups(
    listed: Mapping[str, list[File]], options: Options, index: Index, builder: str | None
) -> dict[str, Files]:
    """Names are unique over all splits, so that ids are. A file in two splits has one name."""
    format = options.format.format or (builder if builder in BUILDERS else None)
    groups = {}
    listed = {name: with_members(files, format, index) for name, files in listed.items()}
    everything = {file.url: file for files in listed.values() for file in files}
    names = {file.url: file for file in named(list(everything.values()))}
    for name, files in listed.items():
        repeats = len({file.url for file in files}) < len(files)
        groups[name] = Files(
            named(files) if repeats else tuple(names[file.url] for file in files), options.format, index
        )
    return groups


def open_sources(groups: Mapping[str, Files], options: Options, apart: bool) -> dict[str, Op]:
    """With `apart`, each group gets its own part of the probe's budget, as a blend's sources do."""
    settings = options.row_options, options.on_bad_rows, options.full_schema, options.partitioned
    if apart:
        packed = bool(options.spec and options.spec.pack)  # one source may hold text, and another tokens
        return dict(zip(groups, sources_apart(groups, *settings, not packed), strict=True))
    return dict(zip(groups, sources(list(groups.values()), *settings), strict=True))


def open_splits(groups: Mapping[str, Files], options: Options) -> dict[str, Op]:
    """One operation for each split, with any blend that the options ask for."""
    spec, weights = options.spec, options.weights
    ops = open_sources(groups, options, apart=weights is not None)
    if spec and (weights is not None or len(ops) == 1):
        ops = spec.build(ops, weights)
    elif spec:
        if spec.splits is not None:
            raise ValueError("with splits=, the keys of data_files name a blend's sources, so give weights= too")
        sizes = named_sizes(spec.sizes, list(ops))
        built = {name: replace(spec, sizes=sizes[name]).build({name: op}, None) for name, op in ops.items()}
        ops = {name: blends["train"] for name, blends in built.items() if blends}
    return {name: Reshard(op, options.sharding) if options.sharding else op for name, op in ops.items()}


def named_sizes(sizes: Any, names: list[str]) -> dict[str, Any]:
    found = dict.fromkeys(names) if sizes is None else splits.named(sizes, "sizes", names)
    if set(found) != set(names):
        raise ValueError(f"sizes {list(found)} don't match the splits {names}")
    return found


def select_split(ops: Mapping[str, Op], split: Any) -> Op:
    """A split by its name, or by the slicing that `Dataset` knows: "train[:1%]", "train[100:200]", "a+b"."""
    if str(split) in ops:
        return ops[str(split)]
    if str(split) == str(Split.ALL):
        parts = list(ops.values())
    else:
        try:
            instruction = (
                split if isinstance(split, _compat.ReadInstruction) else _compat.ReadInstruction.from_spec(str(split))
            )
        except ValueError as error:
            raise ValueError(f"split={split!r} can't be read: {error}") from None
        parts = [_sliced(ops, part) for part in _compat.instruction_parts(instruction)]
    return parts[0] if len(parts) == 1 else Concat(tuple(parts))


def _sliced(ops: Mapping[str, Op], part: Any) -> Op:
    if part.splitname not in ops:
        raise ValueError(f"unknown split {part.splitname!r}; the splits are {list(ops)}")
    if part.from_ is None and part.to is None:
        return ops[part.splitname]
    if part.unit == "%" and part.rounding == "pct1_dropremainder":
        raise ValueError("streaming slices round to the closest row; pct1_dropremainder is not supported")

    def bound(value: int) -> Bound:
        return value if part.unit != "%" else Fraction(value + 100 * (value < 0), 100)

    return Slice(ops[part.splitname], bound(part.from_ or 0), None if part.to is None else bound(part.to))


# From groups of files to their `Source`s: probing them, and checking the options against what was found.


def sources(
    groups: list[Files], row_options: RowOptions, on_bad_rows: str, full: bool, partitioned: bool
) -> list[Source]:
    """One source for each group of files, all under one schema: the splits of a dataset."""
    everything = tuple(file for files in groups for file in files.files)
    together = groups[0] if len(groups) == 1 else replace(groups[0], files=everything)
    found = None if row_options.declared is not None else survey(together, row_options.nested, full)
    return _sources(groups, [found] * len(groups), row_options, on_bad_rows, partitioned)


def sources_apart(
    named: Mapping[str, Files], row_options: RowOptions, on_bad_rows: str, full: bool, partitioned: bool, unified: bool
) -> list[Source]:
    """Sources of a blend, each probed on its part of one budget. Unless `unified`, each keeps its own columns."""
    groups, found = list(named.values()), list[Survey | None]()
    share = 1 if sum(files.starts[-1] for files in groups) >> SHIFT <= PROBE_BYTES else 1 / len(groups)
    for name, files in named.items():
        with naming_source(name, DataError):
            found.append(None if row_options.declared is not None else survey(files, row_options.nested, full, share))
    if not unified:
        return [
            _sources([files], [own], row_options, on_bad_rows, partitioned)[0]
            for files, own in zip(groups, found, strict=True)
        ]
    return _sources(groups, found, row_options, on_bad_rows, partitioned)


def _sources(
    groups: list[Files], surveys: list[Survey | None], row_options: RowOptions, on_bad_rows: str, partitioned: bool
) -> list[Source]:
    found = [*filter(None, dict.fromkeys(surveys))]
    partitions = hive.partition_features([f for files in groups for f in files.files]) if partitioned else Features()
    for name in partitions:
        partitions[name] = (row_options.declared or {}).get(name, partitions[name])
    row_options = replace(row_options, shape=merged(one.shape for one in found), partitions=partitions)
    if found and not row_options.shape.fields and not partitions:  # no rows, so no column that an option could name
        row_options = replace(row_options, columns=None, drop_null=(), filters=None, rename={})
    row_options.check(all(one.complete for one in found))
    if partitions and row_options.filters is not None:
        schema = row_options.stored.arrow
        groups = [
            replace(g, files=tuple(hive.pruned(g.files, partitions, row_options.filters, schema))) for g in groups
        ]
    for one in found:
        one.warn(row_options.rename)
    groups = [replace(g, loose=own.loose) if own and own.loose else g for g, own in zip(groups, surveys, strict=True)]
    return [Source(files, row_options, on_bad_rows, own) for files, own in zip(groups, surveys, strict=True)]
