"""Commands on the signal grids of published searches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.cli.command import Access, Citing
from histlike.cli.datacards import SignalOptions, card_option
from histlike.cli.options import (
    ConfidenceLevel,
    Fitting,
    IgnoreDigest,
    MeasurementName,
    Poi,
    Seed,
    Toys,
    Workers,
    comma_separated,
    raise_if_failed,
)
from histlike.cli.output import (
    Output,
    OutputWithPlot,
    Styling,
    as_json,
    check_image_file,
    plot_option,
    say,
    write,
)

_MAX_MASSES = 10_000
_points_option = partial(Option, rich_help_panel="Points")
_figure_option = partial(plot_option, metavar="FILE")
_axis_option = partial(plot_option, metavar="LABEL")
_title_option = partial(plot_option, metavar="TEXT")
_Scale = Annotated[
    Literal["linear", "log"] | None,
    plot_option(help="By default, log if the values span decades. The interpolation follows it."),
]


@dataclass(frozen=True, kw_only=True)
class _Signals(SignalOptions):
    """The options that name a release and select its signal points."""

    files: Annotated[
        list[str],
        Argument(
            metavar="FILE",
            help="An archive or a folder; a background with its patchset, patch files or a CSV "
            "table of yields; or datacards by mass.",
        ),
        Access.READ,
    ]
    region: Annotated[
        list[str] | None, _points_option(metavar="NAME", help="Use only this region. Repeatable.")
    ] = None
    where: Annotated[
        list[str] | None,
        _points_option(
            metavar="CONDITION",
            help="Keep only some points, as in m3=60, m2-m3=130 or 'm1<900'. Repeatable.",
        ),
    ] = None
    labels: Annotated[
        str | None, _points_option(metavar="A,B", help="Names for the points' values.")
    ] = None
    ignore_digest: IgnoreDigest = False
    masses: Annotated[
        str | None,
        card_option(metavar="LIST", help="Values of $MASS, such as 90,100 or 100:200:10."),
    ] = None

    def load(self) -> "hl.Release":
        labels = comma_separated(self.labels)
        release = hl.load_release(
            *self.files,
            regions=self.region or (),
            labels=labels,
            ignore_digest=self.ignore_digest,
            masses=[mass for part in comma_separated(self.masses) or () for mass in _masses(part)],
            **self.card_keywords,
        )
        return release.where(*self.where or ())


def _masses(text: str) -> list[float]:
    """Parse one mass, or FIRST:LAST:STEP as combineTool.py has it."""
    try:
        first, *rest = map(Decimal, text.split(":"))
        last, step = rest or (first, Decimal(1))
        if step > 0 and 0 <= (steps := (last - first) / step) <= _MAX_MASSES:
            return [float(first + index * step) for index in range(int(steps) + 1)]
    except (ArithmeticError, ValueError):
        pass
    message = f"{text!r} is no mass, and no rising range such as 100:200:10."
    raise BadParameter(message, param_hint="--masses")


@dataclass(frozen=True)
class _Search(Fitting, _Signals):
    """The options for testing every signal point of a release."""

    poi: Poi = None
    measurement: MeasurementName = None
    workers: Workers = None

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that `hl.grid` and `hl.look_elsewhere` share."""
        names = ("poi", "measurement", "normsys", "histosys", "workers")
        return {name: getattr(self, name) for name in names} | self.options


@dataclass(frozen=True)
class _Axes:
    """The options for the axes of a search's plots."""

    x: Annotated[
        str | None, _axis_option("--x", "-x", help="The x axis, if not the first label.")
    ] = None
    y: Annotated[
        str | None,
        _axis_option("--y", "-y", help="The y axis: a label, or a difference such as m1-m2."),
    ] = None
    x_label: Annotated[
        str | None, _title_option(help="The title of the x axis, with optional $mathtext$.")
    ] = None
    y_label: Annotated[str | None, _title_option(help="The title of the y axis.")] = None


