"""Commands that convert between JSON, HS3, XML and datacards."""

from pathlib import Path, PurePath
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike._util.progress import hide_from_now_on
from histlike.cli.command import Access
from histlike.cli.datacards import CardOptions
from histlike.cli.options import Input, MeasurementName, Patches
from histlike.cli.output import Output, OutputFile, as_json, say, write

_Force = Annotated[bool, Option("--force", help="Write it even if the likelihood would change.")]
_Basedir = Annotated[
    Path | None, Option(metavar="DIR", help="The base of the XML's paths, if not detected.")
]
_Mounts = Annotated[
    list[str] | None,
    Option("--mount", "-v", metavar="LOCAL:IN_XML", help="A folder that has moved. Repeatable."),
]


def convert(
    sources: Annotated[
        list[str],
        Argument(metavar="IN", help="A workspace, HS3 or top-level XML file, or datacards."),
        Access.READ,
    ],
    target: Annotated[
        Path,
        Argument(metavar="OUT", help="NAME.json, NAME.hs3.json, NAME.xml or a card NAME.txt."),
        Access.WRITE,
    ],
    output: Output,
    cards: CardOptions,
    to: Annotated[
        Literal["json", "pyhf", "hs3", "xml", "datacard"] | None,
        Option(help="The format, if not OUT's suffix. pyhf is JSON without extensions."),
    ] = None,
    force: _Force = False,
    measurement: MeasurementName = None,
    patch: Patches = None,
    basedir: _Basedir = None,
    mount: _Mounts = None,
) -> None:
    """Convert between JSON, HS3, XML and datacards, and check what that does to the model."""
    result = hl.convert_file(
        cards.source_of(sources),
        target,
        to=to,
        force=force,
        measurement=measurement,
        patches=patch or (),
        basedir=basedir,
        mounts=_parse_mounts(mount),
    )
    output.show(result)


def xml2json(
    entrypoint: Annotated[str, Argument(metavar="XML", help="The top-level file."), Access.READ],
    basedir: _Basedir = None,
    mount: _Mounts = None,
    output_file: OutputFile = None,
    track_progress: Annotated[
        bool, Option("--track-progress/--hide-progress", help="Whether to show a progress bar.")
    ] = True,
    validation_as_error: Annotated[
        bool,
        Option(
            "--validation-as-error/--validation-as-warning",
            help="Whether an invalid workspace stops the command.",
        ),
    ] = True,
) -> None:
    """Convert HistFactory XML and its ROOT files to a workspace, interpreted as ROOT does."""
    from histlike._util.files import refuse_overwriting, write_together
    from histlike.formats.xml.reader import raw_from_xml
    from histlike.workspace.files import output_files, with_side_files
    from histlike.workspace.presentation import Presentation
    from histlike.workspace.validate.schema import NOT_FOR_PYHF, PLAIN

    if not track_progress:
        hide_from_now_on()
    raw = raw_from_xml(entrypoint, basedir, _parse_mounts(mount))
    edges = Presentation.from_checked_json(raw.side.document if raw.side else {})
    raw = with_side_files(raw, entrypoint, None)
    try:
        warnings = list(hl.Workspace(raw).warnings)
    except hl.WorkspaceError as error:
        if validation_as_error:
            raise
        warnings = [*raw.warnings, str(error)]
    warnings += [NOT_FOR_PYHF] * (raw.document["version"] != PLAIN)
    if output_file is None or str(output_file) == "-":
        write(as_json(raw.document), None)
        if edges.channels:
            warnings.append("The bin edges are lost. With --output-file they go in a side file.")
    else:
        files = output_files(raw.document, edges, output_file, warnings)
        refuse_overwriting(raw.files, files)
        write_together(files)
    for warning in warnings:
        say(f"Warning: {warning}")


def json2xml(
    source: Input,
    output_dir: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path(),
    specroot: Annotated[
        str, Option(metavar="DIR", help="The subfolder for the channels' XML.")
    ] = "config",
    dataroot: Annotated[str, Option(metavar="DIR", help="The subfolder for data.root.")] = "data",
    resultprefix: Annotated[
        str, Option(metavar="NAME", help="The name of the top-level file.")
    ] = "FitConfig",
    patch: Patches = None,
    force: _Force = False,
) -> None:
    """Write a workspace as HistFactory XML and a ROOT file, for hist2workspace."""
    from histlike.formats.conversion import as_xml, commit
    from histlike.formats.xml.writer import Layout

    base, read = PurePath(output_dir), hl.load(source.workspace, patches=patch or ())
    layout = Layout(base / f"{resultprefix}.xml", base / specroot, base / dataroot / "data.root")
    draft = as_xml(read, None, layout, Path())
    for warning in commit(draft, read, "xml", force).warnings:
        say(f"Warning: {warning}")


def _parse_mounts(mounts: list[str] | None) -> list[tuple[str, str]]:
    parts = [mount.rpartition(":") for mount in mounts or ()]
    if not all(here and there for here, _, there in parts):
        raise BadParameter("Give two paths with a colon between them.", param_hint="--mount")
    return [(here, there) for here, _, there in parts]
