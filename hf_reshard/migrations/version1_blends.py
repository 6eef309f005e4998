"""Which blend a state of 0.1.0 is from. It holds no names, and of a long blend only a hash, so this is a search."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice, product
from typing import Any

from hf_reshard.chain.blend.operation import STRATEGIES
from hf_reshard.chain.blend.spec import normalised
from hf_reshard.chain.sources import file_sources
from hf_reshard.errors import StateError
from hf_reshard.migrations import version1
from hf_reshard.migrations.identity import recipe_of
from hf_reshard.migrations.positions import Piece, Recipe
from hf_reshard.migrations.steps.base import Node
from hf_reshard.migrations.steps.blend import Blend
from hf_reshard.seeds import derive
from hf_reshard.stages.schedule import Weights
from hf_reshard.state.identity import Identity
from hf_reshard.storage.files import named

_MOST_SUBSETS, _MOST_WEIGHTS = 100_000, 50_000
_WEIGHT_SUMS = (10, 100, *range(2, 100), 1000)
_ADVICE = "Resume it once with the blend as it was, and change the blend at a state that is saved then"


def recovered_recipe(saved: Identity, pieces: Sequence[Piece], present: Blend) -> Recipe:
    """The saved blend, of which `present` must still have every source."""
    files, [text, *_] = saved
    ops = present.present
    found = False
    for names in _with_files({name: ops[name] for name in present.live.listed or ops if name in ops}, files):
        found, sources = True, tuple(present.placed(ops[name], n, len(names)) for n, name in enumerate(names))
        blend = present.variant(sources=sources, names=names, schedule=(), shares=None)
        start = f"blend({version1.sources_text(blend)}, "
        for weights in islice(_likely_weights(pieces, present, names), _MOST_WEIGHTS):
            for end in _ends(present):
                if version1.shortened(start + version1.blend_options_text(weights, **end)) == text:
                    return recipe_of(blend.variant(weights=weights, **end))._replace(idle=())
    if not found:
        raise StateError(
            "this state is from 0.1.0, and no sources of this blend have its files: one was dropped, or its files "
            f"differ. Give a source a weight of 0 rather than drop it, and keep the sources' order. {_ADVICE}"
        )
    raise StateError(
        "this state is from 0.1.0, which kept only a hash of the blend. Either a source's steps or the size differ, "
        f"or the saved weights can't be told from the rows that were given. {_ADVICE}"
    )


def _with_files(ops: dict[str, Node], saved: str) -> Iterator[tuple[str, ...]]:
    """The names of those sources that together have the saved files."""
    groups = {name: [source.files.files for source in file_sources(op.live)] for name, op in ops.items()}
    sizes = {name: [file.size for group in own for file in group] for name, own in groups.items()}
    totals = {name: (len(own), sum(own)) for name, own in sizes.items()}
    every = tuple(ops)
    subsets = chain.from_iterable(combinations(every, count) for count in range(len(every), 0, -1))
    for names in dict.fromkeys(chain((every[:n] for n in range(len(every), 0, -1)), islice(subsets, _MOST_SUBSETS))):
        count, size = map(sum, zip(*(totals[name] for name in names), strict=True))
        if not saved.startswith(f"{count} files, {size} bytes"):
            continue
        own = [group for name in names for group in groups[name]]
        # Files that are loaded together are named apart from each other, so an added source may have renamed them.
        together = {file.url: file for file in named({file.url: file for group in own for file in group}.values())}
        for renamed in (own, [[replace(file, name=together[file.url].name) for file in group] for group in own]):
            prints = [f"{derive([(file.name, file.size) for file in group]):016x}" for group in renamed]
            if saved.endswith(f"{derive(prints):016x}"):
                yield names
                break


def _ends(present: Blend) -> list[dict[str, Any]]:
    same = {"in_sequence": present.in_sequence, "strategy": present.strategy, "rows_wanted": None, "margin": None}
    sized = [{**same, "rows_wanted": present.rows_wanted, "margin": present.margin}] * bool(present.rows_wanted)
    return sized + [{**same, "strategy": strategy} for strategy in STRATEGIES]


def _likely_weights(pieces: Sequence[Piece], present: Blend, names: tuple[str, ...]) -> Iterator[Weights | None]:
    """The present ones, and then small whole numbers or decimals that would have given the rows in the cursors."""
    yield from (None, (1 / len(names),) * len(names))
    given = dict(zip(present.names, present.weights or (), strict=False))
    if all(given.get(name) for name in names):
        yield from (tuple(given[name] for name in names), normalised([given[name] for name in names]))
    counts = [_taken(piece.start, len(names)) for piece in pieces]
    most = max(filter(None, counts), key=sum, default=[0] * len(names))
    rows = max(sum(most), 1)
    for slack, total in product((0, 2), _WEIGHT_SUMS):
        near = [(round((n - slack) * total / rows), round((n + slack) * total / rows)) for n in most]
        options = [range(max(lo, 1), min(hi, total) + 1) if any(most) else range(1, total) for lo, hi in near]
        for whole in islice(product(*options), _MOST_WEIGHTS):
            if sum(whole) == total:
                yield from dict.fromkeys(normalised([n / scale for n in whole]) for scale in (1, 10, 100, 1000))


def _taken(cursor: Any, sources: int) -> list[int] | None:
    """From the cursor of a merge of so many streams, wherever it lies in another: the most rows that each has given."""
    if not isinstance(cursor, list):
        return None
    inner = [found for part in cursor if (found := _taken(part, sources))]
    match cursor:
        case [list(cursors), list(taken), list()] if not inner and len(cursors) == len(taken) == sources:
            return taken if all(isinstance(rows, int) for rows in taken) else None
    return max(inner, key=sum, default=None)
