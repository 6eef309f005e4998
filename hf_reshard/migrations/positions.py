"""What a state of format 1 or 2 says of where its consumer is: spans of streams, and how to open those streams."""

from __future__ import annotations

import base64
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.migrations.streams.base import Cursor
from hf_reshard.stages.schedule import ScheduleStage, Weights
from hf_reshard.state.state import Layout
from hf_reshard.work.shares import Rank, Share, Turn

# Of blends and repeats. In version 1, which 0.1.0 had, each consumer repeats its own share, all begin a blend's order
# at its first step, and a sized blend finds its packed rows by a scan.
BLEND_VERSION = 2


class Mark(NamedTuple):
    """Tells one source of a blend from another."""

    name: str
    files: str
    steps: str
    endless: bool

    @property
    def content(self) -> tuple[str, str, bool]:
        return self.files, self.steps, self.endless


class Recipe(NamedTuple):
    """A blend's settings."""

    sources: tuple[Mark, ...]
    idle: tuple[Mark, ...]
    weights: Weights | None
    shares: tuple[str, ...] | None
    schedule: tuple[ScheduleStage, ...]
    strategy: str
    in_sequence: bool
    rows_wanted: int | None
    margin: float | None

    @property
    def names(self) -> list[str]:
        return [mark.name for mark in self.sources]

    @property
    def marks(self) -> dict[str, Mark]:
        return {mark.name: mark for mark in self.sources + self.idle}


class Portion(NamedTuple):
    """Numbers `lo` to `hi` of the `total` rows that a source gives in one stage. They start again after `total`."""

    wanted: int  # in all stages together
    before: int = 0  # in earlier stages
    total: int = 0
    lo: int = 0
    hi: int = 0


class Reading(NamedTuple):
    """How a consumer reads a source of a blend. `form` says which of its rows:

    "share"     one pass over `share`
    "passes"    pass after pass, which can be told apart
    "endless"   the same, where only the weights matter
    "portion"   the rows that `portion` numbers
    "unwanted"  the rows that a sized blend left of its last pass
    """

    form: str
    place: tuple[int, int]  # the source's number, and how many there were: with seed=, its shuffle follows from those
    share: Share
    portion: Portion | None
    # These are fields of a `Context`.
    node: Rank
    epoch: int
    shuffle_seed: int | None
    sources: int
    where: str
    blend_version: int
    outer_lap: int  # how many passes the whole blend had made


class SourcePiece(NamedTuple):
    """A span of a reading; without cursors, all of it."""

    reading: Reading
    stage: int = 0  # of a sized blend, in which it is due
    start: Cursor = None
    stop: Cursor = None
    picks: np.ndarray | None = None  # if only some of its rows are left: their numbers

    def between(self, a: Cursor, b: Cursor) -> SourcePiece:
        return self._replace(start=a, stop=b) if self.picks is None else self._replace(picks=self.picks[a:b])

    def picking(self, wanted: np.ndarray) -> SourcePiece:
        """`wanted` says of each of its rows whether it stays."""
        return self._replace(picks=np.flatnonzero(wanted) if self.picks is None else self.picks[wanted])


Spare = list[tuple[str, SourcePiece]]  # rows of named sources that no consumer is to read, unless the blend changes


class Continuation(NamedTuple):
    """Of a blend that went on from what was left of each source."""

    row: int  # how many rows the run had given
    pieces: list[list[SourcePiece]]  # for each source
    is_numbered: bool  # whether they are exactly the rows that a sized blend still had to give
    is_endless: bool  # whether `repeat(None)` lies above it
    turn: Turn = Turn()


class Piece(NamedTuple):
    """A span of the stream that one consumer had. With no cursors, all of that stream."""

    rank: int
    worker: int
    start: Cursor = None
    stop: Cursor = None
    basis: Basis | None = None  # None for the plain chain, on the epoch's first layout

    def between(self, a: Cursor, b: Cursor) -> Piece:
        return self._replace(start=a, stop=b)


@dataclass(frozen=True, eq=False)
class Basis:
    """How to open a stream that came about in the course of a run."""

    layout: Layout
    version: int
    where: str = ""
    recipe: Recipe | None = None  # if the blend has changed since
    continuation: Continuation | None = None
    is_held_group: bool = False  # a batch or window that was begun, and can't be taken apart by source
    # If steps were added after resume_from():
    beneath: Remains | None = None  # what that was given
    steps_beneath: int = 0
    slices: tuple[tuple[int, int, int | None], ...] = ()  # each skip() and take() among them: number, start, stop


