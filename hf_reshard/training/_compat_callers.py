"""Looking up the stack for libraries that use a dataset without telling it. Nothing else walks the stack."""

import inspect
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def called_by_stateful_loader() -> bool:
    return any(frame.f_globals.get("__name__", "").startswith("torchdata.") for frame in _callers())


def split_by_accelerate() -> bool:
    """Whether one of accelerate's wrappers is reading this dataset in order to deal its rows to several processes."""
    loaders = sys.modules.get("accelerate.data_loader")
    if not loaders:
        return False
    for frame in _callers():
        caller = frame.f_locals.get("self") if frame.f_globals is vars(loaders) else None
        if isinstance(caller, loaders.DataLoaderDispatcher) and caller.state.num_processes > 1:
            return True
        if isinstance(caller, loaders.IterableDatasetShard) and caller.num_processes > 1:
            return True
    return False


def sharded_by_accelerate() -> bool:
    """Whether `accelerator.prepare` is making a dataset this rank's own."""
    return any(frame.f_globals.get("__name__") == "accelerate.data_loader" for frame in _callers())


def peeked_at_by_a_trainer() -> bool:
    """Whether TRL is reading, as it does to see a dataset's first row."""
    return any(frame.f_globals.get("__name__", "").startswith("trl.") for frame in _callers())


def _lightning_caller(module: str, attribute: str) -> Any:
    """The nearest calling object from one of Lightning's modules that has this attribute."""
    for frame in _callers():
        if frame.f_globals.get("__name__") in (f"lightning.pytorch.{module}", f"pytorch_lightning.{module}"):
            caller = frame.f_locals.get("self")
            if hasattr(caller, attribute):
                return caller
    return None


class LightningFetcher:
    """Where it doesn't know a loader's length, Lightning takes each batch one step early."""

    def __init__(self, fetcher: Any) -> None:
        self._fetcher = weakref.ref(fetcher)

    def held(self) -> int:
        """How many batches it has taken, and not yet given to the model."""
        return len(getattr(self._fetcher(), "batches", ()))


def lightning_fetcher() -> LightningFetcher | None:
    """If Lightning is asking for a batch."""
    fetcher = _lightning_caller("loops.fetchers", "combined_loader")
    return None if fetcher is None else LightningFetcher(fetcher)


def states_that_lightning_will_load() -> list[Any]:
    """It asks a loader for its length first."""
    name = "_combined_loader_states_to_load"
    return getattr(_lightning_caller("loops.fit_loop", name), name, [])


def lightning_epoch() -> int:
    """The epoch that Lightning is about to train, or 0 if it isn't calling."""
    loop = _lightning_caller("loops.fit_loop", "epoch_progress")
    return 0 if loop is None else loop.epoch_progress.current.processed
