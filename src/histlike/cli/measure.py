"""Commands that fit a model, measure its parameters and examine the fit."""

from typing import Annotated, Literal

from typer import Option

import histlike as hl
from histlike.cli.options import (
    Groups,
    Level,
    ModelFitting,
    Ordering,
    Parameter,
    Poi,
    Precision,
    Source,
    ToyFitting,
    Workers,
    comma_separated,
    name_and_value,
    named_lists,
)
from histlike.cli.output import Log, Output, OutputWithPlot, plot_option
from histlike.infer.confidence import LEVELS, ONE_SIGMA

_PlotTop = Annotated[int | None, plot_option(min=1, metavar="N", help="Draw only the first N.")]
_PerWidth = Annotated[
    float | None,
    plot_option(metavar="WIDTH", min=0, help="Draw events per this width, or with 0 per bin."),
]
_Range = Annotated[
    tuple[float, float] | None, plot_option(metavar="LOW HIGH", help="The ends of this axis.")
]
_PlotChannels = Annotated[
    list[str] | None, plot_option(metavar="NAME", help="Draw this channel or pattern. Repeatable.")
]


def fit(
    fitting: ModelFitting,
    output: Output,
    covariance: Annotated[
        bool, Option("--covariance", help="Add the covariance matrix to the JSON.")
    ] = False,
    value: Annotated[bool, Option("--value", hidden=True)] = False,  # as in pyhf; always on
) -> None:
    """Find the best-fit parameters and their uncertainties."""
    result = hl.fit(fitting.model(), **fitting.options)
    matrix = {"labels": result.labels, "covariance": result.covariance} if covariance else {}
    output.show(result, **matrix)


def interval(
    fitting: ToyFitting,
    output: OutputWithPlot,
    parameter: Parameter = None,
    cl: Level = ONE_SIGMA,
    ordering: Annotated[
        Ordering, Option(help="The ordering rule of the confidence belt.", rich_help_panel="Toys")
    ] = "feldman-cousins",
    nuisances: Annotated[
        Literal["plug-in", "berger-boos"],
        Option(
            help="Throw toys at the fitted nuisance parameters, or over their range.",
            rich_help_panel="Toys",
        ),
    ] = "plug-in",
    precision: Precision = None,
) -> None:
    """Find the interval of a parameter: from its profile, or by Feldman-Cousins with toys."""
    fitting.require_toys_for(output.plot)
    result = hl.interval(
        fitting.model(),
        parameter,
        cl=cl,
        ordering=ordering,
        nuisances=nuisances,
        precision=precision,
        **fitting.toy_options,
    )
    output.show_and_plot(result)


def scan(
    fitting: ModelFitting,
    output: OutputWithPlot,
    parameter: Parameter = None,
    between: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The range, if not 2.5σ to each side."),
    ] = None,
    points: Annotated[int, Option(metavar="N", help="The number of scan points.")] = 41,
) -> None:
    """Scan the profile likelihood: observed and expected, total and statistical."""
    result = hl.scan(fitting.model(), parameter, between=between, points=points, **fitting.options)
    output.show_and_plot(result)


def contour(
    fitting: ModelFitting,
    output: OutputWithPlot,
    x: Annotated[str, Option("--x", "-x", metavar="NAME", help="The first parameter.")],
    y: Annotated[str, Option("--y", "-y", metavar="NAME", help="The second parameter.")],
    cl: Annotated[
        list[float] | None,
        Option(metavar="FRACTION", help="A confidence level, if not 68% and 95%. Repeatable."),
    ] = None,
) -> None:
    """Trace the joint confidence regions of two parameters."""
    output.show_and_plot(hl.contour(fitting.model(), x, y, cl=cl or LEVELS, **fitting.options))


def pulls(fitting: ModelFitting, output: OutputWithPlot, plot_top: _PlotTop = None) -> None:
    """List the pull and the post-fit constraint of each nuisance parameter."""
    output.show_and_plot(hl.pulls(fitting.model(), **fitting.options), top=plot_top)


def impacts(
    fitting: ModelFitting,
    output: OutputWithPlot,
    method: Annotated[
        Literal["refit", "covariance", "shifted", "interval"],
        Option(
            help="refit at ±1σ, use the covariance, shift the global observables, or refit at the "
            "ends of each profile interval as Combine does."
        ),
    ] = "refit",
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="Find only the N largest, which is faster.")
    ] = None,
    poi: Poi = None,
    workers: Workers = None,
    plot_top: _PlotTop = None,
) -> None:
    """Rank the nuisance parameters by their impact on the POI."""
    model = fitting.model()
    result = hl.impacts(model, method=method, top=top, poi=poi, workers=workers, **fitting.options)
    output.show_and_plot(result, top=plot_top or top)


def breakdown(
    fitting: ModelFitting,
    output: OutputWithPlot,
    group: Groups = None,
    poi: Poi = None,
) -> None:
    """Split the POI's uncertainty into statistical, systematic and groups."""
    groups = named_lists(group, "--group")
    result = hl.breakdown(fitting.model(), groups=groups, poi=poi, **fitting.options)
    output.show_and_plot(result)


