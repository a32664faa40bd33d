"""The output options, and the writing of results, plots, workspaces and messages."""

import json
import re
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike._util.json_text import indented
from histlike.cli.command import Access, Citing

if TYPE_CHECKING:
    from histlike._util.result import Result

output_option = partial(Option, rich_help_panel="Output")
TableFormat = Literal["text", "markdown", "csv", "latex", "html"]
_BY_SUFFIX: dict[str, TableFormat] = {
    ".md": "markdown",
    ".csv": "csv",
    ".tex": "latex",
    ".html": "html",
}

OutputFile = Annotated[
    Path | None,
    output_option(
        "--output-file", "-o", metavar="FILE", help="Write here instead of to standard output."
    ),
    Access.WRITE,
]
plot_option = partial(Option, rich_help_panel="Plot", show_default=False)
Log = Annotated[bool | None, plot_option("--log/--linear", help="The scale of the y axis.")]


@dataclass(frozen=True)
class Output(Citing):
    """The options for printing a result. The default is a table at a terminal, and else JSON."""

    output_file: OutputFile = None
    json: Annotated[bool, output_option("--json", help="Print JSON at a terminal too.")] = False
    table: Annotated[
        TableFormat | None,
        output_option(
            help="A table instead of JSON. -o NAME.md, .csv, .tex or .html implies it, and "
            "NAME.tar.gz gets tables for HEPData."
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.json and self.table:
            raise BadParameter("Give either it or --json.", param_hint="--table")
        _check_folder(self.output_file, "--output-file")
        if self._is_for_hepdata and (self.json or self.table):
            raise BadParameter("A .tar.gz is for HEPData. Name another file.", param_hint="-o")

    @property
    def _is_for_hepdata(self) -> bool:
        return str(self.output_file).endswith(".tar.gz")

    @property
    def _format(self) -> TableFormat | None:
        if self.json or self.table:
            return self.table
        if self.output_file is not None:
            return _BY_SUFFIX.get(self.output_file.suffix.lower())
        return "text" if sys.stdout.isatty() else None

    def show(self, result: "Result", **more_json: Any) -> None:
        """Print or write a result, and print its warnings. `more_json` is added to its JSON."""
        from histlike._util.result import strict_json
        from histlike.present.tabulate import table, warning_line

        if self._is_for_hepdata and self.output_file:
            hl.to_hepdata(result, self.output_file)
        elif (form := self._format) is None:
            write(as_json(result.to_json() | strict_json(more_json)), self.output_file)
        else:
            write(table(result, form), self.output_file)
        for warning in result.warnings:
            say(warning_line(warning))
        self.show_citations(result)


@dataclass(frozen=True)
class Styling:
    """The options that every plot takes."""

    style: Annotated[
        str | None,
        plot_option(
            metavar="KEY=VALUE,...",
            help="The label, as in experiment=CMS,energy=13. Also status and luminosity.",
        ),
    ] = None
    paper: Annotated[
        bool | None,
        plot_option("--paper/--no-paper", help="Leave out title, footnote and diagnostic marks."),
    ] = None

    def __post_init__(self) -> None:
        if self.style is not None:
            from histlike.workspace.presentation import Style
            from histlike.workspace.side_file import restyled

            restyled(Style(), self.plot_keywords["style"])  # to refuse it before any fit starts

    @property
    def plot_keywords(self) -> dict[str, Any]:
        """The keyword arguments for `hl.plot`."""
        style: dict[str, Any] = {}
        for part in re.split(r",\s*(?=\w+=)", self.style) if self.style else ():
            key, equals, value = map(str.strip, part.partition("="))
            if not equals:
                message = f"{part!r} is not KEY=VALUE, such as experiment=ATLAS."
                raise BadParameter(message, param_hint="--style")
            is_number = key in ("energy", "luminosity") and re.fullmatch(r"-?\d*\.?\d+", value)
            style[key] = float(value) if is_number else value or None
        return {"style": style, "paper": self.paper}


@dataclass(frozen=True)
class OutputWithPlot(Styling, Output):
    """The options for printing a result and saving its plot."""

    plot: Annotated[
        Path | None,
        plot_option(metavar="FILE", help="Save a plot, as .pdf, .png or .svg."),
        Access.WRITE,
    ] = None

    def __post_init__(self) -> None:
        Output.__post_init__(self)
        Styling.__post_init__(self)
        check_image_file(self.plot, "--plot")

    def show_and_plot(self, result: "Result", **options: Any) -> None:
        self.show(result)
        self.save_plot(result, **options)

    def save_plot(self, result: "Result", **options: Any) -> None:
        """Save the plot if --plot was given. `options` go to `hl.plot`, unless they are None."""
        if self.plot is not None:
            options |= self.plot_keywords
            hl.plot(result, self.plot, **{k: v for k, v in options.items() if v is not None})


def check_image_file(file: Path | None, option: str) -> None:
    """Refuse a file name that a plot cannot be saved to, before any fit starts."""
    if file is not None:
        from histlike.present.plotting import image_format

        try:
            image_format(file)
        except HistlikeError as error:
            raise BadParameter(str(error), param_hint=option) from None
        _check_folder(file, option)


def _check_folder(file: Path | None, option: str) -> None:
    if file and not file.parent.is_dir():
        raise BadParameter(f"There is no folder {file.parent}.", param_hint=option)


def as_json(document: Any) -> str:
    """Return JSON with the indentation and the order of keys that pyhf writes."""
    return indented(document) + "\n"


def write(text: str, file: Path | None) -> None:
    if file is None or str(file) == "-":
        print(text, end="")
    else:
        from histlike._util.files import encoded_for, write_atomically

        write_atomically(file, encoded_for(file, text))


def write_workspace(workspace: "hl.Workspace", file: Path | None) -> None:
    """Write a workspace to standard output, or to a file and its side file. Print its notes."""
    from histlike._util.files import encoded_for, is_stream, write_together
    from histlike.workspace.files import SCALED_NOTE, new_side_file, readable
    from histlike.workspace.presentation import Presentation
    from histlike.workspace.side_file import side_file_name

    document, notes = workspace.to_json(), list(workspace.notes)
    is_piped = file is None or str(file) == "-" or is_stream(file)
    if is_piped and workspace.presentation.scaled_data:
        document["observations"].append(SCALED_NOTE)
    # With a line for each event, a file would be too large to read back.
    has_events = any(channel.events for channel in workspace.channels)
    text = readable(document) + "\n" if has_events else as_json(document)
    if file is None or is_piped:
        write(text, file)
        if replace(workspace.presentation, scaled_data=False) != Presentation():
            notes.append(
                "The labels, binning and groups of the side file are not in this output. "
                "Give --output-file NAME.json to keep them."
            )
    else:
        files = {file: encoded_for(file, text)}
        if side := new_side_file(document, workspace.presentation, file):
            # The order of its channels and samples is the order of display.
            files[side_file_name(file)] = (json.dumps(side, indent=4) + "\n").encode()
            notes.append(f"Wrote the side file {side_file_name(file)}.")
        write_together(files)
    for note in notes:
        say(f"Note: {note}")


def say(message: str) -> None:
    """Print a message to standard error."""
    print(message, file=sys.stderr, flush=True)
