"""Marks the numbers that decide which rows go where.

Saved states and users' selections rest on them, so none may change. `tests/released/orders` finds every constant
that is annotated `Pinned`, and shows that changing it fails a test.
"""

from typing import Annotated, TypeVar

T = TypeVar("T")
Pinned = Annotated[T, "pinned"]
