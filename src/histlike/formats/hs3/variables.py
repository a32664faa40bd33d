"""The variables of an HS3 analysis, and the parameter settings that follow from them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from histlike._util.errors import listing
from histlike._util.values import Json
from histlike.formats.hs3.dialect import FLAT, OPEN_END, UNBOUNDED
from histlike.formats.hs3.node import Node
from histlike.workspace.modifiers import CONSTRAINTS, TYPES

_WORDS = {"Gauss": "gaussian", "Gaussian": "gaussian", "Poisson": "poisson", "Const": "const"}
_GAMMA_OBSERVABLE = (0.0, 10.0)  # the range that ROOT gives the observable of a Gaussian γ
# In σ. An end this far from the centre changes −2 ln L by 0.01 at a pull of 1.
_TRUNCATION_REACH = 3.6
_GAMMA_REACH = 5  # ROOT bounds a constrained γ this many σ above 1
_UNDECLARED_FACTOR = (-3.0, 5.0)  # the range that ROOT gives a normfactor that a file leaves out


class Term(NamedTuple):
    """The constraint of one variable."""

    word: str = "none"  # or "gaussian", "poisson" or "lognormal"
    width: float = 0.0  # σ, or 1/√τ; 0 for a bin that has no uncertainty
    auxdata: float = 0.0


class Variables:
    """The values, ranges and constraints that an HS3 document gives ROOT's variables."""

    def __init__(self, root: Node, analysis: Node, from_xml: bool) -> None:
        self.distributions = root.by_name("distributions")
        self.functions = root.by_name("functions")
        self._known: dict[str, dict[str, Node]] = {}
        self._reached: dict[str, set[str]] = {}
        points, domains = root.by_name("parameter_points"), root.by_name("domains")
        first = "default_values" if "default_values" in points else next(iter(points), "")
        for name in first, analysis.get("init", "").text:
            self._gather(points.get(name), "parameters")
        # ROOT applies an HS3 file's values last, which frees what it held for want of a width.
        self._listed = set() if from_xml else set(self._known)
        self.truncated: dict[str, None] = {}  # the variables whose Gaussian ROOT truncates
        own = [each.text for each in analysis.each("domains")]
        for name in "default_domain", analysis.get("domain", "").text, *own:
            self._gather(domains.get(name), "axes")
        apart = [domains[n] for n in own if n in domains and n.endswith("global_observables")]
        self._observables = {axis.name for domain in apart for axis in domain.each("axes")}
        self._axes = {axis.name for data in root.each("data") for axis in data.each("axes")}
        packages = root.get("metadata", {}).each("packages")
        self.is_from_root = from_xml or any(
            each.get("name", "").value == "ROOT" for each in packages
        )
        self._open_end = OPEN_END if root.get("misc", {}).has("histlike") else UNBOUNDED

    def _gather(self, group: Node | None, key: str) -> None:
        for entry in group.each(key) if group else ():
            found = {k: entry.get(k) for k in ("value", "const", "min", "max") if entry.has(k)}
            self._known.setdefault(entry.name, {}).update(found)

    def reach(self, name: str) -> set[str]:
        """Return a name, and all the names that it depends on."""
        if name not in self._reached:
            self._reached[name] = found = {name}
            if node := self.distributions.get(name) or self.functions.get(name):
                found.update(*map(self.reach, names_in(node.value)))
        return self._reached[name]

    def hold(self, names: Iterable[str]) -> None:
        """Make variables constant, unless the file lists them as free."""
        for name in names:
            if not self.is_listed_as_free(name):
                self.declare(name, const=True)

    def declare(self, name: str, **settings: Json) -> None:
        self._known.setdefault(name, {}).update({k: Node(v, "") for k, v in settings.items()})

    def is_listed_as_free(self, name: str) -> bool:
        return name in self._listed and not self.is_constant(name)

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def number(self, name: str, key: str, default: float) -> float:
        found = self._known.get(name, {}).get(key)
        return default if found is None else found.number

    def is_constant(self, name: str) -> bool:
        flag = self._known.get(name, {}).get("const")
        if flag and flag.value not in (True, False):
            raise flag.error(f"Expected true or false, but found {flag.value!r:.40}.")
        return bool(flag and flag.value)

    def bounds(self, name: str, default: Sequence[float]) -> list[float]:
        """Return the declared range. An end that a domain leaves out is open."""
        if not self._known.get(name, {}).keys() & {"min", "max"}:
            return list(default)
        ends = self.number(name, "min", -UNBOUNDED), self.number(name, "max", UNBOUNDED)
        return [math.copysign(UNBOUNDED, e) if abs(e) == self._open_end else e for e in ends]

    def constant(self, node: Node, default: float | None = None) -> float:
        """Return a number that is given as such, or as the name of a constant."""
        if type(node.value) is not str:
            return node.number
        if self.is_constant(node.text):
            return self.number(node.text, "value", default or 0.0)
        if default is None or node.text in self.functions:
            raise node.error(f"A constraint needs {node.text!r} to be a constant. Make it one.")
        return self.number(node.text, "value", default)

    def terms(
        self,
        modifier: Node,
        names: Sequence[str],
        widths: Sequence[float],
        centre: float,
        usual: str,
    ) -> list[Term]:
        """Return the constraint of each variable of a modifier, in any of ROOT's spellings."""
        if modifier.has("constraints"):
            listed = list(modifier.each("constraints"))
            if len(listed) != len(names):
                raise modifier.error(f"Expected a constraint for each of {listing(names)}.")
            return [
                Term() if each.value is None else self.named_term(each, name, centre)
                for each, name in zip(listed, names, strict=True)
            ]
        keys = ("constraint_name", "constraint_type", "constraint")
        given = modifier.get(next(filter(modifier.has, keys), keys[0]), usual)
        if given.text in self.distributions:
            # ROOT may name a Gaussian peak that the variable moves. A product has the real one.
            if self._axes & self.reach(given.text):
                return [Term()] * len(names)
            return [self.named_term(given, name, centre) for name in names]
        if given.text.lower() == "lognormal" and centre == 0:
            # This constrains exp(α), as ROOT and pyhs3 both have it.
            given = given._replace(value="Gauss")
        if given.text not in (*_WORDS, "none"):
            raise given.error(
                f"The constraint {given.text!r} is not supported. histlike has Gauss and Poisson, "
                "and the name of a gaussian_dist, lognormal_dist or poisson_dist in the file."
            )
        word = _WORDS.get(given.text, "none")
        return [self._usual_term(word, *each, centre) for each in zip(names, widths, strict=True)]

    def _usual_term(self, word: str, name: str, width: float, centre: float) -> Term:
        if word == "none":
            return Term()
        if word == "const" or not 1e-150 < width < 1e150:
            return Term("poisson" if word == "const" else word)
        expected = width**-2 if word == "poisson" else centre
        term = Term(word, width, self.number(f"nom_{name}", "value", expected))
        if word == "gaussian" and centre == 1 and f"nom_{name}" not in self._listed:
            self._note_truncation(name, term, self.bounds(f"nom_{name}", _GAMMA_OBSERVABLE))
        return term

    def _note_truncation(self, name: str, term: Term, ends: Sequence[float]) -> None:
        """ROOT normalises a constraint within the range of its global observable."""
        room = min(term.auxdata - ends[0], ends[1] - term.auxdata)
        if room / _TRUNCATION_REACH < term.width < FLAT:
            self.truncated[name] = None

    def named_term(self, reference: Node, name: str, centre: float) -> Term:
        if reference.text not in self.distributions:
            raise reference.error(f"There is no distribution {reference.text!r}. Add it.")
        pdf = self.distributions[reference.text]
        if pdf.kind == "gaussian_dist":
            others = [pdf.get(key) for key in ("x", "mean") if pdf.get(key).value != name]
            if len(others) == 1:
                width = abs(self.constant(pdf.get("sigma")))
                term = Term("gaussian", width, self.constant(others[0], centre))
                ends = self.bounds(str(others[0].value), (-UNBOUNDED, UNBOUNDED))
                self._note_truncation(name, term, ends)
                return term
        if pdf.kind == "lognormal_dist" and (width := abs(self.constant(pdf.get("sigma")))):
            x, mu = pdf.get("x"), pdf.get("mu")
            if mu.value == name and (observed := self.constant(x)) > 0:
                return Term("gaussian", width, math.log(observed))
            if x.value == name:
                # The density's factor 1/x shifts the peak by σ², unless ROOT normalises it over μ.
                shift = 0 if str(mu.value) in self._observables else width * width
                return Term("lognormal", width, self.constant(mu) - shift)
        if pdf.kind == "poisson_dist" and (mean := self.functions.get(str(pdf.get("mean").value))):
            others = [each for each in mean.each("factors") if each.value != name]
            is_scaled = mean.kind == "product" and len(others) == len([*mean.each("factors")]) - 1
            if is_scaled and (tau := math.prod(map(self.constant, others))) > 0:
                return Term("poisson", tau**-0.5, self.constant(pdf.get("x"), tau))
        raise pdf.error(
            f"The {pdf.kind} {pdf.name!r} is not supported as the constraint of {name!r}. histlike "
            "has a gaussian_dist or lognormal_dist of it, and a poisson_dist whose mean is a "
            "multiple of it."
        )


