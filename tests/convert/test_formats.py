import json
import subprocess
import sys

import helpers as h
import numpy as np
import pyhf.readxml
import pytest
from convertible import as_root_clips, everything
from hypothesis import given, settings
from scipy.stats import norm, poisson
from strategies import workspaces

import histlike as hl
from histlike.formats.hs3.writer import write_hs3

XML = sorted(
    str(path.relative_to(h.SHARED / "published"))
    for path in h.SHARED.glob("published/xml/**/*.xml")
    if "<Combination" in path.read_text()
)


def hs3(*modifiers, functions=(), distributions=(), values=()):
    axes = [{"name": "obs_x_SR", "edges": [0, 1, 5]}]
    data = {"contents": [10, 20], "errors": [1, 4]}
    sample = {"name": "b", "data": data, "modifiers": list(modifiers)}
    pdf = {"name": "model_SR", "type": "histfactory_dist", "axes": axes, "samples": [sample]}
    return {
        "distributions": [pdf, *distributions],
        "functions": list(functions),
        "data": [{"name": "d", "type": "binned", "axes": axes, "contents": [12, 17]}],
        "likelihoods": [{"name": "L", "distributions": ["model_SR"], "data": ["d"]}],
        "analyses": [{"name": "A", "likelihood": "L", "parameters_of_interest": ["k"]}],
        "parameter_points": [{"name": "default_values", "parameters": list(values)}],
    }


def assert_same(first, second):
    """Compare two models whose parameters have the same names, apart from `convert_file`."""
    assert sorted(first.labels) == sorted(second.labels)
    p, random = first.parameters, np.random.default_rng(2)
    for _ in range(3):
        theta = p.init + ~p.fixed * random.uniform(0, 0.1, len(p.init))
        values = {k: v for k, v in zip(p.labels, theta, strict=True) if k not in p.formulas}
        assert second.twice_nll(values) == pytest.approx(first.twice_nll(values), rel=1e-10)


def test_hs3_means_what_its_formulae_say():
    document = hs3(
        {"type": "custom", "name": "f"},
        {"type": "staterror", "parameters": ["g0", "g1"], "constraint_type": "Poisson"},
        {"type": "normsys", "name": "n", "data": {"hi": 1.2, "lo": 0.7}, "constraint_name": "c"},
        functions=[{"name": "f", "type": "generic_function", "expression": "TMath::Sqrt(k)*k^2"}],
        distributions=[
            {"name": "c", "type": "gaussian_dist", "x": "alpha_n", "mean": 0.5, "sigma": 1}
        ],
        values=[{"name": "k", "value": 1}, {"name": "g1", "value": 1.1, "const": True}],
    )
    workspace = hl.load(document)
    model, gammas = workspace.model(), np.array([0.9, 1.1])
    expected = poisson.logpmf([12, 17], 1.3**2.5 * 1.2**2 * gammas * [10, 20]).sum()
    expected += poisson.logpmf([100, 25], gammas * [100, 25]).sum() + norm.logpdf(0.5, 2)
    assert model.twice_nll({"k": 1.3, "n": 2, "staterror_SR": gammas}) == pytest.approx(
        -2 * expected
    )
    assert hl.fit(model)["staterror_SR[1]"] == 1.1
    assert workspace.presentation.channel("SR").edges == (0, 1, 5)


def replaced(document, path, value):
    *parents, last = path
    holder = document
    for key in parents:
        holder = holder[key]
    holder[last] = value
    return document


NORMSYS = {"type": "normsys", "name": "n", "data": {"hi": 1.2, "lo": 0.7}}


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        (replaced(hs3(), ("distributions", 0, "type"), "crystalball_dist"), "'crystalball_dist'"),
        (replaced(hs3(), ("data", 0, "type"), "point"), "/data/0: .*'point'"),
        (replaced(hs3(), ("data", 0, "contents"), [1, "2"]), "/data/0/contents/1"),
        (replaced(hs3(), ("data", 0, "contents"), [1]), "2 values for 1 bins"),
        (hs3(NORMSYS | {"constraint": "Cauchy"}), "'Cauchy' is not supported"),
        (hs3(NORMSYS | {"interpolation": 0}), "interpolation 0"),
        (hs3(NORMSYS, {"type": "shapefactor", "parameters": ["alpha_n", "g"]}), "shares 'alpha_n'"),
        (hs3({"type": "custom", "name": "f"}, functions=[{"name": "f", "type": "step"}]), "'step'"),
    ],
)
def test_hs3_is_refused_by_name(document, complaint):
    with pytest.raises(hl.WorkspaceError, match=complaint):
        hl.load(document)


