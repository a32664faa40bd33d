"""Minuit as a check of Newton's method, as its rescue, and as a minimiser of its own."""

import helpers as h
import numpy as np
import pytest

import histlike as hl
from histlike.engine import entry, outcomes
from histlike.engine.covariance import Covariance
from histlike.engine.solver import Solver
from histlike.minimize import local


@pytest.fixture
def model():
    return hl.load(h.EXAMPLES / "control_region.json").model()


def stall(monkeypatch, times):
    """Make so many Newton fits end where they start, without a certificate."""
    fit, left = Solver.fit, [times]

    def stalling(self, data, lower, upper, start, *others):
        left[0] -= 1
        if left[0] < 0:
            return fit(self, data, lower, upper, start, *others)
        found = self.describe(data, lower, upper, start)
        return found._replace(summary=found.summary._replace(outcome=outcomes.STALLED))

    monkeypatch.setattr(Solver, "fit", stalling)


def test_migrad_rescues_a_fit_that_stalls(model, monkeypatch):
    wanted = hl.fit(model)
    stall(monkeypatch, times=1)
    rescued = hl.fit(model)
    assert (wanted.minimizer, rescued.minimizer) == ("newton", "newton+migrad")
    assert rescued.values == pytest.approx(wanted.values, abs=1e-6)


def test_a_fit_that_cannot_be_certified_is_an_error_that_names_a_bin(model, monkeypatch):
    stall(monkeypatch, times=np.inf)
    with pytest.raises(hl.FitError, match=r"no minimum that could be certified.*'(SR|CR)\[\d\]'"):
        hl.fit(model)


def test_minuit_needs_no_newton_step(model, monkeypatch):
    wanted = hl.fit(model), hl.limit(model)
    monkeypatch.setattr(entry, "fit_rows", None)
    fit, limit = hl.fit(model, optimizer="minuit"), hl.limit(model, optimizer="minuit")
    assert (fit.minimizer, limit.minimizer) == ("minuit", "minuit")
    assert fit.uncertainties == pytest.approx(wanted[0].uncertainties, rel=5e-3)
    assert not np.array_equal(fit.uncertainties, wanted[0].uncertainties)
    assert limit.observed == pytest.approx(wanted[1].observed, rel=1e-3)


@pytest.mark.parametrize("verb", [hl.fit, hl.cls, hl.limit, hl.significance])
def test_minuit_has_no_fallback(model, monkeypatch, verb):
    monkeypatch.setattr(local, "migrad", lambda *arguments: (arguments[-1], False))
    with pytest.raises(hl.FitError, match="MIGRAD found no valid minimum"):
        verb(model, optimizer="minuit")


def test_a_wrong_covariance_is_not_confirmed(model, monkeypatch):
    assert hl.fit(model).status == "confirmed"
    times = Covariance.times
    monkeypatch.setattr(Covariance, "times", lambda *arguments: 0.9 * times(*arguments))
    assert hl.fit(model).status == "converged"


def test_a_point_beside_the_minimum_is_not_confirmed(model, monkeypatch):
    fit, poi = Solver.fit, model.poi()

    def off(*arguments):
        found = fit(*arguments)
        found.values[poi] += 0.02
        return found

    monkeypatch.setattr(Solver, "fit", off)
    assert hl.fit(model).status == "converged"
