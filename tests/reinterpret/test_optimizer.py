"""The plug-in as a whole pyhf optimiser, and under SModelS."""

import importlib
import logging
import pickle
import warnings

import helpers as h
import numpy as np
import pyhf
import pytest

import histlike as hl


@pytest.fixture(autouse=True)
def default_backend():
    yield
    pyhf.set_backend("numpy", "scipy")


def arguments(objective=pyhf.infer.mle.twice_nll):
    pdf = pyhf.simplemodels.uncorrelated_background([12, 11], [50, 52], [3, 7])
    config = pdf.config
    data = [61, 58, *config.auxdata]
    return objective, data, pdf, config.suggested_init(), config.suggested_bounds(), None


def test_the_returns_may_be_positional_as_in_pyhf():
    flags = True, True, True, True, False, False
    ours = hl.pyhf_optimizer().minimize(*arguments(), *flags)
    theirs = pyhf.optimize.minuit_optimizer(tolerance=1e-4).minimize(*arguments(), *flags)
    for found, wanted in zip(ours[:3], theirs[:3], strict=True):
        assert found == pytest.approx(wanted, abs=5e-3)
    assert ours[3].hess_inv == pytest.approx(np.array(theirs[3].hess_inv), abs=2e-3)
    assert ours[3].jac == pytest.approx(0, abs=1e-4)
    values, twice_nll = hl.pyhf_optimizer().minimize(*arguments(), True)
    assert (values.shape, twice_nll) == ((3,), ours[2])


def test_maxiter_is_an_attribute_and_limits_the_fallback():
    assert hl.pyhf_optimizer().maxiter == pyhf.optimize.scipy_optimizer().maxiter
    optimizer = pickle.loads(pickle.dumps(hl.pyhf_optimizer(maxiter=1, tolerance=1e-8)))
    assert (optimizer.maxiter, optimizer.verbose, optimizer.tolerance) == (1, 0, 1e-8)
    other = arguments(lambda *given: 2 * pyhf.infer.mle.twice_nll(*given))
    with pytest.raises(pyhf.exceptions.FailedMinimization):
        optimizer.minimize(*other)
    values, _ = optimizer.minimize(*other, True, maxiter=100)
    assert values == pytest.approx(optimizer.minimize(*arguments()), abs=1e-3)
    with pytest.raises(pyhf.exceptions.Unsupported):
        optimizer.minimize(*arguments(), max_iter=100)


def smodels_answers(interface, kinds):
    document = h.workspace(
        h.channel("SR", [14, 3], h.sample("b", [10, 4], h.lumi(), h.staterror("s", [2, 1]))),
        h.channel("CR", [95], h.sample("b", [100], h.normsys("xs", 1.1, 0.9))),
        poi="mu_SIG",
        parameters=[h.lumi_settings()],
    )
    regions = [{"smodels": f"bin{i}", "pyhf": f"SR[{i}]", "type": "SR"} for i in range(2)]
    regions.append({"smodels": None, "pyhf": "CR", "type": "CR"})
    data = interface.PyhfData({"bin0": 5.0, "bin1": 2.0}, document, regions, signalUncertainty=0.2)
    computer = interface.PyhfUpperLimitComputer(data)
    best = computer.nll_min()
    limits = [computer.getUpperLimitOnMu(kind) for kind in kinds]
    return [*limits, best["muhat"], best["nll_min"], computer.nll(1.0)], best["sigma_mu"], computer


@pytest.mark.usefixtures("without_pyhf_validation")
def test_smodels_gets_the_same_answers_from_our_fits(caplog):
    with warnings.catch_warnings():  # SModelS changes the filters, and uses what NumPy deprecates.
        warnings.simplefilter("ignore")
        level = logging.getLogger("pyhf").level
        pytest.importorskip("smodels", minversion="3.2")  # Earlier ones take other arguments.
        interface = importlib.import_module("smodels.statistics.pyhfInterface")
        logging.getLogger("pyhf").setLevel(level)
        kinds = interface.observed, interface.apriori, interface.aposteriori
        theirs, _, _ = smodels_answers(interface, kinds)
        pyhf.set_backend("numpy", hl.pyhf_optimizer())
        with caplog.at_level(logging.WARNING, "histlike.convert.plugin"):
            ours, sigma, computer = smodels_answers(interface, kinds)
    assert not [record for record in caplog.records if record.name.startswith("histlike")]
    assert ours == pytest.approx(theirs, rel=2e-3)
    fit = hl.fit(hl.load(computer.workspace))
    assert sigma == pytest.approx(fit.uncertainties[fit.labels.index("mu_SIG")], rel=1e-3)
