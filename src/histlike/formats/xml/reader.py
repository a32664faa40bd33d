"""Reading HistFactory XML as ROOT reads it.

The XML is first translated to the HS3 that ROOT would export, and the HS3 reader does the rest.
pyhf's reader would lose the constraints, thresholds, formulas and settings of single bins.
"""

import math
import os
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element

from histlike._util.arguments import checked
from histlike._util.errors import WorkspaceError
from histlike._util.files import FilePath, expanded, is_file, origin_of, read_bytes
from histlike._util.progress import track
from histlike._util.values import Json
from histlike.formats.hs3.dialect import UNBOUNDED
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.reader import Imported, merge_measurements, read_hs3
from histlike.formats.root_writer import RootHistogram
from histlike.formats.xml.files import Locate, RootFiles, Tag, parse_xml
from histlike.formats.xml.measurement import (
    Definitions,
    holds_lumi_at_one,
    measurement_as_hs3,
    unmatched_setting_warnings,
)
from histlike.workspace.document import Workspace
from histlike.workspace.files import RawWorkspace, with_side_files

# Pairs of a folder here, and the path by which the XML knows it.
Mounts = Iterable[tuple[FilePath, FilePath]]
INVERSE_LUMI = "1/Lumi"  # the function that keeps ROOT from scaling a sample by the luminosity

_MODIFIERS = ("OverallSys", "HistoSys", "NormFactor", "ShapeSys", "ShapeFactor", "StatError")
_DEPENDENT = re.compile(r"(\w+)\s*(?:\[([^]]*)\])?")


@checked
def load_xml(path: FilePath, *, basedir: FilePath | None = None, mounts: Mounts = ()) -> Workspace:
    """Read HistFactory XML and its ROOT files, as `load` does, with options for their paths.

    - `basedir`: where the paths in the XML start. By default the nearest folder, from the XML's
      own upwards or else the current one, in which its first channel is found.
    - `mounts`: pairs of a local folder and the path that the XML has for it.
    """
    return Workspace(with_side_files(raw_from_xml(path, basedir, mounts), path, None))


def raw_from_xml(
    path: FilePath, basedir: FilePath | None = None, mounts: Mounts = ()
) -> RawWorkspace:
    """Read XML without validating the result. The options are those of `load_xml`."""
    files: list[Path] = []
    raw = import_xml(path, basedir, mounts, files).raw(f"{origin_of(path)}, read from XML")
    return raw._replace(files=tuple(file.absolute() for file in files))


def import_xml(
    path: FilePath,
    basedir: FilePath | None = None,
    mounts: Mounts = (),
    inputs: list[Path] | None = None,
) -> Imported:
    """Read the XML, unchecked, and add the files that it names to `inputs`."""
    inputs = [] if inputs is None else inputs
    content, origin = read_bytes(path), origin_of(path)
    pairs = [(_local(here), Path(there)) for here, there in mounts]

    def mounted(name: str) -> Path:
        moved = (
            here / Path(name).relative_to(at) for here, at in pairs if Path(name).is_relative_to(at)
        )
        return next(moved, Path(name))

    if basedir is None:
        first = mounted(parse_xml(content, origin, "Combination").findtext("Input", "").strip())
        folders = [*expanded(path).absolute().parents, Path()]
        basedir = next((each for each in folders if is_file(each / first)), Path())

    def locate(name: str) -> Path:
        inputs.append(found := Path(basedir) / mounted(name))
        if not is_file(found):
            raise WorkspaceError(
                f"There is no file {found}. `histlike convert` takes --basedir for the folder at "
                "which the paths in the XML start, and --mount for one that has moved."
            )
        return found

    return read_xml(content, origin, locate)


def _local(folder: FilePath) -> Path:
    """Return a mount's own side: from the current folder if it is there, else from the basedir."""
    return expanded(folder).absolute() if os.path.lexists(expanded(folder)) else Path(folder)


