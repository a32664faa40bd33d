"""Writing HistFactory XML from the HS3 of each measurement.

Whatever XML cannot express is left out. The conversion reads the files back to detect that.
"""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import require
from histlike._util.values import Json, unused_name
from histlike.formats.hs3.dialect import FLAT, OPEN_END, UNBOUNDED
from histlike.formats.root_writer import RootHistogram, root_file
from histlike.formats.xml.reader import INVERSE_LUMI

_DTD = "HistFactorySchema.dtd"
_CONSTRAINTS = {"Gauss": "Gaussian", "Poisson": "Poisson"}
_WIDE = 0.1  # the relative width above which ROOT would truncate a Gaussian constraint at 0
_PER_FUNCTION = 100  # ROOT's factory takes a command of limited length


class Layout(NamedTuple):
    """The paths of the files, as the XML is to spell them."""

    top: PurePath
    channels: PurePath  # a folder
    histograms: PurePath


def write_xml(measurements: Sequence[Json], layout: Layout) -> dict[PurePath, bytes]:
    """Return the content of each file, the top-level one last."""
    first, stem = measurements[0], layout.top.stem
    variables, inverse = _variables(first), _inverse_lumi(measurements)
    channels = _ChannelWriter(first, layout, inverse)
    top = Element("Combination", OutputFilePrefix=(layout.channels / stem).as_posix())
    top.extend(_unbounded_observables(measurements, variables))
    formulas = [each for each in first["functions"] if "expression" in each]
    formulas += [{"name": inverse, "expression": INVERSE_LUMI}] if inverse else []
    for function in formulas:
        used = dict.fromkeys(re.findall(r"\b[A-Za-z_]\w*\b(?!\()", function["expression"]))
        dependents = ",".join(_declaration(name, variables) for name in used)
        attributes = {"Expression": function["expression"], "Dependents": dependents}
        SubElement(top, "Function", {"Name": function["name"]} | attributes)
    written = {}
    up = [".."] * (len(layout.channels.parts) - len(layout.top.parent.parts))
    for pdf, data in zip(first["distributions"], first["data"], strict=False):
        channel = channels.channel(pdf, data["contents"])
        path = layout.channels / f"{stem}_{channel.get('Name')}.xml"
        written[path] = _serialise(channel, "/".join([*up, _DTD]))
        SubElement(top, "Input").text = path.as_posix()
    top.extend(_measurement(each, inverse) for each in measurements)
    schema = files(require("pyhf", "xml")).joinpath("schemas", _DTD).read_bytes()
    written |= {
        layout.histograms: root_file(channels.histograms),
        layout.top.with_name(_DTD): schema,
    }
    return written | {layout.top: _serialise(top, _DTD)}


def _serialise(element: Element, schema: str) -> bytes:
    indent(element)
    return f"<!DOCTYPE {element.tag} SYSTEM '{schema}'>\n".encode() + tostring(element) + b"\n"


def _variables(hs3: Json) -> dict[str, Json]:
    """Return each variable's value and range. XML needs both ends, so pyhf's default stands in."""
    ranges = {axis["name"]: axis for axis in hs3["domains"][0]["axes"]}
    variables = {}
    for each in hs3["parameter_points"][0]["parameters"]:
        value, reach = each["value"], max(10.0, 2 * abs(each["value"]))
        ends = {k: ranges[each["name"]][k] for k in ("min", "max")}
        closed = {k: end for k, end in ends.items() if abs(end) not in (OPEN_END, UNBOUNDED)}
        variable = {"min": -reach, "max": reach} | each | closed
        if variable["min"] == variable["max"]:  # which ROOT refuses, even of a constant
            variable |= {"min": value - 1, "max": value + 1}
        variables[each["name"]] = variable
    return variables


def _samples(hs3: Json) -> Iterator[Json]:
    return (sample for pdf in hs3["distributions"] for sample in pdf.get("samples", ()))


def _has_lumi(sample: Json) -> bool:
    return any(each.get("parameter") == "Lumi" for each in sample["modifiers"])


