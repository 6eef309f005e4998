"""What a state notes for `progress()`. No row depends on it."""

from typing import Any, NamedTuple


class Tally(NamedTuple):
    """Of one consumer and those that it took over from, in this epoch."""

    rows: int = 0
    padding: int = 0  # tokens by which rows of a best-fit `pack` fall short of its length
    bytes: int = 0  # of the files, that those rows have used up
    pass_bytes: int = 0  # that one pass uses up; 0 if nothing has been measured

    def plus(self, other: "Tally") -> "Tally":
        sums = self.rows + other.rows, self.padding + other.padding, self.bytes + other.bytes
        return Tally(*sums, max(self.pass_bytes, other.pass_bytes))

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}
