from pathlib import Path

import helpers as h
import pyhf
import pytest

import histlike as hl


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_starter_runs_with_every_command_that_takes_a_workspace(histlike):
    assert histlike("init").status == 0
    pyhf.Workspace(h.read(Path("workspace.json"))).model()
    for command in (
        *("validate --strict", "check --strict", "inspect", "sort", "digest", "fit", "cls"),
        *("limit", "significance", "interval", "scan", "pulls", "impacts", "breakdown"),
        *("correlations", "gof", "yields"),
    ):
        run = histlike(*command.split(), "workspace.json")
        assert (run.status, "Warning" in run.stderr) == (0, False), command
    assert histlike("report", "workspace.json", "-o", "report.html").status == 0
    assert histlike("contour", "workspace.json", "-x", "mu", "-y", "top_norm").status == 0
    assert histlike("templates", "workspace.json", "--parameter", "jet_scale").status == 0
    assert hl.check(hl.load("workspace.json").model()).findings == ()


@pytest.mark.parametrize("name", ["workspace.json", "workspace.meta.json"])
def test_init_replaces_nothing(name, histlike, tmp_path):
    (tmp_path / name).write_text("mine")
    run = histlike("init")
    assert (run.status, f"{name} exists" in run.stderr) == (1, True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize("kind", ["workspace", "side-file"])
def test_the_schemas_describe_every_key(kind, histlike):
    schema = histlike("schema", kind).json
    assert schema == h.read(h.REPOSITORY / "schemas" / f"{kind}.schema.json")
    for rule in (schema, *schema["$defs"].values()):
        for key, inner in rule.get("properties", {}).items():
            referred = schema["$defs"].get(inner.get("$ref", "").rpartition("/")[2], {})
            assert "description" in inner | referred, key
