"""Shapes and events as HS3. With HISTLIKE_ROOT set, ROOT reads ours and we read ROOT's."""

import json
import os
import subprocess
from pathlib import Path

import helpers as h
import numpy as np
import pytest
import spectrum_models as s
from root_cases import assert_agrees, assert_read_as
from scipy.special import voigt_profile
from spectra import roofit_models

import histlike as hl
from histlike.formats.hs3.functions import voigt_expression
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.reader import read_hs3
from histlike.formats.hs3.writer import write_hs3
from histlike.workspace.formula import parse

PREFIX = os.environ.get("HISTLIKE_ROOT")
needs_root = pytest.mark.skipif(not PREFIX, reason="HISTLIKE_ROOT names no installation of ROOT")


def systematics():
    document = s.with_counting_channel(
        s.spectrum(s.PEAK | {"mean": "mass + eff", "sigma": "width"})
    )
    config, constraint = s.config_of(document), {"auxdata": [0.2], "sigmas": [0.8]}
    config["parameters"] += [s.settings("t")[0] | {"constraint": "gaussian"} | constraint]
    config["parameters"].append(h.lumi_settings())
    config["expressions"] = {"width": "2 * 1.1**t"}
    document["channels"][0]["samples"][0]["modifiers"].append(h.lumi())
    return document


def with_template():
    document = s.spectrum(bins=6)
    template = h.sample("top quark", [9, 7, 5, 4, 2, 1], h.normsys("top", 1.2, 0.9))
    document["channels"][0]["samples"].append(template)
    return document


def two_ranges():
    other = hl.load(s.spectrum(background=s.SHAPES["power"][0], values=s.events(2)))
    other = other.patched(
        [
            {"op": "add", "path": "/channels/0/observable/range/0", "value": 90},
            {"op": "remove", "path": "/channels/0/observable/range/1"},
        ]
    )
    other = other.rename(channels={"gg": "zz"}, modifiers={"n_bkg": "n_zz"})
    return hl.load(s.spectrum()).combine(other, join="outer").to_json()


MODELS = {
    **{name: s.spectrum(shape) for name, (shape, _) in s.SHAPES.items()},
    "flat": s.spectrum(background={"type": "chebyshev", "coefficients": []}),
    "weighted": s.spectrum(weights=[0.5 + x % 1 for x in s.events()]),
    "binned": s.spectrum(bins=8),
    "template": with_template(),
    "systematics": systematics(),
    "two-ranges": two_ranges(),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp("written") / "model.hs3.json" for name in MODELS}
    for name, path in paths.items():
        hl.convert_file(MODELS[name], path)
    return paths


@pytest.mark.parametrize("name", MODELS)
def test_we_read_what_we_write(written, name):
    before, after = hl.load(MODELS[name]), hl.load(written[name])
    types = [
        [x.shape and x.shape.type for c in w.channels for x in c.samples] for w in (before, after)
    ]
    assert types[0] == types[1] or name == "flat"
    assert [x.name for x in before.channels[0].samples] == [
        x.name for x in after.channels[0].samples
    ]
    assert after.model().twice_nll() == pytest.approx(before.model().twice_nll(), abs=1e-7)


def run_root(script, *arguments):
    path = f"{PREFIX}/bin{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": "", "CONDA_PREFIX": PREFIX}
    command = [f"{PREFIX}/bin/python", Path(__file__).parents[1] / script, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=600)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]


@pytest.fixture(scope="module")
def answered(written):
    run_root("convert/with_root.py", *written.values())
    return written


@needs_root
@pytest.mark.parametrize("name", MODELS)
def test_root_reads_what_we_write_and_we_its_export(answered, name):
    workspace, answer = hl.load(MODELS[name]), h.read(answered[name].with_name("answer.json"))
    assert_agrees(workspace.model(), write_hs3(workspace).variables, answer)
    assert_read_as(answered[name].with_name("export.json"), answer)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    run_root("spectra/roofit_models.py", folder := tmp_path_factory.mktemp("roofit"))
    return folder


@needs_root
@pytest.mark.parametrize("name", roofit_models.MODELS)
def test_we_read_a_roofit_users_model(exported, name):
    path, answer = exported / name / "export.json", h.read(exported / name / "answer.json")
    imported = read_hs3(Node(h.read(path), "it"))
    # RooFit has no yield to vary where the model is not extended.
    patch = [{"op": "add", "path": "/parameters/0/fixed", "value": True}] * (name == "not-extended")
    assert_agrees(hl.load(path, patches=[patch]).model(), imported.variables, answer)


