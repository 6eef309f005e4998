"""The addresses of files on the Hugging Face Hub."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from hf_reshard.errors import printable

_NAME = r"(?P<repo>[\w.-]+/[\w.-]+)"
_REVISION = r"(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+)"
_KIND = r"(?:(?P<kind>datasets|spaces|models|buckets)/)?"
_URL = re.compile(rf"hf://{_KIND}{_NAME}(?:@{_REVISION})?(?:/(?P<path>.*))?", re.DOTALL)
_WEB_PATH = re.compile(rf"{_KIND}{_NAME}/resolve/(?P<rest>[^?#]*)(?:\?download=\w+)?")


class Address(NamedTuple):
    """A path in a repository, or in a bucket, which has no revisions."""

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

    @classmethod
    def of_web(cls, url: str, endpoint: str) -> "Address | None":
        """For an `https://…/resolve/…` address on the Hub at `endpoint`; else None."""
        if not url.startswith(f"{endpoint}/") or not (match := _WEB_PATH.fullmatch(url[len(endpoint) + 1 :])):
            return None
        kind = match["kind"] or "models"
        address = cls.of(f"hf://{kind}/{match['repo']}{'/' if kind == 'buckets' else '@'}{match['rest'] or 'main'}")
        return address._replace(path=unquote(address.path))

    @property
    def in_bucket(self) -> bool:
        return self.kind == "buckets"

    @property
    def root(self) -> str:
        return self.repo if self.kind == "models" else f"{self.kind}/{self.repo}"

    @property
    def url(self) -> str:
        return f"hf://{self.root}{self._revision('@')}/{self.path}"

    @property
    def resolver(self) -> str:
        """Where the file is asked for, under the endpoint."""
        return f"{self.root}/resolve{self._revision('/')}/{quote(self.path)}"

    def api(self, action: str) -> str:
        return f"api/{self.kind}/{self.repo}/{action}{self._revision('/')}"

    def _revision(self, before: str) -> str:
        return "" if self.in_bucket else before + quote(self.revision, safe="")
