"""Shapes and events as HS3. With HISTLIKE_ROOT set, ROOT reads ours and we read ROOT's."""

import os
import subprocess
from pathlib import Path

import helpers as h
import pytest
import spectrum_models as s
from root_cases import assert_agrees, assert_read_as

import histlike as hl
from histlike.formats.hs3.writer import write_hs3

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
    print(done.stdout.decode()[-3000:], done.stderr.decode()[-3000:])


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
