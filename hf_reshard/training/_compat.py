"""The private names of torch and accelerate that the loader uses."""

from datetime import timedelta
from typing import Any


class PreparedForAccelerate:
    """`accelerator.prepare` gives such a loader back as it is, and doesn't split it again."""

    _is_accelerate_prepared = True


def timeout_of(process_group: Any) -> timedelta:
    """The one that the user chose. Backends other than gloo and NCCL may not tell."""
    from torch.distributed import default_pg_timeout

    options = getattr(process_group._get_backend(process_group._device_types[0]), "options", None)
    return getattr(options, "_timeout", default_pg_timeout)
