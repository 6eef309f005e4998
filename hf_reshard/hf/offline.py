"""Finding a `Dataset` in the cache without the Hub.

Its cache folder is named by the files' versions, which only the Hub can tell. So each build leaves a note, under a
hash of the call that asked for it, of which folder that was.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from datasets import config
from datasets.fingerprint import Hasher

from hf_reshard.storage.index import write_atomically


class Built(NamedTuple):
    """What names a `Dataset`'s cache folder, and the names in its `info`."""

    digest: str
    names: dict[str, str | None]


class CacheNote:
    """The note for one call. `call` holds its arguments that decide the rows, and no credentials."""

    def __init__(self, cache_dir: Any, call: Any) -> None:
        self._cache_dir, self._call = cache_dir, call

    @property
    def _path(self) -> Path:
        return Path(self._cache_dir or config.HF_DATASETS_CACHE, "reshard-built", Hasher.hash(self._call)).expanduser()

    def write(self, built: Built) -> None:
        if self.read() != built:
            with suppress(OSError):  # a cache that others built may be read-only
                write_atomically(str(self._path), json.dumps(built).encode())

    def read(self) -> Built | None:
        with suppress(OSError, ValueError, TypeError):
            return Built(*json.loads(self._path.read_bytes()))
        return None
