"""The parameters and formulas of a card, and the measurement that holds their settings."""

import math
from collections.abc import Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from histlike._util.errors import suggestion
from histlike._util.values import Json, unused_name
from histlike.formats.combine.card import Card, Derived, Row, Variable
from histlike.formats.combine.faults import CardError, Findings, Place
from histlike.formats.combine.rows import GAMMA
from histlike.formats.combine.signals import POI, REMOVED, UNSCALED, SignalModel
from histlike.formats.hs3.tformula import from_tformula
from histlike.workspace.formula import Formula, FormulaError, inputs_of, parse, quote_name

MEASUREMENT = "datacard"
UNIT_GAUSSIAN = (0.0, 1.0, 1.0)
REACH, SHAPE_REACH = 7.0, 4.0  # the ranges of θ
DECIMALS = 6  # Combine passes several numbers through text, with C's %f.

# A workspace lets a normsys and a histosys share a name, but neither with a normfactor.
Use = Literal["systematic", "factor"]

_MASS = "MH"
_NEGLIGIBLE = 1e-12  # the Poisson probability at which the range of a gmN ends
_STEP_DOWN, _STEP_UP = 0.8, 1.2
_GAMMA_SIGMAS, _GAMMA_LOWEST = 5, 0.01  # the range of a gmM


