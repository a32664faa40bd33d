"""Commands for EFT fits and unfolding."""

from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

import histlike as hl
from histlike.cli.command import Access
from histlike.cli.options import ModelFitting, Source, numbers
from histlike.cli.output import Log, OutputFile, OutputWithPlot, plot_option, write_workspace

_Coefficients = Annotated[
    list[str] | None, Option(metavar="NAME", help="A coefficient, if not every POI. Repeatable.")
]


def eft(
    fitting: ModelFitting,
    output: OutputWithPlot,
    poi: _Coefficients = None,
    order: Annotated[
        Literal["linear", "quadratic", "both"],
        Option(help="linear drops the higher orders of the yields; quadratic keeps the model."),
    ] = "quadratic",
    others: Annotated[
        Literal["fixed", "profiled", "both"],
        Option(help="Fit one coefficient at a time with the others fixed, or profile those."),
    ] = "both",
    eigenbasis: Annotated[
        bool, Option("--eigenbasis", help="Measure the directions that `histlike fisher` finds.")
    ] = False,
) -> None:
    """Find the 68% and 95% intervals of Wilson coefficients."""
    result = hl.eft(
        fitting.load(),
        poi or None,
        order=order,
        others=others,
        eigenbasis=eigenbasis,
        normsys=fitting.normsys,
        histosys=fitting.histosys,
        **fitting.options,
    )
    output.show_and_plot(result)


def fisher(fitting: ModelFitting, output: OutputWithPlot, poi: _Coefficients = None) -> None:
    """Find the combinations of coefficients that are measured, and the flat ones."""
    output.show_and_plot(hl.fisher(fitting.model(), poi or None, **fitting.options))


def linearize(source: Source, poi: _Coefficients = None, output_file: OutputFile = None) -> None:
    """Write a workspace whose yields are linear in its coefficients."""
    write_workspace(hl.linearize(source.load(), poi or None), output_file)


def unfold(
    fitting: ModelFitting,
    output: OutputWithPlot,
    poi: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The parameter of a bin, if not every POI. Repeatable."),
    ] = None,
    truth: Annotated[
        str | None,
        Option(metavar="X,Y,...", help="The cross-sections that the POIs multiply, if any."),
    ] = None,
    edges: Annotated[
        str | None, Option(metavar="X,Y,...", help="The edges of the bins, if not the side file's.")
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(metavar="FILE", help='JSON with predictions by name, such as {"NLO": [4.1, 2.3]}.'),
        Access.READ,
    ] = None,
    top_impacts: Annotated[
        int, Option(min=1, metavar="N", help="List the N largest impacts on each bin.")
    ] = 5,
    hepdata: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the spectra and covariances as NAME.tar.gz."),
        Access.WRITE,
    ] = None,
    normalised: Annotated[
        bool | None, plot_option("--normalised/--absolute", help="Draw only this spectrum.")
    ] = None,
    log: Log = None,
) -> None:
    """Measure a spectrum whose bins are POIs, and compare it with predictions."""
    from histlike._util.files import read_json

    if hepdata and not (hepdata.name.endswith(".tar.gz") and hepdata.parent.is_dir()):
        raise BadParameter("Name a .tar.gz file in a folder that exists.", param_hint="--hepdata")
    result = hl.unfold(
        fitting.model(),
        poi or None,
        truth=numbers(truth, "--truth"),
        edges=numbers(edges, "--edges"),
        predictions=read_json(predictions) if predictions else None,
        top_impacts=top_impacts,
        **fitting.options,
    )
    output.show_and_plot(result, normalised=normalised, log=log)
    if hepdata:
        hl.to_hepdata(result, hepdata)
