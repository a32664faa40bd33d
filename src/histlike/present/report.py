"""One self-contained page with every measurement of a workspace."""

import base64
import hashlib
import os
from importlib.resources import files
from pathlib import Path
from typing import Unpack

import jinja2
from markupsafe import Markup

import histlike
from histlike._util.errors import HistlikeError
from histlike._util.files import FilePath, expanded, write_atomically
from histlike._util.parallel import Workers
from histlike._util.values import counted
from histlike.infer.measure.gather import ReportResult, gather
from histlike.infer.problem import Options
from histlike.model.model import Model
from histlike.present.formats import printable
from histlike.present.page.headlines import headlines
from histlike.present.page.sections import sections
from histlike.workspace.document import Source, as_workspace
from histlike.workspace.structure import HistosysCode, NormsysCode


def report(
    source: Source,
    file: FilePath,
    *,
    measurement: str | None = None,
    normsys: NormsysCode | None = None,
    histosys: HistosysCode | None = None,
    title: str | None = None,
    poi: str | None = None,
    workers: Workers = None,
    **options: Unpack[Options],
) -> ReportResult:
    """Write the report of a workspace to an .html file, and return the results that it shows.

    `source` is anything that `load` takes. The page's title is `title`, or else the side
    file's, or else the measurement's name.
    """
    if isinstance(source, Model):
        raise HistlikeError("A report needs the workspace, for its digest. Give that, not a model.")
    _check_target(file := expanded(file), source)
    workspace = as_workspace(source)
    model = workspace.model(measurement, normsys=normsys, histosys=histosys)
    result = gather(model, poi=poi, workers=workers, **options)
    codes = {
        "normsys": model.likelihood.choices.normsys,
        "histosys": model.likelihood.choices.histosys,
        "poi": poi,
    }
    page = _page(result, model, title, workspace.digest(), _settings({**codes, **options}))
    write_atomically(file, page.encode(errors="backslashreplace"))
    return result


def _check_target(file: Path, source: Source) -> None:
    if file.suffix.lower() not in (".html", ".htm"):
        raise HistlikeError(f"Cannot write a report to {file}. End its name in .html.")
    if not file.parent.is_dir():
        raise HistlikeError(f"Cannot write {file}: there is no folder {file.parent}.")
    if isinstance(source, str | os.PathLike) and expanded(source).resolve() == file.resolve():
        raise HistlikeError(f"{file} is the workspace itself. Write to another file.")


def _settings(options: dict[str, object]) -> str:
    given = {name: value for name, value in options.items() if value is not None}
    if "data" in given:
        given["data"] = "given"
    return ", ".join(f"{name} = {value}" for name, value in given.items() if value)


def _page(result: ReportResult, model: Model, title: str | None, digest: str, settings: str) -> str:
    def asset(name: str) -> str:
        return files("histlike.present.page").joinpath(name).read_text(encoding="utf-8")

    presentation, script = model.presentation, asset("report.js")
    sizes = (
        counted(len(model.channels), "channel"),
        counted(len(model.likelihood.bin_labels), "bin"),
        counted(len(model.labels), "parameter"),
    )
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(asset("report.html.jinja")).render(
        title=printable(title or presentation.title or model.measurement.name),
        subtitle=printable(f"Measurement {model.measurement.name!r}: {', '.join(sizes)}"),
        headlines=list(headlines(result, presentation)),
        attention=list(map(printable, result.warnings)),
        sections=sections(result, presentation),
        settings=printable(settings),
        digest=digest,
        version=histlike.__version__,
        style=Markup(asset("report.css")),
        script=Markup(script),
        # The page allows this one script and no other.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
