"""What to cite: the methods that a result has used, and their papers in `references.toml`."""

import textwrap
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from importlib.resources import files
from typing import Any

from histlike import __version__
from histlike._util.arguments import checked
from histlike._util.errors import ArgumentError, check_choice
from histlike._util.result import Result
from histlike._util.warnings import coded

_WIDTH = 80
_ACCENTS = str.maketrans({"é": r"{\'e}", "ô": r"{\^o}", "ü": r"{\"u}"})  # BibTeX reads ASCII.
_SOFTWARE = f"""@misc{{histlike,
  key = {{histlike}},
  title = {{{{histlike}}}},
  note = {{Software, version {__version__}}},
}}
"""


@dataclass(frozen=True, kw_only=True)
class Paper:
    """A reference, with the fields of BibTeX. Those that it lacks are empty."""

    key: str
    author: str
    title: str
    year: str
    journal: str = ""
    volume: str = ""
    pages: str = ""
    report: str = ""
    eprint: str = ""  # the arXiv number
    doi: str = ""

    def __str__(self) -> str:
        names = self.author.replace(" and others", " et al.").replace(" and ", ", ")
        authors = self.author.strip("{}") if self.author.startswith("{") else names
        place = " ".join(filter(None, (self.journal, self.volume, self.report, f"({self.year})")))
        links = self.eprint and f"arXiv:{self.eprint}", self.doi and f"doi:{self.doi}"
        parts = authors, f'"{self.title}"', f"{place} {self.pages}".strip(), *links
        return ", ".join(filter(None, parts)) + "."

    @property
    def bibtex(self) -> str:
        values = vars(self) | {"title": f"{{{self.title}}}"}  # The braces keep its capitals.
        values |= {"note": values.pop("report"), "archivePrefix": self.eprint and "arXiv"}
        head = f"@{'article' if self.journal else 'misc'}{{{values.pop('key')},"
        lines = (f"  {name} = {{{value}}}," for name, value in values.items() if value)
        return "\n".join([head, *lines, "}\n"]).translate(_ACCENTS)


@dataclass(frozen=True, kw_only=True)
class Method:
    use: str  # what histlike took from its papers
    papers: tuple[Paper, ...]


@dataclass(frozen=True, repr=False)
class Citations:
    """The methods that were used, by name. It prints as a list of references."""

    methods: Mapping[str, Method]

    def __repr__(self) -> str:
        lines = [f"Computed with histlike {__version__}. Please cite it, and:"]
        for method in self.methods.values():
            lines += ["", method.use, *map(_indented, method.papers)]
        return "\n".join(lines)

    @property
    def bibtex(self) -> str:
        """The entries for histlike and for each paper, as the text of a .bib file."""
        papers = (paper for method in self.methods.values() for paper in method.papers)
        return "\n".join([_SOFTWARE, *(paper.bibtex for paper in papers)])


def _indented(paper: Paper) -> str:
    return textwrap.fill(f"  {paper}", _WIDTH, subsequent_indent="    ", break_on_hyphens=False)


@checked
def cite(*results: Result | str) -> Citations:
    """Return the papers for the methods that some results have used.

    They follow from each result's model, test, toys and minimiser. The name of a method, such as
    "lowess", adds its papers. The answer prints as a list, and has the attribute `bibtex`.

    >>> list(cite("feldman-cousins").methods)
    ['pyhf', 'feldman-cousins']
    """
    table = tomllib.loads((files(__package__) / "references.toml").read_text("utf-8"))
    names = {"pyhf"}
    for each in results:
        if isinstance(each, str):
            check_choice("method", each, tuple(table))
            names.add(each)
        elif isinstance(each, Result):
            names.update(name for part in _results_in(each) for name in _methods_of(part))
        else:
            raise ArgumentError(f"Expected a result, as from histlike.fit, but found {each!r:.60}.")
    return Citations(
        {
            name: Method(use=row["use"], papers=tuple(Paper(**each) for each in row["papers"]))
            for name, row in table.items()
            if name in names
        }
    )


def _results_in(value: object) -> Iterator[Result]:
    """Yield a result, and those that it is made of."""
    if isinstance(value, Result):
        yield value
    parts: Iterable[object] = value if isinstance(value, tuple) else ()
    if is_dataclass(value):
        parts = (getattr(value, field.name) for field in fields(value))
    elif isinstance(value, Mapping):
        parts = value.values()
    for part in parts:
        yield from _results_in(part)


