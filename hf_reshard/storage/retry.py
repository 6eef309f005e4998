"""Failed requests: which may pass, how long to wait before another try, and what to say on giving up."""

import os
import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from hf_reshard.errors import printable, warn
from hf_reshard.sizes import KIB
from hf_reshard.storage.threads import note_a_read, stop_if_abandoned

T = TypeVar("T")

PATIENCE_VARIABLE = "HF_RESHARD_RETRY_SECONDS"
DEFAULT_PATIENCE = 20 * 60.0
# While files are being found, the address may be wrong. A host that can't be reached is more often mistyped than down.
ATTEMPTS, LISTING_CONNECTIONS = 12, 5
FIRST_WAIT, LONGEST_WAIT = 0.05, 20.0
# The Hub counts requests over five minutes, so it may ask for that long.
LONGEST_ASKED_WAIT = 330.0
QUIET_SECONDS, SECONDS_BETWEEN_WARNINGS = 10.0, 120.0
SLOWEST_BYTES_A_SECOND = 4 * KIB

# Not the global generator: a retry must not change the random numbers that a training run draws.
_jitter = random.SystemRandom()
_last_warnings: dict[str, float] = {}  # by host or bucket, since an outage stops many reads at once

# Refusals that neither logging in nor waiting a few minutes would cure, by words in the server's reason.
_REMEDIES = {
    "InvalidObjectState": "the object is archived, as in Glacier; restore it first",
    "RequestTimeTooSkewed": "set this machine's clock",
    "EgressLimitReached": "the account has used up its downloads; see its plan on the Hub",
    "Access to this resource is disabled": "the Hub has disabled this repository; ask its owner",
    "requester pays": 'to pay for it, pass storage_options={"requester_pays": "your-project"}',
}
_LONGEST_REASON = 300


class Transient(Exception):
    """A failure that may pass. `asked` is the wait in seconds that the server asked for."""

    def __init__(self, cause: str, asked: float = 0.0, unreachable: bool = False) -> None:
        super().__init__(cause)
        self.asked, self.unreachable = asked, unreachable


class Trickling(Transient):
    """Bytes arrive, but too slowly to count as progress."""


def patience() -> float:
    """For how many seconds an outage is waited out, once the address is known to be right."""
    text = os.environ.get(PATIENCE_VARIABLE) or str(DEFAULT_PATIENCE)
    if text != "inf" and not text.replace(".", "", 1).isdecimal():
        raise ValueError(f"{PATIENCE_VARIABLE}={text!r} must be a number of seconds, or inf")
    return float(text)


class Backoff:
    """The waits between the attempts of one operation. A `patient` one ends after a time, any other after a count."""

    def __init__(self, location: str, patient: bool) -> None:
        self._location, self._patience = location, patience() if patient else None
        self.restart()
        note_a_read(is_quick=False)

    def restart(self) -> None:
        """Some of the work got done, so earlier failures no longer count."""
        self._failures, self._seconds, self._woke = 0, 0.0, time.monotonic()

    def wait(self, fault: Transient) -> None:
        """Sleep until the next attempt is due, or raise ConnectionError."""
        self._failures += 1
        self._seconds += time.monotonic() - self._woke
        self._give_up_if_due(fault)
        asked = min(fault.asked, LONGEST_ASKED_WAIT)
        pause = asked + min(FIRST_WAIT * 2 ** min(self._failures - 1, 30), LONGEST_WAIT) * _jitter.uniform(0.5, 1)
        if asked > LONGEST_WAIT:
            self._say(f"{fault}; waiting {asked:.0f} s, as the server asks")
        elif self._patience is not None and self._seconds + pause > QUIET_SECONDS:
            left = self._patience - self._seconds
            self._say(f"{fault}; trying again for up to {left:.0f} s more ({PATIENCE_VARIABLE} sets this)")
        time.sleep(pause)
        stop_if_abandoned()
        self._seconds, self._woke = self._seconds + pause, time.monotonic()

    def _give_up_if_due(self, fault: Transient) -> None:
        if self._patience is None:
            if self._failures >= (LISTING_CONNECTIONS if fault.unreachable else ATTEMPTS):
                raise ConnectionError(
                    f"{self._location}: gave up after {self._failures} attempts ({fault}); "
                    "check the address, the network and the service, then try again"
                ) from None
        elif self._seconds >= self._patience:
            raise ConnectionError(
                f"{self._location}: gave up after {self._failures} attempts in {self._seconds:.0f} s ({fault}); "
                f"check the network and the service, or set {PATIENCE_VARIABLE} to wait longer"
            ) from None

    def _say(self, message: str) -> None:
        host, now = "/".join(self._location.split("/")[:3]), time.monotonic()
        if host not in _last_warnings or now - _last_warnings[host] > SECONDS_BETWEEN_WARNINGS:
            _last_warnings[host] = now
            warn(f"{self._location}: {message}")


def retrying(location: str, attempt: Callable[[], T], patient: bool = False) -> T:
    """The result of one request, which is made again for as long as it raises `Transient`."""
    backoff = Backoff(location, patient)
    while True:
        try:
            return attempt()
        except Transient as fault:
            backoff.wait(fault)


class Pace:
    """Ends a response that trickles. A socket's timeout doesn't, since every byte starts it again."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._since, self._size = seconds, time.monotonic(), 0

    def received(self, size: int) -> None:
        self._size += size
        if self._size >= SLOWEST_BYTES_A_SECOND * self._seconds:
            self._since, self._size = time.monotonic(), 0
        elif time.monotonic() - self._since > self._seconds:
            raise Trickling(f"only {self._size} bytes came in {self._seconds:g} s")


def failure(location: str, status: int, headers: Mapping[str, str], login: str, reason: str = "") -> Exception:
    """The exception for an HTTP status. `login` says how to give credentials to this kind of storage."""
    reason = printable(" ".join(reason.split())[:_LONGEST_REASON])
    answer = f"HTTP {status}: {reason}" if reason else f"HTTP {status}"
    if remedy := next((remedy for words, remedy in _REMEDIES.items() if words.lower() in reason.lower()), None):
        return PermissionError(f"{location}: access was refused ({answer}); {remedy}")
    if status in (408, 429) or (status >= 500 and status not in (501, 505)):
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
