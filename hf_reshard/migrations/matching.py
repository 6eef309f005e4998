"""Showing that earlier states are from a chain."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_reshard.chain.op import Op, trunk
from hf_reshard.chain.sources import Source
from hf_reshard.errors import StateError, warn
from hf_reshard.migrations import version1
from hf_reshard.migrations.identity import recipe_of, steps_of, unsplit
from hf_reshard.migrations.positions import Position, Recipe
from hf_reshard.migrations.steps.base import Node
from hf_reshard.migrations.steps.blend import Blend
from hf_reshard.migrations.steps.chains import LIKELY_BUFFERS, can_go_on_by_source, earlier_chain
from hf_reshard.migrations.version1_blends import recovered_recipe
from hf_reshard.state.identity import Identity
from hf_reshard.state.matching import CHANGES
from hf_reshard.state.sources import SavedSource, numbers_by_name

_SELECTIONS = ("take", "skip", "rows", "blocks")
_TANGLED = (
    "these states are from an earlier release, and don't say where each source of the blend is. Resume them with the "
    "blend as it was, and change it at a state that is saved then"
)


class Match(NamedTuple):
    steps: list[Node]  # those of the chain that the states had too
    left_out: list[int]  # the numbers of the saved steps that have done their work, and that the chain no longer has
    names: dict[str, str]  # the present name of each saved source
    earlier: Recipe | None  # if the blend has been changed


def matched(saved: Identity, positions: Sequence[Position], op: Op, allow_changes: bool) -> Match:
    """The chain may have more steps than the states. It refuses any other."""
    errors = []
    for buffers in LIKELY_BUFFERS:
        try:
            return _matched(saved, positions, earlier_chain(op, buffers), allow_changes)
        except StateError as error:
            errors.append(error)
    raise errors[0]


def _matched(saved: Identity, positions: Sequence[Position], chain: Node, allow_changes: bool) -> Match:
    is_text = isinstance(saved.files, str)
    here = version1.identity_of(chain) if is_text else Identity(Identity.of(chain.live).files, steps_of(chain))
    left_out = list[int]()
    for number in positions[0].done:
        place = number - len(left_out)
        left_out += [number] * (here.steps[place : place + 1] != [saved.steps[number]])
    saved = saved._replace(steps=[step for number, step in enumerate(saved.steps) if number not in left_out])
    steps, here = unsplit(chain)[: len(saved.steps)], here.first(len(saved.steps))
    blend, old = steps[0], positions[0].recipe
    recipe = recipe_of(blend) if isinstance(blend, Blend) else None
    is_reordered = old and recipe and old.names != recipe.names and set(old.names) == set(recipe.names)
    if saved == here and not (allow_changes and is_reordered):
        return Match(steps, left_out, _names(old, recipe) if old and recipe else {}, None)
    is_blend = recipe and (old or (is_text and saved.steps[0].startswith("blend(")))
    if not is_blend or not allow_changes:
        _require(saved, here, CHANGES if is_blend and saved.steps[1:] == here.steps[1:] else None)
    _require(Identity(here.files, [here.steps[0], *saved.steps[1:]]), here)
    assert recipe and isinstance(blend, Blend)
    if not all(can_go_on_by_source(step) or step.live.shares_rows_out for step in steps[1:]):
        raise StateError(_TANGLED)
    old = old or recovered_recipe(saved, [piece for position in positions for piece in position.left], blend)
    numbers_by_name(*(_as_sources(one) for one in (old, recipe)))
    return Match(steps, left_out, {}, old)


def _as_sources(recipe: Recipe) -> list[SavedSource]:
    return [SavedSource(name, files, steps) for name, files, steps, _ in recipe.marks.values()]


def _names(old: Recipe, recipe: Recipe) -> dict[str, str]:
    """Of a blend whose sources are as they were. Their names may be paths on another machine."""
    unused = {mark.content: mark.name for mark in recipe.idle if mark.name not in old.marks}
    gone = (mark for mark in old.idle if mark.name not in recipe.marks)
    renamed = {mark.name: unused[mark.content] for mark in gone if mark.content in unused}
    return dict(zip(old.names, recipe.names, strict=True)) | renamed


def _require(saved: Identity, here: Identity, advice: str | None = None) -> None:
    if isinstance(saved.files, str):
        if saved.files != here.files:
            advice = advice or (
                "0.1.0 also read licences, checksums and other files beside the data; if this run did, name them in "
                "data_files, beside their folder or pattern"
            )
        saved, here = (one._replace(steps=list(map(_as_fields, one.steps))) for one in (saved, here))
    saved.require(here, advice)


def _as_fields(text: str) -> dict[str, Any]:
    return {"step": text.partition("(")[0], "the call": text}


def warn_of_other_selections(steps: Sequence[Node]) -> bool:
    """Whether there is a step that may select other rows than it did."""
    ops = list(steps[-1].live.walk())
    selection = next((op for op in ops if op.name in _SELECTIONS and op.inputs[0].is_shuffled), None)
    if selection:
        warn(
            f"this state is from an earlier release, in which {selection.name}() after a shuffle selected other rows. "
            "This epoch ends with those, but later epochs and other datasets have the new ones, so rows that were "
            "trained on may now be held out. CHANGELOG.md says how to keep a held-out set"
        )
    elif any(op.name == "sample" and not _is_plain_text(op.inputs[0]) for op in ops):
        warn(
            "this state is from an earlier release, whose sample() may have drawn other rows from this data. It goes "
            "on with as many rows of today's sample as it had left"
        )
    return selection is not None


def _is_plain_text(op: Op) -> bool:
    base, *steps = trunk(op)
    is_text = isinstance(base, Source) and set(base.files.format_names) <= {"jsonl", "json", "csv", "text"}
    return is_text and all(step.acts_on_single_rows or step.only_reorders for step in steps)