def _inverse_lumi(measurements: Sequence[Json]) -> str:
    """Return a name for the factor 1/Lumi on samples without a lumi, or "" if none is needed."""
    first, variables = measurements[0], list(map(_variables, measurements))
    lumis = [each["Lumi"] for each in variables if "Lumi" in each]
    if all(map(_has_lumi, _samples(first))) or all(v["const"] and v["value"] == 1 for v in lumis):
        return ""
    taken = variables[0].keys() | {each["name"] for each in first["functions"]}
    return unused_name("inverse_Lumi", taken.__contains__)


def _unbounded_observables(
    measurements: Sequence[Json], variables: dict[str, Json]
) -> Iterator[Element]:
    """Yield functions whose only use is to define global observables that have no range.

    Otherwise ROOT gives them one that starts at 0, and normalises each constraint within it.
    """
    wide = {f"nom_{name}": 1.0 for name in _wide_gammas(measurements[0])}
    if any(_widths(each).get("Lumi", 0) > _WIDE * _nominal_lumi(each) for each in measurements):
        wide["nominalLumi"] = _nominal_lumi(measurements[0])
    names = list(wide)
    for start in range(0, len(names), _PER_FUNCTION):
        part = names[start : start + _PER_FUNCTION]
        name = unused_name(f"untruncated_{start // _PER_FUNCTION}", variables.__contains__)
        dependents = ",".join(f"{each}[{wide[each]!r}]" for each in part)
        yield Element("Function", Name=name, Expression="+".join(part), Dependents=dependents)


def _wide_gammas(hs3: Json) -> Iterator[str]:
    for pdf in hs3["distributions"]:
        sums: dict[str, Floats] = {}  # the yield and the variance that a staterror acts on
        for sample in pdf.get("samples", ()):
            for modifier in (m for m in sample["modifiers"] if m.get("constraint_type") == "Gauss"):
                if modifier["type"] == "shapesys":
                    pairs = zip(modifier["parameters"], modifier["data"]["vals"], strict=True)
                    yield from (name for name, width in pairs if width > _WIDE)
                    continue
                rows = np.transpose(
                    [sample["data"]["contents"], np.square(sample["data"]["errors"])]
                )
                for name, row in zip(modifier["parameters"], rows, strict=True):
                    sums[name] = sums.get(name, 0) + row
        yield from (name for name, (y, variance) in sums.items() if variance**0.5 > _WIDE * y > 0)


def _widths(hs3: Json) -> dict[str, float]:
    return {each["x"]: each["sigma"] for each in hs3["distributions"] if "sigma" in each}


def _nominal_lumi(hs3: Json) -> float:
    values = hs3["parameter_points"][0]["parameters"]
    return next((each["value"] for each in values if each["name"] == "nom_Lumi"), 0) or 1.0


def _declaration(name: str, variables: dict[str, Json]) -> str:
    return "{name}[{value},{min},{max}]".format(**variables[name]) if name in variables else name


