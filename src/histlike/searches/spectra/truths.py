"""The true backgrounds of a bias test, as expected counts in the bins of the model under test."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike.infer.options import Options
from histlike.infer.problem import Problem
from histlike.infer.verb import as_model
from histlike.model.model import Model
from histlike.searches.spectra.masses import in_bins, without_signal
from histlike.workspace.build.inputs import Origin, read_histogram, read_numbers
from histlike.workspace.document import Workspace
from histlike.workspace.structure import Channel

Truth: TypeAlias = Model | Workspace | Mapping[str, Model | Workspace]

_SAME_EDGE = 1e-6  # of the narrowest bin


class Background(NamedTuple):
    name: str
    model: Model  # the one under test, with bins in every channel
    counts: Floats


class _Binned(NamedTuple):
    counts: Floats
    edges: Floats | None


def backgrounds(
    model: Model,
    truth: Truth | None,
    template: Mapping[str, Any] | None,
    fine: Mapping[str, Floats],
    poi: str,
    options: Options,
) -> tuple[list[Background], list[str]]:
    """Return each true background, and the warnings of the fits that made them.

    `fine` has the edges for the channels that are unbinned in a truth too.
    """
    named = truth if isinstance(truth, Mapping) else {"truth": truth} if truth else {}
    if not (named or template):
        named = {"itself": model}
    warnings: list[str] = []
    spectra = [("template", _of_template(model, template))] if template else []
    for name, source in named.items():
        for choice, fixed in _choices(source := as_model(source)):
            title = choice if choice and len(named) == 1 else " ".join(filter(None, (name, choice)))
            spectra.append((title, _fitted(model, source, fixed, fine, poi, options, warnings)))
    # The model's own fit stands in for the channels that a truth lacks.
    complete = all(found.keys() == model.bins.keys() for _, found in spectra)
    own = {} if complete else _fitted(model, model, {}, fine, poi, options, warnings)
    return [_background(name, model, own | found) for name, found in spectra], warnings


def _choices(model: Model) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield each combination of the envelopes' choices: its name, and the values that hold it."""
    envelopes = [
        [(part, sample.choice, float(number)) for number, part in enumerate(sample.shape.parts)]
        for channel in model.channels
        for sample in channel.samples
        if sample.choice and sample.shape
    ]
    for choice in product(*envelopes):
        yield "+".join(part for part, _, _ in choice), {name: value for _, name, value in choice}


def _fitted(
    model: Model,
    truth: Model,
    choice: Mapping[str, float],
    fine: Mapping[str, Floats],
    poi: str,
    options: Options,
    warnings: list[str],
) -> dict[str, _Binned]:
    """Fit a model without signal, and return what it expects in the channels of `model`."""
    if not (shared := [each for each in model.channels if each.name in truth.bins]):
        raise HistlikeError(
            f"The truth has the channels {listing(truth.bins)}, and the model has "
            f"{listing(model.bins)}. Give the same spectrum the same name in both."
        )
    known = {*truth.labels, *truth.parameters.by_name}.difference(truth.pois)
    fixed = {name: value for name, value in options.fixed_values.items() if name in known}
    fitting = replace(options, fixed=fixed | dict(choice), channels=None)
    problem = Problem(truth, without_signal(truth, fitting, poi))
    values = problem.fit(problem.data, problem.bounds, problem.start, "thorough").values
    warnings += (each for each in problem.warnings if getattr(each, "code", "") != "no-poi")
    theirs = {each.name: each for each in truth.channels}
    edges = {each.name: _edges(truth, theirs[each.name]) for each in shared}
    for channel in (each for each in shared if theirs[each.name].events):
        if not channel.observable:
            raise HistlikeError(f"Channel {channel.name!r} needs an observable, as in the truth.")
        own = channel.observable.edges
        edges[channel.name] = fine.get(channel.name, own)
        _require_same(channel, own[[0, -1]], _edges(truth, theirs[channel.name])[[0, -1]])  # type: ignore[index]
    unbinned: Any = {name: each for name, each in edges.items() if theirs[name].events}
    binned = in_bins(truth, unbinned)
    counts = binned.asimov(values)
    return {name: _Binned(counts[binned.bins[name]], each) for name, each in edges.items()}


def _edges(model: Model, channel: Channel) -> Floats | None:
    if channel.observable:
        return channel.observable.edges
    edges = model.presentation.channel(channel.name).edges
    return None if edges is None else np.array(edges, dtype=float)


def _of_template(model: Model, template: Mapping[str, Any]) -> dict[str, _Binned]:
    found = {}
    for name, given in template.items():
        model.channel_bins(name)
        origin = Origin("template", name, "bias", 0)
        if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) == 1:
            found[name] = _Binned(*(read_numbers(each, origin) for each in given))
        else:
            values, _, axis = read_histogram(given, origin)[:3]
            found[name] = _Binned(values.inside, axis.edges if axis else None)
        if found[name].counts.min() < 0:
            raise HistlikeError(f"The template of {name!r} has a negative count. Give 0 or more.")
    return found


def _background(name: str, model: Model, spectra: Mapping[str, _Binned]) -> Background:
    edges = {}
    for channel in model.channels:
        counts, given = spectra[channel.name]
        if channel.events and channel.observable:
            if given is None or len(given) != len(counts) + 1 or np.diff(given).min() <= 0:
                raise HistlikeError(
                    f"Channel {channel.name!r} is unbinned, so its true background needs rising "
                    "edges, one more than its counts. Give a histogram, or (counts, edges)."
                )
            ends = channel.observable.edges[[0, -1]]
            _require_same(channel, ends, given[[0, -1]])
            edges[channel.name] = np.concatenate([ends[:1], given[1:-1], ends[1:]])
        elif len(counts) != channel.n_bins:
            raise HistlikeError(
                f"Channel {channel.name!r} has {channel.n_bins} bins, but its true background has "
                f"{len(counts)}. Give both the same bins."
            )
        elif given is not None and channel.observable:
            _require_same(channel, channel.observable.edges, given)
    binned = in_bins(model, edges)
    return Background(name, binned, np.concatenate([spectra[each].counts for each in binned.bins]))


def _require_same(channel: Channel, ours: Floats, theirs: Floats) -> None:
    tolerance = _SAME_EDGE * np.diff(ours).min()
    if len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=2e-7, atol=tolerance):
        raise HistlikeError(
            f"Channel {channel.name!r} and its true background have different ranges or edges: "
            f"from {ours[0]:g} to {ours[-1]:g}, and from {theirs[0]:g} to {theirs[-1]:g}. "
            "Give both the same."
        )
