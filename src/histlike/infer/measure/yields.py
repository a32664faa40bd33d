"""Expected yields and their uncertainties, before and after a fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.result import ByName
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import exact_zeros, spare_evaluator
from histlike.engine.propagation import YieldSpread, channel_spreads, yield_spreads
from histlike.infer.measure.best_fit import BestFit, best_fit
from histlike.infer.measure.differences import count_significance, gaussian_significance
from histlike.infer.measure.prefit import prefit_shifts
from histlike.infer.measure.sample_sums import Groups, Source, all_sums, sources, summed_samples
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.pseudo_data import shown_histogram
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.model.binning import narrowed, rebinned, resolving
from histlike.model.events import unbinned
from histlike.model.model import Model
from histlike.workspace.structure import Channel

DEFINITION = (
    "Pre-fit uncertainties are half the distance between the yields at ±1σ of each constraint, "
    "in quadrature. Post-fit ones are propagated linearly from the fit's full covariance."
)
_NEARLY_ZERO = 2.0**-110
_Sums = Mapping[str, set[str]]  # the names of the samples in each sum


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
    background: Yield  # the samples that no POI scales
    samples: Mapping[str, Yield]
    sums: Mapping[str, Yield]  # those of the option `sums`


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Significances:
    """How far data that were not fitted lie above their post-fit prediction, in σ."""

    bins: Floats  # NaN in a bin that is fitted or blinded
    sum: float  # NaN if any is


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
    significance: Significances | None = None  # None if every bin is fitted or blinded
    sources: tuple[Source, ...] = ()  # of the background's uncertainty, with `by_source`
    asimov_bins: tuple[int, ...] = ()  # those in which `observed` holds Asimov data


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class YieldsResult(FittedResult, ByName[ChannelYields]):
    """The yields of every channel. `result[name]` gives one channel."""

    channels: tuple[ChannelYields, ...]
    signals: tuple[str, ...]  # the samples that a POI scales
    validation_regions: tuple[str, ...]  # for the plot
    background_only: bool
    asimov: bool  # whether every bin has Asimov data
    given_data: bool  # whether the option `data` was given

    definition = DEFINITION

    def _entries(self) -> Sequence[ChannelYields]:
        return self.channels


@verb
def yields(
    problem: Problem,
    *,
    background_only: bool = False,
    sums: Groups | None = None,
    by_source: bool = False,
    groups: Groups | None = None,
    n_bins: int | None = None,
    **_: Unpack[FitKeywords],
) -> YieldsResult:
    """Return pre-fit and post-fit yields for every channel, whether or not it is fitted.

    - `background_only`: if True, the fit holds every POI at 0. Pre-fit yields keep their signal.
    - `sums`: patterns of sample names for each further sum, beside the total and the background.
    - `by_source`: if True, split the uncertainty of each channel's background into `sources`.
    - `groups`: the sources, as for `breakdown`. This implies `by_source`. A parameter that is in
      no group is a source of its own.
    - `n_bins`: the number of bins in the `spectrum` of an unbinned channel; by default 10 to 120.
    """
    model, before = problem.model, problem
    named = summed_samples(model, sums)
    prefit = _prefit(before, named)
    if background_only:
        problem = _without_signal(problem)
    best = best_fit(problem, problem.bounds)
    problem.profiled.require_reachable(best.minimum)
    postfit = _postfit(problem.model, best, named)
    parts = sources(before, problem, best, groups) if by_source or groups is not None else None
    channels: list[ChannelYields] = []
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
                significance=_significance(problem, channel, postfit[name].total),
                sources=parts[len(channels)] if parts else (),
                asimov_bins=tuple(np.flatnonzero(problem.replaced[own]).tolist()),
            )
        )
        if any(sample.shape for sample in channel.samples):
            spectrum = _spectrum(before, best, channel, channels[-1], n_bins, named)
            channels[-1] = replace(channels[-1], spectrum=spectrum)
    samples = (sample for channel in model.channels for sample in channel.samples)
    scaled = model.measurement.signal_factors
    signals = (s.name for s in samples if any(factor.name in scaled for factor in s.factors))
    return YieldsResult(
        channels=tuple(channels),
        signals=tuple(dict.fromkeys(signals)),
        validation_regions=tuple(c.name for c in model.channels if c.validation),
        background_only=background_only,
        asimov=bool(problem.replaced.all()),
        given_data=problem.options.data is not None,
    )


def _spectrum(
    problem: Problem,
    best: BestFit,
    channel: Channel,
    own: ChannelYields,
    n_bins: int | None,
    sums: _Sums,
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
        prefit, postfit = _in_bins(problem, best, name, edges, sums)
        observed, variances = shown_histogram(problem, name, edges)
    fine = resolving(likelihood, channel, np.array([problem.start, best.minimum.values]))
    curves = [_per_unit(each, np.diff(fine)) for each in _in_bins(problem, best, name, fine, sums)]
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
    problem: Problem, best: BestFit, name: str, edges: Floats, sums: _Sums
) -> tuple[Prediction, Prediction]:
    """Return the pre-fit and the post-fit prediction of a channel's shapes between other edges."""
    likelihood = rebinned(narrowed(problem.model.likelihood, name), {name: edges})
    model = replace(problem.model, likelihood=likelihood)
    return _prefit(problem, sums, model)[name], _postfit(model, best, sums, name)[name]


