"""Hypothesis tests with toys: CLs, and the significance of an excess."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, ZeroLikelihoodError
from histlike._util.special import ndtri
from histlike.infer.hypotest.asymptotics import BAND, TestStatistic, log_tail, shifted_test_stat
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.options import Options
from histlike.infer.profile import Profile
from histlike.infer.toys.mixture import BACKGROUND_ONLY, Component, Mixture, Tilts
from histlike.infer.toys.run import Distribution, ToyRun, ToySummary
from histlike.infer.toys.tails import Probability, Tails, normalized, quantile, tail
from histlike.infer.toys.throw import Ensemble, Statistic

SIGNAL, BACKGROUND, MIXTURE = "signal + background", "background", "mixture"
# The fraction of background toys that are more extreme than each of the five expected results.
BAND_TAILS = np.exp([log_tail(z) for z in BAND])

_EXCESS_STEPS = 5


class ToyCLs(NamedTuple):
    """The CLs test of one μ. In a blind test the first four fields are None."""

    statistic: float | None
    observed: Probability | None
    clsb: Probability | None
    clb: Probability | None
    expected: tuple[Probability, ...]


class ToyExclusion:
    """Computes CLs from weighted toys, and gives limits their hypotheses and statistic."""

    def __init__(self, test: HypothesisTest, test_stat: TestStatistic, options: Options) -> None:
        self.test, self._test_stat = test, test_stat
        self.statistic: Statistic = "q" if test_stat == "qtilde" else test_stat
        self.run = _weighted_run(test, options)
        # The toys are thrown at the conditional fits of this profile.
        self.profile = test.asimov if test.problem.blind else test.observed

    def hypotheses(self, mus: Sequence[float]) -> Floats:
        """Return the parameters of the background, and then of the signal at each μ."""
        return np.array([self.test.asimov.best.values, *map(self._signal, mus)])

    def _signal(self, mu: float) -> Floats:
        """Return the conditional fit, or if the data rule μ out, the background's fit with μ."""
        try:
            return self.profile.at(mu).values
        except ZeroLikelihoodError:
            return self.test.bounds.fix(self.test.index, mu).clip(self.test.asimov.best.values)

    def tail_components(self, mus: Sequence[float], band: int, observed: int, *z: float) -> Mixture:
        """Return the hypotheses, and components that are centred on the tails of the tests.

        The first component is centred on the data, in the test of `mus[observed]`. The others are
        background fluctuations of each z standard deviations, in the test of `mus[band]`.
        """
        test, hypotheses, rows = self.test, list(self.hypotheses(mus)), {}
        for i in sorted({observed, band}):
            rows[i] = i + 1
            if self.statistic == "lep" and self.run.generator.sampling == "frequentist":
                # This statistic ignores the auxiliary data, so only the counts should be tilted.
                rows[i] = len(hypotheses)
                hypotheses.append(test.bounds.fix(test.index, mus[i]).clip(hypotheses[0]))
        tilts = partial(Tilts, test.problem.model, self.profile.data, hypotheses[0])
        at_data = Component(rows[observed], tilts(hypotheses[rows[observed]]).observed())
        fluctuation = tilts(hypotheses[rows[band]]).fluctuation
        edges = (Component(rows[band], min(fluctuation(each), 1)) for each in z)
        return Mixture(np.array(hypotheses), (at_data, *edges))

    def observed_statistic(self, mu: float) -> float:
        test, data = self.test, self.test.problem.data
        if self.statistic == "q":
            return test.q(test.observed, mu)[0]
        row = data._replace(counts=data.counts[None, :], auxdata=data.auxdata[None, :])
        ensemble = Ensemble(self.statistic, mu, "data")
        outcome = self.run.generator.statistics(row, ensemble, test.asimov.best.values)
        return float(outcome.statistics[0, 0])

    def cls(self, mu: float) -> tuple[ToyCLs, tuple[Distribution, ...]]:
        """Return the test of one μ, and the distributions of its statistic."""
        ensemble = Ensemble(self.statistic, mu, MIXTURE, (mu,))
        hypotheses, (observed, *edges) = self.tail_components([mu], 0, 0, -2, 2)
        twice = Component(1), BACKGROUND_ONLY, observed
        self.run.throw({ensemble: Mixture(hypotheses, (*twice, *edges, *twice))}, 2 * self.run.toys)
        (statistics,), log_weights, strata = self.run.weighted_toys(ensemble)
        background, signal = map(normalized, log_weights[:2])
        tails = Tails(statistics, signal, background, strata)
        expected = tuple(sorted(tails.expected(each, ratio=True) for each in BAND_TAILS))
        found = ToyCLs(None, None, None, None, expected)
        if not self.test.problem.blind:
            q = self.observed_statistic(mu)
            found = ToyCLs(
                q, tails.cls(q), tails.tail(q), tails.tail(q, alternative=True), expected
            )
        return found, (
            self.distribution(mu, SIGNAL, statistics, signal.values),
            self.distribution(mu, BACKGROUND, statistics, background.values),
        )

    def distribution(
        self, mu: float, hypothesis: str, toys: Floats, weights: Floats | None = None
    ) -> Distribution:
        sqrt_q_asimov = math.sqrt(self.test.q(self.test.asimov, mu)[0])
        shift = sqrt_q_asimov if hypothesis == SIGNAL else 0.0
        tail = partial(_asymptotic_tail, self._test_stat, sqrt_q_asimov, shift)
        known = self._test_stat != "lep" and 0 < sqrt_q_asimov < math.inf
        return Distribution(hypothesis, toys, tail if known else None, weights)


