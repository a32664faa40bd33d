"""HistFactory XML, written from the HS3 of each measurement.

It leaves out what XML cannot say. Reading the files back shows whether that matters.
"""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from histlike.convert.extras import require
from histlike.convert.root_files import Histogram, root_file
from histlike.convert.xml_reader import NOMINAL_LUMI
from histlike.workspace.hs3.dialect import FLAT, unused
from histlike.workspace.values import Json

_DTD = "HistFactorySchema.dtd"
_CONSTRAINTS = {"Gauss": "Gaussian", "Poisson": "Poisson"}


class Layout(NamedTuple):
    """The paths of the files, as the XML is to spell them."""

    top: PurePath
    channels: PurePath  # a folder
    histograms: PurePath


def write_xml(measurements: Sequence[Json], layout: Layout) -> dict[PurePath, bytes]:
    """Return the content of each file, the top-level one last."""
    first, stem = measurements[0], layout.top.stem
    channels, variables = _Channels(first, layout), _variables(first)
    top = Element("Combination", OutputFilePrefix=(layout.channels / stem).as_posix())
    formulas = [each for each in first["functions"] if "expression" in each]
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
        written[path] = _serialised(channel, "/".join([*up, _DTD]))
        SubElement(top, "Input").text = path.as_posix()
    top.extend(map(_measurement, measurements))
    schema = files(require("pyhf", "xml")).joinpath("schemas", _DTD).read_bytes()
    written |= {
        layout.histograms: root_file(channels.histograms),
        layout.top.with_name(_DTD): schema,
    }
    return written | {layout.top: _serialised(top, _DTD)}


def _serialised(element: Element, schema: str) -> bytes:
    indent(element)
    return f"<!DOCTYPE {element.tag} SYSTEM '{schema}'>\n".encode() + tostring(element) + b"\n"


def _variables(hs3: Json) -> dict[str, Json]:
    """Return each variable's value and range. XML needs both ends, so pyhf's default stands in."""
    ranges = {axis["name"]: axis for axis in hs3["domains"][0]["axes"]}
    variables = {}
    for each in hs3["parameter_points"][0]["parameters"]:
        value, reach = each["value"], max(10.0, 2 * abs(each["value"]))
        variable = {"min": -reach, "max": reach} | each | ranges[each["name"]]
        if variable["min"] == variable["max"]:  # which ROOT refuses, even of a constant
            variable |= {"min": value - 1, "max": value + 1}
        variables[each["name"]] = variable
    return variables


def _declaration(name: str, variables: dict[str, Json]) -> str:
    return "{name}[{value},{min},{max}]".format(**variables[name]) if name in variables else name


class _Channels:
    def __init__(self, hs3: Json, layout: Layout) -> None:
        self.variables, self.file = _variables(hs3), layout.histograms.as_posix()
        self.histograms: dict[str, Histogram] = {}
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
            by_theory = any(each.get("parameter") == "Lumi" for each in sample["modifiers"])
            element = SubElement(channel, "Sample", Name=sample["name"])
            element.set("HistoName", self._stored(stem, data["contents"], data.get("errors")))
            element.set("NormalizeByTheory", str(by_theory))
            for modifier in sample["modifiers"]:
                if modifier.get("parameter") not in ("Lumi", NOMINAL_LUMI):
                    element.append(self._modifier(modifier, f"{stem}_{modifier['name']}"))
        return channel

    def _stored(self, name: str, values: list[float], errors: list[float] | None = None) -> str:
        """Return a histogram's name. Equal ones, as most variations are, are stored once."""
        content = tuple(values), tuple(errors or ()), tuple(self._edges or ())
        if content not in self._names:
            self._names[content] = name = unused(f"hist{name}", self.histograms.__contains__)
            self.histograms[name] = Histogram(values, errors, self._edges)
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
        if kind == "shapesys":
            # ROOT makes the names of the variables from this one.
            name = modifier["parameters"][0].removeprefix("gamma_").rpartition("_bin_")[0]
            if not data:
                return Element("ShapeFactor", Name=name)
            widths, word = (
                self._stored(stem, data["vals"]),
                _CONSTRAINTS[modifier["constraint_type"]],
            )
            return Element("ShapeSys", Name=name, HistoName=widths, ConstraintType=word)
        variable = self.variables.get(name, {"value": 1, "min": 0, "max": 10})
        value, low, high = (repr(variable[key]) for key in ("value", "min", "max"))
        return Element("NormFactor", Name=name, Val=value, Low=low, High=high)


def _measurement(hs3: Json) -> Element:
    variables, analysis = _variables(hs3), hs3["analyses"][0]
    widths = {each["x"]: each["sigma"] for each in hs3["distributions"] if "sigma" in each}
    lumi = variables.get("nom_Lumi", {"value": 1.0})["value"] or 1.0
    element = Element("Measurement", Name=analysis["name"], Lumi=repr(lumi), ExportOnly="True")
    element.set("LumiRelErr", repr(widths.get("Lumi", 0.1 * lumi) / lumi))
    SubElement(element, "POI").text = " ".join(analysis["parameters_of_interest"])
    variables.setdefault("Lumi", {"name": "Lumi", "value": 1.0, "const": True})
    variables.pop(NOMINAL_LUMI, None)
    if held := list(_held(hs3, variables)):
        SubElement(element, "ParamSetting", Const="True").text = " ".join(held)
    for name, variable in variables.items():
        usual = 0 if name.startswith("alpha_") else lumi if name == "Lumi" else 1
        if variable["value"] != usual and not _is_observable(name, variables):
            SubElement(element, "ParamSetting", Val=repr(variable["value"])).text = name
    if free := [n.removeprefix("alpha_") for n, w in widths.items() if w > FLAT and "alpha_" in n]:
        SubElement(
            element, "ConstraintTerm", Type="Uniform", RelativeUncertainty="1"
        ).text = " ".join(free)
    return element


def _is_observable(name: str, variables: dict[str, Json]) -> bool:
    return name.startswith("nom_") and name.removeprefix("nom_") in variables


def _held(hs3: Json, variables: dict[str, Json]) -> Iterator[str]:
    """Yield the constants, but for bins with no uncertainty: ROOT holds those, and pyhf cannot."""
    modifiers = (
        m for d in hs3["distributions"] for s in d.get("samples", ()) for m in s["modifiers"]
    )
    constrained = (m for m in modifiers if m["type"] == "staterror" or "vals" in m.get("data", ()))
    idle = {v for m in constrained for v in m["parameters"] if f"nom_{v}" not in variables}
    for name, variable in variables.items():
        if variable["const"] and name not in idle and not _is_observable(name, variables):
            yield name
