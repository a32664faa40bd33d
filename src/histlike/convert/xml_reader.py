"""HistFactory XML, read as ROOT reads it.

The XML is first put as the HS3 that ROOT would export, so that one reader knows what ROOT means.
pyhf's reader would lose the constraints, thresholds, formulas and settings of single bins.
"""

import math
import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from histlike.convert.root_files import Histogram, Locate, RootFiles
from histlike.errors import WorkspaceError, listing, suggestion
from histlike.progress import track
from histlike.workspace.files import read_bytes
from histlike.workspace.hs3.node import Node
from histlike.workspace.hs3.reader import Imported, read_hs3, united
from histlike.workspace.values import Json

NOMINAL_LUMI = "nominal_lumi"  # the constant that scales a sample in place of the luminosity
LUMI_ON_ALL = (
    "The luminosity does not scale {}, as NormalizeByTheory says. "
    "ROOT 6.38 and 6.40 ignore that attribute, and scale every sample."
)

_CONSTRAINTS = {"Gaussian": "Gauss", "Gauss": "Gauss", "Poisson": "Poisson", "Pois": "Poisson"}
_MODIFIERS = ("OverallSys", "HistoSys", "NormFactor", "ShapeSys", "ShapeFactor", "StatError")


class _Tag:
    """An element whose complaints say where it is."""

    def __init__(self, element: Element, where: str) -> None:
        self.element, self.tag = element, element.tag
        self.words = (element.text or "").split()
        name = f' Name="{element.get("Name")}"' if "Name" in element.attrib else ""
        self.where = f"{where} <{element.tag}{name}>"

    def refusal(self, complaint: str) -> WorkspaceError:
        return WorkspaceError(f"{self.where} {complaint}")

    def children(self, *known: str) -> list["_Tag"]:
        children = [_Tag(child, self.where) for child in self.element]
        for child in children:
            if child.tag not in known:
                raise child.refusal(f"is not supported here. Expected {listing(known)}.")
        return children

    def all(self, tag: str) -> list["_Tag"]:
        return [_Tag(child, self.where) for child in self.element.findall(tag)]

    def text(self, key: str, default: str | None = None) -> str:
        if (value := self.element.get(key, default)) is None:
            raise self.refusal(f"has no {key}. Add that attribute.")
        return value

    def number(self, key: str, default: str | None = None) -> float:
        return self.parsed(self.text(key, default), key)

    def parsed(self, text: str, key: str) -> float:
        try:
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        raise self.refusal(f"has {text!r} in {key}. Give a finite number such as 1.05.")

    def flag(self, key: str, default: bool) -> bool:
        if (word := self.text(key, str(default)).lower()) not in ("true", "false"):
            raise self.refusal(f"has {key}={word!r}. Give True or False.")
        return word == "true"

    def constraint(self, default: str) -> str:
        if (word := self.text("ConstraintType", default)) not in _CONSTRAINTS:
            raise self.refusal(f"has the ConstraintType {word!r}. Give Gaussian or Poisson.")
        return _CONSTRAINTS[word]


def parse_xml(content: bytes, origin: str, root: str) -> Element:
    try:
        element = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise WorkspaceError(f"Cannot read {origin} as XML: {error}.") from None
    if element.tag != root:
        raise WorkspaceError(f"{origin} holds a <{element.tag}>. Name the file with the <{root}>.")
    return element


def read_xml(content: bytes, origin: str, locate: Locate, progress: bool = False) -> Imported:
    """Return the workspace of a top-level file, with every measurement that it can hold."""
    top = _Tag(parse_xml(content, origin, "Combination"), f"In {origin},")
    top.children("Function", "Input", "Measurement")
    inputs, measurements = top.all("Input"), top.all("Measurement")
    if not (inputs and measurements):
        raise top.refusal("needs at least one <Input> and one <Measurement>.")
    with RootFiles(locate) as files:
        model = _Model(files)
        for function in top.all("Function"):
            model.add_function(function)
        for each in track(inputs, len(inputs), "Channels") if progress else inputs:
            found = locate(path := (each.element.text or "").strip())
            content = found if isinstance(found, bytes) else read_bytes(found)
            model.add_channel(_Tag(parse_xml(content, path, "Channel"), f"In {path},"))
    imported, refusals = [], []
    for measurement in measurements:
        try:
            imported.append(read_hs3(Node(model.hs3(measurement), origin, None)))
            model.warnings += _idle_settings(measurement, imported[-1])
        except WorkspaceError as error:
            refusals.append(error)
    if not imported:
        raise refusals[0]
    return united(imported, [*model.warnings, *(f"{e} It is left out." for e in refusals)])