def correlations(
    fitting: ModelFitting,
    output: OutputWithPlot,
    above: Annotated[
        float,
        Option(
            metavar="SIZE", help="Keep only parameters with a correlation of at least this size."
        ),
    ] = 0.0,
    plot_top: _PlotTop = None,
) -> None:
    """Compute the correlation matrix of the fit."""
    result = hl.correlations(fitting.model(), above=above, **fitting.options)
    output.show_and_plot(result, top=plot_top)


def gof(fitting: ToyFitting, output: OutputWithPlot) -> None:
    """Test the goodness of fit against the saturated model: by χ², or by toys if χ² is invalid."""
    calctype = fitting.calctype or ("toybased" if output.plot else None)
    if calctype == "asymptotics":
        fitting.require_toys_for(output.plot)
    output.show_and_plot(hl.gof(fitting.model(), calctype=calctype, **fitting.toy_options))


def yields(
    fitting: ModelFitting,
    output: OutputWithPlot,
    background_only: Annotated[
        bool, Option("--background-only", help="Fix the POI at 0 in the fit.")
    ] = False,
    sums: Annotated[
        list[str] | None,
        Option("--sum", metavar="NAME=SAMPLE,...", help="Add this sum of samples. Repeatable."),
    ] = None,
    by_source: Annotated[
        bool, Option("--by-source", help="Split the uncertainty of each channel's background.")
    ] = False,
    group: Groups = None,
    show: Annotated[
        Literal["yields", "differences", "sources"],
        plot_option(
            help="What to draw: the yields, the significances of the regions outside the fit, "
            "or the uncertainty by source."
        ),
    ] = "yields",
    plot_channel: _PlotChannels = None,
    summary: Annotated[
        bool | None,
        plot_option("--summary/--panels", help="Give each channel one bin, or a panel."),
    ] = None,
    prefit: Annotated[
        bool, plot_option("--prefit", help="Draw the yields before the fit.")
    ] = False,
    log: Log = None,
    n_bins: Annotated[
        int | None,
        plot_option(metavar="N", min=1, help="How many bins to draw of an unbinned channel."),
    ] = None,
    residuals: Annotated[
        bool, plot_option("--residuals", help="Draw data − background in place of pulls.")
    ] = False,
    order: Annotated[
        str | None, plot_option(metavar="A,B", help="Samples or labels, from the top of the stack.")
    ] = None,
    per_width: _PerWidth = None,
    signal_scale: Annotated[
        float | None, plot_option(metavar="FACTOR", help="Overlay the pre-fit signal times this.")
    ] = None,
    significance: Annotated[
        bool,
        plot_option("--significance/--no-significance", help="Whether the summary has this panel."),
    ] = True,
    x_range: _Range = None,
    y_range: _Range = None,
    ratio_range: _Range = None,
) -> None:
    """Compute pre-fit and post-fit yields with their uncertainties."""
    result = hl.yields(
        fitting.model(),
        background_only=background_only,
        sums=named_lists(sums, "--sum"),
        by_source=by_source or show == "sources",
        groups=named_lists(group, "--group"),
        n_bins=n_bins,
        **fitting.options,
    )
    drawn = {"summary": summary, "prefit": prefit, "log": log, "residuals": residuals, "show": show}
    ranges = {"x_range": x_range, "y_range": y_range, "ratio_range": ratio_range}
    output.show_and_plot(
        result,
        channel=plot_channel,
        order=comma_separated(order),
        per_width=False if per_width == 0 else per_width,
        signal_scale=signal_scale,
        significance=significance,
        **drawn,
        **ranges,
    )


def templates(
    source: Source,
    output: OutputWithPlot,
    parameter: Annotated[str, Option(metavar="NAME", help="The systematic to show.")],
    plot_channel: _PlotChannels = None,
    plot_sample: Annotated[
        list[str] | None,
        plot_option(metavar="NAME", help="Draw this sample or pattern. Repeatable."),
    ] = None,
    plot_top: _PlotTop = None,
    per_width: _PerWidth = None,
) -> None:
    """Show one systematic's ±1σ variations of each sample."""
    result = hl.templates(source.load().model(source.measurement), parameter)
    width = False if per_width == 0 else per_width
    output.show_and_plot(
        result, channel=plot_channel, sample=plot_sample, top=plot_top, per_width=width
    )


def summary(
    fitting: ModelFitting,
    output: OutputWithPlot,
    poi: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A parameter to measure, if not the POIs. Repeatable."),
    ] = None,
    breakdowns: Annotated[
        bool, Option("--breakdowns", help="Add the breakdown of each uncertainty.")
    ] = False,
    top_impacts: Annotated[
        int | None, Option(min=1, metavar="N", help="Add the N largest impacts on each.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Measure several POIs together: intervals, correlations, breakdowns and impacts."""
    result = hl.summary(
        fitting.model(),
        poi or None,
        breakdowns=breakdowns,
        top_impacts=top_impacts,
        workers=workers,
        **fitting.options,
    )
    output.show_and_plot(result)


def compatibility(
    fitting: ModelFitting,
    output: Output,
    poi: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=VALUE]",
            help="A parameter to test, if not every POI at its pre-fit value. Repeatable.",
        ),
    ] = None,
    common: Annotated[
        bool, Option("--common", help="Test whether they are equal to each other.")
    ] = False,
) -> None:
    """Test several POIs jointly against their expected values, or against each other."""
    values = dict(name_and_value(text, "--poi") for text in poi or ()) or None
    output.show(hl.compatibility(fitting.model(), values, common=common, **fitting.options))
