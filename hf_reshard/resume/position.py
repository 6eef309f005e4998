"""Where one consumer is: the pieces that it has left, and how they are written as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from hf_reshard.ops.blend.continued import Onward
from hf_reshard.ops.blend.supply import SourcePiece
from hf_reshard.plan.seeds import derive
from hf_reshard.resume.mix import Mix
from hf_reshard.streams.chunk import Cursor
from hf_reshard.streams.tally import Tally

Spare = list[tuple[str, SourcePiece]]  # rows of named sources that no consumer is to read, unless the blend changes


class Layout(NamedTuple):
    """How an epoch's rows were shared out."""

    world_size: int
    workers: int
    even: str | None
    split_at: int | None  # how many steps come before split_by_node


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
    version: int  # of blends and repeats
    where: str = ""
    mix: Mix | None = None  # if the blend has changed since
    onward: Onward | None = None  # if the blend went on from what was left of each source
    is_held_group: bool = False  # a batch or window that was begun, and can't be taken apart by source
    # If steps were added after resume_from():
    beneath: Remains | None = None  # what that was given
    steps_beneath: int = 0
    slices: tuple[tuple[int, int, int | None], ...] = ()  # each skip() and take() among them: number, start, stop

    @cached_property
    def dumped(self) -> list[Any]:
        beneath = self.beneath and self.beneath.dumped()
        fields = self.layout, self.version, self.where, self.mix, self.onward, self.is_held_group
        return [*fields, beneath, self.steps_beneath, self.slices]

    @cached_property
    def key(self) -> str:
        return f"{derive(self.dumped):x}"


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
    given: Tally | None = None
    spare: Spare = field(default_factory=list)

    @cached_property
    def all_pieces(self) -> list[Piece]:
        return [piece for own in self.pieces.values() for piece in own]

    def dumped(self) -> list[Any]:
        pieces = [(number, list(map(_dumped, own))) for number, own in self.pieces.items()]
        lanes = self.lanes and list(self.lanes.items())
        fields = self.origin, self.ranks, self.workers, pieces, self.version, self.resolved, lanes
        return [*fields, self.is_changed, self.given, self.spare]


class Lane(NamedTuple):
    taken: int  # how many rows it has given
    left: list[Piece]


@dataclass(frozen=True)
class Position:
    """The `position` field of a saved state."""

    origin: Layout  # the epoch's first layout
    left: list[Piece]
    resolved: dict[str, Any]  # see `Resolved`
    lanes: dict[int, Lane] | None = None  # in place of `left`, once a run with lanes has been resumed
    added_at: int | None = None  # how many steps came before resume_from(), if others were added after it
    done: tuple[int, ...] = ()  # the numbers of the skip() and take() among those, which the pieces allow for already
    # Of a blend:
    mix: Mix | None = None
    given: Tally | None = None  # by this consumer, and by those it took over from; None if only cursors can tell
    spare: Spare = field(default_factory=list)

    @property
    def pieces(self) -> list[Piece]:
        return [*self.left, *(piece for lane in (self.lanes or {}).values() for piece in lane.left)]

    def dump(self) -> str:
        """As text: positions are wider than 64 bits, which many JSON tools round."""
        lanes = self.lanes and [(n, lane.taken, list(map(_dumped, lane.left))) for n, lane in self.lanes.items()]
        bases: dict[str, Any] = {}
        _collect_bases(self.pieces, bases)
        optional: dict[str, Any] = {"bases": bases, "lanes": lanes, "added_at": self.added_at, "done": self.done}
        optional |= {"mix": self.mix, "given": self.given, "spare": self.spare}
        found: dict[str, Any] = {
            "origin": self.origin,
            "left": list(map(_dumped, self.left)),
            "resolved": self.resolved,
        }
        found |= {name: value for name, value in optional.items() if value or name == "given" and value is not None}
        return json.dumps(found, separators=(",", ":"))

    @staticmethod
    def load(text: str) -> Position:
        saved, bases = json.loads(text), dict[str, Basis]()
        for key, basis in saved.get("bases", {}).items():
            bases[key] = _basis(basis, bases)
        lanes = {number: Lane(taken, _pieces(left, bases)) for number, taken, left in saved.get("lanes", ())}
        return Position(
            origin=Layout(*saved["origin"]),
            left=_pieces(saved["left"], bases),
            resolved=dict(saved["resolved"]),
            lanes=lanes or None,
            added_at=saved.get("added_at"),
            done=tuple(saved.get("done", ())),
            mix=saved.get("mix") and Mix.load(saved["mix"]),
            given=Tally(saved["given"]) if "given" in saved else None,
            spare=_spare(saved.get("spare", ())),
        )

    def renamed(self, names: Mapping[str, str]) -> Position:
        """With other names for a blend's sources."""
        if all(old == new for old, new in names.items()):
            return self

        def pieces(old: list[Piece]) -> list[Piece]:
            return [piece._replace(basis=basis(piece.basis)) if piece.basis else piece for piece in old]

        def basis(old: Basis) -> Basis:
            if beneath := old.beneath:
                own = {number: pieces(left) for number, left in beneath.pieces.items()}
                beneath = replace(beneath, pieces=own, **by_name(beneath))
            return replace(old, mix=old.mix and old.mix.renamed(names), beneath=beneath)

        def by_name(old: Position | Remains) -> dict[str, Any]:
            given = old.given and Tally({names.get(name, name): rows for name, rows in old.given.items()})
            return {"given": given, "spare": [(names.get(name, name), piece) for name, piece in old.spare]}

        lanes = self.lanes and {number: Lane(taken, pieces(left)) for number, (taken, left) in self.lanes.items()}
        mix = self.mix and self.mix.renamed(names)
        return replace(self, left=pieces(self.left), lanes=lanes, mix=mix, **by_name(self))


def _dumped(piece: Piece) -> list[Any]:
    """Many pieces may have one basis, so they name it by its key."""
    return [*piece[:4], piece.basis.key] if piece.basis else list(piece[:4])


def _collect_bases(pieces: list[Piece], found: dict[str, Any]) -> None:
    """Each after those that it refers to."""
    for basis in _bases_of(pieces):
        if basis.key not in found:
            _collect_bases(basis.beneath.all_pieces if basis.beneath else [], found)
            found[basis.key] = basis.dumped


def _bases_of(pieces: list[Piece]) -> Iterator[Basis]:
    return (piece.basis for piece in pieces if piece.basis)


def _pieces(saved: list[Any], bases: dict[str, Basis]) -> list[Piece]:
    return [Piece(*piece[:4])._replace(basis=bases[piece[4]] if piece[4:] else None) for piece in saved]


def _spare(saved: Any) -> Spare:
    return [(name, SourcePiece.load(piece)) for name, piece in saved]


def _basis(saved: list[Any], bases: dict[str, Basis]) -> Basis:
    layout, version, where, mix, onward, is_held_group, beneath, steps_beneath, slices = saved
    return Basis(
        Layout(*layout),
        version,
        where,
        mix and Mix.load(mix),
        onward and Onward.load(onward),
        is_held_group,
        beneath and _remains(beneath, bases),
        steps_beneath,
        tuple(map(tuple, slices)),
    )


def _remains(saved: list[Any], bases: dict[str, Basis]) -> Remains:
    origin, ranks, workers, pieces, version, resolved, lanes, is_changed, given, spare = saved
    return Remains(
        Layout(*origin),
        ranks,
        workers,
        {number: _pieces(own, bases) for number, own in pieces},
        version,
        resolved,
        lanes and dict(lanes),
        is_changed,
        None if given is None else Tally(given),
        _spare(spare),
    )
