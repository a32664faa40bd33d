"""The command that samples a posterior."""

import math
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

import histlike as hl
from histlike.cli.options import Fitting, Parameter, Source, Workers
from histlike.cli.output import Output
from histlike.cli.plotting import Plotting

_PANEL = "Sampling"


def posterior(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    parameter: Parameter = None,
    cl: Annotated[float, Option(help="The probability within the interval or limit.")] = 0.95,
    interval: Annotated[
        Literal["central", "shortest"], Option(help="The kind of credible interval.")
    ] = "central",
    prior: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SHAPE",
            help="A free parameter's prior: flat (default), inverse-sqrt or log-flat. Repeatable.",
        ),
    ] = None,
    bounds: Annotated[
        list[str] | None,
        Option(metavar="NAME=LOW:HIGH", help="A prior's range, if not as declared. Repeatable."),
    ] = None,
    draws: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Per chain, if not 2000 or, failing that, 8000.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    chains: Annotated[
        int, Option(metavar="N", help="How many chains to run.", rich_help_panel=_PANEL)
    ] = 4,
    target_accept: Annotated[
        float, Option(help="Nearer 1 means smaller steps.", rich_help_panel=_PANEL)
    ] = 0.95,
    seed: Annotated[
        int | None,
        Option(
            metavar="S",
            min=0,
            help="By default a new one, which is reported.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    workers: Workers = None,
) -> None:
    """Find Bayesian credible intervals and limits, with the constraints as priors."""
    priors, ranges = dict(map(_prior, prior or ())), dict(map(_bounds, bounds or ()))
    model = fitting.model(source)
    result = hl.posterior(
        model,
        parameter,
        cl=cl,
        interval=interval,
        priors=priors,
        bounds=ranges,
        draws=draws,
        chains=chains,
        target_accept=target_accept,
        seed=seed,
        workers=workers,
        **fitting.options,
    )
    output.show(result)
    plotting.save(result, presentation=model.presentation)


def _prior(text: str) -> tuple[str, Any]:
    name, _, shape = text.rpartition("=")
    if not name:
        raise BadParameter(f"Write {text!r} as in mu=log-flat.", param_hint="--prior")
    return name, shape


def _bounds(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    try:
        lower, upper = map(float, ends.split(":"))
    except ValueError:
        lower = upper = math.nan
    if not name or math.isnan(lower) or math.isnan(upper):
        raise BadParameter(f"Write {text!r} as in mu=0:20, or mu=0:inf.", param_hint="--bounds")
    return name, (lower, upper)
