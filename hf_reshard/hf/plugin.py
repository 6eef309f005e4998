"""Importing this module plugs the builder and the hooks into `datasets`. What they call is loaded on first use."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from hf_reshard.hf import _compat

CACHE_VERSION = "reshard-3"  # enters the cache path: raise it when the same files would give other rows


def _later(module: str, name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(importlib.import_module(f"hf_reshard.hf.{module}"), name)(*args, **kwargs)


def _is_ours(dataset: Any) -> bool:
    module = sys.modules.get("hf_reshard.hf.dataset")
    return module is not None and isinstance(dataset, module.ShardedDataset)


_compat.register("reshard", "hf_reshard.hf.builder", CACHE_VERSION, _later("sources", "stock_patterns_of"))
_compat.hook_functions(
    _is_ours, *(_later("blends", f"stock_{name}") for name in ("split", "interleave", "concatenate", "aligned"))
)
