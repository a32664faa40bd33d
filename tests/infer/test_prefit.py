"""Pre-fit bands, against the yields at ±1σ of one parameter at a time."""

import helpers as h
import numpy as np
import pyhf
import pytest
from extended_models import extended, new

import histlike as hl
from histlike.model.model import Model


def assert_bands(result, half_distances):
    """`half_distances` has, for each parameter, a [sample, bin] array by channel."""
    for channel in result.channels:
        halves = np.array([each[channel.name] for each in half_distances])
        found = [*channel.prefit.samples.values(), channel.prefit.total]
        for band, rows in zip(found, [*halves.swapaxes(0, 1), halves.sum(axis=1)], strict=True):
            assert band.uncertainties == pytest.approx(np.linalg.norm(rows, axis=0), abs=1e-9)
            assert band.sum_uncertainty == pytest.approx(np.linalg.norm(rows.sum(axis=1)), abs=1e-9)


def mixed(*settings):
    def region(name, scale):
        top = np.array([20.0, 6.0, 0.0]) * scale
        return h.channel(
            name,
            [25 * scale, 12 * scale, 4 * scale],
            h.sample("a", [2, 4, 3], h.normfactor(), h.lumi(), h.normsys("jes", 0.8, 1.3)),
            h.sample(
                "b",
                top,
                h.normsys("steep", 1.0, 0.01),
                h.normsys("jes", 1.2, 0.7),
                h.histosys("jes", np.add(top, [3, -2, 1]), np.add(top, [1, 1, 0])),
                h.histosys("pdf", top * [1.5, 1, 1], top * [-0.2, 1.1, 1]),
                h.staterror(f"stat_{name}", [2, 1, 0]),
                h.lumi(),
            ),
            h.sample(
                "c",
                [3, 2, 1],
                h.staterror(f"stat_{name}", [1, 1, 0.5]),
                h.shapesys(f"shape_{name}", [1, 3, 0.2]),
            ),
        )

    settings = [h.lumi_settings(), {"name": "mu", "inits": [2.0]}, *settings]
    return h.workspace(region("CR", 3), region("SR", 1), parameters=settings)


@pytest.mark.parametrize(
    "settings",
    [
        [],
        [{"name": "jes", "inits": [0.6], "fixed": True}],
        [{"name": "steep", "inits": [-0.4], "auxdata": [-0.4]}],
    ],
)
def test_against_pyhf(settings):
    document = mixed(*settings)
    theirs = pyhf.Workspace(document).model()
    config, halves = theirs.config, []
    nominal, fixed = np.array(config.suggested_init()), config.suggested_fixed()
    widths = np.concatenate(
        [
            each.width() if each.constrained else [0] * each.n_parameters
            for each in map(config.param_set, config.par_order)
        ]
    )
    for step in np.diag(widths * ~np.array(fixed)):
        up, down = (
            theirs.main_model.expected_data(nominal + side * step, return_by_sample=True)
            for side in (1, -1)
        )
        halves.append({c: (up - down)[:, bins] / 2 for c, bins in config.channel_slices.items()})
    assert_bands(hl.yields(hl.load(document).model()), halves)


@pytest.mark.parametrize("pdf", [0.0, -1.5])
def test_with_formulas_and_clipped_samples(pdf):
    document = extended(
        mixed({"name": "pdf", "inits": [pdf], "fixed": pdf != 0}),
        new("k"),
        poi="k",
        expressions={"mu": "k * (1 + 0.3 * steep)**2"},
    )
    parameters = document["measurements"][0]["config"]["parameters"]
    parameters[:] = [each for each in parameters if each["name"] != "mu"]
    document["channels"][1]["clip_samples"] = True
    model, halves = hl.load(document).model(), []
    p = model.parameters
    for step in np.diag(p.widths(p.auxdata) * ~p.fixed):
        up, down = (model.expected_yields(model.nominal + side * step) for side in (1, -1))
        halves.append({c: np.array([up[c][s] - down[c][s] for s in up[c]]) / 2 for c in up})
    assert_bands(hl.yields(model), halves)


def test_a_steep_normsys_stays_within_its_variations():
    result = hl.yields(hl.load(h.CASES / "prefit-band-steep-normsys.json").model())
    assert result["SR"].prefit.samples["top"].sum_uncertainty == pytest.approx(26 * 0.99 / 2)
    assert "26 ± 13" in repr(result)


def test_the_model_is_not_evaluated_for_each_parameter(monkeypatch):
    calls, evaluate = [], Model.expected_yields
    monkeypatch.setattr(Model, "expected_yields", lambda *a: calls.append(1) or evaluate(*a))
    modifiers = [h.normsys(f"n{i}", 1.01, 0.99) for i in range(100)]
    many = h.sample("b", [100.0] * 2000, *modifiers, h.staterror("stat", [5.0] * 2000))
    model = hl.load(h.workspace(h.channel("SR", [100] * 2000, many), poi="n0")).model()
    assert hl.yields(model)["SR"].prefit.total.uncertainties == pytest.approx(125**0.5)
    assert len(calls) == 2  # before and after the fit
