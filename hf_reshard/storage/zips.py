"""A zip archive's members as files, from its directory."""

import zipfile
from typing import Any
from urllib.parse import quote

from hf_reshard.errors import DataError, UnsupportedError, printable
from hf_reshard.storage.files import File, Member
from hf_reshard.storage.index import Index
from hf_reshard.storage.members import GZIP_HEADER
from hf_reshard.storage.reading import RangeFile

_BARE_STREAMS = (zipfile.ZIP_BZIP2, 93, 95)  # bz2, zstd and xz, stored just as their own files hold them
_ENCRYPTED = 1


def is_zip(file: File) -> bool:
    return file.location.lower().endswith(".zip") and not file.is_chained_member


def member_names(archive: File, index: Index | None = None) -> dict[str, list[Any]]:
    """With what the directory says of each. As in stock `datasets`, they are sorted, and without hidden ones."""

    def directory() -> list[list[Any]]:
        try:
            with zipfile.ZipFile(RangeFile(archive)) as opened:
                found = [one for one in opened.infolist() if not one.is_dir()]
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            raise DataError(printable(f"{archive.name}: cut short, damaged, or not a zip archive ({error})")) from None
        names = ("filename", "header_offset", "compress_size", "file_size", "CRC", "compress_type", "flag_bits")
        return [[getattr(one, name) for name in names] for one in found]

    entries = index.once(archive, "zip-directory", directory) if index and archive.remote else directory()
    entries = sorted(entries, key=lambda entry: (entry[0].split("/")[:-1], entry[0]))
    hidden = (name for name, *_ in entries if any(p.startswith((".", "__")) and p != "." for p in name.split("/")))
    shown = {name: facts for name, *facts in entries}
    if len(shown) < len(entries):
        raise DataError(f"{archive.name}: two of its members have one name; write the archive again")
    for name in list(hidden):
        del shown[name]
    return shown


def member_file(archive: File, name: str, facts: list[Any], is_plain_needed: bool) -> File:
    """`is_plain_needed` says that its reader can't take it as a compressed file."""
    offset, stored, size, crc, method, flags = facts
    if flags & _ENCRYPTED:
        raise DataError(printable(f"{archive.name}: {name} is encrypted; unpack the archive with its password"))
    if method == zipfile.ZIP_STORED or not size:
        view, length = "stored", size
    elif method == zipfile.ZIP_DEFLATED:
        view, length = ("inflated", size) if is_plain_needed else ("gzip", len(GZIP_HEADER) + stored + 8)
    elif method in _BARE_STREAMS and not is_plain_needed:
        view, length = "packed", stored
    else:
        raise UnsupportedError(printable(f"{archive.name}: {name} is packed by method {method}, which can't be cut"))
    path = quote(name, safe="/= ") if archive.url.startswith(("http://", "https://")) else name
    member = Member(archive, offset, stored, size, crc, view)
    version = archive.version and f"{archive.version}-{crc}"
    return File(f"{archive.location}/{path}", length, version, name.rpartition("/")[2], archive.access, member=member)
