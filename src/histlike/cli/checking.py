"""The command that reviews a model."""

from typing import Annotated

from typer import Exit, Option

import histlike as hl
from histlike.cli.options import Fitting, Poi, Source
from histlike.cli.output import Output


def check(
    source: Source,
    fitting: Fitting,
    output: Output,
    poi: Poi = None,
    everything: Annotated[
        bool, Option("--all", help="List every finding in the tables, as the JSON always does.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit with status 1 if there is an error or a warning.")
    ] = False,
) -> None:
    """Review a model for doubtful variations, bins and parameters, the weightiest first."""
    result = hl.check(fitting.model(source), poi=poi, **fitting.options)
    output.show(result.in_full() if everything else result)
    if strict and not result.ok:
        raise Exit(1)