def _weighted_run(test: HypothesisTest, options: Options) -> ToyRun:
    return ToyRun(test.problem, test.bounds, test.index, options, weighted=True, with_blinded=True)


def _asymptotic_tail(
    test_stat: TestStatistic, sqrt_q_asimov: float, shift: float, q: float
) -> float:
    if test_stat == "tevatron":
        return math.exp(log_tail((q - sqrt_q_asimov**2) / (2 * sqrt_q_asimov) + shift))
    return math.exp(log_tail(shifted_test_stat(max(q, 0), sqrt_q_asimov, test_stat) + shift))


class ToyDiscovery(NamedTuple):
    p0: float | None
    p0_expected: float
    summary: ToySummary


def toy_discovery(test: HypothesisTest, options: Options) -> ToyDiscovery:
    """Return the observed p₀, and that of the median toy with a signal of strength 1."""
    run, blind = _weighted_run(test, options), test.problem.blind
    profile = test.asimov if blind else test.observed
    hypotheses = np.array([profile.at(0.0).values, test.asimov.best.values])
    q0 = None if blind else test.observed.t(0.0)[0]
    shifts = math.sqrt(test.asimov.t(0.0)[0]), 0.0
    with_signal, without = (partial(_asymptotic_q0_tail, shift) for shift in shifts)
    if run.weighted:
        # The mixture also has the excesses that give the expected and the observed q₀.
        excesses = [_likeliest_excess(test, each, hypotheses[0]) for each in (test.asimov, profile)]
        components = tuple(map(Component, (0, 1, 3, 2, 3, 1, 3, 3, 3)))
        ensemble = Ensemble("q0", 0.0, MIXTURE, (0.0,))
        run.throw({ensemble: Mixture(np.vstack([hypotheses, excesses]), components)}, 2 * run.toys)
        (toys,), log_weights, strata = run.weighted_toys(ensemble)
        null, alternative = map(normalized, log_weights[:2])
        tails = Tails(toys, null, alternative, strata)
        signal = Distribution(SIGNAL, toys, with_signal, alternative.values)
        background = Distribution(BACKGROUND, toys, without, null.values)
        found = {"_exp": tails.expected(0.5, ratio=False)}  # by the ending of the JSON keys
    else:
        ensembles = [Ensemble("q0", 0.0, h) for h in (BACKGROUND, SIGNAL)]
        run.throw(dict(zip(ensembles, hypotheses, strict=True)), run.toys)
        background = Distribution(BACKGROUND, run.statistics(ensembles[0])[:, 0], without)
        signal = Distribution(SIGNAL, run.statistics(ensembles[1])[:, 0], with_signal)
        found = {"_exp": tail(background.toys, quantile(signal.toys, 0.5))}
    if q0 is not None:
        found[""] = tails.tail(q0) if run.weighted else tail(background.toys, q0)
    summary = _discovery_summary(run, found, q0, (signal, background))
    return ToyDiscovery(None if q0 is None else found[""].value, found["_exp"].value, summary)


def _discovery_summary(
    run: ToyRun, found: dict[str, Probability], q0: float | None, shown: tuple[Distribution, ...]
) -> ToySummary:
    uncertainties = {f"p0{end}": p.uncertainty for end, p in found.items()}
    uncertainties |= {f"z{end}": z_uncertainty(p) for end, p in found.items()}
    bounds = tuple(f"{key}{end}" for end, p in found.items() if p.is_bound for key in ("p0", "z"))
    if bounds:
        run.problem.warn(
            "The signal, fitted or expected, is too extreme for the toys to measure, so its p0 is "
            "an upper bound and its z a lower bound."
        )
    return run.summary(
        uncertainties, bounds=bounds, statistic="q0", observed=q0, distributions=shown
    )


def _likeliest_excess(test: HypothesisTest, profile: Profile, background: Floats) -> Floats:
    """Return the parameters whose Asimov data are the likeliest background toy with this q₀.

    Those data have the profile's q₀, and their fit without signal gives `background`. The search
    starts from the profile's best fit, which is the answer only if it describes every bin.
    """
    problem, index, ranges = test.problem, test.index, test.bounds.fix(test.index, 0.0)
    q0, only_background = profile.t(0.0)[0], ranges.fix_all(ranges.free, background)
    values = found = profile.best.values
    closest = math.inf
    with suppress(HistlikeError):  # Any point gives right answers, only less precise ones.
        for _ in range(_EXCESS_STEPS if 1 < q0 < math.inf else 0):
            data = problem.expected(values)
            penalty = problem.model.likelihood.penalty(values)
            fit = problem.fitter.fit(data, ranges, background, "quick")
            held = problem.fitter.fit(data, only_background, background, "quick")
            miss = abs(2 * (fit.delta_nll - penalty) - q0) + 2 * (held.delta_nll - fit.delta_nll)
            if miss < closest:
                found, closest = values, miss
            shift = np.where(problem.model.likelihood.of_envelopes, 0, background - fit.values)
            values = values + shift
            values[index] *= math.sqrt(q0 / max(2 * (fit.delta_nll - penalty), 1e-3 * q0))
            values = test.bounds.clip(values)
    return found


def z_of(p: float) -> float:
    """Return the significance of a p-value, or 0 for a deficit."""
    return max(0.0, -float(ndtri(p)))


def z_uncertainty(p: Probability) -> float:
    return p.uncertainty * math.sqrt(2 * math.pi) * math.exp(z_of(p.value) ** 2 / 2)


def _asymptotic_q0_tail(sqrt_q_asimov: float, q0: float) -> float:
    return math.exp(log_tail(math.sqrt(max(q0, 0)) - sqrt_q_asimov))
