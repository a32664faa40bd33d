"""A fit to events: first on a few nodes that stand for them, and never to a negative density."""

from collections.abc import Callable
from contextlib import suppress

from histlike._util.arrays import Floats
from histlike._util.errors import FitError
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.shapes import fitted
from histlike.engine.shapes.positivity import STIFFNESSES
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.minimize.restarts import Effort
from histlike.minimize.start import negative_density
from histlike.model.likelihood import Likelihood

# A search with some effort, or with none a local fit, by the evaluator that goes with it.
Searcher = Callable[[Effort | None, Dataset, Bounds, Floats], Minimum]

_FAITHFUL = 0.1  # the largest error of ΔNLL on compressed events at which a search on them counts
_MAX_FORCE = 50.0  # in standard deviations. Only held parameters push a density down harder.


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
    try:
        fitted.set_stiffness(evaluator, STIFFNESSES[0])
        found = _from_nodes(search, effort, data, bounds, start)
        for stiffness in STIFFNESSES:
            if stiffness > STIFFNESSES[0]:
                fitted.set_stiffness(evaluator, stiffness)
                found = _refined(search, data, bounds, found)
            evaluator.value(data, found.values)
            if not (dips := fitted.dips(evaluator)):
                break
            if any(stiffness * depth > _MAX_FORCE for _, depth in dips.values()):
                raise negative_density(likelihood, bounds, dips)
    finally:
        fitted.set_stiffness(evaluator, STIFFNESSES[-1])
    return found._replace(zeros=tuple((b, x) for b, (x, _) in dips.items()))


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
