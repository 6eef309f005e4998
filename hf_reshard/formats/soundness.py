"""Finding the rows of a table that Python can't hold: times past the year 9999, and text that isn't UTF-8."""

from collections.abc import Iterator

import pyarrow as pa

from hf_reshard.schema.arrays import UNHOLDABLE

_TEXT_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


def unsound_rows(table: pa.Table) -> dict[int, str]:
    """Each one's cause, by its number."""
    found: dict[int, str] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if all(map(_is_sound, column.chunks)):
            continue
        for row, error in _failures(column, 0):
            what = (
                "text that is not valid UTF-8" if isinstance(error, UnicodeError) else "a time that Python can't hold"
            )
            found.setdefault(row, f"column {name!r} has {what}")
    return dict(sorted(found.items()))


def _is_sound(array: pa.Array) -> bool:
    """A quick look, which errs on the side of False."""
    try:
        array.validate(full=True)
        if any(word in str(array.type) for word in ("time", "date", "duration")):
            array.to_pylist()
    except (*UNHOLDABLE, ValueError):
        return False
    return True


def _failures(column: pa.ChunkedArray, first: int) -> Iterator[tuple[int, Exception]]:
    """By halves, so that a few bad rows among many cost little."""
    try:
        column.to_pylist()
    except (*UNHOLDABLE, ValueError) as error:
        if len(column) == 1:
            yield first, error
        else:
            half = len(column) // 2
            yield from (*_failures(column[:half], first), *_failures(column[half:], first + half))


def with_bytes_for_text(array: pa.Array) -> pa.Array:
    """The same buffers, for checking their layout alone: broken text is one bad row, not a damaged file."""
    array.validate()
    kind = _with_bytes(array.type)
    return array if kind == array.type else array.view(kind)


def _with_bytes(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([child.with_type(_with_bytes(child.type)) for child in kind])
    if isinstance(kind, pa.ListType | pa.LargeListType):
        return (pa.list_ if isinstance(kind, pa.ListType) else pa.large_list)(_with_bytes(kind.value_type))
    return kind if isinstance(kind, pa.BaseExtensionType) else _TEXT_AS_BYTES.get(kind, kind)
