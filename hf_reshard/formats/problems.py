"""Bad rows, drift and conflicts met while reading: raised, or counted and reported once."""

import logging
from dataclasses import dataclass, field

from hf_reshard.errors import DataError, printable, warn

_log = logging.getLogger("hf_reshard")


@dataclass(eq=False)
class ProblemLog:
    """What one reading skipped or found odd. A `quiet` one is for a scan, and warns of nothing."""

    quiet: bool = False  # for passes that only count or probe, so that no row is reported twice
    skipped: int = 0
    examples: list[str] = field(default_factory=list)
    conflicts: dict[tuple[str, str], int] = field(default_factory=dict)
    drifted: set[str] = field(default_factory=set)

    def bad_row(self, where: str, cause: str, policy: str) -> None:
        if policy == "error":
            raise self.error(where, cause)
        message = printable(f"{where}: {cause}")
        self.skipped += 1
        if len(self.examples) < (5 if policy == "warn" else 1):
            self.examples.append(message)
            if policy == "warn" and self.skipped == 1 and not self.quiet:
                _log.warning("skipping bad rows, the first at %s", message)

    @staticmethod
    def error(where: str, cause: str) -> DataError:
        return DataError(printable(f'{where}: {cause}; pass on_bad_rows="skip" to go on'))

    def is_news(self, path: str) -> bool:
        """Whether drift in this field would be reported. Data whose keys never settle must not bury the log."""
        return path not in self.drifted and len(self.drifted) < 20 and not self.quiet

    def drift(self, file: str, path: str) -> None:
        if self.is_news(path):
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
