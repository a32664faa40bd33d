"""Commands that fit a model or test its POI."""

from typing import Annotated, Literal

from typer import Option

import histlike as hl
from histlike.cli.options import ConfidenceLevel, Fitting, Poi, Source
from histlike.cli.output import Output
from histlike.cli.plotting import Log, Plotting
from histlike.cli.toys import Precision, Toys

_TestStatistic = Annotated[
    Literal["qtilde", "q", "lep", "tevatron"],
    Option(help="The test statistic. The last two need toys."),
]


def fit(
    source: Source,
    fitting: Fitting,
    output: Output,
    covariance: Annotated[
        bool, Option("--covariance", help="Add the covariance matrix to the JSON.")
    ] = False,
    value: Annotated[bool, Option("--value", hidden=True)] = False,  # pyhf's; always on here
) -> None:
    """Find the best-fit parameters and their uncertainties."""
    result = hl.fit(fitting.model(source), **fitting.options)
    matrix = {"labels": result.labels, "covariance": result.covariance} if covariance else {}
    output.show(result, **matrix)


def cls(
    source: Source,
    fitting: Fitting,
    toys: Toys,
    output: Output,
    plotting: Plotting,
    test_poi: Annotated[float, Option(help="The signal strength to test.")] = 1.0,
    test_stat: _TestStatistic = "qtilde",
    poi: Poi = None,
) -> None:
    """Compute CLs at one signal strength, observed and expected."""
    toys.needed_for(plotting)
    model = fitting.model(source)
    result = hl.cls(model, test_poi, test_stat=test_stat, poi=poi, **toys.options(fitting))
    output.show(result)
    plotting.save(result)


def limit(
    source: Source,
    fitting: Fitting,
    toys: Toys,
    output: Output,
    plotting: Plotting,
    cl: ConfidenceLevel = 0.95,
    test_stat: _TestStatistic = "qtilde",
    poi: Poi = None,
    precision: Precision = None,
    log: Log = None,
) -> None:
    """Compute the CLs upper limit on the POI, observed and expected."""
    model, options = fitting.model(source), toys.options(fitting)
    result = hl.limit(model, cl=cl, test_stat=test_stat, poi=poi, precision=precision, **options)
    output.show(result)
    if plotting.plot and not toys.wanted:
        curves = hl.cls_scan(model, cl=cl, test_stat=test_stat, poi=poi, **fitting.options)
        plotting.save(curves, log=log)
    else:
        plotting.save(result, presentation=model.presentation, log=log)


def significance(
    source: Source,
    fitting: Fitting,
    toys: Toys,
    output: Output,
    plotting: Plotting,
    poi: Poi = None,
) -> None:
    """Compute the significance of an excess, observed and expected."""
    toys.needed_for(plotting)
    result = hl.significance(fitting.model(source), poi=poi, **toys.options(fitting))
    output.show(result)
    plotting.save(result)