@dataclass(frozen=True, eq=False)
class Remains:
    """What all consumers had left."""

    origin: Layout  # the epoch's first layout
    ranks: int
    workers: int
    pieces: dict[int, list[Piece]]  # by `rank * workers + worker`
    version: int
    resolved: dict[str, Any]
    lanes: dict[int, int] | None = None  # if the ranks are lanes: how many rows each has given
    is_changed: bool = False  # whether the blend has been changed since
    given: Counter[str] | None = None
    spare: Spare = field(default_factory=list)

    @property
    def all_pieces(self) -> list[Piece]:
        return [piece for own in self.pieces.values() for piece in own]


class Lane(NamedTuple):
    taken: int  # how many rows it has given
    left: list[Piece]


@dataclass(frozen=True)
class Position:
    origin: Layout  # the epoch's first layout
    left: list[Piece]
    resolved: dict[str, Any]  # what scans had found, such as counts
    lanes: dict[int, Lane]  # in place of `left`, once a run with lanes has been resumed
    added_at: int | None  # how many steps came before resume_from(), if others were added after it
    done: tuple[int, ...]  # the numbers of the skip() and take() among those, which the pieces allow for already
    # Of a blend:
    recipe: Recipe | None
    given: Counter[str] | None  # by this consumer, and by those it took over from; None if only cursors can tell
    spare: Spare


class PositionReader:
    """From a state's text. `names` has the present name of each source that has another."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names, self._bases = names, dict[str, Basis]()

    def position(self, text: str) -> Position:
        saved = json.loads(text)
        for key, basis in saved.get("bases", {}).items():
            self._bases[key] = self._basis(*basis)
        return Position(
            origin=Layout(*saved["origin"]),
            left=self._pieces(saved["left"]),
            resolved=dict(saved["resolved"]),
            lanes={number: Lane(taken, self._pieces(left)) for number, taken, left in saved.get("lanes", ())},
            added_at=saved.get("added_at"),
            done=tuple(saved.get("done", ())),
            recipe=self._recipe(saved.get("mix")),
            given=self._given(saved.get("given")),
            spare=self._spare(saved.get("spare", ())),
        )

    def _name(self, name: str) -> str:
        return self._names.get(name, name)

    def _pieces(self, saved: list[Any]) -> list[Piece]:
        return [Piece(*piece[:4])._replace(basis=self._bases[piece[4]] if piece[4:] else None) for piece in saved]

    def _given(self, saved: dict[str, int] | None) -> Counter[str] | None:
        return None if saved is None else Counter({self._name(name): rows for name, rows in saved.items()})

    def _spare(self, saved: Any) -> Spare:
        return [(self._name(name), _source_piece(*piece)) for name, piece in saved]

    def _recipe(self, saved: list[Any] | None) -> Recipe | None:
        if not saved:
            return None
        sources, idle = (tuple(Mark(self._name(name), *rest) for name, *rest in own) for own in saved[:2])
        weights, shares, schedule, *rest = saved[2:]
        stages = tuple(ScheduleStage(row, tuple(own)) for row, own in schedule)
        return Recipe(sources, idle, weights and tuple(weights), shares and tuple(shares), stages, *rest)

    def _basis(self, layout: Any, version: int, where: str, recipe: Any, onward: Any, *later: Any) -> Basis:
        is_held_group, beneath, steps_beneath, slices = later
        if onward:
            row, pieces, is_numbered, is_endless, turn = onward
            by_source = [[_source_piece(*piece) for piece in own] for own in pieces]
            onward = Continuation(row, by_source, is_numbered, is_endless, Turn(*turn))
        added = beneath and self._remains(*beneath), steps_beneath, tuple(map(tuple, slices))
        return Basis(Layout(*layout), version, where, self._recipe(recipe), onward, is_held_group, *added)

    def _remains(self, origin: Any, ranks: int, workers: int, pieces: Any, *later: Any) -> Remains:
        version, resolved, lanes, is_changed, given, spare = later
        left = {number: self._pieces(own) for number, own in pieces}
        of_blend = is_changed, self._given(given), self._spare(spare)
        return Remains(Layout(*origin), ranks, workers, left, version, resolved, lanes and dict(lanes), *of_blend)


def _source_piece(reading: list[Any], stage: int, start: Cursor, stop: Cursor, bits: str | None) -> SourcePiece:
    form, place, share, portion, node, *rest = reading
    own = Reading(form, tuple(place), tuple(map(tuple, share)), portion and Portion(*portion), Rank(*node), *rest)
    picks = None if bits is None else np.flatnonzero(np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8)))
    return SourcePiece(own, stage, start, stop, picks)
