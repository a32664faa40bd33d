"""The yields at ±1σ before any fit: one parameter's templates, and the uncertainties from all.

A pre-fit uncertainty is half the distance between the yields at ±1σ. For most parameters that is
read from the templates in one pass. Only the others need the whole model to be evaluated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, Indices, Mask, read_only
from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike._util.warnings import CodedWarning
from histlike.engine.evaluator import spare_evaluator
from histlike.engine.propagation import SampleSums, YieldSpread
from histlike.infer.measure.shape_templates import in_fine_bins, in_own_bins
from histlike.infer.problem import Problem
from histlike.infer.verb import as_model
from histlike.minimize.bounds import Bounds
from histlike.model.model import Model
from histlike.workspace.document import Workspace
from histlike.workspace.parameters import Parameters
from histlike.workspace.presentation import Presentation
from histlike.workspace.reshaping import templates_at_one
from histlike.workspace.structure import Channel, Sample


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Template:
    channel: str
    sample: str
    nominal: Floats
    up: Floats
    down: Floats
    mc_uncertainty: Floats  # of the nominal yields, from the sample's per-bin modifiers
    observable: str | None = None
    edges: Floats | None = None  # in the observable. An unbinned sample gets bins of its own.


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
    chosen = parameters.mask([parameter])
    shifts = [side * chosen * parameters.widths(parameters.auxdata, side) for side in (0, 1, -1)]
    if not shifts[1].any():
        raise HistlikeError(f"{parameter!r} is a free factor, so it has no ±1σ variations.")
    found = tuple(_changed(model, model.nominal + np.array(shifts)))
    idle = (
        ()
        if found
        else (CodedWarning(f"{parameter!r} changes no yield.", "no-effect", [parameter]),)
    )
    warnings = (*model.measurement.warnings, *idle)
    return TemplatesResult(
        parameter=parameter, templates=found, presentation=model.presentation, warnings=warnings
    )


def _changed(model: Model, thetas: Floats) -> Iterator[Template]:
    """Yield the samples that differ between the nominal, the up and the down row of parameters."""
    yields = list(map(model.expected_yields, thetas))
    for channel in model.channels:
        name, edges = channel.name, channel.observable.edges if channel.observable else None
        of = {s: np.array([each[name][s] for each in yields]) for s in yields[0][name]}
        if channel.events:
            fine, of = in_fine_bins(model.likelihood, name, thetas)
        for sample in (each for each in channel.samples if _differ(*of[each.name])):
            rows = of[sample.name]
            if channel.events:
                edges, rows = in_own_bins(model.likelihood, name, sample.name, thetas, fine, rows)
            nominal, up, down = map(read_only, rows)
            errors = read_only(0 * nominal) if channel.events else mc_uncertainty(sample, nominal)
            yield Template(
                channel=name,
                sample=sample.name,
                nominal=nominal,
                up=up,
                down=down,
                mc_uncertainty=errors,
                observable=channel.observable.name if channel.observable else None,
                edges=edges,
            )


def _differ(nominal: Floats, up: Floats, down: Floats) -> bool:
    """Tell whether a variation is more than rounding, in ROOT's single precision or of a sum."""
    noise = 2 * np.finfo(np.float32).eps * np.abs(nominal) + 1e-12 * np.abs(nominal).max(initial=1)
    return bool(np.any(np.abs([up - nominal, down - nominal]) > noise))


def mc_uncertainty(sample: Sample, events: Floats) -> Floats:
    """Return the uncertainty of `events`, which are the sample's yields times its free factors."""
    variances = np.zeros(len(events))
    for factor in sample.factors:
        variances += 0 if factor.uncertainties is None else factor.uncertainties**2
    np.add.at(variances, sample.additive.bins, sample.additive.sizes**2)
    counted = sample.counted
    np.add.at(
        variances, counted.bins, sample.nominal[counted.bins] ** 2 / np.maximum(counted.sizes, 1)
    )
    scale = np.divide(events, sample.nominal, out=np.ones(len(events)), where=sample.nominal != 0)
    return read_only(np.abs(scale) * np.sqrt(variances))


