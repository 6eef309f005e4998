"""The public names. Importing this module plugs the builder and the hooks into `datasets`."""

from hf_reshard.hf import _compat  # isort: skip  (first: it checks the version of `datasets`)
from hf_reshard.errors import DataError, ReshardWarning, StateError
from hf_reshard.hf import blending, builder
from hf_reshard.hf.blending import blend, blend_per_split, mock_dataset
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.hf.dataset_dict import ShardedDatasetDict
from hf_reshard.hf.distributed import lockstep
from hf_reshard.hf.load import load_dataset
from hf_reshard.hf.opening import patterns_of

__all__ = [
    "DataError",
    "ReshardWarning",
    "ShardedDataset",
    "ShardedDatasetDict",
    "StateError",
    "blend",
    "blend_per_split",
    "load_dataset",
    "lockstep",
    "mock_dataset",
]

_compat.register("reshard", builder.__name__, builder.CACHE_VERSION, patterns_of)
_compat.hook_functions(ShardedDataset, blending.stock_split, blending.stock_interleave, blending.stock_concatenate)
