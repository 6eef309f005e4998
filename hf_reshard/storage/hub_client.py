"""Requests to the Hub: the user's login and client, its errors, and the links that it gives for large files.

Requests to the Hub are rationed. Those to a link are not, so a file is resolved once and its link is used until it
is refused. It is resolved without `Range`, since a link that is asked for with one is signed for that range alone.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from datasets import config
from huggingface_hub import constants, get_token

from hf_reshard.storage._compat import hub_client_factory, is_hub_host
from hf_reshard.storage.clients import Response, Route
from hf_reshard.storage.files import Access, location_of
from hf_reshard.storage.filesystems import hub_endpoint, options_for
from hf_reshard.storage.hub_address import Address
from hf_reshard.storage.retry import Transient
from hf_reshard.storage.threads import one_at_a_time
from hf_reshard.storage.transport import Login, check_status, redirect_of, request

LOGIN = "run `hf auth login` or pass token=, with an account that may read it"

_EXPIRED = (400, 401, 403, 404, 410)  # how servers refuse a link
_MOST_LINKS = 20_000  # of about a kilobyte each
# By address, version and login. A forked worker goes on using its parent's.
_links: dict[tuple[str, str, str], str] = {}


class Offline(ConnectionError):
    """The Hub is needed, and the user has said not to ask it."""

    def __str__(self) -> str:
        return (
            "The Hub can't be read while HF_HUB_OFFLINE or HF_DATASETS_OFFLINE is set. Offline, only a Dataset that "
            "the same call has built before, without streaming, can be loaded"
        )


def authorization(url: str, access: Access) -> dict[str, str]:
    """The header that carries the user's token if `url` is on the Hub, and nothing for any other address."""
    options = options_for("hf://", access)
    if not url.startswith(f"{hub_endpoint(options)}/"):
        return {}
    token = options.get("token") if access.token is None else access.token
    if token is True or (token is None and not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
        token = get_token()
    return {"Authorization": f"Bearer {token}"} if token else {}


class HubClient:
    """One is made for each read, so a token that was renewed meanwhile is used."""

    def __init__(
        self,
        access: Access,
        route: Route | None = None,
        headers: dict[str, str] | None = None,
        login: Login | None = None,
    ) -> None:
        """The last three replace what `access` says for `hf://` addresses."""
        if constants.HF_HUB_OFFLINE or config.HF_HUB_OFFLINE:
            raise Offline
        options = options_for("hf://", access)
        self.endpoint = hub_endpoint(options)
        self._route = (route or Route.of(options))._replace(factory=hub_client_factory())
        self._headers = authorization(f"{self.endpoint}/", access) if headers is None else headers
        self._other_login = login

    def url_of(self, address: Address) -> str:
        """Where the Hub is asked for a file."""
        return f"{self.endpoint}/{address.resolver}"

    def _is_on_hub(self, url: str) -> bool:
        """On the endpoint, or on the Hub itself, to which a mirror may redirect."""
        return url.startswith(f"{self.endpoint}/") or is_hub_host(url)

    def _login(self, url: str) -> dict[str, str]:
        if not self._is_on_hub(url):
            return {}
        return (self._other_login(url) if self._other_login else {}) | self._headers

    def send(
        self, method: str, url: str, headers: dict[str, str] | None = None, to_the_file: bool = True
    ) -> AbstractContextManager[Response]:
        """The login goes only to the Hub. Unless `to_the_file`, a redirect that holds a link is the answer."""

        def follows(response: Response, target: str) -> bool:
            return to_the_file or ("x-linked-etag" not in response.headers and self._is_on_hub(target))

        return request(method, url, self._route, headers or {}, self._login, follows)

    def check(self, address: Address, response: Response) -> None:
        if response.status_code in (200, 206):
            return
        code = response.headers.get("x-error-code")
        if code == "GatedRepo":
            page = f"{location_of(self.endpoint)}/{address.root}"
            raise PermissionError(f"{address.repo} is gated: ask for access at {page}, then {LOGIN}")
        if code == "RepoNotFound":
            what = "bucket" if address.in_bucket else "repository"
            raise FileNotFoundError(f"hf://{address.root}: there is no such {what}, or it is private; if so, {LOGIN}")
        if code == "RevisionNotFound":
            raise FileNotFoundError(f"{address.repo} has no branch, tag or commit {address.revision!r}")
        check_status(address.url, response, LOGIN)

    @contextmanager
    def get_file(
        self,
        address: Address,
        version: str,
        headers: dict[str, str],
        verify: Callable[[Response], None] = lambda _: None,
        is_in_git: bool = False,
    ) -> Iterator[Response]:
        """The response to a request for a file. `verify` is shown each good answer that the Hub itself gives."""
        key = self._key(address, version)
        for _ in range(2):
            with one_at_a_time(key):
                link = _links.get(key)
                if is_new := link is None:
                    link = self.url_of(address) if is_in_git else self._resolve(address, verify)
                    _remember(key, link)
            with self.send("GET", link, headers) as response:
                if response.status_code in _EXPIRED:
                    if _links.get(key) == link:
                        _links.pop(key, None)
                    if not is_new and link != self.url_of(address):
                        continue
                elif response.status_code < 300 and self._is_on_hub(response.url):
                    verify(response)
                    _remember(key, response.url)  # the Hub redirects a file in git to another of its own addresses
                yield response
                return
        raise Transient("the link to the file expired twice")

    def forget_link(self, address: Address, version: str) -> None:
        _links.pop(self._key(address, version), None)

    def _key(self, address: Address, version: str) -> tuple[str, str, str]:
        return self.url_of(address), version, self._headers.get("Authorization", "")

    def _resolve(self, address: Address, verify: Callable[[Response], None]) -> str:
        """The link to a file, or else where the Hub sends the file itself."""
        with self.send("HEAD", self.url_of(address), to_the_file=False) as response:
            if link := redirect_of(response):
                verify(response)
            else:
                self.check(address, response)
            return link or response.url


def _remember(key: tuple[str, str, str], link: str) -> None:
    if len(_links) >= _MOST_LINKS:
        for oldest in list(_links)[: _MOST_LINKS // 10]:
            _links.pop(oldest, None)
    _links[key] = link
