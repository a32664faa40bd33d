"""Two workspaces that differ only in blinded counts give the same output, messages and files.

Every script runs in two folders, whose inputs differ only in those counts. The one thing that may
differ afterwards is a count inside a workspace that marks it as blinded.
"""

import gzip
import hashlib
import io
import itertools
import json
import shlex
import sys
from pathlib import Path

import helpers as h
import pytest
import typer
from searches import write_folder

import histlike as hl
from histlike.cli.app import app

HIDDEN = ([7771, 7772, 7773], [0, 1, 2])  # an enormous excess, and bins that are nearly empty
FORMS = {"some bins": [1, 2], "channel": [0, 1, 2], "side file": [0, 1, 2]}
SIDE_FILE = {"title": "Search", "channels": {"SR": {"role": "signal"}}}
TOYS = "--toys 20 --seed 1 --workers 1"

# What each command is asked. Where `|` joins two, the second reads what the first prints.
SCRIPTS = {
    "fit": ["fit w.json --covariance", "fit w.json --channel SR", "fit w.json --optimizer minuit"],
    "cls": ["cls w.json", f"cls w.json {TOYS} --resume out.toys", "cls w.json --side-file t.json"],
    "limit": ["limit w.json --table text", "limit bkg.json -p signal.json"],
    "significance": ["significance w.json", f"significance w.json {TOYS}"],
    "interval": ["interval w.json --parameter ttbar_norm"],
    "scan": ["scan w.json --parameter ttbar_norm --points 3"],
    "contour": ["contour w.json -x ttbar_norm -y jet_scale --fix mu"],
    "pulls": ["pulls w.json --fix mu"],
    "impacts": ["impacts w.json --poi ttbar_norm --fix mu --top 2 --workers 1"],
    "breakdown": ["breakdown w.json --poi ttbar_norm --fix mu"],
    "correlations": ["correlations w.json --fix mu"],
    "summary": ["summary w.json --poi ttbar_norm --fix mu --workers 1"],
    "compatibility": ["compatibility w.json --poi ttbar_norm --fix mu"],
    "eft": ["eft w.json --poi ttbar_norm --fix mu"],
    "fisher": ["fisher w.json"],
    "linearize": ["linearize w.json | cls -"],
    "unfold": ["unfold w.json --poi ttbar_norm --fix mu"],
    "model-independent": ["model-independent bkg.json --region SR --lumi 139 --workers 1"],
    "gof": ["gof w.json --fix mu --fix ttbar_norm", f"gof w.json --fix mu {TOYS}"],
    "yields": [
        "yields w.json --background-only --plot out.svg",
        "yields w.json --background-only --table text --summary --plot out.svg",
    ],
    "compare": ["compare w.json --after '--asimov-in blinded --inject 2'"],
    "compare-fits": ["compare-fits w.json --fit a --fit 'b: --asimov-in blinded'"],
    "leave-one-out": ["leave-one-out w.json", "leave-one-out w.json --asimov-in blinded"],
    "poi-by-channel": ["poi-by-channel w.json --poi ttbar_norm --asimov-in blinded"],
    "gof-by-channel": [f"gof-by-channel w.json --fix mu {TOYS}"],
    "templates": ["templates w.json --parameter jet_scale"],
    "coverage": [f"coverage w.json --parameter ttbar_norm --fix mu {TOYS}"],
    "report": ["report w.json -o out.html --workers 1"],
    "publish": [
        "publish w.json -o out --blind --workers 1",
        "! publish w.json -o out",
        "! sort w.json | publish - -o out",
        "! publish w.json -o out --side-file t.json",
    ],
    "verify": ["publish w.json -o out --blind --workers 1; verify out --workers 1"],
    "simplify": [
        "simplify w.json -o out.json --covariance c.json; limit out.json",
        "simplify w.json --control CR | limit -",
    ],
    "posterior": [
        "posterior w.json --parameter ttbar_norm --fix mu --fix staterror_SR --seed 1 --workers 1"
    ],
    "grid": [
        "grid bkg.json patchset.json --limits --resume out.jsonl --workers 1",
        "grid copies --workers 1",
        "grid bkg.json other.json --ignore-digest --workers 1",
        "! grid bkg.json other.json",
    ],
    "look-elsewhere": [f"look-elsewhere bkg.json patchset.json {TOYS}"],
    "check": ["check w.json --all"],
    "validate": ["validate w.json"],
    "inspect": ["inspect w.json", "inspect w.json --table text"],
    "blind": ["blind w.json -c CR -o out.json; limit out.json", "blind w.json -c SR --bins 0"],
    # Lifting one mark leaves the others.
    "unblind": ["blind w.json -c CR | unblind - -c CR | limit -", "! unblind w.json -c CR"],
    "prune": [
        "prune w.json | limit -",
        "prune w.json --below 0.05 -o out.json.gz; cls out.json.gz",
    ],
    "rebin": ["rebin w.json -c SR --merge 2 --effect | cls -", "rebin w.json --min-yield 30"],
    "smooth": ["smooth w.json --effect | cls -"],
    "symmetrize": ["symmetrize w.json | cls -"],
    "decorrelate": ["decorrelate w.json -m jet_scale --by bin | cls -"],
    "merge-samples": ["prune w.json -t normfactor -t lumi | merge-samples -s '*' --into a | gof -"],
    "scale": ["scale w.json --lumi 3 --effect | cls -"],
    "rename": ["rename w.json -c SR CR -c CR SR -o out.txt; cls out.txt"],
    "combine": [
        "combine w.json open.json -j outer | cls -",
        "combine open.json w.json -j 'left outer' | cls -",
        "combine w.json open.json -j 'right outer' --merge-channels | cls -",
        "! combine w.json open.json",
    ],
    "sort": ["sort w.json -o out.json; cls out.json"],
    "digest": ["digest w.json -a sha256 -a md5"],
    "diff": ["diff w.json open.json", "diff open.json w.json --table text", "diff w.json bkg.json"],
    "convert": [
        "convert w.json out.json; cls out.json",
        "! convert w.json out.hs3.json",
        "! convert w.json out.hs3.json --force",
        "! convert w.json out.xml --force",
        "! convert w.json out.json --to pyhf --force",
    ],
    "json2xml": ["! json2xml w.json", "! json2xml w.json --force"],
    "patchset apply": [
        "patchset apply bkg.json patchset.json --name s_1 -o out.json; cls out.json",
        "patchset apply bkg.json other.json --name s_1 --ignore-digest | cls -",
    ],
    "patchset verify": [
        "patchset verify bkg.json patchset.json",
        "! patchset verify bkg.json other.json",
    ],
}
# These read no workspace, or read it from a format that has no marks.
WITHOUT_MARKS = {
    *("poisson-interval", "binomial-interval", "fetch", "init", "schema", "completions"),
    *("compile", "xml2json", "patchset extract", "patchset inspect"),
}
# These need shapes, and tests/spectra/test_blinded_range.py has them.
WITH_SHAPES = {"bump-hunt", "f-test", "bias"}
SLOW = ("report", "posterior", "yields")  # which run for one form of the mark only
# Each reads the workspace IN, and prints one.
EDITS = (
    "prune IN -t normsys",
    "rename IN -c CR top",
    "sort IN",
    "blind IN -c SR --bins 1",
    "combine open.json IN -j 'left outer'",
    "simplify IN",
)