def names_in(value: Json) -> Iterator[str]:
    """Yield every word in a distribution's or a function's JSON that may be a name."""
    if type(value) is str:
        yield value
    elif type(value) is list:
        yield from (name for each in value for name in names_in(each))
    elif type(value) is dict:
        for key, item in value.items():
            if key == "expression":
                yield from re.findall(r"\w+", str(item))
            elif key == "axes" and type(item) is list:
                yield from (str(each.get("name")) for each in item if type(each) is dict)
            elif key not in ("name", "type"):
                yield from names_in(item)


def close(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(math.isclose(a, b, rel_tol=1e-12) for a, b in zip(first, second, strict=True))


def constraint_settings(terms: Sequence[Term], word: str) -> Json:
    """Return the widths and auxiliary data. A bin with no uncertainty gets 1, as in pyhf."""
    widths = [term.width or 1.0 for term in terms]
    auxdata = {"auxdata": [term.auxdata if term.width else 1.0 for term in terms]}
    if word == "poisson":
        return {"factors": [width**-2 for width in widths]} | auxdata
    return {"sigmas": widths} | auxdata if word == "gaussian" else {}


@dataclass
class VariableGroup:
    """ROOT's variables for one parameter of the workspace, one for each component."""

    name: str
    type: str
    source: Node
    variables: list[str]
    terms: list[Term]
    implied: list[float] = field(default_factory=list)  # the widths that the modifiers' data give
    modifiers: list[Json] = field(default_factory=list)  # those of a per-bin type

    @property
    def labels(self) -> list[str]:
        if not self.modifiers:
            return [self.name]
        return [f"{self.name}[{index}]" for index in range(len(self.variables))]


def entry_of(group: VariableGroup, known: Variables, is_poi: bool, warnings: list[str]) -> Json:
    """Return the settings that differ from the defaults of the group's type."""
    kind, names = TYPES[group.type], group.variables
    entry = {"name": group.name} | _constraint(group, warnings)
    inits = [known.number(name, "value", kind.init) for name in names]
    bounds = [known.bounds(n, _usual_bounds(group, i, known)) for i, n in enumerate(names)]
    # ROOT holds a variable whose constraint has no width.
    widthless = [term.word != "none" and not term.width for term in group.terms]
    held = [known.is_constant(name) or lacks for name, lacks in zip(names, widthless, strict=True)]
    has_widths = bool(entry.keys() & {"sigmas", "factors"})
    if all(held):
        entry["fixed"] = True
    elif has_widths and group.modifiers:
        entry["fixed"] = False
    for index, (init, (lower, upper)) in enumerate(zip(inits, bounds, strict=True)):
        if not held[index]:
            inits[index] = min(max(init, lower), upper)
        elif all(held) or (widthless[index] and group.implied and not has_widths):
            bounds[index] = [min(lower, init), max(upper, init)]
        else:
            bounds[index] = [init, init]  # `fixed` is one flag for all the components

    if kind.required_settings or any(init != kind.init for init in inits):
        entry["inits"] = inits
    default = [kind.bounds[0], UNBOUNDED] if is_poi else list(kind.bounds)
    if kind.required_settings or any(pair != default for pair in bounds):
        entry["bounds"] = bounds
    return entry


def _usual_bounds(group: VariableGroup, index: int, known: Variables) -> tuple[float, float]:
    """Return the range that ROOT gives a variable which no domain has."""
    name, width = group.variables[index], group.terms[index].width
    bounds = TYPES[group.type].bounds
    if known.is_constant(name):
        return bounds
    if group.modifiers and 0 < width < FLAT:
        return bounds[0], 1 + _GAMMA_REACH * width
    if known.is_listed_as_free(name):
        return -UNBOUNDED, UNBOUNDED
    return _UNDECLARED_FACTOR if group.type == "normfactor" else bounds


def _constraint(group: VariableGroup, warnings: list[str]) -> Json:
    words = {term.word for term in group.terms if term.width or term.word == "none"}
    if "lognormal" in words:
        raise group.source.error(
            f"The bins of {group.name!r} have a log-normal constraint, which is not supported. "
            "Give them a Gaussian or Poisson one."
        )
    if len(words) > 1:
        raise group.source.error(
            f"The bins of {group.name!r} have different constraints, {listing(sorted(words))}. "
            "Give them all the same one."
        )
    if group.type in ("normsys", "histosys"):
        return _alpha_constraint(group, warnings)
    kind = TYPES[group.type]
    if not words:
        return {}
    word = words.pop()
    entry = {} if CONSTRAINTS[word] is kind.constraint else {"constraint": word}
    settings = constraint_settings(group.terms, word)
    if group.implied and close(group.implied, [term.width for term in group.terms]):
        usual = settings.pop("factors", None) or [1.0] * len(settings.pop("sigmas", ()))
        if close(usual, settings.get("auxdata", ())):
            return entry
    return entry | settings


def _alpha_constraint(group: VariableGroup, warnings: list[str]) -> Json:
    word, width, auxdata = group.terms[0]
    if word == "gaussian" and width == 1:
        return {"auxdata": [auxdata]} if auxdata else {}
    if word == "gaussian" and 0 < width < FLAT:
        return {"constraint": "gaussian", "sigmas": [width], "auxdata": [auxdata]}
    if word == "gaussian" and FLAT <= width < FLAT**2:
        warnings.append(
            f"{group.name!r} has a Gaussian constraint of width {width:g}, which is how ROOT "
            "writes a uniform one. It is read as unconstrained."
        )
    elif word != "none" and not (word == "gaussian" and width > FLAT):
        raise group.source.error(
            f"The {group.type} {group.name!r} has a {word} constraint of width {width:g}. "
            "histlike gives it a Gaussian one or none: choose one of those."
        )
    return {"constraint": "none"}
