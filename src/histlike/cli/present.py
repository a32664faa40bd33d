"""The command that writes the HTML report."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import histlike as hl
from histlike.cli.command import Access, Citing
from histlike.cli.options import ModelFitting, Poi, Workers
from histlike.cli.output import Output, say
from histlike.cli.variations import labelled_fits


def report(
    fitting: ModelFitting,
    output_file: Annotated[
        Path, Option("--output-file", "-o", metavar="FILE", help="The .html file."), Access.WRITE
    ],
    citing: Citing,
    title: Annotated[
        str | None, Option(metavar="TEXT", help="The heading, if not the side file's title.")
    ] = None,
    poi: Poi = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="'LABEL: OPTIONS'",
            help="Another fit to show beside this one, with its own options or workspace. "
            "Repeatable.",
        ),
    ] = None,
    label: Annotated[
        str, Option(metavar="TEXT", help="What this fit is called beside those.")
    ] = "nominal",
    workers: Workers = None,
) -> None:
    """Write one self-contained page with every measurement, plot and table."""
    workspace, others = fitting.load(), {}
    fits = labelled_fits(fitting, compare or [], "--compare", Output(output_file=output_file))
    for name, own in fits.items():
        # Standard input can be read only once.
        is_same = (own.workspace, own.load_options) == (fitting.workspace, fitting.load_options)
        others[name] = {"source": workspace if is_same else own.load(), **_settings(own)}
    result = hl.report(
        workspace,
        output_file,
        title=title,
        poi=poi,
        compare=others,
        label=label,
        workers=workers,
        **_settings(fitting),
    )
    say(f"{result!r}\nWrote {output_file}.")
    citing.show_citations(result)


def _settings(fitting: ModelFitting) -> dict[str, Any]:
    codes = {"normsys": fitting.normsys, "histosys": fitting.histosys}
    return {"measurement": fitting.measurement, **codes, **fitting.options}
