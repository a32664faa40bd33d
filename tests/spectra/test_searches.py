"""The bump hunt, the F-test and the bias test, against fits with SciPy alone."""

import hist
import numpy as np
import pytest
import spectrum_models as s
from scipy import optimize, special, stats

import histlike as hl

EDGES = np.linspace(s.LOW, s.HIGH, 31)
FLAT = {"type": "bernstein", "coefficients": [1]}
LINE = {"type": "chebyshev", "coefficients": ["a"]}


def falling(slope):
    shares = np.diff(np.exp(slope * (EDGES - s.LOW)))
    return shares / shares.sum()


def peak(mass):
    shares = np.diff(special.ndtr((EDGES - mass) / 2))
    return 20 * shares / shares.sum()


def fitted(counts, rates, start):
    """Return the deviance of a binned fit, and its parameters."""

    def deviance(p):
        rate = np.maximum(rates(*p), 1e-9)
        return 2 * np.sum(rate - counts + special.xlogy(counts, counts / rate))

    found = optimize.minimize(
        deviance,
        start,
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-10, "maxfev": 9000},
    )
    return found.fun, found.x


COUNTS = np.histogram(s.events(), EDGES)[0]


@pytest.fixture(scope="module")
def hunt():
    return hl.bump_hunt(hl.load(s.spectrum(bins=30)), "mass", toys=400, seed=1, workers=1)


def test_local_significances_are_those_of_plain_fits(hunt):
    null, _ = fitted(COUNTS, lambda n, slope: n * falling(slope), [300, -0.03])
    for mass, point in list(zip(hunt.masses, hunt.points, strict=True))[::6]:
        best, (mu, _, _) = fitted(
            COUNTS,
            lambda mu, n, slope, m=mass: mu * peak(m) + n * falling(slope),
            [0.1, 300, -0.03],
        )
        assert point.z == pytest.approx(np.sqrt(null - best) * (mu > 0), abs=2e-3)
    assert hunt.best.values[0] == pytest.approx(125, abs=2)


def test_each_limit_is_that_of_the_verb(hunt):
    alone = hl.limit(hl.load(s.spectrum(bins=30)), fixed={"mass": hunt.masses[7]})
    assert hunt.to_json()["points"][7]["limit_obs"] == pytest.approx(alone.observed, rel=1e-4)
    assert hunt.limits[7].expected == pytest.approx(alone.expected, rel=1e-4)


def test_toys_and_up_crossings_agree_on_the_global_significance(hunt):
    """By Rice's formula, a peak of width σ crosses u upwards L/(2π√2 σ) exp(−u/2) times."""
    rice = 40 / (2 * np.pi * np.sqrt(2) * np.hypot(2, 2 / 12**0.5)) * np.exp(-0.25)
    assert hunt.crossings.means[0] == pytest.approx(rice, rel=0.15)

    def nowhere_above(z):
        return special.ndtr(z) * np.exp(-rice * np.exp(0.25 - z * z / 2))

    one_sigma = optimize.brentq(lambda z: nowhere_above(z) - special.ndtr(1), 1, 4)
    assert hunt.thresholds[0].local_z == pytest.approx(
        one_sigma, abs=3 * hunt.thresholds[0].uncertainty
    )
    assert hunt.from_crossings.z < hunt.best.z - 0.5


def test_masses_are_half_a_width_apart():
    document = s.spectrum(s.PEAK | {"sigma": "mass / 50 - 1.5"})
    masses = hl.bump_hunt(
        hl.load(document), "mass", asimov=True, between=(110, 130), workers=1
    ).masses
    assert np.diff(masses) / (masses[1:] / 50 - 1.5) == pytest.approx(0.5, abs=0.05)


