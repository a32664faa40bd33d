import copy
import json

import helpers as h
import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histlike._util.errors import WorkspaceError
from histlike.workspace import patches
from histlike.workspace.document import load
from histlike.workspace.patches import Patch, apply_patch

CONTROL_REGION = h.EXAMPLES / "control_region.json"
FIX_MU = [{"op": "add", "path": "/parameters/-", "value": {"name": "mu", "fixed": True}}]


def test_only_the_touched_sample_is_read_again():
    original = load(CONTROL_REGION)
    patched = original.patched(h.EXAMPLES / "heavy_signal.patch.json")
    before, after = original.channels[1].samples, patched.channels[1].samples
    assert [one is other for one, other in zip(before, after, strict=True)] == [True, False, True]
    assert after[1].nominal.tolist() == [0.6, 3.1, 12.4]
    assert original.to_json() == h.read(CONTROL_REGION)


def test_untouched_samples_are_checked_against_a_new_number_of_bins():
    paths = ["/channels/1/samples/1/data/-", "/observations/1/data/-"]
    with pytest.raises(WorkspaceError, match="sample 'ttbar' in channel 'CR' has 1 value"):
        load(CONTROL_REGION).patched([{"op": "add", "path": path, "value": 1} for path in paths])


def test_changing_a_patch_afterwards_changes_nothing():
    patch = copy.deepcopy(FIX_MU)
    workspace = load(CONTROL_REGION, patches=[patch])
    patch[0]["value"]["fixed"] = False
    assert workspace.measurement().parameters.fixed.sum() == 1


def test_parameters_paths_go_to_the_chosen_measurement():
    document = h.read(h.EXAMPLES / "counting.json")
    document["measurements"].append({"name": "other", "config": {"poi": "mu", "parameters": []}})
    for chosen, expected in [(None, [True, False]), ("other", [False, True])]:
        workspace = load(document).patched(FIX_MU, measurement=chosen)
        measurements = (workspace.measurement(each["name"]) for each in document["measurements"])
        assert [each.parameters.fixed.any() for each in measurements] == expected


def test_a_document_may_be_valid_only_after_its_patches():
    patch = [{"op": "add", "path": "/parameters/0", "value": h.lumi_settings(0.03)}]
    workspace = load(h.CASES / "lumi-without-config.json", patches=[patch])
    assert 0.03 in workspace.measurement().parameters.sigma


@pytest.mark.parametrize("patch", [FIX_MU, jsonpatch.JsonPatch(FIX_MU)])
def test_one_patch_may_stand_for_a_list_of_them(patch):
    assert load(CONTROL_REGION, patches=patch).measurement().parameters.fixed.sum() == 1


def test_a_published_signal_patch():
    background = h.published("1Lbb/BkgOnly.json.gz")
    patch = h.read(h.published("1Lbb/patchset.json.gz"))["patches"][0]["patch"]
    patched = load(background).patched(patch)
    assert patched.to_json() == jsonpatch.apply_patch(h.read(background), patch)
    assert patched.measurement().warnings == ()


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        ({"op": "remove", "path": "/channels/5/samples/0"}, "/channels has only 2 items"),
        ({"op": "remove", "path": "/channels/SR"}, "takes an index"),
        ({"op": "remove", "path": "/channels/0/sample/0"}, "Did you mean 'samples'?"),
        ({"op": "remove", "path": "/version/0"}, "has no parts"),
        ({"op": "remove", "path": "channels"}, "malformed pointer"),
        ({"op": "add", "path": "/channels/-"}, "has no 'value'"),
        ({"op": "delete", "path": "/channels"}, "Give one of 'add'"),
        ({"op": "test", "path": "/version", "value": "2"}, "the string '1.0.0'"),
        ({"op": "move", "from": "/channels", "path": "/channels/0"}, "into itself"),
        (7, "Give an object"),
    ],
)
def test_a_failure_names_the_patch_the_operation_and_the_cause(operation, words, tmp_path):
    path = tmp_path / "signal.json"
    path.write_text(json.dumps([*FIX_MU, operation]))
    with pytest.raises(WorkspaceError, match=r"signal\.json: operation 1") as caught:
        load(CONTROL_REGION).patched(path)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("patch", "words"), [({"patches": []}, "a patchset"), (CONTROL_REGION, "found a workspace")]
)
def test_other_documents_are_not_patches(patch, words):
    with pytest.raises(WorkspaceError, match=words):
        load(CONTROL_REGION).patched(patch)


def test_copies_cannot_grow_without_limit(monkeypatch):
    monkeypatch.setattr(patches, "MAX_COPIED_VALUES", 10_000)
    doubling = {"op": "copy", "from": "/channels", "path": "/channels/-"}
    with pytest.raises(WorkspaceError, match="limit of 10,000 copied values"):
        load(CONTROL_REGION).patched([doubling] * 12)


def pointers(value, path=""):
    yield path
    if isinstance(value, dict | list):
        yield path + ("/-" if isinstance(value, list) else "/new")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pointers(item, f"{path}/{key}")


@settings(max_examples=max(settings().max_examples, 150))
@given(st.data())
def test_operations_agree_with_jsonpatch_and_alter_no_input(data):
    document = {"a": [{"b": [1, 2]}, {"b": [3]}, {"b": []}], "c": {"d": None}}
    expected, operations = document, []
    for _ in range(6):
        paths = st.sampled_from(list(pointers(expected))[1:])
        verb = data.draw(st.sampled_from(["add", "remove", "replace", "move", "copy"]))
        operation = {"op": verb, "path": data.draw(paths), "from": data.draw(paths)}
        operation["value"] = {"b": [0]}
        try:
            expected = jsonpatch.apply_patch(expected, [copy.deepcopy(operation)])
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError):
            with pytest.raises(WorkspaceError):
                apply_patch(expected, Patch("patch", [operation]), None)
        else:
            operations.append(operation)
    inputs = json.dumps([document, operations])
    patched = apply_patch(document, Patch("patch", operations), None)
    assert json.dumps(patched) == json.dumps(expected)
    assert json.dumps([document, operations]) == inputs
