"""Bad rows, drift and conflicts met while reading: raised, or counted and reported once."""

import logging
from dataclasses import dataclass, field

from hf_reshard.errors import DataError, printable, warn

_log = logging.getLogger("hf_reshard")


@dataclass
class Tally:
    quiet: bool = False  # for passes that only count or probe, so that no row is reported twice
    skipped: int = 0
    examples: list[str] = field(default_factory=list)
    conflicts: dict[tuple[str, str], int] = field(default_factory=dict)
    drifted: set[str] = field(default_factory=set)

    def bad_row(self, where: str, cause: str, policy: str) -> None:
        message = printable(f"{where}: {cause}")
        if policy == "error":
            raise DataError(f'{message}; pass on_bad_rows="skip" to go on')
        self.skipped += 1
        if len(self.examples) < (5 if policy == "warn" else 1):
            self.examples.append(message)
            if policy == "warn" and self.skipped == 1 and not self.quiet:
                _log.warning("skipping bad rows, the first at %s", message)

    def drift(self, file: str, path: str) -> None:
        # Data whose keys never settle must not bury the log.
        if path not in self.drifted and len(self.drifted) < 20 and not self.quiet:
            self.drifted.add(path)
            warn(
                f"{file}: field {path!r} has a key or type that the schema probe did not see, and is delivered as "
                'written; pass schema="full" to unify it'
            )

    def conflict(self, old: str, new: str, rows: int) -> None:
        if rows:
            self.conflicts[old, new] = self.conflicts.get((old, new), 0) + rows

    def report(self) -> None:
        if self.skipped:
            warn(f"skipped {self.skipped} bad row{'s' * (self.skipped > 1)}, such as {'; '.join(self.examples)}")
        for (old, new), rows in self.conflicts.items():
            warn(f"rename: {rows} row{'s' * (rows > 1)} held different values in {old!r} and {new!r}; {new!r} was kept")
