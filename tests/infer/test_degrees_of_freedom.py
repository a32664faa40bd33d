"""The degrees of freedom of `gof` and `compatibility`, and the toys that replace χ²."""

import json

import helpers as h
import numpy as np
import pytest
from extended_models import extended, measured, new
from scipy.special import xlogy
from scipy.stats import chi2, norm, poisson
from searches import run

import histlike as hl


def model_of(*channels, **settings):
    return hl.load(h.workspace(*channels, **settings)).model()


@pytest.mark.parametrize(
    ("case", "ndof", "p_value"),
    [
        ("redundant-factors", 3, 0.0227),
        ("placeholder-bins", 8, 0.0111),
        ("factors-of-empty-bins", 3, 0.227),
    ],
)
def test_reference_cases(case, ndof, p_value):
    result = hl.gof(hl.load(h.CASES / f"gof-{case}.json").model())
    assert (result.ndof, result.calctype) == (ndof, "asymptotics")
    assert result.p_value == pytest.approx(p_value, rel=0.01)


def random_model(seed):
    """Return two channels with factors that may be redundant, and with placeholder bins."""
    random, channels = np.random.default_rng(seed), []
    n_bins = int(random.integers(4, 8))
    filled = np.arange(n_bins) >= random.integers(3)
    shape = [h.shapefactor("shape")] * int(random.integers(2))
    for name in ("CR", "SR"):
        rows = np.where(filled, random.uniform(200, 2000, (3, n_bins)), 1e-6)
        factors = [h.normfactor(k) for k in ("a", "b", name) if random.random() < 0.6]
        samples = (
            h.sample("signal", rows[0], h.normfactor()),
            h.sample("main", rows[1], *factors, *shape),
            h.sample(
                "rest", rows[2], h.normsys("x", 1.1, 0.9), h.staterror(name * 2, rows[2] / 30)
            ),
        )
        channels.append(h.channel(name, random.poisson(rows.sum(axis=0)).tolist(), *samples))
    return model_of(*channels)


@pytest.mark.parametrize("seed", range(12))
def test_the_degrees_of_freedom_are_the_mean_of_the_toys(seed):
    result = hl.gof(random_model(seed), toys=1500, seed=seed, workers=1)
    toys = result.toys.distributions[0].toys
    assert toys.mean() == pytest.approx(result.ndof, abs=0.45)


def test_thousands_of_placeholders_and_per_bin_factors_count_for_nothing():
    padding = [1e-9] * 3000
    free = h.sample("free", [50.0] * 3000 + padding, h.shapefactor("shape"))
    known = h.sample("known", [100.0, 200.0, *padding], h.normfactor())
    result = hl.gof(
        model_of(
            h.channel("CR", [60] * 3000 + [0] * 3000, free),
            h.channel("SR", [115, 185] + [0] * 3000, known),
        )
    )
    wanted = 2 * (115 * np.log(1.15) + 185 * np.log(0.925))
    assert (result.ndof, result.calctype) == (1, "asymptotics")
    assert result.p_value == pytest.approx(chi2.sf(wanted, 1), rel=1e-3)


def deviance(n, nu):
    return 2 * (nu - n + xlogy(n, n / np.maximum(nu, 1e-300)))


def test_few_events_agree_with_the_exact_sum():
    observed, shares = np.array([3, 0, 0]), np.array([0.2, 0.3, 0.5])
    model = model_of(h.channel("SR", observed.tolist(), h.sample("s", shares, h.normfactor())))
    counts = np.indices((16,) * 3).reshape(3, -1).T
    statistics = deviance(counts, counts.sum(axis=1, keepdims=True) * shares).sum(axis=1)
    chances = poisson.pmf(counts, 3 * shares).prod(axis=1)
    exact = chances[statistics >= deviance(observed, 3 * shares).sum() - 1e-9].sum()
    result = hl.gof(model, workers=1)
    assert (result.calctype, result.toys.seed) == ("toybased", 0)
    assert result.p_value == pytest.approx(exact, abs=3 * result.toys.uncertainties["p_value"])
    assert result.toys.uncertainties["p_value"] < 0.1 * exact
    assert hl.gof(model).to_json() == result.to_json()
    assert hl.gof(model, seed=5).toys.seed == 5


