"""The files that hold a card's templates: ROOT files through uproot, and CSV tables."""

import csv
import io
import json
import struct
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing, require
from histlike._util.files import read_bytes
from histlike.formats.combine.faults import THROUGH_HS3, CardError

_ELEMENTS = {"TH1D": ">f8", "TH1F": ">f4"}
_TH1_VERSIONS = range(5, 9)  # whose members up to fSumw2 are those that `_decode` passes over
_INT, _AXIS = struct.Struct(">i"), struct.Struct(">idd")
_COUNT_AND_VERSION = struct.Struct(">IH")
_BYTE_COUNT_FLAG = 0x40000000
_TOBJECT_BYTES = 10
_STATISTICS_BYTES = 2 * 2 + 8 * 8  # from fBarOffset to fNormFactor
_BLOCK_HEADER_BYTES = 9
_MAX_BLOCK_BYTES = 2**24 - 1
_PLAIN_TITLES = ("xaxis", "Axis 0")  # what libraries write where the user gave none
_OTHER_TABLES = (".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")


class Histogram(NamedTuple):
    """A histogram without its underflow and overflow."""

    contents: Floats
    variances: Floats | None = None  # None without stored weights
    edges: Floats | None = None
    title: str = ""  # of the axis


class HistogramFile(Protocol):
    def get(self, name: str, whole: bool) -> Histogram | None:
        """Return a histogram, or None if there is none. Unless `whole`, its contents suffice."""

    def names_near(self, name: str) -> Iterable[str]:
        """Return the names among which one that is missing may have been meant."""


def open_histograms(path: Path, stack: ExitStack) -> HistogramFile:
    """Open a file of histograms, which `stack` will close."""
    if path.suffix.lower() in _OTHER_TABLES:
        raise CardError(f"{path} is a table that histlike does not read. Save it as CSV.")
    return _CsvFile(path) if path.suffix.lower() == ".csv" else _RootFile(path, stack)


class _RootFile:
    """A ROOT file. As in ROOT, and unlike uproot, the first listed of a name's cycles is read."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, uproot = path, require("uproot", "xml")
        self._folders: dict[str, dict[str, Any]] = {}
        try:
            # An open file, because uproot would take a name with a colon for a URL to fetch.
            self._stream = stack.enter_context(path.open("rb"))
            self._top = stack.enter_context(uproot.open(self._stream, object_cache=None))
        except Exception as error:  # Damaged bytes raise errors of many classes in uproot.
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> CardError:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return CardError(f"cannot read {self._path} as a ROOT file: {cause}. Get a fresh copy.")

    def _keys(self, folder: str) -> dict[str, Any]:
        """Return the keys of a folder by name. A folder that does not exist has none."""
        if folder not in self._folders:
            directory, keys = self._top, {}
            if folder:
                parent, _, name = folder.rpartition("/")
                key = self._keys(parent).get(name)
                directory = key.get() if key and key.fClassName.startswith("TDirectory") else None
            for listed in () if directory is None else directory.iterkeys(recursive=False):
                if "/" not in listed:
                    keys[listed] = key = directory.key(listed)
                    keys.setdefault(key.fName, key)
            self._folders[folder] = keys
        return self._folders[folder]

    def get(self, name: str, whole: bool) -> Histogram | None:
        folder, _, last = name.rpartition("/")
        try:
            key = self._keys(folder.strip("/")).get(last)
            return None if key is None else self._read(key, name, whole)
        except CardError:
            raise
        except Exception as error:
            raise self._unreadable(error) from None

    def names_near(self, name: str) -> Iterable[str]:
        folder = name.rpartition("/")[0].strip("/")
        while folder and not self._keys(folder):
            folder = folder.rpartition("/")[0]
        return [f"{folder}/{each}".lstrip("/") for each in self._keys(folder) if ";" not in each]

    def _read(self, key: Any, name: str, whole: bool) -> Histogram:
        kind = key.fClassName
        if kind in _ELEMENTS and (found := _decode(self._bytes(key), _ELEMENTS[kind], whole)):
            return found
        if kind.startswith("Roo"):
            raise CardError(
                f"{name!r} in {self._path} is a {kind}, which like any part of a RooWorkspace "
                f"only ROOT can read. {THROUGH_HS3}"
            )
        if not kind.startswith("TH1"):
            raise CardError(f"{name!r} in {self._path} is a {kind}. Name a histogram, a TH1.")
        histogram = key.get()
        weights = np.asarray(histogram.member("fSumw2"), dtype=float)[1:-1]
        axis = histogram.axis()
        contents, title = np.asarray(histogram.values(), dtype=float), axis.member("fTitle")
        return Histogram(contents, weights if len(weights) else None, axis.edges(), _title(title))

    def _bytes(self, key: Any) -> bytes:
        """Return the bytes of an object. One block of zlib, the usual case, needs no uproot."""
        self._stream.seek(key.fSeekKey + key.fKeylen)
        stored = self._stream.read(key.fNbytes - key.fKeylen)
        if len(stored) == key.fObjlen:
            return stored
        if stored.startswith(b"ZL") and key.fObjlen < _MAX_BLOCK_BYTES:
            return zlib.decompressobj().decompress(stored[_BLOCK_HEADER_BYTES:], key.fObjlen)
        return bytes(key.get_uncompressed_chunk_cursor()[0].raw_data)


def _title(text: str) -> str:
    return "" if text.strip() in _PLAIN_TITLES else text.strip()


def _decode(data: bytes, element: str, whole: bool) -> Histogram | None:
    """Read a TH1F or TH1D from its bytes, or return None if they have an unknown layout.

    uproot builds some twenty objects for each histogram, which takes a hundred times as long as
    this. ROOT writes each base class and member object after a count of its bytes, so all but
    the arrays and the x axis can be passed over. The contents follow the base class TH1.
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