class _Model:
    """What the channels define, and each measurement builds on."""

    def __init__(self, files: RootFiles) -> None:
        self.files = files
        self.pdfs: list[Json] = []
        self.data: list[Json] = []
        self.functions: dict[str, Json] = {}
        self.variables: dict[str, Json] = {}
        self.warnings: list[str] = []
        self.by_data: list[Json] = []  # the samples that are not normalised by theory

    def add_function(self, tag: _Tag) -> None:
        name, formula = tag.text("Name"), {"expression": tag.text("Expression")}
        self.functions[name] = {"name": name, "type": "generic_function"} | formula
        for variable, listed in re.findall(r"(\w+)\s*\[([^]]*)\]", tag.text("Dependents")):
            numbers = [tag.parsed(each, "Dependents") for each in listed.split(",")]
            value = sum(numbers) / 2 if len(numbers) == 2 else numbers[0]
            rest = dict(zip(("min", "max"), numbers[-2:], strict=False))
            self._declare(variable, value=value, **(rest if len(numbers) > 1 else {"const": True}))

    def _declare(self, name: str, **settings: Json) -> None:
        """Define a variable, unless it exists: in ROOT the first definition stands."""
        self.variables.setdefault(name, {"name": name} | settings)

    def add_channel(self, tag: _Tag) -> None:
        tag.children("Data", "StatErrorConfig", "Sample")
        name, place = tag.text("Name"), _place(tag, ("", ""))
        if not (datasets := tag.all("Data")):
            raise tag.refusal("has no <Data>. Add the observed histogram, or an expected one.")
        if len(datasets) > 1:
            self.warnings.append(f"Channel {name!r} has several datasets. Only the first is read.")
        observed = self._read(datasets[0], _place(datasets[0], place))
        config = next(iter(tag.all("StatErrorConfig")), _Tag(Element("StatErrorConfig"), tag.where))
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
        self, tag: _Tag, place: tuple[str, str], n_bins: int = 0, side: str = ""
    ) -> Histogram:
        if not place[0]:
            raise tag.refusal("has no InputFile, and nor has its channel. Add one.")
        name = tag.text(f"HistoName{side}")
        try:
            found = self.files.histogram(*place, name)
        except WorkspaceError as error:
            raise tag.refusal(f"cannot be read. {error}") from None
        if n_bins not in (0, len(found.values)):
            raise tag.refusal(
                f"has {len(found.values)} bins in {name!r}, but the data have {n_bins}."
            )
        if not all(map(math.isfinite, found.values)):
            raise tag.refusal(f"has a bin in {name!r} that is not a finite number. Mend it.")
        return found

    def _sample(self, tag: _Tag, place: tuple[str, str], n_bins: int) -> Json:
        place = _place(tag, place)
        values, errors, _ = self._read(tag, place, n_bins)
        modifiers = []
        for each in tag.children(*_MODIFIERS):
            if each.tag != "StatError":
                modifiers.append({"name": each.text("Name")} | self._modifier(each, place, n_bins))
            elif each.flag("Activate", False):
                modifiers.append({"name": "staterror", "type": "staterror"})
                if each.text("HistoName", ""):
                    relative = self._read(each, _place(each, place), n_bins).values
                    errors = [abs(y * r) for y, r in zip(values, relative, strict=True)]
        data = {"contents": values, "errors": errors}
        sample = {"name": tag.text("Name"), "data": data, "modifiers": modifiers}
        if tag.flag("NormalizeByTheory", True):
            modifiers.append({"name": "Lumi", "type": "normfactor", "constraint_name": "lumi"})
        else:
            self.by_data.append(sample)
        return sample

    def _modifier(self, tag: _Tag, place: tuple[str, str], n_bins: int) -> Json:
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
            if name not in self.functions:
                ends = {"min": tag.number("Low"), "max": tag.number("High")}
                self._declare(name, value=tag.number("Val"), const=tag.flag("Const", False), **ends)
            return {"type": "normfactor"}
        gammas = [f"gamma_{name}_bin_{index}" for index in range(n_bins)]
        if tag.tag == "ShapeSys":
            widths = {"vals": self._read(tag, _place(tag, place), n_bins).values}
            return {
                "type": "shapesys",
                "data": widths,
                "constraint_type": tag.constraint("Gaussian"),
            }
        has_start = tag.text("HistoName", "")
        start = self._read(tag, _place(tag, place), n_bins).values if has_start else [1.0] * n_bins
        for gamma, value in zip(gammas, start, strict=True):
            self._declare(gamma, value=value, const=tag.flag("Const", False), min=0, max=1000)
        return {"type": "shapefactor"}

    def hs3(self, tag: _Tag) -> Json:
        tag.children("POI", "ParamSetting", "ConstraintTerm", "Asimov")
        name, lumi = tag.text("Name"), tag.number("Lumi", "1")
        variables = {key: dict(each) for key, each in self.variables.items()}
        variables["Lumi"] = {"name": "Lumi", "value": lumi, "min": 0, "max": 10 * lumi}
        variables[NOMINAL_LUMI] = {"name": NOMINAL_LUMI, "value": lumi, "const": True}
        for setting in tag.all("ParamSetting"):
            for variable in (variables.setdefault(n, {"name": n}) for n in setting.words):
                if setting.flag("Const", False):
                    variable["const"] = True
                if setting.text("Val", ""):
                    variable["value"] = setting.number("Val")
        width = lumi * tag.number("LumiRelErr", "0.1")
        pdfs = [
            {"name": "lumi", "type": "gaussian_dist", "x": "Lumi", "mean": lumi, "sigma": width}
        ]
        free, held = set(_with_term(tag, "Uniform")), variables["Lumi"]
        for each in _with_term(tag, "NoConstraint"):  # ROOT drops such a systematic altogether
            variables[f"alpha_{each}"] = {"name": f"alpha_{each}", "value": 0, "const": True}
        pdfs += [
            pdf | {"samples": [self._tuned(s, free, lumi) for s in pdf["samples"]]}
            for pdf in self.pdfs
        ]
        if self.by_data and ((width and not held.get("const")) or held["value"] != lumi):
            self.warnings.append(LUMI_ON_ALL.format(listing({s["name"]: 0 for s in self.by_data})))
        pois = [word for poi in tag.all("POI") for word in poi.words]
        pairs = {
            "distributions": [p["name"] for p in self.pdfs],
            "data": [d["name"] for d in self.data],
        }
        return {
            "analyses": [{"name": name, "likelihood": name, "parameters_of_interest": pois}],
            "likelihoods": [{"name": name} | pairs],
            "distributions": pdfs,
            "data": self.data,
            "functions": list(self.functions.values()),
            "parameter_points": [{"name": "default_values", "parameters": [*variables.values()]}],
        }

    def _tuned(self, sample: Json, free: set[str], lumi: float) -> Json:
        """Return a sample as one measurement has it."""
        modifiers = [
            each | {"constraint": "none"}
            if each["name"] in free and "hi" in each.get("data", ())
            else each
            for each in sample["modifiers"]
        ]
        if lumi != 1 and any(sample is each for each in self.by_data):
            modifiers.append({"name": NOMINAL_LUMI, "type": "normfactor"})
        return sample | {"modifiers": modifiers}


def _place(tag: _Tag, inherited: tuple[str, str]) -> tuple[str, str]:
    """Return the file and the folder within it, each inherited unless the element has its own."""
    file = tag.text("InputFile", tag.text("HistoFile", inherited[0]))
    return file, tag.text("HistoPath", inherited[1])


def _idle_settings(measurement: _Tag, imported: Imported) -> Iterator[str]:
    known = {*imported.variables.values(), "Lumi"}
    named = (name for each in measurement.all("ParamSetting") for name in each.words)
    if idle := [name for name in named if name not in known]:
        yield (
            f"{measurement.where} has a ParamSetting for {listing(idle)}, which matches no "
            f"parameter and is ignored.{suggestion(idle[0], known)}"
        )


def _with_term(measurement: _Tag, wanted: str) -> Iterator[str]:
    for term in measurement.all("ConstraintTerm"):
        if (kind := term.text("Type")) not in ("Uniform", "NoConstraint"):
            raise term.refusal(
                f"gives {listing(term.words)} a {kind} constraint, which is not supported."
            )
        yield from term.words * (kind == wanted)
