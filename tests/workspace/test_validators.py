"""jsonschema-rs accepts documents and jsonschema explains their faults, so the two must agree."""

import json
import subprocess
import sys
from random import Random

import helpers as h
import jsonschema
import jsonschema_rs
import pytest
from kinds import KINDS
from mutations import EFFORT, mutated
from searches import small_patchset

import histlike as hl
from histlike.publishing.package import RECORD
from histlike.workspace.validate import explanation
from histlike.workspace.validate.explanation import Explainer
from histlike.workspace.validate.faults import MAX_FAULTS
from histlike.workspace.validate.schema import sanitized, schema_path

NAMES = sorted(path.name.partition(".")[0] for path in schema_path().parent.glob("*.json"))


def examples(name, folder):
    """Return valid documents of a schema."""
    if name == "workspace":
        return [make() for make in KINDS.values()]
    if name == "side-file":
        return [h.read(path) for path in sorted(h.EXAMPLES.rglob("*.meta.json"))]
    if name == "patchset":
        return [small_patchset()]
    assert name == "record"
    return [h.read(hl.publish({"m_1": h.EXAMPLES / "counting.json"}, folder).directory / RECORD)]


def violations(errors, path, route):
    return {(tuple(map(str, getattr(e, path))), getattr(e, route)[-1]) for e in errors}


@pytest.mark.parametrize("name", NAMES)
def test_the_validators_find_the_same_violations(name, tmp_path):
    schema, random = h.read(schema_path(name)), Random(0)
    jsonschema.Draft202012Validator.check_schema(schema)
    quick, ours = jsonschema_rs.validator_for(schema), Explainer(schema)
    users = jsonschema.Draft202012Validator(schema)
    valid = examples(name, tmp_path / "release")
    assert all(quick.is_valid(each) and users.is_valid(each) for each in valid)
    verdicts = set()
    for _ in range(150 * EFFORT):
        document = sanitized(mutated(random.choice(valid), random))
        wanted = violations(quick.iter_errors(document), "instance_path", "evaluation_path")
        assert violations(ours.validator.iter_errors(document), "path", "schema_path") == wanted
        assert bool(list(ours.faults(document, document))) != quick.is_valid(document)
        text = json.dumps(document)
        if "NaN" not in text and "Infinity" not in text:  # which are not JSON
            assert violations(users.iter_errors(document), "path", "schema_path") == wanted
        verdicts.add(bool(wanted))
    assert verdicts == {True, False}


def test_a_name_that_ends_in_a_line_break_is_refused_by_both():
    """In Python's regular expressions, unlike JSON Schema's, $ also matches before one."""
    patchset, schema = small_patchset(), h.read(schema_path("patchset"))
    patchset["patches"][0]["metadata"]["name"] += "\n"
    assert not jsonschema_rs.is_valid(schema, patchset)
    assert not jsonschema.Draft202012Validator(schema).is_valid(patchset)


def test_jsonschema_is_imported_only_to_explain():
    script = f"""if True:
        import sys, histlike as hl
        document = hl.load({str(h.EXAMPLES / "shape_analysis.json")!r}).to_json()
        assert "jsonschema" not in sys.modules
        try:
            hl.load(document | {{"version": 1}})
        except hl.WorkspaceError:
            assert "jsonschema" in sys.modules
        else:
            sys.exit(1)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def large(n_samples=40, n_modifiers=100, n_bins=50):
    ones = [1.0] * n_bins
    samples = [
        h.sample(f"s{s}", ones, *(h.histosys(f"h{m}", ones, ones) for m in range(n_modifiers)))
        for s in range(n_samples)
    ]
    return h.workspace(h.channel("SR", ones, *samples), poi="")


def test_one_fault_in_a_large_workspace_takes_jsonschema_few_steps(monkeypatch):
    document, numbers = large(), []
    document["channels"][0]["samples"][7]["modifiers"][70]["data"]["lo_data"][30] = "1"
    monkeypatch.setattr(explanation, "is_finite", lambda x: numbers.append(x) or type(x) is float)
    with pytest.raises(hl.WorkspaceError, match=r"a fault.*\n.*/7/modifiers/70/data/lo_data/30"):
        hl.load(document)
    assert numbers == ["1"]


def test_validation_ends_after_very_many_faults():
    document = large()
    for sample in document["channels"][0]["samples"]:
        for modifier in sample["modifiers"]:
            del modifier["data"]["lo_data"]
    with pytest.raises(hl.WorkspaceError, match=r"Found at least \d+ faults") as caught:
        hl.load(document)
    assert MAX_FAULTS < len(caught.value.faults) <= 2 * MAX_FAULTS
    assert all("has no 'lo_data'" in message for _, message in caught.value.faults)