def test_an_unbinned_hunt_is_the_same_on_any_number_of_workers():
    model, options = (
        hl.load(s.spectrum()).model(),
        {"masses": [115, 125, 135], "toys": 60, "seed": 2},
    )
    one, two = (hl.bump_hunt(model, "mass", workers=n, **options) for n in (1, 2))
    assert one.to_json() == two.to_json()
    assert one.toys.failed == 0
    assert one.best.z == pytest.approx(hl.significance(model, fixed={"mass": 125}).observed)


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        (s.spectrum(), {"scan": "mas"}, "Did you mean 'mass'"),
        (s.spectrum(), {"scan": "mu"}, "is the POI"),
        (s.spectrum(), {"scan": "slope"}, "does not depend on 'slope'"),
        (s.spectrum(), {"scan": "mass", "between": (90, 120)}, "beyond the bounds"),
        (s.spectrum(), {"scan": "mass", "masses": [120], "points": 3}, "either the masses"),
        (s.spectrum(), {"scan": "mass", "fixed": ["mass"]}, "cannot be fixed too"),
        (s.spectrum(weights=[2] * 320), {"scan": "mass", "toys": 5}, "have weights"),
    ],
)
def test_a_hunt_that_cannot_be_made_is_refused(document, options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.bump_hunt(hl.load(document), **options)


def test_a_free_width_is_warned_of():
    result = hl.bump_hunt(hl.load(s.spectrum(s.PEAK | {"sigma": "sigma"})), "mass", masses=[125])
    assert ("sigma",) in [
        each.names for each in result.warnings if each.code == "free-signal-shape"
    ]


def test_the_f_test_is_that_of_plain_fits():
    result = hl.f_test(hl.load(s.spectrum(background=LINE, bins=30)), max_order=3, toys=300, seed=1)
    # The polynomials of one order are one family, whatever their basis.
    powers = np.array([np.diff(((EDGES - 130) / 30) ** (k + 1)) for k in range(4)])
    deviances = [
        fitted(COUNTS, lambda *c: np.array(c) @ powers[: len(c)], [160, -50, 10, 5][: n + 1])[0]
        for n in range(4)
    ]
    falls = -np.diff(deviances)
    assert [each.statistic for each in result.orders[1:]] == pytest.approx(falls, abs=1e-4)
    second = result.orders[2]
    assert second.p_value == pytest.approx(stats.chi2.sf(falls[1], 1), rel=1e-3)
    assert second.f_p_value == pytest.approx(
        stats.f.sf(falls[1] / deviances[2] * 27, 1, 27), rel=1e-3
    )
    assert second.p_toys.value == pytest.approx(second.p_value, abs=3 * second.p_toys.uncertainty)
    enough = next(n for n, fall in enumerate(falls) if stats.chi2.sf(fall, 1) > 0.05)
    assert result.chosen == f"order {enough}"


@pytest.mark.parametrize("family", ["exponential", "power", "bernstein"])
def test_order_one_of_a_family_is_the_plain_shape(family):
    shape = s.SHAPES[family][0] | ({"coefficients": [1, "f"]} if family == "bernstein" else {})
    workspace = hl.load(s.spectrum(background=shape))
    plain = hl.fit(workspace, fixed={"mu": 0, "mass": 125}).twice_nll
    assert hl.f_test(workspace, max_order=1).orders[1].twice_nll == pytest.approx(plain, abs=1e-5)


def test_the_f_test_takes_several_models_of_the_same_data():
    flat, line = (hl.load(s.spectrum(background=each)) for each in (FLAT, LINE))
    assert hl.f_test([flat, line]).orders[1].statistic == pytest.approx(
        hl.f_test(line, max_order=1).orders[1].statistic
    )
    with pytest.raises(hl.HistlikeError, match="Give nested models"):
        hl.f_test([line, flat])
    with pytest.raises(hl.HistlikeError, match=r"The data of .* differ"):
        hl.f_test([flat, hl.load(s.spectrum(background=LINE, values=[101, *s.events()[1:]]))])
    with pytest.raises(hl.HistlikeError, match="no background sample"):
        hl.f_test(hl.load(s.spectrum(background=s.SHAPES["formula"][0])))


def test_a_poi_that_is_a_mass_is_not_taken_for_a_signal_strength():
    document = s.spectrum()
    s.config_of(document)["poi"] = "mass"
    found = hl.f_test(hl.load(document), max_order=1).orders[1].twice_nll
    assert found == pytest.approx(hl.fit(hl.load(document)).twice_nll, abs=1e-5)
    with pytest.raises(hl.HistlikeError, match="no signal strength"):
        hl.bias(hl.load(document))
    assert hl.bias(hl.load(document), poi="mu").largest.ratio == pytest.approx(0, abs=1e-3)


TRUE = 3000 * falling(-0.03)


def spurious(mass):
    """The signal that a straight line finds in an exponential."""
    line = np.diff(((EDGES - 130) / 30) ** 2)
    return fitted(TRUE, lambda mu, n, a: mu * peak(mass) + n + a * line, [0, 100, -300])[1][0]


@pytest.mark.parametrize("bins", [None, 30])
def test_a_template_gives_the_spurious_signal_of_a_plain_fit(bins):
    model = hl.load(s.spectrum(background=LINE, bins=bins)).model()
    histogram = hist.Hist(hist.axis.Variable(EDGES), data=TRUE)
    for template in histogram, (TRUE, EDGES):
        result = hl.bias(model, template={"gg": template}, scan="mass", masses=[112, 130])
        found = [each.spurious for each in result.tests]
        assert found == pytest.approx([spurious(112), spurious(130)], abs=2e-3)
    assert min(found) < 0


def test_another_function_is_fitted_to_the_data_first():
    values = s.events(n_background=3000, n_signal=0)
    model, truth = (hl.load(s.spectrum(background=b, values=values)) for b in (LINE, s.FALLING))
    best = hl.fit(truth, fixed={"mu": 0, "mass": 125})
    edges = np.linspace(s.LOW, s.HIGH, 601)
    shares = np.diff(np.exp(best["slope"] * edges))
    template = {"gg": (best["n_bkg"] * shares / shares.sum(), edges)}
    expected, found = (
        hl.bias(model, template=template).largest,
        hl.bias(model, truth, toys=300, seed=1).largest,
    )
    assert (found.spurious, found.uncertainty) == pytest.approx(
        (expected.spurious, expected.uncertainty), rel=2e-3
    )
    assert found.ratio < -1
    assert found.pulls.mean == pytest.approx(
        found.ratio, abs=0.1 + 3 * found.pulls.mean_uncertainty
    )


def test_a_model_is_unbiased_against_itself_and_tries_each_choice_of_an_envelope():
    document = s.spectrum(background=s.envelope(), values=s.events(n_background=3000), bins=30)
    result = hl.bias(
        hl.load(document), inject=[0, 3], fixed={"gg_background_choice": 0, "mass": 125}
    )
    found = {(each.truth, each.injected): each.spurious for each in result.tests}
    assert [found["exp", 0], found["exp", 3]] == pytest.approx([0, 0], abs=1e-3)
    assert found["pow", 0] < -0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": {"gg": TRUE}}, "needs rising edges"),
        ({"template": {"gg": (TRUE, EDGES + 1)}}, "different ranges"),
        ({"template": {"yy": (TRUE, EDGES)}}, "no channel 'yy'"),
        ({"template": {"gg": (-TRUE, EDGES)}}, "negative count"),
        ({"points": 3}, "Name the parameter"),
        ({"inject": []}, "Give finite values"),
    ],
)
def test_a_bad_truth_is_refused(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.bias(hl.load(s.spectrum()), **options)


def test_check_finds_a_polynomial_with_a_free_scale_in_any_choice():
    loose = {"type": "bernstein", "coefficients": ["f", "1 + a"]}
    found = hl.check(
        hl.load(s.spectrum(background=s.envelope(first=s.FALLING, second=loose)))
    ).findings
    assert [(each.kind, each.parameter in "af") for each in found] == [("undetermined", True)]


def test_the_commands_print_and_plot(histlike, tmp_path):
    files = {"line": tmp_path / "line.json", "flat": tmp_path / "flat.json"}
    hl.load(s.spectrum(background=LINE)).save(files["line"])
    hl.load(s.spectrum(background=FLAT)).save(files["flat"])
    hunted = histlike(
        "bump-hunt", files["line"], "--scan", "mass", "--points", 3, "--plot", tmp_path / "a.png"
    )
    assert [point["values"] for point in hunted.json["points"]] == [[110], [130], [150]]
    assert histlike("f-test", files["flat"], "--against", files["line"]).json["chosen"] == "model 2"
    tested = histlike("bias", files["flat"], "--truth", files["line"], "--plot", tmp_path / "b.png")
    assert tested.json["largest"]["truth"] == "line.json"
    assert {path.name for path in tmp_path.glob("*.png")} == {"a.png", "b.png"}