@pytest.mark.parametrize("name", ["psi2s", "four_lepton", "dijet"])
def test_roots_files_hold_the_reference_models(name):
    folder = h.shared("shapes")
    ours = hl.load(next(folder.glob(f"{name}.json*"))).model()
    roots = hl.load(folder / "hs3" / f"{name}.json").model()
    moved = {label: 1.01 * value for label, value in zip(ours.labels, ours.nominal, strict=True)}
    assert roots.twice_nll(moved) == pytest.approx(ours.twice_nll(moved), rel=1e-10)


def test_the_sum_of_gaussians_that_root_gets_is_a_voigtian():
    formula = parse(voigt_expression("x", 90.0, "sigma", "width"))
    x = 90 + np.geomspace(0.01, 1000, 30)
    for sigma, width in (1.5, 2.5), (0.01, 3), (2, 0.1):
        found = formula.evaluate({"x": x, "sigma": sigma, "width": width})
        ratio = found / voigt_profile(x - 90, sigma, width / 2)
        assert ratio == pytest.approx(ratio[0], rel=2e-4)


def changed(change):
    document = write_hs3(hl.load(s.spectrum())).document
    change({each["name"]: each for each in document["distributions"]}, document)
    return json.loads(json.dumps(document))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, _: d["signal_gg_shape"].pop("type"), "ROOT cannot export its class"),
        (
            lambda d, _: d["signal_gg_shape"].update(type="landau_dist"),
            "'landau_dist', which is not",
        ),
        (lambda d, _: d["signal_gg_shape"].update(mean="nothing"), "'nothing', which is not a"),
        (
            lambda d, _: d["model_gg"].update(summands=["model_gg", "model_gg"]),
            "contains itself|distinct",
        ),
        (lambda d, _: d["model_gg"].update(coefficients=["m", "mu"]), "depends on the observable"),
        (lambda _, w: w["data"][0]["entries"].append([1, 2]), "/data/0/entries/320"),
        (lambda _, w: w["data"][0]["entries"].append([7]), "outside the range"),
    ],
)
def test_what_cannot_be_read_is_named(change, message):
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load(changed(change))


@pytest.mark.parametrize(
    ("document", "file", "to", "message"),
    [
        (s.spectrum(), "out.json", "pyhf", "pyhf cannot hold the parametric shapes of 'gg/back"),
        (s.spectrum(bins=4), "out.xml", None, "XML cannot hold the parametric shapes"),
        (s.spectrum(background=s.envelope()), "out.hs3.json", None, "is an envelope"),
        (s.spectrum(blind=[[120, 130]]), "out.hs3.json", None, "blinded channels 'gg'"),
    ],
)
def test_a_format_that_cannot_hold_a_model_is_refused_even_by_force(
    document, file, to, message, tmp_path
):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.convert_file(document, tmp_path / file, to=to, force=True)
    assert not list(tmp_path.iterdir())


def test_pyhf_and_simplify_refuse_shapes():
    for call in hl.simplify, lambda each: hl.to_pyhf(hl.load(each).model()):
        with pytest.raises(hl.HistlikeError, match="cannot hold the parametric shapes"):
            call(s.with_counting_channel(s.spectrum(bins=4, validation=True)))


def test_json_keeps_a_blinded_range(tmp_path):
    hl.convert_file(s.spectrum(blind=[[120, 130]]), tmp_path / "copy.json")
    assert hl.load(tmp_path / "copy.json").blinded_ranges == {"gg": ((120, 130),)}


def test_a_workspace_without_a_model_config_is_read_if_it_has_one_model():
    def strip(_, document):
        del document["likelihoods"], document["analyses"]

    plain = changed(strip)
    expected = hl.fit(hl.load(s.spectrum()))
    assert hl.fit(hl.load(plain)).twice_nll == pytest.approx(expected.twice_nll, abs=1e-6)
    plain.pop("misc", None)
    assert hl.fit(hl.load(plain))["mu"] == pytest.approx(expected["mu"], abs=1e-3)
    plain["distributions"].append({"name": "other", "type": "uniform_dist", "x": ["m"]})
    with pytest.raises(hl.WorkspaceError, match="just one model and one dataset"):
        hl.load(plain)
