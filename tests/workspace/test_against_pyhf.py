"""The parameters and the summary of a workspace are pyhf's."""

import json

import helpers as h
import numpy as np
import pyhf
import pytest
import strategies
from click.testing import CliRunner
from hypothesis import given
from pyhf.cli.spec import inspect as pyhf_inspect

from histlike.workspace.document import load
from histlike.workspace.inspection import inspect


def assert_same_parameters(document):
    measurement = load(document).measurement()
    ours = measurement.parameters
    settings = document["measurements"][0]["config"]["parameters"]
    spec = {"channels": document["channels"], "parameters": settings}
    config = pyhf.Model(spec, poi_name=None, validate=False).config

    assert list(ours.labels) == config.par_names
    assert list(ours.by_name) == config.par_order
    assert ours.init.tolist() == config.suggested_init()
    assert ours.fixed.tolist() == config.suggested_fixed()
    np.testing.assert_allclose(ours.auxdata[ours.constrained], config.auxdata, rtol=1e-13)

    bounds = np.array(config.suggested_bounds(), dtype=float)
    declared = {entry["name"] for entry in settings if "bounds" in entry}
    sigma, tau = np.zeros((2, config.npars))
    for name in config.par_order:
        span, theirs = config.par_slice(name), config.param_set(name)
        assert ours.by_name[name].components == range(span.start, span.stop)
        if name in measurement.pois and name not in declared:
            bounds[span, 1] = np.inf
        if theirs.constrained and theirs.pdf_type == "normal":
            sigma[span] = theirs.width()
        elif theirs.constrained:
            tau[span] = theirs.factors
    np.testing.assert_array_equal(np.column_stack([ours.lower, ours.upper]), bounds)
    np.testing.assert_allclose(ours.sigma, sigma, rtol=1e-13)
    np.testing.assert_allclose(ours.tau, tau, rtol=1e-13)


@given(strategies.workspaces())
def test_random_parameters(document):
    pyhf.Workspace(document)
    assert_same_parameters(document)


@pytest.mark.parametrize("name", h.PUBLISHED_WORKSPACES)
def test_published_parameters(name):
    assert_same_parameters(h.read(h.published(name)))


@pytest.mark.parametrize("name", h.PUBLISHED_WORKSPACES)
def test_published_workspaces_have_few_warnings(name):
    assert len(load(h.published(name)).measurement().warnings) <= 2


@pytest.mark.parametrize(
    "path",
    [
        h.EXAMPLES / "control_region.json",
        h.EXAMPLES / "shape_analysis.json",
        h.CASES / "fit-auxdata-and-sigma-overrides.json",
    ],
    ids=lambda path: path.stem,
)
def test_inspect(path, tmp_path):
    output = tmp_path / "inspection.json"
    CliRunner().invoke(pyhf_inspect, [str(path), "--output-file", str(output)])
    assert inspect(path).to_json() == json.loads(output.read_text()) | {"warnings": []}


def test_a_pyhf_workspace_loads():
    document = h.read(h.EXAMPLES / "control_region.json")
    assert load(pyhf.Workspace(document)).to_json() == document
