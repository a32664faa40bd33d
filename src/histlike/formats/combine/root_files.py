"""Histograms in ROOT files.

uproot builds some twenty objects for each histogram, which takes 0.5 ms, and a card may name
100,000. Importing it also takes a sixth of a whole command's time. So the usual case, a TH1F or
TH1D that is compressed with zlib or not at all, is read here from its bytes. uproot reads the rest.
"""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike.formats.combine.faults import THROUGH_HS3, CardError

# The records of a file. Each has a form with 32-bit and one with 64-bit positions.
_START = struct.Struct(">4sii")  # "root", the version, and where the first key is
_NAME_BYTES = struct.Struct(">28xi"), struct.Struct(">36xi")  # of the top folder's key and name
_FOLDER = struct.Struct(">10xi12xi"), struct.Struct(">10xi20xq")  # the size and place of its keys
_KEY = struct.Struct(">ihi4xhhi4x"), struct.Struct(">ihi4xhhq8x")
_LARGE_FILE, _LARGE_RECORD = 1_000_000, 1000  # what their versions gain in the 64-bit form
_SHORT, _INT, _AXIS = struct.Struct(">h"), struct.Struct(">i"), struct.Struct(">idd")
_COUNT_AND_VERSION = struct.Struct(">IH")
_BYTE_COUNT_FLAG = 0x40000000
_ELEMENTS = {"TH1D": ">f8", "TH1F": ">f4"}
_TH1_VERSIONS = range(5, 9)  # whose members up to fSumw2 are those that `_decode` passes over
_TOBJECT_BYTES = 10
_STATISTICS_BYTES = 2 * 2 + 8 * 8  # from fBarOffset to fNormFactor
_BLOCK_HEADER_BYTES = 9
_MAX_BLOCK_BYTES = 2**24 - 1
_PLAIN_TITLES = ("xaxis", "Axis 0")  # what libraries write where the user gave none


class Histogram(NamedTuple):
    """A histogram without its underflow and overflow."""

    contents: Floats
    variances: Floats | None = None  # None without stored weights
    edges: Floats | None = None
    title: str = ""  # of the axis


class _Key(NamedTuple):
    name: str
    cycle: int
    kind: str  # the name of the class
    start: int  # of the object in the file
    n_stored: int
    n_bytes: int  # after decompression


class RootFile:
    """A ROOT file. As in ROOT, and unlike uproot, the first listed of a name's cycles is read."""

    def __init__(self, source: Path | bytes, stack: ExitStack) -> None:
        self._source, self._stack = source, stack
        self._path = source if isinstance(source, Path) else "the output"
        self._folders: dict[str, dict[str, _Key]] = {}
        try:
            self._stream = self._opened()
            head = self._stream.read(_NAME_BYTES[1].size)
            self._size = self._stream.seek(0, io.SEEK_END)
            if not head.startswith(b"root"):
                is_pointer = head.startswith(b"version https://git-lfs")
                raise ValueError(f"it {'is a Git LFS pointer' if is_pointer else 'is none'}")
            _, version, begin = _START.unpack_from(head)
            (n_name,) = _NAME_BYTES[version >= _LARGE_FILE].unpack_from(head)
            self._folders[""] = self._read_folder(begin + n_name)
        except (OSError, ValueError, IndexError, struct.error) as error:
            raise self._unreadable(error) from None

    def get(self, name: str, whole: bool) -> Histogram | None:
        folder, _, last = name.rpartition("/")
        try:
            key = self._keys(folder.strip("/")).get(last)
            return None if key is None else self._read(key, folder, name, whole)
        except CardError:
            raise
        except Exception as error:  # Damaged bytes raise errors of many classes in uproot.
            raise self._unreadable(error) from None

    def names_near(self, name: str) -> Iterable[str]:
        folder = name.rpartition("/")[0].strip("/")
        while folder and not self._keys(folder):
            folder = folder.rpartition("/")[0]
        return [f"{folder}/{each}".lstrip("/") for each in self._keys(folder) if ";" not in each]

    def _opened(self) -> BinaryIO:
        if isinstance(self._source, bytes):
            return io.BytesIO(self._source)
        return self._stack.enter_context(self._source.open("rb"))

    def _unreadable(self, error: Exception) -> CardError:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        cause = "it is damaged" if isinstance(error, struct.error | IndexError) else cause
        return CardError(f"cannot read {self._path} as a ROOT file: {cause}. Get a fresh copy.")

    def _bytes_at(self, start: int, size: int) -> bytes:
        if min(start, size) < 0 or start + size > self._size:
            raise ValueError("it is cut short, or damaged")
        self._stream.seek(start)
        return self._stream.read(size)

    def _keys(self, folder: str) -> dict[str, _Key]:
        """Return the keys of a folder. A folder that does not exist has none."""
        if folder not in self._folders:
            parent, _, name = folder.rpartition("/")
            key = self._keys(parent.rstrip("/")).get(name)
            is_folder = key and key.kind.startswith("TDirectory")
            self._folders[folder] = self._read_folder(key.start) if key and is_folder else {}
        return self._folders[folder]

    def _read_folder(self, start: int) -> dict[str, _Key]:
        """Return the keys of the folder at a position, by name and by "NAME;CYCLE"."""
        layout = _FOLDER[_SHORT.unpack(self._bytes_at(start, _SHORT.size))[0] > _LARGE_RECORD]
        size, position = layout.unpack(self._bytes_at(start, layout.size))
        keys: dict[str, _Key] = {}
        # The list may run a few bytes past its stated size, which uproot allows for too.
        size = min(size + 8, self._size - position)
        for key in _listed_keys(self._bytes_at(position, size)) if position else ():
            keys.setdefault(key.name, key)
            keys.setdefault(f"{key.name};{key.cycle}", key)
        return keys

    def _read(self, key: _Key, folder: str, name: str, whole: bool) -> Histogram:
        if key.kind.startswith("Roo"):
            raise CardError(
                f"{name!r} in {self._path} is a {key.kind}, which like any part of a RooWorkspace "
                f"only ROOT can read. {THROUGH_HS3}"
            )
        if not key.kind.startswith("TH1"):
            raise CardError(f"{name!r} in {self._path} is a {key.kind}. Name a histogram, a TH1.")
        data = self._bytes_at(key.start, key.n_stored)
        if key.n_stored != key.n_bytes:
            data = self._decompressed(data, key)
        if key.kind in _ELEMENTS and (found := _decode(data, _ELEMENTS[key.kind], whole)):
            return found
        histogram = self._by_uproot[f"{folder}/{key.name};{key.cycle}"]
        weights = np.asarray(histogram.member("fSumw2"), dtype=float)[1:-1]
        axis = histogram.axis()
        contents, title = np.asarray(histogram.values(), dtype=float), axis.member("fTitle")
        return Histogram(contents, weights if len(weights) else None, axis.edges(), _title(title))

    def _decompressed(self, stored: bytes, key: _Key) -> bytes:
        if stored.startswith(b"ZL") and 0 < key.n_bytes < _MAX_BLOCK_BYTES:
            block = zlib.decompressobj()
            data = block.decompress(stored[_BLOCK_HEADER_BYTES:], key.n_bytes + 1)
            if not block.eof:  # Only at its end is the checksum compared.
                raise ValueError(f"{key.name!r} is damaged")
            return data
        import uproot

        chunk = uproot.source.chunk.Chunk.wrap(self._by_uproot.file.source, stored)
        cursor = uproot.source.cursor.Cursor(0)
        found = uproot.compression.decompress(chunk, cursor, {}, key.n_stored, key.n_bytes)
        return bytes(found.raw_data)

    @cached_property
    def _by_uproot(self) -> Any:
        import uproot

        # An open file, because uproot would take a name with a colon for a URL to fetch.
        stream = self._opened()
        return self._stack.enter_context(uproot.open(stream, object_cache=None))


