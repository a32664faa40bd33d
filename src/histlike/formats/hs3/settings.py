"""From the variables that make up one parameter to its entry in a measurement."""

from dataclasses import dataclass, field

from histlike._util.errors import listing
from histlike._util.values import Json
from histlike.formats.hs3.dialect import FLAT, UNBOUNDED
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.variables import Term, Variables, close, constraint_settings
from histlike.workspace.modifiers import CONSTRAINTS, TYPES

_GAMMA_REACH = 5  # ROOT bounds a constrained γ this many σ above 1
_UNDECLARED_FACTOR = (-3.0, 5.0)  # the range that ROOT gives a normfactor that a file leaves out


@dataclass
class Group:
    """ROOT's variables for one of our parameters, one for each component."""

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


def entry_of(group: Group, known: Variables, is_poi: bool, warnings: list[str]) -> Json:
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


def _usual_bounds(group: Group, index: int, known: Variables) -> tuple[float, float]:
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


def _constraint(group: Group, warnings: list[str]) -> Json:
    words = {term.word for term in group.terms if term.width or term.word == "none"}
    if "lognormal" in words:
        raise group.source.validation_error(
            f"The bins of {group.name!r} have a log-normal constraint, which is not supported. "
            "Give them a Gaussian or Poisson one."
        )
    if len(words) > 1:
        raise group.source.validation_error(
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


def _alpha_constraint(group: Group, warnings: list[str]) -> Json:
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
        raise group.source.validation_error(
            f"The {group.type} {group.name!r} has a {word} constraint of width {width:g}. "
            "histlike gives it a Gaussian one or none: choose one of those."
        )
    return {"constraint": "none"}
