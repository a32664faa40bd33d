"""Expected yields and their uncertainties, before and after a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.blas import serial_blas
from histlike._util.result import Result, named
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Evaluator, exact_zeros
from histlike.engine.propagation import YieldSpread, yield_spreads
from histlike.infer.measure.fit import best_fit
from histlike.infer.measure.prefit import prefit_spreads
from histlike.infer.problem import Options, Problem
from histlike.minimize.bounds import Bounds
from histlike.model.model import Model
from histlike.workspace.presentation import Presentation
from histlike.workspace.structure import Channel

DEFINITION = (
    "Pre-fit uncertainties are half the distance between the yields at ±1σ of each constraint, "
    "in quadrature. Post-fit ones are propagated linearly from the fit's full covariance."
)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Yield:
    """Events in each bin of a channel, and in all of them together."""

    values: Floats
    uncertainties: Floats
    sum: float
    sum_uncertainty: float


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Prediction:
    total: Yield
    samples: Mapping[str, Yield]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class DataUncertainties:
    bins: Floats
    sum: float


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ChannelYields:
    name: str
    # NaN in a blinded bin, and None if all are blinded. The Asimov data, if those were fitted.
    observed: Floats | None
    observed_uncertainties: DataUncertainties | None  # None in a Poisson channel
    fitted: bool  # False if no bin is fitted, so that the post-fit yields are an extrapolation
    prefit: Prediction
    postfit: Prediction


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class YieldsResult(Result):
    channels: tuple[ChannelYields, ...]
    signals: tuple[str, ...]  # the samples that a POI scales
    background_only: bool
    asimov: bool
    presentation: Presentation  # for the plot

    def __getitem__(self, channel: str) -> ChannelYields:
        return named(self.channels, channel)

    def _fields(self) -> dict[str, Any]:
        names = ("channels", "signals", "background_only", "asimov")
        return {"definition": DEFINITION, **self._named(*names)}


def yields(
    model: Model, *, background_only: bool = False, **options: Unpack[Options]
) -> YieldsResult:
    """Return pre-fit and post-fit yields for every channel, whether or not it is fitted.

    With `background_only` the fit holds every POI at 0. The pre-fit yields keep their signal.
    """
    with serial_blas:
        problem = Problem(model, options)
        prefit = _prefit(problem)
        best = best_fit(problem, _without_signal(problem) if background_only else problem.bounds)
        problem.profiled.require_reachable(best.minimum)
        postfit = _postfit(problem.model, best.minimum.values, best.covariance)
    channels = []
    for channel, (name, bins) in zip(model.channels, model.bins.items(), strict=True):
        counts = problem.shown.counts[bins]
        channels.append(
            ChannelYields(
                name=name,
                observed=None if np.isnan(counts).all() else read_only(counts.copy()),
                observed_uncertainties=_uncertainties(channel),
                fitted=not np.isnan(problem.data.counts[bins]).all(),
                prefit=prefit[name],
                postfit=postfit[name],
            )
        )
    samples = (sample for channel in model.channels for sample in channel.samples)
    scaled = model.measurement.signal_factors
    signals = (s.name for s in samples if any(factor.name in scaled for factor in s.factors))
    return YieldsResult(
        channels=tuple(channels),
        signals=tuple(dict.fromkeys(signals)),
        background_only=background_only,
        asimov=problem.asimov,
        presentation=model.presentation,
        warnings=problem.warnings,
    )


def _without_signal(problem: Problem) -> Bounds:
    for poi in set(problem.model.pois) & problem.model.parameters.formulas.keys():
        problem.prepare_poi(poi)
    parameters = problem.model.parameters
    pois = parameters.mask(problem.model.pois)
    # A ratio of couplings is 0/0 there, so it is approached.
    defined = np.isfinite(parameters.with_derived(np.where(pois, 0, problem.start))).all()
    return problem.bounds.fix_all(pois, np.array(0.0 if defined else 2.0**-110))


def _uncertainties(channel: Channel) -> DataUncertainties | None:
    if (sigmas := channel.uncertainties) is None:
        return None
    variance = np.sum(sigmas**2 if channel.covariance is None else channel.covariance)
    return DataUncertainties(bins=sigmas, sum=float(variance) ** 0.5)


def _postfit(model: Model, values: Floats, covariance: Covariance) -> dict[str, Prediction]:
    shapes = [(len(channel.samples), channel.n_bins) for channel in model.channels]
    spreads = yield_spreads(Evaluator(model.likelihood.compiled), values, covariance, shapes)
    predictions = {}
    for (name, samples), (*of_samples, total) in zip(
        model.expected_yields(values).items(), spreads, strict=True
    ):
        predictions[name] = Prediction(
            total=_yield(np.sum(list(samples.values()), axis=0), total),
            samples=dict(zip(samples, map(_yield, samples.values(), of_samples), strict=True)),
        )
    return predictions


def _prefit(problem: Problem) -> dict[str, Prediction]:
    model, bounds = problem.model, problem.bounds
    spreads = prefit_spreads(
        model, bounds, model.parameters.widths(problem.data.auxdata) * bounds.free
    )
    return {
        name: Prediction(total=_yield(*total), samples={s: _yield(*x) for s, x in samples.items()})
        for name, (total, samples) in zip(model.bins, spreads, strict=True)
    }


def _yield(events: Floats, spread: YieldSpread) -> Yield:
    uncertainties = exact_zeros(np.sqrt(np.append(*spread)))
    return Yield(
        values=read_only(events),
        uncertainties=read_only(uncertainties[:-1]),
        sum=float(events.sum()),
        sum_uncertainty=float(uncertainties[-1]),
    )
