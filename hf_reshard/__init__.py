"""Virtual shards, schema unification, samples and blends for Hugging Face `datasets`, on raw files.

Importing this package registers the builder name "reshard".
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from hf_reshard.errors import DataError, ReshardWarning, StateError

if TYPE_CHECKING:
    from hf_reshard.hf.blends import blend, blend_per_split, mock_dataset
    from hf_reshard.hf.dataset import ShardedDataset
    from hf_reshard.hf.dataset_dict import ShardedDatasetDict
    from hf_reshard.hf.load import load_dataset
    from hf_reshard.training.lockstep import lockstep
    from hf_reshard.training.mixin.trainer import TrainerMixin

__version__ = "0.3.0"
__all__ = [
    "DataError",
    "ReshardWarning",
    "ShardedDataset",
    "ShardedDatasetDict",
    "StateError",
    "TrainerMixin",
    "blend",
    "blend_per_split",
    "load_dataset",
    "lockstep",
    "mock_dataset",
]


def __getattr__(name: str) -> Any:
    """The public names load on first use, so that importing the package costs next to nothing."""
    if name in __all__:
        for module in "hf.plugin", "hf.load", "hf.blends", "training.lockstep", "training.mixin.trainer":
            if found := getattr(importlib.import_module(f"hf_reshard.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# Importing `datasets` takes a second, which `hf-reshard --help` shouldn't wait for.
if not (getattr(sys.modules.get("__main__"), "__file__", None) or "").endswith("/hf-reshard"):
    importlib.import_module("hf_reshard.hf.plugin")
