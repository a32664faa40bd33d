import json
import os
import shutil
import subprocess
import sys

import helpers as h
import pytest

import histlike as hl

EXAMPLE = h.EXAMPLES / "control_region.json"


def process(*arguments, flags=(), **options):
    command = [sys.executable, *flags, "-m", "histlike", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_pyhfs_flags_are_accepted_and_change_nothing(histlike):
    flags = ["--backend", "jax", "--optimizer", "scipy", "--optconf", "maxiter=10"]
    assert histlike("fit", EXAMPLE, "--value", *flags).json == histlike("fit", EXAMPLE).json
    flags += ["--test-poi", "2", "--test-stat", "qtilde", "--calctype", "asymptotics"]
    assert histlike("cls", EXAMPLE, *flags).json == hl.cls(hl.load(EXAMPLE).model(), 2).to_json()


def test_a_tilde_means_the_same_to_readers_and_guards(histlike, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    own = shutil.copy(EXAMPLE, tmp_path / "own.json")
    assert "is an input" in histlike("sort", "~/own.json", "-o", own).stderr
    assert own.read_bytes() == EXAMPLE.read_bytes()
    assert "There is no file ~no-such-draft" in histlike("verify", "~no-such-draft").stderr


def test_options_reach_the_fit(histlike):
    arguments = ["--fix", "mu=0.5", "--fix", "lumi", "--covariance", "--histosys", "code0"]
    output = histlike("fit", EXAMPLE, *arguments).json
    wanted = hl.fit(hl.load(EXAMPLE).model(histosys="code0"), fixed={"mu": 0.5, "lumi": None})
    assert output["twice_nll"] == wanted.twice_nll
    assert output["covariance"] == wanted.covariance.tolist()


@pytest.mark.parametrize("verb", ["interval", "scan"])
def test_poi_and_parameter_are_one_option(histlike, verb):
    by_poi = histlike(verb, EXAMPLE, "--poi", "ttbar_norm").json
    assert by_poi == histlike(verb, EXAMPLE, "--parameter", "ttbar_norm").json
    assert by_poi["parameter"] == "ttbar_norm"


@pytest.mark.parametrize(
    ("name", "form"), [("a.csv", "csv"), ("a.TEX", "latex"), ("a.md", "markdown")]
)
def test_the_suffix_of_the_output_chooses_a_table(histlike, tmp_path, name, form):
    histlike("pulls", EXAMPLE, "-o", file := tmp_path / name)
    assert file.read_text("utf-8") == histlike("pulls", EXAMPLE, "--table", form).stdout
    histlike("pulls", EXAMPLE, "-o", file, "--json")
    assert h.read(file) == histlike("pulls", EXAMPLE).json


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.png", "--plot", "./a.png"], "already an output"),
        (["-o", "absent/a.json", "--toys", "100", "--resume", "kept"], "no folder absent"),
        (["--json", "--table", "csv"], "either it or --json"),
    ],
)
def test_bad_outputs_are_refused_before_any_work(
    histlike, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    run = histlike("limit", EXAMPLE, *arguments)
    assert run.status
    assert message in run.stderr
    assert not list(tmp_path.iterdir())


def test_a_side_file_is_told_from_a_workspace(histlike):
    assert "found a side file" in histlike("fit", h.EXAMPLES / "shape_analysis.meta.json").stderr


def test_a_blinded_measurement_points_to_asimov(histlike, tmp_path):
    (side := tmp_path / "side.json").write_text('{"channels": {"SR": {"blind": true}}}')
    assert "use --asimov" in histlike("impacts", EXAMPLE, "--side-file", side).stderr
    assert "open towards inf" in histlike("interval", EXAMPLE, "--side-file", side).stderr


def test_slips_in_python_are_named():
    model = hl.load(EXAMPLE).model()
    with pytest.raises(TypeError, match=r"cls\(model, mu\)"):
        hl.cls(1.0, model)  # pyhf's order
    with pytest.raises(TypeError, match="must be a Result"):
        hl.table(model)
    with pytest.raises(hl.HistlikeError, match="'latex'"):
        hl.table(hl.fit(model), "tex")


def test_standard_input_gives_json_into_a_pipe():
    finished = process("limit", input=EXAMPLE.read_text())
    assert json.loads(finished.stdout) == hl.limit(hl.load(EXAMPLE).model()).to_json()


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_table():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "histlike", "validate", EXAMPLE]
    subprocess.run(command, stdout=theirs, check=True)
    assert os.read(ours, 1000).decode().startswith("The workspace is valid")
    os.close(ours), os.close(theirs)


