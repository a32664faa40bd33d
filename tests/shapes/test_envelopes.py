"""A discrete choice of background, against the models that have one choice each."""

import json
import re
from functools import reduce

import numpy as np
import pytest
import shape_models as s

import histlike as hl

CHOICE = "mass_background_choice"
CHOICES = {
    "exponential": (s.exponential(), {"slope": (-0.02, -1, 1)}),
    "parabola": (
        {"type": "chebyshev", "coefficients": ["a", "b"]},
        {"a": (-0.5, -2, 2), "b": (0, -1, 1)},
    ),
    "power": ({"type": "power", "exponent": "p"}, {"p": (-3, -20, 5)}),
}
PENALTIES = np.array([1.0, 2, 1])
EVENTS = s.peak_events(40, 1500, seed=6, sigma=4)
YIELDS = {"n_sig": (30, 0, 500), "n_bkg": (1500, 0, 5000)}


def workspace(shape, settings, **more):
    samples = [
        s.sample("signal", s.gaussian(125, 4), "n_sig"),
        s.sample("background", shape, "n_bkg"),
    ]
    return hl.load(s.document(samples, YIELDS | settings, EVENTS, **more))


def envelope(**more):
    shape = {"type": "envelope", "shapes": {name: each[0] for name, each in CHOICES.items()}}
    return workspace(shape, {k: v for _, each in CHOICES.values() for k, v in each.items()}, **more)


@pytest.fixture(
    scope="module", params=[None, np.linspace(s.LOW, s.HIGH, 31)], ids=["unbinned", "binned"]
)
def models(request):
    alone = [workspace(*each, edges=request.param).model() for each in CHOICES.values()]
    return envelope(edges=request.param).model(), alone


def depths(alone, **options):
    return np.array([hl.fit(each, **options).twice_nll for each in alone]) + PENALTIES


def test_a_fit_is_that_of_the_best_choice_with_its_penalty(models):
    model, alone = models
    result, best = hl.fit(model), depths(alone).argmin()
    winner = hl.fit(alone[best])
    assert result.choices == {CHOICE: list(CHOICES)[best]}
    assert result.twice_nll == pytest.approx(depths(alone).min(), abs=1e-6)
    assert result.twice_nll == pytest.approx(model.twice_nll(result.values), abs=1e-6)
    assert set(result.labels) - set(result.fixed) == set(winner.labels)
    assert [result.uncertainty(name) for name in winner] == pytest.approx(
        winner.uncertainties, rel=1e-4
    )
    assert not result.warnings
    assert {each.name for each in hl.impacts(model).impacts} == set(winner.labels) - {"n_sig"}


def test_a_scan_is_the_envelope_of_its_choices(models):
    model, alone = models
    result = hl.scan(model, between=(0, 150), points=6)
    curves = (
        np.array([depths(alone, fixed={"n_sig": x}) for x in result.values]).T - depths(alone).min()
    )
    assert len(set(curves.argmin(axis=0))) > 1
    assert result.observed.total == pytest.approx(curves.min(axis=0), abs=1e-4)
    assert np.array(list(result.choices.values())) == pytest.approx(curves, abs=1e-4)
    assert hl.significance(model).observed ** 2 == pytest.approx(curves[:, 0].min(), abs=1e-4)


def test_a_held_choice_is_that_model_alone(models):
    model, alone = models
    ours, theirs = hl.limit(model, fixed={CHOICE: 1}), hl.limit(alone[1])
    assert [ours.observed, *ours.expected] == pytest.approx(
        [theirs.observed, *theirs.expected], rel=1e-4
    )
    assert hl.gof(model, fixed={CHOICE: 1}).p_value == pytest.approx(
        hl.gof(alone[1]).p_value, abs=1e-3
    )


def test_toys_choose_again(models):
    result = hl.cls(models[0], 90.0, toys=150, seed=1, workers=1)
    assert result.toys.failed == 0
    assert result.observed == pytest.approx(
        hl.cls(models[0], 90.0).observed, abs=0.03 + 3 * result.toys.uncertainties["CLs_obs"]
    )


def test_a_posterior_mixes_the_choices_by_their_penalised_likelihoods():
    edges, options = np.linspace(s.LOW, s.HIGH, 13), {"seed": 1, "draws": 600, "workers": 1}
    alone = [workspace(*each, edges=edges) for each in CHOICES.values()]
    weights = np.exp(-(depths(alone) - depths(alone).min()) / 2)
    expected = np.average([hl.posterior(each, **options).mean for each in alone], weights=weights)
    result = hl.posterior(envelope(edges=edges), **options)
    assert result.mean == pytest.approx(expected, abs=5 * result.mc_uncertainty.mean)


def test_many_envelopes_are_varied_in_turn():
    single = envelope(edges=np.linspace(s.LOW, s.HIGH, 31))
    text = json.dumps(single.to_json())
    copies = (re.sub(r'"(mass|n_bkg|slope|a|b|p)"(?!:)', rf'"\g<1>{i}"', text) for i in range(4))
    result = hl.fit(
        reduce(
            lambda a, b: a.combine(b, join="outer"), (hl.load(json.loads(each)) for each in copies)
        )
    )
    assert set(result.choices.values()) == set(hl.fit(single).choices.values())
    assert result.twice_nll == pytest.approx(4 * hl.fit(single).twice_nll, abs=1e-5)


def test_a_choice_is_a_whole_number_and_has_no_profile():
    with pytest.raises(hl.HistlikeError, match=r"cannot be 0\.5\. It is 0 for 'exponential'"):
        hl.fit(envelope(), fixed={CHOICE: 0.5})
    with pytest.raises(hl.HistlikeError, match="is a discrete choice"):
        hl.interval(envelope(), CHOICE)


def test_a_fixed_parameter_costs_no_penalty():
    ours = hl.fit(envelope(), fixed={CHOICE: 1, "b": 0.1})
    alone = hl.fit(workspace(*CHOICES["parabola"]), fixed={"b": 0.1})
    assert ours.twice_nll == pytest.approx(alone.twice_nll + 1, abs=1e-6)
