"""Intervals with optimizer="minuit", against iminuit on a likelihood that is written out."""

import helpers as h
import numpy as np
import pytest
from extended_models import extended, new
from iminuit import Minuit
from oracles import counting

import histlike as hl
from histlike.minimize.fitter import Fitter

MODEL = counting(31, 6, 12, h.histosys("b", [15], [9]))


@pytest.mark.parametrize(("name", "cl"), [("mu", 0.6827), ("mu", 0.95), ("b", 0.9)])
def test_the_ends_are_those_of_minos(name, cl):
    def twice_nll(mu, b):
        rate = 6 * mu + 12 + 3 * b
        return 2 * (rate - 31 * np.log(rate)) + b**2

    minuit = Minuit(twice_nll, mu=3, b=0.1)
    minuit.tol, minuit.limits["mu"] = 1e-4, (0, None)
    errors = minuit.migrad().minos(name, cl=cl).merrors[name]
    expected = minuit.values[name] + errors.lower, minuit.values[name] + errors.upper

    result = hl.interval(MODEL, name, cl=cl, optimizer="minuit")
    assert (result.lower, result.upper) == pytest.approx(expected, abs=2e-3)
    assert result.lower_from_minos
    assert result.to_json()["upper_from_minos"]
    assert "MINOS found the lower and the upper end" in hl.table(result)
    assert "minos-differs" not in [warning.code for warning in result.warnings]
    assert not hl.interval(MODEL, name, cl=cl).lower_from_minos


def test_what_minos_finds_is_reported_even_if_the_profile_disagrees(monkeypatch):
    monkeypatch.setattr(Fitter, "minos", lambda *_: (None, 7.0))
    result = hl.interval(MODEL, optimizer="minuit")
    assert (result.lower, result.upper) == pytest.approx((hl.interval(MODEL).lower, 7), rel=1e-3)
    assert (result.lower_from_minos, result.upper_from_minos) == (False, True)
    assert [warning.code for warning in result.warnings] == ["minos-differs"]


def test_an_end_on_a_bound_is_not_from_minos():
    result = hl.interval(counting(13, 6, 12), optimizer="minuit")
    assert (result.lower, result.lower_from_minos, result.upper_from_minos) == (0, False, True)


def test_a_formula_and_a_region_in_pieces_come_from_the_profile():
    samples = h.sample("s", [10], h.normfactor("mu")), h.sample("b", [10])
    document = h.workspace(h.channel("SR", [50], *samples))
    workspace = hl.load(extended(document, new("k"), expressions={"mu": "k**2"}))
    for name, pieces in (("mu", 1), ("k", 2)):
        result = hl.interval(workspace, name, optimizer="minuit")
        assert (len(result.pieces), result.minimizer) == (pieces, "minuit")
        assert not result.lower_from_minos
        assert not result.upper_from_minos
