"""XML and HS3 mean what they mean in ROOT. These tests use ROOT's stored answers, and not ROOT."""

import json
import math
from xml.etree import ElementTree

import helpers as h
import numpy as np
import pyhf
import pyhf.readxml
import pytest
import root_cases as r
from convertible import everything, traps, with_formula
from scipy.stats import gamma, norm, poisson

import histlike as hl
from histlike.formats.hs3.writer import write_hs3


@pytest.mark.parametrize("name", [name for name in r.CASES if name not in r.DIFFERENT])
def test_the_likelihood_and_the_ranges_are_roots(name, tmp_path):
    r.assert_read_as(r.write(r.CASES[name], tmp_path), h.read(r.ANSWERS)[name])


@pytest.mark.parametrize("name", r.DIFFERENT)
def test_where_root_departs_from_the_file_a_warning_says_so(name, tmp_path):
    path = r.write(r.CASES[name], tmp_path)
    assert any(r.DIFFERENT[name] in each for each in hl.load(path).warnings)
    with pytest.raises(AssertionError):
        r.assert_read_as(path, h.read(r.ANSWERS)[name])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("xml-integer-division", "1/2 is 0"),
        ("xml-noconstraint-with-uncertainty", "takes no RelativeUncertainty"),
        ("xml-setting-in-lower-case", "with that capital"),
        ("xml-not-by-theory", "scales 'small' too"),
    ],
)
def test_a_surprise_of_roots_is_named(name, words, tmp_path):
    assert any(words in each for each in hl.load(r.write(r.CASES[name], tmp_path)).warnings)


@pytest.mark.parametrize("name", ["xml-nominal-lumi", "xml-lognormal", "xml-staterror-threshold"])
def test_an_ordinary_file_has_no_warnings(name, tmp_path):
    assert hl.load(r.write(r.CASES[name], tmp_path)).measurement().warnings == ()


def test_the_const_of_a_normfactor_is_ignored(tmp_path):
    workspace = hl.load(r.write(r.xml(r.K.replace("/>", ' Const="True"/>')), tmp_path))
    assert not workspace.model().parameters.fixed.any()
    assert "Const of the NormFactor 'k' is ignored" in workspace.warnings[0]


def test_a_gamma_constraint_is_the_gamma_distribution(tmp_path):
    model = hl.load(r.write(r.xml(r.NORM, settings=r.term("Gamma", 0.3)), tmp_path)).model()

    def twice_nll(beta):  # beyond |α| = 1, where the normsys is a power
        alpha = (beta - 1) / 0.3
        rates = [5, 8] + np.array([50, 30]) * (1.2 if alpha > 0 else 0.7) ** abs(alpha)
        return -2 * (
            poisson.logpmf([62, 41], rates).sum() + gamma.logpdf(beta, 1 + 1 / 0.09, scale=0.09)
        )

    ours = model.twice_nll({"beta_n": 1.5}) - model.twice_nll({"beta_n": 0.6})
    assert ours == pytest.approx(twice_nll(1.5) - twice_nll(0.6))


def test_measurements_with_other_constraints_share_the_channels(tmp_path):
    files = r.xml(r.NORM)
    head, plain, tail = (
        files["top.xml"]
        .replace("<Measurement", "|<Measurement")
        .replace("</Comb", "|</Comb")
        .split("|")
    )
    others = (
        plain.replace('"m"', f'"{kind}"').replace("</POI>", f"</POI>{r.term(kind, 0.3)}")
        for kind in ("Gamma", "LogNormal")
    )
    files["top.xml"] = "".join([head, plain, *others, tail])
    workspace = hl.load(path := r.write(files, tmp_path))
    assert workspace.measurement_names == ("m", "Gamma", "LogNormal")
    assert hl.fit(workspace.model("LogNormal"))["alpha_n"] != 0
    assert "left out" in " ".join(hl.convert_file(path, tmp_path / "again.xml").warnings)
    with pytest.raises(hl.HistlikeError, match="a formula gives the α of 'n'"):
        hl.convert_file(path, tmp_path / "m.hs3.json", measurement="Gamma")


def hs3_model(files):
    return hl.load(json.loads(files["model.json"])).model()


@pytest.mark.parametrize(
    "modifier",
    [
        r.NORMSYS | {"interpolation": "log"},
        r.NORMSYS | {"data": r.NORMSYS["data"] | {"interpolation": "code1"}},
    ],
)
def test_exponential_interpolation_as_the_standard_and_pyhs3_spell_it(modifier):
    rates = [5, 8] + np.array([50, 30]) * 0.7**0.4
    expected = poisson.logpmf([62, 41], rates).sum() + norm.logpdf(0.4)
    assert hs3_model(r.hs3(modifier)).twice_nll({"n": -0.4}) == pytest.approx(-2 * expected)


