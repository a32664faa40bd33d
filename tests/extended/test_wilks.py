"""Coefficients that enter squared: the warning that Wilks' theorem fails, and the toys."""

import extended_models as e
import helpers as h
import numpy as np
import oracles
import pytest
from scipy import optimize, stats

import histlike as hl
from histlike.infer.wilks import WILKS_FAILS, parabola_coverage

approx = pytest.approx
TOYS = {"toys": 2000, "seed": 1, "workers": 1}


def measuring(value, formula="k**2", bounds=(-50, 50)):
    document = e.measured([value], [1], poi="k", bounds=None)
    return e.model(e.extended(document, e.new("k", 1, bounds), expressions={"a": formula}))


def fails(result):
    return [warning for warning in result.warnings if warning.code == WILKS_FAILS]


@pytest.mark.parametrize("bounds", [(-50, 50), (0, 50)])
def test_a_square_near_zero_is_warned_of(bounds):
    model = measuring(0.0, bounds=bounds)
    (warning,) = fails(hl.interval(model))
    assert warning.names == ("k",)
    assert "68% interval covers about 84%" in warning
    assert "--toys" in warning
    assert fails(hl.interval(model, "a"))


@pytest.mark.parametrize(
    ("value", "formula"),
    [(0, "k"), (0, "2 * k + 1"), (9, "k**2"), (0, "k + k**2 / 100"), (30, "exp(k)")],
)
@pytest.mark.parametrize("bounds", [(-50, 50), (0, 50)])
def test_a_linear_range_is_not_warned_of(value, formula, bounds):
    assert not fails(hl.interval(measuring(value, formula, bounds), cl=0.95))


def test_a_profiled_square_is_warned_of_only_if_it_moves_with_the_parameter():
    def warned(formula):
        document = e.measured([0, 0], [0.3, 1], poi="x", bounds=None)
        formulas = {"a": formula, "b": "y**2"}
        model = e.model(e.extended(document, e.new("x"), e.new("y"), expressions=formulas))
        return [warning.names for warning in fails(hl.interval(model))]

    assert (warned("x"), warned("x + y**2")) == ([], [("y",)])


@pytest.mark.parametrize("method", ["linear", "smooth"])
def test_a_bin_that_expects_nothing_raises_no_warning(method):
    templates = {170: [300, 200, 0], 172.5: [250, 250, 0], 175: [200, 300, 2]}
    workspace = hl.build.workspace(
        hl.build.channel("x", [251, 249, 0]),
        hl.build.morphing("top", "m", templates, method=method),
        hl.build.normfactor("yield"),
    )
    assert not fails(hl.interval(workspace))


def test_a_mirror_image_beyond_the_bounds_is_not_warned_of():
    assert not fails(hl.interval(oracles.example("couplings"), "kV", cl=0.95))


def test_systematics_count_towards_the_distance_from_the_turning_point():
    def warned(uncertainty):
        signal = h.sample("s", [100], h.normfactor())
        background = h.sample("b", [1e4], h.normsys("n", 1 + uncertainty, 1 - uncertainty))
        document = h.workspace(h.channel("SR", [10_500], signal, background), poi="k")
        model = e.model(e.extended(document, e.new("k"), expressions={"mu": "k**2"}))
        return bool(fails(hl.interval(model)))

    assert (warned(0.001), warned(0.05)) == (False, True)


@pytest.mark.parametrize(
    ("u", "w"), [([1, 0], [0, 0.6]), ([1, 0], [0.2, 0.05]), ([0.3, 0], [1, 1])]
)
def test_the_coverage_of_a_parabola_is_that_of_toys(u, w):
    delta = np.linspace(-9, 9, 1000)[:, None]
    curve = delta * u + delta**2 * w
    data = np.random.default_rng(0).normal(size=(20_000, 2))
    t = (2 * data @ curve.T - np.sum(curve**2, axis=1)).max(axis=1)
    assert parabola_coverage(np.array(u), np.array(w), 1) == approx(np.mean(t < 1), abs=0.012)


def feldman_cousins(observed, guess):
    """Return the mean of a unit Gaussian that cannot be negative at which p is that of 1σ."""

    def p_value(mean):
        t = (observed - mean) ** 2
        below = np.sqrt(t) if t < mean**2 else (t + mean**2) / (2 * mean)
        return stats.norm.sf(np.sqrt(t)) + stats.norm.sf(below)

    return optimize.brentq(lambda mean: p_value(mean) - 2 * stats.norm.sf(1), *guess)


def test_toys_give_every_piece():
    result = hl.interval(measuring(1.2), **TOYS)
    low, high = (feldman_cousins(1.2, guess) ** 0.5 for guess in ((0.01, 1.19), (1.21, 4)))
    sigmas = np.array(result.toys.uncertainties["pieces"])
    assert np.all(np.abs(np.subtract(result.pieces, [(-high, -low), (low, high)])) < 4 * sigmas)
    assert np.all(sigmas < 0.03)
    assert abs(low - 0.2**0.5) > 0.1  # which is where χ² puts that end
    assert not fails(result)
    assert len(str(result).split("±")) == 5


def test_toys_join_the_pieces_when_they_accept_the_hump():
    result = hl.interval(measuring(0.2), **TOYS)
    high = feldman_cousins(0.2, (0.21, 4)) ** 0.5
    assert result.pieces == (approx((-high, high), abs=0.03),)


def test_a_one_sided_interval_from_toys_is_open_on_its_other_side():
    result = hl.interval(measuring(4, bounds=(-9, 9)), ordering="upper", cl=0.9, **TOYS)
    assert result.lower == -9
    assert result.upper == approx((4 + stats.norm.isf(0.1)) ** 0.5, abs=0.03)


def test_the_uncertainty_at_a_turning_point_is_that_of_the_profile():
    result = hl.fit(measuring(0.0005))
    assert result.uncertainty("k") == approx(1, abs=0.03)
    assert result.uncertainty("a") == approx(1, abs=0.03)
    assert hl.fit(measuring(9)).uncertainty("k") == approx(1 / 6)
