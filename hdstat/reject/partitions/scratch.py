"""Keep a Dask partition in a worker's scratch file, and map it into memory for each pass.

Dask's own spilling copies a partition in, and writes it out again, at every pass.
"""

from __future__ import annotations

import mmap
import os
import pickle
import sys
import tempfile
import weakref
from contextlib import suppress
from typing import Any

_ALIGNMENT = 64


def _scratch_folder() -> str | None:
    import dask

    with suppress(KeyError, ValueError):  # not on a cluster's worker
        return sys.modules["distributed"].get_worker().local_directory
    return dask.config.get("temporary-directory", None)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


class ScratchFile:
    """A value whose arrays are in a file, for as long as this object lives."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._frame = pickle.dumps(value, 5, buffer_callback=buffers.append)
        descriptor, self._path = tempfile.mkstemp(prefix="hdstat-", dir=_scratch_folder())
        weakref.finalize(self, _remove, self._path)
        self._spans = []
        with open(descriptor, "wb") as file:
            for buffer in buffers:
                start = file.tell()
                self._spans.append(slice(start, start + file.write(buffer.raw())))
                file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(b"\0")  # an empty file cannot be mapped

    def load(self) -> Any:
        """Return the value. Its arrays are read-only, and are read from the file on demand."""
        with open(self._path, "rb") as file:
            view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(self._frame, buffers=[view[span] for span in self._spans])

    def __sizeof__(self) -> int:
        return len(self._frame)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another worker may be on another machine, so it gets the value and not the path.
        return ScratchFile, (self.load(),)
