"""ROOT itself reads what we write, and we what it writes. See docs/converting.md."""

import json
import os
import subprocess
from pathlib import Path

import helpers as h
import numpy as np
import pytest
from convertible import everything

import histlike as hl
from histlike.workspace.hs3.writer import write_hs3

PREFIX = os.environ.get("HISTLIKE_ROOT")
pytestmark = pytest.mark.skipif(not PREFIX, reason="HISTLIKE_ROOT names no installation of ROOT")


def run(folder, program, *arguments):
    path = f"{PREFIX}/bin{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": "", "CONDA_PREFIX": PREFIX}
    command = [f"{PREFIX}/bin/{program}", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=900)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]
    return done.stdout.decode()


def ask_root(workspace, suffix, folder, export="-", fit=False):
    """Check that ROOT has our free parameters and likelihood, and return its answer."""
    hl.convert_file(workspace, folder / (name := f"model.{suffix}"))
    if suffix == "xml":
        run(folder, "hist2workspace", name)
        name = next(folder.glob("config/model_combined_*_model.root"))
    model, variables = workspace.model(), write_hs3(workspace).variables
    p, random = model.parameters, np.random.default_rng(1)
    widths = np.where(p.constrained, np.minimum(p.widths(p.auxdata), 0.3), 0.05) * ~p.fixed
    thetas = np.clip(p.init + widths * random.normal(size=(4, len(widths))) / 2, p.lower, p.upper)
    free = {variables[label]: p.index(label) for label in p.labelled(~p.fixed)}
    points = [{name: theta[index] for name, index in free.items()} for theta in thetas]
    (folder / "points.json").write_text(json.dumps(points))
    script = Path(__file__).with_name("with_root.py")
    printed = run(folder, "python", script, name, export, "points.json", *["--fit"] * fit)
    answer = json.loads(printed.splitlines()[-1])
    assert answer["free"] == sorted(free)
    ours = [model.twice_nll(theta) for theta in thetas]
    assert np.diff(answer["nll"]) == pytest.approx(np.diff(ours), rel=1e-6, abs=1e-4)
    return answer


def measured(workspace):
    model = workspace.model()
    interval = hl.interval(model).to_json()
    return [hl.fit(model)[model.pois[0]], interval["lower"], interval["upper"]]


@pytest.mark.parametrize("suffix", ["xml", "hs3.json"])
@pytest.mark.parametrize("name", ["4top", "ttbar"])
def test_root_and_histlike_measure_the_same(name, suffix, tmp_path):
    workspace = hl.load(h.published(f"{name}/workspace.json.gz"))
    roots = ask_root(workspace, suffix, tmp_path, "export.json", fit=True)["fit"]
    ours, exported = measured(workspace), measured(hl.load(tmp_path / "export.json"))
    print(f"\n{name} {suffix}: ours {ours}, ROOT {roots}, ours of ROOT's export {exported}")
    half_width = (ours[2] - ours[1]) / 2
    assert roots == pytest.approx(ours, abs=0.01 * half_width)
    assert exported == pytest.approx(roots, abs=0.01 * half_width)


@pytest.mark.parametrize("suffix", ["xml", "hs3.json"])
def test_root_reads_every_kind_of_modifier(suffix, tmp_path):
    ask_root(hl.load(everything({"name": "u", "constraint": "none"})), suffix, tmp_path)


def test_root_reads_what_only_hs3_holds(tmp_path):
    document = everything(
        {"name": "u", "auxdata": [0.4]},
        {"name": "staterror_A", "sigmas": [0.2, 0.3, 0.1], "auxdata": [1.1, 0.9, 1]},
        {"name": "pois", "auxdata": [90, 40, 10]},
        {"name": "r", "constraint": "poisson", "auxdata": [11], "factors": [10]},
        formulas=False,
    )
    document["measurements"][0]["config"]["interpolation"] = {"normsys": "code1"}
    ask_root(hl.load(document), "hs3.json", tmp_path)


def test_we_read_roots_export_of_every_kind_of_modifier(tmp_path):
    workspace = hl.load(everything(formulas=False))
    ask_root(workspace, "xml", tmp_path, "export.json")
    assert measured(hl.load(tmp_path / "export.json")) == pytest.approx(
        measured(workspace), abs=1e-4
    )


def test_root_reads_the_constraint_of_a_parameter_that_only_a_formula_has(tmp_path):
    document, constraint = everything(), {"constraint": "gaussian", "auxdata": [1], "sigmas": [0.1]}
    document["measurements"][0]["config"]["parameters"][-1] |= {"fixed": False} | constraint
    ask_root(hl.load(document), "hs3.json", tmp_path)
