"""Every private name of `datasets` that we use, and the hooks that we set in it."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import datasets

SUPPORTED = ((5, 1), (5, 2))
if tuple(int(part) for part in datasets.__version__.split(".")[:2]) not in SUPPORTED:
    raise ImportError(
        f"hf_reshard supports datasets 5.1 and 5.2, but {datasets.__version__} is installed; "
        'run: pip install "datasets>=5.1,<5.3"'
    )

from datasets import builder, combine, data_files, distributed, iterable_dataset, load  # noqa: E402
from datasets.arrow_reader import ReadInstruction  # noqa: E402
from datasets.features.features import _fix_for_backward_compatible_features, _visit  # noqa: E402
from datasets.packaged_modules import _PACKAGED_DATASETS_MODULES  # noqa: E402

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
    dataset._distributed = dataset._starting_state_dict = None
    dataset._token_per_repo_id = tokens
    iterable_dataset._maybe_add_torch_iterable_dataset_parent_class(datasets.IterableDataset)


def restore_iterable(dataset: Any) -> None:
    iterable_dataset._maybe_add_torch_iterable_dataset_parent_class(datasets.IterableDataset)


class StockExamples(iterable_dataset._BaseExamplesIterable):
    """One of our datasets as stock code reads it, when it is combined with a stock dataset."""

    _sleep_on_threads_shutdown = False

    def __init__(self, dataset: Any) -> None:
        super().__init__()
        self._dataset = dataset

    def _init_state_dict(self) -> dict[str, Any]:
        self._state_dict: dict[str, Any] = {"rows": 0, "type": type(self).__name__}
        return self._state_dict

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        state = self._state_dict or {"rows": 0}
        for row in self._dataset._rows_alone(state["rows"]):
            state["rows"] += 1
            yield state["rows"], row

    is_typed = property(lambda self: self._dataset.features is not None)
    features = property(lambda self: self._dataset.features)
    num_shards = property(lambda self: self._dataset.num_shards)

    def shuffle_data_sources(self, generator: Any) -> "StockExamples":
        return self

    def reshard_data_sources(self) -> "StockExamples":
        return self

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> "StockExamples":
        return StockExamples(self._dataset._shard(num_shards, index, True))


class StockView:
    """Lets stock code find the examples of one of our datasets where it keeps those of its own."""

    @property
    def _ex_iterable(self) -> StockExamples:
        return StockExamples(self)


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


def folder_patterns(base: str, download_config: Any) -> dict[str, list[str]]:
    """The splits that stock `datasets` would find in a folder."""
    return data_files.get_data_patterns(base, download_config=download_config)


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

    _dispatch(load.PackagedDatasetModuleFactory, "get_module", lambda factory: factory.name == name, get_module)


def hook_functions(
    is_ours: Callable[[Any], bool],
    split: Callable[..., Any],
    interleave: Callable[..., Any],
    concatenate: Callable[..., Any],
) -> None:
    """The public functions look these names up on each call, so it doesn't matter who was imported first."""

    def all_ours(given: Any) -> bool:
        return all(map(is_ours, given))

    _dispatch(distributed, "_split_by_node_iterable_dataset", is_ours, split)
    _dispatch(combine, "_interleave_iterable_datasets", all_ours, interleave)
    _dispatch(combine, "_concatenate_iterable_datasets", all_ours, concatenate)


def _dispatch(owner: Any, name: str, applies: Callable[[Any], bool], ours: Callable[..., Any]) -> None:
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def dispatch(first: Any, *args: Any, **kwargs: Any) -> Any:
        return (ours if applies(first) else stock)(first, *args, **kwargs)

    setattr(owner, name, dispatch)
