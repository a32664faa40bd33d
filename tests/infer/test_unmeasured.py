"""What the data do not measure has an infinite uncertainty, and the rest keeps its own."""

import math

import helpers as h
import numpy as np
import pytest
from extended_models import extended, new

import histlike as hl

BOUNDS = [(0, 10), (0, 1e4), (-3e4, 3e4), (1, 50)]
FORMULAS = {"twice": "2 * k", "square": "k**2", "other": "3 * mu"}


def unseen(how, bounds, poi="mu"):
    """Return a model in which A measures μ = 1 ± 1 and nothing measures k, and fit options."""
    signal = h.sample("s", [10], h.normfactor("mu")), h.sample("b", [90])
    if how == "placeholder":
        signal += (h.sample("t", [1e-9], h.normfactor("k")),)
    hidden = h.sample("t", [20], h.normfactor("k")), h.sample("b", [5], h.normsys("n", 1.2, 0.8))
    document = h.workspace(h.channel("A", [100], *signal), h.channel("B", [25], *hidden), poi=poi)
    workspace = hl.load(extended(document, new("k", 1, bounds), expressions=FORMULAS))
    if how == "blinded":
        return workspace.blind(["B"]).model(), {}
    return workspace.model(), {"channels": ["A"]}


@pytest.mark.parametrize("optimizer", ["auto", "minuit"])
@pytest.mark.parametrize("bounds", BOUNDS)
@pytest.mark.parametrize("how", ["unchosen", "blinded", "placeholder"])
def test_a_factor_that_no_fitted_bin_measures(how, bounds, optimizer):
    model, options = unseen(how, bounds)
    options |= {"optimizer": optimizer}
    best = hl.fit(model, **options)
    assert [best.uncertainty(name) for name in ("k", "twice", "square")] == [math.inf] * 3
    assert (best.uncertainty("mu"), best.uncertainty("other")) == pytest.approx((1, 3), rel=1e-3)
    assert np.isfinite(best.correlation).all()
    assert hl.pulls(model, **options)["k"].uncertainty == math.inf
    assert hl.impacts(model, **options, workers=1)["k"].uncertainty == math.inf
    found = hl.yields(model, **options)
    assert found["A"].postfit.total.sum_uncertainty == pytest.approx(10, rel=1e-3)
    assert found["B"].postfit.samples["b"].sum_uncertainty == pytest.approx(1, rel=0.05)
    if "k" not in best.at_bound:  # where the yields hold it
        assert found["B"].postfit.total.sum_uncertainty == math.inf
        assert found["B"].postfit.samples["t"].uncertainties.tolist() == [math.inf]


def cancelling(form, bounds):
    """Return a model that measures only the product or the sum of mu and k, as 2 ± 0.2."""
    if form == "product":
        samples = [h.sample("s", [50], h.normfactor("mu"), h.normfactor("k"))]
    else:
        samples = [h.sample("s", [50], h.normfactor("mu")), h.sample("t", [50], h.normfactor("k"))]
    samples.append(h.sample("b", [0], h.histosys("n", [1e-3], [-1e-3])))
    formulas = {"both": "mu * k" if form == "product" else "mu + k", "twice": "2 * k"}
    document = h.workspace(h.channel("A", [100], *samples))
    settings = new("k", 1, bounds), new("mu", 1, bounds)
    return hl.load(extended(document, *settings, expressions=formulas)).model()


@pytest.mark.parametrize(
    ("form", "bounds"),
    [("product", (0, 10)), ("product", (0, 1e4)), ("sum", (-50, 50)), ("sum", (-3e4, 3e4))],
)
def test_a_factor_that_another_cancels(form, bounds):
    model = cancelling(form, bounds)
    best = hl.fit(model)
    assert best.uncertainty("both") == pytest.approx(0.2, rel=1e-3)
    assert best.uncertainty("twice") == math.inf
    for name in ("mu", "k"):  # A finite one must be real: that of the profile, up to a bound.
        ends = hl.interval(model, name)
        errors = np.abs(np.clip([ends.lower, ends.upper], *bounds) - best[name])
        assert best.uncertainty(name) >= 0.999 * errors.max()
    postfit = hl.yields(model)["A"].postfit
    assert postfit.total.sum_uncertainty == pytest.approx(10, rel=1e-3)
    of_signal = postfit.samples["s"].sum_uncertainty
    assert of_signal == (math.inf if form == "sum" else pytest.approx(10, rel=1e-3))
    for method in ("refit", "covariance", "shifted"):
        assert hl.impacts(model, method=method, workers=1)["n"].postfit_up is None
    assert math.isnan(hl.breakdown(model).systematic.shifted)
    assert hl.summary(model, ["both"]).covariance[0, 0] == pytest.approx(0.04, rel=1e-3)
    found = hl.check(model).groups["undetermined"]
    assert all("cannot be told apart" in finding.cause for finding in found)


@pytest.mark.parametrize("poi", ["k", "twice"])
@pytest.mark.parametrize("bounds", BOUNDS[:3])
def test_an_unmeasured_poi(poi, bounds):
    model, options = unseen("blinded", bounds, poi)
    assert hl.summary(model, **options).covariance[0, 0] == math.inf
    assert [each.cause for each in hl.check(model, channels=["A"]).groups["undetermined"]] == [
        "changes no yield that is fitted"
    ]
    # The bounds of k are all that limit its formula.
    widest = math.inf if poi == "k" else 2 * (bounds[1] - 1)
    assert hl.impacts(model, **options, workers=1).uncertainty >= 0.99 * widest
    total = hl.breakdown(model, **options).total
    assert min(total.up, total.shifted) >= 0.99 * widest


def test_a_turning_point_is_measured():
    samples = h.sample("s", [10], h.normfactor("mu")), h.sample("b", [100])
    document = h.workspace(h.channel("A", [100], *samples), poi="k")
    model = hl.load(extended(document, new("k", 0), expressions={"mu": "k**2"})).model()
    best = hl.fit(model)
    assert (best.uncertainty("k"), best.uncertainty("mu")) == pytest.approx((1, 1), rel=0.05)
    assert hl.yields(model)["A"].postfit.total.sum_uncertainty < math.inf


def test_a_report_shows_infinite_uncertainties(tmp_path):
    model, _ = unseen("blinded", (0, 1e4))
    result = hl.report(model, tmp_path / "report.html", workers=1)
    assert result.yields["B"].postfit.total.sum_uncertainty == math.inf
    assert "SHA-256" not in (tmp_path / "report.html").read_text()  # A model has no digest.


def test_pulls_and_impacts_agree_on_what_is_over_constrained():
    model = hl.load(h.CASES / "pulls-with-poi-on-bound.json").model()
    assert "mu" in hl.fit(model).at_bound
    pulls, impacts = hl.pulls(model), hl.impacts(model, workers=1)
    for pull in pulls.pulls:
        assert pull.constraint == pytest.approx(impacts[pull.name].constraint, rel=1e-4)
        assert ("over-constrained" in pull.flags) == (
            "over-constrained" in impacts[pull.name].flags
        )