def _per_unit(prediction: Prediction, widths: Floats) -> Prediction:
    def divided(each: Yield) -> Yield:
        values, sigmas = read_only(each.values / widths), read_only(each.uncertainties / widths)
        return replace(each, values=values, uncertainties=sigmas)

    return Prediction(
        total=divided(prediction.total),
        background=divided(prediction.background),
        samples={name: divided(each) for name, each in prediction.samples.items()},
        sums={name: divided(each) for name, each in prediction.sums.items()},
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


def _significance(problem: Problem, channel: Channel, total: Yield) -> Significances | None:
    own = problem.model.bins[channel.name]
    counts = np.where(problem.unchosen[own], problem.shown.counts[own], np.nan)
    if np.isnan(counts).all():
        return None
    counts, predicted = np.append(counts, counts.sum()), np.append(total.values, total.sum)
    sigmas = np.append(total.uncertainties, total.sum_uncertainty)
    if (variances := _variances(problem, channel)) is None:
        z = count_significance(counts, predicted, sigmas)
    else:
        z = gaussian_significance(counts, variances, predicted, sigmas)
    return Significances(bins=read_only(z[:-1]), sum=float(z[-1]))


def _variances(problem: Problem, channel: Channel) -> Floats | None:
    """Return those of the data in each bin and in their sum, or None if they are counts."""
    if given := _uncertainties(channel):
        return np.append(given.bins**2, given.sum**2)
    for each, _, at in unbinned(problem.model.channels):
        if each.name == channel.name and any(x.is_weighted for x in problem.given.events[0][at]):
            variances = [events.columns[2].sum() for events in problem.shown.events[0][at]]
            return np.append(variances, sum(variances))
    return None


def _postfit(
    model: Model, best: BestFit, sums: _Sums, only: str | None = None
) -> dict[str, Prediction]:
    """Return the predictions. `only` names a channel whose bins are not those of the fit."""
    values, evaluator = best.minimum.values, spare_evaluator(model.likelihood.compiled)
    layout = all_sums(model, sums)

    def uncertainties(covariance: Covariance) -> Floats:
        if only is None:
            spreads = list(yield_spreads(evaluator, values, covariance, layout))
        else:
            number = list(model.bins).index(only)
            spreads = [channel_spreads(evaluator, values, covariance, layout, number)]
        return np.concatenate([_sigmas(spread) for of_channel in spreads for spread in of_channel])

    # Each sum of samples has an uncertainty for each bin, and one for all bins together.
    sigmas, events, predictions = best.propagated(uncertainties), model.expected_yields(values), {}
    for channel, (members, n_bins) in zip(model.channels, layout, strict=True):
        if only in (None, channel.name):
            own, sigmas = np.split(sigmas, [len(members) * (n_bins + 1)])
            samples = np.reshape(list(events[channel.name].values()), (-1, n_bins))
            rows = map(
                _yield, (samples[m].sum(axis=0) for m in members), own.reshape(-1, n_bins + 1)
            )
            predictions[channel.name] = _prediction(channel, sums, rows)
    return predictions


def _prefit(problem: Problem, sums: _Sums, model: Model | None = None) -> dict[str, Prediction]:
    """Return the predictions of the problem's model, or of that `model` in other bins."""
    model, predictions = model or problem.model, {}
    shifts = prefit_shifts(model, problem, all_sums(model, sums))
    for channel, of_sums in zip(model.channels, shifts, strict=True):
        rows = (_yield(each.events, _sigmas(each.spread())) for each in of_sums)
        predictions[channel.name] = _prediction(channel, sums, rows)
    return predictions


def _prediction(channel: Channel, sums: _Sums, rows: Iterator[Yield]) -> Prediction:
    """Name the yields of a channel's sums, which are in the order of `all_sums`."""
    return Prediction(
        samples={sample.name: next(rows) for sample in channel.samples},
        total=next(rows),
        background=next(rows),
        sums={name: next(rows) for name in sums},
    )


def _sigmas(spread: YieldSpread) -> Floats:
    return exact_zeros(np.sqrt(np.append(*spread)))


def _yield(events: Floats, sigmas: Floats) -> Yield:
    return Yield(
        values=read_only(events),
        uncertainties=read_only(sigmas[:-1]),
        sum=float(events.sum()),
        sum_uncertainty=float(sigmas[-1]),
    )
