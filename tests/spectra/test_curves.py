"""What the plots of shapes draw."""

import helpers as h
import numpy as np
import pytest
import spectrum_models as s
from matplotlib.patches import StepPatch

import histlike as hl

HELD = {"fixed": {"mass": 125}}


def legend_of(figure):
    (legend,) = figure.legends or [figure.axes[0].get_legend()]
    return [text.get_text() for text in legend.get_texts()]


@pytest.fixture(scope="module")
def result():
    return hl.yields(hl.load(s.spectrum()), n_bins=20, **HELD)


def test_curves_and_points_are_events_in_a_bins_width(result):
    figure = hl.plot(result)
    total, signal, background, data = figure.axes[0].lines
    fitted = {name: each.sum for name, each in result["gg"].postfit.samples.items()}
    areas = [np.trapezoid(*line.get_data()[::-1]) / 3 for line in (total, signal, background)]
    assert areas == pytest.approx([320, fitted["signal"], fitted["background"]], rel=0.01)
    assert data.get_ydata().tolist() == np.histogram(s.events(), 20, (100, 160))[0].tolist()
    assert legend_of(figure) == ["Data", "Total ± 1σ", "signal", "background"]
    assert (figure.axes[0].get_ylabel(), figure.axes[1].get_xlabel()) == ("Events / 3", "m")


def test_pulls_add_up_to_the_deviance_and_residuals_lack_the_background(result):
    spectrum = result["gg"].spectrum
    n, rate = spectrum.observed, spectrum.postfit.total.values
    (steps,) = (each for each in hl.plot(result).axes[1].patches if isinstance(each, StepPatch))
    pulls = steps.get_data().values
    assert np.sum(pulls**2) == pytest.approx(2 * np.sum(rate - n + n * np.log(n / rate)))
    assert np.array_equal(pulls > 0, n > rate)
    points = hl.plot(result, residuals=True).axes[1].lines[-1].get_ydata()
    assert points == pytest.approx(n - spectrum.postfit.samples["background"].values)


@pytest.mark.parametrize("extra", ["template", "shapefactor"])
def test_bins_that_no_curve_describes_are_stacked(extra):
    document = s.spectrum(bins=4, values=s.events() + [140] * 200)
    samples = document["channels"][0]["samples"]
    if extra == "template":
        samples.append(h.sample("top", [0, 0, 200, 0]))
    else:
        samples[1]["modifiers"].append(h.shapefactor("bins"))
    fixed = {"mass": 125, "slope": -0.03, "n_bkg": 300, "mu": 1}
    assert legend_of(hl.plot(hl.yields(hl.load(document), fixed=fixed)))[-1] == "Uncertainty"


def test_the_profile_shows_each_choice():
    scan = hl.scan(hl.load(s.spectrum(background=s.envelope())), points=5, **HELD)
    assert legend_of(hl.plot(scan))[-2:] == ["exp", "pow"]
