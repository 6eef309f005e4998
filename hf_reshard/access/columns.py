"""Long lists of numbers in temporary files. Processes map them, and so share their memory."""

import os
import tempfile
import uuid
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from hf_reshard.processes import remove_when_collected
from hf_reshard.sizes import KIB

_MAPPED_BYTES = 256 * KIB  # a mapping holds its file open, and a blend may have a thousand small sources
_COPIED_AT_ONCE = 2**20


class Folder:
    """It goes when the process that made it is done with it."""

    def __init__(self, path: str) -> None:
        self.path = path

    @staticmethod
    def new() -> "Folder":
        folder = Folder(tempfile.mkdtemp(prefix="hf-reshard-"))
        remove_when_collected(folder, folder.path)
        _made_here[folder.path] = folder
        return folder

    def __reduce__(self) -> tuple[Any, ...]:
        return _folder_at, (self.path,)

    def column(self, dtype: Any = np.int64) -> "Column":
        return Column(os.path.join(self.path, uuid.uuid4().hex), np.dtype(dtype))


_made_here = weakref.WeakValueDictionary[str, Folder]()


def _folder_at(path: str) -> Folder:
    """A copy in the same process keeps the folder too."""
    return _made_here.get(path) or Folder(path)


class Column:
    def __init__(self, path: str, dtype: np.dtype, length: int = 0) -> None:
        self._path, self._dtype, self._length = path, dtype, length
        self._numbers = np.empty(0, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self._path, self._dtype, self._length)

    def __len__(self) -> int:
        return self._length

    def extend(self, numbers: Any) -> None:
        with open(self._path, "ab") as file:
            file.write(np.ascontiguousarray(numbers, self._dtype).data)
        self._length += len(numbers)

    def narrowed(self, dtype: Any) -> "Column":
        """It takes this one's place."""
        other = Column(f"{self._path}-narrow", np.dtype(dtype))
        for start in range(0, self._length, _COPIED_AT_ONCE):
            other.extend(np.fromfile(self._path, self._dtype, _COPIED_AT_ONCE, offset=start * self._dtype.itemsize))
        Path(self._path).unlink(missing_ok=True)
        return other

    @property
    def numbers(self) -> np.ndarray:
        if len(self._numbers) < self._length:
            if self._length * self._dtype.itemsize < _MAPPED_BYTES:
                self._numbers = np.fromfile(self._path, self._dtype, self._length)
            else:
                self._numbers = np.asarray(np.memmap(self._path, self._dtype, "r", shape=self._length))
        return self._numbers
