import cabinetry
import helpers as h
import numpy as np
import pytest
from oracles import SIGNED, counting, example, gaussian, published_model, pyhf_model, shift

import histlike as hl


@pytest.fixture(scope="module")
def constrained():
    """μ + 2a is measured as 4 ± 1, and a itself as 1 ± 1 in a control region and 0 ± 1 before."""
    many, sigma = 1e12, 1e6
    signal_region = h.channel(
        "SR",
        [many + 4 * sigma],
        h.sample("s", [sigma], h.normfactor()),
        h.sample("b", [many], shift("a", 2)),
    )
    control_region = h.channel("CR", [many + sigma], h.sample("b", [many], shift("a", 1)))
    return hl.load(h.workspace(signal_region, control_region, parameters=SIGNED)).model()


def test_the_three_definitions_in_the_gaussian_limit(constrained):
    sigma = 0.5**0.5
    for method in ("refit", "covariance"):
        a = hl.impacts(constrained, method=method)["a"]
        assert (a.pull, a.constraint) == pytest.approx((0.5, sigma), rel=1e-4)
        changes = a.postfit_up, a.postfit_down, a.prefit_up, a.prefit_down
        assert changes == pytest.approx((-2 * sigma, 2 * sigma, -2, 2), rel=1e-4)
    a = hl.impacts(constrained, method="shifted")["a"]
    covariance = hl.fit(constrained).covariance[0, 1]
    assert (a.postfit_up, a.postfit_down) == pytest.approx((covariance, -covariance), rel=1e-4)
    assert covariance == pytest.approx(-1, rel=1e-4)


def test_shifting_a_poisson_constraint_matches_the_covariance():
    model = counting(10_500, 500, 10_000, h.shapesys("g", [100]))
    up = hl.impacts(model, method="shifted")["g[0]"].postfit_up
    assert up == pytest.approx(hl.fit(model).covariance[0, 1] / 0.01, rel=1e-3)


def test_the_ranking_agrees_with_cabinetry():
    document = h.read(h.EXAMPLES / "control_region.json")
    document["observations"][0]["data"], document["observations"][1]["data"] = [90, 55, 30], [918]
    document["observations"][0]["name"], document["observations"][1]["name"] = "SR", "CR"
    theirs = cabinetry.fit.ranking(*pyhf_model(document), tolerance=1e-3)
    ours = hl.impacts(hl.load(document).model())
    for index, label in enumerate(theirs.labels):
        for key in ("postfit_up", "postfit_down", "prefit_up", "prefit_down"):
            assert (getattr(ours[label], key) or 0) == pytest.approx(
                getattr(theirs, key)[index], abs=2e-3
            )
    assert [each.size for each in ours.impacts] == sorted(
        (each.size for each in ours.impacts), reverse=True
    )


@pytest.mark.parametrize("method", ["refit", "shifted"])
@pytest.mark.parametrize(
    "name", ["1Lbb/700_250.json.gz", "sbottom/600_280_150.json.gz", "2L2J/rjr_sr2l_isr.json.gz"]
)
def test_top_gives_the_head_of_the_full_ranking_on_any_number_of_workers(name, method):
    model = published_model(name)
    full = hl.impacts(model, method=method, workers=1).impacts
    assert hl.impacts(model, method=method, top=12, workers=3).impacts == full[:12]


def test_a_poi_at_zero_is_released():
    model = published_model("sbottom/600_280_150.json.gz")
    assert hl.fit(model)["mu_SIG"] == 0
    ranking, parts = hl.impacts(model, top=5), hl.breakdown(model)
    assert ranking.value < 0
    assert all(each.size > 0.05 * ranking.uncertainty for each in ranking.impacts)
    assert 0 < parts.statistical.up < parts.total.up < np.inf
    for result in (ranking, parts):
        assert any("lower bound of 'mu_SIG', 0, is released" in each for each in result.warnings)


def test_a_shift_stops_at_a_bound():
    settings = [*SIGNED, {"name": "b", "bounds": [[-0.5, 5]]}]
    result = hl.impacts(gaussian(2, shift("b", 0.75), parameters=settings))
    assert (result["b"].postfit_up, result["b"].postfit_down) == pytest.approx(
        (-0.75, 0.375), rel=1e-4
    )
    assert result["b"].flags == ("shift stopped at a bound",)
    assert "'b' would leave" in result.warnings[0]


def test_suspicious_parameters_are_flagged_and_factors_are_not_pulls():
    background = h.sample(
        "b", [1000, 1000], h.histosys("tilt", [1100, 900], [900, 1100]), h.normfactor("k")
    )
    lopsided = h.sample("b", [100], h.histosys("lopsided", [110], [110]))
    document = h.workspace(
        h.channel("CR", [1300, 700], background),
        h.channel("SR", [130], lopsided, h.sample("s", [20], h.normfactor())),
    )
    model = hl.load(document).model()
    pulls = hl.pulls(model)
    assert pulls["tilt"].flags == ("large pull", "over-constrained")
    assert [factor.name for factor in pulls.factors] == ["k", "mu"]
    assert pulls["k"].pull is hl.impacts(model)["k"].prefit_up is None
    assert hl.impacts(model, top=1)["lopsided"].flags == ("one-sided",)


def test_the_breakdown_of_a_gaussian_measurement():
    modifiers = (
        shift("jes_1", 0.3),
        shift("jes_2", 0.4),
        shift("pdf", 1.2),
        h.staterror("stat", [2e6]),
    )
    result = hl.breakdown(gaussian(2, *modifiers, parameters=SIGNED), groups={"Jets": ["jes_*"]})
    wanted = {"Jets": 0.5, "other systematics": 1.2, "MC statistics": 2, "statistical": 1}
    wanted |= {"systematic": 5.69**0.5, "total": 6.69**0.5}
    for name, size in wanted.items():
        assert (result[name].up, result[name].down, result[name].shifted) == pytest.approx(
            [size] * 3, rel=1e-3
        )
    assert result["Jets"].parameters == ("jes_1", "jes_2")


def test_shifted_observables_add_up_to_the_fits_uncertainty():
    model = example("shape_analysis")
    result = hl.breakdown(model)
    assert set(model.presentation.groups) <= {group.name for group in result.groups}
    parts = [each.shifted for each in (*result.groups, result.statistical)]
    assert np.linalg.norm(parts) == pytest.approx(result.total.shifted)
    # The Hessian also holds the curvature of the yields, which is no observable's share.
    assert result.total.shifted == pytest.approx(hl.fit(model).uncertainty("mu"), rel=0.01)
    # The statistical part is what shifting each bin's count gives.
    counts, best = model.likelihood.observed.counts, hl.fit(model)["mu"]
    responses = [
        hl.fit(model, data=counts + 0.01 * row)["mu"] - best for row in np.diag(counts**0.5)
    ]
    assert result.statistical.shifted == pytest.approx(100 * np.linalg.norm(responses), rel=1e-3)


def test_a_group_that_matches_nothing_is_refused():
    with pytest.raises(hl.HistlikeError, match="'Jets' is empty"):
        hl.breakdown(example("control_region"), groups={"Jets": ["JES*"]})
