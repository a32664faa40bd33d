"""A marginal posterior, with the chains that it is made of."""

import numpy as np
from matplotlib.colors import to_rgba

from histlike.infer.bayes.posterior import PosteriorResult
from histlike.present.figure import GREY, PALETTE, Figure
from histlike.present.plots.curves import legend, panel
from histlike.present.plotting import draw
from histlike.present.sheet import label, leave_room
from histlike.present.table import by_uncertainty, with_signs
from histlike.workspace.presentation import Presentation


@draw.register
def _posterior(result: PosteriorResult, *, presentation: Presentation) -> Figure:
    draws, prior = result.samples[result.parameter], result.priors.get(result.parameter)
    stated = f"{prior.shape}, {prior.lower:g} to {prior.upper:g}" if prior else "its constraint"
    note = (
        f"Marginal posterior. Prior: {stated}. {len(draws)} chains of {draws.shape[1]} draws; "
        f"R-hat {result.r_hat:.3f}, effective sample size {result.ess:.0f}."
    )
    figure, axes = panel(presentation, note)
    low, high = np.quantile(draws, [0.0005, 0.9995])
    edges = np.linspace(min(low, result.lower), max(high, result.upper), 41)
    by_chain = [np.histogram(chain, edges)[0] / (len(chain) * np.diff(edges)) for chain in draws]
    density = np.mean(by_chain, axis=0)
    for own in by_chain:
        chain = axes.stairs(own, edges, color=GREY, lw=0.5, alpha=0.5)
    within = np.clip(edges, result.lower, result.upper)
    band = axes.stairs(density, within, fill=True, color=to_rgba(PALETTE[0], 0.35), lw=0)
    curve = axes.stairs(density, edges, color="black", lw=1.6)
    highest = float(np.max(by_chain))
    (limit,) = axes.plot([result.upper_limit] * 2, [0, highest], "--", color=PALETTE[2])

    def shown(name: str) -> str:
        value, uncertainty = getattr(result, name), getattr(result.mc_uncertainty, name)
        rounded = by_uncertainty(value, max(10 * uncertainty, result.std / 10))
        return with_signs(rounded)

    level = f"{100 * result.cl:.4g}%"
    entries = {
        f"{level} {result.interval} interval [{shown('lower')}, {shown('upper')}]": band,
        f"{level} upper limit {shown('upper_limit')}": limit,
        "All chains": curve,
        "Each chain": chain,
    }
    legend(axes, [(artist, name) for name, artist in entries.items()], 2)
    axes.set(xlim=edges[[0, -1]], ylabel="Posterior density")
    axes.set_xlabel(label(presentation.parameter(result.parameter), 50))
    leave_room(axes, 0, highest, 0.18)
    return figure
