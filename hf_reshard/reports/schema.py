"""schema_report(): what differed between files, and what was decided."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from datasets import Json

from hf_reshard.chain.op import Op
from hf_reshard.chain.sources import file_sources
from hf_reshard.reports.layout import clipped, html_table, html_text, text_table
from hf_reshard.schema.shape import MAX_KEYS, Shape, merged
from hf_reshard.schema.unify import describe, resolve
from hf_reshard.sizes import plural

_Seen = list[tuple[Shape | None, list[str]]]  # a field's shape (None if absent) in each set of files
_HEADER = ("field", "type", "missing in", "differs in", "decision")


@dataclass(frozen=True)
class FieldReport:
    name: str
    type: str
    missing_in: list[str]
    differs_in: dict[str, list[str]]  # another type, and the files that have it
    decision: str


@dataclass(frozen=True, repr=False)
class SchemaReport:
    """What `schema_report()` returns. It prints as text, and as HTML in a notebook."""

    basis: str  # "full scan", "probe" or "features"
    files_seen: int
    files: int
    fields: list[FieldReport]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _title(self) -> str:
        if self.basis == "features":
            return "Schema as given by features=; no file was looked at."
        if self.basis == "probe":
            return f'Schema from a probe of parts of {self.files_seen} of {self.files} files; schema="full" scans all.'
        return f"Schema from a full scan of {plural(self.files, 'file')}."

    def _rows(self) -> list[list[str]]:
        return [
            [
                f.name,
                f.type,
                _few(f.missing_in),
                "; ".join(f"{t}: {_few(n)}" for t, n in f.differs_in.items()),
                f.decision,
            ]
            for f in self.fields
        ]

    def __repr__(self) -> str:
        return f"{self._title()}\n{text_table(_HEADER, self._rows())}"

    def in_brief(self, most_fields: int) -> str:
        """As it prints, with no long cell. Fields about which something was decided are the last to be left out."""
        rows = self._rows()
        kept = sorted(sorted(range(len(rows)), key=lambda n: not self.fields[n].decision)[:most_fields])
        table = text_table(_HEADER, [[clipped(cell, 60) for cell in rows[n]] for n in kept])
        more = f"\n... and {len(rows) - len(kept):,} more fields" if len(kept) < len(rows) else ""
        return f"{self._title()}\n{table}{more}"

    def _repr_html_(self) -> str:
        return f"<p>{html_text(self._title())}</p>{html_table(_HEADER, self._rows())}"


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def schema_report(op: Op) -> SchemaReport:
    sources = file_sources(op)
    surveys = list(dict.fromkeys(source.survey for source in sources if source.survey))
    if not surveys:
        hints = sources[0].features if sources else op.hints
        fields = [FieldReport(name, describe(feature), [], {}, "as given") for name, feature in hints.items()]
        return SchemaReport("features", 0, sum(len(source.files.files) for source in sources), fields)
    # A file with no rows lacks nothing.
    seen: _Seen = [(shape, names) for survey in surveys for shape, names in survey.shapes if shape.fields]
    renames = {old: new for source in sources for old, new in source.row_options.rename.items()}
    fields = list(_fields("", merged(survey.shape for survey in surveys), seen, renames))
    basis = "full scan" if all(survey.complete for survey in surveys) else "probe"
    files_seen = sum(len(names) for survey in surveys for _, names in survey.shapes)
    return SchemaReport(basis, files_seen, sum(survey.files for survey in surveys), fields)


def _fields(prefix: str, shape: Shape, seen: _Seen, renames: dict[str, str]) -> Iterator[FieldReport]:
    if shape.item:
        yield from _fields(prefix[:-1] + "[].", shape.item, [(own and own.item, names) for own, names in seen], {})
    for key, child in (shape.fields or {}).items():
        own: _Seen = [(parent and (parent.fields or {}).get(key), names) for parent, names in seen]
        feature, differs = resolve(child), dict[str, list[str]]()
        for one, names in own:
            if one and (kind := describe(resolve(one))) != describe(feature):
                differs.setdefault(kind, []).extend(names)
        missing = [name for one, names in own if one is None for name in names]
        decisions = [_decision(child, feature, bool(differs)), "null where missing" if missing else ""]
        decisions += [f"renamed to {renames[key]}"] if key in renames else []
        yield FieldReport(prefix + key, describe(feature), missing, differs, "; ".join(filter(None, decisions)))
        if "Json" not in describe(feature):
            yield from _fields(f"{prefix}{key}.", child, own, {})


def _decision(shape: Shape, feature: Any, differs: bool) -> str:
    if isinstance(feature, Json):
        reasons = {
            "map": f"over {MAX_KEYS} distinct keys",
            "ragged": "objects whose keys differ",
            "deep": "deeply nested",
            "long": "integers past 64 bits",
            "inexact": "integers that a float would round",
            "whole": "integers beside other types",
            "surrogate": "text that isn't valid Unicode",
        }
        reason = next((text for mark, text in reasons.items() if mark in shape.marks), "mixed types")
        return f"{reason}, so values are kept as written"
    if sum(mark.startswith("feature:") for mark in shape.marks) > 1:
        return "the files' features disagree, so stored values are kept"
    if {"int64", "double"} <= {mark.removeprefix("cell:") for mark in shape.marks} and describe(feature) == "float64":
        return "integers widened to floats"
    return "widened" if differs else ""
