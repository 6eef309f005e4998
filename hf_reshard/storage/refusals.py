"""From a server's refusal to an exception that gives its reason, and what to do about it."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from hf_reshard.errors import printable
from hf_reshard.storage.retry import Transient

# Refusals that neither logging in nor waiting a few minutes would cure, by words in the server's reason.
_REMEDIES = {
    "InvalidObjectState": "the object is archived, as in Glacier; restore it first",
    "RequestTimeTooSkewed": "set this machine's clock",
    "EgressLimitReached": "the account has used up its downloads; see its plan on the Hub",
    "Access to this resource is disabled": "the Hub has disabled this repository; ask its owner",
    "requester pays": 'to pay for it, pass storage_options={"requester_pays": "your-project"}',
}
_LONGEST_REASON = 300


def failure(location: str, status: int, headers: Mapping[str, str], login: str, reason: str = "") -> Exception:
    """The exception for an HTTP status. `login` says how to give credentials to this kind of storage."""
    reason = printable(" ".join(reason.split())[:_LONGEST_REASON])
    answer = f"HTTP {status}: {reason}" if reason else f"HTTP {status}"
    if remedy := next((remedy for words, remedy in _REMEDIES.items() if words.lower() in reason.lower()), None):
        return PermissionError(f"{location}: access was refused ({answer}); {remedy}")
    if status in (408, 429) or status >= 500 and status not in (501, 505):
        return Transient(answer, asked_wait(headers))
    if status in (401, 403):
        return PermissionError(f"{location}: access was refused ({answer}); {login}")
    if status in (404, 410):
        return FileNotFoundError(f"{location} was not found ({answer}); check its spelling")
    return OSError(f"{location}: the server answered {answer}; check the address and storage_options")


def asked_wait(headers: Mapping[str, str]) -> float:
    """Seconds to wait by `Retry-After` (a number or a date) or by a `RateLimit` with no requests remaining."""
    headers = {name.lower(): value for name, value in headers.items()}
    waits = [float(seconds) for seconds in re.findall(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", ""))]
    after = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", after):
        waits.append(float(after))
    elif after:
        with suppress(ValueError):
            waits.append(parsedate_to_datetime(after).timestamp() - time.time())
    return max([0.0, *waits])
