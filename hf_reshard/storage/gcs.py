"""Objects in Google Cloud Storage, through its JSON API.

gcsfs finds and refreshes the credentials. Its reads aren't used: they wait a second or more before each retry,
ignore `Retry-After`, and start a range over.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from hf_reshard.storage.clients import Response, Route
from hf_reshard.storage.files import Access, File, changed, location_of
from hf_reshard.storage.filesystems import filesystem, options_for
from hf_reshard.storage.listing_memory import Entry, Scope
from hf_reshard.storage.remote import Store
from hf_reshard.storage.retry import Transient, retrying
from hf_reshard.storage.transport import body, check_status, json_of, range_header, request

_LOGIN = (
    'run `gcloud auth application-default login`, or pass storage_options={"token": "key.json"} '
    '({"token": "anon"} for a public bucket)'
)
_MOST_RENEWALS = 2


def open_store(url: str, access: Access) -> Store:
    return GcsStore(url, access)


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def _check(url: str, response: Response) -> None:
    check_status(url, response, _LOGIN)


def _may_pass(error: BaseException) -> bool:
    """Whether a refresh of the token failed on the way. gcsfs calls every such failure "Invalid Credentials"."""
    from gcsfs.retry import HttpError
    from google.auth.exceptions import GoogleAuthError

    if not isinstance(error, HttpError | GoogleAuthError):
        return False
    cause = error.__cause__ if isinstance(error, HttpError) and error.__cause__ else error
    # A refusal comes as JSON. google-auth marks a gateway's page of HTML as final too, which it is not.
    is_refusal = any(isinstance(part, dict) for part in cause.args) or "Reauthentication" in str(cause)
    return getattr(cause, "retryable", False) or not is_refusal


class GcsStore:
    def __init__(self, url: str, access: Access) -> None:
        self._fs, self._access = filesystem(url, access)[0], access
        options = options_for(url, access)
        self._route = Route.of(options | (options.get("session_kwargs") or {}) | (options.get("requests_kwargs") or {}))

    @contextmanager
    def _get(self, url: str, api: str, headers: dict[str, str], **query: str) -> Iterator[Response]:
        """GCS may refuse a token that hasn't expired by our clock. Its advice is to get a new one."""
        if payer := self._fs.requester_pays:
            query["userProject"] = payer if isinstance(payer, str) else self._fs.project
        api = f"{api}?{urlencode(query)}" if query else api
        for renewals in range(_MOST_RENEWALS + 1):
            login = self._login(url, renews=bool(renewals))
            with request("GET", api, self._route, headers | login) as response:
                if response.status_code != 401 or not login or renewals == _MOST_RENEWALS:
                    yield response
                    return

    def _login(self, url: str, renews: bool) -> dict[str, str]:
        from google.auth.transport.requests import Request

        headers, holder = dict[str, str](), self._fs.credentials
        if renews:
            with suppress(Exception), holder.lock:  # a bare token can't be renewed, and may still be taken this time
                holder.credentials.refresh(Request())
        try:
            holder.apply(headers)
        except Exception as error:  # its kind differs between releases of gcsfs
            if _may_pass(error):
                raise Transient("the credentials could not be refreshed", unreachable=True) from None
            raise PermissionError(f"{location_of(url)}: the credentials were refused; {_LOGIN}") from None
        return headers

    def stat(self, url: str) -> Entry | None:
        bucket, key = _split(url)
        if not key or key.endswith("/"):
            return None
        with self._get(url, f"{self._fs.base}b/{bucket}/o/{quote(key, safe='')}", {}) as response:
            if response.status_code == 404:
                return None
            _check(url, response)
            item = json_of(response)
        return Entry("", int(item["size"]), str(item["generation"]))

    def widened(self, url: str, scope: Scope) -> Scope:
        return Scope(1 if scope.depth == 1 else None, scope.prefix)

    def walk(self, url: str, scope: Scope) -> Iterator[Entry]:
        bucket, key = _split(url)
        folder = f"{key.rstrip('/')}/" if key else ""
        query = {"prefix": folder + scope.prefix, "fields": "items(name,size,generation),nextPageToken"}
        if scope.depth == 1:
            query["delimiter"] = "/"

        def next_page() -> dict[str, Any]:
            with self._get(url, f"{self._fs.base}b/{bucket}/o", {}, **query) as response:
                _check(url, response)
                return json_of(response)

        while True:
            page = retrying(location_of(url), next_page, self._access.patient)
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
        condition = {"ifGenerationMatch": file.version} if file.version else {}
        with self._get(file.url, api, headers, alt="media", **condition) as response:
            if file.version and response.headers.get("x-goog-generation", file.version) != file.version:
                raise changed(file)
            yield from body(response, file, start, stop, partial(_check, file.url))