@dataclass(frozen=True)
class _Figures(_Axes):
    """The options for the plots and contours of a grid."""

    plot: Annotated[
        Path | None,
        _figure_option(help="Plot the contours or, for points on a line, the limits against mass."),
        Access.WRITE,
    ] = None
    limit_map: Annotated[
        Path | None, _figure_option(help="Plot the upper limits over the plane."), Access.WRITE
    ] = None
    contours: Annotated[
        Path | None, _figure_option(help="Save what --plot draws, as .json or .csv."), Access.WRITE
    ] = None
    cross_sections: Annotated[
        str | None,
        _figure_option(help="A table of mass and cross-section, to scale limits against mass."),
        Access.READ,
    ] = None
    unit: Annotated[
        str | None, _title_option(help="The cross-section unit, if not the table's or pb.")
    ] = None
    x_scale: _Scale = None
    y_scale: _Scale = None
    theory_uncertainty: Annotated[
        str | None,
        plot_option(
            metavar="FRACTION",
            help="The cross-section's uncertainty, such as 0.15, or by mass: 200=0.1,900=0.2.",
        ),
    ] = None
    forbidden: Annotated[
        list[str] | None,
        plot_option(metavar="CONDITION", help="Shade a region such as 'm1<m2+125'. Repeatable."),
    ] = None
    forbidden_label: Annotated[
        str | None, _title_option(help="The text along that region's border.")
    ] = None
    published: Annotated[
        list[str] | None,
        _figure_option(help="Overlay this contour or limit, as from HEPData. Repeatable."),
        Access.READ,
    ] = None
    published_label: Annotated[
        list[str] | None, _title_option(help="The legend's entry for each --published.")
    ] = None

    @property
    def _theory(self) -> float | dict[float, float] | None:
        if (text := self.theory_uncertainty) is None:
            return None
        try:
            pairs = (part.split("=") for part in text.split(","))
            return {float(m): float(share) for m, share in pairs} if "=" in text else float(text)
        except ValueError:
            message = f"{text!r} is no fraction, and no list such as 200=0.1,900=0.2."
            raise BadParameter(message, param_hint="--theory-uncertainty") from None

    @property
    def _overlays(self) -> dict[str, str]:
        files = self.published or []
        names = self.published_label or (["Published"] if len(files) == 1 else files)
        if not len(set(names)) == len(names) == len(files):
            raise BadParameter(
                "Give one for each --published, all different.", param_hint="--published-label"
            )
        return dict(zip(names, files, strict=True))

    @property
    def files(self) -> Iterator[Path]:
        return filter(None, (self.plot, self.limit_map, self.contours))

    def need_limits(self, release: "hl.Release") -> bool:
        """Check that the figures can be drawn, and return whether they need upper limits."""
        from histlike.searches.cross_sections import cross_sections_at
        from histlike.searches.forbidden import half_plane
        from histlike.searches.plane import place
        from histlike.searches.published import published_lines
        from histlike.searches.scales import scale_of
        from histlike.searches.theory import fractions_at

        if not any(self.files):
            for name in ("cross_sections", "theory_uncertainty", "forbidden", "published"):
                if getattr(self, name):
                    option = f"--{name.replace('_', '-')}"
                    raise BadParameter(f"{option} is for --plot or --contours. Add one.")
            return False
        check_image_file(self.plot, "--plot")
        check_image_file(self.limit_map, "--limit-map")
        if self.contours and self.contours.suffix.lower() not in (".json", ".csv"):
            raise BadParameter("Name a .json or a .csv file.", param_hint="--contours")
        axes, coordinates, _ = place(release.points, release.labels, self.x, self.y)
        if self.limit_map and len(axes) == 1:
            raise HistlikeError("The points lie on a line, so there is no map. Use --plot.")
        if self.cross_sections and len(axes) == 2:
            raise HistlikeError("Cross-sections are for points on a line. Choose one with --where.")
        if self.cross_sections:
            cross_sections_at(coordinates[:, 0], self.cross_sections, self.unit)
        if self.forbidden and len(axes) == 1:
            raise HistlikeError("The points lie on a line, so leave out --forbidden.")
        for condition in self.forbidden or ():
            half_plane(condition, release.labels, release.points, coordinates)
        for file in self._overlays.values():
            published_lines(file, axes)
        for values, axis, scale in zip(coordinates.T, axes, self._scales, strict=False):
            scale_of(values, axis, scale)
        if (theory := self._theory) is not None:
            fractions_at(coordinates[:, 0], theory)
        return len(axes) == 1 or self.limit_map is not None or theory is not None

    @property
    def _scales(self) -> tuple[_Scale, _Scale]:
        return self.x_scale, self.y_scale

    def save(self, grid: "hl.GridResult", styling: Styling) -> None:
        from histlike.present.tabulate import warning_line
        from histlike.searches.projection import project_grid

        if not any(self.files):
            return
        shape = project_grid(
            grid, self.x, self.y, self._scales, self._theory, self.cross_sections, self.unit
        )
        for warning in shape.warnings:
            say(warning_line(warning))
        if self.contours:
            is_csv = self.contours.suffix.lower() == ".csv"
            write(hl.table(shape, "csv") if is_csv else as_json(shape.to_json()), self.contours)
        names = ("x_label", "y_label", *["forbidden", "forbidden_label"] * bool(self.forbidden))
        options = {name: value for name in names if (value := getattr(self, name)) is not None}
        options |= {"published": self._overlays, **styling.plot_keywords}
        if self.plot:
            hl.plot(shape, self.plot, **options)
        if self.limit_map:
            hl.plot(shape, self.limit_map, limit_map=True, **options)