def test_any_damage_to_hs3_is_reported_without_a_traceback():
    text = json.dumps(write_hs3(hl.load(everything())).document)

    def places(value, place=()):
        yield place
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value[:3]):
                yield from places(item, (*place, key))

    refused, wrong = 0, [None, "x", -1, [], {}, 0]
    for index, place in enumerate(list(places(json.loads(text)))[1:]):
        for value in wrong[index % 2 :: 2]:
            try:
                hl.load(replaced(json.loads(text), place, value))
            except hl.WorkspaceError:
                refused += 1
    assert refused > 300


def test_loading_hs3_needs_no_engine(tmp_path):
    (path := tmp_path / "m.json").write_text(json.dumps(hs3(NORMSYS)))
    code = (
        f"import sys, histlike; histlike.load({str(path)!r}); sys.exit('llvmlite' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_published_hs3_fits_as_its_sources_say(histlike):
    stem = "hs3/simplemodel_correlated-background"
    first, second = (histlike("cls", h.published(f"{stem}_{end}.json")) for end in ("hs3", "hifa"))
    assert first.json["CLs_obs"] == pytest.approx(second.json["CLs_obs"], rel=1e-8)
    interval = histlike("interval", h.published("hs3/ttbar-root-6.40.json.gz")).json
    assert [interval["lower"], interval["upper"]] == pytest.approx([0.9529, 1.0369], abs=1e-3)


@given(workspaces())
def test_random_workspaces_survive_hs3(document):
    workspace = hl.load(document)
    back = hl.load(write_hs3(workspace).document)
    ours, theirs = workspace.model(), back.model()
    assert np.sum(ours.parameters.fixed) == np.sum(theirs.parameters.fixed)
    assert theirs.asimov(theirs.parameters.init)[
        : len(ours.likelihood.bin_labels)
    ] == pytest.approx(ours.asimov(ours.parameters.init)[: len(ours.likelihood.bin_labels)])


@settings(max_examples=25)
@given(document=workspaces())
def test_random_workspaces_pass_the_check_or_are_refused_for_a_reason(document, tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    assert hl.convert_file(document, folder / "m.hs3.json").changes == ()
    result = hl.convert_file(document, folder / "m.xml", force=True)
    assert result.largest_change < 1e-6 or result.changes


@pytest.mark.parametrize("name", h.PUBLISHED_WORKSPACES)
def test_published_workspaces_survive_hs3(name):
    workspace = hl.load(h.published(name))
    back = hl.load(write_hs3(workspace).document)
    assert_same(as_root_clips(workspace.to_json()).model(), back.model())


@pytest.mark.parametrize("suffix", ["hs3.json", "hs3.json.gz", "xml"])
def test_every_kind_of_modifier_and_the_edges_survive(histlike, tmp_path, suffix):
    side = {"version": "histlike-meta-1", "channels": {"A": {"edges": [0, 1, 3, 7]}}}
    workspace = hl.load(everything({"name": "u", "constraint": "none"}), side_file=side)
    hl.convert_file(workspace, tmp_path / f"m.{suffix}")
    assert histlike("convert", tmp_path / f"m.{suffix}", tmp_path / "b.json").json["changes"] == []
    back = hl.load(tmp_path / "b.json")
    assert_same(workspace.model(), back.model())
    assert back.presentation == workspace.presentation
    assert back.model().parameters.init.tolist() == workspace.model().parameters.init.tolist()


def test_names_that_root_refuses(tmp_path):
    def awkward(name):
        sample = h.sample("W+jets <b>", [9], h.normfactor("µ"), h.normsys("a-b", 1.1, 0.9))
        return h.channel(name, [len(name)], sample)

    workspace = hl.load(h.workspace(awkward("../4 jets"), awkward("Z"), poi="µ"))
    hl.convert_file(workspace, tmp_path / "m.hs3.json")
    assert hl.diff(workspace, hl.load(tmp_path / "m.hs3.json")).same
    result = hl.convert_file(workspace, tmp_path / "m.xml")
    assert (tmp_path / "config" / "m_n___4_jets.xml").exists()
    assert any("other names" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("settings", "target", "change"),
    [
        ([{"name": "u", "auxdata": [0.5]}], ["m.xml"], "These constraints change: 'u'"),
        ([], ["m.json", "--to", "pyhf"], "The expected yields change"),
    ],
)
def test_a_change_is_written_only_when_forced(histlike, tmp_path, settings, target, change):
    (source := tmp_path / "in.json").write_text(json.dumps(everything(*settings)))
    arguments = "convert", source, tmp_path / target[0], *target[1:]
    refused = histlike(*arguments)
    assert (refused.status, list(tmp_path.iterdir())) == (1, [source])
    assert change in refused.stderr
    forced = histlike(*arguments, "--force").json
    assert forced["largest_change"] > 0.1
    assert (tmp_path / target[0]).exists()


def test_blinded_data_and_inputs_are_safe(tmp_path):
    side = {"version": "histlike-meta-1", "channels": {"A": {"blind": True}}}
    with pytest.raises(hl.HistlikeError, match="blinded channels 'A'"):
        hl.convert_file(hl.load(everything(), side_file=side), tmp_path / "m.xml")
    hl.convert_file(everything(), tmp_path / "m.xml")
    (tmp_path / "m.xml").rename(tmp_path / "other.xml")
    with pytest.raises(hl.HistlikeError, match="is an input"):
        hl.convert_file(tmp_path / "other.xml", tmp_path / "m.xml")


@pytest.mark.parametrize("name", XML or ["xml/absent.xml"])
def test_published_xml_has_the_yields_that_pyhf_reads(name, without_pyhf_validation):
    path = h.published(name)
    workspace = hl.load_xml(path)
    assert np.isfinite(hl.fit(workspace.model()).twice_nll)
    if "2D" not in name:  # which pyhf cannot read
        theirs = hl.load(pyhf.readxml.parse(path, h.published("/".join(name.split("/")[:2]))))
        pyhf.readxml.clear_filecache()
        for ours, expected in zip(workspace.channels, theirs.channels, strict=True):
            assert ours.observed.tolist() == expected.observed.tolist()
            for mine, other in zip(ours.samples, expected.samples, strict=True):
                assert mine.nominal.tolist() == other.nominal.tolist()
                assert mine.histosys.hi.tolist() == other.histosys.hi.tolist()


def test_xml_keeps_the_staterror_constraint_and_threshold(histlike, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.json").write_text(json.dumps(everything()))
    assert histlike("json2xml", "in.json", "--output-dir", "out").status == 0
    channel = tmp_path / "out/config/FitConfig_A.xml"
    lines = channel.read_text().splitlines()
    channel.write_text("\n".join(line for line in lines if "StatErrorConfig" not in line))
    (tmp_path / "out").rename(tmp_path / "moved")
    assert "--mount" in histlike("xml2json", "moved/FitConfig.xml").stderr
    read = histlike("xml2json", "moved/FitConfig.xml", "-v", "moved:out", "--hide-progress")
    p = hl.load(read.json).model().parameters
    bins = p.components("staterror_A")
    assert p.tau[bins][:2] == pytest.approx([100, 10_000])  # ROOT's default is Poisson,
    assert p.fixed[bins].tolist() == [False, True, True]  # and fixed below 5%


def test_pyhf_reads_our_xml(histlike, tmp_path, without_pyhf_validation):
    source = h.EXAMPLES / "control_region.json"
    assert histlike("json2xml", source, "--output-dir", tmp_path).status == 0
    back = pyhf.readxml.parse(tmp_path / "FitConfig.xml", tmp_path)
    pyhf.readxml.clear_filecache()
    expected = hl.fit(hl.load(source).model()).twice_nll
    assert hl.fit(hl.load(back).model()).twice_nll == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('High="1.2"', 'High="1,2"', "<OverallSys Name=\"u\"> has '1,2' in High"),
        ('"histA_s"', '"histA_ss"', "no histogram 'histA_ss'.*Did you mean"),
        ("<ShapeFactor", "<HistoFactor", "<HistoFactor .* is not supported"),
        ("data/m.root", "m.xml", "as a ROOT file"),
        ("</Channel>", "", "as XML"),
    ],
)
def test_faults_in_xml_are_named(tmp_path, old, new, complaint):
    hl.convert_file(everything(), tmp_path / "m.xml")
    channel = tmp_path / "config" / "m_A.xml"
    channel.write_text(channel.read_text().replace(old, new))
    with pytest.raises(hl.WorkspaceError, match=complaint):
        hl.load_xml(tmp_path / "m.xml")


def test_a_side_file_outlives_a_second_conversion(histlike, tmp_path):
    hl.convert_file(everything(), tmp_path / "m.xml")
    side = tmp_path / "out.meta.json"
    side.write_text('{"version": "histlike-meta-1", "channels": {"A": {"blind": true}}}')
    assert "is kept" in histlike("xml2json", tmp_path / "m.xml", "-o", tmp_path / "out.json").stderr
    assert hl.load(tmp_path / "out.json").blinded.keys() == {"A"}


def test_a_conversion_leaves_no_stale_side_file(tmp_path):
    hl.convert_file(h.EXAMPLES / "shape_analysis.json", tmp_path / "out.json")
    with pytest.raises(hl.HistlikeError, match="says something else"):
        hl.convert_file(h.EXAMPLES / "counting.json", tmp_path / "out.json")


def test_a_shapefactor_that_a_shorter_channel_shares(tmp_path):
    channels = (
        h.channel(name, counts, h.sample("b", counts, h.shapefactor("f"), h.normfactor()))
        for name, counts in (("A", [3, 4]), ("B", [5]))
    )
    workspace = hl.load(h.workspace(*channels))
    hl.convert_file(workspace, tmp_path / "m.xml")
    assert_same(workspace.model(), hl.load_xml(tmp_path / "m.xml").model())
