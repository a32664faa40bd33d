import json
import re

import helpers as h
import numpy as np
import pytest
import review_models as r
import shape_models as s
from matplotlib.text import Text

import histlike as hl

MODEL = r.search().model()


@pytest.mark.parametrize("mu", [None, 2.5])
def test_the_mixed_fit_is_that_of_pyhf_on_data_mixed_by_hand(mu):
    control, whole = r.PyhfFit(r.document(["CR"]), {"mu": 0}), r.PyhfFit(r.document(), {"mu": 1})
    fitted = dict(zip(control.minuit.parameters, control.values, strict=True)) | {"mu": mu or 1}
    truth = [fitted.get(name, 1) for name in whole.minuit.parameters]
    data = whole.data.copy()
    for name in "SRa", "SRb":
        data[whole.bins(name)] = whole.model.expected_data(truth)[whole.bins(name)]
    free, null = (r.PyhfFit(r.document(), fixed, data) for fixed in ({}, {"mu": 0}))

    options = {"asimov_in": "signal", "inject": mu}
    found = hl.fit(MODEL, **options)
    assert (found["mu"], found.uncertainty("mu")) == pytest.approx(free.estimate("mu"), abs=2e-3)
    z = hl.significance(MODEL, **options).observed
    assert z == pytest.approx(np.sqrt(null.minimum - free.minimum), abs=1e-3)
    shown = hl.yields(MODEL, **options)
    assert shown["SRa"].observed == pytest.approx(data[whole.bins("SRa")], rel=1e-4)
    assert [shown[name].observed.tolist() for name in ("CR", "VR")] == [[430, 262], [150, 41]]


def test_a_control_region_that_lowers_the_background_raises_the_significance():
    signal, top = h.sample("s", [30], h.normfactor()), h.sample("b", [100], h.normfactor("k"))
    control = h.channel("CR", [6e7], h.sample("b", [1e8], h.normfactor("k")))
    workspace = hl.load(h.workspace(control, h.channel("SR", [0], signal, top))).blind("SR")

    def z(s, b):
        return np.sqrt(2 * ((s + b) * np.log(1 + s / b) - s))

    assert hl.significance(workspace, asimov=True).expected == pytest.approx(z(30, 100), rel=1e-4)
    found = hl.significance(workspace, asimov_in="blinded", inject=2)
    assert (found.observed, found.expected) == pytest.approx((z(60, 60), z(30, 60)), rel=1e-4)


def test_what_is_injected_is_fitted_and_changes_no_expected_value():
    assert hl.fit(MODEL, inject=3)["mu"] == pytest.approx(3, abs=1e-4)
    injected, plain = hl.limit(MODEL, inject=3), hl.limit(MODEL, asimov=True)
    assert injected.expected == pytest.approx(plain.expected, rel=1e-4)
    assert injected.observed > 3
    assert hl.limit(MODEL, inject=0).observed == pytest.approx(plain.expected[2], rel=1e-3)
    null = hl.yields(MODEL, inject={"mu": 2}, fixed={"mu": 0})["SRb"]
    assert null.observed == pytest.approx([33 + 8 + 2 * 14])
    assert null.postfit.samples["signal"].sum == 0


def test_an_injected_nuisance_parameter_keeps_its_constraint():
    top = h.sample("b", [1e6], h.normsys("shift", 1.001, 1 / 1.001))
    found = hl.fit(hl.load(h.workspace(h.channel("SR", [0], top), poi="")), inject={"shift": 1})
    assert found["shift"] == pytest.approx(
        0.5, abs=2e-3
    )  # The data and the constraint weigh alike.


def test_a_formula_can_be_injected():
    couplings = hl.load(h.EXAMPLES / "couplings.json")
    assert hl.fit(couplings, inject={"ratio": 1.7})["ratio"] == pytest.approx(1.7, rel=1e-3)


QUESTIONS = [hl.fit, hl.limit, hl.yields, hl.gof, hl.leave_one_out, hl.poi_by_channel, hl.check]


@pytest.mark.parametrize("options", [{"asimov_in": "blinded"}, {"asimov_in": "SRb"}, {"inject": 2}])
def test_no_answer_depends_on_blinded_counts(options):
    one, other = (r.search(SRa=[71, n, 2 * n]).blind("SRa", bins=[1, 2]) for n in (3, 90))
    for ask in QUESTIONS:
        assert ask(one, **options).to_json() == ask(other, **options).to_json()
    assert hl.limit(one, **options).observed is not None


def test_a_blinded_range_of_events_gets_the_density_of_the_sidebands():
    events = s.peak_events(150, 2000)
    workspace = s.peak(events, s.gaussian(125.0, 2.0), blind=[[119, 131]])
    sidebands = hl.fit(workspace, fixed={"n_sig": 0})
    options = {"asimov_in": "blinded", "inject": 80}
    assert hl.fit(workspace, **options)["n_sig"] == pytest.approx(80, abs=0.5)
    spectrum = hl.yields(workspace, n_bins=12, **options)["mass"].spectrum
    x = np.linspace(119, 131, 120_001)
    density = s.peak_density(x, 80, sidebands["n_bkg"], sidebands["slope"]) * 1e-4
    real = np.histogram(events[(events < 119) | (events > 131)], spectrum.edges)[0]
    wanted = real + np.histogram(x, spectrum.edges, weights=density)[0]
    assert spectrum.observed == pytest.approx(wanted, rel=1e-3)
    assert hl.gof(workspace, inject=80, calctype="asymptotics").statistic < 1e-5


