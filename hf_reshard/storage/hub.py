"""Files on the Hugging Face Hub: in a repository at a pinned commit, or in a bucket."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from hf_reshard.storage.clients import Response
from hf_reshard.storage.files import Access, File, changed
from hf_reshard.storage.hub_address import Address
from hf_reshard.storage.hub_client import HubClient
from hf_reshard.storage.listing_memory import Entry, Scope
from hf_reshard.storage.remote import Store
from hf_reshard.storage.retry import retrying
from hf_reshard.storage.transport import body, content_of, json_of, next_page, range_header

_COMMIT = re.compile(r"[0-9a-f]{40}")


def open_store(url: str, access: Access) -> Store:
    return HubStore(access)


def pin(url: str, access: Access) -> str:
    """`url` with its branch or tag replaced by the commit, so that every process sees the same files."""
    address = Address.of(url)
    if address.in_bucket or _COMMIT.fullmatch(address.revision):
        return address.url
    commits = access.listings.commits if access.listings else {}
    branch = address._replace(path="")
    if branch.url not in commits:
        commits[branch.url] = retrying(branch.url, lambda: HubStore(access).commit(branch))
    return address._replace(revision=commits[branch.url]).url


def download(url: str, access: Access) -> bytes | None:
    """A small file, such as a card, for one request and no API call. None if there is no such file."""
    client, address = HubClient(access), Address.of(url)

    def attempt() -> bytes | None:
        with client.send("GET", client.url_of(address)) as response:
            if response.status_code == 404 and response.headers.get("x-error-code") in ("EntryNotFound", None):
                return None
            client.check(address, response)
            return content_of(response)

    return retrying(url, attempt)


class HubStore:
    def __init__(self, access: Access) -> None:
        self._client, self._access = HubClient(access), access

    def commit(self, address: Address) -> str:
        """Any answer about a file names the commit, even "not found", and such requests have the larger ration."""
        client = self._client
        with client.send("HEAD", client.url_of(address._replace(path="README.md")), to_the_file=False) as head:
            commit = head.headers.get("x-repo-commit", "")
            if _COMMIT.fullmatch(commit):
                return commit
        with client.send("GET", f"{client.endpoint}/{address.api('revision')}?expand=sha") as response:
            client.check(address, response)
            return json_of(response)["sha"]

    def stat(self, url: str) -> Entry | None:
        """From the folder's listing, which then answers for the file's neighbours too."""
        folder, _, name = url.rpartition("/")
        if not name or not Address.of(url).path:
            return None
        listed = partial(self.walk, folder, Scope(1))
        entries = self._access.listings.listing(folder, Scope(1), listed) if self._access.listings else listed()
        return next((entry for entry in entries if entry.path == name), None)

    def widened(self, url: str, scope: Scope) -> Scope:
        return Scope(1 if scope.depth == 1 else None)

    def walk(self, url: str, scope: Scope) -> Iterator[Entry]:
        address = Address.of(url)
        folder = address.path.strip("/")
        inside = f"{folder}/" if folder else ""
        for path, size, version, is_in_git in self._tree(address, folder, recursive=scope.depth != 1):
            if path.startswith(inside):  # a bucket is listed by prefix, so `data` also brings `data2/`
                yield Entry(path[len(inside) :], size, version, direct=is_in_git)

    def _tree(self, address: Address, path: str, recursive: bool) -> Iterator[list[Any]]:
        """Its files. A commit never changes, so the index keeps its pages, and ranks that share one list it once."""
        tree = f"{self._client.endpoint}/{address.api('tree')}/{quote(path, safe='')}".rstrip("/")
        page: str | None = f"{tree}?recursive={str(recursive).lower()}"
        index = self._access.listings and self._access.listings.index
        while page:
            ask = partial(retrying, address.url, partial(self._page, address, page), self._access.patient)
            if index and not address.in_bucket and _COMMIT.fullmatch(address.revision):
                files, page = index.once(File(address.url, 0, address.revision, "listing"), f"page {page}", ask)
            else:
                files, page = ask()
            yield from files

    def _page(self, address: Address, url: str) -> tuple[list[list[Any]], str | None]:
        """Each file's path, size, version and whether it is in git; and the address of the next page."""
        with self._client.send("GET", url) as response:
            if response.headers.get("x-error-code") == "EntryNotFound":
                return [], None
            self._client.check(address, response)
            items, following = json_of(response), next_page(response)
        return [
            [item["path"], item["size"], item.get("oid") or item["xetHash"], not item.keys() & {"lfs", "xetHash"}]
            for item in items
            if item["type"] == "file"
        ], following

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        address, client, wanted = Address.of(file.url), self._client, range_header(start, stop)
        verify = partial(self._verify, file, address)
        with client.get_file(address, file.version, wanted, verify, file.direct) as response:
            yield from body(response, file, start, stop, partial(client.check, address))

    def _verify(self, file: File, address: Address, response: Response) -> None:
        """A file in a bucket can be overwritten. A link names the content, so it stays with the version it is for."""
        if not address.in_bucket or not file.version:
            return
        version = response.headers.get("x-xet-hash")
        if version is None:  # mirrors leave the header out
            files = self._tree(address, address.path, recursive=True)
            version = next((version for path, _, version, _ in files if path == address.path), None)
        if version != file.version:
            raise changed(file)
