"""Asimov data in place of the observed: with an injected signal, or only in some regions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError, listing
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.infer.dependence import is_signal_strength, jacobian_at
from histlike.infer.selection import channels_with, in_words, selected_bins, selected_parameters
from histlike.model.binning import FineBins, histogram, parent_bins, rebinned
from histlike.model.events import as_given, unbinned
from histlike.model.likelihood import Likelihood
from histlike.workspace.formula import inputs_of

if TYPE_CHECKING:
    from histlike.infer.problem import Problem


def replaced_bins(problem: Problem) -> Mask:
    """Return the bins that hold Asimov data. With `asimov_in`, all fitted blinded ones do."""
    options = problem.options
    if options.asimov_in is None:
        return np.full(len(problem.unchosen), options.asimov or options.inject is not None)
    blinded = np.isnan(problem.given.counts) & ~problem.unchosen
    if not (bins := selected_bins(problem.model, options.asimov_in) | blinded).any():
        raise HistlikeError(
            "No bin is blinded or named, so none would have Asimov data. Name the signal regions "
            "with --asimov-in, or asimov_in=."
        )
    return bins


def off_centre_factors(problem: Problem) -> Mask:
    """Return each gmN that pre-fit Asimov data have at N + 1, as in Combine, and warn of those."""
    parameters = problem.model.parameters
    if not problem.replaced.any() or problem.options.asimov_in is not None:
        return np.zeros(len(parameters.labels), dtype=bool)
    factors = parameters.gamma_factors & problem.bounds.free
    problem.warn_of(
        parameters.labelled(factors),
        "asimov-off-centre",
        "As in Combine, the Asimov data expect N + 1 events for {}, while the sideband keeps its "
        "N. So a fit does not return exactly the values that generated them.",
    )
    return factors


def true_values(problem: Problem) -> Floats:
    """Return the parameters whose expectation the Asimov data are."""
    injected = _injected(problem)
    if problem.options.asimov_in is None:
        truth = _point(problem, injected)
    else:
        chosen = _held_with(problem, [*problem.model.pois, *injected])
        truth = np.where(chosen, _point(problem, injected), _fit_of_real_data(problem, injected))
    if problem.options.inject is not None:
        _require_counts(problem, truth)
    return truth


def _injected(problem: Problem) -> dict[str, float]:
    """Return the option `inject` as values by label."""
    model, inject = problem.model, problem.options.inject
    if inject is None:
        return {}
    if not isinstance(inject, Mapping):
        if not model.measurement.pois:
            raise HistlikeError(
                "The measurement has no POI to inject. Name a parameter: --inject NAME=VALUE, or "
                "inject={name: value}."
            )
        return dict.fromkeys(model.chosen_pois(), inject)
    values = {}
    for name, value in inject.items():
        if name in model.parameters.formulas:
            values[name] = value
        else:
            labels = model.parameters.labelled(selected_parameters(model, name))
            values |= dict.fromkeys(labels, value)
    return values


def _held_with(problem: Problem, names: list[str]) -> Mask:
    """Return these parameters, and the free factors that their formulas read."""
    parameters = problem.model.parameters
    inputs = parameters.mask(inputs_of(parameters.formulas, names)) & ~parameters.constrained
    return parameters.mask(names) | inputs


def _point(problem: Problem, values: Mapping[str, float]) -> Floats:
    """Return the pre-fit parameters with some other values. A formula's inputs move to give its."""
    parameters, theta = problem.model.parameters, problem.start.copy()
    plain = {name: value for name, value in values.items() if name not in parameters.formulas}
    theta[[parameters.index(name) for name in plain]] = list(plain.values())
    if not (formulas := [name for name in values if name not in plain]):
        return theta
    prefit = problem.without_warnings().replace(data=problem.expected(problem.start))
    for name in formulas:
        prefit, index = prefit.with_poi(name)
        prefit = prefit.replace(bounds=prefit.bounds.fix(index, values[name]))
    held = ~_held_with(problem, formulas) | parameters.mask(plain)
    found = prefit.minimize(prefit.data, prefit.bounds.fix_all(held, theta), theta)
    prefit.profiled.require_reachable(found)
    return found.values


