"""Which figures and tables go where in a report."""

import base64
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from markupsafe import Markup

from histlike._util.errors import HistlikeError
from histlike.infer.measure.gather import ReportResult, finding
from histlike.present.figure import image
from histlike.present.formats import render
from histlike.present.plots.panels import chosen
from histlike.present.plots.yields import MAX_PANELS
from histlike.present.plotting import plot
from histlike.present.tabulate import tables_of
from histlike.workspace.presentation import Presentation

_PIXELS_PER_INCH = 88


class Picture(NamedTuple):
    description: str
    svg: str  # in base 64: as an image, it can run no script and shares no names with the page
    width: int
    height: int


@dataclass
class Section:
    """Part of the page, filled from the parts of a result by their names."""

    title: str
    result: ReportResult
    presentation: Presentation
    notes: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[tuple[str, Markup]] = field(default_factory=list)
    folds: list["Section"] = field(default_factory=list)

    def fold(self, title: str) -> "Section":
        """Add and return a part that is closed until the reader opens it."""
        self.folds.append(Section(title, self.result, self.presentation))
        return self.folds[-1]

    def draw(self, part: str, description: str, **options: Any) -> Self:
        if (answer := self._answer(part)) is None:
            return self
        try:
            figure = plot(answer, presentation=self.presentation, **options)
        except HistlikeError as error:
            self._note(str(error))
            return self
        for axes in figure.axes:
            if axes.get_yscale() == "linear":
                axes.minorticks_off()  # ticks are slow to draw, and these add little on a screen
        svg = image(figure, "svg", outlines=False).replace(_FONTS, _BROWSERS_FONTS)
        width, height = (round(side * _PIXELS_PER_INCH) for side in figure.get_size_inches())
        self.pictures.append(Picture(description, base64.b64encode(svg).decode(), width, height))
        return self

    def tabulate(self, part: str, which: slice = slice(None)) -> Self:
        if (answer := self._answer(part)) is not None:
            # `render` escapes every string.
            tables = tables_of(answer)[which]
            self.tables += [(t.title, Markup(render([t], "html"))) for t in tables if t.rows]
        return self

    def _answer(self, part: str) -> Any:
        answer, raised = getattr(self.result, part), set(map(finding, self.result.warnings))
        if part in self.result.notes:
            self._note(self.result.notes[part])
        for warning in answer.warnings if answer else ():
            if finding(warning) not in raised:
                self._note(warning)
        return answer

    def _note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def has_content(self) -> bool:
        return bool(self.notes or self.pictures or self.tables or self.folds)


_FONTS = b"'TeX Gyre Heros'"
_BROWSERS_FONTS = _FONTS + b", Helvetica, Arial, 'Liberation Sans', sans-serif"


def sections(result: ReportResult, presentation: Presentation) -> list[Section]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        found = list(_sections(result, presentation))
    for section in found:
        section.folds = [fold for fold in section.folds if fold.has_content()]
    return [section for section in found if section.has_content()]


def _sections(result: ReportResult, presentation: Presentation) -> Iterator[Section]:
    def new(title: str) -> Section:
        return Section(title, result, presentation)

    section = new("All POIs").draw("summary", "The POIs and their intervals")
    section.tabulate("summary", slice(2)).tabulate("compatibility")
    if result.summary is not None:
        section.fold("The breakdown and impacts of each").tabulate("summary", slice(2, None))
    yield section

    section = new("Impacts").draw("impacts", "The ranking of the impacts").tabulate("impacts")
    section.fold("By shifted global observables").tabulate("shifted_impacts")
    section.fold("From the covariance").tabulate("covariance_impacts")
    yield section
    yield new("Breakdown").draw("breakdown", "The sources of uncertainty").tabulate("breakdown")

    section = new("Profile").draw("scan", "The profile likelihood of the POI")
    section.draw("contour", "The contours of the POI and a leading parameter").tabulate("interval")
    section.fold("The points of the profile").tabulate("scan")
    yield section

    section = new("Tests").draw("limit", "CLs against the signal strength")
    section.tabulate("limit", slice(1)).tabulate("significance").tabulate("gof")
    if result.limit is not None:
        section.fold("The points of the CLs curves").tabulate("limit", slice(1, None))
    yield section
    yield _yields(new("Yields"))

    section = new("Pulls").draw("pulls", "The pulls and the free factors").tabulate("pulls")
    section.fold("All fitted values").tabulate("fit")
    yield section
    yield new("Correlations").draw("correlations", "The correlations").tabulate("correlations")

    section = new("Review").tabulate("check", slice(1))
    section.fold("All the findings").tabulate("check", slice(1, None))
    yield section

    section = new("Templates").draw("templates", "The leading systematic's variations", top=3)
    section.fold("All its variations").tabulate("templates")
    yield section


def _yields(section: Section) -> Section:
    channels = section.result.yields.channels if section.result.yields else ()
    binned = [each.name for each in channels if len(each.prefit.total.values) > 1]
    binned = chosen("channel", None, binned, section.presentation)
    before = section.fold("Before the fit")
    for place, stage, prefit in ((section, "Post-fit", False), (before, "Pre-fit", True)):
        if len(channels) > 1 or not binned:
            place.draw("yields", f"{stage} summary of the regions", summary=True, prefit=prefit)
        for start in range(0, len(binned), MAX_PANELS):
            names = binned[start : start + MAX_PANELS]
            description = f"{stage} yields in {', '.join(names)}"
            place.draw("yields", description, channel=names, summary=False, prefit=prefit)
    (section if len(channels) <= 6 else section.fold("The tables of the channels")).tabulate(
        "yields"
    )
    alone = {"summary": True} if len(channels) > 1 else {}
    background = section.fold("After a background-only fit").tabulate("background_yields")
    background.draw("background_yields", "Yields after a background-only fit", **alone)
    return section