def test_the_constants_of_the_standard():
    model = hs3_model(r.generic("max(k, PI/3) / EULER"))
    assert model.parameters.init[model.parameters.index("f")] == pytest.approx(math.pi / 3 / math.e)


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("TMath::Gamma(k)", "calls the unknown function 'TMath::Gamma'"),
        ("gSystem->Exec(k)", "uses 'gSystem', which is not a parameter"),
        ("k>1", "cannot be read at '>1'"),
        ("k*", "cannot be read at its end"),
        ("k+1/0", "divides by zero"),
        ("max(k)", "wrong number of arguments"),
        ("k*@3", "lists no variable at that position"),
        ("(" * 2000 + "k", "nested too deeply"),
        ("sinh(" * 30 + "k" + ")" * 30, "too long"),
    ],
    ids=range(9),
)
def test_a_formula_that_cannot_be_read_is_refused(expression, complaint):
    with pytest.raises(hl.WorkspaceError, match=f"/functions/0: The function 'f' .*{complaint}"):
        hs3_model(r.generic(expression))


def test_min_max_and_erf_have_exact_derivatives():
    model = hl.load(with_formula("max(a**2, b) * min(a, b**3) + erf(a * b)", "a", "b")).model()
    for a, b in (1.3, 0.8), (0.7, 1.2):
        rates = [2, 3] + np.array([4, 3]) * (max(a**2, b) * min(a, b**3) + math.erf(a * b))
        theta = model.parameters.init.copy()
        theta[at := [model.labels.index(name) for name in "ab"]] = a, b
        assert model.twice_nll(theta) == pytest.approx(-2 * poisson.logpmf([3, 9], rates).sum())
        for j, step in zip(at, 1e-5 * np.eye(len(theta))[at], strict=True):
            slope, bend = (
                (f(theta + step) - f(theta - step)) / 2e-5
                for f in (model.twice_nll, model.gradient)
            )
            assert model.gradient(theta)[j] == pytest.approx(slope, rel=1e-6)
            assert model.hessian(theta)[j] == pytest.approx(bend, rel=1e-5, abs=1e-6)


def test_commands_read_xml_directly(histlike, tmp_path):
    path = r.write(r.CASES["xml-clipped-sample"], tmp_path)
    histlike("convert", path, tmp_path / "w.json")
    for verb in "fit", "cls", "inspect", "sort":
        direct, converted = (histlike(verb, each) for each in (path, tmp_path / "w.json"))
        assert (direct.status, direct.json) == (0, converted.json)


