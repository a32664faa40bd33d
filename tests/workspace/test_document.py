import gc
import json
import pickle
import runpy
import subprocess
import sys
from types import MappingProxyType

import helpers as h
import jsonschema_rs
import numpy as np
import pytest

from histlike._util.errors import WorkspaceError
from histlike.workspace.document import Workspace, load
from histlike.workspace.inspection import validate
from histlike.workspace.modifiers import TYPES
from histlike.workspace.validate.schema import schema_path

CONTROL_REGION = h.EXAMPLES / "control_region.json"


@pytest.mark.parametrize(
    ("name", "n_bins", "n_parameters"),
    [("counting", 1, 2), ("control_region", 4, 9), ("shape_analysis", 26, 80)],
)
def test_examples(name, n_bins, n_parameters):
    path = h.EXAMPLES / f"{name}.json"
    result = validate(path, strict=True).to_json()
    assert (result["n_bins"], result["n_parameters"]) == (n_bins, n_parameters)
    assert result["warnings"] == []
    assert jsonschema_rs.is_valid(h.read(schema_path()), h.read(path))


def test_the_script_writes_the_large_example():
    script = runpy.run_path(str(h.EXAMPLES / "make_shape_analysis.py"))
    text = script["readable"](script["make_workspace"]())
    assert json.loads(text) == h.read(h.EXAMPLES / "shape_analysis.json")


def test_the_schema_and_the_table_list_the_same_types():
    modifier = h.read(schema_path())["$defs"]["modifier"]
    # The parameters that only terms name have a type, but no modifier has it.
    assert modifier["properties"]["type"]["enum"] == [kind for kind in TYPES if kind != "term"]


def test_records_are_sorted_and_read_only():
    control, signal = load(CONTROL_REGION).channels
    assert (control.name, control.observed.tolist()) == ("CR", [918])
    diboson, _, ttbar = signal.samples
    assert ttbar.histosys.hi.tolist() == [[63.1, 29.4, 10.5]]
    assert (diboson.normsys.lo.tolist(), diboson.histosys.lo.shape) == ([0.8], (0, 3))
    assert [factor.type for factor in diboson.factors] == ["lumi", "staterror"]
    assert not ttbar.nominal.flags.writeable


def test_to_json_keeps_order_and_integers():
    assert json.dumps(load(CONTROL_REGION).to_json()) == json.dumps(h.read(CONTROL_REGION))


def test_a_workspace_is_independent_of_what_goes_in_and_comes_out():
    document = h.read(CONTROL_REGION)
    workspace = Workspace(document)
    for each in (document, workspace.to_json()):
        each["channels"][0]["samples"][0]["data"][0] = -1
    assert workspace.to_json() == h.read(CONTROL_REGION)


def test_numpy_values_tuples_and_other_mappings_load():
    expected = h.workspace(h.channel("SR", [3, 4], h.sample("s", [1.5, 2], h.normsys("a", 2, 0.5))))
    normsys = MappingProxyType(h.normsys(np.str_("a"), np.int8(2), np.float32(0.5)))
    sample = {"name": "s", "data": np.array([1.5, 2]), "modifiers": (normsys,)}
    document = h.workspace(h.channel("SR", np.array([3, 4]), sample))
    assert json.loads(json.dumps(load(document).to_json())) == expected


def test_a_mapping_that_contains_itself_is_refused():
    document = {}
    document["channels"] = document
    with pytest.raises(WorkspaceError, match="contains itself"):
        load(document)


def test_pickling():
    copy = pickle.loads(pickle.dumps(load(CONTROL_REGION)))
    assert repr(copy) == "<Workspace: 2 channels, 4 bins, 9 parameters>"
    assert copy.to_json() == h.read(CONTROL_REGION)
    assert not copy.measurement().parameters.init.flags.writeable


def test_an_unknown_measurement_gets_a_suggestion():
    with pytest.raises(WorkspaceError, match="Did you mean 'search'"):
        load(CONTROL_REGION).measurement("serach")


def test_validating_does_not_import_the_engine():
    code = (
        "import sys; from histlike.workspace.inspection import inspect, validate;"
        "validate(sys.argv[1]); inspect(sys.argv[1]); print('llvmlite' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, CONTROL_REGION]).strip() == b"False"


def test_the_measurement_chosen_at_loading_is_the_default():
    document = h.read(h.EXAMPLES / "counting.json")
    first = document["measurements"][0]["name"]
    held = {"poi": "mu", "parameters": [{"name": "mu", "inits": [3], "fixed": True}]}
    document["measurements"].append({"name": "second", "config": held})
    workspace = load(document, measurement="second")
    copies = pickle.loads(pickle.dumps(workspace)), load(workspace), workspace.patched([])
    for each in workspace, workspace.sort(), *copies:
        assert each.measurement_names == ("second", first)
        assert each.model().parameters.fixed.any()
    assert workspace.to_json() == document
    assert workspace.model(first).measurement.name == first
    assert workspace.rename(measurements={"second": "z"}).measurement().name == "z"
    assert workspace.prune(measurements="second").measurement().name == first
    with pytest.raises(WorkspaceError, match=r"no measurement 'secnd'.*Did you mean 'second'"):
        load(document, measurement="secnd")


def test_loading_makes_no_pass_of_the_collector_over_a_growing_document():
    samples = [h.sample(f"s{i}", [1.0], h.normsys("n", 1.1, 0.9)) for i in range(3000)]
    document, passes, before = (
        h.workspace(h.channel("SR", [3000], *samples)),
        [],
        gc.get_threshold(),
    )
    gc.callbacks.append(count := lambda phase, _: passes.append(phase))
    try:
        load(document)
    finally:
        gc.callbacks.remove(count)
    assert passes.count("start") <= 2
    assert gc.get_threshold() == before