class Parameters:
    """Every name of a card. It records which of them the samples use, and in what way.

    As in Combine, the first definition of a name holds, in this order: rows and params, the signal
    model, extArgs, rateParams, formulas.
    """

    def __init__(self, card: Card, signals: SignalModel, mass: float, findings: Findings) -> None:
        self._card, self._signals, self._findings = card, signals, findings
        self._uses: dict[str, Use] = {}
        self._helpers: dict[tuple[str, int], str] = {}
        self.variables: dict[str, Variable] = {}
        of_rows = _row_variables(_rows_with_effect(card), findings)
        constrained = sorted([*of_rows, *card.params], key=lambda each: each.place.line)
        for each in (*constrained, *signals.variables, *card.ext_args, *card.rate_params):
            self.variables.setdefault(each.name, each)
        derived: dict[str, Derived] = {}
        for formula in (*signals.formulas, *card.formulas):
            if formula.name not in self.variables:
                derived.setdefault(formula.name, formula)
        if _MASS not in derived:
            self.variables.setdefault(_MASS, Variable(_MASS, Place("--mass"), mass, fixed=True))
        self._known = {*self.variables, *derived, *card.names}
        self.formulas = self._read_formulas(derived)
        self.starts = {name: each.start for name, each in self.variables.items()}
        for name, parsed in self.formulas.items():
            inputs = {each: self.starts.get(each, math.nan) for each in parsed.names}
            self.starts[name] = float(parsed.evaluate(inputs))
            if all(map(math.isfinite, inputs.values())) and not math.isfinite(self.starts[name]):
                findings.fault(
                    derived[name].place,
                    f"the formula for {name!r} has no finite value at the start. Change the "
                    "starting values of its arguments.",
                )
        for name, place in signals.targets.items():
            if name not in (REMOVED, UNSCALED, *self.variables, *derived):
                findings.fault(
                    place,
                    f"{name!r} is not defined.{suggestion(name, self.starts)} Give its start and "
                    f"range, as {name}[1,0,10].",
                )

    def _read_formulas(self, derived: dict[str, Derived]) -> dict[str, Formula]:
        """Return the formulas in our notation, each after those that it uses."""
        found: dict[str, Formula] = {}
        for name, each in derived.items():
            with self._findings.at(each.place):
                found[name] = self._translate(each, {*self.variables, *derived})
        graph = {name: [n for n in each.names if n in found] for name, each in found.items()}
        try:
            return {name: found[name] for name in TopologicalSorter(graph).static_order()}
        except CycleError as error:
            cycle = error.args[1][::-1]
            self._findings.fault(
                derived[cycle[0]].place,
                f"the formula for {cycle[0]!r} depends on itself: {' → '.join(cycle[:12])}. "
                "Write it in terms of other parameters.",
            )
            return {}

    def _translate(self, formula: Derived, defined: Collection[str]) -> Formula:
        by_word = {name: name for name in formula.arguments}
        by_word |= {f"@{index}": name for index, name in enumerate(formula.arguments)}

        def label(word: str) -> str:
            if word not in by_word:
                raise FormulaError(f"uses {word}, which is not among its arguments. Add it there.")
            return quote_name(by_word[word])

        for name in formula.arguments:
            # A line with a fault of its own leaves only a label, and needs no second report.
            if name not in defined and not (name in self._card.labels and self._findings.faults):
                raise CardError(
                    f"the formula for {formula.name!r} has the argument {name!r}, which is no "
                    f"parameter.{suggestion(name, defined)} Define it, as with: {name} extArg 1"
                )
        try:
            translation = from_tformula(formula.text, formula.arguments.__contains__, label)
            parsed = parse(translation.text)
        except FormulaError as error:
            raise CardError(f"the formula for {formula.name!r} {error}") from None
        if translation.truncates:
            template = "As in ROOT, a quotient of integers in {} drops its remainder: 1/2 is 0."
            self._findings.warn("integer-division", template, formula.name)
        return parsed

    def modifier_name(self, name: str, use: Use, taken: Collection[str] = ()) -> str:
        """Return the name under which a sample may use a parameter, given those it has `taken`.

        Where a workspace needs a second name for the parameter, that is a formula equal to it.
        """
        if name not in taken and self._uses.setdefault(name, use) == use:
            return name
        count = 0
        while True:
            alias = self._helper(f"{name}_again", quote_name(name), count)
            if alias not in taken and self._uses.setdefault(alias, use) == use:
                return alias
            count += 1

    def linear_factor(self, name: str, slope: float) -> str:
        """Return the name of the formula 1 + slope·θ, where θ is the parameter."""
        slope = round(slope, DECIMALS)
        helper = self._helper(f"{name}_factor", f"1 + {slope!r}*{quote_name(name)}", 0)
        self.starts[helper] = 1 + slope * self.starts.get(name, math.nan)
        return helper

    def _helper(self, stem: str, text: str, count: int) -> str:
        if (text, count) not in self._helpers:
            self._helpers[text, count] = name = unused_name(stem, self._known.__contains__)
            self._known.add(name)
            self.formulas[name] = parse(text)
        return self._helpers[text, count]

    @property
    def used(self) -> set[str]:
        """The names on which some yield depends."""
        return inputs_of(self.formulas, self._uses)

    def measurement(self, more_settings: Iterable[Json]) -> Json:
        """Return the measurement, once every sample has asked for its names."""
        used, card = self.used, self._card
        for each in (*card.ext_args, *card.rate_params, *self._signals.variables):
            if each.name not in used and each is not POI:
                template = "No yield depends on {}, so the model leaves that out."
                self._findings.warn("unused-parameters", template, each.name)
        settings = [
            _settings(each, self._uses.get(name), each.fixed or name in card.frozen)
            for name, each in self.variables.items()
            if name in used
        ]
        pois = [poi for poi in self._signals.pois if poi in used or POI in self._signals.variables]
        config: Json = {"poi": " ".join(pois), "parameters": [*settings, *more_settings]}
        if formulas := {name: each.text for name, each in self.formulas.items() if name in used}:
            config["expressions"] = formulas
        return {"name": MEASUREMENT, "config": config}


def _settings(variable: Variable, use: Use | None, fixed: bool) -> Json:
    """Return a parameter's entry in the measurement."""
    bounds = [end if math.isfinite(end) else None for end in variable.bounds]
    entry: Json = {"name": variable.name, "inits": [variable.start], "bounds": [bounds]}
    if variable.poisson:
        count, factor = variable.poisson
        entry |= {"constraint": "poisson", "auxdata": [count], "factors": [factor]}
    elif variable.gaussian and (use != "systematic" or variable.gaussian != UNIT_GAUSSIAN):
        centre, below, above = variable.gaussian
        entry |= {"constraint": "gaussian", "auxdata": [centre], "sigmas": [above]}
        entry |= {"sigmas_below": [below]} if below != above else {}
    elif use == "systematic" and not variable.gaussian:
        entry["constraint"] = "none"
    return entry | ({"fixed": True} if fixed else {})