class _CsvFile:
    """A table whose first columns select a histogram, followed by bin, sum_w and sum_ww.

    A histogram's name joins the selecting values with colons. The bins are in the order of the
    rows, as in Combine.
    """

    def __init__(self, path: Path) -> None:
        try:
            content = read_bytes(path)
            text = content.decode(json.detect_encoding(content), errors="replace")
            rows = list(csv.reader(io.StringIO(text, newline=None), skipinitialspace=True))
        except (WorkspaceError, csv.Error) as error:
            raise CardError(f"cannot read the table {path}. {error}") from None
        numbered = [
            (n, [cell.strip() for cell in row]) for n, row in enumerate(rows, 1) if any(row)
        ]
        heads = numbered[0][1] if numbered else []
        if len(heads) < 4 or not {"sum_w", "sum_ww"} <= set(heads[-2:]):
            raise CardError(
                f"the table {path} has the columns {listing(heads) or 'none'}. Give it channel, "
                "process, systematic, bin, sum_w and sum_ww, with commas between them."
            )
        self._path, self._order = path, (heads.index("sum_w"), heads.index("sum_ww"))
        self._rows: dict[str, list[tuple[int, list[str]]]] = {}
        for line, row in numbered[1:]:
            if len(row) != len(heads):
                raise CardError(
                    f"line {line} of the table {path} has {len(row)} values, and its heading "
                    f"{len(heads)}. Give one for each column."
                )
            self._rows.setdefault(":".join(row[:-3]), []).append((line, row))

    def get(self, name: str, whole: bool) -> Histogram | None:
        name = name.removesuffix(",sum_w:sum_ww")
        if (rows := self._rows.get(name) or self._rows.get(f"{name}:nominal")) is None:
            return None
        values, bins = [], set()
        for line, row in rows:
            try:
                values.append([float(row[column]) for column in self._order])
            except ValueError:
                raise CardError(
                    f"line {line} of the table {self._path} ends in {listing(row[-2:])}. Give "
                    "numbers for sum_w and sum_ww."
                ) from None
            if row[-3] in bins:
                raise CardError(
                    f"line {line} of the table {self._path} repeats the bin {row[-3]} of "
                    f"{name!r}. Keep one row for each bin."
                )
            bins.add(row[-3])
        contents, variances = np.array(values).T
        return Histogram(single(contents), variances)  # Combine makes a TH1F of them.

    def names_near(self, name: str) -> Iterable[str]:
        return self._rows


def single(values: Floats) -> Floats:
    """Return values as they are after a pass through single precision."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(float)
