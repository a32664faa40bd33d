"""Narrow peaks, edges, singularities and negative weights, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import histlike as hl
from histlike import build as b
from histlike.searches.spectra.masses import mass_points
from histlike.workspace.formula import parse
from histlike.workspace.landmarks import landmarks

FLAT = b.shape("chebyshev", coefficients=[])
BELL = "exp(-0.5*((x - m)/s)**2)"


def formula(density):
    return b.shape("formula", density=density)


def workspace(events, between, shapes, *more, weights=None, bins=None, **parameters):
    """Return one channel. Each sample has a yield of its name, and the first is the POI."""
    channel = b.unbinned("c", events, between=between, weights=weights)
    if bins:
        counts, edges = np.histogram(events, bins, between)
        channel = b.channel("c", counts, edges=edges, observable="x")
    return b.workspace(
        channel,
        *(b.sample(name, 1, shape=shape) for name, shape in shapes.items()),
        *(b.normfactor(name, init=100, bounds=(0, 1e5), samples=name) for name in shapes),
        *(b.parameter(name, init=p[0], bounds=p[1:]) for name, p in parameters.items()),
        *more,
        poi=next(iter(shapes)),
    )


@pytest.mark.parametrize(
    ("density", "place"),
    [
        (BELL, 3),
        ("1/((m**2 - x**2)**2 + s)", 3),
        ("exp(-log(x/m)**2)", 3),
        ("max(1 - (x/m)**2, 0)", 3),
        ("tanh(2*x + m)", -1.5),
        ("min(sqrt(x), m)", 9),
        ("abs(m/x - 2)", 1.5),
        ("abs(exp(-x) - m)", -np.log(3)),
    ],
)
def test_the_landmarks_of_a_formula(density, place):
    found = [each.evaluate({"m": 3.0, "s": 0.1}) for each in landmarks(parse(density), "x")]
    assert pytest.approx(place) in found


@pytest.mark.parametrize("sigma", [1e-4, 1e-7])
def test_a_narrow_peak_in_a_formula_is_part_of_its_integral(sigma):
    events, mean = np.array([1.0, 3.3123, 8.0]), 3.3123
    shape = {"n": formula(f"1 + {BELL}/s")}
    given = workspace(events, (0, 10), shape, m=(mean, 0, 10), s=(sigma, sigma, 1))
    peak = np.sqrt(2 * np.pi) * stats.norm.pdf(events, mean, sigma)
    density = 100 * (1 + peak) / (10 + np.sqrt(2 * np.pi))
    assert given.model().twice_nll({}) == pytest.approx(200 - 2 * np.log(density).sum(), abs=1e-6)


def test_a_narrow_negative_dip_in_a_formula_is_refused():
    shape = {"n": formula(f"1 - 2*{BELL}")}
    with pytest.raises(hl.HistlikeError, match=r"is negative for x = 3\.3123"):
        workspace([1.0], (0, 10), shape, m=(3.3123, 0, 10), s=(1e-6, 1e-6, 1))


def test_an_exponential_that_fills_a_tiny_part_of_its_range():
    events = np.random.default_rng(1).exponential(0.005, 500)
    shape = {"n": b.shape("exponential", slope="k")}
    best = hl.fit(workspace(events, (0, 1000), shape, k=(-1, -1e5, 0)))
    assert best["k"] == pytest.approx(-1 / events.mean(), rel=1e-5)
    assert best.uncertainty("k") == pytest.approx(-best["k"] / np.sqrt(500), rel=1e-4)


def test_a_singularity_is_refused_only_if_it_has_no_integral():
    events, shape = np.random.default_rng(1).random(500) ** 1.8, {"n": formula("x**a")}
    best = hl.fit(workspace(events, (0, 1), shape, a=(-0.5, -0.9, 5)))
    assert best["a"] == pytest.approx(-1 - 1 / np.log(events).mean(), abs=1e-4)
    with pytest.raises(hl.HistlikeError, match="has no integral near x = 0"):
        workspace(events, (0, 1), shape, a=(-1, -2, 5))


def test_the_end_of_an_argus_function_can_float():
    def below(x, end, c):
        return special.gammainc(1.5, -c * np.maximum(1 - (x / end) ** 2, 0))

    def shares(edges, end, c):
        return -np.diff(below(edges, end, c)) / below(5.2, end, c)

    random, fine = np.random.default_rng(1), np.linspace(5.2, 5.3, 20001)
    events = [*random.choice(fine[:-1] + 2.5e-6, 3000, p=shares(fine, 5.291, -20))]
    events += [*random.uniform(5.2, 5.3, 200)]
    argus = formula("x * sqrt(max(1 - (x/end)**2, 0)) * exp(k * (1 - (x/end)**2))")
    arguments = events, (5.2, 5.3), {"n": argus, "flat": FLAT}
    starts = {"end": (5.293, 5.28, 5.3), "k": (-5, -100, 0)}
    unbinned, binned = (hl.fit(workspace(*arguments, bins=n, **starts)) for n in (None, 50))
    counts, edges = np.histogram(events, 50, (5.2, 5.3))

    def twice_nll(n, flat, end, k):
        return -2 * stats.poisson.logpmf(counts, n * shares(edges, end, k) + flat / 50).sum()

    names = "n", "flat", "end", "k"
    values, sigmas = np.array([(binned[name], binned.uncertainty(name)) for name in names]).T
    deepest = optimize.minimize(lambda z: twice_nll(*(values + z * sigmas)), np.zeros(4))
    assert binned.twice_nll == pytest.approx(deepest.fun, abs=1e-4)
    assert unbinned["end"] == pytest.approx(5.291, abs=3 * unbinned.uncertainty("end"))
    assert unbinned.uncertainty("k") == pytest.approx(binned.uncertainty("k"), rel=0.05)
    assert binned.warnings == unbinned.warnings == ()


def subtracted(seed):
    """Return a peak on a parabola, and events from which a flat background is subtracted."""
    random = np.random.default_rng(seed)
    parts = random.normal(5, 0.5, 300), random.exponential(3, 300), random.uniform(0, 10, 600)
    events, weights = np.concatenate(parts), np.repeat([1.0, -1.0], [900, 300])
    events, weights = events[events < 10], weights[events < 10]
    peak = b.shape("gaussian", mean="m", sigma="s")
    shapes = {"ns": peak, "nb": b.shape("chebyshev", coefficients=["c1", "c2"])}
    starts = {"m": (4, 0, 10), "s": (1, 0.05, 3), "c1": (0, -2, 2), "c2": (0, -2, 2)}
    return workspace(events, (0, 10), shapes, weights=weights, **starts), events, weights


def test_negative_weights_reach_their_regular_minimum():
    given, events, weights = subtracted(19)

    def nll(values):
        ns, nb, m, s, c1, c2 = values
        parabola = np.polynomial.chebyshev.chebval(events / 5 - 1, [1, c1, c2])
        density = ns * stats.norm.pdf(events, m, s) + nb * parabola / (10 - 10 * c2 / 3)
        return ns + nb - weights @ np.log(density)

    best = hl.fit(given)
    values = np.array([best[name] for name in ("ns", "nb", "m", "s", "c1", "c2")])
    for step in 1e-3 * np.diag(values):
        assert min(nll(values + step), nll(values - step)) > nll(values)


def test_negative_weights_are_named_where_there_is_no_minimum(capfd):
    with pytest.raises(hl.FitError, match="events of 'c' have negative weights"):
        hl.fit(subtracted(1)[0])
    assert capfd.readouterr().out == ""  # Minuit has failed too, but says nothing.


def narrow_signal(shape, resolution=0.002):
    events = 1 + np.random.default_rng(1).exponential(20, 2000).clip(max=190)
    peak = formula(f"exp(-0.5*((x/m - 1)/{resolution})**2)")
    if shape == "gaussian":
        peak = b.shape("gaussian", mean="m", sigma=f"{resolution} * m")
    shapes = {"ns": peak, "nb": b.shape("exponential", slope="k")}
    mass = b.parameter("m", init=150, bounds=(1.5, 190), fixed=True)
    return workspace(events, (1, 200), shapes, mass, k=(-0.05, -1, 0))


@pytest.mark.parametrize("shape", ["gaussian", "formula"])
def test_masses_are_half_a_width_apart_however_narrow_the_peak(shape):
    model = narrow_signal(shape).model()
    masses = np.array(mass_points(model, "m", model.poi(None), None, (2, 8), None))
    assert np.diff(np.log(masses)) / 0.002 == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("shape", ["gaussian", "formula"])
def test_a_bias_test_resolves_the_peak_at_each_mass(shape):
    given = narrow_signal(shape)
    background = hl.fit(given, fixed={"ns": 0})
    x = np.linspace(1.96, 2.04, 2001)
    signal = stats.norm.pdf(x, 2, 0.004)
    total = 400 * signal + background["nb"] * stats.expon.pdf(x, 1, -1 / background["k"])
    information = np.sum(signal**2 / total) * (x[1] - x[0])
    found = hl.bias(given, scan="m", masses=[2, 150], inject=[400], workers=1).tests[0]
    assert found.uncertainty == pytest.approx(information**-0.5, rel=1e-3)


def test_templates_show_what_moves_an_unbinned_shape():
    peak = b.shape("gaussian", mean="50 + 0.1*scale", sigma=0.2)
    given = workspace([50.0], (0, 100), {"n": peak, "flat": FLAT}, b.parameter("scale", sigma=1))
    (found,) = hl.templates(given, "scale").templates
    assert (found.sample, found.observable) == ("n", "x")
    assert found.edges[[0, -1]] == pytest.approx([49.45, 50.55], abs=0.02)
    for yields, mean in (found.nominal, 50), (found.up, 50.1), (found.down, 49.9):
        assert yields == pytest.approx(100 * np.diff(stats.norm.cdf(found.edges, mean, 0.2)))


def dijet(density, **parameters):
    edges = np.geomspace(1.1, 8, 81)
    return edges, b.workspace(
        b.channel("c", np.ones(80), edges=edges, observable="x"),
        b.sample("qcd", 7e6, shape=formula(density)),
        b.normfactor("n", samples="qcd"),
        *(b.parameter(name, init=p, bounds=(-50, 50)) for name, p in parameters.items()),
        poi="n",
    )


def test_coefficients_near_zero_are_measured_however_correlated():
    starts = {"p2": 8, "p3": 5, "p4": 0, "p5": 0}
    edges, given = dijet(
        "(1 - x/13)**p2 * (x/13)**(-p3 - p4*log(x/13) - p5*log(x/13)**2)", **starts
    )
    nodes, weights = np.polynomial.legendre.leggauss(10)
    z = (edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2) / 13
    density = (1 - z) ** 8 * z**-5 * weights * np.diff(edges)[:, None]
    terms = [np.log(1 - z), np.log(z), np.log(z) ** 2, np.log(z) ** 3]
    scores = [(density * each).sum(axis=1) / density.sum(axis=1) for each in terms]
    information = 7e6 * np.cov(scores, aweights=density.sum(axis=1), ddof=0)
    best = hl.fit(given, asimov=True)
    expected = np.sqrt(np.linalg.inv(information).diagonal())
    assert list(map(best.uncertainty, starts)) == pytest.approx(expected, rel=1e-3)
    assert not best.warnings
    assert "undetermined" not in {f.kind for f in hl.check(given).findings if f.severity != "minor"}


def test_coefficients_that_only_come_as_a_sum_are_still_flat():
    best = hl.fit(dijet("x**(p - 5) * x**q", p=0, q=0)[1], asimov=True)
    assert "do not determine 'p', 'q'" in best.warnings[0]


@pytest.mark.parametrize("n_background", [500, 5000])
@pytest.mark.parametrize(
    ("peak", "unit"),
    [
        (b.shape("gaussian", mean="m", sigma="s"), 1),
        (b.shape("gaussian", mean="10 - 2*m", sigma="s"), -2),
        (formula(BELL), 1),
    ],
)
def test_a_very_narrow_peak_is_found_far_from_its_start(peak, unit, n_background):
    random = np.random.default_rng(1)
    signal = random.normal(3.3123, 1e-4, 40)
    events = np.append(signal, random.uniform(0, 10, n_background))
    shapes = {"ns": peak, "nb": FLAT}
    best = hl.fit(workspace(events, (0, 10), shapes, m=(1, 0, 10), s=(2e-4, 5e-5, 1e-3)))
    assert 10 * (unit < 0) + unit * best["m"] == pytest.approx(signal.mean(), abs=1e-5)
    assert best["ns"] == pytest.approx(40, abs=1.5)


def test_a_bias_test_names_no_bins_of_its_own():
    shapes = {"ns": b.shape("gaussian", mean=5, sigma=0.2), "nb": FLAT}
    found = hl.bias(workspace([1.0, 5.1, 8.0], (0, 10), shapes), workers=1)
    assert found.largest.spurious == pytest.approx(0, abs=1e-3)
    assert not any("c[" in warning for warning in found.warnings)


def peak_on_flat(weight=1.0, **starts):
    random = np.random.default_rng(1)
    events = np.append(random.normal(3, 0.05, 100), random.uniform(0, 10, 1000))
    shapes = {"ns": b.shape("gaussian", mean="m", sigma="s"), "nb": FLAT}
    weights = np.full(len(events), weight)
    return workspace(events, (0, 10), shapes, weights=weights, s=(0.05, 0.01, 1), **starts)


@pytest.mark.parametrize("start", [-1, 5])
def test_a_peak_whose_bounds_let_it_leave_the_range_is_found(start):
    near, far = (hl.fit(peak_on_flat(m=each)) for each in ((3, 2, 4), (start, -1000, 1000)))
    assert far.twice_nll == pytest.approx(near.twice_nll, abs=1e-5)


def test_the_common_size_of_the_weights_changes_no_relative_uncertainty():
    def relative(weight):
        given = peak_on_flat(weight, m=(3, 2, 4))
        found = hl.interval(given)
        return np.array([found.lower, found.upper, hl.fit(given).uncertainty("ns")]) / weight

    assert relative(1e-5) == pytest.approx(relative(2), rel=3e-3)


def test_weights_too_small_for_the_tolerance_of_a_fit_are_refused():
    with pytest.raises(hl.HistlikeError, match="typically 1e-06"):
        hl.interval(peak_on_flat(1e-6, m=(3, 2, 4)))


def test_a_peak_is_found_from_any_start_however_wide_it_may_become():
    random = np.random.default_rng(1)
    events = np.append(random.normal(0.9, 0.18, 50), random.exponential(6, 150))
    peak = b.shape("crystal_ball", mean="m", sigma="s", alpha_left=1.5, n_left=3)
    shapes = {"ns": peak, "nb": b.shape("exponential", slope="k")}

    def depth(m, s):
        starts = {"m": (m, -100, 100), "s": (s, 0.04, 1.8), "k": (0, -5, 5)}
        return hl.fit(workspace(events[events < 10], (0, 10), shapes, **starts)).twice_nll

    found = [depth(m, s) for m in (3, 6, 9) for s in (0.3, 1.4)]
    assert found == pytest.approx([depth(0.9, 0.18)] * 6, abs=1e-4)
