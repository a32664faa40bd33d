"""The special functions of one number, beside SciPy's."""

import math

import numpy as np
import pytest
import scipy.special

from histlike._util import special

EDGES = [0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]
TAILS = np.geomspace(1e-300, 0.5, 100).tolist()
ARGUMENTS = {
    "ndtr": np.linspace(-37, 10, 200).tolist(),
    "log_ndtr": np.linspace(-60, 37, 200).tolist(),
    "ndtri": [*TAILS, *(1 - p for p in TAILS)],
    "ndtri_exp": (-np.geomspace(1e-200, 2000, 400)).tolist(),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_normal_distribution(name):
    ours, points = getattr(special, name), ARGUMENTS[name] + EDGES
    wanted = getattr(scipy.special, name)(points)
    np.testing.assert_allclose([*map(ours, points)], wanted, rtol=1e-12)
    np.testing.assert_array_equal(ours(np.array(points)), wanted)


@pytest.mark.parametrize("ndof", [0, 1, 2, 3, np.int64(10), 57, 400, 401, 2.5])
def test_the_p_value_of_chi2(ndof):
    points = [*np.geomspace(1e-6, 1200, 60).tolist(), *EDGES]
    ours = [special.chdtrc(ndof, chi2) for chi2 in points]
    np.testing.assert_allclose(ours, scipy.special.chdtrc(ndof, points), rtol=1e-12)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_a_product_with_a_logarithm(name):
    x, y = np.meshgrid(*[[*EDGES, 0.3, 7.0, -2.0]] * 2)
    np.testing.assert_allclose(getattr(special, name)(x, y), getattr(scipy.special, name)(x, y))
