"""The parameter vector: its layout, its defaults, and the effect of a measurement's settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.errors import listing
from histlike._util.values import Json, JsonPath, counted, member, pointer
from histlike._util.warnings import CodedWarning
from histlike.workspace.modifiers import (
    CONSTRAINTS,
    ONE_BIN_TYPES,
    TYPES,
    Constraint,
    ModifierType,
    Sharing,
)
from histlike.workspace.parameters import Parameter, Parameters, labels_of, position_of
from histlike.workspace.structure import Channel
from histlike.workspace.validate.channels import CheckedChannel, Positions
from histlike.workspace.validate.faults import Fault
from histlike.workspace.validate.measurements import CheckedMeasurement, closed
from histlike.workspace.validate.terms import term_parameters

# The rows of a table that has one column per component.
_INIT, _LOWER, _UPPER, _SIGMA, _TAU, _AUXDATA = range(6)
_ROW_OF_SETTING = {"inits": _INIT, "sigmas": _SIGMA, "factors": _TAU, "auxdata": _AUXDATA}


class _ModifierUses(NamedTuple):
    """The modifiers of one type on one sample."""

    channel: CheckedChannel
    sample: int
    modifiers: Positions

    def path(self, name: str) -> JsonPath:
        sample = ("channels", self.channel.index, "samples", self.sample)
        return (*sample, "modifiers", self.modifiers[name])

    def bin(self, name: str) -> tuple[int, Json]:
        """Return the channel's index and the bin of a modifier that acts on one bin."""
        modifier = self.channel.samples[self.sample].source["modifiers"][self.modifiers[name]]
        return self.channel.index, member(modifier.get("data"), "bin")

    def words(self, name: str) -> str:
        return f"channel {self.channel.name!r} ({pointer(self.path(name))})"


def lay_out_parameters(
    channels: Sequence[CheckedChannel], faults: list[Fault], warnings: list[str]
) -> dict[str, Parameter]:
    """Return the parameters in pyhf's order: by type, then by first use in sorted channels."""
    uses_by_type: dict[str, list[_ModifierUses]] = {kind: [] for kind in TYPES}
    for channel in channels:
        for index, sample in channel.samples.items():
            for kind, modifiers in sample.modifiers.items():
                uses_by_type[kind].append(_ModifierUses(channel, index, modifiers))
    uses = {kind: _uses(TYPES[kind], found) for kind, found in uses_by_type.items() if found}
    types = _types_by_name(uses, uses_by_type, faults)
    for kind in ONE_BIN_TYPES:
        faults += _one_bin_faults(TYPES[kind], uses_by_type[kind])
    if of_terms := _of_terms(channels, types, faults):
        types |= dict.fromkeys(of_terms, ("term",))
        uses["term"] = dict.fromkeys(of_terms, ())
        uses = {kind: uses[kind] for kind in TYPES if kind in uses}

    parameters: dict[str, Parameter] = {}
    start = 0
    for kind, by_name in uses.items():
        for name, users in by_name.items():
            if name in parameters:
                continue
            size, first_in_channel = 1, {}
            if users:
                size, offsets = _share(TYPES[kind], name, users, faults, warnings)
                first_in_channel = {channel: start + offset for channel, offset in offsets.items()}
            parameters[name] = Parameter(
                name=name,
                types=types[name],
                components=range(start, start + size),
                first_in_channel=first_in_channel,
                is_formula=of_terms.get(name, False),
            )
            start += size
    return parameters


def _of_terms(
    channels: Sequence[CheckedChannel], types: Mapping[str, tuple[str, ...]], faults: list[Fault]
) -> dict[str, bool]:
    samples: dict[JsonPath, Json] = {
        ("channels", channel.index, "samples", index): sample.source
        for channel in channels
        for index, sample in channel.samples.items()
        if member(sample.source, "terms")
    }
    if not samples:
        return {}
    scalars = {name for name, (kind, *_) in types.items() if TYPES[kind].sharing is Sharing.SCALAR}
    return term_parameters(samples, scalars, types.keys() - scalars, faults)


def _uses(
    kind: ModifierType, uses_by_type: list[_ModifierUses]
) -> dict[str, Sequence[_ModifierUses]]:
    """Return the modifier names of one type in pyhf's order. Per-bin ones list their samples."""
    if kind.sharing is Sharing.SCALAR:
        return dict.fromkeys(chain.from_iterable([each.modifiers for each in uses_by_type]), ())
    uses: dict[str, list[_ModifierUses]] = {}
    for use in uses_by_type:
        for name in use.modifiers:
            uses.setdefault(name, []).append(use)
    return {name: uses[name] for name in (sorted(uses) if kind.alphabetical else uses)}


def _one_bin_faults(kind: ModifierType, uses: list[_ModifierUses]) -> Iterator[Fault]:
    """Yield a fault for each name that is used in a second bin, or for a second sample's count."""
    first: dict[str, _ModifierUses] = {}
    for use in uses:
        for name in use.modifiers:
            if (earlier := first.setdefault(name, use)) is use:
                continue
            if kind.constraint is Constraint.POISSON:
                problem = "Each counts the events of one sample"
            elif use.bin(name) != earlier.bin(name):
                problem = "That is another bin, and each belongs to one bin of one channel"
            else:
                continue
            message = f"reuses a name from {earlier.words(name)}. {problem}: rename one."
            yield Fault(use.path(name), message)


