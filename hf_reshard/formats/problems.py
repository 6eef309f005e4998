"""Bad rows, drift and conflicts met while reading: raised, or counted and reported once."""

import logging
from dataclasses import dataclass, field

from hf_reshard.errors import DataError, printable, warn
from hf_reshard.sizes import plural

_log = logging.getLogger("hf_reshard")


@dataclass
class Caught:
    """The errors that the caller of a loader has caught. A reading that begins again passes over their rows."""

    unexplained: list[str] = field(default_factory=list)  # the `repr` of each whose row hasn't been met again
    rows: set[str] = field(default_factory=set)  # the cursors of those that have
    has_bad_row: bool = False  # if so, a file's bad rows are skipped whatever `on_bad_rows` says

    def __bool__(self) -> bool:
        return bool(self.unexplained or self.rows)

    def covers(self, error: Exception, cursor: object) -> bool:
        """Whether the row at `cursor`, for which a user's function has raised `error`, is to be passed over."""
        if repr(cursor) not in self.rows and repr(error) in self.unexplained:
            self.unexplained.remove(repr(error))
            self.rows.add(repr(cursor))
            _log.warning("passing over what raised %s", printable(repr(error)))
        return repr(cursor) in self.rows


@dataclass(eq=False)
class ProblemLog:
    """What one reading skipped or found odd. A `quiet` one is for a scan, and warns of nothing."""

    quiet: bool = False  # for passes that only count or probe, so that no row is reported twice
    skipped: int = 0
    examples: list[str] = field(default_factory=list)
    conflicts: dict[tuple[str, str], int] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)
    extra_lines: int = 0  # beyond one for each skipped row, as when a stray quote joins many
    overflows: dict[str, tuple[int, int]] = field(default_factory=dict)  # by pack's `overflow`: documents, tokens lost
    caught: Caught = field(default_factory=Caught)

    def bad_row(self, where: str, cause: str, policy: str, others_good: bool = True, lines: int = 1) -> None:
        """`policy` is `on_bad_rows`. The row takes up `lines` lines; `others_good` is as for `error`."""
        if policy == "error":
            raise self.error(where, cause, others_good)
        message = printable(f"{where}: {cause}")
        self.skipped += 1
        self.extra_lines += lines - 1
        if len(self.examples) < (5 if policy == "warn" else 1):
            self.examples.append(message)
            if policy == "warn" and self.skipped == 1 and not self.quiet:
                _log.warning("skipping bad rows, the first at %s", message)

    @staticmethod
    def error(where: str, cause: str, others_good: bool) -> DataError:
        """Skipping is advised only if `others_good`: where no row could be read, it would skip them all."""
        advice = '; pass on_bad_rows="skip" to go on' if others_good else ""
        return DataError(printable(f"{where}: {cause}{advice}"))

    def warn_once(self, topic: str, message: str) -> None:
        if self.is_news(topic):
            self.reported.add(topic)
            warn(message)

    def is_news(self, path: str) -> bool:
        """Whether drift in this field, or another topic, would be reported.

        Data whose keys never settle must not bury the log.
        """
        return path not in self.reported and len(self.reported) < 20 and not self.quiet

    def drift(self, file: str, path: str) -> None:
        self.warn_once(
            path,
            f"{file}: field {path!r} has a key or type that the schema probe did not see, and is delivered as "
            'written; pass schema="full" to unify it',
        )

    def conflict(self, old: str, new: str, rows: int) -> None:
        if rows:
            self.conflicts[old, new] = self.conflicts.get((old, new), 0) + rows

    def overflowed(self, how: str, documents: int, lost_tokens: int) -> None:
        before = self.overflows.get(how, (0, 0))
        self.overflows[how] = before[0] + documents, before[1] + lost_tokens
        if not before[0] and not self.quiet:  # an endless dataset has no end to report at
            _log.warning("pack: a document is longer than seq_len, and overflow=%r; they are counted from here", how)

    def report(self) -> None:
        for how, (documents, lost) in self.overflows.items():
            done = {"split": "split", "truncate": "truncated", "drop": "dropped"}[how]
            warn(f"pack: {done} {plural(documents, 'document')} longer than seq_len, losing {lost:,} tokens")
        if self.skipped:
            lines = f" ({self.skipped + self.extra_lines} lines)" if self.extra_lines else ""
            warn(f"skipped {plural(self.skipped, 'bad row')}{lines}, such as {'; '.join(self.examples)}")
        for (old, new), rows in self.conflicts.items():
            warn(f"rename: {plural(rows, 'row')} held different values in {old!r} and {new!r}; {new!r} was kept")
