"""Progress bars: on standard error, only for work that takes a while, and off when those of `datasets` are."""

from typing import Any

from datasets.utils import tqdm


def progress(description: str, total: int | None = None, unit: str = "B") -> Any:
    return tqdm(desc=description, total=total, unit=unit, unit_scale=True, delay=1.0, leave=False)
