"""Expected yields and their uncertainties, before and after a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.result import ByName
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Evaluator, exact_zeros
from histlike.engine.propagation import YieldSpread, yield_spreads
from histlike.infer.measure.fit import BestFit, best_fit
from histlike.infer.measure.prefit import prefit_spreads
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.model.model import Model
from histlike.workspace.structure import Channel

DEFINITION = (
    "Pre-fit uncertainties are half the distance between the yields at ±1σ of each constraint, "
    "in quadrature. Post-fit ones are propagated linearly from the fit's full covariance."
)
_NEARLY_ZERO = 2.0**-110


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
class YieldsResult(FittedResult, ByName[ChannelYields]):
    """The yields of every channel. `result[name]` gives one channel."""

    channels: tuple[ChannelYields, ...]
    signals: tuple[str, ...]  # the samples that a POI scales
    validation_regions: tuple[str, ...]  # for the plot
    background_only: bool
    asimov: bool

    definition = DEFINITION

    def _entries(self) -> Sequence[ChannelYields]:
        return self.channels


@verb
def yields(
    problem: Problem, *, background_only: bool = False, **_: Unpack[FitKeywords]
) -> YieldsResult:
    """Return pre-fit and post-fit yields for every channel, whether or not it is fitted.

    - `background_only`: if True, the fit holds every POI at 0. Pre-fit yields keep their signal.
    """
    model, prefit = problem.model, _prefit(problem)
    if background_only:
        problem = _without_signal(problem)
    best = best_fit(problem, problem.bounds)
    problem.profiled.require_reachable(best.minimum)
    postfit = _postfit(problem.model, best)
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
        validation_regions=tuple(c.name for c in model.channels if c.validation),
        background_only=background_only,
        asimov=problem.asimov,
    )


def _without_signal(problem: Problem) -> Problem:
    for poi in filter(problem.model.parameters.formulas.__contains__, problem.model.pois):
        problem, _ = problem.with_poi(poi)
    parameters = problem.model.parameters
    pois = parameters.mask(problem.model.pois)
    # A ratio of couplings is 0/0 there, so it is approached.
    defined = np.isfinite(parameters.with_derived(np.where(pois, 0, problem.start))).all()
    bounds = problem.bounds.fix_all(pois, np.array(0.0 if defined else _NEARLY_ZERO))
    return problem.replace(bounds=bounds)


def _uncertainties(channel: Channel) -> DataUncertainties | None:
    if (sigmas := channel.uncertainties) is None:
        return None
    variance = np.sum(sigmas**2 if channel.covariance is None else channel.covariance)
    return DataUncertainties(bins=sigmas, sum=float(variance) ** 0.5)


def _postfit(model: Model, best: BestFit) -> dict[str, Prediction]:
    values, evaluator = best.minimum.values, Evaluator(model.likelihood.compiled)
    shapes = [(len(channel.samples), channel.n_bins) for channel in model.channels]

    def uncertainties(covariance: Covariance) -> Floats:
        spreads = yield_spreads(evaluator, values, covariance, shapes)
        return np.concatenate([_sigmas(spread) for of_channel in spreads for spread in of_channel])

    # Each sample, and then the total, has an uncertainty for each bin and one for their sum.
    ends = np.cumsum([n_bins + 1 for n_samples, n_bins in shapes for _ in range(n_samples + 1)])
    rows, predictions = iter(np.split(best.propagated(uncertainties), ends)), {}
    for name, events in model.expected_yields(values).items():
        samples = {sample: _yield(each, next(rows)) for sample, each in events.items()}
        total = _yield(np.sum(list(events.values()), axis=0), next(rows))
        predictions[name] = Prediction(total=total, samples=samples)
    return predictions


def _prefit(problem: Problem) -> dict[str, Prediction]:
    model, bounds, predictions = problem.model, problem.bounds, {}
    widths = model.parameters.widths(problem.data.auxdata) * bounds.free
    for name, (total, spreads) in zip(
        model.bins, prefit_spreads(model, bounds, widths), strict=True
    ):
        samples = {s: _yield(events, _sigmas(spread)) for s, (events, spread) in spreads.items()}
        predictions[name] = Prediction(total=_yield(total[0], _sigmas(total[1])), samples=samples)
    return predictions


def _sigmas(spread: YieldSpread) -> Floats:
    return exact_zeros(np.sqrt(np.append(*spread)))


def _yield(events: Floats, sigmas: Floats) -> Yield:
    return Yield(
        values=read_only(events),
        uncertainties=read_only(sigmas[:-1]),
        sum=float(events.sum()),
        sum_uncertainty=float(sigmas[-1]),
    )
