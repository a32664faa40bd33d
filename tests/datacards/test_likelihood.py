"""The likelihood of a card: against its formulas in NumPy, and against Combine's own numbers."""

import helpers as h
import numpy as np
import pytest
import random_cards
from scipy.optimize import minimize

import histlike as hl

LISTING = h.SHARED / "combine" / "reference.json"
REFERENCE = h.read(LISTING)["cards"] if LISTING.exists() else {}


def cards_with(key):
    return [name for name, card in REFERENCE.items() if key in card] or ["absent"]


def real_model(name):
    folder, card = h.shared("combine/reference.json").parent, REFERENCE[name]
    return hl.load(folder / card["directory"] / card["card"], mass=card["mass"]).model(), card


@pytest.mark.parametrize("seed", range(40))
def test_random_cards_have_combines_likelihood(seed, tmp_path):
    card = random_cards.random_card(seed)
    model = hl.load(random_cards.write(card, tmp_path)).model()
    points = random_cards.points(model, seed)
    ours = np.array([model.twice_nll(point) / 2 for point in points])
    theirs = np.array([random_cards.nll(card, point) for point in points])
    assert ours - ours[0] == pytest.approx(theirs - theirs[0], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("name", cards_with("delta_nll"))
def test_real_cards_have_combines_parameters_and_likelihood(name):
    model, card = real_model(name)
    p, listed = model.parameters, card["parameters"]
    assert set(p.labelled(~p.fixed)) == set(listed)
    for label, (start, lower, upper, *_) in listed.items():
        i, ends = p.index(label), (-np.inf if lower is None else lower, upper or np.inf)
        # ROOT's quantile of the χ² distribution is good to about 1e-4 this far out.
        assert (p.init[i], p.lower[i], p.upper[i]) == pytest.approx((start, *ends), rel=2e-4)

    def nll(column):
        return model.twice_nll({label: row[column] for label, row in listed.items()}) / 2

    for column, point in enumerate(("poi", "inner", "outer"), start=3):
        assert nll(column) - nll(0) == pytest.approx(card["delta_nll"][point], rel=1e-7, abs=1e-6)


def test_the_asimov_data_of_a_gmn_are_combines():
    model, card = real_model("synthetic-counting")
    blind = hl.limit(model, asimov=True)
    assert blind.expected[2] == pytest.approx(card["limits_blind"]["expected"][2], rel=2e-4)
    wanted = card["prefit_expected_significance"]["value"]
    assert hl.significance(model, asimov=True).expected == pytest.approx(wanted, rel=1e-4)
    assert any("N + 1 events for 'side', 'empty'" in each for each in blind.warnings)


@pytest.mark.parametrize("count", [0, 4])
def test_asimov_data_expect_one_more_event_than_a_sideband_has(card, count):
    header = f"bin c\nobservation 9\nbin c c\nprocess sig bkg\nprocess 0 1\nrate 5 {2 * count}\n"
    model = hl.load(card(f"g gmN {count} - 2", header)).model()
    # The sideband measures g = N, and the signal takes up the rest of 5 + 2(N + 1) events.
    best = hl.fit(model, asimov=True)
    assert (best["r"], best["g"]) == pytest.approx((7 / 5, count), abs=1e-4)
    assert hl.fit(model, inject=2)["r"] == pytest.approx(12 / 5, abs=1e-4)
    assert not [each for each in hl.check(model).findings if each.kind == "closure"]


@pytest.mark.parametrize("name", cards_with("impacts"))
def test_impacts_by_intervals_are_combines(name):
    model, card = real_model(name)
    found = hl.impacts(model, method="interval", workers=1)
    assert list(found)[:5] == [each["name"] for each in card["impacts"]["top"][:5]]
    for each in card["impacts"]["top"]:
        ours = found[each["name"]]
        assert ours.interval == pytest.approx(each["interval"], abs=2e-3)
        assert (ours.postfit_down, ours.postfit_up) == pytest.approx(each["delta_r"], abs=1e-3)


@pytest.mark.parametrize("name", cards_with("saturated_gof"))
def test_blind_limits_and_the_saturated_statistic_are_combines(name):
    model, card = real_model(name)
    expected = hl.limit(model, asimov=True).expected[2]
    assert expected == pytest.approx(card["limits_blind"]["expected"][2], rel=5e-4)
    statistic = hl.gof(model, toys=1, workers=1).statistic
    assert statistic == pytest.approx(card["saturated_gof"]["value"], abs=1e-4)


def test_impacts_by_intervals_hold_each_parameter_at_the_ends_of_its_interval(card):
    model = hl.load(card("skew lnN - 0.7/1.1 - 0.95/1.3\nk rateParam * bkg 1 [0.9,3]")).model()
    free = hl.impacts(model, method="interval", workers=1)
    assert "shift stopped at a bound" in free["k"].flags
    for name in ("skew", "k"):
        for end, change in zip(
            free[name].interval, (free[name].postfit_down, free[name].postfit_up), strict=True
        ):
            rise, r = min_over_others(model, name, end)
            assert rise == pytest.approx(1, abs=2e-3) or (end == 0.9 and rise < 1)
            assert change == pytest.approx(r - free.value, abs=1e-3)


def min_over_others(model, name, value):
    """Return by SciPy the rise of −2 ln L with one parameter held, and the POI there."""
    held = model.parameters.index(name)
    ranges = {"k": (0.9, 3), "r": (-1.5, 20), "skew": (-2, 2)}
    bounds = [ranges[label] for label in model.labels]
    best = minimize(model.twice_nll, model.parameters.init, bounds=bounds, tol=1e-13)
    bounds[held] = value, value
    start = np.where(np.arange(len(bounds)) == held, value, best.x)
    found = minimize(model.twice_nll, start, bounds=bounds, tol=1e-13)
    return found.fun - best.fun, found.x[model.parameters.index("r")]
