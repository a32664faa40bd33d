"""Commands that publish, verify and simplify a likelihood."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.cli.command import Access, Citing
from histlike.cli.datacards import CardOptions
from histlike.cli.options import (
    ConfidenceLevel,
    MeasurementName,
    SideFilePath,
    Source,
    Workers,
    comma_separated,
)
from histlike.cli.output import (
    Output,
    OutputFile,
    TableFormat,
    as_json,
    output_option,
    say,
    write,
    write_workspace,
)

_MAX_PROBLEMS = 20


def publish(
    workspaces: Annotated[
        list[str],
        Argument(
            metavar="WORKSPACE",
            help="One full workspace, one for each signal point, a folder of those or of datacards "
            "by mass, or a release that this command wrote.",
        ),
        Access.READ,
    ],
    directory: Annotated[
        Path, Option("--output-dir", "-o", metavar="DIR", help="A new folder for the release.")
    ],
    cards: CardOptions,
    citing: Citing,
    title: Annotated[
        str | None, Option(metavar="TEXT", help="The title, if not the side file's.")
    ] = None,
    inspire: Annotated[
        str | None, Option(metavar="NUMBER", help="The paper's INSPIRE number, once it has one.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="A,B", help="Names for the numbers in the files' names.")
    ] = None,
    signal: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="A signal sample that the POI does not scale. Repeatable."),
    ] = None,
    blind: Annotated[
        bool, Option("--blind", help="Publish the expected background in place of blinded data.")
    ] = False,
    tolerance: Annotated[
        float, Option(metavar="FRACTION", help="The relative tolerance of each result.")
    ] = 1e-3,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier release.")] = False,
    cl: ConfidenceLevel = 0.95,
    measurement: MeasurementName = None,
    side_file: SideFilePath = None,
    workers: Workers = None,
    json: Annotated[bool, output_option("--json", help="Print JSON at a terminal too.")] = False,
    table: Annotated[
        TableFormat | None, output_option(help="Print a table instead of JSON.")
    ] = None,
) -> None:
    """Write a likelihood's release, with a record of its results and a HEPData submission."""
    output = Output(json=json, table=table, **vars(citing))  # which checks them before any fit
    result = hl.publish(
        cards.sources_of(*workspaces),
        directory,
        title=title,
        inspire=inspire,
        labels=comma_separated(labels),
        signal=signal or (),
        measurement=measurement,
        side_file=side_file,
        blind=blind,
        cl=cl,
        tolerance=tolerance,
        overwrite=overwrite,
        workers=workers,
    )
    output.show(result)


def verify(
    release: Annotated[
        Path, Argument(metavar="DIR|ARCHIVE", help="What `publish` wrote."), Access.READ
    ],
    output: Output,
    workers: Workers = None,
) -> None:
    """Check a release's files, and recompute its results. Exit with 1 if any differs."""
    from histlike.present.table import printable

    if output.output_file and output.output_file.resolve().is_relative_to(release.resolve()):
        raise HistlikeError(f"{output.output_file} would change the release. Write elsewhere.")
    result = hl.verify(release, workers=workers)
    output.show(result)
    if problems := result.problems:
        lines = [printable(line) for each in problems[:_MAX_PROBLEMS] for line in each.split("\n")]
        if more := len(problems[_MAX_PROBLEMS:]):
            lines.append(f"and {more} more, which the output lists.")
        raise HistlikeError("\n  ".join([f"{release} is not as it was published:", *lines]))


def simplify(
    source: Source,
    citing: Citing,
    control: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Fit only this channel, then leave it out: a name, pattern or role. Repeatable.",
        ),
    ] = None,
    as_fitted: Annotated[
        bool,
        Option("--as-fitted", help="Keep the post-fit uncertainty, though the data count twice."),
    ] = False,
    covariance: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the bins' covariance and the effect on the limit here."),
        Access.WRITE,
    ] = None,
    output_file: OutputFile = None,
) -> None:
    """Merge the backgrounds into one sample per channel, and report the effect on the limit."""
    if covariance and covariance.resolve() == (output_file or Path("-")).resolve():
        raise BadParameter(
            "The workspace goes there. Name another file.", param_hint="--covariance"
        )
    result = hl.simplify(
        source.load(), control=control, as_fitted=as_fitted, measurement=source.measurement
    )
    write_workspace(result.workspace, output_file)
    if covariance:
        write(as_json(result.to_json()), covariance)
    say(repr(result))
    citing.show_citations(result)
