"""Where results and messages go."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from histlike.cli.command import Access

if TYPE_CHECKING:
    from histlike._util.result import Result
    from histlike.workspace.document import Workspace

_PANEL = "Output"
TableFormat = Literal["text", "markdown", "csv", "latex", "html"]
_BY_SUFFIX: dict[str, TableFormat] = {
    ".md": "markdown",
    ".csv": "csv",
    ".tex": "latex",
    ".html": "html",
}

OutputFile = Annotated[
    Path | None,
    Option(
        "--output-file",
        "-o",
        metavar="FILE",
        help="Write here instead of to standard output.",
        rich_help_panel=_PANEL,
    ),
    Access.WRITE,
]


@dataclass(frozen=True)
class Output:
    """A table at a terminal, and JSON anywhere else, unless told otherwise."""

    output_file: OutputFile = None
    json: Annotated[
        bool, Option("--json", help="Print JSON at a terminal too.", rich_help_panel=_PANEL)
    ] = False
    table: Annotated[
        TableFormat | None,
        Option(
            help="A table instead of JSON, as -o gives for .md, .csv, .tex and .html.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.json and self.table:
            raise BadParameter("Give either it or --json.", param_hint="--table")
        if (file := self.output_file) and not file.parent.is_dir():  # before the work, not after
            raise BadParameter(f"There is no folder {file.parent}.", param_hint="--output-file")

    @property
    def _format(self) -> TableFormat | None:
        if self.json or self.table:
            return self.table
        if self.output_file is not None:
            return _BY_SUFFIX.get(self.output_file.suffix.lower())
        return "text" if sys.stdout.isatty() else None

    def show(self, result: "Result", **more_json: Any) -> None:
        from histlike._util.result import strict_json
        from histlike.present.tabulate import table, warning_line

        if (form := self._format) is None:
            write(as_json(result.to_json() | strict_json(more_json)), self.output_file)
        else:
            write(table(result, form), self.output_file)
        for warning in result.warnings:
            say(warning_line(warning))


def as_json(document: Any) -> str:
    """Lay a document out as pyhf does."""
    return json.dumps(document, indent=4, sort_keys=True, allow_nan=False) + "\n"


def write(text: str, file: Path | None) -> None:
    if file is None or str(file) == "-":
        print(text, end="", flush=True)
    else:
        from histlike._util.files import encoded_for, write_atomically

        write_atomically(file, encoded_for(file, text))


def write_workspace(workspace: "Workspace", file: Path | None) -> None:
    """Write exactly a workspace, so that it can be piped on, and beside a file its side file.

    The notes go to standard error.
    """
    from histlike._util.files import encoded_for, is_stream, write_together
    from histlike.workspace.presentation import Presentation
    from histlike.workspace.saving import new_side_file
    from histlike.workspace.side_file import side_file_name

    document, styles, notes = workspace.to_json(), workspace.presentation, list(workspace.notes)
    if file is None or str(file) == "-" or is_stream(file):
        write(as_json(document), file)
        if styles != Presentation():
            notes.append(
                "The labels, binning and groups of the side file are not in this output. "
                "Give --output-file NAME.json to keep them."
            )
    else:
        files = {file: encoded_for(file, as_json(document))}
        if side := new_side_file(document, styles, file):
            # The order of its channels and samples is the order of display.
            files[side_file_name(file)] = (json.dumps(side, indent=4) + "\n").encode()
            notes.append(f"Wrote the side file {side_file_name(file)}.")
        write_together(files)
    for note in notes:
        say(f"Note: {note}")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
