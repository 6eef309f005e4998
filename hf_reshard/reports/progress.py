"""progress(): what a run has had, and where its time went. It is all in the states, so no file is read."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import Op
from hf_reshard.chain.pack import last_pack
from hf_reshard.errors import StateError, printable
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reports.layout import html_table, html_text, text_table
from hf_reshard.stages.schedule import ScheduleStage, weights_at
from hf_reshard.state.state import Saved, State
from hf_reshard.state.tally import Tally

_LOGGED = ("rows", "tokens", "passes", "skipped_steps", "bad_rows", "waiting_share")
_MOST_LOGGED_SOURCES = 32
_Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class SourceProgress:
    rows: int
    tokens: int | None  # if the source is packed
    passes: float | None  # over its files, by the bytes that are used up; None if that wasn't measured
    share: float  # of all rows given
    weight: float  # at the row that was reached


@dataclass(frozen=True, repr=False)
class Progress:
    """What `progress()` returns. It prints as tables, also in a notebook."""

    epoch: int
    rows: int  # of a blend, those of its sources together
    tokens: int | None
    passes: float | None  # of a dataset that is no blend
    sources: dict[str, SourceProgress]
    skipped_steps: int = 0  # by `loader.skip`, in the whole run
    # These are of the pass that is under way. A saved state doesn't have them.
    bad_rows: int | None = None
    waiting_share: float | None = None  # of this rank's time
    seconds: dict[str, float] = field(default_factory=dict)  # of all workers together, by what they did

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_logs(self) -> dict[str, float]:
        """Its numbers under flat names such as "data/web/passes", with no more sources than a chart can show."""
        found = {name: getattr(self, name) for name in _LOGGED}
        found |= {f"seconds/{printable(doing)}": seconds for doing, seconds in self.seconds.items()}
        for name, one in sorted(self.sources.items(), key=lambda pair: -pair[1].rows)[:_MOST_LOGGED_SOURCES]:
            found |= {f"{printable(name)}/{key}": value for key, value in asdict(one).items()}
        return {f"data/{name}": value for name, value in found.items() if value is not None}

    def _sources_table(self) -> _Table:
        has_tokens = any(one.tokens is not None for one in self.sources.values())

        def cells(name: str, one: SourceProgress) -> list[str]:
            tokens = ["" if one.tokens is None else f"{one.tokens:,}"] * has_tokens
            passes = "" if one.passes is None else f"{one.passes:.2f}"
            return [name, f"{one.rows:,}", *tokens, passes, f"{one.share:.1%}", f"{one.weight:.1%}"]

        header = ["source", "rows", *(["tokens"] if has_tokens else []), "passes", "share", "weight"]
        return header, [cells(name, one) for name, one in self.sources.items()]

    def _tables(self) -> list[_Table]:
        total = sum(self.seconds.values()) or 1
        times = [[doing, f"{seconds:.2f}", f"{seconds / total:.0%}"] for doing, seconds in self.seconds.items()]
        return [table for table in (self._sources_table(), (["workers' time", "seconds", "share"], times)) if table[1]]

    def _summary(self) -> str:
        parts = [f"{self.rows:,} rows given in epoch {self.epoch}"]
        parts += [f"{self.tokens:,} tokens"] if self.tokens else []
        parts += [f"{self.passes:.2f} passes"] if self.passes else []
        parts += [f"{self.bad_rows:,} bad row(s) skipped"] if self.bad_rows else []
        parts += [f"{self.skipped_steps:,} step(s) skipped"] if self.skipped_steps else []
        parts += [] if self.waiting_share is None else [f"{self.waiting_share:.0%} of the time spent waiting"]
        return "; ".join(parts)

    def __repr__(self) -> str:
        return "\n".join([self._summary(), "\n\n".join(text_table(*table) for table in self._tables())]).rstrip()

    def _repr_html_(self) -> str:
        return f"<p>{html_text(self._summary())}</p>{''.join(html_table(*table) for table in self._tables())}"


def tallies_of(states: Iterable[State]) -> list[tuple[str | None, Tally]]:
    """Each state's own under None, and its sources' under their names."""
    return [pair for state in states for pair in [(None, state.given), *((s.name, s.given) for s in state.sources)]]


def saved_progress(plan: ReadPlan, states: list[Saved], skipped_steps: int) -> Progress:
    """`states` may be from the blend as it was before a change, and from steps that `plan` lacks."""
    try:
        present = plan.matcher.with_present_names(states)
    except StateError:
        present = plan.with_splits_of(states, allow_changes=True).matcher.with_present_names(states)
    return progress(plan, states[0].epoch, tallies_of(present), skipped_steps=skipped_steps)


def progress(plan: ReadPlan, epoch: int, tallies: Iterable[tuple[str | None, Tally]], **others: Any) -> Progress:
    """`others` are its later fields."""
    totals: dict[Any, Tally] = {}
    for name, tally in tallies:
        totals[name] = totals.get(name, Tally()).plus(tally)
    own, blend = totals.pop(None), plan.matcher.steps[0]
    rows, tokens, sources = own.rows, _tokens(plan.op, own), {}
    if isinstance(blend, Blend):
        sources = _of_sources(blend, totals)
        rows = sum(one.rows for one in sources.values())
        packed = [one.tokens for one in sources.values()]
        tokens = sum(filter(None, packed)) if tokens is None and set(packed) != {None} else tokens
    return Progress(epoch, rows, tokens, None if sources else _passes(own), sources, **others)


def _of_sources(blend: Blend, given: Mapping[str, Tally]) -> dict[str, SourceProgress]:
    ops = dict(zip(blend.all_names, blend.all_sources, strict=True))
    rows = Counter({n: t.rows for n, t in given.items()})
    shares = {name: count / max(rows.total(), 1) for name, count in rows.items()}
    weights = shares  # by rows, which only a count would tell better
    if blend.weights:
        now = weights_at([ScheduleStage(0, blend.weights), *blend.schedule], blend.ramp, rows.total())
        weights = dict(zip(blend.names, now, strict=True))

    def one(name: str) -> SourceProgress:
        tally = given.get(name, Tally())
        tokens = _tokens(ops[name], tally) if name in ops else None
        return SourceProgress(tally.rows, tokens, _passes(tally), shares.get(name, 0.0), weights.get(name, 0.0))

    dropped = [name for name in given if name not in ops and rows[name]]
    return {name: one(name) for name in [*(name for name in blend.listed or ops if name in ops), *dropped]}


def _tokens(op: Op, tally: Tally) -> int | None:
    pack = last_pack(op)
    return None if pack is None else tally.rows * pack.seq_len - tally.padding


def _passes(tally: Tally) -> float | None:
    if tally.pass_bytes:
        return max(tally.bytes, 0) / tally.pass_bytes
    return None if tally.rows else 0.0
