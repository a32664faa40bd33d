"""Where each parameter acts, and what a shift of it by ±1σ does to the yields there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Evaluator
from histlike.infer.measure.fit import FitResult
from histlike.infer.problem import Problem
from histlike.model.binning import rebinned
from histlike.workspace.formula import inputs_of
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel, Sample

_ROUNDING = 1e-10  # of a yield: a smaller change is none


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Effect:
    """What a parameter does to one sample of one channel."""

    channel: str
    sample: str
    through: tuple[str, ...]  # the types of the modifiers, or "shape" or "formula"
    bin: int | None  # None if it acts on every bin
    # The changes of the yields: from the pre-fit ones at θ₀ ± σ₀, or for a free factor from the
    # post-fit ones at θ ± σ. None for a formula, a choice, a per-bin or an unmeasured parameter.
    up: Floats | None = None
    down: Floats | None = None


def effects(
    problem: Problem, best: FitResult, edges: Mapping[str, Floats]
) -> dict[str, tuple[Effect, ...]]:
    """Return the effects by the parameter's label. `edges` are bins for the unbinned channels."""
    model, parameters, bounds = problem.model, problem.model.parameters, problem.bounds
    likelihood = rebinned(model.likelihood, edges) if edges else model.likelihood
    evaluator = Evaluator(likelihood.compiled)

    def cells(values: Floats) -> Floats:
        return evaluator.cells(values)[0].copy()

    points = {True: bounds.clip(model.nominal), False: np.nan_to_num(best.values)}
    central = {constrained: cells(values) for constrained, values in points.items()}
    positions = likelihood.by_sample(np.arange(len(central[True]), dtype=float))
    at = {(c, s): own.astype(np.intp) for c, of in positions.items() for s, own in of.items()}
    constrained = parameters.constrained
    steps = [
        side
        * np.where(constrained, parameters.widths(parameters.auxdata, side), best.uncertainties)
        for side in (1, -1)
    ]
    shifted = ~parameters.per_bin & ~parameters.derived & np.isfinite(steps[0]) & (steps[0] > 0)
    shifted[[envelope.position for envelope in likelihood.envelopes]] = False
    # A formula or a shape may be undefined beyond the bounds.
    bounded = ~constrained | likelihood.in_shapes
    bounded[likelihood.formula_inputs] = True

    def changes(j: int, step: float) -> Floats:
        values, before = points[bool(constrained[j])].copy(), central[bool(constrained[j])]
        values[j] += step
        if bounded[j] and parameters.lower[j] <= values[j] - step <= parameters.upper[j]:
            values[j] = np.clip(values[j], parameters.lower[j], parameters.upper[j])
        change = cells(values) - before
        return np.where(np.abs(change) > _ROUNDING * np.abs(before), change, 0)

    found = _places(model.channels, parameters)
    for j in filter(shifted.__getitem__, found):
        up, down = (changes(j, step[j]) for step in steps)
        own = (at[each.channel, each.sample] for each in found[j])
        found[j] = [replace(e, up=up[i], down=down[i]) for e, i in zip(found[j], own, strict=True)]
    return {parameters.labels[j]: tuple(each) for j, each in found.items()}


def _places(channels: tuple[Channel, ...], parameters: Parameters) -> dict[int, list[Effect]]:
    found: dict[int, list[Effect]] = defaultdict(list)
    for channel in channels:
        for sample in channel.samples:
            through: dict[tuple[int, int | None], dict[str, None]] = defaultdict(dict)
            for j, b, kind in _uses(channel, sample, parameters):
                through[j, b][kind] = None
            for (j, b), kinds in through.items():
                found[j].append(
                    Effect(channel=channel.name, sample=sample.name, through=tuple(kinds), bin=b)
                )
    return found


def _uses(
    channel: Channel, sample: Sample, parameters: Parameters
) -> Iterator[tuple[int, int | None, str]]:
    """Yield the position of each parameter that a sample depends on, its one bin, and how."""
    named = [(name, "normsys") for name in sample.normsys.names]
    named += [(name, "histosys") for name in sample.histosys.names]
    named += [(name, "term") for name in sample.terms.names]
    named += [(name, "shape") for name in (sample.shape.names if sample.shape else ())]
    named += [(sample.choice, "shape")] if sample.choice else []
    for factor in sample.factors:
        if firsts := parameters.by_name[factor.name].first_in_channel:
            yield from ((firsts[channel.name] + b, b, factor.type) for b in range(channel.n_bins))
        else:
            named.append((factor.name, factor.type))
    for own in (sample.additive, sample.counted):
        for name, b in zip(own.names, own.bins.tolist(), strict=True):
            yield parameters.index(name), b, "staterror"
    if formulas := [name for name, _ in named if name in parameters.formulas]:
        inputs = set(inputs_of(parameters.formulas, formulas)).difference(formulas)
        named += [(name, "formula") for name in sorted(inputs)]
    for name, kind in named:
        yield from ((j, None, kind) for j in parameters.components(name))
