"""What every kind of remote storage provides, and reading from it through faults."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from hf_reshard.storage.files import Access, File, changed
from hf_reshard.storage.meter import record
from hf_reshard.storage.retry import Backoff, Transient


class Entry(NamedTuple):
    """A file in a listing; `path` is relative to the folder that was listed."""

    path: str
    size: int
    version: str


class Store(Protocol):
    """One kind of storage. A method tries once, and raises `Transient` where trying again may help."""

    def stat(self, url: str) -> tuple[int, str] | None:
        """The size and version of the file at `url`; None if there is none."""

    def walk(self, url: str, depth: int | None) -> Iterator[Entry]:
        """At least the files that are up to `depth` levels under the folder `url`."""

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        """The range's bytes as they arrive, from the listed version only."""


def store_for(url: str, access: Access) -> Store:
    # Imported on demand, so that nobody pays for a client that they don't use.
    from hf_reshard.storage.generic import GenericStore

    return GenericStore(url, access)


def read(file: File, start: int, stop: int) -> bytes:
    store, backoff = store_for(file.url, file.access), Backoff(file.location)
    parts: list[bytes] = []
    at = start
    while True:
        began = at
        try:
            for part in store.fetch(file, at, stop):
                parts.append(part)
                at += len(part)
            fault = Transient("the response ended early")
        except Transient as error:
            fault = error
        except FileNotFoundError:
            raise changed(file) from None
        finally:
            record(at - began)
        if at > stop:
            raise changed(file)
        if at == stop:
            return b"".join(parts)
        backoff.wait(fault, progressed=at > began)
