"""Looking up the stack for libraries that use a dataset without telling it. Nothing else walks the stack."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType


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
