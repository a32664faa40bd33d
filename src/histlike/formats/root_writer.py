"""Writing a ROOT file of TH1D histograms.

uproot takes 0.3 ms for each histogram, and the longer the more folders there are, and a large model
has 100,000. So the records are written here, with the same bytes for each histogram as uproot's.
Their layout is described in ROOT's io/doc/TFile. The same histograms always give the same file.
"""

import hashlib
import io
import struct
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from histlike._util.errors import HistlikeError, require

_HEADER = struct.Struct(">4s7iB3iH16s")
_KEY = struct.Struct(">ihiIhhii")
_FOLDER = struct.Struct(">hII5iH16s12x")
_FREE = struct.Struct(">hii")
_BEGIN, _LAST_BYTE = 100, 2_000_000_000  # of the records in a file with 32-bit positions
_ROOT_VERSION, _KEY_VERSION, _FOLDER_VERSION = 62400, 4, 5
_LARGE_KEY = 1000  # what a key's version gains if its positions have 64 bits
_DATE = 1 << 22 | 1 << 17  # 1 January 1995, from which ROOT counts
_BYTE_COUNT_FLAG = 0x40000000
_FILE_NAME = "histograms.root"


class RootHistogram(NamedTuple):
    values: list[float]
    errors: list[float] | None = None
    edges: list[float] | None = None  # None if it has several axes, which are unrolled
    shape: tuple[int, ...] = ()  # the bins on each axis, of a histogram that was read
    title: str = ""  # of the x axis, of a histogram that is to be written


_Folder: TypeAlias = "dict[str, _Folder | RootHistogram]"


def root_file(histograms: Mapping[str, RootHistogram]) -> bytes:
    """Return the content of a ROOT file that has a TH1D at each path, such as "SR/top/nominal"."""
    file = bytearray(_BEGIN)
    _, n_name = _add_folder(file, "TFile", _FILE_NAME, _nested(histograms), 0)
    at_streamers = len(file)
    file += _streamers(at_streamers)
    at_free = len(file)
    end = at_free + len(_key("TFile", _FILE_NAME, _FREE.size, 0, 0)) + _FREE.size
    _add(file, "TFile", _FILE_NAME, _FREE.pack(1, end, _LAST_BYTE), _BEGIN)
    start = b"root", _ROOT_VERSION, _BEGIN, end, at_free, end - at_free, 1, n_name
    rest = 4, 0, at_streamers, at_free - at_streamers, 1, _identifier(file)
    _HEADER.pack_into(file, 0, *start, *rest)
    return bytes(file)


def _nested(histograms: Mapping[str, RootHistogram]) -> _Folder:
    top: _Folder = {}
    for path, histogram in histograms.items():
        *names, last = path.split("/")
        folder = top
        for name in names:
            folder = folder.setdefault(name, {})  # type: ignore[assignment]
        folder[last] = histogram
    return top


def _add_folder(
    file: bytearray, kind: str, name: str, members: _Folder, parent: int
) -> tuple[bytes, int]:
    """Append a folder, its members and their list. Return its key, and its fields' offset."""
    start, names = len(file), b"" if parent else _string(name) + _string("")
    key = _add(file, kind, name, names + bytes(_FOLDER.size), parent)
    keys = [
        _add_folder(file, "TDirectory", each, member, start)[0]
        if isinstance(member, dict)
        else _add(file, "TH1D", each, _th1d(each, member), start)
        for each, member in members.items()
    ]
    at_keys, n_name = len(file), len(key) + len(names)
    _add(file, kind, name, struct.pack(">i", len(keys)) + b"".join(keys), start)
    places = len(file) - at_keys, n_name, start, parent, at_keys
    fields = _FOLDER_VERSION, _DATE, _DATE, *places, 1, _identifier(file[at_keys:])
    _FOLDER.pack_into(file, start + n_name, *fields)
    return key, n_name


def _add(file: bytearray, kind: str, name: str, content: bytes, parent: int) -> bytes:
    """Append a record, and return its key."""
    if len(file) + len(content) > _LAST_BYTE:
        raise HistlikeError("The ROOT file would have over 2 GB. Convert fewer channels at a time.")
    file += (key := _key(kind, name, len(content), len(file), parent)) + content
    return key


