"""Intervals, limits, scans and contours of likelihoods with several solutions."""

import math

import extended_models as e
import helpers as h
import numpy as np
import pytest
from eft_models import random_eft
from matplotlib.backends.backend_agg import FigureCanvasAgg
from region_oracles import CHECKS, case, is_filled, profile_of_first
from scipy import optimize, stats

import histlike as hl
from histlike.infer.problem import Problem

approx = pytest.approx


def of_formulas(values, sigmas, formulas, *parameters, poi="x"):
    document = e.measured(values, sigmas, poi=poi, bounds=None)
    return e.model(e.extended(document, *parameters, expressions=formulas))


@pytest.mark.parametrize(
    ("kind", "seeds"), [("interval", range(16)), ("limit", range(16)), ("contour", (1, 2, 3, 88))]
)
def test_random_models_agree_with_a_dense_grid(kind, seeds):
    judge, make, allowed = CHECKS[kind]
    errors, parts = np.array([judge(make(seed)) for seed in seeds]).T
    assert errors.max() < allowed
    assert len(set(parts)) > 1


def test_an_interval_follows_the_arm_of_a_horseshoe_that_reaches_farther():
    """The one minimum is at the bend. The arm that begins lower ends sooner."""
    formulas = {"a": "x - y**2", "b": "y + y**2 / 8 + y**3 / 3 * (1 + tanh(5 * y - 5))"}
    model = of_formulas(
        [0, 0.2], [0.05, 1], formulas, e.new("x", 0, (-9, 9)), e.new("y", 0, (-3, 3))
    )
    y = np.linspace(-3, 3, 600_001)
    spare = 1.96**2 - (y + y**2 / 8 + y**3 / 3 * (1 + np.tanh(5 * y - 5)) - 0.2) ** 2
    reach = (y**2 + 0.05 * np.sqrt(spare.clip(0)))[spare > 0].max()
    assert hl.interval(model, cl=0.95).upper == approx(reach, rel=1e-3)


def test_a_shallower_minimum_within_a_piece_does_not_part_it():
    model = hl.load(random_eft(27, 2).workspace()).model()
    result = hl.interval(model, "k1")
    ((lower, upper),) = result.pieces
    (shallower,) = (each for each in hl.fit(model).solutions if each.delta_twice_nll > 1)
    assert lower < shallower.values["k1"] < upper


def test_a_formula_has_a_piece_for_each_solution():
    formulas = {"a": "x**2", "shifted": "exp(x)"}
    model = of_formulas([4], [0.5], formulas, e.new("x"))
    roots = np.sqrt([3.5, 4.5])
    wanted = np.exp([-roots[::-1], roots])
    np.testing.assert_allclose(hl.interval(model, "shifted").pieces, wanted, rtol=1e-4)


def test_one_coefficient_at_a_time_and_all_together():
    formulas = {"a": "x**2", "b": "(y - x)**2"}
    model = of_formulas([1, 9], [0.1, 0.3], formulas, e.new("x"), e.new("y"), poi="x y")
    alone = hl.interval(model, "y", fixed={"x": 1}).pieces
    roots = np.sqrt([8.7, 9.3])
    np.testing.assert_allclose(alone, 1 + np.array([-roots[::-1], roots]), atol=1e-4)
    together = hl.summary(model)["y"].pieces
    assert np.mean(together, axis=1) == approx([-4, -2, 2, 4], abs=0.01)


def test_the_interval_of_a_nearly_gaussian_coefficient_takes_one_search(monkeypatch):
    efforts, minimize = [], Problem.minimize

    def counted(problem, data, bounds, start, effort="usual"):
        efforts.append(effort)
        return minimize(problem, data, bounds, start, effort)

    monkeypatch.setattr(Problem, "minimize", counted)
    formulas = {"a": "x + y**2", "b": "y + x**2 / 100", "c": "x - y"}
    hl.interval(of_formulas([0, 0, 0], [0.01] * 3, formulas, e.new("x", 0), e.new("y", 0)))
    assert list(filter(None, efforts)) == ["thorough"]


