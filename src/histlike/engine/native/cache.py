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

from histlike._util.files import write_atomically
from histlike.engine.native.definitions import ENGINE, Source
from histlike.engine.native.targets import TRIPLE

_CHECKSUM_BYTES = 32
_LONGEST_WAIT_SECONDS = 60.0  # for another process that compiles, which may have been suspended
_POLL_SECONDS = 0.05


def folders() -> Iterator[Path]:
    """Yield the places of the cache, in the order in which they are tried."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "histlike")
        return
    yield ENGINE / "__pycache__"
    with suppress(RuntimeError):  # There may be no home.
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "histlike")
    import getpass
    import tempfile

    with suppress(OSError, KeyError):
        user = os.getuid() if sys.platform != "win32" else getpass.getuser()
        yield Path(tempfile.gettempdir(), f"histlike-{user}")


def read(source: Source, level: str, folder: Path | None = None) -> bytes | None:
    """Return a module's code from this folder, or else from the first that has it."""
    name = _name(source, level)
    for place in [folder] if folder else folders():
        with suppress(OSError):
            if _is_trusted(place) and _is_trusted(place / name):
                content = (place / name).read_bytes()
                if content[:_CHECKSUM_BYTES] == _checksum(name, code := content[_CHECKSUM_BYTES:]):
                    return code
    return None


def write(source: Source, level: str, folder: Path, code: bytes) -> None:
    """Keep a module's code for all who can read the folder, and for nobody else to change."""
    file = folder / _name(source, level)
    write_atomically(file, _checksum(file.name, code) + code)
    file.chmod(0o644)


def writable_folders() -> Iterator[Path]:
    """Yield the places that this user can write to and can trust, and make them if need be."""
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(0o755, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and _is_trusted(folder):
                yield folder


@contextmanager
def turn_to_compile(folder: Path | None) -> Iterator[None]:
    """Wait for any other process that is compiling for this folder.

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


def _is_trusted(path: Path) -> bool:
    """Tell whether only this user, and those who could edit histlike itself, can write there."""
    if sys.platform == "win32":  # All the places are the user's own, or the installation's.
        return True
    status, package = path.stat(), ENGINE.stat()
    shared = package.st_mode & (stat.S_IWOTH | stat.S_IWGRP * (status.st_gid == package.st_gid))
    has_other_writers = status.st_mode & (stat.S_IWOTH | stat.S_IWGRP) & ~shared
    is_installed = path.is_relative_to(ENGINE)
    return not has_other_writers and (
        is_installed or status.st_uid in (os.geteuid(), 0, package.st_uid)
    )
