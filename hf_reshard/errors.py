"""The exceptions and the warning category that hf_reshard raises."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class ReshardWarning(UserWarning):
    """A guess that was made, a cost that is higher than it need be, or rows that were left out."""


class DataError(ValueError):
    """A file, or a row in it, can't be read."""


class StateError(ValueError):
    """A saved state doesn't belong to this dataset, chain or layout."""


class UnsupportedError(ValueError):
    """An input or option that only the stock loader handles."""


class NoColumnToPack(DataError):
    """Its advice, after the last semicolon, doesn't suit a source of a blend."""


def source_label(name: str) -> str:
    return printable(f"blend source {name!r}")


@contextmanager
def naming_source(name: str, kinds: type[Exception] = Exception) -> Iterator[None]:
    """Errors inside are about this source of a blend."""
    try:
        yield
    except kinds as error:
        message, source = str(error), source_label(name)
        if isinstance(error, NoColumnToPack):
            advice = 'give this source a rename, as in {"data_files": …, "rename": {"content": "text"}}'
            message = f"{message.rpartition('; ')[0]}; {advice}"
        if not message.startswith(source):
            error.args = (f"{source}: {message}",)
        if source not in str(error):  # it makes its message of other fields
            error.add_note(f"in {source}")
        raise


def warn(message: str) -> None:
    warnings.warn(printable(message), ReshardWarning, stacklevel=2)


def printable(text: str) -> str:
    """Escape control characters, so that names and values from data can't drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