def _methods_of(result: Result) -> Iterator[str]:
    yield from getattr(result, "used_methods", ())
    if getattr(result, "minimizer", None) in ("minuit", "newton+migrad"):
        yield "minuit"
    if any(coded(warning).code == "wilks-fails" for warning in result.warnings):
        yield "wilks-fails"
    for kind in type(result).__mro__:
        for use in USES.get(kind.__name__, ()):
            yield from [use] if isinstance(use, str) else use(result)


def _distribution(result: Any) -> Iterator[str]:
    """Yield where the distribution of a test statistic came from."""
    sampling = getattr(result, "sampling", None) or (result.toys and result.toys.sampling)
    yield f"{sampling}-toys" if sampling else "asymptotics"


def _hybrid_toys(result: Any) -> Iterator[str]:
    if result.toys and result.toys.sampling == "hybrid":
        yield "hybrid-toys"


def _wilks_unless_toys(result: Any) -> Iterator[str]:
    if not result.toys:
        yield "wilks"


def _construction(result: Any) -> Iterator[str]:
    """Yield the methods of the confidence belt, if the result has one."""
    if belt := getattr(result, "belt", None) or (result.toys and result.toys.belt):
        yield "neyman"
        if belt.ordering == "feldman-cousins":
            yield "feldman-cousins"
        elif belt.observable == "successes":
            yield "clopper-pearson"


def _covered_intervals(result: Any) -> Iterable[str]:
    return ["wilks"] if result.intervals == "asymptotic" else ["neyman", "feldman-cousins"]


def _minuit_check(result: Any) -> Iterator[str]:
    if result.status == "confirmed":
        yield "minuit"


def _impacts(result: Any) -> Iterable[str]:
    return {"shifted": ["shifted-observables"], "interval": ["combine"]}.get(result.method, [])


def _crossings(result: Any) -> Iterator[str]:
    if result.crossings and result.crossings.method == "Euler characteristic":
        yield "euler-characteristic"


def _format(result: Any) -> Iterable[str]:
    return {"xml": ["histfactory"], "datacard": ["combine"]}.get(result.format, [])


def _model_averaging(result: Any) -> Iterator[str]:
    if "discrete-profiling" in result.used_methods:
        yield "model-averaging"


# The name of a result's class: its own methods, or functions of the result that yield them.
# Those of its model, of its minimiser and of the results that it holds are added.
USES: dict[str, tuple[str | Callable[[Any], Iterable[str]], ...]] = {
    "CLsResult": ("cls", _distribution),
    "LimitResult": ("cls", _distribution),
    "SignificanceResult": (_distribution,),
    "GridResult": ("cls", "asymptotics"),
    "LimitCurveResult": ("cls", "asymptotics"),
    "LeaveOneOutResult": ("cls", "asymptotics"),
    "ModelIndependentResult": ("model-independent", "cls", _distribution),
    "LookElsewhereResult": ("look-elsewhere", _crossings),
    "FitResult": (_minuit_check,),
    "ImpactsResult": (_impacts,),
    "BreakdownResult": ("shifted-observables",),
    "UnfoldResult": ("shifted-observables",),
    "IntervalResult": (_wilks_unless_toys, _construction, _hybrid_toys),
    "ExactIntervalResult": (_construction,),
    "CoverageResult": (_covered_intervals, _hybrid_toys),
    "ScanResult": ("wilks", "asymptotics"),
    "ContourResult": ("wilks",),
    "SummaryResult": ("wilks",),
    "CompatibilityResult": ("wilks",),
    "PoiByChannelResult": ("wilks",),
    "EftResult": ("wilks",),
    "FTestResult": (_wilks_unless_toys, "saturated-model"),
    "GofResult": ("saturated-model", _hybrid_toys),
    "GofByChannelResult": ("saturated-model",),
    "PosteriorResult": ("nuts", _model_averaging),
    "ConversionResult": (_format,),
    "SimplifyResult": ("simplified-likelihood",),
    "PublishResult": ("hepdata", "cls", "asymptotics"),
    "VerifyResult": ("cls", "asymptotics"),
    # These have no method of their own.
    **dict.fromkeys(("Validation", "Inspection", "Diff", "TemplatesResult", "CheckResult"), ()),
    **dict.fromkeys(("PullsResult", "CorrelationsResult", "YieldsResult", "FisherResult"), ()),
    **dict.fromkeys(("CLsScanResult", "ExclusionResult", "BumpHuntResult", "BiasResult"), ()),
    **dict.fromkeys(("Comparison", "FitsComparison", "ReportResult"), ()),
}
