"""Every verb: what calls it in Python, and the words of its command."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np

import histlike as hl
from benchmarks.kinds import KINDS

BINNED = "histfactory", "formulas", "datacards"
PLAIN, FORMULAS, SHAPES = ("histfactory",), ("formulas",), ("shapes",)
TOYS, SIGNALS = 50, 10


@dataclass(frozen=True)
class Case:
    """A model's file, and what the verbs need beside it. A command's words name its attributes."""

    file: Path
    scratch: Path
    maps: tuple[str, ...] = ()
    mass: float | None = None

    def load(self) -> hl.Workspace:
        return hl.load(self.file, signal_maps=self.maps, mass=self.mass)

    def _saved(self, workspace: hl.Workspace) -> Path:
        workspace.save(file := self.new.with_suffix(".json"))
        return file

    workspace = cached_property(load)
    model = cached_property(lambda self: self.workspace.model())
    poi = property(lambda self: self.model.pois[0])
    channel = property(lambda self: self.workspace.channels[0].name)
    new = property(lambda self: Path(mkdtemp(dir=self.scratch), "new"))  # a name that is not taken

    @property
    def source(self) -> str:
        """The file, with the options for reading it."""
        mass = [] if self.mass is None else [f"--mass {self.mass:g}"]
        return " ".join([str(self.file), *mass, *(f"--map {each}" for each in self.maps)])

    @cached_property
    def systematic(self) -> str:
        return self.model.parameters.labelled(self.model.likelihood.systematics)[0]

    @cached_property
    def copy(self) -> Path:
        """A file of the workspace in which every channel has another name."""
        names = {each.name: f"{each.name}_copy" for each in self.workspace.channels}
        return self._saved(self.workspace.rename(channels=names))

    @cached_property
    def blinded(self) -> Path:
        return self._saved(self.workspace.blind(self.channel))

    @cached_property
    def signals(self) -> Path:
        """A table of signals in the first channel, which takes the place of the POI's own."""
        bins = self.workspace.channels[0].n_bins
        yields = np.random.default_rng(0).uniform(0, 20, (SIGNALS, bins))
        header = ",".join(["mass", *(f"{self.channel}[{index}]" for index in range(bins))])
        rows, file = np.column_stack([range(SIGNALS), yields]), self.new.with_suffix(".csv")
        np.savetxt(file, rows, "%g", ",", header=header, comments="")
        return file

    @cached_property
    def background(self) -> Path:
        return self._saved(self.single.prune(samples=["signal0"]))

    @cached_property
    def single(self) -> hl.Workspace:
        """The workspace with only its first POI. The others stay free."""
        operation = {"op": "replace", "path": "/measurements/0/config/poi", "value": self.poi}
        return self.workspace.patched([operation])

    @cached_property
    def single_file(self) -> Path:
        return self._saved(self.single)

    @cached_property
    def release(self) -> Path:
        hl.publish(self.single, folder := self.new, workers=1)
        return folder

    @cached_property
    def xml(self) -> Path:
        hl.convert_file(self.file, file := self.new.with_suffix(".xml"), force=True)
        return file

    @cached_property
    def hs3(self) -> Path:
        hl.convert_file(self.file, file := self.new.with_suffix(".hs3.json"), force=True)
        return file


class Verb(NamedTuple):
    prepare: Callable[[Case], Callable[[], object]]  # returns the call that is timed
    words: str | None  # None if only Python has it
    kinds: tuple[str, ...] = tuple(KINDS)


def _filled(value: Any, case: Case) -> Any:
    """Return an option's value, with a text such as "{poi}" replaced by the case's attribute."""
    is_name = isinstance(value, str) and value.startswith("{")
    return getattr(case, value.strip("{}")) if is_name else value


def _verb(name, *given, words="{source}", kinds=tuple(KINDS), **options) -> Verb:
    """Describe `hl.name(*given, **options)`, or the workspace's method, and its command."""
    python = name.replace("-", "_")
    flags = (f"--{k.replace('_', '-')}" + f" {v}" * (v is not True) for k, v in options.items())

    def prepare(case: Case) -> Callable[[], object]:
        function = getattr(hl if hasattr(hl, python) else case.workspace, python)
        filled = {key: _filled(value, case) for key, value in options.items()}
        return partial(function, *(_filled(each, case) for each in given), **filled)

    return Verb(prepare, " ".join([name, words, *flags]), kinds)