class _ChannelWriter:
    def __init__(self, hs3: Json, layout: Layout, inverse_lumi: str) -> None:
        self.inverse_lumi = inverse_lumi
        self.variables, self.file = _variables(hs3), layout.histograms.as_posix()
        self.histograms: dict[str, RootHistogram] = {}
        self._names: dict[tuple[tuple[float, ...], ...], str] = {}
        self._edges: list[float] | None = None

    def channel(self, pdf: Json, observed: list[float]) -> Element:
        name, self._edges = pdf["name"].removeprefix("model_"), pdf["axes"][0].get("edges")
        channel = Element("Channel", Name=name, InputFile=self.file)
        SubElement(channel, "Data", HistoName=self._stored(f"{name}_data", observed))
        modifiers = (each for sample in pdf["samples"] for each in sample["modifiers"])
        kind = next((m["constraint_type"] for m in modifiers if m["type"] == "staterror"), "Gauss")
        config = {"RelErrorThreshold": "0", "ConstraintType": _CONSTRAINTS[kind]}
        SubElement(channel, "StatErrorConfig", config)
        for sample in pdf["samples"]:
            stem, data = f"{name}_{sample['name']}", sample["data"]
            element = SubElement(channel, "Sample", Name=sample["name"])
            element.set("HistoName", self._stored(stem, data["contents"], data.get("errors")))
            element.set("NormalizeByTheory", str(_has_lumi(sample)))
            if self.inverse_lumi and not _has_lumi(sample):
                SubElement(
                    element, "NormFactor", Name=self.inverse_lumi, Val="1", Low="0", High="10"
                )
            for modifier in sample["modifiers"]:
                if modifier.get("parameter") != "Lumi":
                    element.append(self._modifier(modifier, f"{stem}_{modifier['name']}"))
        return channel

    def _stored(self, name: str, values: list[float], errors: list[float] | None = None) -> str:
        """Return a histogram's name. Equal ones, as most variations are, are stored once."""
        content = tuple(values), tuple(errors or ()), tuple(self._edges or ())
        if content not in self._names:
            self._names[content] = name = unused_name(f"hist{name}", self.histograms.__contains__)
            self.histograms[name] = RootHistogram(values, errors, self._edges)
        return self._names[content]

    def _modifier(self, modifier: Json, stem: str) -> Element:
        kind, name, data = modifier["type"], modifier["name"], modifier.get("data", {})
        if kind == "normsys":
            return Element("OverallSys", Name=name, High=repr(data["hi"]), Low=repr(data["lo"]))
        if kind == "histosys":
            high = self._stored(f"{stem}High", data["hi"]["contents"])
            low = self._stored(f"{stem}Low", data["lo"]["contents"])
            return Element("HistoSys", Name=name, HistoNameHigh=high, HistoNameLow=low)
        if kind == "staterror":
            return Element("StatError", Activate="True")
        if kind in ("shapesys", "shapefactor"):
            # ROOT makes the names of the variables from this one.
            name = modifier["parameters"][0].removeprefix("gamma_").rpartition("_bin_")[0]
            if kind == "shapefactor":
                return Element("ShapeFactor", Name=name)
            widths, word = (
                self._stored(stem, data["vals"]),
                _CONSTRAINTS[modifier["constraint_type"]],
            )
            return Element("ShapeSys", Name=name, HistoName=widths, ConstraintType=word)
        variable = self.variables.get(name, {"value": 1, "min": 0, "max": 10})
        value, low, high = (repr(variable[key]) for key in ("value", "min", "max"))
        return Element("NormFactor", Name=name, Val=value, Low=low, High=high)


def _measurement(hs3: Json, inverse_lumi: str) -> Element:
    variables, analysis = _variables(hs3), hs3["analyses"][0]
    widths, lumi = _widths(hs3), _nominal_lumi(hs3)
    element = Element("Measurement", Name=analysis["name"], Lumi=repr(lumi), ExportOnly="True")
    element.set("LumiRelErr", repr(widths.get("Lumi", 0.1 * lumi) / lumi))
    SubElement(element, "POI").text = " ".join(analysis["parameters_of_interest"])
    variables.setdefault("Lumi", {"name": "Lumi", "value": 1.0, "const": True})
    # pyhf reads no functions, and so takes the inverse for a normfactor, which must stay at 1.
    if held := [*_constant_names(hs3, variables), *filter(None, [inverse_lumi])]:
        SubElement(element, "ParamSetting", Const="True").text = " ".join(held)
    for name, variable in variables.items():
        usual = 0 if name.startswith("alpha_") else lumi if name == "Lumi" else 1
        # A function that uses the luminosity defines it once for all the measurements.
        is_shared = name == "Lumi" and inverse_lumi and lumi != 1
        if (variable["value"] != usual or is_shared) and not _is_observable(name, variables):
            SubElement(element, "ParamSetting", Val=repr(variable["value"])).text = name
    if free := [n.removeprefix("alpha_") for n, w in widths.items() if w > FLAT and "alpha_" in n]:
        SubElement(
            element, "ConstraintTerm", Type="Uniform", RelativeUncertainty="1"
        ).text = " ".join(free)
    return element


def _is_observable(name: str, variables: dict[str, Json]) -> bool:
    return name.startswith("nom_") and name.removeprefix("nom_") in variables


def _constant_names(hs3: Json, variables: dict[str, Json]) -> Iterator[str]:
    """Yield the fixed variables, except γ without uncertainty, which ROOT fixes by itself."""
    modifiers = (each for sample in _samples(hs3) for each in sample["modifiers"])
    constrained = (m for m in modifiers if m["type"] == "staterror" or "vals" in m.get("data", ()))
    idle = {v for m in constrained for v in m["parameters"] if f"nom_{v}" not in variables}
    for name, variable in variables.items():
        if variable["const"] and name not in idle and not _is_observable(name, variables):
            yield name