def _rows_with_effect(card: Card) -> Iterator[Row]:
    """Yield the rows that have an entry for a column with a rate, or for one with a gmN."""
    live = {(c, p) for c, p in card.keys if card.channels[c].columns[p].rate}
    live.update(*(row.entries for row in card.rows if row.type == "gmN"))
    return (row for row in card.rows if not live.isdisjoint(row.entries))


def _row_variables(rows: Iterable[Row], findings: Findings) -> Iterator[Variable]:
    """Yield a parameter for each name among the rows, as its first row defines it."""
    firsts: dict[str, Row] = {}
    for row in rows:
        first = firsts.setdefault(row.name, row)
        with findings.at(row.place):
            if first is row:
                yield _row_variable(row)
            elif {row.type, first.type} & {*GAMMA} and _words(row) != _words(first):
                raise CardError(
                    f"{row.name!r} is '{_words(row)}' here, and '{_words(first)}' in "
                    f"{first.place}. Make the two agree, or give them two names."
                )


def _words(row: Row) -> str:
    return " ".join([row.type, *(f"{each:.12g}" for each in row.arguments)])


def _row_variable(row: Row) -> Variable:
    name, place, values = row.name, row.place, [entry.value for entry in row.entries.values()]
    if row.type in ("lnU", "shapeU"):
        return Variable(name, place, 0.0, (-1.0, 1.0))
    if row.type == "unif":
        return Variable(name, place, sum(row.arguments) / 2, (row.arguments[0], row.arguments[1]))
    if row.type == "gmN":
        (count,) = row.arguments
        return Variable(name, place, count + 1, _poisson_range(count), poisson=(count, 1.0))
    if row.type == "gmM":
        return _gamma_variable(name, place, values)
    lower, upper = -REACH, REACH
    if row.type == "shape" and not row.widened:
        lower, upper = -SHAPE_REACH, SHAPE_REACH
    if row.type == "trG":  # The range ends where a factor vanishes.
        lower = round(max([lower, *(-1 / v for v in values if v > 0)]), DECIMALS)
        upper = round(min([upper, *(-1 / v for v in values if v < 0)]), DECIMALS)
    return Variable(name, place, 0.0, (lower, upper), gaussian=UNIT_GAUSSIAN)


def _poisson_range(count: float) -> tuple[float, float]:
    """Return the range of a gmN's mean, which Combine finds in steps from its start."""

    def is_likely(mean: float) -> bool:
        return count * math.log(mean) - mean - math.lgamma(count + 1) > math.log(_NEGLIGIBLE)

    lower, upper = (count + 1) * (count > 0), count + 1
    while lower > 0 and is_likely(lower):
        lower *= _STEP_DOWN
    while is_likely(upper):
        upper *= _STEP_UP
    return round(lower, DECIMALS), round(upper, DECIMALS)


def _gamma_variable(name: str, place: Place, widths: list[float]) -> Variable:
    """Return a gmM: a factor with a gamma distribution of mean 1 and this relative width."""
    width = widths[0]
    if set(widths) != {width} or not 1e-6 <= width <= 1:
        raise CardError(
            f"the gmM {name!r} takes one relative uncertainty of at most 1, the same in all its "
            "columns. Give that, or use lnN."
        )
    lower, upper = max(_GAMMA_LOWEST, 1 - _GAMMA_SIGMAS * width), 1 + _GAMMA_SIGMAS * width
    shape, scale = significant(width**-2), significant(width**2)
    return Variable(name, place, 1.0, (lower, upper), poisson=(shape - 1, 1 / scale))


def significant(value: float) -> float:
    """Return a number as it is after a pass through C's %g, with six significant digits."""
    return float(f"{value:g}")
