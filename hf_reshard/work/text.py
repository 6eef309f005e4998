"""Work as JSON, with its fields by name. Those that have their default are left out.

A position is written as text, since it has over 64 bits: the byte in the files laid end to end, and after a point,
in hexadecimal, how far into that byte. A box is one line, such as "units 3-7, keys 0.4a-1", without the ranges that
it has whole. Its keys are hexadecimal fractions.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields
from functools import cache, lru_cache
from typing import Any

import orjson

from hf_reshard.seeds import derive
from hf_reshard.storage.files import SHIFT
from hf_reshard.work import items
from hf_reshard.work.boxes import KEYS, Box
from hf_reshard.work.items import Grid, Item, Supply, Work
from hf_reshard.work.shares import Turn

_KEY_DIGITS = 13
_KINDS: dict[str, type] = {
    kind.__name__.lower(): kind for kind in vars(items).values() if isinstance(kind, type) and issubclass(kind, Item)
}


def dump_work(work: Work) -> list[Any]:
    return [{"kind": type(item).__name__.lower(), **_dump(item)} for item in work]


def load_work(saved: list[Any]) -> Work:
    return tuple(_shared(_KINDS[item["kind"]], orjson.dumps(item)) for item in saved)


def name_of(work: Work) -> str:
    """The same in every process."""
    return f"{derive(dump_work(work)):x}"


def _position_text(position: int) -> str:
    byte, fraction = divmod(position, 1 << SHIFT)
    return f"{byte}.{fraction:08x}" if fraction else str(byte)


def _position(text: str) -> int:
    byte, _, fraction = text.partition(".")
    return (int(byte) << SHIFT) + int(fraction or "0", 16)


def _box_text(box: Box) -> str:
    def edge(name: str, number: int) -> str:
        if name != "keys":
            return str(number)
        return f"{number // KEYS}.{number % KEYS:0{_KEY_DIGITS}x}".rstrip("0").rstrip(".")

    ranges = ((name, own) for name, own in box._asdict().items() if own != Box._field_defaults.get(name))
    return ", ".join(f"{name} {edge(name, lo)}-{edge(name, hi)}" for name, (lo, hi) in ranges)


def _box(text: str) -> Box:
    def edge(name: str, text: str) -> int:
        whole, _, fraction = text.partition(".")
        return int(whole + fraction.ljust(_KEY_DIGITS, "0"), 16) if name == "keys" else int(text)

    ranges = (part.replace("-", " ").split() for part in text.split(", "))
    return Box(**{name: (edge(name, lo), edge(name, hi)) for name, lo, hi in ranges})


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _lists(value: Any) -> Any:
    return list(map(_lists, value)) if isinstance(value, tuple) else value


Codec = tuple[Callable[[Any], Any], Callable[[Any], Any]]  # how a field is dumped, and how it is loaded


def _one(kind: type) -> Codec:
    return (lambda value: _dump(value)), (lambda saved: _shared(kind, orjson.dumps(saved)))


def _each(kind: type) -> Codec:
    return (lambda values: list(map(_dump, values))), (lambda saved: tuple(_load(kind, one) for one in saved))


_FIELDS: dict[str, Codec] = {
    **dict.fromkeys(("work", "again", "unread", "rows_of"), (dump_work, load_work)),
    **dict.fromkeys(
        ("pool", "boxes", "last_pool"),
        (lambda boxes: list(map(_box_text, boxes)), lambda saved: tuple(map(_box, saved))),
    ),
    "sources": _each(Supply),
    "grid": _one(Grid),
    "selection": _one(items.Shuffled),
    "seed": (hex, lambda saved: int(saved, 16)),
    "turn": (list, lambda saved: Turn(*saved)),
    "intervals": (
        lambda intervals: ["-".join(map(_position_text, interval)) for interval in intervals],
        lambda saved: tuple(tuple(map(_position, interval.split("-"))) for interval in saved),
    ),
}
_PLAIN: Codec = _lists, _tuples


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    """Of a dataclass or a named tuple. Work comes last, since it is the longest."""
    if issubclass(kind, tuple):
        found = {name: kind._field_defaults.get(name, MISSING) for name in kind._fields}
    else:
        found = {one.name: one.default for one in fields(kind)}
    return dict(sorted(found.items(), key=lambda field: field[0] in ("work", "sources")))


def _dump(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    own = ((name, getattr(value, name), default) for name, default in _defaults(kind).items())
    return {name: _FIELDS.get(name, _PLAIN)[0](field) for name, field, default in own if field != default}


@lru_cache(maxsize=256)
def _shared(kind: Any, text: bytes) -> Any:
    """A job's states have most of their items in common. Making each once halves the time to load thousands."""
    return _load(kind, orjson.loads(text))


def _load(kind: Any, saved: dict[str, Any]) -> Any:
    return kind(**{name: _FIELDS.get(name, _PLAIN)[1](value) for name, value in saved.items() if name != "kind"})
