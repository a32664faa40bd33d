"""From the defaults of each type and a measurement's settings to the values of `Parameters`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.errors import listing
from histlike._util.values import Json
from histlike.workspace.modifiers import CONSTRAINTS, TYPES, Constraint, ModifierType, Sharing
from histlike.workspace.parameters import Parameter, Parameters, labels_of, position_of
from histlike.workspace.structure import Channel
from histlike.workspace.validate.settings import CheckedMeasurement

# The rows of a table that has one column per component.
_INIT, _LOWER, _UPPER, _SIGMA, _TAU, _AUXDATA = range(6)
_ROW_OF_SETTING = {"inits": _INIT, "sigmas": _SIGMA, "factors": _TAU, "auxdata": _AUXDATA}


def _column(kind: ModifierType) -> tuple[float, ...]:
    normal = kind.constraint is Constraint.NORMAL
    return (kind.init, *kind.bounds, float(normal), 0.0, kind.init if normal else 0.0)


_TYPE_COLUMNS = read_only(np.array([_column(kind) for kind in TYPES.values()]).T)
_TYPE_INDEX = {name: index for index, name in enumerate(TYPES)}


@dataclass(frozen=True, slots=True, eq=False)
class Defaults:
    """The parameters as the modifiers alone define them."""

    parameters: Mapping[str, Parameter]
    labels: tuple[str, ...]
    table: Floats
    degenerate: Mask  # per-bin components with no uncertainty to constrain them
    warnings: tuple[str, ...]


def find_defaults(channels: Sequence[Channel], parameters: Mapping[str, Parameter]) -> Defaults:
    labels = labels_of(parameters)
    types: list[int] = []
    spans: dict[str, slice] = {}  # the components of a type are adjacent
    for parameter in parameters.values():
        kind, components = TYPES[parameter.types[0]], parameter.components
        types += [_TYPE_INDEX[kind.name]] * len(components)
        if kind.sharing is not Sharing.SCALAR:
            spans[kind.name] = slice(spans.get(kind.name, components).start, components.stop)

    table = _TYPE_COLUMNS.take(types, axis=1)
    degenerate = np.zeros(len(labels), dtype=np.bool_)
    warnings: list[str] = []
    if spans:
        with np.errstate(all="ignore"):
            nominal, uncertainty = _totals(channels, parameters, len(labels))
            for name, span in spans.items():
                bins = nominal[span], uncertainty[span]
                degenerate[span] = _constrain(TYPES[name], table[:, span], *bins)
                warnings += _negative_yield_warnings(name, labels[span], *bins)
    return Defaults(parameters, labels, table, degenerate, tuple(warnings))


def _totals(
    channels: Sequence[Channel], parameters: Mapping[str, Parameter], size: int
) -> tuple[Floats, Floats]:
    """Return the yield that each per-bin component scales, and its uncertainty."""
    nominal, uncertainty = np.zeros(size), np.zeros(size)
    for channel in channels:
        for sample in channel.samples:
            for factor in sample.factors:
                if factor.uncertainties is not None:
                    first = parameters[factor.name].first_in_channel[channel.name]
                    bins = slice(first, first + len(sample.nominal))
                    nominal[bins] += sample.nominal
                    uncertainty[bins] = np.hypot(uncertainty[bins], factor.uncertainties)
    return nominal, uncertainty


def _constrain(kind: ModifierType, table: Floats, nominal: Floats, uncertainty: Floats) -> Mask:
    """Write the constraints of one per-bin type, and return which bins are degenerate."""
    if kind.strength is None:
        return np.zeros(len(nominal), dtype=np.bool_)
    strength = kind.strength(nominal, uncertainty)
    degenerate = ~(np.isfinite(strength) & (strength > 0))
    strength[degenerate] = 1.0
    if kind.constraint is Constraint.POISSON:
        table[_TAU] = table[_AUXDATA] = strength
    else:
        table[_SIGMA] = strength
    return degenerate


def _negative_yield_warnings(
    kind: str, labels: Sequence[str], nominal: Floats, uncertainty: Floats
) -> Iterator[str]:
    negative = [labels[index] for index in (nominal < 0).nonzero()[0] if uncertainty[index] > 0]
    if negative:
        outcome = {
            "staterror": "Its width comes from the absolute yield; pyhf drops the uncertainty.",
            "shapesys": "It is fixed there and its uncertainty is dropped, as in pyhf.",
        }
        yield f"A {kind} acts on a negative yield in {listing(negative)}. {outcome[kind]}"


def resolve(
    defaults: Defaults,
    measurement: CheckedMeasurement,
    fitted_layout: Mapping[str, Parameter] | None,
) -> Parameters:
    """Return the parameters with the settings of a faultless measurement applied."""
    table, fixed = defaults.table.copy(), defaults.degenerate.copy()
    for poi in measurement.pois:
        if (position := position_of(poi, defaults.parameters)) is not None:
            table[_UPPER, position] = np.inf
    for name, entry in measurement.settings.items():
        parameter = defaults.parameters[name]
        span = slice(parameter.components.start, parameter.components.stop)
        if not parameter.is_modifier:
            table[_UPPER, span] = np.inf
        if "constraint" in entry:
            _change_constraint(TYPES[parameter.types[0]], entry["constraint"], table[:, span])
        _apply(entry, table[:, span], fixed[span])
    for name in measurement.formulas:
        position = defaults.parameters[name].components.start
        table[_LOWER, position], table[_UPPER, position], fixed[position] = -np.inf, np.inf, True
        table[[_SIGMA, _AUXDATA], position] = 0  # An α that a formula gives has no constraint.
    init, lower, upper, sigma, tau, auxdata = read_only(table)
    parameters = Parameters(
        by_name=dict(defaults.parameters),
        labels=defaults.labels,
        init=init,
        lower=lower,
        upper=upper,
        fixed=read_only(fixed),
        sigma=sigma,
        tau=tau,
        auxdata=auxdata,
        formulas=measurement.formulas,
        fitted_layout=fitted_layout,
    )
    if not measurement.formulas:
        return parameters
    return replace(parameters, init=read_only(parameters.with_derived(init, undefined=0)))


def _change_constraint(kind: ModifierType, word: str, table: Floats) -> None:
    """Give a constraint another form, and keep its relative width: σ² = 1/τ."""
    wanted, sigma, tau = CONSTRAINTS[word], table[_SIGMA].copy(), table[_TAU].copy()
    if wanted is not kind.constraint:
        table[[_SIGMA, _TAU, _AUXDATA]] = 0
    if (kind.constraint, wanted) == (Constraint.NORMAL, Constraint.POISSON):
        table[_TAU] = table[_AUXDATA] = sigma**-2
    elif (kind.constraint, wanted) == (Constraint.POISSON, Constraint.NORMAL):
        table[_SIGMA], table[_AUXDATA] = tau**-0.5, 1


def _apply(entry: Json, table: Floats, fixed: Mask) -> None:
    for key, row in _ROW_OF_SETTING.items():
        if key in entry:
            table[row] = entry[key]
    # A degenerate bin floats only on request, and only once the settings give it a width.
    if entry.get("fixed") or ("fixed" in entry and ("sigmas" in entry or "factors" in entry)):
        fixed[:] = entry["fixed"]
    if "bounds" in entry:
        table[_LOWER], table[_UPPER] = zip(*entry["bounds"], strict=True)

    for index, (init, lower, upper) in enumerate(table[: _UPPER + 1].T.tolist()):
        if not lower <= init <= upper:
            if fixed[index]:  # The value stands, and bounds mean nothing to a constant.
                table[_LOWER, index], table[_UPPER, index] = min(lower, init), max(upper, init)
            else:
                table[_INIT, index] = start_inside(init, lower, upper)
        if lower == upper:
            fixed[index] = True


def start_inside(default: float, lower: float, upper: float) -> float:
    """Return a start just inside the bound that is nearer to the excluded default.

    >>> start_inside(1.0, 20.0, 200.0), start_inside(1.0, 2.0, 1e30), start_inside(1.0, 0, 0.5)
    (30.0, 3.0, 0.25)
    """
    nearer = lower if default < lower else upper
    step = min(upper / 2 - lower / 2, max(abs(nearer), 1.0) / 2)
    return lower + step if default < lower else upper - step
