"""ROOT itself reads what we write, and we what it reads and writes: docs/reference/root.md."""

import json
import os
import subprocess
from pathlib import Path

import helpers as h
import numpy as np
import pytest
from convertible import as_root_clips, everything, traps
from root_cases import ANSWERS, CASES, DIFFERENT, assert_agrees, assert_read_as, write

import histlike as hl
from histlike.formats.hs3.writer import write_hs3

PREFIX = os.environ.get("HISTLIKE_ROOT")
pytestmark = pytest.mark.skipif(not PREFIX, reason="HISTLIKE_ROOT names no installation of ROOT")

# ROOT cannot export these, or exports another model than it has.
MISEXPORTED = ("lognormal", "gamma", "twice", "named-lumi", "integer", "functions", "positions")
MISEXPORTED += ("power", "hs3-shapefactor", "without-width", "without-data", "zero-declared")


def run(folder, program, *arguments):
    path = f"{PREFIX}/bin{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": "", "CONDA_PREFIX": PREFIX}
    command = [f"{PREFIX}/bin/{program}", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=900)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]


def ask_root(*paths, fit=False):
    run(
        paths[0].parent,
        "python",
        Path(__file__).with_name("with_root.py"),
        *paths,
        *["--fit"] * fit,
    )


def answer_to(path):
    return h.read(path.with_name("answer.json"))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    paths = {name: write(files, folder / name) for name, files in CASES.items()}
    ask_root(*paths.values())
    if os.environ.get("HISTLIKE_RENEW"):
        lines = (f'"{name}": {json.dumps(answer_to(path))}' for name, path in paths.items())
        ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return paths


@pytest.mark.parametrize("name", CASES)
def test_the_stored_answers_are_roots(cases, name):
    stored, answer = h.read(ANSWERS)[name], answer_to(cases[name])
    assert (answer["free"], answer["points"]) == (stored["free"], stored["points"])
    assert np.diff(answer["nll"]) == pytest.approx(np.diff(stored["nll"]), abs=1e-6)


@pytest.mark.parametrize(
    "name", [n for n in CASES if n not in DIFFERENT and not any(w in n for w in MISEXPORTED)]
)
def test_we_read_roots_exports(cases, name):
    assert_read_as(cases[name].with_name("export.json"), answer_to(cases[name]))


def only_for_hs3():
    document = everything(
        {"name": "u", "auxdata": [0.4]},
        {"name": "staterror_A", "sigmas": [0.2, 0.3, 0.1], "auxdata": [1.1, 0.9, 1]},
        {"name": "pois", "auxdata": [90, 40, 10]},
        {"name": "r", "constraint": "poisson", "auxdata": [11], "factors": [10]},
        formulas=False,
    )
    document["measurements"][0]["config"]["interpolation"] = {"normsys": "code1"}
    apart, constraint = everything(), {"constraint": "gaussian", "auxdata": [1], "sigmas": [0.1]}
    apart["measurements"][0]["config"]["parameters"][-1] |= {"fixed": False} | constraint
    narrow = {"name": "u", "constraint": "gaussian", "sigmas": [0.5], "auxdata": [0]}
    return {"shifted": document, "constraint-in-formula": apart, "narrow": everything(narrow)}


FOR_BOTH = traps() | {"everything": everything({"name": "u", "constraint": "none"})}
WRITTEN = {
    **{f"{name}.{end}": each for name, each in FOR_BOTH.items() for end in ("xml", "hs3.json")},
    **{f"{name}.hs3.json": each for name, each in only_for_hs3().items()},
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp("written") / name for name in WRITTEN}
    for name, path in paths.items():
        hl.convert_file(WRITTEN[name], path)
    ask_root(*paths.values())
    return paths


@pytest.mark.parametrize("name", WRITTEN)
def test_root_reads_what_we_write(written, name):
    workspace = as_root_clips(WRITTEN[name])
    variables = write_hs3(workspace).variables
    assert_agrees(workspace.model(), variables, answer_to(written[name]), bounds=False)


def test_hist2workspace_runs_on_our_xml(tmp_path):
    hl.convert_file(traps()["wide-lumi"], tmp_path / "model.xml")
    run(tmp_path, "hist2workspace", "model.xml")
    assert list(tmp_path.glob("config/model_combined_*_model.root"))


def measured(workspace):
    model = workspace.model()
    interval = hl.interval(model).to_json()
    return [hl.fit(model)[model.pois[0]], interval["lower"], interval["upper"]]


@pytest.mark.parametrize("suffix", ["xml", "hs3.json"])
@pytest.mark.parametrize("name", ["4top", "ttbar", "wide-staterror", "channel-then-sample"])
def test_root_and_histlike_measure_the_same(name, suffix, tmp_path):
    document = traps().get(name) or h.read(h.published(f"{name}/workspace.json.gz"))
    hl.convert_file(document, path := tmp_path / f"model.{suffix}")
    ask_root(path, fit=True)
    workspace, roots = as_root_clips(document), answer_to(path)["fit"]
    assert_agrees(workspace.model(), write_hs3(workspace).variables, answer_to(path), bounds=False)
    ours, exported = measured(hl.load(document)), measured(hl.load(tmp_path / "export.json"))
    print(f"\n{name} {suffix}: ours {ours}, ROOT {roots}, ours of ROOT's export {exported}")
    half_width = (ours[2] - ours[1]) / 2
    assert roots == pytest.approx(ours, abs=0.01 * half_width)
    assert exported == pytest.approx(roots, abs=0.01 * half_width)


def test_we_read_roots_export_of_every_kind_of_modifier(tmp_path):
    workspace = hl.load(everything(formulas=False))
    hl.convert_file(workspace, tmp_path / "model.xml")
    ask_root(tmp_path / "model.xml")
    exported = hl.load(tmp_path / "export.json")
    assert measured(exported) == pytest.approx(measured(workspace), abs=1e-4)
