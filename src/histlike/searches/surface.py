"""Smooth interpolation between the points of a plane, on a mesh of finer triangles."""

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from histlike._util.arrays import Floats, Indices, read_only
from histlike.searches.plane import Mesh

_MAX_HALVINGS, _MAX_TRIANGLES = 3, 20_000
_BARELY = 1e-6  # the height that keeps a vertex just on one side of 0


def smoothed(mesh: Mesh, heights: Floats) -> tuple[Mesh, Floats]:
    """Return a finer mesh that begins with the same points, and `heights` on it, as [curve, point].

    A thin-plate spline passes through every height. Where it overshoots into an island or a hole
    that holds none of the points, that is levelled out.
    """
    fine = mesh
    for _ in range(_MAX_HALVINGS):
        if 4 * len(fine.triangles) <= _MAX_TRIANGLES:
            fine = _halved(fine)
    if fine is mesh:
        return mesh, heights
    n_points, unit = len(mesh.points), fine.unit_points
    between = RBFInterpolator(unit[:n_points], heights.T, kernel="thin_plate_spline")(
        unit[n_points:]
    )
    sides = _sides(fine)
    rows = [_levelled(row, sides, n_points) for row in np.hstack([heights, between.T])]
    return fine, read_only(np.array(rows))


def _sides(mesh: Mesh) -> Indices:
    """Return the ends of each triangle's three sides, as [side, end]."""
    return mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).astype(np.intp)


def _halved(mesh: Mesh) -> Mesh:
    """Split each triangle into four at the middles of its sides."""
    n_points = len(mesh.points)
    keys, index = np.unique(np.sort(_sides(mesh)) @ [n_points, 1], return_inverse=True)
    middles = mesh.between(*np.divmod(keys, n_points), np.full(len(keys), 0.5))
    (a, b, c), (ab, bc, ca) = mesh.triangles.T, n_points + index.reshape(-1, 3).T
    triangles = np.hstack([[a, ab, ca], [ab, b, bc], [ca, bc, c], [ab, bc, ca]]).T
    return Mesh(read_only(np.vstack([mesh.points, middles])), read_only(triangles), mesh.scales)


def _levelled(heights: Floats, sides: Indices, n_points: int) -> Floats:
    above = heights > 0
    a, b = sides[above[sides[:, 0]] == above[sides[:, 1]]].T
    links = coo_array((np.ones(len(a)), (a, b)), shape=(len(heights),) * 2)
    _, patch = connected_components(links, directed=False)
    return np.where(np.isin(patch, patch[:n_points]), heights, np.where(above, -_BARELY, _BARELY))