def with_deficit(factor="mu"):
    samples = h.sample("b", [1e4, 1e4]), h.sample("s", [100, 0], h.normfactor(factor))
    return h.workspace(h.channel("SR", [9850, 10100], *samples))


@pytest.mark.parametrize("squared", [False, True])
def test_a_poi_on_its_bound_gives_the_mixture_of_chi_squares(squared):
    document = with_deficit()
    if squared:
        document = extended(with_deficit("k2"), new("mu"), expressions={"k2": "mu**2"})
    result = hl.gof(hl.load(document).model(), workers=1)
    wanted = (chi2.sf(result.statistic, 1) + chi2.sf(result.statistic, 2)) / 2
    assert result.calctype == "toybased"
    assert result.p_value == pytest.approx(wanted, abs=3 * result.toys.uncertainties["p_value"])


def test_the_command_says_its_method_and_takes_another(tmp_path):
    (file := tmp_path / "w.json").write_text(json.dumps(with_deficit()))
    assert json.loads(run("gof", file).out)["calctype"] == "toybased"
    forced = json.loads(run("gof", file, "--calctype", "asymptotics").out)
    assert forced["p_value"] == pytest.approx(chi2.sf(forced["statistic"], 1))
    assert "does not hold" in forced["warnings"][0]
    with pytest.raises(hl.HistlikeError, match="calctype"):
        hl.gof(hl.load(file).model(), calctype="chi2")


def test_toys_leave_out_blinded_bins_and_validation_regions():
    def region(name, counts):
        return h.channel(name, counts, h.sample("b", [100.0] * len(counts), h.normfactor()))

    document = extended(h.workspace(region("SR", [90, 110, 100, 7, 7]), region("VR", [7] * 4)))
    document["observations"][0]["blind"] = [3, 4]
    document["observations"][1]["validation"] = True
    result = hl.gof(hl.load(document).model(), toys=2000, seed=1, workers=1)
    assert result.ndof == 2
    assert result.toys.distributions[0].toys.mean() == pytest.approx(2, abs=0.2)


def test_published_toys_agree_with_the_chi_square():
    model = hl.load(h.published("ttbar/workspace.json.gz")).model()
    result, thrown = hl.gof(model), hl.gof(model, toys=500, seed=1, workers=1)
    assert result.calctype == "asymptotics"
    assert result.p_value == pytest.approx(thrown.p_value, abs=0.06)


SHARES = {f"f{name}": f"{name} / (a + b + c)" for name in "abc"}


def test_shares_that_add_up_to_one_have_a_degree_of_freedom_fewer():
    values = np.array([10.0, 11.0, 12.5])
    model = hl.load(extended(measured(values, [1, 1, 1]), expressions=SHARES)).model()
    wanted = np.sum((values - values.mean()) ** 2)
    result = hl.compatibility(model, dict.fromkeys(SHARES, 1 / 3))
    assert result.ndof == 2
    assert result.p_value == pytest.approx(chi2.sf(wanted, 2), rel=1e-3)
    assert hl.compatibility(model, {"fa": 0.3, "fb": 0.3}).ndof == 2
    assert hl.compatibility(model, {"fa": 0.3, "fb": 0.3, "fc": 0.4, "a": 10}).ndof == 3
    equal = hl.compatibility(model, SHARES.keys(), common=True)
    assert (equal.ndof, equal.statistic) == (2, pytest.approx(wanted, rel=1e-3))


def test_pois_that_the_data_cannot_tell_apart_count_once():
    samples = [h.sample(name, [5e5, 5e5], h.normfactor(name)) for name in "ab"]
    model = model_of(h.channel("SR", [1_002_000, 1_001_000], *samples), poi="a b")
    result = hl.compatibility(model)
    assert result.ndof == 1
    assert result.p_value == pytest.approx(2 * norm.sf(3000 / 2e6**0.5), rel=0.01)
    with pytest.raises(hl.HistlikeError, match="cannot test"):
        hl.compatibility(model, ["a"])


def test_components_and_constrained_parameters_count_once_each():
    free = h.sample("free", [50.0] * 4, h.shapefactor("shape"), h.normsys("x", 1.1, 0.9))
    model = model_of(h.channel("SR", [40, 50, 60, 70], free), poi="shape[0]")
    assert hl.compatibility(model, ["shape[0]", "shape[2]", "x"]).ndof == 3
    assert hl.compatibility(model, ["shape"], common=True).ndof == 3
