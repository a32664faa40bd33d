"""The command that writes the HTML report."""

from pathlib import Path
from typing import Annotated

from typer import Option

import histlike as hl
from histlike.cli.command import Access
from histlike.cli.options import ModelFitting, Poi, Workers
from histlike.cli.output import say


def report(
    fitting: ModelFitting,
    output_file: Annotated[
        Path, Option("--output-file", "-o", metavar="FILE", help="The .html file."), Access.WRITE
    ],
    title: Annotated[
        str | None, Option(metavar="TEXT", help="The heading, if not the side file's title.")
    ] = None,
    poi: Poi = None,
    workers: Workers = None,
) -> None:
    """Write one self-contained page with every measurement, plot and table."""
    result = hl.report(
        fitting.load(),
        output_file,
        measurement=fitting.measurement,
        normsys=fitting.normsys,
        histosys=fitting.histosys,
        title=title,
        poi=poi,
        workers=workers,
        **fitting.options,
    )
    say(f"{result!r}\nWrote {output_file}.")
