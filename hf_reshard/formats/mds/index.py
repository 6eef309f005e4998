"""From an MDS dataset's `index.json` to its shards, each of which may lie unpacked, packed, or both."""

import json
import posixpath

from hf_reshard.errors import DataError, UnsupportedError, printable
from hf_reshard.formats.mds.reader import INDEX
from hf_reshard.sizes import KIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.listing import list_files


def with_shards(files: list[File], format: str | None) -> list[File]:
    """`files`, with each MDS index replaced by its shards, and without other copies of those."""
    if format not in (None, "mds"):
        return files
    indexes = {
        file.url: _listed(file, format or _beside(file, files)) for file in files if file.location.endswith(f"/{INDEX}")
    }
    covered = {url for shards in indexes.values() for copies in shards or () for url in copies}
    present, seen, found = {file.url: file for file in files}, set[str](), []
    for file in files:
        if (shards := indexes.get(file.url)) is None:
            # Without an index too, a shard may lie both packed and unpacked.
            raw = file.url.rpartition(".")[0]
            if file.url not in covered and not (raw.endswith(".mds") and raw in present):
                found.append(file)
            continue
        shards = [copies for copies in shards if copies[0] not in seen]
        seen.update(copies[0] for copies in shards)
        found += _stored(file, shards, present)
    return found


def _beside(index: File, files: list[File]) -> str | None:
    """The format "mds" if shards lie beside a file with an index's name, which then can't be a data file."""
    folder = index.url.rpartition("/")[0]
    return "mds" if any(".mds" in file.name and file.url.startswith(folder) for file in files) else None


def _listed(index: File, format: str | None) -> list[list[str]] | None:
    """The URLs at which each shard may be, unpacked first. None for a file that only has an index's name."""
    head = reading.read(index, 0, min(index.size, 4 * KIB))
    if format is None and not (head.lstrip().startswith(b"{") and b'"shards"' in head):
        return None
    try:
        shards = json.loads(head if len(head) == index.size else reading.read(index, 0, index.size))["shards"]
        formats = {shard["format"] for shard in shards}
        names = [[shard[key]["basename"] for key in ("raw_data", "zip_data") if shard.get(key)] for shard in shards]
        outside = [n for copies in names for n in copies if posixpath.normpath(n).startswith(("/", "../"))]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        if format is None and b'"column_encodings"' not in head:
            return None
        raise DataError(f"{printable(index.location)}: not an MDS index ({type(error).__name__}: {error})") from None
    if formats - {"mds"}:
        raise UnsupportedError(f"{printable(index.location)} lists shards that aren't MDS; name those files themselves")
    if outside or not all(names):
        raise DataError(f"{printable(index.location)} lists a shard that isn't in its folder; mend the index")
    folder, _, rest = index.url.rpartition(INDEX)
    return [[folder + name + rest for name in copies] for copies in names]


def _stored(index: File, shards: list[list[str]], present: dict[str, File]) -> list[File]:
    """One copy of each shard. `present` has the files that are listed already, by URL."""
    if missing := [copies for copies in shards if not present.keys() & copies]:
        # What was published is the packed copy, where there is one; a cache may have only the other.
        for choice in (-1, 0):
            try:
                present = present | {f.url: f for f in list_files([c[choice] for c in missing], index.access)}
                break
            except FileNotFoundError:
                continue
    return [next(filter(None, map(present.get, copies)), None) or _either(index, copies) for copies in shards]


def _either(index: File, copies: list[str]) -> File:
    """The first of a shard's copies that exists."""
    for url in copies:
        try:
            return list_files([url], index.access)[0]
        except FileNotFoundError:
            continue
    name = printable(copies[-1].partition("?")[0].rpartition("/")[2])
    raise FileNotFoundError(f"{printable(index.location)} lists {name}, which is missing; copy the dataset again")
