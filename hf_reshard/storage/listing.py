"""From paths, folders and globs to files with sizes and versions."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice

from hf_reshard.errors import DataError, printable, warn
from hf_reshard.storage.cache import without_fsspec_cache
from hf_reshard.storage.files import Access, File, is_remote, location_of
from hf_reshard.storage.filesystems import checks_version, hub_endpoint, local_path, options_for, protocol_of
from hf_reshard.storage.globs import Glob, has_magic
from hf_reshard.storage.hub_address import Address
from hf_reshard.storage.index import Index
from hf_reshard.storage.listing_memory import Entry, ListingMemory, Scope
from hf_reshard.storage.remote import kind_of, store_for
from hf_reshard.storage.retry import retrying
from hf_reshard.storage.threads import REQUESTS_AT_ONCE, ahead

# A page of a listing holds 1,000 files. Reading at most a page for every four files wanted keeps a few
# names in a huge folder from costing more than asking for each.
_ENTRIES_PER_WANTED_FILE = 250
_FEW_FILES = 4


def list_files(patterns: Sequence[str], access: Access, base: str | None = None) -> list[File]:
    """The files that each pattern matches: in the order of the patterns, and sorted within each."""
    return [file for _, files in list_by_pattern(patterns, access, base) for file in files]


@contextmanager
def listing_once(access: Access, index: Index | None = None) -> Iterator[Access]:
    """The same access, through which each folder is listed once until the block ends."""
    if access.listings:
        yield access
        return
    memory = ListingMemory(index)
    try:
        yield replace(access, listings=memory)
    finally:
        memory.forget()


def first_names(folder: str, access: Access) -> list[str]:
    """Of a few files in a remote folder, for one request."""
    entries = list(islice(store_for(folder, access).walk(folder, Scope(1)), _FEW_FILES))
    if access.listings and len(entries) < _FEW_FILES:  # that was all of them, so it needn't be asked again
        access.listings.listing(folder, Scope(1), lambda: entries)
    return [entry.path for entry in entries]


def find_file(url: str, access: Access) -> File:
    """The file at exactly this address."""
    if entry := _stat(url, access):
        return _file(url, entry, access, checks_version(url, access))
    raise FileNotFoundError(f"{printable(location_of(url))} was not found")


def list_by_pattern(patterns: Sequence[str], access: Access, base: str | None = None) -> list[tuple[str, list[File]]]:
    """Each pattern, made absolute, with its files."""
    if access.listings is None:
        with listing_once(access) as once:
            return list_by_pattern(patterns, once, base)
    urls = [pinned(_absolute(os.fspath(pattern), base), access) for pattern in patterns]
    remote = [url for url in dict.fromkeys(urls) if is_remote(url)]
    found = _from_folder_listings(remote, access)
    rest = [url for url in remote if url not in found]
    found.update(zip(rest, ahead(lambda url: _expand(url, access), rest, REQUESTS_AT_ONCE), strict=True))
    files = []
    for url in urls:
        matches = found[url] if url in found else _expand(url, access)
        if not matches:
            raise FileNotFoundError(f"No data file matches {printable(location_of(url))}; check the path or pattern")
        files.append((url, matches))
    return files


def pinned(url: str, access: Access) -> str:
    """An address on the Hub at one commit, in the form that can be listed if it is a glob. Any other as it is."""
    if kind_of(url) == "http" and "*" in url:
        address = Address.of_web(url, hub_endpoint(options_for("hf://", access)))
        url = address.url if address else url
    if kind_of(url) != "hub":
        return url
    from hf_reshard.storage import hub

    return hub.pin(url, access)


def _absolute(pattern: str, base: str | None) -> str:
    pattern = without_fsspec_cache(pattern)
    if base and not is_remote(pattern) and not os.path.isabs(os.path.expanduser(pattern)):
        pattern = f"{os.fspath(base).rstrip('/')}/{pattern.removeprefix('./')}"
    return local_path(pattern) if protocol_of(pattern) == "file" else pattern


def _file(url: str, entry: Entry, access: Access, is_checked: bool) -> File:
    name = location_of(url).rpartition("/")[2]
    return File(url, entry.size, entry.version if is_checked else "", name, access, entry.modified, entry.direct)


def _from_folder_listings(urls: list[str], access: Access) -> dict[str, list[File]]:
    """Those of `urls` that are cheaper to find by listing their folder than with one request each."""
    folders = defaultdict(list)
    for url in urls:
        if kind_of(url) in ("s3", "gcs") and "*" not in url:
            folders[url.rpartition("/")[0]].append(url)

    def look_up(folder: str) -> dict[str, list[File]]:
        store, wanted = store_for(folder, access), set(folders[folder])
        limit = len(wanted) * _ENTRIES_PER_WANTED_FILE
        scope = store.widened(folder, Scope(1, os.path.commonprefix(folders[folder]).removeprefix(f"{folder}/")))
        try:
            entries = list(islice(store.walk(folder, scope), limit))
        except PermissionError:
            return {}  # Reading may be allowed where listing isn't.
        is_checked = checks_version(folder, access)
        by_url = {f"{folder}/{entry.path}": entry for entry in entries}
        return {url: [_file(url, by_url[url], access, is_checked)] for url in wanted & by_url.keys()}

    crowded = [folder for folder, wanted in folders.items() if len(wanted) >= _FEW_FILES]
    return {url: files for part in ahead(look_up, crowded, REQUESTS_AT_ONCE) for url, files in part.items()}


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
        return [_file(url, status, access, checks_version(url, access))]
    return [] if web else _match(url, access)


def _match(url: str, access: Access) -> list[File]:
    remote = is_remote(url)
    pattern, chained, outer = url.partition("::") if remote else (url, "", "")
    parts = pattern.removesuffix("/").split("/")
    for cut in [len(parts), *(i for i in reversed(range(len(parts))) if has_magic(parts[i]))]:
        folder = "/".join(parts[:cut])
        glob = Glob(parts[cut:] or ["**"])
        if remote and "*" in folder:
            continue
        if entries := sorted(_walk(f"{folder}/{chained}{outer}", glob, access)):
            is_checked = checks_version(url, access)
            return [_file(f"{folder}/{entry.path}{chained}{outer}", entry, access, is_checked) for entry in entries]
    return []


def _stat(url: str, access: Access) -> Entry | None:
    if is_remote(url):
        folder, _, name = url.rpartition("/")
        if access.listings and name and (known := access.listings.recall(folder, Scope(1, name))) is not None:
            return known[0] if known and known[0].path == name else None
        return retrying(location_of(url), lambda: store_for(url, access).stat(url), access.patient)
    try:
        status = os.stat(url)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{printable(url)} is a pipe or a device, which can't be read by range; save it to a file")
    return Entry("", status.st_size, str(status.st_mtime_ns))


def _walk(folder: str, glob: Glob, access: Access) -> list[Entry]:
    if not is_remote(folder):
        return list(_walk_local(folder, "", glob, frozenset())) if os.path.isdir(folder) else []
    store = store_for(folder, access)
    scope = store.widened(folder, Scope(glob.depth, glob.prefix))
    listed = partial(store.walk, folder, scope)
    entries = access.listings.listing(folder, scope, listed) if access.listings and "::" not in folder else listed()
    return [entry for entry in entries if glob.matches(entry.path)]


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
