"""Expected yields and their uncertainties, before and after a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.result import ByName
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Evaluator, exact_zeros
from histlike.engine.propagation import YieldSpread, channel_spreads, yield_spreads
from histlike.infer.measure.fit import BestFit, best_fit
from histlike.infer.measure.prefit import prefit_spreads
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.model.binning import histogram, rebinned, resolving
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
class Spectrum:
    """A channel that has shapes, along its observable."""

    observable: str
    edges: Floats  # those of the channel's bins, or even ones if it is unbinned
    # The sum of the weights in each bin, and its variance: NaN if blinded, and None if all are.
    observed: Floats | None
    observed_variances: Floats | None
    prefit: Prediction
    postfit: Prediction
    # The density in events per unit of x, of the samples with a shape, without per-bin modifiers.
    x: Floats
    prefit_curves: Prediction
    postfit_curves: Prediction


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ChannelYields:
    name: str
    # NaN in a blinded bin, and None if all are blinded. The Asimov data, if those were fitted.
    observed: Floats | None
    observed_uncertainties: DataUncertainties | None  # None in a Poisson channel
    fitted: bool  # False if no bin is fitted, so that the post-fit yields are an extrapolation
    prefit: Prediction
    postfit: Prediction
    spectrum: Spectrum | None = None  # None unless a sample has a shape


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
    problem: Problem,
    *,
    background_only: bool = False,
    n_bins: int | None = None,
    **_: Unpack[FitKeywords],
) -> YieldsResult:
    """Return pre-fit and post-fit yields for every channel, whether or not it is fitted.

    - `background_only`: if True, the fit holds every POI at 0. Pre-fit yields keep their signal.
    - `n_bins`: the number of bins in the `spectrum` of an unbinned channel; by default 10 to 120.
    """
    model, before = problem.model, problem
    prefit = _prefit(model, before)
    if background_only:
        problem = _without_signal(problem)
    best = best_fit(problem, problem.bounds)
    problem.profiled.require_reachable(best.minimum)
    postfit = _postfit(problem.model, best)
    channels = []
    for channel, (name, own) in zip(model.channels, model.bins.items(), strict=True):
        counts = problem.shown.counts[own]
        channels.append(
            ChannelYields(
                name=name,
                observed=None if np.isnan(counts).all() else read_only(counts.copy()),
                observed_uncertainties=_uncertainties(channel),
                fitted=not np.isnan(problem.data.counts[own]).all(),
                prefit=prefit[name],
                postfit=postfit[name],
            )
        )
        if any(sample.shape for sample in channel.samples):
            spectrum = _spectrum(before, best, channel, channels[-1], n_bins)
            channels[-1] = replace(channels[-1], spectrum=spectrum)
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


def _spectrum(
    problem: Problem, best: BestFit, channel: Channel, own: ChannelYields, n_bins: int | None
) -> Spectrum | None:
    if (observable := channel.observable) is None:
        return None
    likelihood, edges, name = problem.model.likelihood, observable.edges, channel.name
    prefit, postfit = own.prefit, own.postfit
    observed = variances = problem.shown.counts[likelihood.bins[name]].copy()
    if channel.uncertainties is not None:
        variances = np.where(np.isnan(observed), np.nan, channel.uncertainties**2)
    if channel.events is not None:
        usual = _usual_bins(observable.high - observable.low, postfit.total.sum)
        edges = np.linspace(observable.low, observable.high, 1 + (n_bins or usual))
        prefit, postfit = _in_bins(problem, best, name, edges)
        observed, variances = histogram(likelihood, problem.shown, name, edges)
        if problem.asimov:  # A histogram of quadrature nodes is uneven.
            ratio = variances.sum() / (observed.sum() or 1)
            observed, variances = prefit.total.values, ratio * prefit.total.values
    fine = resolving(likelihood, channel, np.array([problem.start, best.minimum.values]))
    curves = [_per_unit(each, np.diff(fine)) for each in _in_bins(problem, best, name, fine)]
    is_hidden = np.isnan(observed).all()
    return Spectrum(
        observable=observable.name,
        edges=read_only(edges),
        observed=None if is_hidden else read_only(observed),
        observed_variances=None if is_hidden else read_only(variances),
        prefit=prefit,
        postfit=postfit,
        x=read_only((fine[1:] + fine[:-1]) / 2),
        prefit_curves=curves[0],
        postfit_curves=curves[1],
    )


def _usual_bins(span: float, events: float) -> int:
    """Return a number of bins that suits so many events, and whose width has few digits."""
    near = float(np.clip(3 * np.cbrt(events), 10, 100))
    counts = range(max(round(0.7 * near), 10), min(round(1.5 * near), 120))
    return min(counts, key=lambda n: (len(f"{span / n:.6e}"[:8].rstrip("0")), abs(n - near)))


def _in_bins(
    problem: Problem, best: BestFit, name: str, edges: Floats
) -> tuple[Prediction, Prediction]:
    """Return the pre-fit and the post-fit prediction of a channel's shapes between other edges."""
    model = replace(problem.model, likelihood=rebinned(problem.model.likelihood, {name: edges}))
    return _prefit(model, problem)[name], _postfit(model, best, name)[name]


def _per_unit(prediction: Prediction, widths: Floats) -> Prediction:
    def divided(each: Yield) -> Yield:
        values, sigmas = read_only(each.values / widths), read_only(each.uncertainties / widths)
        return replace(each, values=values, uncertainties=sigmas)

    samples = {name: divided(each) for name, each in prediction.samples.items()}
    return Prediction(total=divided(prediction.total), samples=samples)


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


def _postfit(model: Model, best: BestFit, only: str | None = None) -> dict[str, Prediction]:
    """Return the predictions. `only` names a channel whose bins are not those of the fit."""
    values, evaluator = best.minimum.values, Evaluator(model.likelihood.compiled)
    shapes = [(len(channel.samples), channel.n_bins) for channel in model.channels]

    def uncertainties(covariance: Covariance) -> Floats:
        if only is None:
            spreads = list(yield_spreads(evaluator, values, covariance, shapes))
        else:
            number = list(model.bins).index(only)
            spreads = [channel_spreads(evaluator, values, covariance, shapes, number)]
        return np.concatenate([_sigmas(spread) for of_channel in spreads for spread in of_channel])

    # Each sample, and then the total, has an uncertainty for each bin and one for their sum.
    wanted = {n: each for n, each in model.expected_yields(values).items() if only in (None, n)}
    sizes = ([len(x) + 1 for x in of_channel.values()] for of_channel in wanted.values())
    ends = np.cumsum([size for of_samples in sizes for size in (*of_samples, of_samples[0])])
    rows, predictions = iter(np.split(best.propagated(uncertainties), ends)), {}
    for name, events in wanted.items():
        samples = {sample: _yield(each, next(rows)) for sample, each in events.items()}
        total = _yield(np.sum(list(events.values()), axis=0), next(rows))
        predictions[name] = Prediction(total=total, samples=samples)
    return predictions


def _prefit(model: Model, problem: Problem) -> dict[str, Prediction]:
    bounds, predictions = problem.bounds, {}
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
