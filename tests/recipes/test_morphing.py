"""Morphing, against NumPy's and SciPy's interpolation and a dense grid."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline, make_interp_spline
from scipy.special import ndtr

import histlike as hl
from histlike import build as b
from histlike.model.corners import corners
from histlike.workspace.formula import parse


def interpolated(values, templates, method, x):
    spline = (
        CubicSpline(values, templates)
        if method == "smooth"
        else make_interp_spline(values, templates, k=1)
    )
    inside = np.clip(x, values[0], values[-1])
    return spline(inside) + spline(inside, 1) * (x - inside)


@pytest.mark.parametrize("method", ["linear", "smooth"])
@pytest.mark.parametrize("n_values", [2, 3, 4, 9])
def test_templates_are_interpolated_and_continued_along_the_tangent(method, n_values):
    random = np.random.default_rng(n_values)
    values = np.cumsum(random.uniform(1, 4, n_values)) - 5
    templates = random.uniform(10, 50, (n_values, 4))
    templates[0, 0] = 0
    weights = b.morphing_weights("m-t", values, method=method)
    for nominal in values[0], None, values[-1]:
        given = dict(zip(values[::-1], templates[::-1], strict=True))
        parts = b.morphing("s", "m-t", given, method=method, nominal=nominal)
        model = b.workspace(b.channel("x", [1] * 4), parts).model()
        assert model.parameters.settings([model.poi()])["bounds"] == [[values[0], values[-1]]]
        for x in [*values, *random.uniform(values[0] - 3, values[-1] + 3, 8)]:
            expected = pytest.approx(interpolated(values, templates, method, x), abs=1e-8)
            assert model.expected_yields({"m-t": x})["x"]["s"] == expected
            assert [parse(w).evaluate({"m-t": x}) for w in weights.values()] @ templates == expected


def test_samples_may_have_templates_at_different_values():
    given = {"top": {0: [10], 1: [20], 5: [40]}, "single": {2: [5], 8: [8]}}
    parts = [b.morphing(name, "m", each, method="linear") for name, each in given.items()]
    model = b.workspace(b.channel("x", [36]), parts).model()
    p, index = model.parameters, model.parameters.index("m")
    assert (p.lower[index], p.init[index], p.upper[index]) == (2, 2, 5)
    assert hl.fit(model)["m"] == pytest.approx(2 + 6 / 5.5)


def test_a_systematic_keeps_its_relative_size():
    parts = b.morphing("s", "m", {1: [10, 10], 2: [40, 5]})
    model = b.workspace(b.channel("x", [1, 1]), parts, b.histosys("sys", [11, 8])).model()
    assert model.expected_yields({"m": 2, "sys": 1})["x"]["s"] == pytest.approx([44, 4])


@pytest.mark.parametrize("method", ["linear", "smooth"])
@pytest.mark.parametrize("seed", range(8))
def test_the_fit_matches_a_dense_grid_even_on_a_corner(method, seed):
    def peak(mass, width=6.0):
        return 4000 * np.diff(ndtr((np.arange(140, 206, 5) - mass) / width))

    values = np.array([160, 165, 172.5, 180, 185])
    templates, background = np.array([peak(m) for m in values]), np.linspace(120, 60, 13)
    # A narrower peak than any template's favours a simulated mass over those beside it.
    truth = peak([165, 172.5, 180, 170][seed % 4], 5.8)
    counts = np.random.default_rng(seed).poisson(truth + background)
    workspace = b.workspace(
        b.channel("x", counts),
        b.morphing("s", "m", dict(zip(values, templates, strict=True)), method=method),
        b.sample("b", background),
    )
    grid = np.linspace(160, 185, 12501)
    spline = CubicSpline if method == "smooth" else lambda x, y: make_interp_spline(x, y, k=1)
    rates = spline(values, templates)(grid) + background
    t = 2 * (rates - counts * np.log(rates)).sum(axis=1)
    found = hl.interval(workspace)
    assert found.value == pytest.approx(grid[t.argmin()], abs=3e-3)
    ends = grid[t < t.min() + 1][[0, -1]]
    assert found.pieces[0] == pytest.approx(ends, abs=3e-3)


@pytest.mark.parametrize("counts", [[200, 100], [215, 100]])
def test_the_uncertainty_on_a_corner_is_half_the_profile_interval(counts):
    templates = {0: [100, 100], 1: [200, 100], 2: [190, 160]}
    workspace = b.workspace(
        b.channel("x", counts), b.morphing("s", "m", templates, method="linear")
    )
    grid = np.linspace(0, 2, 20001)
    rates = make_interp_spline([0, 1, 2], list(templates.values()), k=1)(grid)
    t = 2 * (rates - counts * np.log(rates)).sum(axis=1)
    found = hl.fit(workspace)
    assert found["m"] == pytest.approx(1)
    assert found.uncertainty("m") == pytest.approx(np.ptp(grid[t < t.min() + 1]) / 2, abs=2e-4)


@pytest.mark.parametrize(
    ("formula", "function", "count"),
    [
        ("max(a, b)", np.maximum, 40),
        ("max(a, b)", np.maximum, 96),  # with a minimum on either side of the corner
        ("min(a, b)", np.minimum, 110),
        ("abs(a - b)", lambda a, b: abs(a - b), 12),
        ("max(a * b, 1)", lambda a, b: np.maximum(a * b, 1), 20),
    ],
)
def test_a_corner_in_two_parameters_does_not_stall_a_fit(formula, function, count):
    counts, templates = [63, 66, count], {"a": [32, 1, 0], "b": [0, 32, 3], "both": [2, 2, 42]}
    workspace = b.workspace(
        b.channel("x", counts),
        b.sample("background", [20, 20, 20]),
        [[b.sample(n, each), b.normfactor(n, samples=n)] for n, each in templates.items()],
        b.measurement("m", "a", formulas={"both": formula}),
    )

    def twice_nll(a, b):
        rates = 20 + np.stack([a, b, function(a, b)], axis=-1) @ list(templates.values())
        return 2 * (rates - counts * np.log(rates)).sum(axis=-1)

    found = hl.fit(workspace)
    lowest = twice_nll(*np.meshgrid(*[np.linspace(0.5, 2, 601)] * 2)).min()
    assert twice_nll(found["a"], found["b"]) < lowest + 1e-6


@pytest.mark.parametrize(
    ("formulas", "expected"),
    [
        ({"mu": "abs(2*k - 3) + min(k, 4)"}, [1.5, 4]),
        ({"x": "(1 - k) / 2", "mu": "max(x, -1)"}, [3]),
        ({"mu": "max(k - 1, 0)**2 + max(k, 2)**2"}, [2]),
        ({"mu": "k", "unused": "abs(k - 2)"}, []),
    ],
)
def test_corners_are_found(formulas, expected):
    workspace = b.workspace(
        b.channel("x", [5]),
        b.sample("s", [5]),
        b.normfactor("mu"),
        b.parameter("k"),
        b.measurement("m", "k", formulas=formulas),
    )
    assert [at for _, at in corners(workspace.model().parameters)] == expected


@pytest.mark.parametrize(
    ("templates", "options", "message"),
    [
        ({1: [1]}, {}, "two or more different values"),
        ([[1], [2]], {}, "needs a mapping"),
        ({1: [1], "2": [2]}, {}, "where a finite number belongs"),
        ({1: [1], 2: [2]}, {"nominal": 1.5}, "no template at nominal=1.5"),
        ({1: [1], 2: [2]}, {"method": "cubic"}, "Give one of 'smooth', 'linear'"),
        ({1: {"x": [1], "y": [1]}, 2: {"x": [2]}}, {}, "only some of its templates"),
    ],
)
def test_mistakes_name_their_line(templates, options, message):
    channels = b.channel("x", [5]), b.channel("y", [5])
    with pytest.raises(hl.WorkspaceError, match=rf"test_morphing.py:\d+: morphing 's'.*{message}"):
        b.workspace(channels, b.morphing("s", "m", templates, **options))
