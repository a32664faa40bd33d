"""`histlike.report`: one self-contained HTML page with every measurement of a workspace."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.files import FilePath, expanded, refuse_overwriting, write_atomically
from histlike._util.parallel import Workers
from histlike._util.values import counted
from histlike.infer.measure.comparison import with_own
from histlike.infer.measure.gather import ReportResult, gather
from histlike.infer.options import FitKeywords, Options
from histlike.model.model import Model
from histlike.present.page.advice import Adviser, flags_of
from histlike.present.page.content import content
from histlike.present.page.document import document
from histlike.present.tables.report import headlines
from histlike.workspace.document import Source, as_workspace
from histlike.workspace.structure import HistosysCode, NormsysCode, channel_sizes

_CHOICES = ("measurement", "normsys", "histosys")


class _Fit(NamedTuple):
    model: Model
    digest: str  # empty for a model that came without its workspace
    poi: str | None
    options: FitKeywords

    def gather(self, workers: Workers) -> ReportResult:
        return gather(self.model, poi=self.poi, workers=workers, **self.options)

    def settings(self) -> str:
        codes = self.model.likelihood.choices
        values = {"normsys": codes.normsys, "histosys": codes.histosys, "poi": self.poi}
        given = {n: "given" if n == "data" else x for n, x in self.options.items() if x is not None}
        pairs = (values | given).items()
        return ", ".join(f"{name} = {x}" for name, x in pairs if x or isinstance(x, float))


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
    compare: Mapping[str, Any] | None = None,
    label: str = "nominal",
    workers: Workers = None,
    **options: Unpack[FitKeywords],
) -> ReportResult:
    """Write the report of a workspace to an .html file, and return the results that it shows.

    `source` is a model, or what `load` takes. The options that are not listed are as in `fit`.

    - `measurement`, `normsys`, `histosys`: as in `Workspace.model`.
    - `title`: the heading; by default the side file's title, and then the measurement's name.
    - `poi`, `workers`: as in `impacts`.
    - `compare`: other fits by their labels. Each is another source, or a dictionary of what
      differs from this fit: `source`, `measurement`, `normsys`, `histosys`, `poi` and its options.
    - `label`: what this fit is called beside those.
    """
    _check_target(file := expanded(file))
    source = source if isinstance(source, Model) else as_workspace(source)
    shared = {"source": source, "poi": poi, **with_own({}, options)}
    shared |= dict(zip(_CHOICES, (measurement, normsys, histosys), strict=True))
    if label in (compare := compare or {}):
        raise HistlikeError(f"Two fits have the label {label!r}. Give each its own.")
    main = _prepared(shared, file)
    others = {name: _prepared(shared | _own(name, x, shared), file) for name, x in compare.items()}
    result = replace(main.gather(workers), compared=dict(_compared(others, workers)))

    model, choices = main.model, {name: shared[name] for name in _CHOICES}
    adviser = Adviser(flags_of(Options(**main.options), choices), poi)
    sizes = (*channel_sizes(model.channels), counted(len(model.labels), "parameter"))
    fits = {f" of {name}" * bool(others): each for name, each in ({label: main} | others).items()}
    page = document(
        content(result, model, label, adviser),
        title=title or model.presentation.title or model.measurement.name,
        subtitle=f"Measurement {model.measurement.name!r}: {', '.join(sizes)}",
        headlines=list(headlines(result, model.presentation)),
        settings=[f"Options{whose}: {each.settings()}" for whose, each in fits.items()],
        digests=[(f"the workspace{whose}", e.digest) for whose, e in fits.items() if e.digest],
    )
    write_atomically(file, page.encode())
    return result


def _check_target(file: Path) -> None:
    if file.suffix.lower() not in (".html", ".htm"):
        raise HistlikeError(f"Cannot write a report to {file}. End its name in .html.")
    if not file.parent.is_dir():
        raise HistlikeError(f"Cannot write {file}: there is no folder {file.parent}.")


def _own(label: str, given: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a compared fit has in place of the `shared` settings."""
    if not isinstance(given, Mapping) or "measurements" in given:  # as a workspace has
        given = {"source": given}
    known = dict.fromkeys([*shared, *FitKeywords.__annotations__])
    for name in given.keys() - known.keys():
        hint = suggestion(str(name), known) or f" It can have {listing(known, len(known))}."
        raise HistlikeError(f"The compared fit {label!r} has no option {name!r}.{hint}")
    # A model has its own measurement and codes.
    unset = dict.fromkeys(_CHOICES) if isinstance(given.get("source"), Model) else {}
    return dict(unset | with_own({}, given))


def _prepared(settings: Mapping[str, Any], file: Path) -> _Fit:
    options: Any = dict(settings)
    source, poi = options.pop("source"), options.pop("poi")
    measurement, normsys, histosys = map(options.pop, _CHOICES)
    Options(**options)  # A mistake in any fit's options shows before the first is made.
    if not isinstance(source, Model):
        workspace = as_workspace(source)
        refuse_overwriting(workspace.files, [file])
        model = workspace.model(measurement, normsys=normsys, histosys=histosys)
        return _Fit(model, workspace.digest(), poi, options)
    if measurement or normsys or histosys:
        raise HistlikeError("A model has its measurement and interpolation codes. Leave them out.")
    return _Fit(source, "", poi, options)


def _compared(fits: Mapping[str, _Fit], workers: Workers) -> Iterable[tuple[str, ReportResult]]:
    for label, each in fits.items():
        try:
            yield label, each.gather(workers)
        except HistlikeError as error:
            raise HistlikeError(f"In the compared fit {label!r}: {error}") from error
