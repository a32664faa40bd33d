"""What a command loads when it starts, and that it compiles nothing after `histlike compile`."""

import json
import subprocess
import sys

import helpers as h
import pytest

import histlike as hl
from histlike.engine.native import cache, targets

KINDS = {
    "HistFactory": h.EXAMPLES / "shape_analysis.json",
    "formulas": h.EXAMPLES / "couplings.json",
    "shapes": h.EXAMPLES / "diphoton.json",
}
HEAVY = {
    *("numba", "scipy.linalg", "scipy.special", "scipy.optimize", "scipy.stats"),
    *("matplotlib", "uproot", "awkward", "yaml", "jsonschema", "jinja2", "pyhf"),
}
RUN = """
import json, sys
{before}
from histlike.cli.app import app
for words in json.loads(sys.argv[1]):
    assert not app(words, standalone_mode=False), words
print('\\n' + json.dumps(list(sys.modules)))
"""
# This is a node with the oldest processor, for which nothing but `histlike compile` compiles, and
# on which nothing can be written. A model of any size is large enough for threads.
ON_AN_OLD_NODE = """
from histlike.engine.native import cache, targets
targets.own_level = lambda: targets.LEVELS[0]
cache.writable_folders = lambda: iter(())
from histlike.engine import solver
solver._THREADS_FROM = 0
"""


def run(commands, folder, before=""):
    """Run commands in a new process. Return the modules that it imported, and what it printed."""
    words = [sys.executable, "-c", RUN.format(before=before), json.dumps(commands, default=str)]
    finished = subprocess.run(words, capture_output=True, text=True, check=False, cwd=folder)
    assert finished.returncode == 0, finished.stderr
    output, _, modules = finished.stdout.rstrip().rpartition("\n")
    return set(json.loads(modules)), output


@pytest.fixture
def card(tmp_path):
    (file := tmp_path / "card.txt").write_text(
        "bin a\nobservation 12\nbin a a\nprocess s b\nprocess 0 1\nrate 4 10\nlumi lnN 1.1 1.2\n"
    )
    return file


def test_the_usual_commands_import_no_heavy_package(card, tmp_path):
    verbs = "cls", "limit", "significance", "fit", "interval", "pulls", "impacts", "yields"
    commands = [[verb, file] for verb in verbs for file in (KINDS["HistFactory"], card)]
    commands += [["fit", file, "--table", "text"] for file in KINDS.values()]
    assert HEAVY & run(commands, tmp_path)[0] == set()


def test_cls_needs_no_minuit(tmp_path):
    assert "iminuit" not in run([["cls", KINDS["HistFactory"]]], tmp_path)[0]


def test_nothing_compiles_after_compile_even_on_another_processor(card, tmp_path):
    assert "numba" not in run([["compile"]], tmp_path)[0]  # No worker failed.
    files = *KINDS.values(), card
    commands = [[verb, file] for verb in ("fit", "yields", "gof") for file in files]
    commands += [
        ["limit", KINDS["shapes"]],
        ["cls", card, "--toys", "20", "--seed", "1", "--workers", "1"],
        ["posterior", card, "--seed", "1", "--workers", "1"],
    ]
    modules, _ = run(commands, tmp_path, ON_AN_OLD_NODE)
    assert "histlike.engine.native.workers" not in modules


def test_the_oldest_processor_finds_the_same_minimum(tmp_path):
    assert any(hl.compile().glob(f"*-{targets.LEVELS[0]}.kernels"))
    found = json.loads(run([["fit", KINDS["shapes"]]], tmp_path, ON_AN_OLD_NODE)[1])
    wanted = hl.fit(hl.load(KINDS["shapes"]))
    assert found["twice_nll"] == pytest.approx(wanted.twice_nll, abs=1e-7)


def test_compile_says_when_it_cannot_keep_the_code(histlike, tmp_path, monkeypatch):
    (blocked := tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folders", lambda: [blocked])
    refused = histlike("compile")
    assert (refused.status, cache.REMEDY in refused.stderr) == (1, True)
