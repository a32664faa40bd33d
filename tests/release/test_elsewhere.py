"""The look-elsewhere effect, against closed forms."""

import itertools
import math

import numpy as np
import pytest
from helpers import channel, normfactor, normsys, sample, shapesys, workspace
from scipy.stats import norm, poisson
from searches import SEARCH, patchset, write_folder

import histlike as hl
from histlike.model.sampling import draw
from histlike.searches.look_elsewhere.excursions import Line, Plane
from histlike.searches.look_elsewhere.points import Search, common_backgrounds


def adding(yields, *modifiers):
    value = sample("signal", list(map(float, yields)), normfactor(), *modifiers)
    return [{"op": "add", "path": "/channels/0/samples/1", "value": value}]


def files(observed, expected, patches, *modifiers):
    counts = [float(n) for n in observed]
    plain = workspace(channel("SR", counts, sample("bkg", [expected] * len(counts), *modifiers)))
    labels = ("m1", "m2")[: len(next(iter(patches)))]
    return {"BkgOnly.json": plain, "patchset.json": patchset(plain, patches, labels)}


def search(*arguments):
    return hl.load_release(*files(*arguments).values())


def separate_bins(k, observed, expected):
    patches = {(i,): adding(10 * np.eye(k)[i]) for i in range(k)}
    return search([observed, *[expected] * (k - 1)], expected, patches)


