"""Objects in Google Cloud Storage, through its JSON API.

gcsfs finds and refreshes the credentials. Its reads aren't used: they wait a second or more before each retry,
ignore `Retry-After`, and start a range over.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from urllib.parse import quote

from hf_reshard.storage.files import Access, File, changed, location_of
from hf_reshard.storage.filesystems import filesystem
from hf_reshard.storage.remote import Entry, Store
from hf_reshard.storage.retry import Transient, failure, retrying
from hf_reshard.storage.transport import body, json_of, range_header, request

_LOGIN = (
    'run `gcloud auth application-default login`, or pass storage_options={"token": "key.json"} '
    '({"token": "anon"} for a public bucket)'
)


def open_store(url: str, access: Access) -> Store:
    return GcsStore(url, access)


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def _check(url: str, response: Any) -> None:
    if response.status_code not in (200, 206):
        raise failure(location_of(url), response.status_code, response.headers, _LOGIN)


class GcsStore:
    def __init__(self, url: str, access: Access) -> None:
        self._fs = filesystem(url, access)[0]

    def _get(self, url: str, api: str, headers: dict[str, str], **query: str) -> AbstractContextManager[Any]:
        from gcsfs.retry import HttpError, NonRetryableError
        from google.auth.exceptions import TransportError

        try:
            self._fs.credentials.apply(headers)
        except TransportError:
            raise Transient("the credentials could not be refreshed") from None
        except (HttpError, NonRetryableError):
            raise PermissionError(f"{location_of(url)}: the credentials were refused; {_LOGIN}") from None
        if payer := self._fs.requester_pays:
            query["userProject"] = payer if isinstance(payer, str) else self._fs.project
        return request("GET", api, headers=headers, params=query)

    def stat(self, url: str) -> tuple[int, str] | None:
        bucket, key = _split(url)
        if not key or key.endswith("/"):
            return None
        with self._get(url, f"{self._fs.base}b/{bucket}/o/{quote(key, safe='')}", {}) as response:
            if response.status_code == 404:
                return None
            _check(url, response)
            item = json_of(response)
        return int(item["size"]), str(item["generation"])

    def walk(self, url: str, depth: int | None, prefix: str = "") -> Iterator[Entry]:
        bucket, key = _split(url)
        folder = f"{key.rstrip('/')}/" if key else ""
        query = {"prefix": folder + prefix, "fields": "items(name,size,generation),nextPageToken"}
        if depth == 1:
            query["delimiter"] = "/"

        def next_page() -> dict[str, Any]:
            with self._get(url, f"{self._fs.base}b/{bucket}/o", {}, **query) as response:
                _check(url, response)
                return json_of(response)

        while True:
            page = retrying(location_of(url), next_page)
            for item in page.get("items", ()):
                if not item["name"].endswith("/"):
                    yield Entry(item["name"][len(folder) :], int(item["size"]), str(item["generation"]))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        bucket, key = _split(file.url)
        api = f"{self._fs.base.removesuffix('storage/v1/')}download/storage/v1/b/{bucket}/o/{quote(key, safe='')}"
        # Unless gzip is accepted, an object stored with that encoding is sent unpacked and whole.
        headers = range_header(start, stop) | {"Accept-Encoding": "gzip"}
        with self._get(file.url, api, headers, alt="media", ifGenerationMatch=file.version) as response:
            if response.headers.get("x-goog-generation", file.version) != file.version:
                raise changed(file)
            yield from body(response, file, start, stop, partial(_check, file.url))
