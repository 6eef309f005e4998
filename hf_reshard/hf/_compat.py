"""Every private name of `datasets` that we use, and the hooks that we set in it."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import datasets

from hf_reshard.errors import warn

OLDEST, NEWEST_TESTED = (4, 7), (5, 2)
_VERSION = tuple(map(int, re.findall(r"\d+", datasets.__version__)[:2]))


def _unusable(cause: str) -> ImportError:
    wanted = f"datasets>={OLDEST[0]}.{OLDEST[1]},<{NEWEST_TESTED[0]}.{NEWEST_TESTED[1] + 1}"
    return ImportError(
        f'hf_reshard can\'t work with datasets {datasets.__version__}: {cause}; run: pip install "{wanted}"'
    )


if _VERSION < OLDEST:
    raise _unusable("it is too old")
try:
    from datasets import builder, combine, data_files, distributed, iterable_dataset, load
    from datasets.arrow_reader import ReadInstruction
    from datasets.combine import _concatenate_iterable_datasets, _interleave_iterable_datasets  # noqa: F401
    from datasets.distributed import _split_by_node_iterable_dataset  # noqa: F401
    from datasets.features.features import _fix_for_backward_compatible_features, _visit
    from datasets.iterable_dataset import (  # noqa: F401
        DistributedConfig,
        _BaseExamplesIterable,
        _maybe_add_torch_iterable_dataset_parent_class,
        _maybe_share_with_torch_persistent_workers,
    )
    from datasets.load import PackagedDatasetModuleFactory, infer_module_for_data_files_list
    from datasets.packaged_modules import _MODULE_TO_EXTENSIONS, _PACKAGED_DATASETS_MODULES
except ImportError as error:
    raise _unusable(f"a hook that we need is gone ({error})") from None
if _VERSION > NEWEST_TESTED:
    warn(f"datasets {datasets.__version__} is newer than any that hf_reshard was tested with, but has its hooks")

__all__ = ["ReadInstruction"]

current_features = _fix_for_backward_compatible_features
visit_features = _visit
STOCK_BUILDERS = _PACKAGED_DATASETS_MODULES


_cells: dict[int, Iterator[Any]] = {}


def shared_with_workers(value: Any) -> Any:
    """A number that persistent DataLoader workers see change.

    Each shared tensor holds a file open, so numbers are cut from pages: 200 sources must not need 200 files.
    """
    if not isinstance(value, int) or not datasets.config.TORCH_AVAILABLE:
        return iterable_dataset._maybe_share_with_torch_persistent_workers(value)
    import torch

    cell = next(_cells.get(os.getpid(), iter(())), None)
    if cell is None:
        page = torch.zeros(128, dtype=torch.int64).share_memory_()
        _cells[os.getpid()] = iter([page[number] for number in range(1, len(page))])
        cell = page[0]
    return cell.fill_(value)


def init_iterable(dataset: Any, info: Any, split: Any, format: str | None, tokens: dict[str, Any]) -> None:
    """What `IterableDataset.__init__` sets up, less its examples iterable, which we make on demand."""
    datasets.arrow_dataset.DatasetInfoMixin.__init__(dataset, info=info, split=split)
    dataset._formatting = iterable_dataset.FormattingConfig(format) if format else None
    dataset._starting_state_dict = None
    dataset._token_per_repo_id = tokens
    iterable_dataset._maybe_add_torch_iterable_dataset_parent_class(datasets.IterableDataset)


def restore_iterable(dataset: Any) -> None:
    iterable_dataset._maybe_add_torch_iterable_dataset_parent_class(datasets.IterableDataset)


def name_split(dataset: Any, split: str) -> None:
    dataset._split = split


def instruction_parts(instruction: Any) -> list[Any]:
    """A `ReadInstruction`'s parts, each with splitname, from_, to, unit and rounding."""
    return instruction._relative_instructions


class BuilderSteps:
    """Gives names of ours to the private steps of a stock builder. Each gets the stock step, to call or not."""

    prepare_all: Callable[[Callable[[], None], int], None]
    write_split: Callable[[Iterator[Any]], Iterator[Any]]
    read_split: Callable[[Callable[[], Any], Any], Any]

    def _download_and_prepare(self, dl_manager: Any, verification_mode: Any, **arguments: Any) -> None:
        stock = functools.partial(super()._download_and_prepare, dl_manager, verification_mode, **arguments)  # type: ignore[misc]
        self.prepare_all(stock, arguments.get("num_proc") or 1)

    def _prepare_split_single(self, **arguments: Any) -> Iterator[Any]:
        """With the Arrow builder's step: writing tables rather than examples is 17 times faster."""
        step = builder.ArrowBasedBuilder._prepare_split_single
        accepted = inspect.signature(step).parameters
        return self.write_split(step(self, **{name: value for name, value in arguments.items() if name in accepted}))

    def _as_dataset(self, split: Any = "train", **arguments: Any) -> Any:
        return self.read_split(functools.partial(super()._as_dataset, split=split, **arguments), split)  # type: ignore[misc]


