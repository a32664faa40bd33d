"""What the toys of a spectrum's tests share."""

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, listing
from histlike.infer.problem import Problem
from histlike.model.model import Model

_EVENTS_PER_BATCH = 2_000_000
_MAX_BATCH = 50


def batch_size(model: Model, truth: Floats) -> int:
    """Return how many toys to throw at once. It must not depend on the workers."""
    counts = model.asimov(truth)
    events = sum(counts[model.bins[each.name]].sum() for each in model.channels if each.events)
    return int(np.clip(_EVENTS_PER_BATCH / max(events, 1), 1, _MAX_BATCH))


def require_unweighted(problem: Problem, cause: str) -> None:
    """Refuse weighted events. `cause` is a clause that says what cannot be done with them."""
    channels = (each for each in problem.model.channels if each.events)
    weighted = [each.name for each in channels if each.events and each.events.weights is not None]
    if weighted and not problem.asimov:
        raise HistlikeError(f"The events of {listing(weighted)} have weights, {cause}.")