def inputs(form, hidden):
    """Return the files of a folder, by name."""
    opened, full, background = (h.read(h.EXAMPLES / "control_region.json") for _ in range(3))
    signal = background["channels"][0]["samples"].pop(0)
    patch = [{"op": "add", "path": "/channels/0/samples/0", "value": signal}]
    for document, index in itertools.product((full, background), FORMS[form]):
        document["observations"][0]["data"][index] = hidden[index]
    # The patchset is older than the mark, and has the digest that pyhf gives.
    text = json.dumps(background, sort_keys=True)
    unmarked, digest = json.loads(text), hashlib.sha256(text.encode()).hexdigest()
    side = SIDE_FILE
    if form == "side file":
        side = SIDE_FILE | {"channels": {"SR": {"role": "signal", "blind": True}}}
    else:
        for document in full, background:
            document["observations"][0]["blind"] = form == "channel" or FORMS[form]
            document["version"] = "histlike-1"

    def patchset(sha256):
        metadata = {"description": "", "digests": {"sha256": sha256}, "labels": ["m"]}
        return {
            "metadata": metadata | {"references": {"hepdata": "ins0000000"}},
            "patches": [
                {"metadata": {"name": f"s_{m}", "values": [m]}, "patch": patch} for m in (1, 2)
            ],
            "version": "1.0.0",
        }

    release = {"bkg.json": background, "bkg.meta.json": side, "patchset.json": patchset(digest)}
    return {
        **release,
        **{f"copies/{name}": content for name, content in release.items()},
        "copies/a_copy_of_bkg.json": unmarked,
        "w.json": full,
        "w.meta.json": side,
        "open.json": opened,
        "signal.json": patch,
        "other.json": patchset(digest[::-1]),
        "t.json": {"title": "Only a title"},
    }


