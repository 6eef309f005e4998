"""`export`: shards in a folder, which take their names only when all of them are written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from datasets import Features

from hf_reshard.errors import StateError, printable
from hf_reshard.export.columns import Columns
from hf_reshard.export.driver import write_jobs
from hf_reshard.export.location import Location
from hf_reshard.export.manifest import Manifest
from hf_reshard.export.mds import MdsWriter
from hf_reshard.export.megatron import MegatronWriter
from hf_reshard.export.parts import Cut, Epoch, Workers
from hf_reshard.export.provenance import difference, provenance
from hf_reshard.export.staging import Staging
from hf_reshard.export.task import Job, WrittenShard
from hf_reshard.export.webdataset import WebDatasetWriter
from hf_reshard.export.writers import JsonLinesWriter, OutputFormat, ParquetWriter, Writer
from hf_reshard.formats.unfinished import MANIFEST
from hf_reshard.progress import progress
from hf_reshard.sizes import format_size, parse_size, plural

WRITERS: dict[str, type[Writer]] = {
    writer.name: writer for writer in (ParquetWriter, JsonLinesWriter, MdsWriter, MegatronWriter, WebDatasetWriter)
}
STAGING = ".hf_reshard.partial"


@dataclass(frozen=True, repr=False)
class Exported:
    """What an export wrote."""

    path: str
    files: list[str]  # paths or URLs, in row order; for MDS, `index.json` comes last
    num_rows: int
    num_bytes: int
    features: Features

    def __repr__(self) -> str:
        files = plural(len(self.files), "file")
        return f"Exported({self.num_rows:,} rows, {files}, {format_size(self.num_bytes)}, in {self.path})"


def export(
    targets: Mapping[Location, Epoch],
    format: str,
    shard_size: Any,
    compression: str | None,
    workers: Workers,
    resume: bool,
    overwrite: bool,
) -> list[Exported]:
    """Write each chain to its folder, all under one schema."""
    if format not in WRITERS:
        raise ValueError(f"format={format!r} can't be exported; choose from {', '.join(WRITERS)}")
    form = OutputFormat(WRITERS[format], compression)
    size = parse_size(shard_size, "shard_size")
    inputs = [file for rows in targets.values() for file in rows.inputs()]
    settings = {"format": format, "shard_size": size, "compression": compression}
    identities, manifests, goes_on = {}, {}, {}
    for folder, rows in targets.items():
        if features := rows.plan.op.features:
            form.writer.check(Columns.declared(features))
        folder.refuse_inputs(inputs)
        identities[folder] = rows.identity() | settings | {"provenance": provenance(rows)}
        manifests[folder] = earlier = _earlier(folder)
        goes_on[folder] = earlier and _goes_on(folder, earlier, identities[folder], rows, resume, overwrite)
    # Nothing is touched until every folder has been accepted.
    # Splits must agree on their rows, so if one can't go on, all begin anew.
    begun = {}
    all_can = all(earlier.can_go_on(targets[f]) for f, earlier in manifests.items() if earlier and goes_on[f])
    for folder, rows in targets.items():
        manifest = manifests[folder]
        if manifest is None or not goes_on[folder] or not all_can:
            manifest = _begin(folder, identities[folder], rows.by_bytes(size, workers), manifest)
        manifest.take_over(folder, folder / STAGING, rows)
        begun[folder] = manifest
    _write_shards(begun, targets, form, size, workers)
    return [_publish(folder, manifest) for folder, manifest in begun.items()]


def _write_shards(
    manifests: dict[Location, Manifest], rows: Mapping[Location, Epoch], form: OutputFormat, size: int, workers: Workers
) -> None:
    """For the folders that are still at that stage. They get at least the features that the others have."""
    unwritten = [folder for folder, manifest in manifests.items() if manifest.stage == "writing"]
    if not unwritten:
        return
    written = (manifest for manifest in manifests.values() if manifest.stage != "writing")
    known = next((Features.from_dict(manifest.features) for manifest in written), None)
    jobs = []
    for folder in unwritten:
        (folder / STAGING).make()
        jobs.append(Job(rows[folder], Cut(manifests[folder].parts), form, Staging(folder / STAGING), size))
    shards, columns = write_jobs(jobs, workers, known)
    for folder, own in zip(unwritten, shards, strict=True):
        _record(folder, manifests[folder], own, columns, form)


def _earlier(folder: Location) -> Manifest | None:
    """The manifest of an earlier export that has anything to lose. Refuses a folder that holds anything else."""
    names = folder.sizes()
    earlier = Manifest.load(folder) if MANIFEST in names else None
    ours = {*earlier.files, *earlier.replaces} if earlier else set()
    if foreign := sorted(name for name in names if not name.startswith(".") and name not in ours):
        raise FileExistsError(
            f"{folder} holds files that no export wrote, such as {printable(foreign[0])}; export to an empty folder"
        )
    has_begun = ours & set(names) or any(name.endswith(".checkpoint") for name in (folder / STAGING).sizes())
    return earlier if has_begun else None


def _goes_on(
    folder: Location, earlier: Manifest, identity: dict[str, Any], rows: Epoch, resume: bool, overwrite: bool
) -> bool:
    """Whether the earlier export is continued, rather than replaced. Raises if it may be neither."""
    earlier.match(identity, rows)
    differing = [key for key, value in identity.items() if earlier.identity.get(key) != value]
    what = ", ".join(key for key in differing if key != "provenance")
    if resume and differing == ["provenance"]:
        what = difference(earlier.identity["provenance"], identity["provenance"], rows) or ""
    if what and not overwrite:
        error = StateError if resume else FileExistsError
        advice = "pass overwrite=True to replace it, or choose another folder"
        raise error(printable(f"{folder} holds another export, which differs in {what}; {advice}"))
    return resume and not what


def _begin(folder: Location, identity: dict[str, Any], cut: Cut, earlier: Manifest | None) -> Manifest:
    manifest = Manifest(identity, cut.parts, replaces=sorted({*earlier.files, *earlier.replaces}) if earlier else [])
    (folder / STAGING).remove_folder()
    folder.make()
    manifest.save(folder)
    return manifest


def _record(
    folder: Location, manifest: Manifest, shards: list[WrittenShard], columns: Columns, format: OutputFormat
) -> None:
    """Decide every file's name. After this, finishing needs no more room on the disk than a manifest's."""
    writer, described = format.writer, []
    for number, shard in enumerate(shards):
        stem = writer.stem(number, len(shards))
        manifest.files.update(zip((stem + ending for ending in writer.endings(format)), shard.sizes, strict=True))
        manifest.staged += shard.kept
        described.append((stem, shard.facts))
    for number, (name, data) in enumerate(writer.index(described, columns, format).items()):
        (folder / STAGING / f"index-{number}").write(data)
        manifest.files[name] = len(data)
        manifest.staged.append(f"index-{number}")
    manifest.stage, manifest.rows = "naming", sum(shard.rows for shard in shards)
    manifest.features = columns.features.to_dict()
    manifest.save(folder)


def _publish(folder: Location, manifest: Manifest) -> Exported:
    """Every step here may be repeated, so a kill at any point can be resumed."""
    if manifest.stage == "naming":
        for name in manifest.replaces:
            (folder / name).remove()
        if manifest.replaces:
            manifest.replaces = []
            manifest.save(folder)
        waiting = (folder / STAGING).sizes()
        with progress("Naming files", len(manifest.files), " files") as bar:
            for staged, name in zip(manifest.staged, manifest.files, strict=True):
                if staged in waiting:
                    (folder / STAGING / staged).move_to(folder / name)
                bar.update()
    sizes = folder.sizes()
    if lost := [name for name, size in manifest.files.items() if sizes.get(name) != size]:
        raise StateError(f"{folder / lost[0]} is missing or has changed; export again without resume=True")
    if manifest.stage == "naming":
        manifest.stage, manifest.staged = "complete", []
        manifest.save(folder)
    (folder / STAGING).remove_folder()
    files = [(folder / name).url for name in manifest.files]
    features = Features.from_dict(manifest.features)
    return Exported(str(folder), files, manifest.rows, sum(manifest.files.values()), features)