class Shifts(NamedTuple):
    """Some yields, and their half distances as a row of bins for each parameter."""

    events: Floats
    positions: Indices  # in θ. A per-bin parameter has that of its component in the first bin.
    halves: Floats
    is_per_bin: Mask

    def spread(self) -> YieldSpread:
        shared, squares = self.halves[~self.is_per_bin], self.halves**2
        of_sum = float(np.sum(shared.sum(axis=1) ** 2) + squares[self.is_per_bin].sum())
        return YieldSpread(squares.sum(axis=0), of_sum)

    def sum_variances(self, parameters: Parameters) -> Floats:
        """Return what each component of θ adds to the variance of the sum over the bins."""
        variances, shared = np.zeros(len(parameters.labels)), ~self.is_per_bin
        variances[self.positions[shared]] = self.halves[shared].sum(axis=1) ** 2
        for first, row in zip(self.positions[~shared], self.halves[~shared], strict=True):
            if parameters.labels[first] in parameters.by_name:  # a scalar that acts on one bin
                variances[first] = row @ row
            else:
                variances[first : first + len(row)] = row**2
        return variances


def prefit_shifts(
    model: Model, problem: Problem, sums: Sequence[SampleSums]
) -> Iterator[list[Shifts]]:
    """Yield for each channel the shifts of each of its sums, by what the problem leaves free."""
    bounds = problem.bounds
    widths = model.parameters.widths(problem.data.auxdata) * bounds.free
    values = bounds.clip(model.nominal)
    unusual = _unusual(model, values, widths)
    evaluated = _evaluated(model, bounds, values, widths * unusual)
    usual_widths = np.where(unusual, 0, widths)
    nominal, multipliers = model.expected_yields(values), _multipliers(model, values)
    one_bin_slopes = model.likelihood.one_bin_slopes(values)
    position = {name: p.components.start for name, p in model.parameters.by_name.items()}
    for channel, (members, n_bins) in zip(model.channels, sums, strict=True):
        of_samples, events_of = [], nominal[channel.name]
        for sample in channel.samples:
            events = events_of[sample.name]
            names, halves = _of_templates(channel, sample, events, next(multipliers))
            at = np.array([position[name] for name in names], dtype=np.intp)
            usual, (others, other_halves) = usual_widths[at] > 0, next(evaluated)
            shared = np.concatenate([at[usual], others])
            rows = [*_of_factors(model, channel, sample, events, values, usual_widths)]
            for j, (b, slope) in one_bin_slopes[channel.name, sample.name].items():
                rows.append((j, slope * usual_widths[j] * (np.arange(len(events)) == b), True))
            shifts = Shifts(
                events,
                np.concatenate([shared, [row[0] for row in rows]]).astype(np.intp),
                np.vstack([halves[usual], other_halves, *(row[1] for row in rows)]),
                np.array([False] * len(shared) + [row[2] for row in rows], dtype=bool),
            )
            of_samples.append(shifts)
        yield [_added(list(compress(of_samples, row)), n_bins) for row in members.tolist()]


def _added(of_samples: Sequence[Shifts], n_bins: int) -> Shifts:
    """Return the yields and the half distances of the samples' sum."""
    if not of_samples:
        none = np.empty(0, np.intp)
        return Shifts(np.zeros(n_bins), none, np.empty((0, n_bins)), none.astype(bool))
    if len(of_samples) == 1:
        return of_samples[0]
    events, *rows = zip(*of_samples, strict=True)
    positions, halves, is_per_bin = map(np.concatenate, rows)
    order = np.argsort(positions, kind="stable")
    first = np.flatnonzero(np.diff(positions[order], prepend=-1))
    total, distinct = np.add.reduceat(halves[order], first), order[first]
    return Shifts(np.sum(events, axis=0), positions[distinct], total, is_per_bin[distinct])