def bumps(shape, width, step, z):
    """Gaussian signals over 10⁴ events a bin, and an excess of z in the middle."""
    bins = np.array(list(itertools.product(*map(range, shape))))

    def bump(centre):
        height = np.exp(-np.sum((bins - centre) ** 2, axis=1) / (2 * width**2))
        return 100 * height / np.linalg.norm(height)

    centres = list(itertools.product(*(np.arange(2, n - 2, step).tolist() for n in shape)))
    observed = 1e4 + z * bump(centres[len(centres) // 2])
    return search(observed, 1e4, {centre: adding(bump(centre)) for centre in centres})


@pytest.mark.parametrize(("observed", "expected"), [(10_230, 10_000.0), (7, 2.0)])
def test_independent_bins(observed, expected):
    found = hl.look_elsewhere(separate_bins(8, observed, expected), toys=20_000, seed=1)
    q0 = 2 * (observed * math.log(observed / expected) - observed + expected)
    assert found.best.values == (0,)
    assert found.best.z == pytest.approx(math.sqrt(q0), rel=1e-5)
    local, toys = poisson.sf(observed - 1, expected), found.from_toys
    assert abs(found.best.p0_toys.value - local) < 3 * found.best.p0_toys.uncertainty
    assert abs(toys.p0 - (1 - (1 - local) ** 8)) < 3 * toys.p0_uncertainty < 0.15 * toys.p0
    assert toys.z == pytest.approx(norm.isf(toys.p0))
    assert toys.trials_factor == pytest.approx(toys.p0 / norm.sf(math.sqrt(q0)), rel=1e-4)
    assert any("too coarse" in warning for warning in found.warnings)
    for each in found.thresholds if expected > 100 else ():
        exact = norm.ppf(norm.cdf(each.global_z) ** (1 / 8))
        assert abs(each.local_z - exact) < 3 * each.uncertainty + 0.01  # counts are whole


def test_a_bump_hunt_agrees_with_toys_and_with_rices_formula():
    found = hl.look_elsewhere(bumps([40], 2.0, 1, 3.0), toys=6000, seed=1)
    toys, crossings = found.from_toys, found.from_crossings
    # With so many events, z is the signal's shape times the bins' Gaussian noise.
    shapes = np.exp(-((np.arange(40)[:, None] - np.arange(2, 38)) ** 2) / 8)
    z = np.random.default_rng(0).normal(size=(300_000, 40)) @ (shapes / np.hypot.reduce(shapes))
    exact = np.mean(z.max(axis=1) > found.best.z)
    assert abs(toys.p0 - exact) < 3 * toys.p0_uncertainty < 0.3 * exact
    assert exact < crossings.p0 < 1.15 * exact  # the formula is an upper bound
    # The field's correlation is exp(−Δ²/4w²), over a range of 35 bins.
    rice = 35 / (2 * math.pi * math.sqrt(2) * 2.0) * math.exp(-0.25)
    assert found.crossings.means[0] == pytest.approx(rice, rel=0.04)
    formula = found.best.p0 + found.crossings.means[0] * math.exp(-(found.best.z**2 - 0.5) / 2)
    assert crossings.p0 == pytest.approx(formula)


def test_the_euler_characteristic_agrees_with_toys():
    found = hl.look_elsewhere(bumps([11, 11], 1.7, 1, 2.5), toys=1500, seed=1)
    toys, euler = found.from_toys, found.from_crossings
    assert found.crossings.method == "Euler characteristic"
    assert abs(euler.p0 - toys.p0) < 3 * toys.p0_uncertainty < 0.3 * toys.p0


def test_counting_shapes():
    line = Line(np.array([[3.0], [0], [1], [2], [4]]))
    assert line.counts(np.array([[0, 9, 0, 9, 9], [9, 9, 9, 9, 9]])).tolist() == [[2], [0]]
    square = np.array(list(itertools.product(range(5), repeat=2)), dtype=float)
    ring, corners = np.abs(square - 2).max(axis=1) == 1, np.abs(square - 2).min(axis=1) == 2
    fields = 9.0 * np.array([ring, corners, np.ones(25)])
    assert Plane(square).counts(fields)[:, 0].tolist() == [0, 4, 1]


def test_without_toys_the_data_are_counted():
    patches = {(i,): adding(10 * np.eye(5)[i]) for i in range(5)}
    found = hl.look_elsewhere(search([100, 115, 100, 140, 90], 100.0, patches))
    assert (found.crossings.counted_on, found.crossings.means) == ("data", (2.0,))
    factor = math.exp(-(found[(3,)].z ** 2 - 0.5) / 2)
    assert found.from_crossings.p0 == pytest.approx(found.best.p0 + 2 * factor)
    assert found.from_crossings.p0_uncertainty == pytest.approx(math.sqrt(2) * factor)
    assert found.from_toys is found.toys is None


def test_points_share_counts_and_auxiliary_data_by_name():
    patches = {
        (1,): adding([5, 1], normsys("theory", 1.1, 0.9)),
        (2,): adding([1, 5], normsys("a_first", 1.2, 0.8), normsys("theory", 1.3, 0.7)),
    }
    release = search([30, 18], 20.0, patches, normsys("jes", 1.1, 0.9), shapesys("mc", [2, 2]))
    codes = {"normsys": "code4", "histosys": "code4p"}
    test = Search(release=release, poi=None, measurement=None, options={}, **codes)
    fits, warnings = common_backgrounds(test, [test.local(i)[1] for i in range(2)])
    models = [release.workspace(point).model() for point in release]
    a, b = (
        draw(model.likelihood, fit.truth[None], 4000, (1,), fit.rates["SR"][None])
        for model, fit in zip(models, fits, strict=True)
    )
    assert not warnings
    assert np.array_equal(a.counts, b.counts)
    for label in ("jes", "theory", "mc[0]", "mc[1]"):
        ours, theirs = (m.labels.index(label) for m in models)
        assert np.array_equal(a.auxdata[:, ours], b.auxdata[:, theirs])
    # They are distributed as one model's own toys are.
    own = draw(models[1].likelihood, fits[1].truth[None], 4000, np.random.default_rng(1))
    own, shared = np.hstack(own[:2]), np.hstack(b[:2])
    assert np.all(np.abs(own.mean(0) - shared.mean(0)) <= 0.1 * own.std(0))
    assert shared.std(0) == pytest.approx(own.std(0), rel=0.07)
    varying = shared[:, shared.std(0) > 0]
    assert np.abs(np.corrcoef(varying.T) - np.eye(varying.shape[1])).max() < 0.07


def test_a_gaussian_channel_is_thrown_with_its_own_width():
    document = workspace(channel("SR", [-3.0], sample("bkg", [-2.0], normfactor())))
    document["version"], document["observations"][0]["sigmas"] = "histlike-1", [7.0]
    counts = draw(hl.load(document).model().likelihood, np.ones((1, 1)), 10_000, (1,)).counts
    assert (counts.mean(), counts.std()) == pytest.approx((-2, 7), abs=0.2)


def test_one_signal_at_several_strengths_costs_no_trials():
    patches = {(k,): adding([5 * k, k]) for k in (1, 2, 3)}
    found = hl.look_elsewhere(
        search([32, 18], 20.0, patches, normsys("jes", 1.1, 0.9)), toys=2000, seed=1
    )
    assert found.from_toys.p0 == found.best.p0_toys.value > 0.002


def test_regions_are_chosen_by_expectation_and_thrown_apart(tmp_path):
    regions = {
        "A": files([120], 100.0, {(1,): adding([20]), (2,): adding([1])}),
        "B": files([100], 100.0, {(1,): adding([1]), (2,): adding([20])}),
    }
    write_folder(tmp_path, {f"{r}/{n}": f for r in regions for n, f in regions[r].items()})
    found = hl.look_elsewhere(tmp_path, toys=20_000, seed=1)
    assert [(point.region, point.z > 1) for point in found] == [("A", True), ("B", False)]
    exact = 1 - poisson.cdf(119, 100) ** 2
    assert abs(found.from_toys.p0 - exact) < 3 * found.from_toys.p0_uncertainty
    assert found.from_crossings is None
    assert "different regions" in " ".join(found.warnings)


@pytest.mark.parametrize("observed", [200, 5000])
def test_a_bound_where_no_toy_reaches_the_data(observed, tmp_path):
    found = hl.look_elsewhere(separate_bins(3, observed, 100.0), toys=1000)
    assert found.from_toys.is_bound
    assert found.from_toys.p0 == pytest.approx(0.003, rel=0.01)
    assert "> 2.75" in hl.table(found)
    hl.plot(found, tmp_path / "p.png")
    again = hl.look_elsewhere(separate_bins(3, observed, 100.0), toys=1000, seed=found.toys.seed)
    assert again.to_json() == found.to_json()


def test_no_excess():
    found = hl.look_elsewhere(separate_bins(3, 90, 100.0), toys=100, seed=1)
    assert (found.from_toys.p0, found.from_toys.z, found.from_crossings.z) == (1, 0, 0)


def test_a_blind_search_does_not_depend_on_the_data():
    a, b = (
        hl.look_elsewhere(separate_bins(3, n, 100.0), toys=500, seed=1, asimov=True)
        for n in (100, 150)
    )
    assert a.to_json() == b.to_json()
    assert a.best is a.from_toys is a.from_crossings is a.points[0].z is None
    assert a.thresholds[0].local_z > 1.4


def test_points_with_other_data_or_backgrounds():
    def second(path):
        change = {"op": "replace", "path": path, "value": [150.0]}
        return search([100], 100.0, {(1,): adding([5]), (2,): [*adding([5]), change]})

    with pytest.raises(hl.HistlikeError, match="different data in 'SR'"):
        hl.look_elsewhere(second("/observations/0/data"), toys=10)
    found = hl.look_elsewhere(second("/channels/0/samples/0/data"), toys=10)
    assert "another background" in " ".join(found.warnings)


def test_the_command(histlike, tmp_path):
    options = ("--toys", 100, "--seed", 2, "--plot", tmp_path / "map.png")
    found = histlike("look-elsewhere", SEARCH, *options).json
    assert found == hl.look_elsewhere(SEARCH, toys=100, seed=2, workers=1).to_json()
    assert (tmp_path / "map.png").exists()
    alone = hl.significance(hl.load_release(SEARCH).workspace(found["best"]["name"]).model())
    assert found["best"]["z"] == alone.observed == max(point["z"] for point in found["points"])
    assert "Only toys use 'seed'" in histlike("look-elsewhere", SEARCH, "--seed", 1).stderr
    assert "No point could be" in histlike("look-elsewhere", SEARCH, "--poi", "absent").stderr


def test_a_failed_point_is_reported(histlike, tmp_path):
    patches = {(1,): adding([5]), (2,): adding([5, 5]), (3,): adding([7])}
    folder = write_folder(tmp_path, files([120], 100.0, patches))
    run = histlike("look-elsewhere", folder, "--toys", 50, "--table", "text")
    assert run.status == 1
    assert "failed" in run.stdout
    assert "significance too high" in run.stderr