def _types_by_name(
    uses: dict[str, dict[str, Sequence[_ModifierUses]]],
    uses_by_type: dict[str, list[_ModifierUses]],
    faults: list[Fault],
) -> dict[str, tuple[str, ...]]:
    types: dict[str, tuple[str, ...]] = {}
    clashes = []
    for kind, names in uses.items():
        for name in names:
            if name not in types:
                types[name] = (kind,)
            elif types[name][0] in TYPES[kind].shares_name_with:
                types[name] += (kind,)
            else:
                clashes.append((name, types[name][0], kind))
    if clashes:
        faults += _clash_faults(clashes, uses_by_type)
    return types


def _clash_faults(
    clashes: list[tuple[str, str, str]], uses_by_type: dict[str, list[_ModifierUses]]
) -> Iterator[Fault]:
    first = {
        (kind, name): use
        for kind, found in uses_by_type.items()
        for use in reversed(found)
        for name in use.modifiers
    }
    for name, earlier, later in clashes:
        yield Fault(
            first[later, name].path(name),
            f"has the name of a {earlier} in {first[earlier, name].words(name)}, and the two "
            "types cannot share a parameter. Rename one.",
        )


def _share(
    kind: ModifierType,
    name: str,
    users: Sequence[_ModifierUses],
    faults: list[Fault],
    warnings: list[str],
) -> tuple[int, dict[str, int]]:
    """Return the size of a per-bin parameter, and the offset of each channel within it."""
    by_channel = {user.channel.name: user for user in reversed(users)}
    if kind.sharing is Sharing.IN_CHANNEL:
        size, offsets = 0, {}
        for channel in sorted(by_channel):
            offsets[channel] = size
            size += by_channel[channel].channel.n_bins
        return size, offsets

    first = users[0]
    size = first.channel.n_bins
    if kind.sharing is Sharing.NEVER:
        for user in users[1:]:
            message = (
                f"reuses the name of a {kind.name} in {first.words(name)}. Each {kind.name} has "
                "its own constraint: give each its own name, or use a staterror."
            )
            faults.append(Fault(user.path(name), message))
    else:
        for user in by_channel.values():
            if (n_bins := user.channel.n_bins) > size > 0:
                message = (
                    f"spans {n_bins} bins, but has only {counted(size, 'component')} from its use "
                    f"in {first.words(name)}. Use another name here, or the same binning in both."
                )
                faults.append(Fault(user.path(name), message))
            elif n_bins < size:
                warnings.append(
                    f"The {kind.name} {name!r} has {size} components from channel "
                    f"{first.channel.name!r}, of which channel {user.channel.name!r} shares only "
                    f"the first {n_bins}."
                )
    return size, dict.fromkeys(sorted(by_channel), 0)


def _column(kind: ModifierType) -> tuple[float, ...]:
    normal = kind.constraint is Constraint.NORMAL
    return (kind.init, *kind.bounds, float(normal), 0.0, kind.init if normal else 0.0)


_TYPE_COLUMNS = read_only(np.array([_column(kind) for kind in TYPES.values()]).T)
_TYPE_INDEX = {name: index for index, name in enumerate(TYPES)}


@dataclass(frozen=True, slots=True, eq=False)
class Defaults:
    """The parameters before any measurement's settings are applied."""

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
    for counts in (s.counted for c in channels for s in c.samples if s.counted.names):
        at = [parameters[name].components.start for name in counts.names]
        table[_INIT, at], table[_AUXDATA, at], table[_TAU, at] = counts.sizes, counts.sizes, 1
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
    negative = [
        labels[index] for index in np.flatnonzero(nominal < 0).tolist() if uncertainty[index] > 0
    ]
    if negative:
        outcome = {
            "staterror": "Its width comes from the absolute yield; pyhf drops the uncertainty.",
            "shapesys": "It is fixed there and its uncertainty is dropped, as in pyhf.",
        }
        yield CodedWarning(
            f"A {kind} acts on a negative yield in {listing(negative)}. {outcome[kind]}",
            f"{kind}-on-negative-yield",
            negative,
        )


def resolve(
    defaults: Defaults,
    measurement: CheckedMeasurement,
    fitted_layout: Mapping[str, Parameter] | None,
) -> Parameters:
    """Return the parameters with the settings of a valid measurement applied."""
    table, fixed = defaults.table.copy(), defaults.degenerate.copy()
    asymmetry = np.zeros(len(fixed))
    for poi in measurement.pois:
        if (position := position_of(poi, defaults.parameters)) is not None:
            table[_UPPER, position] = np.inf
    for each in (each for each in defaults.parameters.values() if each.choices):
        table[:, each.components], table[_UPPER, each.components] = 0, each.choices - 1
        fixed[each.components] = each.choices == 1
    for name, entry in measurement.settings.items():
        parameter = defaults.parameters[name]
        span = slice(parameter.components.start, parameter.components.stop)
        if not (parameter.is_modifier or parameter.choices):
            table[_UPPER, span] = np.inf
        if "constraint" in entry:
            _change_constraint(TYPES[parameter.types[0]], entry["constraint"], table[:, span])
        _apply(entry, table[:, span], fixed[span])
        if "sigmas_below" in entry:
            asymmetry[span] = (table[_SIGMA, span] - entry["sigmas_below"]) / 2
            table[_SIGMA, span] -= asymmetry[span]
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
        asymmetry=read_only(asymmetry),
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
        table[_LOWER], table[_UPPER] = zip(*map(closed, entry["bounds"]), strict=True)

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
