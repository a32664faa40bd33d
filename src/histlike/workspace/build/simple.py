"""Whole workspaces in one line. Their POI is `mu`."""

import numpy as np
from numpy.typing import ArrayLike

from histlike.workspace.build.assembly import Part, workspace
from histlike.workspace.build.declarations import channel, sample
from histlike.workspace.build.inputs import number, origin_of_call, read_numbers
from histlike.workspace.build.modifiers import (
    histosys,
    lumi,
    normfactor,
    normsys,
    shapefactor,
    shapesys,
    staterror,
)
from histlike.workspace.document import Workspace


def counting(
    *,
    signal: ArrayLike,
    background: ArrayLike,
    observed: ArrayLike | None = None,
    uncertainty: ArrayLike | None = None,
    correlated: bool = False,
) -> Workspace:
    """Return a counting experiment in one bin or many. Without `observed` it is blind.

    The absolute `uncertainty` of the background is a shapesys, independent from bin to bin, or
    if `correlated` a histosys.
    """
    parts: list[Part] = [
        channel("SR", observed),
        sample("signal", signal),
        sample("background", background),
    ]
    if uncertainty is not None and correlated:
        origin = origin_of_call("uncertainty", "uncertainty")
        nominal, shift = read_numbers(background, origin), read_numbers(uncertainty, origin)
        if len(shift) != len(nominal):
            raise origin.error(f"has {len(shift)} values. Give one for each bin: {len(nominal)}.")
        parts.append(histosys("background_uncertainty", nominal + shift, samples="background"))
    elif uncertainty is not None:
        parts.append(shapesys("background_uncertainty", uncertainty, samples="background"))
    return workspace(parts, normfactor("mu", samples="signal"), poi="mu")


def on_off(*, signal: ArrayLike, on: ArrayLike, off: ArrayLike, tau: float) -> Workspace:
    """Return a counting experiment whose background is measured in a region `tau` times as large.

    The likelihood is Poisson(on | μs + b) × Poisson(off | τb), with b free in each bin.
    """
    origin = origin_of_call("on_off", "on_off")
    if number(tau, origin) <= 0:
        raise origin.error(f"has tau={tau:g}. Give the ratio of the backgrounds, off to on.")
    regions = [channel("on", on), channel("off", off)]
    n_on, n_off = read_numbers(on, origin), read_numbers(off, origin)
    if len(n_on) != len(n_off):
        raise origin.error(f"has {len(n_on)} counts on and {len(n_off)} off. Give equally many.")
    estimate = np.maximum(n_off, 1) / tau
    # With no signal the fit gives the background all the events of both regions.
    most = 10 * max(1.0, float(np.max((n_on + n_off) / (1 + tau) / estimate)))
    return workspace(
        regions,
        sample("signal", {"on": signal}),
        sample("background", {"on": estimate, "off": tau * estimate}),
        normfactor("mu", samples="signal"),
        shapefactor("background_scale", samples="background", bounds=(0, most)),
        poi="mu",
    )


def starter() -> Workspace:
    """Return the small, invented search that `histlike init` writes for editing."""
    edges = [200, 300, 400, 600]
    return workspace(
        channel("SR", [112, 58, 27], role="signal", edges=edges, axis="Mass [GeV]"),
        channel("CR", [1040], role="control"),
        sample("signal", {"SR": [4, 12, 9]}, label="Signal", color="crimson"),
        sample("top", {"SR": [90, 40, 15], "CR": [950]}, label="Top quarks"),
        sample("other", {"SR": [15, 9, 5], "CR": [50]}, label="Other"),
        normfactor("mu", samples="signal", label="Signal strength"),
        normfactor("top_norm", samples="top", label="Top normalisation"),
        lumi(0.02, exclude="top", label="Luminosity", group="Experiment"),
        normsys("other_xsec", 0.2, samples="other", label="Other cross-section", group="Theory"),
        histosys(
            "jet_scale",
            {"SR": [93, 42.5, 16.5], "CR": [965]},
            samples="top",
            label="Jet energy scale",
            group="Experiment",
        ),
        staterror({"top": [2, 1.4, 0.8], "other": [0.9, 0.7, 0.5]}, channels="SR"),
        poi="mu",
        title="My search",
    )
