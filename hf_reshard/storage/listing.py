"""From paths, folders and globs to files with sizes and versions."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from hf_reshard.errors import DataError, printable, warn
from hf_reshard.storage.files import Access, File, is_remote, location_of
from hf_reshard.storage.filesystems import local_path, protocol_of
from hf_reshard.storage.globs import Glob, has_magic
from hf_reshard.storage.remote import Entry, kind_of, store_for
from hf_reshard.storage.retry import retrying
from hf_reshard.storage.threads import ahead

_CONCURRENT_LOOKUPS = 32
# A page of a listing holds 1,000 files. Reading at most a page for every four files wanted keeps a few
# names in a huge folder from costing more than asking for each.
_ENTRIES_PER_WANTED_FILE = 250
_FEW_FILES = 4


def list_files(patterns: Sequence[str], access: Access, base: str | None = None) -> list[File]:
    """The files that each pattern matches: in the order of the patterns, and sorted within each."""
    return [file for _, files in list_by_pattern(patterns, access, base) for file in files]


def list_by_pattern(patterns: Sequence[str], access: Access, base: str | None = None) -> list[tuple[str, list[File]]]:
    """Each pattern, made absolute, with its files."""
    urls = [_absolute(os.fspath(pattern), base) for pattern in patterns]
    if any(kind_of(url) == "hub" for url in urls):
        from hf_reshard.storage.hub import pin

        urls = pin(urls, access)
    remote = [url for url in dict.fromkeys(urls) if is_remote(url)]
    found = _from_folder_listings(remote, access)
    rest = [url for url in remote if url not in found]
    found.update(zip(rest, ahead(lambda url: _expand(url, access), rest, _CONCURRENT_LOOKUPS), strict=True))
    files = []
    for url in urls:
        matches = found[url] if url in found else _expand(url, access)
        if not matches:
            raise FileNotFoundError(f"No data file matches {printable(location_of(url))}; check the path or pattern")
        files.append((url, matches))
    return files


def _absolute(pattern: str, base: str | None) -> str:
    if base and not is_remote(pattern) and not os.path.isabs(os.path.expanduser(pattern)):
        pattern = f"{os.fspath(base).rstrip('/')}/{pattern.removeprefix('./')}"
    return local_path(pattern) if protocol_of(pattern) == "file" else pattern


def _file(url: str, size: int, version: str, access: Access) -> File:
    return File(url, size, version, location_of(url).rpartition("/")[2], access)


def _from_folder_listings(urls: list[str], access: Access) -> dict[str, list[File]]:
    """Those of `urls` that are cheaper to find by listing their folder than with one request each."""
    folders = defaultdict(list)
    for url in urls:
        if kind_of(url) in ("hub", "s3", "gcs") and "*" not in url:
            folders[url.rpartition("/")[0]].append(url)

    def look_up(folder: str) -> dict[str, list[File]]:
        store, wanted = store_for(folder, access), set(folders[folder])
        limit = len(wanted) * _ENTRIES_PER_WANTED_FILE
        prefix = os.path.commonprefix(folders[folder]).removeprefix(f"{folder}/")
        try:
            entries = list(islice(store.walk(folder, 1, prefix), limit))
        except PermissionError:
            return {}  # Reading may be allowed where listing isn't.
        return {
            url: [_file(url, size, version, access)]
            for path, size, version in entries
            if (url := f"{folder}/{path}") in wanted
        }

    crowded = [folder for folder, wanted in folders.items() if len(wanted) >= _FEW_FILES]
    return {url: files for part in ahead(look_up, crowded, _CONCURRENT_LOOKUPS) for url, files in part.items()}


def _expand(url: str, access: Access) -> list[File]:
    """The files for the most literal reading of `url` that has any."""
    web = kind_of(url) == "http"
    if web and "*" in location_of(url):
        raise FileNotFoundError(f"{printable(location_of(url))}: HTTP can't list a folder; give each file's URL")
    try:
        # A star in a remote name is too rare to spend a request on.
        status = _stat(url, access) if web or not is_remote(url) or "*" not in url else None
    except PermissionError:
        # Where listing is allowed under one prefix only, S3 refuses to say that a folder isn't a file.
        if kind_of(url) == "s3" and (files := _match(url, access)):
            return files
        raise
    if status:
        return [_file(url, *status, access)]
    return [] if web else _match(url, access)


def _match(url: str, access: Access) -> list[File]:
    remote = is_remote(url)
    pattern, chained, outer = url.partition("::") if remote else (url, "", "")
    parts = pattern.removesuffix("/").split("/")
    for cut in [len(parts), *(i for i in reversed(range(len(parts))) if has_magic(parts[i]))]:
        folder, glob = "/".join(parts[:cut]), Glob(parts[cut:] or ["**"])
        if remote and "*" in folder:
            continue
        if entries := sorted(_walk(f"{folder}/{chained}{outer}", glob, access)):
            return [_file(f"{folder}/{path}{chained}{outer}", size, version, access) for path, size, version in entries]
    return []


def _stat(url: str, access: Access) -> tuple[int, str] | None:
    if is_remote(url):
        return retrying(location_of(url), lambda: store_for(url, access).stat(url))
    try:
        status = os.stat(url)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{printable(url)} is a pipe or a device, which can't be read by range; save it to a file")
    return status.st_size, str(status.st_mtime_ns)


def _walk(folder: str, glob: Glob, access: Access) -> list[Entry]:
    if not is_remote(folder):
        return list(_walk_local(folder, "", glob, frozenset())) if os.path.isdir(folder) else []
    return [e for e in store_for(folder, access).walk(folder, glob.depth, glob.prefix) if glob.matches(e.path)]


def _walk_local(root: str, prefix: str, glob: Glob, parents: frozenset[str]) -> Iterator[Entry]:
    real = os.path.realpath(root + prefix)
    if real in parents:  # A link back to a folder above.
        return
    with os.scandir(root + prefix) as scan:
        children = list(scan)
    for child in children:
        path = prefix + child.name
        if child.is_dir():
            if glob.enters(path):
                yield from _walk_local(root, f"{path}/", glob, parents | {real})
        elif glob.matches(path):
            if child.is_file():
                status = child.stat()
                yield Entry(path, status.st_size, str(status.st_mtime_ns))
            else:
                warn(f"{child.path} is a broken link, a pipe or a device, and is left out")
