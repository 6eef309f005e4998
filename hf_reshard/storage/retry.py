"""Which failures are worth another try, and how long to wait before it."""

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from hf_reshard.errors import warn

T = TypeVar("T")

ATTEMPTS = 12
# A host that can't be reached while files are listed is more often mistyped than down.
LISTING_CONNECTIONS = 5
FIRST_WAIT = 0.05
LONGEST_WAIT = 20.0
# The Hub counts requests over five minutes, so it may ask for that long.
LONGEST_ASKED_WAIT = 330.0

# Not the global generator: a retry must not change the random numbers that a training run draws.
_jitter = random.SystemRandom()


class Transient(Exception):
    """A failure that may pass. `asked` is the wait in seconds that the server asked for."""

    def __init__(self, cause: str, asked: float = 0.0, unreachable: bool = False) -> None:
        super().__init__(cause)
        self.asked, self.unreachable = asked, unreachable


class Backoff:
    """The waits between the attempts of one operation."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._failures = 0

    def wait(self, fault: Transient, progressed: bool = False, attempts: int = ATTEMPTS) -> None:
        self._failures = 1 if progressed else self._failures + 1
        if self._failures >= attempts:
            raise ConnectionError(
                f"{self._location}: gave up after {self._failures} attempts ({fault}); "
                "check the address, the network and the service, then try again"
            ) from None
        asked = min(fault.asked, LONGEST_ASKED_WAIT)
        if asked > LONGEST_WAIT:
            warn(f"{self._location}: {fault}; waiting {asked:.0f} s, as the server asks")
        time.sleep(asked + min(FIRST_WAIT * 2 ** (self._failures - 1), LONGEST_WAIT) * _jitter.uniform(0.5, 1))


def retrying(location: str, attempt: Callable[[], T]) -> T:
    """The result of one request of a listing."""
    backoff = Backoff(location)
    while True:
        try:
            return attempt()
        except Transient as fault:
            backoff.wait(fault, attempts=LISTING_CONNECTIONS if fault.unreachable else ATTEMPTS)


def failure(location: str, status: int, headers: Mapping[str, str], login: str) -> Exception:
    """The exception for an HTTP status. `login` says how to give credentials to this kind of storage."""
    if status in (408, 429) or status >= 500 and status not in (501, 505):
        return Transient(f"HTTP {status}", asked_wait(headers))
    if status in (401, 403):
        return PermissionError(f"{location}: access was refused (HTTP {status}); {login}")
    if status in (404, 410):
        return FileNotFoundError(f"{location} was not found (HTTP {status}); check its spelling")
    return OSError(f"{location}: the server answered HTTP {status}; check the address and storage_options")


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
