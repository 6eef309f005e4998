"""The failures of `huggingface_hub`'s calls: which may pass, and what to say of the commit quota."""

import re

from huggingface_hub.errors import HfHubHTTPError

from hf_reshard.errors import warn
from hf_reshard.storage._compat import httpx
from hf_reshard.storage.refusals import asked_wait, failure
from hf_reshard.storage.retry import PATIENCE_VARIABLE, Transient, patience

_QUOTA = re.compile(r"rate limit for repository commits|quotas? for action: commit")
_WAIT = re.compile(r"retry this action in (?:about )?(\d+) (second|minute|hour)")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}


def passing(error: BaseException | None, location: str) -> Transient | None:
    """The fault, if trying again may help. The client wraps some in other exceptions."""
    while error is not None:
        if isinstance(error, HfHubHTTPError):
            response = error.response
            fault = failure(location, response.status_code, response.headers, "", error.server_message or "")
            return fault if isinstance(fault, Transient) else None
        if isinstance(error, httpx.TransportError):
            return Transient(type(error).__name__, unreachable=isinstance(error, httpx.ConnectError))
        error = error.__cause__
    return None


def quota_wait(error: Exception, location: str) -> float | None:
    """Seconds until the Hub takes commits again, if `error` is its commit quota. Raises if that is too long."""
    if not isinstance(error, HfHubHTTPError) or not _QUOTA.search(said := error.server_message or ""):
        return None
    stated = _WAIT.search(said)
    seconds = int(stated[1]) * _SECONDS[stated[2]] if stated else asked_wait(error.response.headers) or 3600
    if seconds > patience():
        error.append_to_message(
            f"\nThis is the Hub's quota of commits for {location}. Push again once it is renewed; no file is uploaded "
            f"twice. To wait for it instead, set {PATIENCE_VARIABLE}=3600. Fewer, larger shards need fewer commits."
        )
        raise error
    warn(f"{location}: the Hub's quota of commits is used up; waiting {seconds:.0f} s, as it asks")
    return seconds
