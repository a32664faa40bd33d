import shlex

import helpers as h
import numpy as np
import pytest
from typer.testing import CliRunner

import histlike as hl
from histlike._util.warnings import CodedWarning
from histlike.cli.app import app
from histlike.infer.measure.gather import gather
from histlike.infer.options import Options
from histlike.present.page.advice import Adviser, flags_of

COUNTING, REGIONS = h.EXAMPLES / "counting.json", h.EXAMPLES / "control_region.json"


def test_a_part_without_an_answer_is_a_note(tmp_path):
    result = hl.report(h.CASES / "limit-with-no-signal.json", tmp_path / "a.html")
    assert result.limit is None
    assert result.notes["limit"] in result.warnings
    assert "There is no limit on" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert result.to_json()["limit"] is None
    assert result.to_json()["yields"] == result.yields.to_json()


def test_a_background_only_workspace_has_a_report(tmp_path):
    sample = h.sample("top", [50, 50, 50], h.normfactor("k"), h.normsys("JES", 1.1, 0.9))
    result = hl.report(h.workspace(h.channel("CR", [20, 50, 110], sample)), tmp_path / "a.html")
    assert result.impacts is None
    assert result.warnings[0].startswith("The model fits the data poorly")
    assert "background-only" in result.warnings[1]
    assert "1.20 ± 0.15" in repr(result)  # √(1/180 + 0.1²) of 180/150


def test_blinded_data_change_nothing_but_the_digest(tmp_path):
    def page(counts):
        document = h.read(h.EXAMPLES / "control_region.json")
        next(o for o in document["observations"] if o["name"] == "SR")["data"] = counts
        workspace = hl.load(document, side_file={"channels": {"SR": {"blind": True}}})
        result = hl.report(workspace, tmp_path / "a.html")
        assert result.limit.observed is None
        assert "unblinded data alone" in result.warnings[0]
        return (tmp_path / "a.html").read_text(encoding="utf-8").replace(workspace.digest(), "")

    assert page([1, 2, 3]) == page([900, 50, 0])


