import helpers as h
import numpy as np
import pytest

import histlike as hl
from histlike import build as b

BACKGROUND = np.array([900.0, 600, 400, 250, 150, 80, 50, 40])
SIGNAL = np.array([0.0, 0, 0, 1, 3, 8, 14, 10])
FIRST, PEAK = np.eye(8)[0], np.eye(8)[6]


def search(*parts, signal=SIGNAL, background=BACKGROUND, observed=BACKGROUND, poi="mu", **channel):
    return b.workspace(
        b.channel("SR", observed, **channel),
        b.sample("signal", signal),
        b.sample("top", background),
        b.normfactor("mu", samples="signal"),
        *parts,
        poi=poi,
    )


def found(workspace, **options):
    findings = hl.check(workspace.model(), **options).findings
    return [(each.kind, each.severity, each.place) for each in findings]


def on_top(name, up, down=None):
    return b.histosys(name, up, down, samples="top")


@pytest.mark.parametrize("name", ["counting", "control_region", "shape_analysis"])
def test_sound_models_get_a_clean_bill(name):
    result = hl.check(hl.load(h.EXAMPLES / f"{name}.json").model())
    assert result.ok
    assert repr(result).startswith("Nothing needs attention")


@pytest.mark.parametrize(
    ("part", "kind", "place"),
    [
        (
            on_top("x", BACKGROUND + 5 * PEAK, BACKGROUND + 3 * PEAK),
            "one-sided",
            "x on top in SR[6]",
        ),
        (on_top("x", BACKGROUND + 5 * PEAK, BACKGROUND), "one-sided", "x on top in SR[6]"),
        (b.normsys("x", up=1.04, down=1.03, samples="top"), "one-sided", "x on top in SR[6]"),
        (b.normsys("x", up=3, down=0.3, samples="signal"), "huge", "x on signal in SR[6]"),
        (on_top("x", BACKGROUND * np.resize([1.04, 0.96], 8)), "noisy", "x on top in SR[6]"),
        (b.staterror(15 * PEAK, samples="top"), "mc-statistics", "SR[6]"),
        (b.sample("fakes", -4 * PEAK), "negative-yield", "fakes in SR[6]"),
        (b.normsys("x", 0.3, samples="top"), "overconstrained", "x"),
    ],
)
def test_each_flaw_is_found_and_placed(part, kind, place):
    assert found(search(part)) == [(kind, "warning", place)]


def test_smooth_shapes_are_not_noise():
    x = np.linspace(-1, 1, 8)
    shapes = {"tilt": x, "bow": x**2 - 0.5, "moved peak": x * np.exp(-4 * x**2), "step": x > 0}
    assert not found(search([on_top(n, BACKGROUND * (1 + 0.02 * s)) for n, s in shapes.items()]))


def test_a_normsys_and_a_histosys_are_judged_together():
    up, down = BACKGROUND * (1.02 + 0.015 * PEAK), BACKGROUND * (0.98 + 0.015 * PEAK)
    assert not found(search(b.histosys("x", up, down, samples="top", split=True)))


def test_a_weight_is_the_shift_that_a_refit_shows():
    nuisances = b.normfactor("k", samples="top"), b.staterror(0.02 * BACKGROUND, samples="top")
    model = search(*nuisances, b.sample("fakes", -0.5 * PEAK)).model()
    (finding,) = hl.check(model).findings
    data = model.asimov()
    before = hl.fit(model, data=data)
    data[6] += 0.5
    shift = (hl.fit(model, data=data)["mu"] - before["mu"]) / before.uncertainty("mu")
    assert finding.weight == pytest.approx(shift, rel=0.01)


def test_the_ranking_follows_the_poi_and_without_one_the_counts():
    far, near = BACKGROUND + 20 * FIRST, BACKGROUND + 3 * PEAK
    parts = on_top("far", far, far), on_top("near", near, near)
    assert [each[1:] for each in found(search(*parts))] == [
        ("warning", "near on top in SR[6]"),
        ("minor", "far on top in SR[0]"),
    ]
    findings = hl.check(search(*parts, poi=None).model()).findings
    assert [each.weight for each in findings] == pytest.approx([20 / 30, 3 / 8])


def test_small_flaws_add_up():
    def severities(count):
        small = BACKGROUND + 0.5 * PEAK
        return {
            each[1] for each in found(search([on_top(f"x{i}", small, small) for i in range(count)]))
        }

    assert (severities(1), severities(20)) == ({"minor"}, {"minor", "warning"})


def test_empty_and_negative_bins():
    background = BACKGROUND * [0, -1, 1, 0, 1, 1, 1, 1]
    assert set(found(search(background=background))) >= {
        ("impossible-bin", "error", "SR[0]"),
        ("impossible-bin", "error", "SR[1]"),
        ("empty-bin", "warning", "SR[3]"),
    }


