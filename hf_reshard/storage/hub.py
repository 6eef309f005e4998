"""Files in a repository on the Hugging Face Hub, at a pinned commit."""

import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from hf_reshard.errors import printable
from hf_reshard.storage.files import Access, File, location_of
from hf_reshard.storage.filesystems import hub_endpoint, options_for
from hf_reshard.storage.remote import Entry, Store, kind_of
from hf_reshard.storage.retry import failure, retrying
from hf_reshard.storage.threads import PerProcess
from hf_reshard.storage.transport import body, json_of, range_header, request

LOGIN = "run `hf auth login` or pass token=, with an account that may read it"

_URL = re.compile(
    r"hf://(?:(?P<kind>datasets|spaces|models)/)?(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(?P<path>.*))?"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_MOST_TARGETS = 1024
_SHORTEST_LIFE = 60.0
_state = PerProcess()


class Address(NamedTuple):
    kind: str
    repo: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> "Address":
        match = _URL.fullmatch(url)
        if not match:
            raise FileNotFoundError(f"{printable(url)} is not of the form hf://datasets/<owner>/<name>/<path>")
        return cls(match["kind"] or "models", match["repo"], unquote(match["revision"] or "main"), match["path"] or "")

    @property
    def root(self) -> str:
        return self.repo if self.kind == "models" else f"{self.kind}/{self.repo}"

    def api(self, action: str) -> str:
        return f"api/{self.kind}/{self.repo}/{action}/{quote(self.revision, safe='')}"


def open_store(url: str, access: Access) -> Store:
    return HubStore(access)


def authorization(url: str, access: Access) -> dict[str, str]:
    """The header that carries the user's token if `url` is on the Hub, and nothing for any other address."""
    from huggingface_hub import constants, get_token

    options = options_for("hf://", access)
    if not url.startswith(f"{hub_endpoint(options)}/"):
        return {}
    token = options.get("token") if access.token is None else access.token
    if token is True or token is None and not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
        token = get_token()
    return {"Authorization": f"Bearer {token}"} if token else {}


def pin(urls: list[str], access: Access) -> list[str]:
    """`urls`, with each branch or tag on the Hub replaced by its commit, so that every process sees the same files."""
    store, commits, pinned = HubStore(access), {}, []
    for url in urls:
        if kind_of(url) == "hub":
            address = Address.of(url)
            repo = address._replace(path="")
            if repo not in commits:
                commits[repo] = retrying(url, partial(store.commit, url))
            url = f"hf://{address.root}@{commits[repo]}/{address.path}"
        pinned.append(url)
    return pinned


class HubStore:
    def __init__(self, access: Access) -> None:
        from huggingface_hub import constants

        if constants.HF_HUB_OFFLINE:
            raise ConnectionError("The Hub can't be read while HF_HUB_OFFLINE is set; unset it, or load local files")
        self._access = access
        self._endpoint = hub_endpoint(options_for("hf://", access))

    def _send(self, method: str, url: str, headers: dict[str, str], **options: Any) -> AbstractContextManager[Any]:
        return request(method, url, headers=authorization(url, self._access) | headers, **options)

    def _check(self, url: str, response: Any) -> None:
        if response.status_code in (200, 206):
            return
        address, code = Address.of(url), response.headers.get("x-error-code")
        if code == "GatedRepo":
            page = f"{location_of(self._endpoint)}/{address.root}"
            raise PermissionError(f"{address.repo} is gated: ask for access at {page}, then {LOGIN}")
        if code == "RepoNotFound":
            raise FileNotFoundError(f"{url}: there is no such repository, or it is private; if so, {LOGIN}")
        if code == "RevisionNotFound":
            raise FileNotFoundError(f"{address.repo} has no branch, tag or commit {address.revision!r}")
        raise failure(url, response.status_code, response.headers, LOGIN)

    def commit(self, url: str) -> str:
        address = Address.of(url)
        if _COMMIT.fullmatch(address.revision):
            return address.revision
        with self._send("GET", f"{self._endpoint}/{address.api('revision')}?expand=sha", {}) as response:
            self._check(url, response)
            return json_of(response)["sha"]

    def stat(self, url: str) -> tuple[int, str] | None:
        address = Address.of(url)
        if not address.path or address.path.endswith("/"):
            return None
        api = f"{self._endpoint}/{address.api('paths-info')}"
        with self._send("POST", api, {}, data={"paths": [address.path]}) as response:
            self._check(url, response)
            return next(((item["size"], item["oid"]) for item in json_of(response) if item["type"] == "file"), None)

    def walk(self, url: str, depth: int | None, prefix: str = "") -> Iterator[Entry]:
        address = Address.of(url)
        folder = address.path.strip("/")
        tree = f"{self._endpoint}/{address.api('tree')}/{quote(folder, safe='')}".rstrip("/")
        page: str | None = f"{tree}?recursive={str(depth != 1).lower()}"
        while page:
            items, page = retrying(url, partial(self._page, url, page))
            for item in items:
                if item["type"] == "file":
                    yield Entry(item["path"][len(folder) :].lstrip("/"), item["size"], item["oid"])

    def _page(self, url: str, page: str) -> tuple[list[dict[str, Any]], str | None]:
        with self._send("GET", page, {}) as response:
            if response.headers.get("x-error-code") == "EntryNotFound":
                return [], None
            self._check(url, response)
            return json_of(response), response.links.get("next", {}).get("url")

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        address, check = Address.of(file.url), partial(self._check, file.url)
        url = f"{self._endpoint}/{address.root}/resolve/{quote(address.revision, safe='')}/{quote(address.path)}"
        # Requests to the Hub are rationed; those to where it redirects are not, until that link expires.
        targets: dict[tuple[str, str], tuple[str | None, float]] = _state.get("targets", dict)
        key = url, str(authorization(url, self._access))
        target, since = targets.get(key, ("", 0.0))
        if target:
            with self._send("GET", target, range_header(start, stop)) as response:
                if response.status_code not in (400, 401, 403, 404, 410):
                    yield from body(response, file, start, stop, check)
                    return
            # A link that is refused at once was signed for one range, and so will the next be.
            target = None if time.monotonic() - since < _SHORTEST_LIFE else ""
            targets[key] = target, since
        with self._send("GET", url, range_header(start, stop)) as response:
            if response.history and target is not None:
                if len(targets) >= _MOST_TARGETS:
                    targets.clear()
                targets[key] = str(response.url), time.monotonic()
            yield from body(response, file, start, stop, check)
