"""Commands that fit a model or test its POI."""

from typing import Annotated, Literal

from typer import Option

import histlike as hl
from histlike.cli.options import ConfidenceLevel, Fitting, Poi, Source, TestStatistic
from histlike.cli.output import Output
from histlike.cli.plotting import Log, Plotting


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
    output: Output,
    test_poi: Annotated[float, Option(help="The signal strength to test.")] = 1.0,
    test_stat: TestStatistic = "qtilde",
    calctype: Annotated[Literal["asymptotics"], Option()] = "asymptotics",
    poi: Poi = None,
) -> None:
    """Compute CLs at one signal strength, observed and expected."""
    model = fitting.model(source)
    output.show(hl.cls(model, test_poi, test_stat=test_stat, poi=poi, **fitting.options))


def limit(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    cl: ConfidenceLevel = 0.95,
    test_stat: TestStatistic = "qtilde",
    poi: Poi = None,
    log: Log = None,
) -> None:
    """Compute the CLs upper limit on the POI, observed and expected."""
    model = fitting.model(source)
    if plotting.plot is None:
        output.show(hl.limit(model, cl=cl, test_stat=test_stat, poi=poi, **fitting.options))
        return
    curves = hl.cls_scan(model, cl=cl, test_stat=test_stat, poi=poi, **fitting.options)
    output.show(curves.limit)
    plotting.save(curves, log=log)


def significance(source: Source, fitting: Fitting, output: Output, poi: Poi = None) -> None:
    """Compute the significance of an excess, observed and expected."""
    output.show(hl.significance(fitting.model(source), poi=poi, **fitting.options))
