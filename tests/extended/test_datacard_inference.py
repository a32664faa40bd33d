"""Fits, bands, toys and edits of models that have the forms of CMS datacards."""

import copy

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import histlike as hl
from histlike.engine.outcomes import STALLED
from histlike.engine.solver import Solver
from histlike.formats.hs3.writer import write_hs3
from histlike.infer.toys.mixture import Component, Mixture, MixtureSampler
from tests import datacard_models as cards


def objective(document, model):
    return lambda theta: cards.nll(document, dict(zip(model.labels, theta, strict=True)))


def fitted(model, result):
    return np.array([result[label] for label in model.labels])


def numpy_yields(document, model, theta):
    """Return the yields of the first channel, as a row for each sample and then for the total."""
    found = cards.yields(document["channels"][0], dict(zip(model.labels, theta, strict=True)))
    return np.array([*(found[name] for name in sorted(found)), sum(found.values())])


@pytest.mark.parametrize("seed", range(3))
def test_scipy_cannot_improve_on_a_fit(seed):
    document = cards.random_document(seed, 1, 3)
    model = hl.load(document).model()
    nll, p, best = objective(document, model), model.parameters, fitted(model, hl.fit(model))
    bounds = optimize.Bounds(np.maximum(p.lower, np.where(p.tau > 0, 1e-3, -7)), p.upper)
    other = optimize.minimize(nll, model.nominal, bounds=bounds, tol=1e-10)
    assert other.fun - 0.5 < nll(best) < other.fun + 1e-6


@pytest.mark.parametrize("seed", [0, 2, 3, 6, 8, 17, 51])
def test_fits_settle_where_many_templates_meet_their_floors(seed, monkeypatch):
    outcomes, fit = [], Solver.fit

    def noted(*arguments):
        result = fit(*arguments)
        outcomes.append(result.summary.outcome)
        return result

    monkeypatch.setattr(Solver, "fit", noted)
    document = cards.sparse_document(seed)
    model = hl.load(document).model()
    hl.limit(model)
    best = fitted(model, hl.fit(model))
    assert outcomes
    assert STALLED not in outcomes
    steps = (
        np.random.default_rng(0).normal(size=(60, len(best)))
        * np.geomspace(1e-6, 1e-3, 60)[:, None]
    )
    nearby = np.clip(best + steps, model.parameters.lower, model.parameters.upper)
    assert min(map(model.twice_nll, nearby)) > model.twice_nll(best) - 1e-6


def test_additive_staterror_is_profiled_as_combine_does_it_in_closed_form():
    signal = cards.sample("s", [4], cards.modifier("r", "normfactor"), cards.additive("e", 0, 0.8))
    background = cards.sample("b", [10], cards.additive("e", 0, 1.5))
    fixed = {"name": "r", "inits": [2], "fixed": True}
    model = hl.load(cards.document({"c": ([27], [signal, background])}, fixed)).model()
    width, rate = np.hypot(2 * 0.8, 1.5), 18
    assert hl.fit(model)["e"] == pytest.approx(max(np.roots([1, width + rate / width, rate - 27])))


