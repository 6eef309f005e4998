"""One stored value, for people: as a line of text, or as HTML in which it stays text."""

import base64
import io
from html import escape
from typing import Any

from datasets import ClassLabel, Image

from hf_reshard.errors import printable
from hf_reshard.schema import jsontext
from hf_reshard.schema.unify import Feature
from hf_reshard.sizes import format_size

_UNBROKEN_CHARACTERS, _FOLDED_CHARACTERS, _MOST_CHARACTERS = 24, 200, 10_000
_MOST_ITEMS, _OPEN_TURNS, _MOST_IMAGES = 50, 4, 8
_THUMBNAIL_PIXELS = 96
_SPEAKERS = {"role": "content", "from": "value"}  # the key of a turn's speaker, and that of its text
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere"


def readable(value: Any, feature: Feature = None) -> Any:
    """With labels by name, and media and bytes by their size."""
    if isinstance(feature, ClassLabel) and type(value) is int and 0 <= value < len(feature.names):
        return feature.names[value]
    if isinstance(value, bytes):
        return f"<{format_size(len(value))}>"
    if is_media(value):
        facts = (value["path"], value["bytes"] and format_size(len(value["bytes"])))
        kind = type(feature).__name__.lower() if hasattr(feature, "decode_example") else "file"
        return f"<{', '.join([kind, *filter(None, facts)])}>"
    if isinstance(value, dict):
        return {
            key: readable(item, feature.get(key) if isinstance(feature, dict) else None) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        more = [f"... {len(value):,} in all"] if len(value) > _MOST_ITEMS else []
        return [readable(item, getattr(feature, "feature", None)) for item in value[:_MOST_ITEMS]] + more
    return value if isinstance(value, str | int | float | None) else str(value)


def is_media(value: Any) -> bool:
    if not isinstance(value, dict) or value.keys() != {"bytes", "path"}:
        return False
    return isinstance(value["bytes"], bytes | None) and isinstance(value["path"], str | None)


def turns_of(value: Any) -> list[tuple[str, str]]:
    """Of a chat: each turn's speaker and text, with whatever else it holds, such as tool calls. Else empty."""
    if not isinstance(value, list) or not all(isinstance(turn, dict) for turn in value):
        return []
    for speaker, text in _SPEAKERS.items():
        if all(isinstance(turn.get(speaker), str) for turn in value) and any(text in turn for turn in value):
            return [(turn[speaker], _said(turn, speaker, text)) for turn in value]
    return []


def _said(turn: dict[str, Any], speaker: str, text: str) -> str:
    rest = [f"{key}: {as_text(item)}" for key, item in turn.items() if key not in (speaker, text) and item is not None]
    return "\n".join([as_text(turn[text])] + rest if turn.get(text) else rest)


def as_text(value: Any, feature: Feature = None) -> str:
    """It may still hold control characters."""
    if turns := turns_of(value):
        return "\n".join(f"{speaker}: {text}" for speaker, text in turns)
    shown = readable(value, feature)
    return shown if isinstance(shown, str) else jsontext.dumps(shown).decode()


def as_html(value: Any, feature: Feature = None) -> str:
    if value is None:
        return '<span style="opacity:.5">null</span>'
    if turns := turns_of(value):
        lines = [f"<div><b>{_escaped(who[:40])}</b>{_folded(text)}</div>" for who, text in turns[:_MOST_ITEMS]]
        rest = f"<details><summary>{len(turns)} turns in all</summary>{''.join(lines[_OPEN_TURNS:])}</details>"
        return "".join(lines[:_OPEN_TURNS]) + (rest if len(turns) > _OPEN_TURNS else "")
    item = getattr(feature, "feature", None)
    if isinstance(item, Image) and isinstance(value, list):
        more = f" ... {len(value)} in all" if len(value) > _MOST_IMAGES else ""
        return " ".join(as_html(one, item) for one in value[:_MOST_IMAGES]) + more
    return _thumbnail(value, feature) or _folded(as_text(value, feature))


def _escaped(text: str) -> str:
    return escape("\n".join(printable(line.expandtabs(4)) for line in text.split("\n")))


def _folded(text: str) -> str:
    head = text[:_FOLDED_CHARACTERS]
    head = "\n".join(head.split("\n")[:4])
    if len(text) <= _UNBROKEN_CHARACTERS:
        return f'<div style="white-space:pre">{_escaped(text)}</div>'
    if head == text:
        return f'<div style="{_TEXT}">{_escaped(text)}</div>'
    rest = _escaped(text[len(head) : _MOST_CHARACTERS]) + (" ..." if len(text) > _MOST_CHARACTERS else "")
    summary = f'{_escaped(head)}<span style="opacity:.5"> ... {len(text):,} characters</span>'
    return f'<details style="{_TEXT}"><summary>{summary}</summary>{rest}</details>'


def _thumbnail(value: Any, feature: Feature) -> str | None:
    """Always encoded anew, so that nothing but pixels reaches the page. A path is opened only for an `Image` column."""
    if not (
        (is_media(value) and (isinstance(feature, Image) or value["bytes"]))
        or type(value).__module__.startswith("PIL.")
    ):
        return None
    try:
        image = Image().decode_example(value) if isinstance(value, dict) else value.copy()
        title = f"{image.width} x {image.height}"
        image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
        data = io.BytesIO()
        image.convert("RGBA").save(data, "PNG")
    except Exception:  # Pillow is missing, or raises any of a dozen errors for what is no image; it is shown as text
        return None
    return f'<img title="{title}" src="data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}">'
