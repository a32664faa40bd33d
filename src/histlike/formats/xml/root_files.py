"""Histograms in ROOT files, through uproot."""

import io
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, suggestion
from histlike._util.extras import require

# From a path as the XML spells it to a file, or to the content of one that is yet to be written.
Locate = Callable[[str], Path | bytes]


class Histogram(NamedTuple):
    values: list[float]
    errors: list[float] | None = None
    edges: list[float] | None = None  # None if it has several axes, which are unrolled
    shape: tuple[int, ...] = ()  # the bins on each axis, of a histogram that was read


class RootFiles(ExitStack):
    """Reads histograms, and keeps their files open until it exits."""

    def __init__(self, locate: Locate) -> None:
        super().__init__()
        self._locate, self._uproot = locate, require("uproot", "xml")
        self._files: dict[str, Any] = {}
        self._histograms: dict[tuple[str, str], Histogram] = {}

    def histogram(self, file: str, folder: str, name: str) -> Histogram:
        # ROOT's own paths begin with the file, as in "h.root:/region/".
        if found := re.fullmatch(r"(.*):(/.*|)", folder):
            file = file if Path(found[1]).name in ("", Path(file).name) else found[1]
            folder = found[2]
        key = "/".join(filter(None, [*folder.split("/"), *name.split("/")]))
        if (file, key) not in self._histograms:
            self._histograms[file, key] = self._read(file, key)
        return self._histograms[file, key]

    def _read(self, file: str, key: str) -> Histogram:
        try:
            found = self._open(file)[key]
            values = np.asarray(found.values(), dtype=np.float64).ravel(order="F")
            edges = found.axis().edges().tolist() if len(found.axes) == 1 else None
            errors = np.sqrt(np.abs(found.variances(), dtype=np.float64)).ravel(order="F")
        except KeyError:
            hint = suggestion(key, self._files[file].keys(cycle=False))
            raise WorkspaceError(f"There is no histogram {key!r} in {file}.{hint}") from None
        except (AttributeError, TypeError):
            raise WorkspaceError(f"{key!r} in {file} is not a histogram. Name a TH1.") from None
        except (OSError, ValueError, self._uproot.DeserializationError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise WorkspaceError(f"Cannot read {file} as a ROOT file: {cause}") from None
        return Histogram(values.tolist(), errors.tolist(), edges, found.values().shape)

    def _open(self, file: str) -> Any:
        if file not in self._files:
            found = self._locate(file)
            # An open file, because uproot would take a name with a colon for a URL to fetch.
            stream = io.BytesIO(found) if isinstance(found, bytes) else found.open("rb")
            self._files[file] = self.enter_context(self._uproot.open(self.enter_context(stream)))
        return self._files[file]


def root_file(histograms: Mapping[str, Histogram]) -> bytes:
    """Return the content of a ROOT file that has a TH1D for each histogram."""
    uproot, stream = require("uproot", "xml"), io.BytesIO()
    with uproot.recreate(stream, compression=None) as file:
        file.update({name: _th1(uproot.writing.identify, h) for name, h in histograms.items()})
        return stream.getvalue()


def _th1(identify: Any, histogram: Histogram) -> Any:
    def with_flow(values: list[float]) -> Floats:
        return np.array([0.0, *values, 0.0], dtype=">f8")

    n_bins, total = len(histogram.values), sum(histogram.values)
    edges = np.array(histogram.edges or range(n_bins + 1), dtype=">f8")
    axis = identify.to_TAxis("xaxis", "", n_bins, edges[0], edges[-1], edges)
    variances = with_flow(np.square(histogram.errors or [0.0] * n_bins).tolist())
    contents = with_flow(histogram.values)
    return identify.to_TH1x(None, "", contents, total, total, total, 0.0, 0.0, variances, axis)
