"""The commands, on the examples in the extended format."""

import runpy

import extended_models as e
import helpers as h
import numpy as np
import pytest

import histlike as hl

COUPLINGS, SPECTRUM = h.EXAMPLES / "couplings.json", h.EXAMPLES / "spectrum.json"


def test_the_examples_are_what_their_script_writes():
    made = runpy.run_path(h.EXAMPLES / "make_extended.py")
    assert made["couplings"].to_json() == h.read(COUPLINGS)
    assert made["spectrum"].to_json() == h.read(SPECTRUM)


@pytest.mark.parametrize(
    ("path", "poi"),
    [(COUPLINGS, "mu_VBF"), (SPECTRUM, None)],
    ids=["formulas and several POIs", "Gaussian"],
)
def test_a_report_answers_every_question(path, poi, tmp_path):
    page = tmp_path / "report.html"
    result = hl.report(path, page, poi=poi, workers=1)
    # The spectrum's POI is a Wilson coefficient, which is no signal strength.
    assert set(result.notes) == ({"significance", "limit"} if path == SPECTRUM else set())
    assert result.impacts.poi == result.interval.parameter == (poi or result.fit.pois[0])
    assert ("All POIs" in page.read_text()) == (path == COUPLINGS)


def test_summary_and_compatibility(histlike, tmp_path):
    plot, model = tmp_path / "pois.png", hl.load(COUPLINGS).model("strengths")
    chosen = COUPLINGS, "--measurement", "strengths"
    shown = histlike("summary", *chosen, "--breakdowns", "--top-impacts", 1, "--plot", plot).json
    assert [poi["value"] for poi in shown["pois"]] == pytest.approx(
        [hl.fit(model)[n] for n in model.pois], abs=1e-4
    )
    assert shown["breakdowns"].keys() == shown["impacts"].keys() == set(model.pois)
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert (
        "also allowed"
        in histlike("summary", COUPLINGS, "--channel", "[di]*", "--table", "text").stdout
    )

    tested = histlike("compatibility", *chosen, "--poi", "mu_VBF=0").json
    assert tested["z"] == pytest.approx(hl.significance(model, poi="mu_VBF").observed)
    assert "p-value" in histlike("compatibility", *chosen, "--common", "--table", "text").stdout


@pytest.mark.parametrize("poi", ["k", "mu"])
def test_toys_of_a_square_are_those_of_the_plain_model(poi):
    plain = hl.build.counting(signal=[4], background=[3], observed=[2]).to_json()
    model = e.model(e.extended(plain, e.new("k", 1, (0, 9)), expressions={"mu": "k**2"}, poi=poi))
    expected = hl.cls(e.model(plain), toys=20_000, seed=1, workers=1).observed
    result = hl.cls(model, toys=600, seed=1, workers=1)
    assert result.observed == pytest.approx(expected, abs=3 * result.toys.uncertainties["CLs_obs"])
    assert result.toys.failed == 0


def test_the_posterior_of_a_formula_follows_from_the_draws():
    pytest.importorskip("nutpie")
    document = e.extended(e.measured([1, 2], [[1, 0.5], [0.5, 2]]), expressions={"sum": "a + b"})
    result = hl.posterior(e.model(document), "sum", seed=1, workers=1, draws=1500)
    np.testing.assert_array_equal(result.samples["sum"], result.samples["a"] + result.samples["b"])
    assert (result.mean, result.std) == pytest.approx((3, 2), abs=4 * result.mc_uncertainty.mean)


@pytest.mark.parametrize("path", [COUPLINGS, SPECTRUM])
def test_a_release_gives_the_workspace_back_and_verifies(path, histlike, tmp_path):
    folder = hl.publish(path, tmp_path / "release", workers=1).directory
    assert histlike("verify", folder).status == 0
    (name,) = (each["metadata"]["name"] for each in h.read(folder / "patchset.json")["patches"])
    files = folder / "BkgOnly.json", folder / "patchset.json"
    assert hl.diff(histlike("patchset", "apply", *files, "--name", name).json, path).same
    assert "pyhf cls" not in (folder / "README.md").read_text()
