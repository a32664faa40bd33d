"""Commands that measure parameters and examine a fit."""

from typing import Annotated, Literal

from typer import BadParameter, Option

import histlike as hl
from histlike.cli.options import Fitting, Parameter, Poi, Source, Workers
from histlike.cli.output import Output
from histlike.cli.plotting import Log, PlotChannels, PlotSamples, Plotting, PlotTop, Prefit, Summary
from histlike.cli.toys import Precision, Toys
from histlike.infer.levels import LEVELS, ONE_SIGMA

_Level = Annotated[float, Option(help="The confidence level.", show_default="that of 1σ")]


def interval(
    source: Source,
    fitting: Fitting,
    toys: Toys,
    output: Output,
    plotting: Plotting,
    parameter: Parameter = None,
    cl: _Level = ONE_SIGMA,
    ordering: Annotated[
        Literal["feldman-cousins", "central", "upper", "lower"],
        Option(help="Which observations a value accepts.", rich_help_panel="Toys"),
    ] = "feldman-cousins",
    nuisances: Annotated[
        Literal["plug-in", "berger-boos"],
        Option(help="Throw at their fit, or across their range too.", rich_help_panel="Toys"),
    ] = "plug-in",
    precision: Precision = None,
) -> None:
    """Find the interval of a parameter: from its profile, or by Feldman-Cousins with toys."""
    toys.needed_for(plotting)
    result = hl.interval(
        fitting.model(source),
        parameter,
        cl=cl,
        ordering=ordering,
        nuisances=nuisances,
        precision=precision,
        **toys.options(fitting),
    )
    output.show(result)
    plotting.save(result)


def coverage(
    source: Source,
    fitting: Fitting,
    toys: Toys,
    output: Output,
    parameter: Parameter = None,
    truth: Annotated[
        list[float] | None, Option(help="A true value, if not the nominal one. Repeatable.")
    ] = None,
    cl: _Level = ONE_SIGMA,
    inner_toys: Annotated[
        int | None, Option(metavar="N", help="Study Feldman-Cousins intervals of N toys each.")
    ] = None,
) -> None:
    """Study the coverage of intervals and the bias of the fit, with toys."""
    model, options = fitting.model(source), toys.options(fitting)
    output.show(
        hl.coverage(model, parameter, truths=truth, cl=cl, inner_toys=inner_toys, **options)
    )


def scan(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    parameter: Parameter = None,
    between: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The range, if not ±2.5σ.")
    ] = None,
    points: Annotated[int, Option(metavar="N", help="How many values to fit at.")] = 41,
) -> None:
    """Scan the profile likelihood: observed and expected, total and statistical."""
    model = fitting.model(source)
    result = hl.scan(model, parameter, between=between, points=points, **fitting.options)
    output.show(result)
    plotting.save(result)


def contour(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    x: Annotated[str, Option("--x", "-x", metavar="NAME", help="The first parameter.")],
    y: Annotated[str, Option("--y", "-y", metavar="NAME", help="The second parameter.")],
    cl: Annotated[
        list[float] | None, Option(help="A confidence level, if not 68% and 95%. Repeatable.")
    ] = None,
) -> None:
    """Trace the joint confidence regions of two parameters."""
    model = fitting.model(source)
    result = hl.contour(model, x, y, cl=cl or LEVELS, **fitting.options)
    output.show(result)
    plotting.save(result)


def pulls(
    source: Source, fitting: Fitting, output: Output, plotting: Plotting, plot_top: PlotTop = None
) -> None:
    """List how far the fit moves and narrows each nuisance parameter."""
    model = fitting.model(source)
    result = hl.pulls(model, **fitting.options)
    output.show(result)
    plotting.save(result, top=plot_top)


def impacts(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    method: Annotated[
        Literal["refit", "covariance", "shifted"],
        Option(help="Refits, the covariance, or shifted global observables."),
    ] = "refit",
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="Refit only what can be among the first N.")
    ] = None,
    poi: Poi = None,
    workers: Workers = None,
    plot_top: PlotTop = None,
) -> None:
    """Rank the nuisance parameters by their impact on the POI."""
    model = fitting.model(source)
    result = hl.impacts(model, method=method, top=top, poi=poi, workers=workers, **fitting.options)
    output.show(result)
    plotting.save(result, top=plot_top or top)


def breakdown(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    group: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=PATTERN,...",
            help="A group, such as 'Jets=JES*,JER*', in place of the side file's. Repeatable.",
        ),
    ] = None,
    poi: Poi = None,
) -> None:
    """Split the POI's uncertainty into statistical, systematic and groups."""
    groups: dict[str, list[str]] = {}
    for text in group or ():
        name, _, patterns = text.partition("=")
        if not (name and patterns):
            raise BadParameter(f"{text!r} is not NAME=PATTERN.", param_hint="--group")
        groups.setdefault(name, []).extend(pattern.strip() for pattern in patterns.split(","))
    model = fitting.model(source)
    result = hl.breakdown(model, groups=groups or None, poi=poi, **fitting.options)
    output.show(result)
    plotting.save(result)


def correlations(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    above: Annotated[
        float, Option(help="Keep only the parameters that have a correlation of this size.")
    ] = 0.0,
    plot_top: PlotTop = None,
) -> None:
    """Compute the correlation matrix of the fit."""
    model = fitting.model(source)
    result = hl.correlations(model, above=above, **fitting.options)
    output.show(result)
    plotting.save(result, top=plot_top)


def gof(source: Source, fitting: Fitting, toys: Toys, output: Output, plotting: Plotting) -> None:
    """Test the goodness of fit against the saturated model: by χ², or by toys where that fails."""
    calctype = toys.calctype or ("toybased" if plotting.plot else None)
    if calctype == "asymptotics":
        toys.needed_for(plotting)
    result = hl.gof(fitting.model(source), calctype=calctype, **toys.options(fitting))
    output.show(result)
    plotting.save(result)


def yields(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    background_only: Annotated[
        bool, Option("--background-only", help="Hold the POI at 0 in the fit.")
    ] = False,
    plot_channel: PlotChannels = None,
    summary: Summary = None,
    prefit: Prefit = False,
    log: Log = None,
) -> None:
    """Compute pre-fit and post-fit yields with their uncertainties."""
    model = fitting.model(source)
    result = hl.yields(model, background_only=background_only, **fitting.options)
    output.show(result)
    plotting.save(
        result,
        channel=plot_channel,
        summary=summary,
        prefit=prefit,
        log=log,
    )


def templates(
    source: Source,
    output: Output,
    plotting: Plotting,
    parameter: Annotated[str, Option(metavar="NAME", help="The systematic to show.")],
    plot_channel: PlotChannels = None,
    plot_sample: PlotSamples = None,
    plot_top: PlotTop = None,
) -> None:
    """Show what one systematic does to each sample."""
    model = source.load().model(source.measurement)
    result = hl.templates(model, parameter)
    output.show(result)
    plotting.save(
        result,
        channel=plot_channel,
        sample=plot_sample,
        top=plot_top,
    )
