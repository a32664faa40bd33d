"""The options that turn a grid into plots and contours."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.cli.command import Access
from histlike.cli.output import as_json, say, write
from histlike.cli.plotting import Plotting

_PANEL = "Plots and contours"


def _option(metavar: str, text: str, *flags: str) -> object:
    return Option(*flags, metavar=metavar, help=text, rich_help_panel=_PANEL)


@dataclass(frozen=True)
class Figures:
    """What to make of a grid besides its table."""

    plot: Annotated[
        Path | None,
        _option("FILE", "Plot the contours or, for points on a line, the limits against mass."),
        Access.WRITE,
    ] = None
    limit_map: Annotated[
        Path | None, _option("FILE", "Plot the upper limits over the plane."), Access.WRITE
    ] = None
    contours: Annotated[
        Path | None, _option("FILE", "Save what --plot draws, as .json or .csv."), Access.WRITE
    ] = None
    x: Annotated[
        str | None, _option("LABEL", "The first axis, if not the first label.", "--x", "-x")
    ] = None
    y: Annotated[
        str | None, _option("LABEL", "The second axis: a label, or as in m1-m2.", "--y", "-y")
    ] = None
    x_label: Annotated[
        str | None, _option("TEXT", "The title of the x axis; may hold $maths$.")
    ] = None
    y_label: Annotated[str | None, _option("TEXT", "The title of the y axis.")] = None
    cross_sections: Annotated[
        str | None,
        _option("FILE", "A table of mass and cross-section, to scale limits on a line by."),
        Access.READ,
    ] = None
    unit: Annotated[
        str | None,
        _option("TEXT", "The unit of cross-sections to show, if not the table's or pb.", "--unit"),
    ] = None

    @property
    def files(self) -> Iterator[Path]:
        return filter(None, (self.plot, self.limit_map, self.contours))

    def need_limits(self, release: "hl.Release") -> bool:
        """Tell whether the figures need limits. Refuse, before any fit, what cannot be drawn."""
        from histlike.searches.cross_sections import cross_sections_at
        from histlike.searches.plane import place

        if not any(self.files):
            if self.cross_sections:
                raise BadParameter("--cross-sections is for --plot or --contours. Add one.")
            return False
        for flag, image in (("--plot", self.plot), ("--limit-map", self.limit_map)):
            try:
                Plotting(image)  # which checks the name
            except BadParameter as error:
                raise BadParameter(error.message, param_hint=flag) from None
        if self.contours and self.contours.suffix.lower() not in (".json", ".csv"):
            raise BadParameter("Name a .json or a .csv file.", param_hint="--contours")
        axes, coordinates, _ = place(release.points, release.labels, self.x, self.y)
        if self.limit_map and len(axes) == 1:
            raise HistlikeError("The points lie on a line, so there is no map. Use --plot.")
        if self.cross_sections and len(axes) == 2:
            raise HistlikeError("Cross-sections are for points on a line. Choose one with --where.")
        if self.cross_sections:
            cross_sections_at(coordinates[:, 0], self.cross_sections, self.unit)
        return len(axes) == 1 or self.limit_map is not None

    def save(self, grid: "hl.GridResult") -> None:
        from histlike.present.tabulate import warning_line
        from histlike.searches.plane import place

        if not any(self.files):
            return
        shape: hl.ExclusionResult | hl.LimitCurveResult
        if len(place(grid.points, grid.labels, self.x, self.y).axes) == 2:
            shape = hl.exclusion(grid, x=self.x, y=self.y)
        else:
            scale = self.cross_sections
            shape = hl.limit_curve(grid, x=self.x or self.y, cross_sections=scale, unit=self.unit)
        for warning in shape.warnings:
            say(warning_line(warning))
        if self.contours:
            is_csv = self.contours.suffix.lower() == ".csv"
            write(hl.table(shape, "csv") if is_csv else as_json(shape.to_json()), self.contours)
        titles = {"x_label": self.x_label, "y_label": self.y_label}
        if self.plot:
            hl.plot(shape, self.plot, **titles)
        if self.limit_map:
            hl.plot(shape, self.limit_map, limit_map=True, **titles)
