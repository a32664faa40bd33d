"""Tables of posteriors."""

from dataclasses import asdict

from histlike.infer.bayes.posterior import PosteriorResult
from histlike.present.table import Estimate, Number, Table
from histlike.present.tabulate import layout


@layout.register
def _posterior(result: PosteriorResult) -> list[Table]:
    level = f"{100 * result.cl:.4g}%"
    titles = {
        "std": "standard deviation",
        "lower": f"{level} {result.interval} interval, from",
        "upper": f"{level} {result.interval} interval, to",
        "lower_limit": f"{level} lower limit",
        "upper_limit": f"{level} upper limit",
    }
    rows = [
        (titles.get(name, name), Estimate(getattr(result, name), uncertainty))
        for name, uncertainty in asdict(result.mc_uncertainty).items()
    ]
    worst, (chains, draws) = result.diagnostics, result.samples[result.parameter].shape
    caption = (
        f"Uncertainties are Monte Carlo ones, from {chains} chains of {draws} draws with seed "
        f"{result.seed}. Over all parameters R-hat ≤ {worst.r_hat:.3f} and the effective sample "
        f"size ≥ {worst.ess:.0f}; divergences: {worst.divergences}."
    )
    priors = [
        (name, prior.shape, Number(prior.lower), Number(prior.upper))
        for name, prior in result.priors.items()
    ]
    others = "Every other parameter has its constraint as its prior."
    return [
        Table(f"Posterior of {result.parameter}", ("quantity", "value"), rows, caption),
        Table("Priors", ("parameter", "prior", "from", "to"), priors, others),
    ]
