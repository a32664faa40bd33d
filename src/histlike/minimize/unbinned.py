"""A fit of densities: never to a negative one, and first to nodes in place of many events."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError, ZeroLikelihoodError, listing
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.shapes import fitted
from histlike.engine.shapes.events import EventSet, event_set
from histlike.engine.tolerances import STIFFNESSES
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.minimize.restarts import Effort
from histlike.minimize.start import negative_density
from histlike.model.events import unbinned
from histlike.model.likelihood import Likelihood

# A search with some effort, or with none a local fit, by the evaluator that goes with it.
Searcher = Callable[[Effort | None, Dataset, Bounds, Floats], Minimum]

_FAITHFUL = 0.1  # the largest error of ΔNLL on compressed events at which a search on them counts
# Only held parameters push a density this deep below 0: at the last stiffness, and before it.
_DEEP, _DEEP_IF_SOFT = 0.005, 0.03
_SHARES = (0.0, 0.5, 0.75, 0.9, 0.97)  # of the negative weights, in the fits that lead to the last


def fit_events(
    likelihood: Likelihood,
    evaluator: Evaluator,
    search: Searcher,
    effort: Effort | None,
    data: Dataset,
    bounds: Bounds,
    start: Floats,
) -> Minimum:
    """Return the deepest minimum found at which no density is negative."""
    dips: dict[int, tuple[float, float]] = {}
    try:
        for stiffness in STIFFNESSES:
            fitted.set_stiffness(evaluator, stiffness)
            if not dips:
                found = _with_any_weights(likelihood, search, effort, data, bounds, start)
            else:
                found = _refined(search, data, bounds, found)
            evaluator.value(data, found.values)
            if not (dips := fitted.dips(evaluator)):
                break
    except FitError:
        if not _are_deep(dips, _DEEP_IF_SOFT):
            raise
    finally:
        fitted.set_stiffness(evaluator, STIFFNESSES[-1])
    if _are_deep(dips, _DEEP):
        raise negative_density(likelihood, bounds, dips)
    return found._replace(zeros=tuple((b, x) for b, (x, _) in dips.items()))


def _are_deep(dips: dict[int, tuple[float, float]], limit: float) -> bool:
    return any(depth > limit for _, depth in dips.values())


def _with_any_weights(
    likelihood: Likelihood,
    search: Searcher,
    effort: Effort | None,
    data: Dataset,
    bounds: Bounds,
    start: Floats,
) -> Minimum:
    """Search for a minimum. If that fails, let any negative weights grow from 0 in steps.

    −ln L falls without end where ν vanishes at an event of negative weight, and a long step can
    land there even if there is a regular minimum.
    """
    try:
        return _from_nodes(search, effort, data, bounds, start)
    except FitError as error:
        sets = [each for row in data.events for each in row]
        is_signed = [bool(np.any(each.weights < 0)) for each in sets]
        if isinstance(error, ZeroLikelihoodError) or not any(is_signed):
            raise
    try:
        for share in _SHARES:
            softened = tuple(_softened(each, share) for each in sets)
            start = search(None, data._replace(events=(softened,)), bounds, start).values
        return search(None, data, bounds, start)
    except FitError:
        names = [each.name for each, _, at in unbinned(likelihood.channels) if any(is_signed[at])]
        raise FitError(
            f"The fit reached no minimum. Some events of {listing(names)} have negative weights, "
            "and −ln L falls without end where the density vanishes at one of them. Use a shape "
            "that stays well above 0, narrow the range or the bounds, or bin the events."
        ) from None


def _softened(events: EventSet, share: float) -> EventSet:
    """Return the events with a share of each negative weight."""
    values, weights, _ = events.columns
    return event_set(values, events.low, events.high, np.maximum(weights, share * weights))


def _from_nodes(
    search: Searcher, effort: Effort | None, data: Dataset, bounds: Bounds, start: Floats
) -> Minimum:
    """Search on the compressed events, and take the last step on the events themselves."""
    if (nodes := fitted.compressed(data)) is not data:
        with suppress(FitError):
            rough = search(effort, nodes, bounds, start)
            found = _refined(search, data, bounds, rough)
            if abs(found.delta_nll - rough.delta_nll) < _FAITHFUL:  # or a density is too narrow
                return found
    return search(effort, data, bounds, start)


def _refined(search: Searcher, data: Dataset, bounds: Bounds, near: Minimum) -> Minimum:
    found = search(None, data, bounds, near.values)
    return found._replace(others=near.others, restarted=near.restarted)
