"""Compiled kernels on disk, in a form that any number of processes may fill at once."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.serialize import dumps

from histlike.errors import HistlikeError
from histlike.workspace.files import write_atomically


class KernelFiles:
    """One file for each signature and processor, named after those.

    It stands in for numba's index of numbered files, which has no lock: two processes that save
    different signatures can both take number 1, and one then runs the other's code ever after.
    """

    def __init__(self, folder: str, kernel: str) -> None:
        self._folder, self._kernel = Path(folder), kernel

    def save(self, key: Any, code: Any) -> None:
        content = dumps((key, code))
        with suppress(HistlikeError):  # A full disk only means compiling again.
            write_atomically(self._path(key), hashlib.sha256(content).digest() + content)

    def load(self, key: Any) -> Any:
        """Return None for what is absent or damaged, which numba then compiles."""
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(stored[32:]).digest() != stored[:32]:
            return None
        found, code = pickle.loads(stored[32:])
        return code if found == key else None

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()
        return self._folder / f"{self._kernel}.{digest[:16]}.nbc"