def texts(result, **options):
    return [each.get_text() for each in hl.plot(result, **options).findobj(Text)]


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"asimov_in": "signal"}, "mixed data"),
        ({"inject": 2}, "asimov data"),
        ({"data": MODEL.asimov({"mu": 2})}, "given data"),
    ],
)
def test_pseudo_data_are_not_called_observed(options, label):
    toys = {"toys": 100, "seed": 1, "workers": 1}
    drawn = [hl.cls_scan(MODEL, **options), hl.scan(MODEL, points=5, **options)]
    drawn += [hl.gof(MODEL, **toys, **options), hl.leave_one_out(MODEL, over="groups", **options)]
    listed = [ask(MODEL, **options) for ask in (hl.cls, hl.significance, hl.compare, hl.fit)]
    listed += [hl.model_independent(MODEL, "SRb", **options)]
    for words in [*map(hl.table, drawn + listed), *(" ".join(texts(each)) for each in drawn)]:
        assert not re.search(r"\b([Oo]bserved|obs|Data)\b", words)
    assert all(label in " ".join(texts(each)).lower() for each in drawn)
    assert all("pseudo_data" in each.to_json() for each in drawn + listed)
    region = hl.yields(MODEL, **options)
    assert not any(text.startswith("Data") for text in texts(region, channel="SRa"))
    (table,) = (each for each in hl.table(region).split("\n\n") if "Yields in SRa" in each)
    assert not re.search(r"^ *data ", table, re.MULTILINE)


def test_scaled_counts_are_not_called_observed(tmp_path):
    r.search().scale(3).rename(samples={"top": "tt"}).save(tmp_path / "future.json")
    future = hl.load(tmp_path / "future.json")
    assert "observed" not in hl.table(hl.limit(future))
    assert re.search(r"^ *scaled data .* 174", hl.table(hl.yields(future)), re.MULTILINE)
    assert not any(text.startswith("Data") for text in texts(hl.yields(future)))
    assert hl.limit(r.search().scale(3, keep_data=True)).pseudo_data is None


def test_the_report_says_what_it_is_of(tmp_path):
    workspace = hl.load(h.EXAMPLES / "counting.json")
    result = hl.report(workspace, tmp_path / "a.html", inject=2, workers=1)
    assert (
        result.warnings[0] == "Every result is for the pre-fit Asimov data, with POI = 2 injected."
    )
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert not re.search(r">\s*([Oo]bserved|[Dd]ata\b)", page)


def test_the_model_independent_table_has_the_same_mixed_data():
    row = hl.model_independent(MODEL, "SRb", asimov_in="signal", inject=2).regions[0]
    (count,) = hl.yields(MODEL, asimov_in="signal", inject=2)["SRb"].observed
    by_hand = hl.model_independent(r.search(SRb=[count]), "SRb").regions[0]
    assert (row.observed, row.s95_obs) == pytest.approx((count, by_hand.s95_obs), rel=1e-4)


def test_a_grid_has_the_signal_of_each_point():
    points = {"name": ["a", "b"], "m": [1, 2], "SRb": [10, 20]}
    background = hl.load(r.document(["CR", "SRb"])).prune(samples="signal")
    grid = hl.grid(background, points, limits=True, inject=1, workers=1)
    assert grid["b"].limit.observed > 1
    assert "limit Asimov data" in hl.table(grid)
    assert "Observed" not in texts(grid, x="m")


def test_a_point_without_a_signal_has_nothing_to_inject(tmp_path):
    hl.load(r.document()).prune(samples="signal").blind("SR*").save(tmp_path / "bkg.json")
    empty = {"metadata": {"name": "empty", "values": [1]}, "patch": []}
    digests = {"sha256": hl.load(tmp_path / "bkg.json").digest()}
    metadata = {
        "description": "",
        "digests": digests,
        "labels": ["m"],
        "references": {"hepdata": "ins1234567"},
    }
    patchset = {"metadata": metadata, "patches": [empty], "version": "1.0.0"}
    (tmp_path / "patchset.json").write_text(json.dumps(patchset))
    assert hl.grid(tmp_path, inject=1, workers=1)["empty"].cls.observed == 1


def test_a_factor_that_only_the_signal_region_measures_is_reported():
    document = r.document()
    document["channels"][2]["samples"][0]["modifiers"].append(h.normfactor("k_diboson"))
    found = hl.fit(hl.load(document), asimov_in="SR*")
    assert [w.names for w in found.warnings if w.code == "asimov-unmeasured"] == [("k_diboson",)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"asimov_in": "sginal"}, "Did you mean 'signal'"),
        ({"asimov_in": "blinded"}, "No bin is blinded"),
        ({"asimov_in": "*"}, "no real data are left"),
        ({"asimov_in": "SRa", "asimov": True}, "Both 'asimov' and 'asimov_in'"),
        ({"inject": 0, "data": {"SRb": [3]}}, "Both 'data' and 'inject'"),
        ({"inject": {"muu": 1}}, "Did you mean 'mu'"),
        ({"inject": -5}, r"'SRa\[1-2\]', 'SRb' a yield that is negative"),
        ({"inject": float("inf")}, "a finite number"),
    ],
)
def test_bad_pseudo_data_are_explained(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.fit(MODEL, **options)
