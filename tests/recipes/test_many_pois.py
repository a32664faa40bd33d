"""Several POIs at once: their intervals, their impacts and their release."""

import numpy as np
import pytest
from helpers import EXAMPLES
from scipy.optimize import brentq, minimize

import histlike as hl
from histlike import build as b
from histlike.infer.measure.crossings import smooth_intervals
from histlike.infer.problem import Problem


def migrating(seed, events, n=4):
    """Return a workspace with one shape systematic, and its −2 ln L in NumPy."""
    random = np.random.default_rng(seed)
    response = events * np.exp(-0.5 * ((np.arange(n)[:, None] - np.arange(n)) / 0.6) ** 2)
    background = events * random.uniform(1, 2, n)
    shift = background * random.uniform(-0.15, 0.15, n)
    counts = random.poisson(response @ np.r_[0.1, np.ones(n - 1)] + background)
    workspace = b.workspace(
        b.channel("x", counts),
        b.unfolding("s", response, np.ones(n), bounds=(0, 20)),
        b.sample("b", background),
        b.histosys("sys", background + shift, samples="b"),
    )

    def twice_nll(x):
        rates = response @ x[:n] + background + x[n] * shift
        pulls = 2 * (1 - counts / rates)
        value = 2 * np.sum(rates - counts - counts * np.log(rates / counts)) + x[n] ** 2
        return value, np.r_[pulls @ response, pulls @ shift + 2 * x[n]]

    return workspace, twice_nll


@pytest.mark.parametrize(("seed", "events"), [(0, 10), (1, 30), (2, 100), (3, 3000)])
def test_summary_matches_profiles_in_scipy(seed, events):
    workspace, twice_nll = migrating(seed, events)

    def lowest(held):
        bounds = [
            (held[j],) * 2 if j in held else ((0, 20) if j < 4 else (-5, 5)) for j in range(5)
        ]
        options = {"ftol": 1e-15, "gtol": 1e-9}
        return minimize(twice_nll, [1, 1, 1, 1, 0], jac=True, bounds=bounds, options=options)

    def end(j, held, far):
        def excess(x):
            return lowest(held | {j: x}).fun - best.fun - 1

        return brentq(excess, best.x[j], far, xtol=1e-8) if excess(far) > 0 else far

    best, result = lowest({}), hl.summary(workspace)
    for j, poi in enumerate(result.pois):
        for errors, held in (poi.total, {}), (poi.statistical, {4: best.x[4]}):
            expected = best.x[j] - end(j, held, 0), end(j, held, 8) - best.x[j]
            assert (errors.down, errors.up) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_smooth_profiles_are_found_together():
    model = migrating(2, 100)[0].model()
    problem, pois = Problem(model, {}), model.likelihood.poi_positions
    best = problem.fit(problem.data, problem.bounds, problem.start, "thorough")
    inside = [j for j in pois if best.values[j] > 0]
    assert list(smooth_intervals(problem, problem.bounds, best, pois, 1.0)) == inside
    assert len(inside) >= 3


def test_other_pois_are_not_ranked():
    workspace = migrating(3, 3000)[0]
    assert list(hl.impacts(workspace, poi="xs_1")) == ["sys"]
    assert list(hl.summary(workspace, top_impacts=2).impacts["xs_2"]) == ["sys"]


def two_signals(*parts):
    return b.workspace(
        b.channel("x", [60, 50, 30]),
        b.sample("s1", [10, 5, 1]),
        b.sample("s2", [2, 6, 9]),
        b.normfactor("mu1", samples="s1"),
        b.normfactor("mu2", samples="s2"),
        *parts,
    )


BACKGROUND = b.sample("b", [45, 40, 20])
MEASUREMENTS = {
    "derived": lambda: two_signals(
        BACKGROUND, b.measurement("m", ["mu1", "mu2"], formulas={"r": "mu1/mu2"})
    ),
    "formula as POI": lambda: two_signals(
        BACKGROUND, b.measurement("m", ["sum", "mu2"], formulas={"sum": "mu1 + mu2"})
    ),
    "ratio": lambda: two_signals(
        BACKGROUND, b.parameter("r"), b.measurement("m", ["r", "mu2"], formulas={"mu1": "r*mu2"})
    ),
    "background formula": lambda: two_signals(
        BACKGROUND,
        b.normsys("theory", 0.1, samples="s1"),
        b.normfactor("k", samples="b"),
        b.measurement("m", ["mu1", "mu2"], formulas={"k": "1 + 0.1*theory"}),
    ),
    "no background": lambda: two_signals(b.measurement("m", ["mu1", "mu2"])),
    "shapefactor": lambda: b.workspace(
        b.channel("x", [60, 50, 30]),
        b.sample("s", [10, 8, 9]),
        BACKGROUND,
        b.shapefactor("t", samples="s"),
        b.measurement("m", "t", formulas={"f": "t[0] / (t[0] + t[1] + t[2])"}),
    ),
    "systematic": lambda: b.workspace(
        b.channel("x", [47, 40, 18]),
        BACKGROUND,
        b.histosys("shift", [48, 40, 17]),
        b.parameter("m", init=0, bounds=(-3, 3)),
        b.measurement("m", "m", formulas={"shift": "2*m"}),
    ),
    "morphing": lambda: hl.load(EXAMPLES / "morphing.json"),
    "eft": lambda: (
        hl.load(EXAMPLES / "eft.json")
        .prune(modifiers=["cQq8"])
        .patched([{"op": "replace", "path": "/measurements/0/config/poi", "value": "ctG ctq8"}])
    ),
    "unfolding": lambda: hl.load(EXAMPLES / "unfolding.json"),
}


@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_a_measurement_is_published_and_comes_back(kind, tmp_path):
    workspace = MEASUREMENTS[kind]()
    hl.publish(workspace, tmp_path / "release", workers=1)
    background = hl.load(tmp_path / "release" / "BkgOnly.json")
    hl.validate(background)
    patch = hl.Patchset(tmp_path / "release" / "patchset.json")["signal"].patch
    assert hl.diff(background.patched(patch), workspace).same
    checked = hl.verify(tmp_path / "release", workers=1)
    assert checked.ok
    recorded = {each.quantity: each for each in checked.numbers}
    for poi in workspace.model().pois:
        found = hl.interval(workspace, poi)
        for name, end in (f"lower:{poi}", found.lower), (f"upper:{poi}", found.upper):
            assert recorded[name].recorded == pytest.approx(end, abs=recorded[name].tolerance / 10)
