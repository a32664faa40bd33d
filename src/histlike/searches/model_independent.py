"""The model-independent table of a search: limits on the events of any signal, region by region."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Mask
from histlike._util.errors import ArgumentError, HistlikeError, listing
from histlike._util.parallel import Workers
from histlike._util.result import ByName
from histlike._util.values import one_or_many
from histlike._util.warnings import coded
from histlike.infer.dependence import is_signal_strength
from histlike.infer.hypotest.cls import CLsResult, cls
from histlike.infer.hypotest.limit import LimitResult, limit
from histlike.infer.hypotest.significance import SignificanceResult, significance
from histlike.infer.measure.yields import yields
from histlike.infer.options import FitKeywords, Options, Sampling
from histlike.infer.problem import Problem
from histlike.infer.pseudo_data import generated_data
from histlike.infer.result import FittedResult, minimizer_of
from histlike.infer.selection import in_words, selected_bins
from histlike.infer.toys.run import chosen_seed
from histlike.infer.verb import as_model
from histlike.model.model import Model
from histlike.model.signal import NO_SIGNAL_CODES
from histlike.searches.point import point_warnings
from histlike.workspace.document import Workspace

_Source = Model | Workspace
_SIGNAL = "model-independent signal"  # the name of the sample
_POI = "signal events"
_LARGEST_P0 = 0.5  # that of any deficit


@dataclass(frozen=True, kw_only=True, eq=False)
class RegionLimits:
    """One row of the table. What rests on the observed count is None in a blind test."""

    name: str
    control_regions: tuple[str, ...]
    observed: float | None
    background: float  # from a fit without signal; see `fit_regions`
    background_uncertainty: float
    s95_obs: float | None  # the upper limit on the signal's events
    s95_exp: tuple[float, ...]  # −2σ to +2σ
    visible_cross_section_obs: float | None  # S95 over the luminosity, if that is given
    visible_cross_section_exp: float | None
    clb: float | None  # at the observed limit
    p0: float | None  # at most 0.5
    z: float | None
    toy_uncertainties: Mapping[str, Any] | None  # standard deviations, by the names above
    p0_is_bound: bool  # whether the toys could only give an upper bound on p0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelIndependentResult(FittedResult, ByName[RegionLimits]):
    """The rows of the table. `result[name]` gives one region."""

    regions: tuple[RegionLimits, ...]
    cl: float
    luminosity: float | None  # in fb⁻¹
    fit_regions: bool  # whether each background is from a fit with its region, or without
    toys: int | None
    seed: int | None
    sampling: Sampling | None

    def _entries(self) -> Sequence[RegionLimits]:
        return self.regions


class _Tested(NamedTuple):
    """A row, with what its fits have to report."""

    row: RegionLimits
    fits: Sequence[FittedResult]
    error: None = None

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def warnings(self) -> tuple[str, ...]:
        found = (coded(warning) for fit in self.fits for warning in fit.warnings)
        return tuple(each for each in found if each.code not in NO_SIGNAL_CODES)


@checked
def model_independent(
    models: _Source | Sequence[_Source] | Mapping[str, _Source],
    regions: Iterable[str] | None = None,
    *,
    luminosity: float | None = None,
    cl: float = 0.95,
    fit_regions: bool = False,
    toys: int | None = None,
    seed: int | None = None,
    sampling: Sampling = "frequentist",
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> ModelIndependentResult:
    """Return each signal region's events, background, upper limits on a signal, CLb and p₀.

    Each bin of a signal region is tested alone with the control regions, which have no signal.

    - `models`: one, or several that each have their own regions. Any signal in them is held at 0.
    - `regions`: names, patterns such as "SR*", bins such as "SR[2]", or roles, as for `channels`.
      By default the channels with the role "signal", or else the one in which the POI acts.
    - `luminosity`: in fb⁻¹, for the limits on the visible cross-section in fb.
    - `cl`: the confidence level.
    - `fit_regions`: if True, the background that is shown for a region is from a fit that has that
      region too, and not from the control regions alone. It changes no limit.
    - `channels`: the control regions. By default all that are no signal or validation regions.
    - `toys`, `seed`, `sampling`, `workers`, and the other options of the fit: as for `limit`.

    Baak et al., HistFitter, arXiv:1410.1280.
    """
    if luminosity is not None and not 0 < luminosity < math.inf:
        raise ArgumentError(f"luminosity is {luminosity}. Give a positive number, in fb⁻¹.")
    by_toys: dict[str, Any] = {}
    if Options(toys=toys, seed=seed).wants_toys():
        by_toys = {
            "toys": toys,
            "seed": chosen_seed(seed),
            "sampling": sampling,
            "workers": workers,
        }
    settings = _Settings(cl, luminosity, fit_regions, Options(**options), by_toys)
    labelled = _labelled(models)
    chosen = _signal_bins(labelled, None if regions is None else one_or_many(regions))
    tested = [
        (label, each)
        for label, model in labelled.items()
        for each in _rows(model, chosen[label], settings)
    ]
    names = [each.name for _, each in tested]
    rows = [
        each._replace(row=replace(each.row, name=f"{label}: {each.name}"))
        if names.count(each.name) > 1
        else each
        for label, each in tested
    ]
    presentation = next(iter(labelled.values())).presentation
    return ModelIndependentResult(
        regions=tuple(each.row for each in rows),
        cl=cl,
        luminosity=luminosity,
        fit_regions=fit_regions,
        presentation=presentation,
        pseudo_data=settings.options.pseudo_data_of(presentation),
        used_methods=tuple(name for each in labelled.values() for name in each.likelihood.methods),
        toys=toys,
        seed=by_toys.get("seed"),
        sampling=by_toys.get("sampling"),
        warnings=tuple(point_warnings(rows, "region")),
        minimizer=minimizer_of(fit.minimizer for each in rows for fit in each.fits),
    )


def _labelled(models: _Source | Sequence[_Source] | Mapping[str, _Source]) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        listed = [models] if isinstance(models, _Source) else models
        models = {f"model {number}": each for number, each in enumerate(listed, start=1)}
    if not models:
        raise ArgumentError("The list of models is empty. Give at least one.")
    return {label: as_model(each) for label, each in models.items()}


def _signal_bins(models: Mapping[str, Model], wanted: Sequence[str] | None) -> dict[str, list[int]]:
    """Return the positions of the bins to test in each model. A selector need not suit them all."""
    for selector in wanted or ():
        if all(errors := [_error_of(model, selector) for model in models.values()]):
            raise HistlikeError(errors[0])
    found = {}
    for label, model in models.items():
        own = _default_regions(model) if wanted is None else wanted
        bins = selected_bins(model, [each for each in own if not _error_of(model, each)])
        if not bins.any():
            raise HistlikeError(
                f"Cannot tell the signal regions{f' of {label}' * (len(models) > 1)}. Name them "
                f"with --region, or regions=. The channels are {listing(model.bins, 12)}."
            )
        found[label] = np.flatnonzero(bins).tolist()
    return found


def _error_of(model: Model, selector: str) -> str | None:
    try:
        selected_bins(model, selector)
    except HistlikeError as error:
        return str(error)
    return None


def _with_signal_role(model: Model) -> list[str]:
    return [name for name in model.bins if model.presentation.channel(name).role == "signal"]


def _default_regions(model: Model) -> list[str]:
    scaled = model.measurement.signal_factors
    with_signal = [
        channel.name
        for channel in model.channels
        if any(f.name in scaled for s in channel.samples if s.nominal.any() for f in s.factors)
    ]
    return _with_signal_role(model) or with_signal * (len(with_signal) == 1)


class _Settings(NamedTuple):
    cl: float
    luminosity: float | None
    fit_regions: bool
    options: Options
    toys: Mapping[str, Any]  # the options of toys, if any


def _rows(model: Model, bins: Sequence[int], settings: _Settings) -> Iterator[_Tested]:
    options = settings.options
    fitting: Any = options.fit_keywords() | {"fixed": _without_signal(model, options)}
    controls = in_words(model, _control_bins(model, bins, options))
    if options.generates_data:  # The model's own signal is injected, once for all the regions.
        tested = [model.likelihood.channel_of(b).name for b in bins]
        data = generated_data(Problem(model, fitting | {"channels": [*controls, *tested]}))
        fitting |= {"data": data, "asimov": False, "asimov_in": None, "inject": None}
    predicted = None
    for b in bins:
        channel = model.likelihood.channel_of(b)
        name = channel.name if channel.n_bins == 1 else model.likelihood.bin_labels[b]
        with_region = fitting | {"channels": [*controls, name]}
        if settings.fit_regions or not controls:
            predicted = yields(model, **with_region)
        elif predicted is None:
            predicted = yields(model, **fitting | {"channels": controls})
        events, index = predicted[channel.name], b - model.bins[channel.name].start
        background = (events.postfit if controls or settings.fit_regions else events.prefit).total
        count = math.nan if fitting["asimov"] or events.observed is None else events.observed[index]
        signal = model.with_signal({name: 1}, name=_SIGNAL, poi=_POI, lumi=False)
        tests, fits = _tests(signal, settings, with_region | settings.toys)
        row = RegionLimits(
            name=name,
            control_regions=tuple(controls),
            observed=None if math.isnan(count) else float(count),
            background=float(background.values[index]),
            background_uncertainty=float(background.uncertainties[index]),
            **tests,
        )
        yield _Tested(row, [*fits, predicted])


def _tests(
    signal: Model, settings: _Settings, options: Any
) -> tuple[dict[str, Any], list[FittedResult]]:
    """Return the fields of a row that come from tests of one signal event, and those tests."""
    upper = limit(signal, cl=settings.cl, **options)
    at_limit = None if upper.observed is None else cls(signal, upper.observed, **options)
    excess = None if upper.observed is None else significance(signal, **options)
    fields = {
        "s95_obs": upper.observed,
        "s95_exp": upper.expected,
        "visible_cross_section_obs": _per(upper.observed, settings.luminosity),
        "visible_cross_section_exp": _per(upper.expected[2], settings.luminosity),
        "clb": at_limit.clb if at_limit else None,
        "p0": min(excess.p0 or 0.0, _LARGEST_P0) if excess else None,
        "z": max(excess.observed or 0.0, 0.0) if excess else None,
        "toy_uncertainties": _toy_uncertainties(upper, at_limit, excess),
        "p0_is_bound": bool(excess and excess.toys and "p0" in excess.toys.bounds),
    }
    return fields, [upper, excess] if excess else [upper]


def _per(events: float | None, luminosity: float | None) -> float | None:
    return None if events is None or luminosity is None else events / luminosity


def _toy_uncertainties(
    upper: LimitResult, *others: CLsResult | SignificanceResult | None
) -> dict[str, Any] | None:
    if upper.toys is None:
        return None
    summaries = (each.toys for each in (upper, *others) if each and each.toys)
    found = {key: sigma for each in summaries for key, sigma in each.uncertainties.items()}
    keys = {"s95_obs": "limit_obs", "s95_exp": "limit_exp", "clb": "CLb", "p0": "p0", "z": "z"}
    return {name: found.get(key) for name, key in keys.items()}


def _without_signal(model: Model, options: Options) -> dict[str, Any]:
    """Return the parameters to fix: those of the option, and each signal strength at 0."""
    if derived := [poi for poi in model.pois if poi in model.parameters.formulas]:
        raise HistlikeError(
            f"The POI {derived[0]!r} is a formula, so it cannot be held at 0. Prune the signal's "
            "samples, to leave the background alone."
        )
    strengths = [poi for poi in model.pois if is_signal_strength(model, poi)]
    others = {name: value for name, value in options.fixed_values.items() if name not in strengths}
    return others | dict.fromkeys(strengths, 0.0)  # The last entry wins over any pattern.


def _control_bins(model: Model, tested: Sequence[int], options: Options) -> Mask:
    if options.channels is None:
        controls = ~model.likelihood.validation
        own = [model.likelihood.channel_of(b).name for b in tested]
        for name in (*own, *_with_signal_role(model)):
            controls[model.bins[name]] = False
    else:
        controls = selected_bins(model, options.channels)
        controls[list(tested)] = False
    return controls