def deficit():
    """The yield is 100 + 40(k² − 2k), and k near 0.2 and 1.8 fit equally well."""
    signal, background = h.sample("s", [40], h.normfactor("s")), h.sample("b", [100])
    document = h.workspace(h.channel("SR", [86], signal, background), poi="k")
    return e.model(e.extended(document, e.new("k", 1, (0, 9)), expressions={"s": "k**2 - 2*k"}))


def test_a_limit_and_its_excluded_range_end_where_cls_crosses():
    model = deficit()
    result = hl.limit(model)
    ((low, high),) = result.excluded
    assert low < 1 < high < result.observed
    for mu in low, high, result.observed:
        assert hl.cls(model, mu).observed == approx(0.05, rel=1e-3)
    assert hl.cls(model, 1).observed < 0.05
    assert result.to_json()["excluded_obs"] == [[low, high]]
    assert f"from {low:.4g} to {high:.4g}" in " ".join(result.warnings)
    assert f"{high:.4g}" in str(result).split("Also excluded")[1]
    assert hl.limit(e.model(e.two_signals())).excluded == ()


def test_a_limit_from_toys_has_the_crossings_of_the_exact_sums():
    n = np.arange(1, 400)[:, None]
    k = np.linspace(0.01, 3, 1500)
    rates = 100 + 40 * (k**2 - 2 * k)
    best = np.maximum(n, 60)
    root = np.sqrt(1 + (best - 100) / 40)
    lowest = np.where(best <= 100, 1 - root, 1 + root)
    q = 2 * (rates - best - n * np.log(rates / best)) * (k > lowest)
    tail = q >= q[85] - 1e-9
    cls = (
        np.sum(stats.poisson.pmf(n, rates) * tail, axis=0) / (stats.poisson.pmf(n, 100).T @ tail)[0]
    )
    crossings = k[1:][np.diff(cls < 0.05)]
    result = hl.limit(deficit(), toys=2000, seed=1, workers=1)
    assert result.observed == approx(crossings[-1], abs=0.015)
    assert np.ravel(result.excluded)[[0, -1]] == approx(crossings[[0, -2]], abs=0.03)


def test_a_bound_chooses_among_the_solutions_of_a_limit():
    def limit(upper):
        parameter = e.new("x", 0, (0, upper))
        return hl.limit(of_formulas([0], [0.1], {"a": "x * (2 - x)"}, parameter)).observed

    assert limit(1.5) == approx(1 - math.sqrt(1 - 0.196), rel=1e-3)
    assert limit(5) == approx(1 + math.sqrt(1 + 0.196), rel=1e-3)


def test_a_scan_resolves_every_solution():
    model = of_formulas([100, 1], [0.1, 20], {"a": "x**2", "b": "x"}, e.new("x", 10, (-50, 50)))
    result = hl.scan(model)
    x, t = result.values, result.observed.total
    wanted = ((x**2 - 100) / 0.1) ** 2 + ((x - 1) / 20) ** 2 - (9 / 20) ** 2
    np.testing.assert_allclose(t, wanted, atol=1e-3)
    assert min(np.sum((t < 4) & (x * side > 0)) for side in (-1, 1)) > 10
    assert len(hl.scan(model, between=(-11, 11), points=5).values) == 5


@pytest.mark.parametrize("seed", [3, 4])
def test_both_curves_of_a_scan_are_at_the_global_minimum(seed):
    eft = random_eft(seed, 2, systematics=True)
    model = hl.load(eft.workspace()).model()
    result, best = hl.scan(model, "k0", points=9), hl.fit(model)
    least = eft.deepest()[0]
    # The grid's own fits of the systematics are exact only where those are not pulled far.
    wanted = np.minimum(profile_of_first(eft, result.values) - least, 50)
    np.testing.assert_allclose(result.observed.total.clip(0, 50), wanted, atol=5e-3)
    alphas = np.array([best[name] for name in ("theory", "norm", "shape")])
    y = np.linspace(*eft.ranges[1], 20_001)
    for x, t in zip(result.values, result.observed.statistical, strict=True):
        rates, _ = eft._rates(
            eft.signal(np.column_stack([np.full(len(y), x), y])), np.tile(alphas, (len(y), 1))
        )
        held = eft._twice_nll(rates, eft.counts) + alphas @ alphas + 3 * np.log(2 * np.pi)
        assert t == approx(held.min() - least, rel=1e-3, abs=0.02)


