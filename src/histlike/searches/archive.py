"""The files in a folder or an archive. Nothing is unpacked to disk."""

import lzma
import math
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from histlike._util.errors import WorkspaceError
from histlike._util.files import MAX_BYTES, decompressed, read_bytes

MAX_TOTAL_BYTES = 2**30  # unpacked
MAX_FILES = 100_000
_MAX_HEADER_BYTES = 2**20  # of one file in a tar file
_PIECE_BYTES = 2**19

_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, ValueError, OverflowError),
)

_Filter = Callable[[str], bool]


class _Member(NamedTuple):
    name: str
    size: int  # the bytes that are unpacked to read it or to skip it
    read: Callable[[], bytes] | None  # None for a file that is skipped


class _LimitedReads:
    """A stream that refuses to give more bytes than are `left`."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name, self.left = stream, name, math.inf

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._stream, attribute)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise WorkspaceError(
                f"{self._name} has a header over the limit of 1 MiB. Get a fresh copy."
            )
        self.left -= size
        return self._stream.read(size)


class _TarFile(tarfile.TarFile):
    """A tar file with a limit on each header, which tarfile would read whole, whatever its size."""

    def __init__(self, name: Any, mode: Any, fileobj: Any, **options: Any) -> None:
        self.unpacked: Any = _LimitedReads(fileobj, name)  # `open` has set up the decompression.
        super().__init__(name, mode, self.unpacked, **options)

    def next(self) -> tarfile.TarInfo | None:
        self.unpacked.left = _MAX_HEADER_BYTES
        try:
            return super().next()
        finally:
            self.unpacked.left = math.inf


def _is_tar(path: Path) -> bool:
    try:
        with path.open("rb") as file, _TarFile.open(path, fileobj=file):
            return True
    except tarfile.TarError:
        return False


def holds_files(path: Path) -> bool:
    """Tell whether a path is a folder, a zip file or a tar file, whatever its name."""
    try:
        return path.is_dir() or (path.is_file() and (_is_tar(path) or zipfile.is_zipfile(path)))
    except WorkspaceError:
        raise
    except _DAMAGE:
        return False  # Reading it as JSON will say what is wrong.


def json_files(path: Path) -> Iterator[tuple[Path, bytes]]:
    """Yield the text of each .json and .json.gz file, named as if `path` were a folder."""
    return _files(path, _is_json, decompressed)


def all_files(path: Path) -> dict[str, bytes]:
    """Return the bytes of each file that is not hidden, by its name within `path`."""
    found = _files(path, _is_visible, lambda content, _: content)
    return {name.relative_to(path).as_posix(): content for name, content in found}


def _files(
    path: Path, wanted: _Filter, unpack: Callable[[bytes, str], bytes]
) -> Iterator[tuple[Path, bytes]]:
    reader = _in_folder if path.is_dir() else _in_tar if _is_tar(path) else _in_zip
    total = 0
    try:
        for count, member in enumerate(reader(path, wanted), start=1):
            name = path / member.name.lstrip("/")
            total += member.size
            _check_limits(path, count, total)
            if member.read is None:
                continue
            if member.size > MAX_BYTES:
                raise WorkspaceError(f"{name} is over the limit of {MAX_BYTES / 2**20:g} MiB.")
            content = unpack(member.read(), str(name))
            total += len(content) - member.size
            _check_limits(path, count, total)
            yield name, content
    except WorkspaceError:
        raise
    except (*_DAMAGE, RuntimeError) as error:  # zipfile raises the last if it needs a password.
        raise WorkspaceError(
            f"Cannot read {path}, which may be damaged or cut short ({error}). Get a fresh copy."
        ) from None


def _check_limits(path: Path, count: int, total: int) -> None:
    if count > MAX_FILES or total > MAX_TOTAL_BYTES:
        raise WorkspaceError(
            f"{path} holds more than the limit of {MAX_FILES:,} files or "
            f"{MAX_TOTAL_BYTES / 2**20:g} MiB unpacked. Unpack it, and give one region at a time."
        )


def _is_visible(name: str) -> bool:
    """Skip hidden files, such as the ._ twins that macOS packs and Jupyter's checkpoints."""
    return not any(part.startswith(".") and part != ".." for part in PurePosixPath(name).parts)


def _is_json(name: str) -> bool:
    return name.lower().endswith((".json", ".json.gz")) and _is_visible(name)


def _in_folder(path: Path, is_wanted: _Filter) -> Iterator[_Member]:
    def refuse(error: OSError) -> None:
        raise WorkspaceError(f"Cannot read {error.filename}: {error.strerror}.")

    for folder, subfolders, names in os.walk(path, onerror=refuse, followlinks=True):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and not _is_symlink_loop(Path(folder, name))
        ]
        for file in (Path(folder, name) for name in names):
            name = file.relative_to(path).as_posix()
            yield _Member(name, 0, partial(read_bytes, file) if is_wanted(name) else None)


def _is_symlink_loop(folder: Path) -> bool:
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def _in_tar(path: Path, is_wanted: _Filter) -> Iterator[_Member]:
    def read(member: tarfile.TarInfo) -> bytes:
        try:
            stream = archive.extractfile(member)
        except (KeyError, RecursionError):
            stream = None
        if stream is None:
            raise WorkspaceError(f"{member.name} in {path} is a link to no file in the archive.")
        return _read_in_pieces(stream)

    with path.open("rb") as file, _TarFile.open(path, fileobj=file) as archive:
        for member in archive:
            wanted = is_wanted(member.name) and not member.isdir()
            yield _Member(member.name, member.size, partial(read, member) if wanted else None)
        # tarfile takes a damaged or missing header for the end, but a true end has more zeros.
        # Reading those also tests the checksum of the compression.
        rest = _read_in_pieces(archive.unpacked)
        if not rest or rest.strip(b"\0"):
            raise tarfile.ReadError("its end is missing")


def _read_in_pieces(stream: IO[bytes]) -> bytes:
    pieces = iter(partial(stream.read, _PIECE_BYTES), b"")
    return b"".join(islice(pieces, MAX_BYTES // _PIECE_BYTES))


def _in_zip(path: Path, is_wanted: _Filter) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.replace("\\", "/")
            if is_wanted(name) and not name.endswith("/"):
                yield _Member(name, member.file_size, partial(archive.read, member))
