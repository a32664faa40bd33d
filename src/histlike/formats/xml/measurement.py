"""Translating one <Measurement> of HistFactory XML to the HS3 that ROOT would export."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from histlike._util.errors import listing, suggestion
from histlike._util.values import Json
from histlike.formats.hs3.reader import Imported
from histlike.formats.xml.files import Tag
from histlike.workspace.modifiers import TYPES

_WITH_WIDTH = ("LogNormal", "Gamma")  # the constraints that use their RelativeUncertainty
_WIDTHS = (1e-6, 1e6)  # the least and greatest that they can use
_LUMI_REACH = 10  # ROOT's range of the luminosity, in units of its value and of its uncertainty
_MAX_BETA = 10


class Definitions(NamedTuple):
    """What the functions and channels define for every measurement, as parts of HS3."""

    pdfs: list[Json]
    data: list[Json]
    functions: list[Json]
    variables: Mapping[str, Json]
    by_data: list[str]  # the samples that say that they are not normalised by theory

    def systematics(self, kind: str) -> set[str]:
        samples = (sample for pdf in self.pdfs for sample in pdf["samples"])
        return {m["name"] for each in samples for m in each["modifiers"] if m["type"] == kind}


def measurement_as_hs3(tag: Tag, model: Definitions) -> tuple[Json, list[str]]:
    """Return the HS3 document, and warnings about settings that ROOT ignores or changes."""
    tag.children("POI", "ParamSetting", "ConstraintTerm", "Asimov")
    measurement = _MeasurementReader(tag, model)
    return measurement.document(), measurement.warnings


def holds_lumi_at_one(tag: Tag) -> bool:
    """Tell whether the luminosity is fixed at 1, so that NormalizeByTheory has no effect."""
    settings = [each for each in tag.all("ParamSetting") if "Lumi" in each.words]
    values = [tag.number("Lumi", "1"), *(each.number("Val", "1") for each in settings)]
    is_constant = any(each.text("Const", "") == "True" for each in settings)
    return set(values) == {1} and (is_constant or tag.number("LumiRelErr", "0.1") == 0)


def unmatched_setting_warnings(tag: Tag, model: Definitions, imported: Imported) -> Iterator[str]:
    known = {*imported.variables.values(), "Lumi", "nominalLumi"}
    known |= {f"nom_{name}" for name in known} | {each["name"] for each in model.functions}
    named = (name for each in tag.all("ParamSetting") for name in each.words)
    if idle := [name for name in named if name not in known]:
        yield (
            f"{tag.where} has a ParamSetting for {listing(idle)}, which matches no "
            f"parameter and is ignored.{suggestion(idle[0], known)}"
        )


class _MeasurementReader:
    def __init__(self, tag: Tag, model: Definitions) -> None:
        self.tag, self.model = tag, model
        self.warnings: list[str] = []
        self.variables = {name: dict(each) for name, each in model.variables.items()}
        self.functions = list(model.functions)
        self.constraints: list[Json] = []  # those that no modifier names
        self.names: dict[str, str] = {}  # ours, for the functions that stand for an α
        self.terms = self._terms()
        self.shapes = model.systematics("histosys")
        self.reshaped = {
            name: self._reshaped(name)
            for name in sorted(model.systematics("normsys") - self.terms["NoConstraint"].keys())
            if any(name in self.terms[kind] for kind in _WITH_WIDTH)
        }

    def document(self) -> Json:
        name, lumi = self.tag.text("Name"), self._lumi_constraint()
        self._apply_settings()
        self._note_lumi(lumi["sigma"])
        pdfs = [p | {"samples": [*map(self._sample, p["samples"])]} for p in self.model.pdfs]
        pois = [word for poi in self.tag.all("POI") for word in poi.words]
        likelihood = {
            "name": name,
            "distributions": [each["name"] for each in pdfs],
            "data": [each["name"] for each in self.model.data],
            "aux_distributions": [each["name"] for each in self.constraints],
        }
        values = {"name": "default_values", "parameters": [*self.variables.values()]}
        return {
            "analyses": [{"name": name, "likelihood": name, "parameters_of_interest": pois}],
            "likelihoods": [likelihood],
            "distributions": [lumi, *self.constraints, *pdfs],
            "data": self.model.data,
            "functions": self.functions,
            "parameter_points": [values],
            "misc": {"histlike": {"names": self.names}},
        }

    def _declare(self, name: str, value: float, lower: float, upper: float) -> None:
        self.variables.setdefault(name, {"name": name, "value": value, "min": lower, "max": upper})

    def _lumi_constraint(self) -> Json:
        lumi = self.tag.number("Lumi", "1")
        width = lumi * self.tag.number("LumiRelErr", "0.1")
        self._declare("Lumi", lumi, 0, _LUMI_REACH * lumi)
        self._declare("nominalLumi", lumi, 0, lumi + _LUMI_REACH * width)
        pdf = {"name": "lumi", "type": "gaussian_dist", "x": "Lumi"}
        return pdf | {"mean": "nominalLumi", "sigma": width}

    def _note_lumi(self, width: float) -> None:
        lumi = self.variables["Lumi"]
        moves = (width and not lumi.get("const")) or lumi["value"] != self.tag.number("Lumi", "1")
        if self.model.by_data and moves:
            self.warnings.append(
                f"The luminosity scales {listing(dict.fromkeys(self.model.by_data))} too, because "
                'ROOT 6.40 ignores NormalizeByTheory="False". To spare a sample, give it a '
                "NormFactor that names a Function with the Expression 1/Lumi."
            )

    def _apply_settings(self) -> None:
        for setting in self.tag.all("ParamSetting"):
            is_constant = setting.text("Const", "") == "True"
            if setting.flag("Const", False) and not is_constant:
                self.warnings.append(
                    f"{setting.where} does not fix {listing(setting.words)}, because ROOT takes "
                    'only Const="True", with that capital.'
                )
            for variable in (self.variables.setdefault(n, {"name": n}) for n in setting.words):
                if is_constant:
                    variable["const"] = True
                if setting.text("Val", ""):
                    variable["value"] = setting.number("Val")
        # Holding α at 0 drops an OverallSys, and keeps the channels that measurements share.
        for name in self.terms["NoConstraint"].keys() - self.shapes:
            self.variables[f"alpha_{name}"] = {"name": f"alpha_{name}", "value": 0, "const": True}

    def _terms(self) -> dict[str, dict[str, float]]:
        """Return the relative uncertainty of each systematic, by the type of its constraint."""
        found: dict[str, dict[str, float]] = {
            k: {} for k in ("NoConstraint", "Uniform", *_WITH_WIDTH)
        }
        for term in self.tag.all("ConstraintTerm"):
            kind, width = term.text("Type"), term.number("RelativeUncertainty", "0")
            if kind in _WITH_WIDTH and not _WIDTHS[0] <= width <= _WIDTHS[1]:
                raise term.error(f"of the type {kind} needs a RelativeUncertainty such as 0.3.")
            if width and kind not in ("Uniform", *_WITH_WIDTH):
                self.warnings.append(
                    f"{term.where} is ignored, as in ROOT, so {listing(term.words)} keeps its "
                    f"Gaussian constraint: the type {kind!r} takes no RelativeUncertainty."
                )
            elif kind not in found:
                raise term.error(f"has the Type {kind!r}. Give one of {listing(found)}.")
            else:
                found[kind] |= dict.fromkeys(term.words, width)
        return found

    def _reshaped(self, name: str) -> str:
        """Add the function that ROOT puts in place of an OverallSys's α, and return its name."""
        function = f"alphaOfBeta_{name}"
        expression = self._gamma(name) if name in self.terms["Gamma"] else self._lognormal(name)
        self.functions.append({"name": function, "type": "generic_function"} | expression)
        if name not in self.shapes:
            self.names[function] = name
        return function

    def _lognormal(self, name: str) -> Json:
        width, alpha = self.terms["LogNormal"][name], f"alpha_{name}"
        self._declare(alpha, 0, *TYPES["normsys"].bounds)
        if name not in self.terms["Uniform"]:
            pdf = {"name": f"{alpha}Constraint", "type": "gaussian_dist", "x": alpha}
            self.constraints.append(pdf | {"mean": f"nom_{alpha}", "sigma": 1})
        return {"expression": f"(pow({1 + width!r},@0)-1)/{width!r}", "dependents": [alpha]}

    def _gamma(self, name: str) -> Json:
        """A gamma distribution of β with shape τ + 1 and scale 1/τ is the Poisson of τ given τβ."""
        width, beta = self.terms["Gamma"][name], f"beta_{name}"
        self._declare(beta, 1, 0, _MAX_BETA)
        self.functions.append(
            {"name": f"{beta}_mean", "type": "product", "factors": [beta, width**-2]}
        )
        pdf = {"name": f"{beta}Constraint", "type": "poisson_dist", "x": f"nom_{beta}"}
        self.constraints.append(pdf | {"mean": f"{beta}_mean"})
        self.warnings.append(
            "ROOT 6.40 confines the count 1/RelativeUncertainty² of the Gamma constraint of "
            f"{name!r} to [0, 10], which distorts it. histlike does not, so its fit may differ."
        )
        return {"expression": f"(@0-1)/{width!r}", "dependents": [beta]}

    def _sample(self, sample: Json) -> Json:
        dropped = self.terms["NoConstraint"].keys() & self.shapes
        kept = (
            m for m in sample["modifiers"] if m["type"] != "normsys" or m["name"] not in dropped
        )
        return sample | {"modifiers": [*map(self._modifier, kept)]}

    def _modifier(self, modifier: Json) -> Json:
        name, kind = modifier["name"], modifier["type"]
        if kind == "normsys" and name in self.reshaped:
            return modifier | {"parameter": self.reshaped[name]}
        if kind in ("normsys", "histosys") and name in self.terms["Uniform"]:
            return modifier | {"constraint": "none"}
        return modifier