def _key(kind: str, name: str, size: int, position: int, parent: int) -> bytes:
    names = _string(kind) + _string(name) + _string("")
    own = _KEY.size + len(names)
    return _KEY.pack(own + size, _KEY_VERSION, size, _DATE, own, 1, position, parent) + names


def _identifier(content: bytearray) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _streamers(position: int) -> bytearray:
    """Return the record that describes the classes to any version of ROOT. uproot supplies it."""
    record = bytearray(_streamers_of_uproot())
    size, version, n_bytes, _, n_key, cycle, _, _ = _KEY.unpack_from(record)
    layout = ">ihiIhh" + ("qq" if version > _LARGE_KEY else "ii")
    fields = size, version, n_bytes, _DATE, n_key, cycle, position, _BEGIN
    struct.pack_into(layout, record, 0, *fields)
    return record


@cache
def _streamers_of_uproot() -> bytes:
    import numpy as np

    uproot, stream = require("uproot", "xml"), io.BytesIO()
    with uproot.recreate(stream, compression=None) as file:
        file["example"] = np.ones(1), np.arange(2.0)
        content = stream.getvalue()
    start = _HEADER.unpack_from(content)[10]
    return content[start : start + _KEY.unpack_from(content, start)[0]]


def _th1d(name: str, histogram: RootHistogram) -> bytes:
    values, n_bins = histogram.values, len(histogram.values)
    edges, total = histogram.edges or [*range(n_bins + 1)], sum(values)
    variances = [error * error for error in histogram.errors or [0.0] * n_bins]
    th1 = (
        _named(name, "", 0x03000008),
        _STYLES,
        struct.pack(">i", n_bins + 2),
        _axis("xaxis", histogram.title, n_bins, edges[0], edges[-1], _array(edges)),
        _OTHER_AXES,
        struct.pack(">hh8d", 0, 1000, total, total, total, 0, 0, -1111, -1111, 0),
        _array([]),
        _array([0, *variances, 0]),
        _AFTER_THE_VARIANCES,
    )
    return _object(3, _object(8, *th1), _array([0, *values, 0]))


def _axis(name: str, title: str, n_bins: int, low: float, high: float, edges: bytes) -> bytes:
    bins = struct.pack(">idd", n_bins, low, high)
    return _object(10, _named(name, title), _AXIS_STYLE, bins, edges, bytes(20))


def _named(name: str, title: str, bits: int = 0x03000000) -> bytes:
    return _object(1, struct.pack(">hII", 1, 0, bits), _string(name), _string(title))


def _object(version: int, *members: bytes) -> bytes:
    content = b"".join(members)
    return struct.pack(">IH", _BYTE_COUNT_FLAG | len(content) + 2, version) + content


def _array(numbers: list[float]) -> bytes:
    return struct.pack(f">i{len(numbers)}d", len(numbers), *numbers)


def _string(text: str) -> bytes:
    size = len(encoded := text.encode())
    return (bytes([size]) if size < 0xFF else struct.pack(">Bi", 0xFF, size)) + encoded


# ROOT's defaults: of TAttLine, TAttFill and TAttMarker; of TAttAxis; and of the rest of a TH1.
_STYLES = b"".join(
    _object(2, struct.pack(layout, *values))
    for layout, values in ((">hhh", (602, 1, 1)), (">hh", (0, 1001)), (">hhf", (1, 1, 1)))
)
_AXIS_STYLE = _object(
    4, struct.pack(">i3h5fhh", 510, 1, 1, 42, 0.005, 0.035, 0.03, 1, 0.035, 1, 42)
)
_OTHER_AXES = b"".join(_axis(name, "", 1, 0, 1, _array([])) for name in ("yaxis", "zaxis"))
_NO_FUNCTIONS = _object(5, struct.pack(">hII", 1, 0, 0x03010000), bytes(5))
_AFTER_THE_VARIANCES = _string("") + _NO_FUNCTIONS + struct.pack(">iBii", 0, 0, 0, 2)
