"""The exceptions and the warning category that hf_reshard raises."""

import warnings


class ReshardWarning(UserWarning):
    """A guess that was made, a cost that is higher than it need be, or rows that were left out."""


class DataError(ValueError):
    """A file, or a row in it, can't be read."""


class StateError(ValueError):
    """A saved state doesn't belong to this dataset, chain or layout."""


class UnsupportedError(ValueError):
    """An input or option that only the stock loader handles."""


def warn(message: str) -> None:
    warnings.warn(printable(message), ReshardWarning, stacklevel=2)


def printable(text: str) -> str:
    """Escape control characters, so that names and values from data can't drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