def read_xml(content: bytes, origin: str, locate: Locate) -> Imported:
    """Return the workspace of a top-level file, with every measurement that it can hold."""
    top = Tag(parse_xml(content, origin, "Combination"), f"In {origin},")
    top.children("Function", "Input", "Measurement")
    inputs, measurements = top.all("Input"), top.all("Measurement")
    if not (inputs and measurements):
        raise top.error("needs at least one <Input> and one <Measurement>.")
    with RootFiles(locate) as files:
        reader = _ChannelReader(files, lumi_is_one=all(map(holds_lumi_at_one, measurements)))
        for function in top.all("Function"):
            reader.add_function(function)
        for each in track(inputs, len(inputs), "Channels"):
            found = locate(path := (each.element.text or "").strip())
            content = found if isinstance(found, bytes) else read_bytes(found)
            reader.add_channel(Tag(parse_xml(content, path, "Channel"), f"In {path},"))
    imported, refusals, model = [], [], reader.definitions()
    for measurement in measurements:
        try:
            document, warnings = measurement_as_hs3(measurement, model)
            read = read_hs3(Node(document, origin, None), from_xml=True)
        except WorkspaceError as error:
            refusals.append(error)
        else:
            warnings += unmatched_setting_warnings(measurement, model, read)
            imported.append(read._replace(warnings=(*read.warnings, *warnings)))
    if not imported:
        raise refusals[0]
    return merge_measurements(
        imported, [*reader.warnings, *(f"{e} It is left out." for e in refusals)]
    )