def test_blinded_counts_change_nothing():
    def result(count, blind=False, **options):
        observed = np.where(FIRST, count, BACKGROUND + count)
        workspace = search(background=BACKGROUND * (1 - FIRST), observed=observed, blind=blind)
        return hl.check(workspace.model(), **options).to_json()

    assert result(0) != result(77)
    assert result(0) == result(77, blind=True)
    assert result(77, asimov=True) == result(0) | {"pseudo_data": "the pre-fit Asimov data"}


def test_parameters_that_the_data_cannot_determine():
    (twins,) = hl.check(search([b.normfactor(n, samples="top") for n in "ab"]).model()).findings
    assert (twins.severity, twins.parameter, twins.cause) == (
        "warning",
        "a",
        "cannot be told apart from 'b'",
    )
    hidden = search(b.shapefactor("free", samples="top"))
    assert found(hidden)[0] == ("undetermined", "error", "mu")
    assert found(hidden, fixed=["free"]) == []
    assert found(search(signal=0 * SIGNAL)) == [("undetermined", "error", "mu")]


def test_only_the_chosen_channels_count():
    parts = b.channel("VR", [5]), b.sample("other", {"VR": [-1]})
    workspace = b.workspace(*parts, b.channel("SR", [9]), b.sample("top", {"SR": [9]}), b.lumi(0.1))
    assert found(workspace)[0] == ("impossible-bin", "error", "VR[0]")
    assert found(workspace, channels="SR") == []


def test_an_asimov_fit_that_does_not_close():
    off_centre = {"op": "replace", "path": "/parameters/0/auxdata", "value": [1.02]}
    assert found(search(b.lumi(0.02))) == []
    assert found(search(b.lumi(0.02)).patched([off_centre])) == [("closure", "warning", "lumi")]


@pytest.mark.parametrize(
    ("background", "wanted"), [(1.5, [("few-events", "warning", "mu")]), (9, [])]
)
def test_too_few_events(background, wanted):
    assert found(b.counting(signal=3, background=background, observed=2)) == wanted


def test_the_command_fails_only_when_strict(histlike, tmp_path):
    file, up = tmp_path / "w.json", BACKGROUND + 5 * PEAK
    search([on_top(f"x{i}", up, up) for i in range(5)]).save(file)
    run = histlike("check", file)
    assert (run.status, run.json["ok"], len(run.json["findings"])) == (0, False, 5)
    assert run.json["findings"][0].keys() >= {"place", "cause", "remedy", "weight"}
    assert histlike("check", file, "--strict").status == 1
    for flags, rows in ((), 3), (("--all",), 5):
        assert histlike("check", file, "--table", "text", *flags).stdout.count("SR[6]") == rows


@pytest.mark.parametrize(
    "name", ["4top/workspace", "1Lbb/700_250", "ttbar/workspace", "3Lresonance/BkgOnly"]
)
def test_published_models_fit_on_one_screen(name):
    result = hl.check(hl.load(h.published(f"{name}.json.gz")).model())
    assert {each.severity for each in result.findings} == {"warning", "minor"}
    assert len(hl.table(result).splitlines()) < 40


def test_the_report_draws_attention_to_the_findings(tmp_path):
    up = BACKGROUND + 5 * PEAK
    hl.report(search(on_top("<x>", up, up)), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    attention = page.partition('id="attention"')[2].partition("</section>")[0]
    assert "One-sided variations. &lt;x&gt; on top in SR[6]: up +10%, down +10%." in attention
    assert "<x>" not in page


def test_an_mc_uncertainty_is_relative_to_the_samples_that_it_covers():
    def cause(*of_signal):
        samples = (
            h.sample("ttbar", [9000.0], h.normfactor(), *of_signal),
            h.sample("jets", [1000.0], h.staterror("stat", [300.0])),
        )
        result = hl.check(hl.load(h.workspace(h.channel("SR", [10_000], *samples))).model())
        return result.groups["mc-statistics"][0].cause

    assert cause(h.staterror("stat", [400.0])).startswith("staterror of 5.0% on 1e+04 events")
    assert cause().startswith("staterror of 30.0% on 1000 events")


def test_a_mirror_solution_is_said_to_fit_equally_well():
    samples = h.sample("s", [30, 10], h.normfactor()), h.sample("b", [50, 80])
    settings = [{"name": "k", "inits": [1], "bounds": [[-5, 5]]}]
    document = h.workspace(h.channel("SR", [80, 90], *samples), poi="k", parameters=settings)
    document["measurements"][0]["config"]["expressions"] = {"mu": "k**2"}
    findings = hl.check(hl.load(document | {"version": "histlike-1"})).findings
    assert "a second minimum at -1, which fits equally well" in [each.cause for each in findings]
