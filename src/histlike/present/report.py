"""`histlike.report`: one self-contained HTML page with every measurement of a workspace."""

import base64
import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

import jinja2
from markupsafe import Markup

import histlike
from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError
from histlike._util.files import FilePath, expanded, refuse_overwriting, write_atomically
from histlike._util.parallel import Workers
from histlike._util.values import counted
from histlike.infer.measure.gather import ReportResult, finding, gather
from histlike.infer.options import FitKeywords
from histlike.model.model import Model
from histlike.present.plots.measure.panels import select_names
from histlike.present.plots.measure.yields import MAX_PANELS, has_distribution
from histlike.present.plotting import image, plot
from histlike.present.table import printable
from histlike.present.tables.report import headlines
from histlike.present.tabulate import render, tables_of
from histlike.workspace.document import Source, as_workspace
from histlike.workspace.presentation import Presentation
from histlike.workspace.structure import HistosysCode, NormsysCode, channel_sizes

_PIXELS_PER_INCH = 88
_FONTS = b"'TeX Gyre Heros'"
_BROWSERS_FONTS = _FONTS + b", Helvetica, Arial, 'Liberation Sans', sans-serif"


@checked
def report(
    source: "Source | Model",
    file: FilePath,
    *,
    measurement: str | None = None,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    title: str | None = None,
    poi: str | None = None,
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> ReportResult:
    """Write the report of a workspace to an .html file, and return the results that it shows.

    `source` is a model, or what `load` takes. `measurement`, `normsys` and `histosys` are as in
    `Workspace.model`. `title` defaults to the side file's, and then to the measurement's name.
    `poi` and `workers` are as in `impacts`, and the other options as in `fit`.
    """
    _check_target(file := expanded(file))
    if not isinstance(source, Model):
        workspace = as_workspace(source)
        refuse_overwriting(workspace.files, [file])
        model = workspace.model(measurement, normsys=normsys, histosys=histosys)
        digest = workspace.digest()
    elif measurement or normsys or histosys:
        raise HistlikeError("A model has its measurement and interpolation codes. Leave them out.")
    else:
        model, digest = source, ""
    result = gather(model, poi=poi, workers=workers, **options)
    codes = model.likelihood.choices
    settings = {"normsys": codes.normsys, "histosys": codes.histosys, "poi": poi, **options}
    page = _page(result, model, title, digest, _settings(settings))
    write_atomically(file, page.encode(errors="backslashreplace"))
    return result


def _check_target(file: Path) -> None:
    if file.suffix.lower() not in (".html", ".htm"):
        raise HistlikeError(f"Cannot write a report to {file}. End its name in .html.")
    if not file.parent.is_dir():
        raise HistlikeError(f"Cannot write {file}: there is no folder {file.parent}.")


def _settings(options: dict[str, object]) -> str:
    given = {name: value for name, value in options.items() if value is not None}
    if "data" in given:
        given["data"] = "given"
    return ", ".join(f"{name} = {value}" for name, value in given.items() if value)


def _page(result: ReportResult, model: Model, title: str | None, digest: str, settings: str) -> str:
    def asset(name: str) -> str:
        return files("histlike.present").joinpath("page", name).read_text(encoding="utf-8")

    presentation, script = model.presentation, asset("report.js")
    sizes = (*channel_sizes(model.channels), counted(len(model.labels), "parameter"))
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(asset("report.html.jinja")).render(
        title=printable(title or presentation.title or model.measurement.name),
        subtitle=printable(f"Measurement {model.measurement.name!r}: {', '.join(sizes)}"),
        headlines=list(headlines(result, presentation)),
        attention=list(map(printable, result.warnings)),
        sections=_filled_sections(result, presentation),
        settings=printable(settings),
        digest=digest,
        version=histlike.__version__,
        style=Markup(asset("report.css")),
        script=Markup(script),
        # The page allows this one script and no other.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


class Picture(NamedTuple):
    description: str
    svg: str  # base64, for an <img>, in which it cannot run scripts or clash with the page's ids
    width: int
    height: int


@dataclass
class Section:
    """A section of the page. Its methods take the name of an attribute of `ReportResult`."""

    title: str
    result: ReportResult
    presentation: Presentation
    notes: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[tuple[str, Markup]] = field(default_factory=list)
    folds: list["Section"] = field(default_factory=list)

    def fold(self, title: str) -> "Section":
        """Add and return a collapsed subsection."""
        self.folds.append(Section(title, self.result, self.presentation))
        return self.folds[-1]

    def draw(self, part: str, description: str, **options: Any) -> Self:
        if (part_result := self._result_of(part)) is None:
            return self
        try:
            figure = plot(part_result, presentation=self.presentation, **options)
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
        if (part_result := self._result_of(part)) is not None:
            # `render` escapes every string.
            tables = tables_of(part_result)[which]
            self.tables += [(t.title, Markup(render([t], "html"))) for t in tables if t.rows]
        return self

    def _result_of(self, part: str) -> Any:
        part_result, raised = getattr(self.result, part), set(map(finding, self.result.warnings))
        if part in self.result.notes:
            self._note(self.result.notes[part])
        for warning in part_result.warnings if part_result else ():
            if finding(warning) not in raised:
                self._note(warning)
        return part_result

    def _note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def has_content(self) -> bool:
        return bool(self.notes or self.pictures or self.tables or self.folds)


def _filled_sections(result: ReportResult, presentation: Presentation) -> list[Section]:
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
    binned = [each.name for each in channels if has_distribution(each)]
    binned = select_names("channel", None, binned, section.presentation)
    before = section.fold("Before the fit")
    for place, stage, prefit in ((section, "Post-fit", False), (before, "Pre-fit", True)):
        if len(channels) > 1 or not binned:
            place.draw("yields", f"{stage} summary of the regions", summary=True, prefit=prefit)
        for start in range(0, len(binned), MAX_PANELS):
            names = binned[start : start + MAX_PANELS]
            description = f"{stage} yields in {', '.join(names)}"
            place.draw("yields", description, channel=names, summary=False, prefit=prefit)
    if smooth := [each.name for each in channels if each.spectrum][:MAX_PANELS]:
        options = {"channel": smooth, "summary": False, "residuals": True}
        section.fold("With the background subtracted").draw("yields", "The residuals", **options)
    tables = section if len(channels) <= 6 else section.fold("The tables of the channels")
    tables.tabulate("yields")
    alone = {"summary": True} if len(channels) > 1 else {}
    background = section.fold("After a background-only fit").tabulate("background_yields")
    background.draw("background_yields", "Yields after a background-only fit", **alone)
    return section
