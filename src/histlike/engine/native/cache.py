"""Machine code on disk: a file for each module, source digest and level of processor.

A file begins with a checksum of its name and its code. One that is damaged, or that someone else
could have written, counts as missing.
"""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import llvmlite

from histlike.engine.native.definitions import ENGINE, Source
from histlike.engine.native.targets import TRIPLE

REMEDY = "Set NUMBA_CACHE_DIR to a folder that you, and nobody else, can write to."
_INSTALLED = ENGINE / "__pycache__"
_CHECKSUM_BYTES = 32
_LONGEST_WAIT_SECONDS = 60.0  # for another process that compiles, which may have been suspended
_POLL_SECONDS = 0.05


def folders() -> Iterator[Path]:
    """Yield the places of the cache, in the order in which they are tried.

    `NUMBA_CACHE_DIR` replaces the usual places, unless this user cannot keep code there.
    """
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield (folder := Path(chosen, "histlike"))
        if _prepare(folder):
            if not os.access(ENGINE, os.W_OK):  # A shared installation may be compiled ahead.
                yield _INSTALLED
            return
    yield _INSTALLED
    with suppress(RuntimeError):  # There may be no home.
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "histlike")
    import tempfile

    with suppress(OSError):
        user = os.geteuid() if sys.platform != "win32" else "cache"
        yield Path(tempfile.gettempdir(), f"histlike-{user}")


def read(source: Source, level: str, folder: Path | None = None) -> bytes | None:
    """Return a module's code from this folder, or else from the first that has it."""
    name = _name(source, level)
    for place in [folder] if folder else folders():
        with suppress(OSError):
            if not _is_trusted(place, place.stat()):
                continue
            with (place / name).open("rb") as file:
                if _is_trusted(place, os.fstat(file.fileno())):
                    checksum, code = file.read(_CHECKSUM_BYTES), file.read()
                    if checksum == _checksum(name, code):
                        return code
    return None


def write(source: Source, level: str, folder: Path, code: bytes) -> None:
    """Write a module's code atomically. Whatever the umask, others can read but not change it."""
    import tempfile

    name = _name(source, level)
    descriptor, draft = tempfile.mkstemp(dir=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(name, code) + code)
        Path(draft).chmod(0o644)
        Path(draft).replace(folder / name)
    finally:
        Path(draft).unlink(missing_ok=True)
    if folder == _INSTALLED:  # Any other folder may also serve other versions.
        for other in folder.glob(f"{source.module}-*.kernels"):
            if source.digest not in other.name:
                other.unlink(missing_ok=True)


def writable_folders() -> Iterator[Path]:
    """Yield the places that this user can write to and can trust, and make them if need be."""
    return filter(_prepare, folders())


def _prepare(folder: Path) -> bool:
    """Make a folder if need be, and tell whether this user can write to it and can trust it."""
    try:
        folder.mkdir(0o755, parents=True, exist_ok=True)
        return os.access(folder, os.W_OK) and _is_trusted(folder, folder.stat())
    except OSError:
        return False


@contextmanager
def turn_to_compile(folder: Path | None) -> Iterator[None]:
    """Wait, for a minute at most, for any other process that is compiling for this folder.

    This only saves work, so it is skipped where there are no locks.
    """
    if sys.platform == "win32" or folder is None:
        yield
        return
    import fcntl

    descriptor, deadline = None, time.monotonic() + _LONGEST_WAIT_SECONDS
    try:
        with suppress(OSError):
            descriptor = os.open(folder / "kernels.lock", os.O_WRONLY | os.O_CREAT, 0o600)
            while time.monotonic() < deadline:
                with suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_POLL_SECONDS)
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _name(source: Source, level: str) -> str:
    return f"{source.module}-{source.digest}-{llvmlite.__version__}-{TRIPLE}-{level}.kernels"


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _is_trusted(folder: Path, status: os.stat_result) -> bool:
    """Tell whether only this user, and those who could edit histlike itself, can write there.

    The status is that of the folder, or of a file in it.
    """
    if sys.platform == "win32":  # All the places are the user's own, or the installation's.
        return True
    package = ENGINE.stat()
    same_writers = stat.S_IWOTH | (stat.S_IWGRP if status.st_gid == package.st_gid else 0)
    if status.st_mode & (stat.S_IWOTH | stat.S_IWGRP) & ~(package.st_mode & same_writers):
        return False
    return folder == _INSTALLED or status.st_uid in (os.geteuid(), 0, package.st_uid)