def _on_model(name, **options) -> Verb:
    return _verb(name, "{model}", **options)


def _on_poi(name, **options) -> Verb:
    return _on_model(name, poi="{poi}", **options)


def _edit(name, words, kinds=tuple(KINDS), **options) -> Verb:
    return _verb(name, kinds=kinds, **options)._replace(words=f"{name} {{source}} {words}")


def _each_time(call: Callable[[Case], object], words: str | None, kinds=tuple(KINDS)) -> Verb:
    return Verb(lambda case: partial(call, case), words, kinds)


def _converting(suffix: str, kinds: tuple[str, ...]) -> Verb:
    def convert(case: Case) -> object:
        return hl.convert_file(case.file, case.new.with_suffix(suffix), force=True)

    return _each_time(convert, f"convert {{file}} {{new}}{suffix} --force", kinds)


def _plot(verb: Verb, kinds: tuple[str, ...]) -> Verb:
    def prepare(case: Case) -> Callable[[], object]:
        return partial(hl.plot, verb.prepare(case)(), case.new.with_suffix(".png"))

    return Verb(prepare, None, kinds)


def _table(verb: Verb) -> Verb:
    return Verb(lambda case: partial(hl.table, verb.prepare(case)()), None, PLAIN)


_toys = {"toys": TOYS, "seed": 1, "workers": 1}
_MASSES = {"scan": "mass", "points": 10, "workers": 1, "kinds": SHAPES}
VERBS = {
    "load": _each_time(Case.load, None),
    "load and model": _each_time(lambda case: case.load().model(), None),
    "load HS3": Verb(lambda case: partial(hl.load, case.hs3), "digest {hs3}", PLAIN),
    **{name: _on_model(name) for name in ("fit", "pulls", "correlations", "yields")},
    **{name: _on_poi(name) for name in ("cls", "limit", "significance", "interval", "breakdown")},
    "cls with toys": _on_poi("cls", **_toys),
    "scan": _on_poi("scan"),
    "contour": _on_model("contour", x="{poi}", y="{systematic}"),
    "impacts": _on_poi("impacts", workers=1),
    "impacts by intervals": _on_poi("impacts", method="interval", workers=1),
    "summary": _on_model("summary", workers=1),
    "summary with breakdowns": _on_model("summary", breakdowns=True, workers=1),
    "compatibility": _on_model("compatibility"),
    "gof": _on_model("gof", calctype="asymptotics"),
    "yields by source": _on_model("yields", by_source=True),
    "templates": _on_model("templates", parameter="{systematic}"),
    "coverage": _on_poi("coverage", **_toys),
    "report": _each_time(
        lambda case: hl.report(case.workspace, case.new.with_suffix(".html"), workers=1),
        "report {source} -o {new}.html --workers 1",
    ),
    "eft": _on_model("eft", kinds=FORMULAS),
    "fisher": _on_model("fisher"),
    "linearize": _verb("linearize", "{workspace}", kinds=FORMULAS),
    "unfold": _on_model("unfold", kinds=("histfactory", "datacards")),
    "compare": _verb("compare", "{model}", "{model}", words="{source} {file}", poi="{poi}"),
    "compare-fits": _each_time(
        lambda case: hl.compare_fits({"a": case.model, "b": case.model}),
        "compare-fits {source} --fit a=--asimov=prefit --fit b=",
    ),
    "leave-one-out": _on_poi("leave-one-out"),
    "poi-by-channel": _verb("poi-by-channel", "{workspace}", poi="{poi}"),
    "gof-by-channel": _on_model("gof-by-channel", calctype="asymptotics"),
    "bump-hunt": _on_poi("bump-hunt", **_MASSES),
    "f-test": _verb("f-test", "{workspace}", sample="c0/b0", max_order=2, kinds=SHAPES),
    "bias": _on_poi("bias", truth="{workspace}", **_MASSES)._replace(
        words="bias {source} --truth {file} --poi {poi} --scan mass --points 10 --workers 1"
    ),
    "publish": _each_time(
        lambda case: hl.publish(case.single, case.new, workers=1),
        "publish {single_file} -o {new} --workers 1",
    ),
    "verify": _verb("verify", "{release}", words="{release}", workers=1),
    "simplify": _verb("simplify", "{single}", words="{single_file} -o {new}.json", kinds=BINNED),
    "posterior": _on_poi("posterior", seed=1, workers=1, kinds=PLAIN),
    **{
        name: _verb(name, "{background}", "{signals}", words="{background} {signals}", **options)
        for name, options in (
            ("grid", {"workers": 1, "kinds": BINNED}),
            ("look-elsewhere", _toys | {"kinds": PLAIN}),
        )
    },
    "model-independent": _verb(
        "model-independent", "{single}", "c0[0]", words="{single_file} --region c0[0]", kinds=BINNED
    ),
    "check": _on_poi("check"),
    "validate": _verb("validate", "{file}", words="{file}"),
    "inspect": _verb("inspect", "{workspace}"),
    "blind": _edit("blind", "-c {channel}", channels="{channel}"),
    "unblind": Verb(lambda case: hl.load(case.blinded).unblind, "unblind {blinded}"),
    "rebin": _edit("rebin", "--merge 2", BINNED, merge=2),
    "smooth": _edit("smooth", "", BINNED),
    "symmetrize": _edit("symmetrize", ""),
    "decorrelate": _edit("decorrelate", "--modifier s[0-9]*", modifiers="s[0-9]*"),
    "merge-samples": _edit("merge-samples", "--sample b* --into b", PLAIN, samples="b*", into="b"),
    "scale": _edit("scale", "--lumi 2", lumi=2),
    "prune": _edit("prune", "--below 0.01", below=0.01),
    "rename": _edit("rename", "--sample b0 b", samples={"b0": "b"}),
    "combine": _each_time(
        lambda case: case.workspace.combine(hl.load(case.copy), join="outer"),
        "combine {source} {copy} --join outer",
    ),
    "sort": _edit("sort", ""),
    "digest": _edit("digest", ""),
    "diff": _verb("diff", "{workspace}", "{workspace}", words="{source} {file}"),
    "convert to HS3": _converting(".hs3.json", tuple(KINDS)),
    "convert to a card": _converting(".txt", ("histfactory", "datacards")),
    "json2xml": _converting(".xml", PLAIN)._replace(words="json2xml {file} --output-dir {new}"),
    "xml2json": Verb(lambda case: partial(hl.load_xml, case.xml), "xml2json {xml}", PLAIN),
    "patchset": Verb(
        lambda case: lambda: [*map((r := hl.load_release(case.release)).workspace, r)],
        "patchset verify {release}/BkgOnly.json {release}/patchset.json",
        PLAIN,
    ),
}
_PLOTS = dict.fromkeys(("pulls", "correlations", "impacts", "summary", "unfold", "scan"), PLAIN)
_PLOTS |= dict.fromkeys(
    ("contour", "breakdown", "leave-one-out", "cls with toys", "templates"), PLAIN
)
_PLOTS |= {"yields": PLAIN + SHAPES, "eft": FORMULAS, "fisher": FORMULAS, "bump-hunt": SHAPES}
_TABLES = "fit", "correlations", "impacts", "yields", "yields by source", "inspect", "unfold"
VERBS |= {f"plot of {name}": _plot(VERBS[name], kinds) for name, kinds in _PLOTS.items()}
VERBS |= {f"table of {name}": _table(VERBS[name]) for name in _TABLES}

# These read no model, so they have no size.
SIZELESS = {
    "poisson-interval": _verb("poisson-interval", 30, words="30", background=20, kinds=PLAIN),
    "binomial-interval": _verb("binomial-interval", 30, 100, words="30 100", kinds=PLAIN),
    "init": Verb(lambda case: None, "init {new}.json", PLAIN),
    "schema": Verb(lambda case: None, "schema", PLAIN),
    "completions": Verb(lambda case: None, "completions bash", PLAIN),
}
VERBS |= SIZELESS
