"""Stopping a step that would take rows from an endless dataset for ever, and give none."""

from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.errors import DataError
from hf_reshard.storage.files import SHIFT

_STALLED_ROWS, _STALLED_PASSES = 100_000, 20


class Stall:
    def __init__(self, pipeline: Pipeline, what: str) -> None:
        self._pipeline, self._what, self._rows = pipeline, what, 0

    def note(self, taken: int, given: int) -> None:
        self._rows = 0 if given else self._rows + taken
        if self._rows > _STALLED_ROWS:
            one_pass = (self._pipeline.root.size << SHIFT) // self._pipeline.size_estimate().row
            if self._rows > _STALLED_PASSES * one_pass:
                raise DataError(
                    f"this dataset repeats without end, but it has no rows: {self._what} the last {self._rows:,}"
                )
