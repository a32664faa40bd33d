"""Commands for hypothesis tests, coverage, posteriors, exact intervals and the model check.

The commands of `infer.measure` are in measure.py.
"""

import math
from functools import partial
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option

import histlike as hl
from histlike.cli.options import (
    SEED_HELP,
    ConfidenceLevel,
    Level,
    ModelFitting,
    Ordering,
    Parameter,
    Poi,
    Precision,
    ToyFitting,
    Workers,
)
from histlike.cli.output import Log, Output, OutputWithPlot
from histlike.infer.confidence import ONE_SIGMA

_TestStatistic = Annotated[
    Literal["qtilde", "q", "lep", "tevatron"],
    Option(help="The test statistic. lep and tevatron need toys."),
]
_sampling_option = partial(Option, rich_help_panel="Sampling")
_Ordering = Annotated[
    Ordering, Option(help="The kind of interval. upper and lower are one-sided limits.")
]
_Between = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="The range of the belt, if not around the interval."),
]


def cls(
    fitting: ToyFitting,
    output: OutputWithPlot,
    test_poi: Annotated[float, Option(metavar="VALUE", help="The signal strength to test.")] = 1.0,
    test_stat: _TestStatistic = "qtilde",
    poi: Poi = None,
) -> None:
    """Compute CLs at one signal strength, observed and expected."""
    fitting.require_toys_for(output.plot)
    result = hl.cls(fitting.model(), test_poi, test_stat=test_stat, poi=poi, **fitting.toy_options)
    output.show_and_plot(result)


def limit(
    fitting: ToyFitting,
    output: OutputWithPlot,
    cl: ConfidenceLevel = 0.95,
    test_stat: _TestStatistic = "qtilde",
    poi: Poi = None,
    precision: Precision = None,
    log: Log = None,
) -> None:
    """Compute the CLs upper limit on the POI, observed and expected."""
    model, options = fitting.model(), fitting.toy_options
    result = hl.limit(model, cl=cl, test_stat=test_stat, poi=poi, precision=precision, **options)
    output.show(result)
    if output.plot and not fitting.uses_toys:
        curves = hl.cls_scan(model, cl=cl, test_stat=test_stat, poi=poi, **fitting.options)
        output.save_plot(curves, log=log)
    else:
        output.save_plot(result, presentation=model.presentation, log=log)


def significance(fitting: ToyFitting, output: OutputWithPlot, poi: Poi = None) -> None:
    """Compute the significance of an excess, observed and expected."""
    fitting.require_toys_for(output.plot)
    output.show_and_plot(hl.significance(fitting.model(), poi=poi, **fitting.toy_options))


def coverage(
    fitting: ToyFitting,
    output: Output,
    parameter: Parameter = None,
    truth: Annotated[
        list[float] | None,
        Option(metavar="VALUE", help="A true value, if not the nominal one. Repeatable."),
    ] = None,
    cl: Level = ONE_SIGMA,
    inner_toys: Annotated[
        int | None, Option(metavar="N", help="Study Feldman-Cousins intervals of N toys each.")
    ] = None,
) -> None:
    """Study the coverage of intervals and the bias of the fit, with toys."""
    model, options = fitting.model(), fitting.toy_options
    result = hl.coverage(model, parameter, truths=truth, cl=cl, inner_toys=inner_toys, **options)
    output.show(result)


def posterior(
    fitting: ModelFitting,
    output: OutputWithPlot,
    parameter: Parameter = None,
    cl: Annotated[
        float, Option(metavar="FRACTION", help="The probability within the interval or limit.")
    ] = 0.95,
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
        _sampling_option(
            metavar="N", help="The draws per chain. By default 2000, then 8000 if needed."
        ),
    ] = None,
    chains: Annotated[int, _sampling_option(metavar="N", help="How many chains to run.")] = 4,
    target_accept: Annotated[
        float,
        _sampling_option(
            metavar="FRACTION", help="NUTS's acceptance rate. Nearer 1 means smaller steps."
        ),
    ] = 0.95,
    seed: Annotated[int | None, _sampling_option(metavar="N", min=0, help=SEED_HELP)] = None,
    workers: Workers = None,
) -> None:
    """Find Bayesian credible intervals and limits, with the constraints as priors."""
    priors, ranges = dict(map(_parse_prior, prior or ())), dict(map(_parse_bounds, bounds or ()))
    model = fitting.model()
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
    output.show_and_plot(result, presentation=model.presentation)


def _parse_prior(text: str) -> tuple[str, Any]:
    name, _, shape = text.rpartition("=")
    if not name:
        raise BadParameter(f"Write {text!r} as in mu=log-flat.", param_hint="--prior")
    return name, shape


def _parse_bounds(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    try:
        lower, upper = map(float, ends.split(":"))
    except ValueError:
        lower = upper = math.nan
    if not name or math.isnan(lower) or math.isnan(upper):
        raise BadParameter(f"Write {text!r} as in mu=0:20, or mu=0:inf.", param_hint="--bounds")
    return name, (lower, upper)


def poisson_interval(
    observed: Annotated[int, Argument(metavar="OBSERVED", help="The number of events.")],
    output: OutputWithPlot,
    background: Annotated[
        float, Option("--background", "-b", metavar="EVENTS", help="The mean background.")
    ] = 0,
    cl: Level = ONE_SIGMA,
    ordering: _Ordering = "feldman-cousins",
    monotonic: Annotated[
        bool, Option(help="Adjust the upper end as Feldman and Cousins' tables do.")
    ] = True,
    between: _Between = None,
) -> None:
    """Find the exact interval for a signal over a known background."""
    result = hl.poisson_interval(
        observed,
        background=background,
        cl=cl,
        ordering=ordering,
        monotonic=monotonic,
        between=between,
    )
    output.show_and_plot(result)


def binomial_interval(
    successes: Annotated[int, Argument(metavar="SUCCESSES", help="How many passed.")],
    trials: Annotated[int, Argument(metavar="TRIALS", help="How many were tried.")],
    output: OutputWithPlot,
    cl: Level = ONE_SIGMA,
    ordering: _Ordering = "feldman-cousins",
    between: _Between = None,
) -> None:
    """Find the exact interval for an efficiency. The central ordering is Clopper-Pearson."""
    result = hl.binomial_interval(successes, trials, cl=cl, ordering=ordering, between=between)
    output.show_and_plot(result)


def check(
    fitting: ModelFitting,
    output: Output,
    poi: Poi = None,
    everything: Annotated[
        bool, Option("--all", help="List every finding in the tables, as the JSON always does.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with status 1 if there is an error or a warning.")
    ] = False,
) -> None:
    """Check a model for doubtful variations, bins and parameters, the most important first."""
    result = hl.check(fitting.model(), poi=poi, **fitting.options)
    output.show(result.in_full() if everything else result)
    if strict and not result.ok:
        raise Exit(1)