def test_an_output_file_never_replaces_an_input(histlike, tmp_path):
    workspace, link = shutil.copy(EXAMPLE, tmp_path), tmp_path / "link.json"
    link.symlink_to(workspace)
    run = histlike("fit", workspace, "--output-file", link)
    assert (run.status, "is an input" in run.stderr) == (1, True)
    assert link.read_bytes() == EXAMPLE.read_bytes()
    assert histlike("fit", workspace, "-o", tmp_path / "fit.json").stdout == ""
    assert "twice_nll" in h.read(tmp_path / "fit.json")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["fit", "absent.json"], 1), (["fit", EXAMPLE, "--fix", "mu=x"], 2), (["fit", "--no"], 2)],
)
def test_bad_input_and_bad_usage_have_their_exit_statuses(histlike, arguments, status):
    run = histlike(*arguments)
    assert (run.status, run.stdout) == (status, "")
    assert run.stderr


def modules_after(commands, folder):
    """Run commands, which must succeed, in a new process. Return the modules that it imported."""
    script = (
        "import json, sys; from histlike.cli.app import app\n"
        "for words in json.loads(sys.argv[1]): assert not app(words, standalone_mode=False)\n"
        "print('\\n' + json.dumps(list(sys.modules)))"
    )
    command = [sys.executable, "-c", script, json.dumps(commands, default=str)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False, cwd=folder)
    assert finished.returncode == 0, finished.stderr
    return set(json.loads(finished.stdout.splitlines()[-1]))


def test_commands_on_documents_do_not_import_the_engine(histlike, tmp_path):
    assert histlike("json2xml", EXAMPLE, "--output-dir", tmp_path).status == 0
    background, patchset = (h.EXAMPLES / "search" / f"{n}.json" for n in ("BkgOnly", "patchset"))
    commands = [
        ["--help"],
        ["init"],
        ["schema"],
        *([name, EXAMPLE, "--table", "text"] for name in ("validate", "inspect")),
        *([name, EXAMPLE] for name in ("prune", "rename", "sort", "digest")),
        ["combine", EXAMPLE, EXAMPLE, "--join", "outer"],
        ["diff", EXAMPLE, background, "--table", "text"],
        ["blind", EXAMPLE, "-c", "SR", "-o", "blind.json"],
        ["unblind", "blind.json"],
        ["patchset", "inspect", patchset],
        ["patchset", "verify", background, patchset],
        ["patchset", "extract", patchset, "--values", "600,0"],
        ["patchset", "apply", background, patchset, "--values", "600,0"],
        ["xml2json", "FitConfig.xml"],
    ]
    assert {"llvmlite", "matplotlib"} & modules_after(commands, tmp_path) == set()


def test_a_command_imports_only_its_own_commands_and_tables(tmp_path):
    modules = modules_after([["cls", EXAMPLE, "--table", "text"]], tmp_path)
    packages = ("workspace", "formats", "infer", "measure", "searches", "publishing", "present")
    for layer in ("histlike.cli", "histlike.present.tables"):
        assert [name for name in packages if f"{layer}.{name}" in modules] == ["infer"]
    assert "matplotlib" not in modules


def test_a_misspelt_command_gets_a_suggestion(histlike):
    run = histlike("limt")
    assert (run.status, "Did you mean 'limit'" in run.stderr) == (2, True)


def test_an_output_named_gz_is_gzipped(histlike, tmp_path):
    histlike("sort", EXAMPLE, "-o", tmp_path / "sorted.json.gz")
    assert h.read(tmp_path / "sorted.json.gz") == histlike("sort", EXAMPLE).json