def _unusual(model: Model, values: Floats, widths: Floats) -> Mask:
    """Return the parameters whose ±1σ is neither a pair of templates nor a relative change."""
    unusual: Mask = np.where(
        model.likelihood.systematics, (values != 0) | (widths != 1), values == 0
    )
    unusual[model.likelihood.formula_inputs] = True
    unusual |= model.likelihood.in_shapes
    terms = (name for c in model.channels for s in c.samples for name in s.terms.names)
    unusual |= model.parameters.mask(terms)
    shifted = values[model.likelihood.systematics].any()
    for sample in (s for c in model.channels if c.clip_samples for s in c.samples):
        if shifted or sample.nominal.min() < 0:  # The sample may be clipped to begin with.
            unusual |= model.parameters.mask(sample.histosys.names)
    samples = [sample for channel in model.channels for sample in channel.samples]
    for sample in (s for s in samples if s.is_reshaped and shifted):
        if values[moved := model.parameters.mask(sample.histosys.names)].any():
            unusual |= moved
    unusual &= ~model.parameters.mask({name for s in samples for name in s.additive.names})
    return unusual & (widths > 0)


def _evaluated(
    model: Model, bounds: Bounds, values: Floats, widths: Floats
) -> Iterator[tuple[Indices, Floats]]:
    """Yield for each sample those parameters with a width that change it, and their half distances.

    These come from the model itself.
    """
    likelihood, indices = model.likelihood, np.flatnonzero(widths)
    evaluator = spare_evaluator(likelihood.compiled)
    halves = np.empty((len(indices), len(likelihood.compiled.has_yield)))
    for row, j in zip(halves, indices.tolist(), strict=True):
        points = values + np.outer((1, -1), widths * (np.arange(len(values)) == j))
        if j in likelihood.formula_inputs or likelihood.in_shapes[j]:
            points = bounds.clip(points)  # A formula or a shape may be undefined beyond the bounds.
        up, down = (evaluator.cells(point)[0] for point in points)
        row[:] = (up - down) / 2
    first = 0
    for n_bins in (channel.n_bins for channel in model.channels for _ in channel.samples):
        own = halves[:, first : (first := first + n_bins)]
        acts = own.any(axis=1)
        yield indices[acts], own[acts]


def _multipliers(model: Model, values: Floats) -> Iterator[Floats]:
    """Yield for each sample, by bin, the product of all its factors and normsys."""
    evaluator = spare_evaluator(model.likelihood.compiled)
    by_sample = model.likelihood.by_sample(evaluator.cells(values)[1])
    return (each for samples in by_sample.values() for each in samples.values())


def _of_templates(
    channel: Channel, sample: Sample, events: Floats, multiplier: Floats
) -> tuple[list[str], Floats]:
    """Return each α and its half distance at ±1, where every interpolation meets the templates."""
    normsys, histosys = sample.normsys, sample.histosys
    rows = {name: row for row, name in enumerate(dict.fromkeys(histosys.names + normsys.names))}
    factors = np.ones((2, len(rows), 1))
    factors[:, [rows[name] for name in normsys.names], 0] = normsys.hi, normsys.lo
    halves = (factors[0] - factors[1]) * (events / 2)
    if histosys.names:
        start, *templates = templates_at_one(sample)
        if sample.is_reshaped:  # The engine's multiplier is 0 in a bin that is on its floor.
            multiplier = np.divide(events, start, out=np.zeros_like(events), where=start > 0)
        shifts = multiplier * (np.array(templates) - start)
        if channel.clip_samples:
            shifts = np.where((events + shifts) * multiplier < 0, -events, shifts)
        shifts *= factors[:, : len(histosys.names)]
        halves[: len(histosys.names)] += (shifts[0] - shifts[1]) / 2
    return list(rows), halves


def _of_factors(
    model: Model, channel: Channel, sample: Sample, events: Floats, values: Floats, widths: Floats
) -> Iterator[tuple[int, Floats, bool]]:
    """Yield a row of `Shifts` for each factor. The yields are linear in those."""
    for factor in sample.factors:
        parameter = model.parameters.by_name[factor.name]
        first = parameter.first_in_channel.get(channel.name, parameter.components.start)
        at = slice(first, first + (channel.n_bins if parameter.first_in_channel else 1))
        if widths[at].any():
            half = events * widths[at] / np.where(widths[at] > 0, values[at], 1)
            yield first, half, bool(parameter.first_in_channel)
