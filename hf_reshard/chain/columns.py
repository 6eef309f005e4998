"""Steps on columns: choosing, renaming and casting."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from datasets import Features, List, Value
from datasets.table import cast_array_to_feature

from hf_reshard.chain.op import RowStep
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.sources import Source, file_sources
from hf_reshard.errors import DataError
from hf_reshard.rows import Edit
from hf_reshard.schema.arrays import Misfit, conform_table, has_json, values_of
from hf_reshard.schema.conform import Declared, Row, conformer
from hf_reshard.schema.convert import to_table
from hf_reshard.schema.media import media_columns
from hf_reshard.schema.unify import Feature, describe, type_of
from hf_reshard.source.media import MediaCheck
from hf_reshard.source.scan import Scan
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.rowwise import Change, Rowwise, edited
from hf_reshard.stages.source import SourceMark
from hf_reshard.stages.stage import Stage, beneath


@dataclass(frozen=True, eq=False)
class _Editing(RowStep):
    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        on_table = partial(self.on_table, for_arrow=context.arrow)
        return edited(parent, Edit(self.on_dicts, on_table, self.parent.types))

    @abstractmethod
    def on_dicts(self, rows: list[Row]) -> list[Row]: ...

    @abstractmethod
    def on_table(self, table: pa.Table, for_arrow: bool) -> pa.Table:
        """As in `Edit`. `for_arrow`: whether the rows will be given as a table."""


@dataclass(frozen=True, eq=False)
class Project(_Editing):
    """Keeps only `select` (if given), drops `remove`, and renames."""

    select: tuple[str, ...] | None = None
    remove: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()

    name = "columns"

    def settings(self) -> dict[str, Any]:
        return {"select": self.select, "remove": self.remove, "rename": dict(self.rename)}

    def mapping(self, names: Any) -> dict[str, str]:
        """Old name to new, for the columns that stay."""
        renamed = dict(self.rename)
        if missing := [name for name in (*(self.select or ()), *renamed) if name not in names]:
            raise ValueError(f"no column {missing[0]!r} among {list(names)}")
        kept = {n: renamed.get(n, n) for n in (names if self.select is None else self.select) if n not in self.remove}
        if len(set(kept.values())) < len(kept):
            raise ValueError(f"renaming {renamed} would give two columns one name; the columns are {list(names)}")
        return kept

    @cached_property
    def features(self) -> Features | None:
        features = self.parent.features
        return features and Features({new: features[old] for old, new in self.mapping(features).items()})

    @cached_property
    def hints(self) -> Features:
        renamed, hints = dict(self.rename), self.parent.hints
        kept = [name for name in hints if name not in self.remove and name in (self.select or hints)]
        return self.features or Features({renamed.get(name, name): hints[name] for name in kept})

    def on_table(self, table: pa.Table, for_arrow: bool) -> pa.Table:
        mapping = self.mapping(table.column_names)
        table = table.select(list(mapping)).rename_columns(list(mapping.values()))
        return table.replace_schema_metadata(self._metadata)

    @cached_property
    def _metadata(self) -> Any:
        return self.hints.arrow_schema.metadata

    def on_dicts(self, rows: list[Row]) -> list[Row]:
        found, keys, pairs = [], None, {}.items()  # type: ignore[var-annotated]
        for row in rows:
            if row.keys() != keys:
                keys, pairs = row.keys(), self.mapping(row).items()
            found.append({new: row[old] for old, new in pairs})
        return found


@dataclass(frozen=True, eq=False)
class Cast(_Editing):
    """Casts the columns in `target`. With `whole`, they are the only features."""

    target: Features
    whole: bool
    keeps_others: bool = False  # with `whole`: other columns stay in the rows all the same, as after a stock map()

    @cached_property
    def features(self) -> Features | None:
        if self.whole:
            return self.target
        return self.parent.features and Features({**self.parent.features, **self.target})

    @cached_property
    def hints(self) -> Features:
        return self.features or Features({**self.parent.hints, **self.target})

    @cached_property
    def _changed(self) -> dict[str, Feature]:
        known = self.parent.features or {}
        return {name: feature for name, feature in self.target.items() if known.get(name) != feature}

    @cached_property
    def _schema(self) -> pa.Schema:
        return self.hints.arrow_schema

    @property
    def _drops_others(self) -> bool:
        return self.whole and not self.keeps_others

    def on_table(self, table: pa.Table, for_arrow: bool) -> pa.Table:
        fits = self.features is not None and (self._drops_others or set(table.column_names) <= set(self.features))
        if not fits or not (for_arrow or all(map(_is_plain, self._changed.values()))):
            raise Misfit
        return conform_table(table, self._schema)

    @cached_property
    def _new_media(self) -> dict[str, Feature]:
        return media_columns(Features(self._changed))

    @cached_property
    def _on_bad_rows(self) -> str:
        return next((source.on_bad_rows for source in file_sources(self.parent)), "error")

    @property
    def drops_rows(self) -> bool:  # type: ignore[override]
        return bool(self._new_media) and self._on_bad_rows != "error"

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        stage = super().stage(parent, pipeline, context, is_endless)
        if not self._new_media:
            return stage
        policy = "warn" if context.problems.caught.has_bad_row else self._on_bad_rows
        tokens = {repo: token for op in file_sources(self.parent) for repo, token in op.files.hub_tokens.items()}
        check = MediaCheck(self._new_media, policy, context.problems, tokens)
        scan = pipeline.space if isinstance(pipeline.root, Source) else None

        def checked(chunk: Chunk) -> Chunk:
            def place_of(number: int, row: Row) -> str:
                mark = beneath(chunk.after(number), SourceMark)
                return scan.place_of(mark.position, row) if mark and isinstance(scan, Scan) else "a row"

            rows, kept = check.apply(chunk.data, place_of, context.arrow)
            return Chunk(rows, lambda number: chunk.after(kept.item(number)))

        return Rowwise(stage, Change(checked))

    def on_dicts(self, rows: list[Row]) -> list[Row]:
        if self._drops_others:
            if rows and self.parent.features is None:
                refuse_misspelling(rows[0], self.target, only_if_alike=True)
            rows = [{name: row.get(name) for name in self.target} for row in rows]
        for name, feature in self._changed.items():
            for row, value in zip(rows, _cast([row.get(name) for row in rows], name, feature), strict=True):
                row[name] = value
        return rows

    def settings(self) -> dict[str, Any]:
        return {"columns": list(self.target)}


def refuse_misspelling(columns: Iterable[str], target: Features, only_if_alike: bool = False) -> None:
    """A cast may leave columns out, or add null ones. One that does both has a name wrong.

    Where rows may differ in their columns, that holds only if the two names are alike.
    """
    dropped = [name for name in columns if name not in target]
    for name in (name for name in target if name not in columns):
        if meant := get_close_matches(name, dropped, 1, 0.8 if only_if_alike else 0):
            raise ValueError(
                f"cast(): there is no column {name!r}, and {meant[0]!r} would be dropped; correct the name, or use "
                "rename_column() or remove_columns() first"
            )


def _is_plain(feature: Feature) -> bool:
    """Whether its Arrow type says all there is to it, as it doesn't for a label or for Json."""
    return _is_plain(feature.feature) if isinstance(feature, List) else isinstance(feature, Value)


def _cast(values: list[Any], name: str, feature: Feature) -> list[Any]:
    conform, misfits = conformer(feature, name, Declared.YES), list[str]()
    result = [None if value is None else conform(value, misfits) for value in values]
    if not misfits:
        return result
    try:  # the casts that Arrow makes between kinds, such as numbers to text
        array = to_table([{name: value} for value in values], None)[name].combine_chunks()
        if has_json(array.type) or has_json(type_of(feature)):
            if len(values) > 1:
                return [cast for value in values for cast in _cast([value], name, feature)]
            raise ValueError(f"field {misfits[0]!r} doesn't fit")
        return values_of(cast_array_to_feature(array, feature))
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"column {name!r} can't be cast to {describe(feature)}: {error}") from None
