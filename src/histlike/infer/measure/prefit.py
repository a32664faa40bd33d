"""The yields at ±1σ before any fit: one parameter's templates, and the uncertainties from all.

A pre-fit uncertainty is half the distance between the yields at ±1σ. For most parameters that is
read from the templates in one pass. Only the others need the whole model to be evaluated.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike._util.warnings import CodedWarning
from histlike.engine.evaluator import Evaluator
from histlike.engine.propagation import YieldSpread
from histlike.infer.verb import as_model
from histlike.minimize.bounds import Bounds
from histlike.model.model import Model
from histlike.workspace.document import Workspace
from histlike.workspace.presentation import Presentation
from histlike.workspace.structure import Channel, Sample


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Template:
    channel: str
    sample: str
    nominal: Floats
    up: Floats
    down: Floats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TemplatesResult(Result):
    """Pre-fit yields with one parameter at θ₀ and at θ₀ ± σ₀, for the samples that it changes."""

    parameter: str
    templates: tuple[Template, ...]
    presentation: Presentation  # for the plot

    def _fields(self) -> dict[str, Any]:
        return self._named("parameter", "templates")


@checked
def templates(model: Model | Workspace, parameter: str) -> TemplatesResult:
    """Return the variations of a constrained parameter, its normsys and histosys together."""
    model = as_model(model)
    parameters = model.parameters
    shift, components = np.zeros(len(model.labels)), parameters.components(parameter)
    shift[components] = parameters.widths(parameters.auxdata)[components]
    if not shift.any():
        raise HistlikeError(f"{parameter!r} is a free factor, so it has no ±1σ variations.")
    nominal, up, down = (model.expected_yields(model.nominal + side * shift) for side in (0, 1, -1))
    found = tuple(
        Template(
            channel=channel,
            sample=sample,
            nominal=read_only(events),
            up=read_only(up[channel][sample]),
            down=read_only(down[channel][sample]),
        )
        for channel, samples in nominal.items()
        for sample, events in samples.items()
        if np.any(up[channel][sample] != events) or np.any(down[channel][sample] != events)
    )
    idle = (
        ()
        if found
        else (CodedWarning(f"{parameter!r} changes no yield.", "no-effect", [parameter]),)
    )
    warnings = (*model.measurement.warnings, *idle)
    return TemplatesResult(
        parameter=parameter, templates=found, presentation=model.presentation, warnings=warnings
    )


class Spread(NamedTuple):
    events: Floats  # by bin
    variances: YieldSpread


class _Shifts(NamedTuple):
    """The half distances of one sample, by the position of each parameter."""

    shared: dict[int, Floats]
    per_bin: dict[int, Floats]  # by the position of the component in the first bin


def prefit_spreads(
    model: Model, bounds: Bounds, widths: Floats
) -> Iterator[tuple[Spread, dict[str, Spread]]]:
    """Yield the total and the samples of each channel. `widths` is σ₀, or 0 for what is held."""
    values = bounds.clip(model.nominal)
    unusual = _unusual(model, values, widths)
    evaluated = {
        j: _evaluated(model, bounds, values, j, widths[j]) for j in np.flatnonzero(unusual).tolist()
    }
    usual_widths = np.where(unusual, 0, widths)
    nominal, multipliers = model.expected_yields(values), _multipliers(model, values)
    for channel in model.channels:
        samples, total = {}, _Shifts({}, {})
        for sample in channel.samples:
            events = nominal[channel.name][sample.name]
            shifts = _of_factors(model, channel, sample, events, values, usual_widths)
            for name, half in _of_templates(channel, sample, events, next(multipliers)):
                if usual_widths[j := model.parameters.by_name[name].components.start]:
                    shifts.shared[j] = half
            shifts.shared.update((j, of[channel.name][sample.name]) for j, of in evaluated.items())
            samples[sample.name] = _spread(events, shifts)
            for so_far, more in zip(total, shifts, strict=True):
                so_far.update((j, so_far.get(j, 0) + half) for j, half in more.items())
        yield _spread(np.sum(list(nominal[channel.name].values()), axis=0), total), samples


def _unusual(model: Model, values: Floats, widths: Floats) -> Mask:
    """Return the parameters whose ±1σ is neither a pair of templates nor a relative change."""
    unusual: Mask = np.where(
        model.likelihood.systematics, (values != 0) | (widths != 1), values == 0
    )
    unusual[model.likelihood.formula_inputs] = True
    shifted = values[model.likelihood.systematics].any()
    for sample in (s for c in model.channels if c.clip_samples for s in c.samples):
        if shifted or sample.nominal.min() < 0:  # The sample may be clipped to begin with.
            unusual |= model.parameters.mask(sample.histosys.names)
    return unusual & (widths > 0)


def _evaluated(
    model: Model, bounds: Bounds, values: Floats, index: int, width: float
) -> Mapping[str, Mapping[str, Floats]]:
    """Return one parameter's half distances by channel and sample, from the model itself."""
    step = width * (np.arange(len(values)) == index)
    points = np.array([values + step, values - step])
    if index in model.likelihood.formula_inputs:  # A formula may be undefined beyond the bounds.
        points = bounds.clip(points)
    up, down = map(model.expected_yields, points)
    return {c: {s: (up[c][s] - down[c][s]) / 2 for s in up[c]} for c in up}


def _multipliers(model: Model, values: Floats) -> Iterator[Floats]:
    """Yield for each sample, by bin, the product of all its factors and normsys."""
    by_sample = model.likelihood.by_sample(Evaluator(model.likelihood.compiled).cells(values)[1])
    return (each for samples in by_sample.values() for each in samples.values())


def _of_templates(
    channel: Channel, sample: Sample, events: Floats, multiplier: Floats
) -> Iterator[tuple[str, Floats]]:
    """Yield the half distance of each α at ±1, where every interpolation meets the templates."""
    normsys, histosys = sample.normsys, sample.histosys
    rows = {name: row for row, name in enumerate(dict.fromkeys(histosys.names + normsys.names))}
    sides = []
    for templates, factors in (histosys.hi, normsys.hi), (histosys.lo, normsys.lo):
        varied = np.tile(events, (len(rows), 1))
        varied[: len(templates)] += multiplier * (templates - sample.nominal)
        if channel.clip_samples and histosys.names:
            varied[varied * multiplier < 0] = 0
        varied[[rows[name] for name in normsys.names]] *= factors[:, None]
        sides.append(varied)
    return zip(rows, (sides[0] - sides[1]) / 2, strict=True)


def _of_factors(
    model: Model, channel: Channel, sample: Sample, events: Floats, values: Floats, widths: Floats
) -> _Shifts:
    """Return the half distances of the factors, in each of which the yields are linear."""
    shifts = _Shifts({}, {})
    for factor in sample.factors:
        parameter = model.parameters.by_name[factor.name]
        first = parameter.first_in_channel.get(channel.name, parameter.components.start)
        at = slice(first, first + (channel.n_bins if parameter.first_in_channel else 1))
        if widths[at].any():
            kind = shifts.per_bin if parameter.first_in_channel else shifts.shared
            kind[first] = events * widths[at] / np.where(widths[at] > 0, values[at], 1)
    return shifts


def _spread(events: Floats, shifts: _Shifts) -> Spread:
    shared, per_bin = (np.reshape(list(each.values()), (-1, len(events))) for each in shifts)
    own = np.sum(per_bin**2, axis=0)
    of_sum = float(np.sum(shared.sum(axis=1) ** 2) + own.sum())
    return Spread(events, YieldSpread(np.sum(shared**2, axis=0) + own, of_sum))
