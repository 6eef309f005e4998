"""Progress bars: on standard error, only for work that takes a while, and off when those of `datasets` are."""

from typing import Any

from datasets.utils import tqdm

from hf_reshard.errors import warn
from hf_reshard.sizes import format_size


def progress(description: str, total: int | None = None, unit: str = "B") -> Any:
    return tqdm(desc=description, total=total, unit=unit, unit_scale=True, delay=1.0, leave=False)


def scan_warning(size: int, purpose: str) -> None:
    if size > 10**10:
        warn(f"{purpose} reads up to {format_size(size)}; explain() lists the steps that need a count")
