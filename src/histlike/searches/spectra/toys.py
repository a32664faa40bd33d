"""The size of a batch of toys that have events."""

import numpy as np

from histlike._util.arrays import Floats
from histlike.model.model import Model

_EVENTS_PER_BATCH = 2_000_000
_MAX_BATCH = 50


def batch_size(model: Model, truth: Floats) -> int:
    """Return how many toys to throw at once. It must not depend on the workers."""
    counts = model.asimov(truth)
    events = sum(counts[model.bins[each.name]].sum() for each in model.channels if each.events)
    return int(np.clip(_EVENTS_PER_BATCH / max(events, 1), 1, _MAX_BATCH))