def test_the_command_says_when_the_data_are_asimov(tmp_path):
    run = CliRunner().invoke(
        app,
        ["report", str(COUNTING), "--asimov", "--title", "Mine", "-o", str(tmp_path / "a.html")],
    )
    assert run.exit_code == 0
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "<h1>Mine</h1>" in page
    assert ">Every result is for the pre-fit Asimov data" in page


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("a.json", {}, r"End its name in \.html"),
        ("nowhere/a.html", {}, "no folder"),
        ("a.html", {"poi": "nu"}, "no parameter 'nu'"),
        ("a.html", {"fixed": ["nu"]}, "no parameter 'nu'"),
        ("a.html", {"workers": 0}, "workers is 0"),
        ("a.html", {"compare": {"nominal": {}}}, "Two fits have the label 'nominal'"),
        ("a.html", {"compare": {"b": {"fix": ["mu"]}}}, "'b' has no option 'fix'.*'fixed'"),
        ("a.html", {"compare": {"b": {"fixed": ["nu"]}}}, "compared fit 'b'.*no parameter 'nu'"),
        ("a.html", {"compare": {"b": {"asimov": "yes"}}}, "asimov"),
    ],
)
def test_mistakes_are_errors_and_not_notes(tmp_path, file, options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.report(COUNTING, tmp_path / file, **options)
    assert not list(tmp_path.iterdir())


def test_every_poi_is_in_the_headline_and_the_tests_name_theirs():
    def channel(name, count):
        signal = h.sample("s", [100], h.normfactor(f"mu_{name}"))
        return h.channel(name, [count], signal, h.sample("b", [9900]))

    document = h.workspace(channel("a", 10200), channel("b", 10400), poi="mu_a mu_b")
    document["version"] = "histlike-1"
    lines = " ".join(repr(gather(hl.load(document), poi="mu_b", workers=1)).split())
    assert "mu_a 3.0 +1.0 −1.0" in lines
    assert "mu_b 5.0 +1.0 −1.0" in lines
    assert "Significance of mu_b 5.0σ" in lines
    assert "Upper limit on mu_b" in lines


def test_effects_are_the_changes_of_the_yields():
    shape = h.histosys("JES", [12, 20], [9, 20])
    mc = {"name": "mc", "type": "staterror", "data": [1, 2]}
    top = h.sample("top", [10, 20], shape, h.normsys("JES", 1.1, 0.8), mc)
    signal = h.sample("signal", [30, 10], h.normfactor("mu"))
    result = gather(hl.load(h.workspace(h.channel("SR", [40, 30], signal, top))), workers=1)
    (jes,), (mu,), (second,) = (result.effects[name] for name in ("JES", "mu", "mc[1]"))
    assert (jes.sample, jes.through) == ("top", ("normsys", "histosys"))
    assert jes.up == pytest.approx([1.1 * 12 - 10, 2])
    assert jes.down == pytest.approx([0.8 * 9 - 10, -4])
    assert mu.up == pytest.approx(result.fit.uncertainty("mu") * np.array([30, 10]))
    assert (second.bin, second.up) == (1, None)


def test_a_poor_fit_names_its_region():
    def channel(name, counts):
        return h.channel(name, counts, h.sample("top", [50, 50, 50], h.normfactor("k")))

    document = h.workspace(channel("good", [58, 60, 61]), channel("bad", [20, 50, 110]))
    tests = gather(hl.load(document), workers=1).gof_by_channel
    assert tests["bad"].p_value < 1e-6 < 0.5 < tests["good"].p_value


def test_with_many_channels_only_the_leading_impacts_are_refitted():
    def channel(n):
        background = h.sample("b", [100], h.normsys(f"n{n}", 1.05 + n / 500, 0.95 - n / 500))
        return h.channel(f"R{n}", [105], h.sample("s", [5], h.normfactor("mu")), background)

    model = hl.load(h.workspace(*map(channel, range(60)))).model()
    result, every = gather(model, workers=1), hl.impacts(model, workers=1).impacts
    assert [each.name for each in result.impacts.impacts] == [each.name for each in every[:50]]
    assert len(result.covariance_impacts.impacts) == 60


def test_compared_fits_share_the_options_that_they_do_not_replace(tmp_path):
    others = {"file": COUNTING, "real": {"asimov": False}, "model": hl.load(REGIONS).model()}
    result = hl.report(REGIONS, tmp_path / "a.html", asimov=True, compare=others, workers=1)
    assert result.compared["file"].fit.labels == hl.load(COUNTING).model().labels
    assert result.compared["model"].fit["mu"] == pytest.approx(1, abs=1e-6)
    assert result.compared["real"].fit["mu"] == hl.fit(hl.load(REGIONS))["mu"] != 1
    assert result.to_json()["compared"]["real"] == result.compared["real"].to_json()


def test_the_command_compares_fits(tmp_path):
    file = tmp_path / "a.html"
    others = [
        "--compare",
        "SR only: --channel SR",
        "--compare",
        f"old: {shlex.quote(str(COUNTING))}",
    ]
    arguments = ["report", "-", "-o", str(file), "--label", "new", "--workers", "1", *others]
    assert CliRunner().invoke(app, arguments, input=REGIONS.read_text()).exit_code == 0
    page = file.read_text(encoding="utf-8")
    assert "Options of SR only: normsys = code4, histosys = code4p, channels = [&#39;SR" in page
    assert f"of old, after any patches: <code>{hl.load(COUNTING).digest()}" in page


def test_a_compared_workspace_is_not_overwritten(tmp_path):
    (other := tmp_path / "other.html").write_bytes(COUNTING.read_bytes())
    with pytest.raises(hl.HistlikeError, match=r"other\.html"):
        hl.report(COUNTING, other, compare={"other": other})
    assert other.read_bytes() == COUNTING.read_bytes()


@pytest.mark.parametrize(
    "code", ["large-pull", "partly-blind", "few-events", "chi2-does-not-hold", "wilks-fails"]
)
def test_advice_is_a_command_that_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = hl.load(REGIONS).model()
    name, other = model.parameters.labelled(model.parameters.constrained)[:2]
    options = Options(fixed={other: model.nominal[model.parameters.index(other)]}, channels="*R*")
    adviser = Adviser(flags_of(options, {"normsys": "code1", "measurement": None}), "mu")
    warning = CodedWarning("Odd. Check it with --calctype toybased, or toys=.", code, [name])
    advice = adviser.advise(warning)
    assert advice["text"] == "Odd."
    assert "--normsys code1 --channel '*R*' --fix " in advice["command"]
    words = shlex.split(advice["command"].replace("2000", "200"))[1:]
    words = [str(REGIONS) if word == "WORKSPACE" else word for word in words]
    run = CliRunner().invoke(app, words)
    assert run.exit_code == 0, run.output
