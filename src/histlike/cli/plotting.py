"""The option that saves a command's result as a figure."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.cli.command import Access

if TYPE_CHECKING:
    from histlike._util.result import Result

_PANEL = "Plot"


def _option(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel=_PANEL, show_default=False, **settings)


PlotTop = Annotated[int | None, _option(min=1, metavar="N", help="Draw only the first N.")]
PlotChannels = Annotated[
    list[str] | None, _option(metavar="NAME", help="Draw this channel or pattern. Repeatable.")
]
PlotSamples = Annotated[
    list[str] | None, _option(metavar="NAME", help="Draw this sample or pattern. Repeatable.")
]
Log = Annotated[bool | None, _option("--log/--linear", help="The scale of the y axis.")]
Prefit = Annotated[bool, _option("--prefit", help="Draw the yields before the fit.")]
Summary = Annotated[
    bool | None, _option("--summary/--panels", help="Give each channel one bin, or a panel.")
]


@dataclass(frozen=True)
class Plotting:
    """Where a figure goes. A file that cannot take one is refused before any work is done."""

    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save a plot, as .pdf, .png or .svg.", rich_help_panel=_PANEL),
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
        """Draw the result if that was asked for, with those options of `hl.plot` that are set."""
        if self.plot is not None:
            hl.plot(result, self.plot, **{k: v for k, v in options.items() if v is not None})
