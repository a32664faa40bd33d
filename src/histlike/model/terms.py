"""From the terms of samples to the engine's table of them."""

from functools import cache

import numpy as np

from histlike._util.arrays import Indices
from histlike.engine.compiled import Terms
from histlike.engine.structs import index
from histlike.model.tables import Entries


def compile_terms(entries: Entries, cell_start: Indices) -> Terms:
    """Return a block's table. `cell_start` has the first cell of each of its samples."""
    if not len(entries.owner):
        return _no_terms()
    cells, first = np.unique(entries.owner, return_index=True)
    return Terms(
        cell=index(cells),
        sample=index(cell_start.searchsorted(cells, side="right") - 1),
        start=index(np.append(first, len(entries.owner))),
        input=index(entries.value),
        template=entries.numbers[0],
    )


@cache
def _no_terms() -> Terms:
    return Terms(index([]), index([]), index([0]), index([]), np.empty(0))
