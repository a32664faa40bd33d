"""Signal models: which factor scales each column, by default or as in `multiSignalModel`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from histlike.formats.combine.card import Card, ColumnKey, Derived, Variable
from histlike.formats.combine.faults import CardError, Findings, Place, number
from histlike.formats.combine.grammar import check_start
from histlike.formats.combine.patterns import Patterns

POI = Variable("r", Place("the default signal model"), 1.0, (0.0, 20.0))
REMOVED, UNSCALED = "0", "1"

_NAME = r"[^\s,:;=()\[\]]+"
_VARIABLE = re.compile(rf"({_NAME})(?:\[([^][]*)\])?")
_FACTORY = re.compile(rf"(\w+)(?:::|;;)({_NAME})\((.*)\)")
_OPERATORS = {"prod": "*", "sum": "+"}
_EXAMPLE = "'.*/ggH:r_ggH[1,0,10]'"


@dataclass
class SignalModel:
    factors: dict[ColumnKey, str] = field(default_factory=dict)  # a name, REMOVED or UNSCALED
    pois: list[str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    formulas: list[Derived] = field(default_factory=list)
    targets: dict[str, Place] = field(default_factory=dict)  # the names that maps lead to


def signal_model(
    card: Card, maps: Sequence[str], findings: Findings, patterns: Patterns
) -> SignalModel:
    """Return the model that the maps give. Without any, `r` scales every signal."""
    keys = {"/".join(key): key for key in card.keys}
    signals = [key for key in card.keys if card.channels[key[0]].columns[key[1]].is_signal]
    if not maps:
        return SignalModel(dict.fromkeys(signals, POI.name), [POI.name], [POI])
    model = SignalModel()
    for text in maps:
        with findings.at(place := Place(f"the map {text!r}")):
            # The colon of a group such as (?:a|b) belongs to its pattern, and :: to a formula.
            *listed, target = re.split(
                r"(?<!\(\?)(?<!:):(?!:)", text.removeprefix("map="), maxsplit=1
            )
            if listed == [""] or not (listed or "[" in target or "=" in target):
                raise CardError(f"write a map as PATTERNS:TARGET, such as {_EXAMPLE}.")
            name = _read_target(target.strip(), place, model)
            model.factors |= {} if listed else dict.fromkeys(signals, name)
            for pattern in re.split(r",(?!\d*})", listed[0]) if listed else ():
                model.factors |= {keys[found]: name for found in patterns.at_start(pattern, keys)}
    for _, process in (key for key in signals if key not in model.factors):
        template = "No map matches the signals {}, so nothing scales them, as in Combine."
        findings.warn("unmapped-signal", template, process)
    return model


def _read_target(text: str, place: Place, model: SignalModel) -> str:
    """Add what a map's target defines to the model, and return its name."""
    if text in (REMOVED, UNSCALED):
        return text
    name, is_formula, factory = text.partition("=")
    if is_formula:
        _read_factory(factory, place, model)
    else:
        name = _read_variable(text, place, model)
        is_defined = any(each.name == name and not each.fixed for each in model.variables)
        if is_defined and name not in model.pois:
            model.pois.append(name)
    model.targets.setdefault(name, place)
    return name


def _read_variable(text: str, place: Place, model: SignalModel) -> str:
    """Read NAME, or a definition as NAME[START,LO,HI], NAME[LO,HI] or the constant NAME[VALUE]."""
    found = _VARIABLE.fullmatch(text.strip())
    if not found or (found[2] or "").count(",") > 2:
        raise CardError(
            f"{text[:60]!r} is no parameter. Write NAME[START,LO,HI], a name that is defined, 1, "
            '0, or a formula as NAME=expr::NAME("@0*@1",a,b).'
        )
    name = found[1]
    if found[2] is not None:
        values = [number(word, f"a number of {name!r}") for word in found[2].split(",")]
        if len(values) == 1:
            variable = Variable(name, place, values[0], fixed=True)
        else:
            start = values[0] if len(values) == 3 else sum(values) / 2
            variable = Variable(name, place, start, (values[-2], values[-1]))
        model.variables.append(check_start(variable))
    return name


def _read_factory(text: str, place: Place, model: SignalModel) -> None:
    """Read one of RooFit's factory expressions expr::, prod:: and sum::."""
    found = _FACTORY.fullmatch(text.strip())
    quoted = found and re.fullmatch(r"""\s*(["'])(.*?)\1\s*(?:,(.*))?""", found[3])
    if not found or (not quoted if found[1] == "expr" else found[1] not in _OPERATORS):
        raise CardError(
            f"cannot read {text[:60]!r}. Of RooFit's factory, histlike has "
            'expr::NAME("@0*@1",a,b), prod::NAME(a,b) and sum::NAME(a,b).'
        )
    listed = (quoted[3] or "" if quoted else found[3]).strip(" {}")
    words = re.findall(r"(?:[^,\[]|\[[^]]*\])+", listed)
    names = [_read_variable(word, place, model) for word in words]
    if quoted:
        model.formulas.append(Derived(found[2], place, quoted[2], tuple(names)))
    else:
        arguments = (part for name in names for part in name.split("*"))
        named = tuple(each for each in arguments if not re.fullmatch(r"[-+.\d]+(e[-+]?\d+)?", each))
        model.formulas.append(Derived(found[2], place, _OPERATORS[found[1]].join(names), named))