def grid(
    search: _Search,
    output: Output,
    figures: _Figures,
    styling: Styling,
    limits: Annotated[bool, Option("--limits", help="Add the upper limits on the POI.")] = False,
    resume: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save finished points in this file, and resume from it."),
        Access.WRITE,
    ] = None,
    cl: ConfidenceLevel = 0.95,
    test_stat: Annotated[Literal["qtilde", "q"], Option(help="The test statistic.")] = "qtilde",
) -> None:
    """Compute CLs for every signal of a search, and draw what is excluded."""
    release = search.load()
    _check_outputs([*filter(None, (output.output_file, resume)), *figures.files], release.files)
    limits |= figures.need_limits(release)
    result = hl.grid(
        release, limits=limits, cl=cl, test_stat=test_stat, resume=resume, **search.arguments
    )
    output.show(result)
    if any(point.cls for point in result):
        figures.save(result, styling)
    raise_if_failed(result)


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse to overwrite a file of a release, which may lie inside a folder that was given."""
    from histlike._util.files import refuse_overwriting

    for path in outputs:
        if not path.parent.is_dir():
            raise BadParameter(f"There is no folder {path.parent} for {path.name}.")
    refuse_overwriting(inputs, outputs)


def fetch(
    doi: Annotated[str, Argument(metavar="DOI", help="The DOI of a HEPData record or file.")],
    citing: Citing,
    cache: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to keep it, if not $HISTLIKE_CACHE or your cache."),
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long to wait for the server.")
    ] = 30,
    server: Annotated[
        str | None, Option(metavar="URL", help="A mirror to ask instead of HEPData and doi.org.")
    ] = None,
) -> None:
    """Download a likelihood from HEPData, once, and print its path."""
    print(hl.fetch(doi, cache=cache, timeout=timeout, server=server))
    citing.show_citations("hepdata")


def look_elsewhere(
    search: _Search,
    output: OutputWithPlot,
    axes: _Axes,
    toys: Toys = None,
    seed: Seed = None,
) -> None:
    """Find the largest excess among a search's signals, and its global significance."""
    from histlike.searches.plane import place

    release = search.load()
    _check_outputs([*filter(None, (output.output_file, output.plot))], release.files)
    if output.plot:
        place(release.points, release.labels, axes.x, axes.y)  # to report bad axes before any fit
    result = hl.look_elsewhere(release, toys=toys, seed=seed, **search.arguments)
    output.show_and_plot(result, **vars(axes))
    raise_if_failed(result)