def visible(content):
    """Return text or bytes as they are, but a workspace without the counts that it blinds."""
    if isinstance(content, bytes) and content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    try:
        document = json.loads(content)
        for each in document["observations"]:
            mark = each.get("blind", [])
            for index in range(len(each["data"])) if mark is True else mark:
                each["data"][index] = None
    except (ValueError, KeyError, TypeError):
        return content
    return document


@pytest.fixture
def outcomes(histlike, tmp_path, monkeypatch):
    """Return a function that runs a script in each of the two folders, and gives all that shows."""
    counter = itertools.count()

    def run(script, form, hidden):
        files = inputs(form, hidden)
        folder = write_folder(tmp_path / str(next(counter)), files)
        monkeypatch.chdir(folder)
        shown = {}
        for pipeline in script.removeprefix("!").split(";"):
            printed = ""
            for command in pipeline.split("|"):
                monkeypatch.setattr(sys, "stdin", io.StringIO(printed))
                status, printed, said = histlike(*shlex.split(command))
                shown[command] = status, visible(printed), said
        # A script that fails by mistake would prove nothing. `!` marks one that must be refused.
        assert status == script.startswith("!"), said
        written = (path for path in Path().rglob("*") if path.is_file() and str(path) not in files)
        return shown | {str(path): visible(path.read_bytes()) for path in written}

    return lambda script, form: [run(script, form, hidden) for hidden in HIDDEN]


def assert_same(first, second):
    assert first.keys() == second.keys()
    assert [key for key in first if first[key] != second[key]] == []


def test_every_command_has_a_script():
    commands = typer.main.get_command(app).commands
    names = {
        f"{name} {action}".strip()
        for name, command in commands.items()
        for action in getattr(command, "commands", [""])
    }
    assert names == SCRIPTS.keys() | WITHOUT_MARKS | WITH_SHAPES


@pytest.mark.parametrize(
    ("command", "form"),
    [(name, form) for name in SCRIPTS for form in FORMS if name not in SLOW or form == "some bins"],
)
def test_no_command_depends_on_blinded_counts(outcomes, command, form):
    for script in SCRIPTS[command]:
        assert_same(*outcomes(script, form))


def test_no_chain_of_edits_loses_the_mark(outcomes):
    for (first, second), form in zip(itertools.permutations(EDITS, 2), itertools.cycle(FORMS)):
        # One link is a pipe, and the other a gzipped file.
        edits = f"{first.replace('IN', 'w.json')} | {second.replace('IN', '-')} -o out.json.gz"
        assert_same(*outcomes(f"{edits}; cls out.json.gz", form))


@pytest.mark.parametrize("form", FORMS)
def test_unblinding_shows_the_difference(outcomes, form):
    first, second = outcomes("unblind w.json -o out.json; yields out.json", form)
    counts = [json.loads(each[" yields out.json"][1])["channels"][1] for each in (first, second)]
    assert [each["observed"][1:] for each in counts] == [hidden[1:] for hidden in HIDDEN]
    assert first["out.json"]["version"] == "1.0.0"


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_made_in_python_stays_blind(tmp_path, form):
    workspace = hl.load(write_folder(tmp_path, inputs(form, HIDDEN[0])) / "w.json")
    workspace.save(tmp_path / "saved.json")
    for copy in workspace.to_json(), h.read(tmp_path / "saved.json"), workspace:
        loaded = hl.load(copy, side_file={})
        assert loaded.blinded == {"SR": tuple(FORMS[form])}
        assert hl.limit(loaded.model()).observed is None
        assert "777" not in repr(loaded.channels) + repr(loaded.model().data)