def test_a_large_count_is_measured_by_its_constraint():
    count = {"constraint": "poisson", "auxdata": [1e6], "factors": [1], "inits": [1e6 + 1]}
    samples = [cards.sample("b", [1e-5], cards.modifier("g", "normfactor"))]
    settings = {"name": "g", "bounds": [[0, None]], **count}
    result = hl.fit(hl.load(cards.document({"c": ([10], samples)}, settings, poi="")).model())
    assert result.uncertainty("g") == pytest.approx(1000, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_bands_follow_from_the_numpy_yields(seed):
    document = cards.random_document(seed, 1, 4)
    model = hl.load(document).model()
    p = model.parameters
    best = hl.fit(model, fixed={"r": 1})
    result, theta = hl.yields(model, fixed={"r": 1}), fitted(model, best)
    free = [j for j, label in enumerate(model.labels) if label != "r"]

    def halves(centre, steps):
        sides = ([numpy_yields(document, model, centre + k * s) for s in steps] for k in (1, -1))
        return np.subtract(*sides) / 2

    prefit = np.linalg.norm(halves(model.nominal, np.diag(p.widths(p.auxdata))[free]), axis=0)
    slopes = halves(theta, 1e-6 * np.eye(len(theta))[free]) / 1e-6
    covariance = np.linalg.inv(model.hessian(theta)[np.ix_(free, free)] / 2)
    postfit = np.einsum("isb,ij,jsb->sb", slopes, covariance, slopes) ** 0.5
    for found, wanted in (result["ch0"].prefit, prefit), (result["ch0"].postfit, postfit):
        rows = [*(found.samples[name] for name in sorted(found.samples)), found.total]
        np.testing.assert_allclose([r.uncertainties for r in rows], wanted, rtol=1e-4, atol=1e-7)


def asymmetric(count=12):
    settings = {"name": "k", "constraint": "gaussian", "auxdata": [1], "bounds": [[None, None]]}
    samples = [
        cards.sample("s", [5], cards.modifier("r", "normfactor")),
        cards.sample("b", [10], cards.modifier("k", "normfactor")),
    ]
    widths = {"sigmas": [0.3], "sigmas_below": [0.1]}
    return hl.load(cards.document({"c": ([count], samples)}, settings | widths)).model()


def test_asymmetric_constraint_is_a_density_from_which_toys_are_drawn():
    model = asymmetric()

    def density(aux):
        return np.exp(-model.twice_nll(data=[15, aux]) / 2) / stats.poisson.pmf(15, 15)

    def below(aux):
        return integrate.quad(density, -3, aux, points=[1] if aux > 1 else None)[0]

    assert below(3) == pytest.approx(1)
    drawn = model.sample(toys=20_000, seed=1)[:, 1]
    for aux in 0.5, 0.9, 1.0, 1.1:
        assert np.mean(drawn < aux) == pytest.approx(below(aux), abs=0.01)


@pytest.mark.parametrize("count", [4, 20])
def test_pull_of_an_asymmetric_constraint_is_in_the_width_of_its_side(count):
    pull = hl.pulls(asymmetric(count), fixed={"r": 0})["k"]
    assert pull.pull == pytest.approx((pull.value - 1) / (0.1 if count < 10 else 0.3))
    varied = hl.templates(asymmetric(count), "k").templates[0]
    assert [varied.down[0], varied.up[0]] == pytest.approx([9, 13])


@pytest.mark.parametrize("hypothesis", [0, 1])
def test_weighted_toys_follow_an_asymmetric_constraint(hypothesis):
    model, random = asymmetric(), np.random.default_rng(0)
    thetas = np.array([model.vector({"r": 0, "k": 1.1}), model.vector({"r": 1, "k": 0.9})])
    mixture = Mixture(hypotheses=thetas, components=(Component(0), Component(1)))
    sampler = MixtureSampler(model, mixture, np.arange(40_000) % 2, np.zeros(1, bool), random)
    data, log_weights = sampler.frequentist()
    j, weights = model.parameters.index("k"), np.exp(log_weights[:, hypothesis])
    errors = data.auxdata[:, j] - thetas[hypothesis, j]
    assert np.mean(weights * (errors < 0)) == pytest.approx(0.75, abs=0.01)
    assert np.mean(weights * errors) == pytest.approx(-0.2 * (2 / np.pi) ** 0.5, abs=0.004)


def test_check_sees_poor_mc_statistics_and_bins_that_hold_only_floors():
    own = cards.additive("e", 0, 4), cards.counted("g", 1, 4)
    samples = [
        cards.sample("s", [1, 1, 1, 1], cards.modifier("r", "normfactor")),
        cards.sample("b", [10, 8, 50, 0], *own, cards.additive("f", 2, 1), floor=1e-9),
    ]
    findings = hl.check(hl.load(cards.document({"c": ([11, 9, 51, 0], samples)})).model()).findings
    found = {(each.kind, each.bin): each.cause for each in findings}
    assert "40.0% on 10 events" in found["mc-statistics", 0]
    assert "50.0% on 8 events" in found["mc-statistics", 1]
    assert ("mc-statistics", 2) not in found
    assert "only signal" in found["empty-bin", 3]


def test_asimov_data_return_their_parameters():
    model = hl.load(cards.random_document(4)).model()
    truth = model.nominal + 0.2 * np.random.default_rng(0).normal(size=len(model.labels))
    result = hl.fit(model, data=model.asimov(truth))
    np.testing.assert_allclose(fitted(model, result), truth, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_with_yields_scales_shifts_and_errors(seed):
    document, scale = cards.random_document(seed, 1, 3), np.array([2, 0.5, 3])
    model = hl.load(document).model()
    signal = document["channels"][0]["samples"][0]
    scale = np.where(signal["data"], scale, 1)
    changed = model.with_yields("sig", {"ch0": scale * signal["data"]})
    signal["data"] = list(scale * signal["data"])
    for each in signal["modifiers"]:
        if each["type"] == "histosys":
            each["data"] |= {key: scale * each["data"][key] for key in ("hi_data", "lo_data")}
        elif each["type"] == "additive_staterror":
            each["data"]["error"] *= scale[each["data"]["bin"]]
    nll, theta = objective(document, model), model.nominal + 0.3
    wanted = 2 * (nll(theta) - nll(model.nominal))
    assert changed.twice_nll(theta) - changed.twice_nll() == pytest.approx(wanted)


def test_combination_keeps_mc_statistics_apart_and_shares_systematics():
    card = hl.load(cards.random_document(0, 1))
    twin = card.rename(channels={"ch0": "copy"})
    both, alone = card.combine(twin, join="outer").model(), card.model()
    assert both.parameters.per_bin.sum() == 2 * alone.parameters.per_bin.sum()

    atlas = hl.load("workspaces/control_region.json")
    systematic = next(
        n for n, p in atlas.model().parameters.by_name.items() if "normsys" in p.types
    )
    names = {
        "modifiers": {"a": systematic, "r": "mu"},
        "measurements": {"m": atlas.measurement_names[0]},
    }
    parts = card.rename(**names).model(), atlas.model()
    combined = card.rename(**names).combine(atlas, join="outer").model()
    values = {systematic: 0.3, "mu": 1.5}
    changes = [each.twice_nll(values) - each.twice_nll() for each in (combined, *parts)]
    assert changes[0] == pytest.approx(changes[1] + changes[2] - 0.3**2)


def test_pruning_a_sample_takes_its_error_out_of_the_sum():
    document = cards.random_document(1, 1)
    model = hl.load(document).prune(samples=["w"], modifiers=["b"]).model()
    samples = document["channels"][0]["samples"]
    samples[:] = [each for each in samples if each["name"] != "w"]
    for each in samples:
        each["modifiers"] = [m for m in each["modifiers"] if m["name"] != "b"]
    nll, theta = objective(document, model), model.nominal + 0.3
    wanted = 2 * (nll(theta) - nll(model.nominal))
    assert model.twice_nll(theta) - model.twice_nll() == pytest.approx(wanted)


def small():
    modifiers = (
        cards.lnn("a", 1.1),
        cards.shape("a", [5, 7], [3, 5]),
        cards.modifier("r", "normfactor"),
    )
    own = cards.additive("e", 0, 0.5), cards.counted("g", 1, 3)
    samples = [
        cards.sample("s", [4, 6], *modifiers, *own, floor=1e-9, keep_total=True),
        cards.sample("b", [4, 6], cards.additive("e", 0, 0.5)),
    ]
    settings = {"name": "r", "bounds": [[None, None]]}, {"name": "a", "constraint": "gaussian"}
    return copy.deepcopy(cards.document({"c": ([8, 12], samples)}, *settings, rate_floor=1e-9))


SIGNAL, SETTINGS = "/channels/0/samples/0", "/measurements/0/config/parameters"


def changed(path, value):
    return [
        {"op": "remove", "path": path}
        if value is None
        else {"op": "add", "path": path, "value": value}
    ]


@pytest.mark.parametrize(
    ("path", "value", "what"),
    [
        (f"{SIGNAL}/modifiers/0/data/log_smooth_within", None, "normsys"),
        (f"{SIGNAL}/modifiers/1/data/smooth_within", 0.5, "histosys"),
        (f"{SIGNAL}/modifiers/3/data/error", 0.6, "additive_staterror"),
        (f"{SIGNAL}/modifiers/4/data/count", 4, "poisson_staterror"),
        (f"{SIGNAL}/floor", 0, "floor"),
        (f"{SIGNAL}/keep_total", None, "keep_total"),
        (f"{SIGNAL}/log_shifts", True, "log_shifts"),
        ("/channels/0/rate_floor", None, "rate_floor"),
        (f"{SETTINGS}/0/bounds", [[None, 10]], "bounds"),
        (f"{SETTINGS}/1/sigmas_below", [0.5], "sigmas_below"),
    ],
)
def test_diff_sees_each_key(path, value, what):
    workspace = hl.load(small())
    other = workspace.patched(changed(path, value))
    for a, b in (workspace, other), (other, workspace):
        (difference,) = hl.diff(a, b, tolerance=1e-6).differences
        assert (difference.what, len(difference.changes)) == (what, 1)


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (f"{SIGNAL}/modifiers/0/data/log_smooth_within", 0, "must be positive"),
        (f"{SIGNAL}/modifiers/1/data/smooth_within", 2, "above 0 and up to 1"),
        (f"{SIGNAL}/modifiers/3/data/bin", 2, "acts on bin 2, but the channel has 2 bins"),
        (f"{SIGNAL}/modifiers/3/data/bin", 0.5, "where a whole number belongs"),
        (f"{SIGNAL}/modifiers/3/data/bin", 1, "That is another bin"),
        (f"{SIGNAL}/modifiers/3/data/error", -1, "cannot be negative"),
        (f"{SIGNAL}/modifiers/3/data", [1, 2], "where an object belongs"),
        (f"{SIGNAL}/modifiers/4/data/count", 0, "must be positive"),
        (f"{SIGNAL}/modifiers/4/name", "a", "cannot share a parameter"),
        ("/channels/0/samples/1/modifiers/-", cards.counted("g", 1, 3), "events of one sample"),
        (f"{SIGNAL}/floor", None, "could add up to 0"),
        (f"{SIGNAL}/data", [4, -6], "add up to -2"),
        (f"{SIGNAL}/terms", {"c": [1, 1]}, "both 'terms' and 'floor'"),
        ("/channels/0/rate_floor", 0.1, "up to 1e-8"),
        ("/observations/0/sigmas", [1, 1], "Remove 'rate_floor'"),
        (f"{SETTINGS}/0/sigmas_below", [1], "does not apply"),
        (f"{SETTINGS}/0", {"name": "e", "constraint": "none"}, "cannot go without a constraint"),
        (f"{SETTINGS}/0/bounds", [["a", None]], "where a finite number belongs"),
    ],
)
def test_faults_are_explained(path, value, words):
    with pytest.raises(hl.WorkspaceError, match=words):
        hl.load(small(), patches=[changed(path, value)])


def test_pyhfs_version_refuses_each_new_key():
    with pytest.raises(hl.WorkspaceError) as caught:
        hl.load(small() | {"version": "1.0.0"})
    keys = {fault.path[-1] for fault in caught.value.faults}
    widths, modifiers = {"log_smooth_within", "smooth_within"}, {0, 3, 4}
    assert (
        keys == {"rate_floor", "floor", "keep_total", "bounds", "constraint"} | widths | modifiers
    )


def test_formats_that_cannot_hold_the_forms_refuse_them():
    workspace = hl.load(small())
    with pytest.raises(
        hl.HistlikeError, match=r"cannot express Combine's .* the rate floors of 'c'"
    ):
        hl.to_pyhf(workspace.model())
    with pytest.raises(hl.HistlikeError, match="ROOT's HistFactory cannot express"):
        write_hs3(workspace)