def test_a_ring_has_a_hole_which_is_not_filled():
    result = hl.contour(case("contour-ring"), "a", "b", cl=0.95)
    (level,) = result.levels

    def excess(rate):
        return 2 * (rate - 200 - 200 * math.log(rate / 200)) - level.threshold

    squares = [optimize.brentq(excess, *ends) / 100 - 1 for ends in ((200, 400), (100, 200))]
    assert level.area == approx(math.pi * (squares[0] - squares[1]), rel=3e-3)
    for outline, square in zip(level.outlines, squares, strict=True):
        np.testing.assert_allclose(np.sum(outline**2, axis=1), square, rtol=1e-3)
    canvas = FigureCanvasAgg(figure := hl.plot(result))
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    places = figure.axes[0].transData.transform([(0, 0), (0, -1)]).astype(int)
    assert [pixels[y, x, 0] == 255 for x, y in places] == [True, False]


@pytest.mark.parametrize(
    ("formulas", "sigmas", "outlines"),
    [
        ({"a": "x**2", "b": "y**2"}, [0.1, 0.2], 4),
        ({"a": "x**2 + y**2", "b": "1 + x / 9"}, [0.004, 1], 2),
        ({"a": "1 + x - y**2", "b": "1 + y"}, [0.05, 0.5], 1),
    ],
    ids=["islands", "thin ring", "banana"],
)
def test_a_contour_fills_what_a_grid_does(formulas, sigmas, outlines):
    model = of_formulas([1, 1], sigmas, formulas, e.new("x"), e.new("y"))
    (level,) = hl.contour(model, "x", "y", cl=0.9).levels
    grid = np.linspace(-1.5, 1.5, 1500)
    points = {"x": grid[:, None], "y": grid}
    t = sum(
        ((eval(f, points) - 1) / s) ** 2 for f, s in zip(formulas.values(), sigmas, strict=True)
    )
    inside = t < level.threshold
    assert len(level.outlines) == outlines
    assert np.sum(inside != is_filled(level.outlines, grid, grid)) < 0.03 * inside.sum()


def test_a_contour_without_formulas_has_both_wells_of_a_systematic():
    signal = h.sample("s", [100], h.normfactor())
    background = h.sample("b", [1000], h.histosys("a", [1200], [1190]))
    model = hl.load(h.workspace(h.channel("SR", [1400], signal, background))).model()
    (level,) = hl.contour(model, "mu", "a", cl=0.95).levels
    mu, a = np.linspace(0.005, 6, 600), np.linspace(-3, 3, 601)
    smooth = np.where(np.abs(a) < 1, a**2 * (15 - 10 * a**2 + 3 * a**4) / 8, np.abs(a))
    rates = 100 * mu[:, None] + 1000 + 5 * a + 195 * smooth
    inside = 2 * (rates - 1400 - 1400 * np.log(rates / 1400)) + a**2 < level.threshold
    assert np.sum(inside != is_filled(level.outlines, mu, a)) < 0.03 * inside.sum()


def test_compatibility_counts_the_rank_of_a_ring_and_finds_a_far_common_value():
    assert hl.compatibility(case("contour-ring"), {"a": 1, "b": 0.3}).ndof == 1
    formulas = {"a": "(x - 1) * (x + 6)", "b": "(y - 2) * (y + 6.05)"}
    parameters = e.new("x", 1, (-9, 9)), e.new("y", 2, (-9, 9))
    result = hl.compatibility(
        of_formulas([0, 0], [0.3, 0.3], formulas, *parameters, poi="x y"), common=True
    )
    c = np.linspace(-9, 9, 200_001)
    wanted = np.min((((c - 1) * (c + 6)) ** 2 + ((c - 2) * (c + 6.05)) ** 2) / 0.09)
    assert (result.ndof, result.statistic) == (1, approx(wanted, rel=1e-3))
