"""The simplified likelihood, against closed forms, pyhf and the full likelihood."""

import json

import helpers as h
import numpy as np
import pyhf
import pytest
from hypothesis import given
from hypothesis import strategies as st

import histlike as hl

ON_OFF = h.workspace(
    h.channel("CR", [400], h.sample("top", [380.0], h.normfactor("k"))),
    h.channel(
        "SR",
        [45, 17],
        h.sample("signal", [3.0, 9.0], h.normfactor(), h.normfactor("k")),
        h.sample("top", [38.0, 19.0], h.normfactor("k")),
    ),
)


def background_of(workspace):
    """Return the nominal yields and the covariance that a simplified document states."""
    channels = workspace.to_json()["channels"]
    nominal = np.concatenate([c["samples"][0]["data"] for c in channels])
    shifts, start = {}, 0
    for sample in (c["samples"][0] for c in channels):
        bins = slice(start, start := start + len(sample["data"]))
        for each in sample["modifiers"]:
            row = shifts.setdefault(each["name"], np.zeros(len(nominal)))
            row[bins] = each["data"]["hi_data"] - nominal[bins]
    return nominal, sum(np.outer(row, row) for row in shifts.values())


def test_a_control_region_gives_its_poisson_uncertainty():
    result = hl.simplify(ON_OFF, control=["CR"])
    expected = np.array([40.0, 20.0])
    nominal, covariance = background_of(result.workspace)
    assert result.bins == ("SR[0]", "SR[1]")
    assert nominal == pytest.approx(expected, rel=1e-4)
    assert covariance == pytest.approx(np.outer(expected, expected) / 400, rel=1e-3)
    assert result.covariance == pytest.approx(covariance)
    assert hl.fit(result.workspace.model()).fixed == ("k",)


@given(st.integers(0, 10_000))
def test_a_linear_model_is_reproduced_and_no_data_count_twice(seed):
    random = np.random.default_rng(seed)
    samples = [h.sample("signal", random.uniform(2, 9, 3), h.normfactor())]
    for name in "abcd":
        nominal, shift = random.uniform(20, 40, 3), random.normal(0, 3, 3)
        samples.append(h.sample(name, nominal, h.histosys(name, nominal + shift, nominal - shift)))
    full, simple = hl.simplify(
        h.workspace(h.channel("SR", random.poisson(120, 3), *samples))
    ).effect.limits
    assert (simple.observed, *simple.expected) == pytest.approx(
        (full.observed, *full.expected), rel=1e-3
    )


def test_a_fit_of_the_result_gives_the_post_fit_background():
    source = h.EXAMPLES / "shape_analysis.json"
    result, full = hl.simplify(source), hl.load(source).model()
    for model, tolerance in (full, 1e-4), (result.workspace.model(), 0.01):
        totals = [c.postfit.total for c in hl.yields(model, background_only=True).channels]
        assert np.concatenate([t.values for t in totals]) == pytest.approx(
            result.background, rel=1e-4
        )
        found = np.concatenate([t.uncertainties for t in totals])
        assert found == pytest.approx(result.uncertainties, rel=tolerance)


def test_as_fitted_states_the_post_fit_covariance_and_warns():
    result = hl.simplify(h.EXAMPLES / "control_region.json", as_fitted=True)
    assert background_of(result.workspace)[1] == pytest.approx(result.covariance)
    assert any("counts them twice" in warning for warning in result.warnings)


def test_pyhf_gets_the_same_cls_from_the_command(histlike, tmp_path):
    source, file = h.EXAMPLES / "control_region.json", tmp_path / "covariance.json"
    run = histlike("simplify", source, "--covariance", file)
    workspace = pyhf.Workspace(run.json)
    model = workspace.model()
    ours = hl.cls(hl.load(run.json).model(), 1.0).observed
    assert pyhf.infer.hypotest(1.0, workspace.data(model), model) == pytest.approx(ours, rel=1e-3)
    assert "observed limit" in run.stderr
    assert (
        h.read(file)["effect"]["before"]["limit_obs"] == hl.limit(hl.load(source).model()).observed
    )


def test_blinded_counts_stay_out():
    result = hl.simplify(hl.load(ON_OFF, side_file={"channels": {"SR": {"blind": True}}}))
    assert result.workspace.to_json()["observations"][1]["data"] == pytest.approx(
        [40, 20], rel=1e-4
    )
    assert list(result.workspace.blinded) == ["SR"]
    assert json.dumps(result.to_json()["effect"]["after"]["limit_obs"]) == "null"


def test_what_cannot_be_compared_or_kept_is_explained():
    result = hl.simplify(h.EXAMPLES / "search/BkgOnly.json")
    assert result.effect is None
    assert "effect on the limit is unknown" in result.warnings[-1]
    with pytest.raises(hl.HistlikeError, match="none is left"):
        hl.simplify(ON_OFF, control="*")


@pytest.mark.parametrize("name", ["1Lbb/700_250.json.gz", "sbottom/600_280_150.json.gz"])
def test_published_limits_move_by_little(name):
    full, simple = hl.simplify(h.published(name)).effect.limits
    assert (simple.observed, simple.expected[2]) == pytest.approx(
        (full.observed, full.expected[2]), rel=0.15
    )


def test_a_clipped_signal_stays_clipped():
    signal = h.sample("signal", [4.0], h.normfactor(), h.histosys("x", [9.0], [-1.0]))
    full = h.workspace(
        h.channel("SR", [20], signal, h.sample("b", [20.0], h.normsys("n", 1.1, 0.9)))
    )
    full["channels"][0]["clip_samples"], full["version"] = True, "histlike-1"
    model = hl.simplify(full).workspace.model()
    assert model.expected_yields({"x": -2})["SR"]["signal"].tolist() == [0]


@pytest.mark.parametrize("count", [0, 1e-12, 1e-8, 1e-4])
def test_a_tiny_count_is_simplified_as_no_count_is(count):
    signal = h.sample("sig", [0.5], h.normfactor(), h.normsys("eff", 1.1, 0.9))
    background = h.sample("bkg", [0.2], h.normsys("xs", 1.3, 1 / 1.3))
    result = hl.simplify(h.workspace(h.channel("SR", [count], signal, background)))
    # With no events, −ln L = b + α²/2 for b = 0.2 × 1.3^α.
    alpha, slope = 0.0, np.log(1.3)
    for _ in range(20):
        alpha = -slope * (b := 0.2 * 1.3**alpha)
    assert result.background == pytest.approx([b], rel=1e-3)
    assert result.uncertainties == pytest.approx([slope * b / np.sqrt(1 + slope**2 * b)], rel=1e-3)
    full, simple = result.effect.limits
    assert simple.observed == pytest.approx(full.observed, rel=0.01)
