"""What every kind of remote storage provides, and reading from it through faults."""

from collections.abc import Iterator
from importlib import import_module
from typing import Protocol

from hf_reshard.storage.files import Access, File, changed
from hf_reshard.storage.filesystems import protocol_of
from hf_reshard.storage.listing_memory import Entry, Scope
from hf_reshard.storage.meter import record
from hf_reshard.storage.retry import Backoff, Transient, Trickling
from hf_reshard.storage.threads import stop_if_abandoned


class Local(bytes):
    """Bytes that a store had on disk, and counted as traffic when it put them there."""


class Store(Protocol):
    """One kind of storage. `stat` and `fetch` try once, and raise `Transient` where trying again may help."""

    def stat(self, url: str) -> Entry | None:
        """The file at `url`, whatever its `path` says; None if there is none."""

    def widened(self, url: str, scope: Scope) -> Scope:
        """The narrowest scope that the service can list and that covers `scope`."""

    def walk(self, url: str, scope: Scope) -> Iterator[Entry]:
        """The files under `url`, in a scope that `widened` gave. Each page is retried."""

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        """The range's bytes as they arrive, from the listed version only."""


def store_for(url: str, access: Access) -> Store:
    # Imported on demand, so that nobody pays for a client that they don't use.
    return import_module(f"hf_reshard.storage.{kind_of(url)}").open_store(url, access)


def kind_of(url: str) -> str:
    """The module that handles `url`."""
    protocol = protocol_of(url)
    if "::" in url and protocol != "http":
        return "generic"
    return {"http": "http", "hf": "hub", "s3": "s3", "gs": "gcs"}.get(protocol, "generic")


def read_parts(file: File, start: int, stop: int) -> list[bytes]:
    """A range, in the parts in which it came."""
    cache = file.access.cache
    return cache.read(file, start, stop, _fetched) if cache else _fetched(file, start, stop)


def _fetched(file: File, start: int, stop: int) -> list[bytes]:
    """The file was listed, so an outage is waited out."""
    store, backoff = store_for(file.url, file.access), Backoff(file.location, patient=True)
    parts: list[bytes] = []
    at = start
    while True:
        began, received = at, 0
        try:
            for part in store.fetch(file, at, stop):
                stop_if_abandoned()
                parts.append(part)
                at += len(part)
                received += 0 if isinstance(part, Local) else len(part)
            fault = Transient("the response ended early")
        except Transient as error:
            fault = error
        except FileNotFoundError:
            raise changed(file) from None
        finally:
            record(received, requests=int(received > 0 or at == began))
        if at > stop:
            raise changed(file)
        if at == stop:
            return parts
        if at > began and not isinstance(fault, Trickling):
            backoff.restart()
        backoff.wait(fault)
