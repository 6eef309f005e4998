"""Telling the user where a blend that has an end can't keep its weights."""

from hf_reshard.errors import warn

_MOST_NAMED = 8
_ADVICE = 'pass sizes=, or stopping_strategy="all_exhausted"'


def warn_of(dry: str | None, read: dict[str, int], left: dict[str, float], until: str, consumers: int) -> None:
    """`dry` is the source that ran out, if one did. Each has given `read` rows, and has the fraction `left` unread."""
    if dry is None:
        if consumers > 1 and (missing := [repr(name) for name, rows in read.items() if not rows]):
            warn(
                f"the blend is too short for {consumers} consumers to keep its weights: one ended with no row of "
                f"{', '.join(missing[:_MOST_NAMED])}; use repeat(None), or pass sizes="
            )
        return
    least = 0.05 if until == "drained" else 0.005
    parts = [f"{part:.0%} of {name!r}" for name, part in left.items() if part >= least and name != dry]
    unread = ", ".join(parts[:_MOST_NAMED])
    if consumers > 1 and not read[dry] and (parts or until == "first"):
        effect = "the blend ended there" if until == "first" else "it goes on without"
        warn(
            f"the blend can't keep its weights: source {dry!r} is too small for {consumers} consumers, and one "
            f"has no row of it, so {effect}; use repeat(None), {_ADVICE}"
        )
    elif parts and until == "first":
        warn(f"the blend ended with source {dry!r}, leaving about {unread} unread; {_ADVICE}")
    elif parts:
        warn(
            f"source {dry!r} ran out with about {unread} to come, so the rest of the blend doesn't have its "
            f"weights; {_ADVICE}"
        )
