"""The files of HistFactory: XML elements, and histograms in ROOT files through uproot."""

import io
import math
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from histlike._util.errors import WorkspaceError, listing, require, suggestion
from histlike.formats.combine.faults import CardError
from histlike.formats.combine.root_files import RootFile
from histlike.formats.root_writer import RootHistogram

_CONSTRAINTS = {"Gaussian": "Gauss", "Gauss": "Gauss", "Poisson": "Poisson", "Pois": "Poisson"}
# From a path as the XML spells it to a file, or to the content of one that is yet to be written.
Locate = Callable[[str], Path | bytes]


class Tag:
    """An XML element together with its position, for error messages."""

    def __init__(self, element: Element, where: str) -> None:
        self.element, self.tag = element, element.tag
        self.words = (element.text or "").split()
        name = f' Name="{element.get("Name")}"' if "Name" in element.attrib else ""
        self.where = f"{where} <{element.tag}{name}>"

    def error(self, message: str) -> WorkspaceError:
        return WorkspaceError(f"{self.where} {message}")

    def children(self, *known: str) -> list["Tag"]:
        children = [Tag(child, self.where) for child in self.element]
        for child in children:
            if child.tag not in known:
                raise child.error(f"is not supported here. Expected {listing(known)}.")
        return children

    def all(self, tag: str) -> list["Tag"]:
        return [Tag(child, self.where) for child in self.element.findall(tag)]

    def text(self, key: str, default: str | None = None) -> str:
        if (value := self.element.get(key, default)) is None:
            raise self.error(f"has no {key}. Add that attribute.")
        return value

    def number(self, key: str, default: str | None = None) -> float:
        return self.parsed(self.text(key, default), key)

    def parsed(self, text: str, key: str) -> float:
        try:
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        raise self.error(f"has {text!r} in {key}. Give a finite number such as 1.05.")

    def flag(self, key: str, default: bool) -> bool:
        if (word := self.text(key, str(default)).lower()) not in ("true", "false"):
            raise self.error(f"has {key}={word!r}. Give True or False.")
        return word == "true"

    def constraint(self, default: str) -> str:
        if (word := self.text("ConstraintType", default)) not in _CONSTRAINTS:
            raise self.error(f"has the ConstraintType {word!r}. Give Gaussian or Poisson.")
        return _CONSTRAINTS[word]


def parse_xml(content: bytes, origin: str, root: str) -> Element:
    try:
        element = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise WorkspaceError(f"Cannot read {origin} as XML: {error}.") from None
    if element.tag != root:
        raise WorkspaceError(f"{origin} holds a <{element.tag}>. Name the file with the <{root}>.")
    return element


class RootFiles(ExitStack):
    """Reads histograms, and keeps their files open until it exits."""

    def __init__(self, locate: Locate) -> None:
        super().__init__()
        self._locate, self._plain = locate, dict[str, RootFile]()
        self._files: dict[str, Any] = {}
        self._histograms: dict[tuple[str, str], RootHistogram] = {}

    def histogram(self, file: str, folder: str, name: str) -> RootHistogram:
        # ROOT's own paths begin with the file, as in "h.root:/region/".
        if found := re.fullmatch(r"(.*):(/.*|)", folder):
            file = file if Path(found[1]).name in ("", Path(file).name) else found[1]
            folder = found[2]
        key = "/".join(filter(None, [*folder.split("/"), *name.split("/")]))
        if (file, key) not in self._histograms:
            self._histograms[file, key] = self._read_plain(file, key) or self._read(file, key)
        return self._histograms[file, key]

    def _read_plain(self, file: str, key: str) -> RootHistogram | None:
        """Read a TH1 quickly. uproot is left to read all else, and to say what is wrong."""
        with suppress(CardError):
            if file not in self._plain:
                self._plain[file] = RootFile(self._locate(file), self)
            if (found := self._plain[file].get(key, whole=True)) and found.edges is not None:
                values, variances, edges = found.contents, found.variances, found.edges.tolist()
                errors = np.sqrt(np.abs(values if variances is None else variances))
                return RootHistogram(values.tolist(), errors.tolist(), edges, values.shape)
        return None

    @cached_property
    def _uproot(self) -> Any:
        return require("uproot", "xml")

    def _read(self, file: str, key: str) -> RootHistogram:
        opened = self._open(file)
        try:
            found = opened[key]
            values = np.asarray(found.values(), dtype=np.float64).ravel(order="F")
            edges = found.axis().edges().tolist() if len(found.axes) == 1 else None
            errors = np.sqrt(np.abs(found.variances(), dtype=np.float64)).ravel(order="F")
        except KeyError:
            hint = ""
            with suppress(Exception):  # Another folder of the file may be damaged.
                hint = suggestion(key, opened.keys(cycle=False))
            raise WorkspaceError(f"There is no histogram {key!r} in {file}.{hint}") from None
        except (AttributeError, TypeError):
            raise WorkspaceError(f"{key!r} in {file} is not a histogram. Name a TH1.") from None
        except Exception as error:  # Damaged bytes raise errors of many classes in uproot.
            raise _unreadable(file, error) from None
        return RootHistogram(values.tolist(), errors.tolist(), edges, found.values().shape)

    def _open(self, file: str) -> Any:
        if file not in self._files:
            found = self._locate(file)
            # An open file, because uproot would take a name with a colon for a URL to fetch.
            try:
                stream = io.BytesIO(found) if isinstance(found, bytes) else found.open("rb")
                opened = self._uproot.open(self.enter_context(stream))
            except Exception as error:
                raise _unreadable(file, error) from None
            self._files[file] = self.enter_context(opened)
        return self._files[file]


def _unreadable(file: str, error: Exception) -> WorkspaceError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return WorkspaceError(f"Cannot read {file} as a ROOT file: {cause}. Get a fresh copy.")


def root_file(histograms: Mapping[str, RootHistogram]) -> bytes:
    """Return the content of a ROOT file that has a TH1D for each histogram."""
    uproot, stream = require("uproot", "xml"), io.BytesIO()
    with uproot.recreate(stream, compression=None) as file:
        file.update({name: _th1(uproot.writing.identify, h) for name, h in histograms.items()})
        return stream.getvalue()


def _th1(identify: Any, histogram: RootHistogram) -> Any:
    def with_flow(values: list[float]) -> Floats:
        return np.array([0.0, *values, 0.0], dtype=">f8")

    n_bins, total = len(histogram.values), sum(histogram.values)
    edges = np.array(histogram.edges or range(n_bins + 1), dtype=">f8")
    axis = identify.to_TAxis("xaxis", histogram.title, n_bins, edges[0], edges[-1], edges)
    variances = with_flow(np.square(histogram.errors or [0.0] * n_bins).tolist())
    contents = with_flow(histogram.values)
    return identify.to_TH1x(None, "", contents, total, total, total, 0.0, 0.0, variances, axis)
