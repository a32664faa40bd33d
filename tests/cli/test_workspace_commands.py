"""The commands print what pyhf's print, byte for byte."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import helpers as h
import pytest
from click.testing import CliRunner as PyhfRunner
from pyhf.cli import cli as pyhf_cli
from typer.testing import CliRunner

import histlike as hl
from histlike.cli.app import app

EXAMPLE = str(h.EXAMPLES / "control_region.json")


def run(*arguments, status=0, **options):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False, **options)
    assert result.exit_code == status, result.stderr
    return result


def assert_as_pyhf(*arguments):
    theirs = PyhfRunner().invoke(pyhf_cli, arguments, catch_exceptions=False)
    same = run(*arguments).stdout == theirs.stdout  # pytest would take minutes to show a diff
    assert same, arguments


def saved(path, document):
    path.write_text(json.dumps(document))
    return str(path)


# All of them take minutes: HISTLIKE_ALL_PUBLISHED=1 pytest tests/cli/test_workspace_commands.py
SOME = ("sbottom/600_280_150.json.gz", "2L2J/ewk_high.json.gz")


@pytest.mark.usefixtures("without_pyhf_validation")
@pytest.mark.parametrize(
    "name", h.PUBLISHED_WORKSPACES if os.environ.get("HISTLIKE_ALL_PUBLISHED") else SOME
)
def test_published_files_give_what_pyhf_gives(name, tmp_path):
    document = h.read(h.published(name))
    file = saved(tmp_path / "left.json", document)
    workspace = hl.load(document)
    channels, contents = workspace.channels, hl.inspect(workspace)
    sample, measurement = channels[0].samples[0].name, contents.measurement
    modifier = next(each.name for each in contents.parameters if each.name != "lumi")
    kind = contents.parameters[-1].types[-1]
    assert_as_pyhf("sort", file)
    assert_as_pyhf("digest", file, "-a", "sha256", "-a", "md5")
    assert_as_pyhf("digest", file, "--json")
    channel = ["-c", channels[-1].name] * (len(channels) > 1)
    assert_as_pyhf("prune", file, *channel, "-s", sample, "-m", modifier, "-t", kind)
    assert_as_pyhf(
        *("rename", file, "-c", channels[0].name, "zz", "-s", sample, "σ", "-m", modifier, "x"),
        *("--measurement", measurement, "other"),
    )

    mc = [each.name for each in contents.parameters if each.types[0] in ("staterror", "shapesys")]
    other = workspace.rename(
        channels={each.name: f"{each.name}_b" for each in channels},
        modifiers={each: f"{each}_b" for each in mc},
    )
    right = saved(tmp_path / "right.json", other.to_json())
    for join in "outer", "left outer", "right outer":
        assert_as_pyhf("combine", file, right, "-j", join)
    apart = other.rename(measurements={each: f"{each}_b" for each in other.measurement_names})
    apart = apart.to_json()
    # Some files have observations for channels that they lack, and these would overlap.
    apart["observations"] = [each for each in apart["observations"] if each["name"][-2:] == "_b"]
    assert_as_pyhf("combine", file, saved(tmp_path / "apart.json", apart))
    part = saved(tmp_path / "part.json", workspace.prune(samples=[sample]).to_json())
    assert_as_pyhf("combine", part, file, "-j", "outer", "--merge-channels")


def test_notes_and_the_effect_stay_out_of_the_workspace():
    result = run("prune", "--below", "0.05", "--asimov", input=Path(EXAMPLE).read_text())
    assert json.loads(result.stdout) == hl.load(EXAMPLE).prune(below=0.05).to_json()
    assert "Note: Dropped 2 of" in result.stderr
    assert "expected limit" in result.stderr
    assert "observed limit" not in result.stderr


def test_diff_exits_with_1_only_on_request():
    other = str(h.EXAMPLES / "counting.json")
    assert json.loads(run("diff", EXAMPLE, other).stdout)["same"] is False
    run("diff", EXAMPLE, other, "--exit-code", status=1)
    run("diff", EXAMPLE, EXAMPLE, "--exit-code")


def test_refusals(tmp_path):
    run("rename", EXAMPLE, "-c", "SR", "a", "-c", "SR", "b", status=2)
    copy = shutil.copy(EXAMPLE, tmp_path)
    with pytest.raises(hl.HistlikeError, match="is an input"):
        run("combine", EXAMPLE, copy, "-j", "outer", "-o", copy)
    with pytest.raises(hl.HistlikeError, match="only once"):
        run("combine")
    with pytest.raises(hl.HistlikeError, match="Did you mean 'sha256'"):
        run("digest", EXAMPLE, "-a", "sha-256")


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_completion_works_in_bash(tmp_path, monkeypatch):
    (command := tmp_path / "histlike").write_text(f'#!/bin/sh\n"{sys.executable}" -m histlike "$@"')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    script = """
        eval "$(histlike completions bash)"
        ask() {
            COMP_WORDS=(histlike "$@") COMP_CWORD=$#
            _histlike_completion histlike
            echo "[${COMPREPLY[*]}]"
        }
        ask pru; ask prune --bel; ask combine --join o; ask prune work; ask sort -o work
    """
    result = subprocess.run(["bash", "-c", script], check=True, capture_output=True, text=True)
    # With no reply, bash offers files.
    assert result.stdout.split() == ["[prune]", "[--below]", "[outer]", "[]", "[]"]


def test_an_edited_file_stays_blind(tmp_path):
    source, target = shutil.copy(EXAMPLE, tmp_path / "a.json"), tmp_path / "b.json"
    side = {"version": "histlike-meta-1", "channels": {"SR": {"blind": True, "label": "S"}}}
    saved(tmp_path / "a.meta.json", side)
    for _ in range(2):
        run("rename", str(source), "-c", "SR", "X", "-o", str(target))
    assert list(hl.load(target).blinded) == ["X"]
    assert "groups of the side file are not in this output" in run("sort", str(source)).stderr
    with pytest.raises(hl.HistlikeError, match="says something else"):
        run("sort", str(source), "-o", str(target))


@pytest.mark.parametrize("name", ["b.json", "b.json.gz", "b.txt"])
def test_an_output_gets_its_side_file_and_is_never_left_with_a_stale_one(tmp_path, histlike, name):
    source, target = h.EXAMPLES / "shape_analysis.json", tmp_path / name
    assert histlike("sort", source, "-o", target).status == 0
    assert hl.load(target).presentation.to_json() == hl.load(source).presentation.to_json()
    assert list(hl.load(target).presentation.samples) == list(hl.load(source).presentation.samples)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "says something else" in histlike("sort", EXAMPLE, "-o", target).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_older_side_file_is_not_left_to_blind_an_unblinded_output(tmp_path, histlike):
    source = shutil.copy(EXAMPLE, tmp_path / "a.json")
    side = saved(tmp_path / "a.meta.json", {"channels": {"SR": {"blind": True}}})
    assert histlike("unblind", source, "-o", tmp_path / "a.json.gz").status == 1
    assert histlike("sort", source, "-o", tmp_path / "a.json.gz").status == 0
    assert h.read(Path(side)) == {"channels": {"SR": {"blind": True}}}


@pytest.mark.parametrize("command", ["fit", "sort", "inspect"])
def test_nothing_is_written_over_a_side_file(tmp_path, histlike, command):
    side = Path(saved(tmp_path / "other.meta.json", {"title": "Kept"}))
    (tmp_path / "link.json").symlink_to(side)
    for name in "other.meta.json", "link.json", "new.META.json":
        refused = histlike(command, EXAMPLE, "-o", tmp_path / name)
        assert (refused.status, "is the name of a side file" in refused.stderr) == (1, True)
    assert h.read(side) == {"title": "Kept"}


def test_bins_are_given_as_numbers_and_ranges(histlike):
    source = h.EXAMPLES / "shape_analysis.json"
    marked = histlike("blind", source, "-c", "signal", "--bins", "7, 2-4").json
    assert hl.load(marked).blinded == {"SR": (2, 3, 4, 7)}
    for text in "4-2", "-1", "a", "":
        assert histlike("blind", source, "-c", "SR", f"--bins={text}").status == 2