class _ChannelReader:
    """Reads the <Function> and <Channel> elements, which all measurements share."""

    def __init__(self, files: RootFiles, lumi_is_one: bool) -> None:
        self.files, self.lumi_is_one = files, lumi_is_one
        self.pdfs: list[Json] = []
        self.data: list[Json] = []
        self.functions: dict[str, Json] = {}
        self.warnings: list[str] = []
        self.by_data: list[str] = []  # the samples that say that they are not normalised by theory
        self._declared: list[tuple[str, Json]] = []  # each variable, with its channel
        self._channel, self._observed = "", RootHistogram([])  # of the channel that is being read

    def definitions(self) -> Definitions:
        """Return what was read. As in ROOT, a variable's first definition wins, by channel name."""
        variables: dict[str, Json] = {}
        for _, each in sorted(self._declared, key=lambda pair: pair[0]):
            variables.setdefault(each["name"], each)
        return Definitions(
            self.pdfs, self.data, [*self.functions.values()], variables, self.by_data
        )

    def add_function(self, tag: Tag) -> None:
        name, dependents = tag.text("Name"), _DEPENDENT.findall(tag.text("Dependents"))
        function = {"name": name, "type": "generic_function", "expression": tag.text("Expression")}
        self.functions.setdefault(name, function | {"dependents": [each for each, _ in dependents]})
        for variable, listed in (each for each in dependents if each[1]):
            numbers = [tag.parsed(each, "Dependents") for each in listed.split(",")]
            value = sum(numbers) / 2 if len(numbers) == 2 else numbers[0]
            lower, upper = numbers[-2:] if len(numbers) > 1 else (-UNBOUNDED, UNBOUNDED)
            self._declare(variable, value=value, min=lower, max=upper, const=len(numbers) == 1)

    def _declare(self, name: str, **settings: Json) -> None:
        self._declared.append((self._channel, {"name": name} | settings))

    def add_channel(self, tag: Tag) -> None:
        tag.children("Data", "StatErrorConfig", "Sample")
        name, place = tag.text("Name"), _place(tag, ("", ""))
        if not (datasets := tag.all("Data")):
            raise tag.error("has no <Data>. Add the observed histogram, or an expected one.")
        if len(datasets) > 1:
            self.warnings.append(f"Channel {name!r} has several datasets. Only the first is read.")
        observed = self._read(datasets[0], _place(datasets[0], place))
        self._channel, self._observed = name, observed
        *_, config = Tag(Element("StatErrorConfig"), tag.where), *tag.all("StatErrorConfig")
        samples = [self._sample(each, place, len(observed.values)) for each in tag.all("Sample")]
        staterror = {
            "constraint_type": config.constraint("Poisson"),
            "relThreshold": config.number("RelErrorThreshold", "0.05"),
        }
        axes = [{"name": f"obs_x_{name}", "edges": observed.edges}]
        pdf = {"name": f"model_{name}", "type": "histfactory_dist", "staterror": staterror}
        self.pdfs.append(pdf | {"axes": axes, "samples": samples})
        self.data.append({"name": f"obsData_{name}", "type": "binned", "contents": observed.values})

    def _read(
        self, tag: Tag, place: tuple[str, str], n_bins: int = 0, side: str = ""
    ) -> RootHistogram:
        if not place[0]:
            raise tag.error("has no InputFile, and nor has its channel. Add one.")
        name = tag.text(f"HistoName{side}")
        try:
            found = self.files.histogram(*place, name)
        except WorkspaceError as error:
            raise tag.error(f"cannot be read. {error}") from None
        if n_bins not in (0, len(found.values)):
            raise tag.error(
                f"has {len(found.values)} bins in {name!r}, but the data have {n_bins}."
            )
        if not all(map(math.isfinite, found.values)):
            raise tag.error(f"has a bin in {name!r} that is not a finite number. Mend it.")
        return found

    def _sample(self, tag: Tag, place: tuple[str, str], n_bins: int) -> Json:
        place = _place(tag, place)
        values, errors, edges, *_ = self._read(tag, place, n_bins)
        if not all(map(_is_near, edges or (), self._observed.edges or ())):
            self.warnings.append(
                f"{tag.where} has other bin edges than the data. histlike pairs the bins in "
                "order, and ROOT by their positions."
            )
        modifiers = [
            {"name": each.text("Name")} | self._modifier(each, place, n_bins)
            for each in tag.children(*_MODIFIERS)
            if each.tag != "StatError"
        ]
        for each in tag.all("StatError")[-1:]:  # Of several, the last stands.
            if each.flag("Activate", False):
                gammas = self._gammas(f"stat_{self._channel}")
                modifiers.append({"name": "staterror", "type": "staterror", "parameters": gammas})
                if each.text("HistoName", ""):
                    relative = self._read(each, _place(each, place), n_bins).values
                    errors = [abs(y * r) for y, r in zip(values, relative, strict=True)]
        # ROOT scales every sample by the luminosity, whatever NormalizeByTheory says.
        if inverse := next(filter(self._is_inverse_lumi, modifiers), None):
            modifiers.remove(inverse)
        elif tag.flag("NormalizeByTheory", True) or not self.lumi_is_one:
            modifiers.append({"name": "Lumi", "type": "normfactor", "constraint_name": "lumi"})
            self.by_data += [] if tag.flag("NormalizeByTheory", True) else [tag.text("Name")]
        data = {"contents": values, "errors": errors}
        return {"name": tag.text("Name"), "data": data, "modifiers": modifiers}

    def _is_inverse_lumi(self, modifier: Json) -> bool:
        function = self.functions.get(modifier["name"], {})
        return (modifier["type"], function.get("expression")) == ("normfactor", INVERSE_LUMI)

    def _modifier(self, tag: Tag, place: tuple[str, str], n_bins: int) -> Json:
        name = tag.text("Name")
        if tag.tag == "OverallSys":
            return {"type": "normsys", "data": {"hi": tag.number("High"), "lo": tag.number("Low")}}
        if tag.tag == "HistoSys":
            place, data = _place(tag, place), {}
            for key, side in ("hi", "High"), ("lo", "Low"):
                own = tag.text(f"HistoFile{side}", place[0]), tag.text(f"HistoPath{side}", place[1])
                data[key] = {"contents": self._read(tag, own, n_bins, side).values}
            return {"type": "histosys", "data": data}
        if tag.tag == "NormFactor":
            if name not in self.functions and name != "Lumi":
                ends = {"min": tag.number("Low"), "max": tag.number("High")}
                self._declare(name, value=tag.number("Val"), **ends)
            if tag.flag("Const", False):
                self.warnings.append(
                    f"The Const of the NormFactor {name!r} is ignored, as ROOT does not apply it. "
                    'To fix it, name it in a <ParamSetting Const="True"> of the measurement.'
                )
            return {"type": "normfactor"}
        gammas = self._gammas(name)
        if tag.tag == "ShapeSys":
            widths = {"vals": self._read(tag, _place(tag, place), n_bins).values}
            return {
                "type": "shapesys",
                "parameters": gammas,
                "data": widths,
                "constraint_type": tag.constraint("Gaussian"),
            }
        has_start = tag.text("HistoName", "")
        start = self._read(tag, _place(tag, place), n_bins).values if has_start else [1.0] * n_bins
        for gamma, value in zip(gammas, start, strict=True):
            self._declare(gamma, value=value, const=tag.flag("Const", False), min=0, max=1000)
        return {"type": "shapefactor", "parameters": gammas}

    def _gammas(self, stem: str) -> list[str]:
        """Return ROOT's names, which have an index for each axis. The first runs fastest."""
        bins = product(*map(range, reversed(self._observed.shape)))
        return [f"gamma_{stem}_bin_{'_'.join(map(str, reversed(each)))}" for each in bins]


def _place(tag: Tag, inherited: tuple[str, str]) -> tuple[str, str]:
    """Return the file and the folder within it, each inherited unless the element has its own."""
    file = tag.text("InputFile", tag.text("HistoFile", inherited[0]))
    return file, tag.text("HistoPath", inherited[1])


def _is_near(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-12)
