"""Virtual shards, schema unification, samples and blends for Hugging Face `datasets`, on raw files.

Importing this package registers the builder name "reshard".
"""

import sys

__version__ = "0.1.0"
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

# Importing `datasets` takes a second, which `hf-reshard --help` shouldn't wait for; its commands import `hf.api`.
if not (getattr(sys.modules.get("__main__"), "__file__", None) or "").endswith("/hf-reshard"):
    from hf_reshard.hf.api import (
        DataError,
        ReshardWarning,
        ShardedDataset,
        ShardedDatasetDict,
        StateError,
        blend,
        blend_per_split,
        load_dataset,
        lockstep,
        mock_dataset,
    )
