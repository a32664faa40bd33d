from functools import partial

import helpers as h
import pytest

import histlike as hl


def test_the_effect_of_dropping_a_systematic_is_the_closed_form():
    top = h.sample("top", [1e4], h.normsys("small", 1.005, 1 / 1.005))
    signal = h.sample("signal", [100], h.normfactor())
    workspace = hl.load(h.workspace(h.channel("SR", [10400], signal, top)))
    result = hl.compare(workspace.model(), workspace.prune(below=0.01).model())
    before, after = result.to_json()["before"], result.to_json()["after"]
    assert (before["n_parameters"], after["n_parameters"]) == (2, 1)
    assert before["uncertainties"]["mu"] == pytest.approx([(10400 + 50**2) ** 0.5 / 100], rel=1e-3)
    assert after["uncertainties"]["mu"] == pytest.approx([10400**0.5 / 100], rel=1e-3)
    assert after["limit_obs"] == pytest.approx(4 + 1.645 * 1.02, rel=5e-3)
    assert "observed limit" in repr(result)


def test_without_a_poi_the_fits_are_still_compared():
    workspace = hl.load(h.EXAMPLES / "control_region.json").prune(samples="signal")
    result = hl.compare(workspace.model(), workspace.prune(below=0.1).model())
    assert (result.names, result.limits) == (("ttbar_norm",), None)
    assert "The limits are not compared" in repr(result)


def test_options_from_a_generator_reach_every_fit():
    model = hl.load(h.EXAMPLES / "control_region.json").model()
    for question in partial(hl.compare, model, model), partial(hl.summary, model):
        wanted = question(fixed=["ttbar_norm"]).to_json()
        assert wanted != question().to_json()
        assert question(fixed=iter(["ttbar_norm"])).to_json() == wanted
    assert hl.check(model, channels=iter(["SR"])).ok  # a used-up one would be refused as empty
