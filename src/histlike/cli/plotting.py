"""The option that saves a command's result as a figure."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import histlike as hl
from histlike.cli.command import Access
from histlike.errors import HistlikeError

if TYPE_CHECKING:
    from histlike.result import Result


@dataclass(frozen=True)
class Plotting:
    """Where a figure goes. A file that cannot take one is refused before any work is done."""

    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Save a plot, as .pdf, .png or .svg.", rich_help_panel="Output"
        ),
        Access.WRITE,
    ] = None

    def __post_init__(self) -> None:
        if self.plot is None:
            return
        from histlike.present.formats import image_format

        try:
            image_format(self.plot)
        except HistlikeError as error:
            raise BadParameter(str(error), param_hint="--plot") from None
        if not self.plot.parent.is_dir():
            raise BadParameter(f"There is no folder {self.plot.parent}.", param_hint="--plot")

    def save(self, result: "Result", **options: Any) -> None:
        """Draw the result, if a plot was asked for. The options are those of `histlike.plot`."""
        if self.plot is not None:
            hl.plot(result, self.plot, **options)
