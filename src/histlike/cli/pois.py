"""Commands for several parameters of interest together."""

from typing import Annotated

from typer import Option

import histlike as hl
from histlike.cli.options import Fitting, Source, Workers, name_and_value
from histlike.cli.output import Output
from histlike.cli.plotting import Plotting


def summary(
    source: Source,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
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
        fitting.model(source),
        poi or None,
        breakdowns=breakdowns,
        top_impacts=top_impacts,
        workers=workers,
        **fitting.options,
    )
    output.show(result)
    plotting.save(result)


def compatibility(
    source: Source,
    fitting: Fitting,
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
    output.show(hl.compatibility(fitting.model(source), values, common=common, **fitting.options))