def _listed_keys(data: bytes) -> Iterator[_Key]:
    """Yield the keys in a folder's list, which begins with a key of its own and their number."""
    _, at = _key(data, 0)
    (count,), at = _INT.unpack_from(data, at), at + _INT.size
    for _ in range(count):
        key, at = _key(data, at)
        yield key


def _key(data: bytes, at: int) -> tuple[_Key, int]:
    layout = _KEY[_SHORT.unpack_from(data, at + _INT.size)[0] > _LARGE_RECORD]
    n_total, _, n_bytes, n_key, cycle, position = layout.unpack_from(data, at)
    kind, at = _string(data, at + layout.size)
    name, at = _string(data, at)
    _, at = _string(data, at)
    return _Key(name, cycle, kind, position + n_key, n_total - n_key, n_bytes), at


def _title(text: str) -> str:
    return "" if text.strip() in _PLAIN_TITLES else text.strip()


def _decode(data: bytes, element: str, whole: bool) -> Histogram | None:
    """Read a TH1F or TH1D from its bytes, or return None if they have an unknown layout.

    ROOT writes each base class and member object after a count of its bytes, so all but the arrays
    and the x axis can be passed over. The contents follow the base class TH1.
    """
    base = _COUNT_AND_VERSION.size
    count, version = _COUNT_AND_VERSION.unpack_from(data, base)
    if not count & _BYTE_COUNT_FLAG or version not in _TH1_VERSIONS:
        return None
    contents, end = _array(data, _after(data, base), element)
    if end != len(data) or len(contents) < 3:
        return None
    if not whole:
        return Histogram(contents[1:-1])
    at = 2 * base
    for _ in ("TNamed", "TAttLine", "TAttFill", "TAttMarker"):
        at = _after(data, at)
    (n_cells,), x_axis = _INT.unpack_from(data, at), at + _INT.size
    _, at = _array(data, _after(data, _after(data, _after(data, x_axis))) + _STATISTICS_BYTES)
    weights, _ = _array(data, at)
    named = x_axis + base
    _, at = _string(data, named + base + _TOBJECT_BYTES)
    title, after_title = _string(data, at)
    at = _after(data, _after(data, named))
    n_bins, low, high = _AXIS.unpack_from(data, at)
    edges, _ = _array(data, at + _AXIS.size)
    is_known = n_cells == len(contents) == n_bins + 2 and after_title == _after(data, named)
    if not is_known or len(weights) not in (0, n_cells) or len(edges) not in (0, n_bins + 1):
        return None
    return Histogram(
        contents[1:-1].astype(float),
        weights[1:-1].astype(float) if len(weights) else None,
        edges.astype(float) if len(edges) else np.linspace(low, high, n_bins + 1),
        _title(title),
    )


def _after(data: bytes, at: int) -> int:
    """Return where the object ends that begins with a byte count at this position."""
    count: int = _INT.unpack_from(data, at)[0]
    return at + _INT.size + (count & ~_BYTE_COUNT_FLAG)


def _array(data: bytes, at: int, element: str = ">f8") -> tuple[Floats, int]:
    values = np.frombuffer(data, element, _INT.unpack_from(data, at)[0], at + _INT.size)
    return values, at + _INT.size + values.nbytes


def _string(data: bytes, at: int) -> tuple[str, int]:
    size, at = data[at], at + 1
    if size == 0xFF:
        (size,), at = _INT.unpack_from(data, at), at + _INT.size
    return data[at : at + size].decode(errors="replace"), at + size
