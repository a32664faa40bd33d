"""The Asimov data of an unbinned channel: its density, as weighted quadrature nodes."""

from itertools import pairwise

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import kernel
from histlike.engine.linalg import copy
from histlike.engine.norms import NEGLIGIBLE_YIELD
from histlike.engine.shapes.density import IS_ON, LEFT, N_PANELS
from histlike.engine.shapes.events import EventSet
from histlike.engine.shapes.mixture import NU, Mixture, X, fill_density, padded
from histlike.engine.shapes.program import CHUNK

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_EVEN_PANELS = 64  # These resolve the densities at other values of the parameters.


def panel_edges(mixture: Mixture) -> Floats:
    """Return the edges of panels on each of which every density is smooth, at the last point."""
    active = (each for each in mixture.densities if each.status[IS_ON])
    edges = mixture.densities[0].edges
    even = np.linspace(edges[0], edges[-1], _EVEN_PANELS + 1)
    lefts = (each.panels[: each.status[N_PANELS], LEFT] for each in active)
    return np.unique(np.concatenate([edges, even, *lefts]))


def asimov_events(mixture: Mixture) -> list[EventSet]:
    """Return the nodes in each bin, for the point that was last evaluated."""
    cuts = panel_edges(mixture)
    halves = np.diff(cuts)[:, None] / 2
    x, widths = (cuts[:-1, None] + halves * (1 + _NODES)).ravel(), (halves * _WEIGHTS).ravel()
    density, sets = np.empty(len(x)), []
    _fill_densities(mixture, x, density)
    for low, high in pairwise(mixture.densities[0].edges.tolist()):
        kept = (low < x) & (x < high) & (density * widths > NEGLIGIBLE_YIELD)
        weights = (density * widths)[kept]
        total = float(weights.sum())
        offset = total - float(weights @ np.log(density[kept]))
        sets.append(EventSet(x[kept], weights, np.empty(0), low, high, total, total, offset))
    return sets


@kernel
def _fill_densities(mixture: Mixture, x: Floats, out: Floats) -> None:
    """Write ν(x) for the point that was last evaluated."""
    for first in range(0, len(x), CHUNK):
        size = min(CHUNK, len(x) - first)
        copy(mixture.chunk[X], x[first : first + size])
        fill_density(mixture, padded(size), 0)
        copy(out[first:], mixture.chunk[NU][:size])