def _fit_of_real_data(problem: Problem, injected: Mapping[str, float]) -> Floats:
    """Fit the bins that keep their data, with signal strengths at 0 and other POIs as injected."""
    model = problem.model
    if (left_out := problem.unchosen | problem.replaced).all():
        raise HistlikeError(
            "Every fitted bin would have Asimov data, so no real data are left to fit first. Fit a "
            "control region too, or use --asimov, or asimov=True, for the pre-fit Asimov data."
        )
    pois = model.chosen_pois() if model.pois else ()
    null = {name: value for name, value in injected.items() if name in pois}
    null |= {name: 0.0 for name in pois if is_signal_strength(model, name)}
    bounds = problem.bounds.fix_all(_held_with(problem, [*pois]), _point(problem, null))
    data = problem.given._replace(counts=np.where(left_out, np.nan, problem.given.counts))
    best = problem.fit(data, bounds, bounds.clip(problem.start), "thorough").values

    fine = FineBins(model.likelihood, np.array([best, problem.start]))
    in_bins = replace(model, likelihood=fine.likelihood)
    unmeasured = ~jacobian_at(in_bins, best).acts_on(~left_out[fine.bin])
    unmeasured &= problem.fitter.held(bounds, best).free & ~model.parameters.constrained
    matter = jacobian_at(in_bins, problem.start).acts_on(problem.replaced[fine.bin])
    problem.warn_of(
        model.parameters.labelled(unmeasured & matter & ~model.parameters.mask(injected)),
        "asimov-unmeasured",
        "The real data do not measure {}, so the Asimov data have the pre-fit value of that.",
    )
    return np.where(unmeasured, problem.start, best)


def _require_counts(problem: Problem, truth: Floats) -> None:
    likelihood = problem.model.likelihood
    rates = Evaluator(likelihood.compiled).rates(truth)
    impossible = ~np.isfinite(rates) | ((rates < 0) & ~likelihood.gaussian)
    if (impossible := impossible & problem.replaced & ~problem.unchosen).any():
        raise HistlikeError(
            f"The injected values give {listing(in_words(problem.model, impossible))} a yield that "
            "is negative or undefined, which no data can be. Inject other values."
        )


def mixed(likelihood: Likelihood, given: Dataset, asimov: Dataset, replaced: Mask) -> Dataset:
    """Return the data with the Asimov counts or events in some bins. The constraints stay."""
    counts = np.where(replaced, asimov.counts, given.counts)
    if not given.events:
        return given._replace(counts=counts)
    marks = replaced[~likelihood.poisson & ~likelihood.gaussian]
    pairs = zip(given.events[0], asimov.events[0], marks, strict=True)
    events = tuple(expected if mark else real for real, expected, mark in pairs)
    return given._replace(counts=counts, events=(events,))


def generated_data(problem: Problem) -> dict[str, Any]:
    """Return the channels that have Asimov data, as the option `data` of a model like this one."""
    model, shown = problem.model, problem.shown
    data: dict[str, Any] = {n: np.nan_to_num(shown.counts[bins]) for n, bins in model.bins.items()}
    data |= {c.name: as_given(shown.events[0][at]) for c, _, at in unbinned(model.channels)}
    changed = problem.replaced | (problem.options.data is not None)
    return {name: data[name] for name in channels_with(model, changed & ~problem.unchosen)}


def without_nodes(problem: Problem, binned: Likelihood, counts: Floats) -> Floats:
    """Return counts in the bins of `binned`, with the exact expectation for Asimov events.

    Those are quadrature nodes, whose histogram is uneven. `binned` must have the model's own edges.
    """
    if problem.truth is None:
        return counts
    likelihood = problem.model.likelihood
    are_events = problem.replaced & ~likelihood.poisson & ~likelihood.gaussian
    are_nodes = are_events[parent_bins(likelihood, binned)] & ~np.isnan(counts)
    return np.where(are_nodes, Evaluator(binned.compiled).expected(problem.truth).counts, counts)


def shown_histogram(problem: Problem, name: str, edges: Floats) -> tuple[Floats, Floats]:
    """Return the sum of weights and its variance in bins of an unbinned channel's data."""
    likelihood = problem.model.likelihood
    if not problem.replaced[likelihood.bins[name]].any():
        return histogram(likelihood, problem.shown, name, edges)
    (own,) = (own for channel, own, _ in unbinned(likelihood.channels) if channel.name == name)
    fine = np.union1d(own, edges)
    uneven, variances = histogram(likelihood, problem.shown, name, fine)
    binned = rebinned(likelihood, {name: fine})
    counts = np.zeros(len(binned.bin_labels))
    counts[binned.bins[name]] = uneven
    even = without_nodes(problem, binned, counts)[binned.bins[name]]
    ratio = np.nansum(variances) / (np.nansum(uneven) or 1)
    variances, starts = np.where(even == uneven, variances, ratio * even), fine.searchsorted(edges)
    return np.add.reduceat(even, starts[:-1]), np.add.reduceat(variances, starts[:-1])