def test_a_relative_mount_starts_at_the_current_folder(histlike, tmp_path, monkeypatch):
    files = {name: text.replace("h.root", "/old/h.root") for name, text in r.xml().items()}
    r.write(files, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    read = histlike("xml2json", "model/top.xml", "--mount", "model:/old")
    assert read.json["observations"][0]["data"] == [62, 41]


def test_only_a_channel_that_can_be_negative_is_clipped(tmp_path):
    files = r.xml(r.HISTO, channels=r.control(r.NEGATIVE))
    assert {c.name: c.clip_samples for c in hl.load(r.write(files, tmp_path)).channels} == {
        "SR": False,
        "CR": True,
    }
    assert hl.load(r.write(r.xml(r.HISTO), tmp_path)).to_json()["version"] == "1.0.0"


def test_pyhf_gets_a_file_and_word_of_the_clipping(tmp_path):
    path, target = r.write(r.CASES["xml-clipped-sample"], tmp_path), tmp_path / "w.json"
    result = hl.convert_file(path, target, to="pyhf")
    assert result.clipped == ("SR/small",)
    assert "'SR/small' with no α more than 1 from its start" in result.warnings[-1]
    pyhf.Workspace(h.read(target))
    with pytest.raises(hl.HistlikeError, match="'SR/neg' already at the starting values"):
        hl.convert_file(r.write(r.CASES["xml-clipped-nominal"], tmp_path), target, to="pyhf")


@pytest.mark.parametrize("target", ["m.xml", "m.hs3.json"])
def test_writing_says_where_root_would_clip(target, tmp_path):
    sample = h.sample("b", [10], h.normfactor(), h.histosys("h", [13], [7]))
    document = h.workspace(h.channel("SR", [9], sample))
    assert (
        "'SR/b' only with some α more" in hl.convert_file(document, tmp_path / target).warnings[0]
    )
    document["channels"][0]["clip_samples"], document["version"] = True, "histlike-1"
    assert hl.convert_file(document, tmp_path / target).clipped == ()


def marked(**marks):
    document = everything(formulas=False)
    document["observations"][1] |= marks
    return document


@pytest.mark.parametrize(
    ("target", "to"), [("m.xml", None), ("m.hs3.json", None), ("m.json", "pyhf")]
)
def test_other_programs_get_no_blinded_bins_and_no_validation_regions(target, to, tmp_path):
    with pytest.raises(hl.HistlikeError, match="blinded channels 'B'"):
        hl.convert_file(marked(blind=[1]), tmp_path / target, to=to, force=True)
    assert not list(tmp_path.iterdir())
    result = hl.convert_file(marked(validation=True), tmp_path / target, to=to, force=bool(to))
    assert any("validation regions 'B' are left out" in each for each in result.warnings)
    assert [each.name for each in hl.load(tmp_path / target).channels] == ["A"]


def test_json_keeps_the_marks(tmp_path):
    document = marked(blind=[1], validation=True)
    assert hl.convert_file(document, tmp_path / "m.json").changes == ()
    assert h.read(tmp_path / "m.json") == document


@pytest.mark.parametrize("name", ["channel-then-sample", "sample-then-channel"])
def test_the_names_that_root_joins_stay_distinct(name):
    written = write_hs3(workspace := hl.load(traps()[name])).document
    pdfs = [each for each in written["distributions"] if "samples" in each]
    pairs = [(p["name"].removeprefix("model_"), s["name"]) for p in pdfs for s in p["samples"]]
    assert len({f"{c}_{s}" for c, s in pairs}) == len({f"{s}_{c}" for c, s in pairs}) == 4
    assert [c.name for c in hl.load(written).channels] == [c.name for c in workspace.channels]


@pytest.mark.parametrize(
    ("name", "dependents"),
    [
        ("wide-staterror", "nom_gamma_stat_SR_bin_0[1.0],nom_gamma_stat_SR_bin_1[1.0]"),
        ("wide-shapesys", "nom_gamma_s_bin_0[1.0],nom_gamma_s_bin_1[1.0]"),
        ("wide-lumi", "nominalLumi[1.0]"),
    ],
)
def test_xml_keeps_root_from_truncating_a_wide_constraint(name, dependents, tmp_path):
    hl.convert_file(traps()[name], tmp_path / "m.xml")
    assert ElementTree.parse(tmp_path / "m.xml").find("Function").get("Dependents") == dependents
    assert hl.load(tmp_path / "m.xml").warnings == ()


def test_a_sample_that_the_luminosity_spares_is_spared_by_pyhf_too(
    tmp_path, without_pyhf_validation
):
    document = traps()["lumi-spares-a-sample"]
    hl.convert_file(document, tmp_path / "m.xml")
    assert "1/Lumi" in (tmp_path / "m.xml").read_text()
    by_pyhf = pyhf.readxml.parse(tmp_path / "m.xml", tmp_path)
    pyhf.readxml.clear_filecache()
    for source in by_pyhf, tmp_path / "m.xml":
        ours, theirs = (
            hl.load(each).model().twice_nll({"lumi": 1.1}) for each in (document, source)
        )
        assert theirs == pytest.approx(ours)


def test_hs3_has_the_keys_of_the_standard():
    written = write_hs3(workspace := hl.load(everything(formulas=False))).document
    assert written["analyses"][0]["domain"] == written["domains"][0]["name"]
    assert all(a.keys() == {"name", "min", "max"} for d in written["domains"] for a in d["axes"])
    samples = (sample for pdf in written["distributions"] for sample in pdf.get("samples", ()))
    words = {m["name"]: m.get("constraint") for each in samples for m in each["modifiers"]}
    assert {name: word for name, word in words.items() if word} == {
        **dict.fromkeys(["u", "h", "gauss", "staterror_A"], "Gauss"),
        **dict.fromkeys(["pois", "staterror_B"], "Poisson"),
    }
    p, q = (each.model().parameters for each in (workspace, hl.load(written)))
    assert p.upper[p.index("r")] == q.upper[q.index("r")] == np.inf


def test_names_in_formulas_are_those_that_root_accepts_and_come_back():
    written = write_hs3(workspace := hl.load(traps()["names-in-formulas"])).document
    expected = "((((n4top*n_a)+((x_2)*0.00001))+(max_2/e))+Lumi_2)"
    assert written["functions"][0]["expression"] == expected
    assert sorted(hl.load(written).model().labels) == sorted(workspace.model().labels)


def test_brackets_keep_root_from_skipping_a_short_name():
    written = write_hs3(hl.load(with_formula("max(a, 1)", "a"))).document
    assert written["functions"][0]["expression"] == "max((((a))),1.0)"


def test_hs3_keeps_root_from_taking_an_error_of_zero_for_a_missing_one():
    written = write_hs3(hl.load(traps()["leading-error-of-zero"])).document
    error = written["distributions"][0]["samples"][0]["data"]["errors"][0]
    assert error > 0 == error**2
    assert hl.load(written).channels[0].samples[0].factors[0].uncertainties.tolist() == [0, 0.2]