def stock_patterns(given: Any) -> dict[str, list[str]]:
    return data_files.sanitize_patterns(given)


def folder_patterns(base: str, matches: Callable[[str], list[str]] | None) -> dict[str, list[str]]:
    """The splits that stock `datasets` would find in a folder. `matches` gives a pattern's files in place of stock."""
    if matches is None:
        return data_files.get_data_patterns(base)
    return data_files._get_data_files_patterns(matches)


def builder_by_names(names: list[str]) -> str | None:
    """The builder that stock would choose for files with these names. Zips count as tars; it would look inside."""
    if len({name.rpartition("/")[2].partition(".")[2] for name in names}) == 1:
        names = names[:1]  # it takes two seconds for 100,000 names
    return infer_module_for_data_files_list([re.sub(r"\.zip$", ".tar", name) for name in names])[0]


def belongs_to(builder: str | None, name: str) -> bool:
    """Whether stock would give a file of a folder to that builder."""
    return any(f".{part}" in _MODULE_TO_EXTENSIONS.get(builder, ()) for part in name.lower().split(".")[1:])


def unresolved(patterns: dict[str, list[str]]) -> Any:
    """Patterns in the wrapping that stock code takes for resolved files, so that it leaves them to us."""
    return data_files.DataFilesDict({name: data_files.DataFilesList(list(p), []) for name, p in patterns.items()})


def register(name: str, module: str, version: str, patterns: Callable[[Any, Any, Any], dict[str, list[str]]]) -> None:
    """Make `load_dataset(name)` use the builder in `module`, and let it list its own files.

    The stock listing asks for each file's metadata apart, drops a pattern that matches nothing, and misreads brackets.
    """
    _PACKAGED_DATASETS_MODULES[name] = module, version

    def get_module(factory: Any) -> Any:
        files = unresolved(patterns(factory.data_files, factory.data_dir, factory.download_config))
        return load.DatasetModule(module, version, {"data_files": files, "dataset_name": name, "data_dir": None})

    _dispatch(PackagedDatasetModuleFactory, "get_module", lambda factory: factory.name == name, get_module)


def hook_functions(
    is_ours: Callable[[Any], bool],
    split: Callable[..., Any],
    interleave: Callable[..., Any],
    concatenate: Callable[..., Any],
    aligned: Callable[[list[Any]], list[Any]],
) -> None:
    """The public functions look these names up on each call, so it doesn't matter who was imported first.

    Where only some of the datasets are ours, the stock function combines them, once they are `aligned`.
    """

    def or_stock(name: str, ours: Callable[..., Any]) -> None:
        stock = getattr(combine, name)

        def combined(given: list[Any], *args: Any, **kwargs: Any) -> Any:
            if all(map(is_ours, given)):
                return ours(given, *args, **kwargs)
            # Older releases don't check this, and lose the split as they concatenate.
            if any(dataset._distributed != given[0]._distributed for dataset in given):
                raise ValueError(
                    "some sources are split by node and others not, or not alike; split all, or the result"
                )
            result = stock(given if kwargs.get("axis") else aligned(given), *args, **kwargs)
            result._distributed = given[0]._distributed
            return result

        _dispatch(combine, name, lambda given: any(map(is_ours, given)), combined)

    _dispatch(distributed, "_split_by_node_iterable_dataset", is_ours, split)
    or_stock("_interleave_iterable_datasets", interleave)
    or_stock("_concatenate_iterable_datasets", concatenate)


def with_features(dataset: Any) -> Any:
    """A stream, ours or stock, whose features are known: after a map(), from its first rows."""
    return dataset._resolve_features()


def _dispatch(owner: Any, name: str, applies: Callable[[Any], bool], ours: Callable[..., Any]) -> None:
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def dispatch(first: Any, *args: Any, **kwargs: Any) -> Any:
        return (ours if applies(first) else stock)(first, *args, **kwargs)

    setattr(owner, name, dispatch)
