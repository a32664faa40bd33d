"""Options that several commands share: the input, the fit and the toys."""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError, listing
from histlike.cli.command import Access
from histlike.cli.datacards import MASS_HELP, CardOptions, card_option
from histlike.cli.help import IGNORED
from histlike.cli.output import say

if TYPE_CHECKING:
    from histlike.infer.options import FitKeywords, ToyKeywords


_input_option = partial(Option, rich_help_panel="Input")
Patches = Annotated[
    list[str] | None,
    _input_option("--patch", "-p", metavar="FILE", help="A JSON patch to apply. Repeatable."),
    Access.READ,
]
SideFilePath = Annotated[
    str | None,
    _input_option(metavar="FILE", help="Labels, binning and groups, if not in NAME.meta.json."),
    Access.READ,
]
MeasurementName = Annotated[
    str | None, _input_option(metavar="NAME", help="The measurement to use, if not the first.")
]
Poi = Annotated[
    str | None, Option(metavar="NAME", help="The parameter of interest, if not the measurement's.")
]
Parameter = Annotated[
    str | None,
    Option(
        "--parameter",
        "--poi",
        metavar="NAME",
        help="The parameter, if not the POI. That of one bin is spelt NAME[0].",
    ),
]
Groups = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=PATTERN,...",
        help="A group, such as 'Jets=JES*,JER*', in place of the side file's. Repeatable.",
    ),
]
Workers = Annotated[
    int | None, Option(min=1, metavar="N", help="How many cores to use, if not all of them.")
]
ConfidenceLevel = Annotated[float, Option(metavar="FRACTION", help="The confidence level.")]
Level = Annotated[
    float, Option(metavar="FRACTION", help="The confidence level.", show_default="0.6827, or 1σ")
]
IgnoreDigest = Annotated[
    bool, Option("--ignore-digest", help="Accept a background whose digest is not the patchset's.")
]
Ordering = Literal["feldman-cousins", "central", "upper", "lower"]

_fit_option = partial(Option, rich_help_panel="Fitting")
_toy_option = partial(Option, rich_help_panel="Toys")
_pyhf_option = partial(Option, rich_help_panel=IGNORED)
_DEFAULT_TOYS = 2000  # as in pyhf
Toys = Annotated[int | None, _toy_option(metavar="N", min=1, help="The number of toys.")]
SEED_HELP = "The random seed. By default a new one is drawn, and reported."
Seed = Annotated[int | None, _toy_option(metavar="N", min=0, help=SEED_HELP)]
Precision = Annotated[
    float | None, _toy_option(metavar="FRACTION", help="Add toys until the result is this precise.")
]


@dataclass(frozen=True)
class Input(CardOptions):
    """The options that name a workspace, or the datacards that make one."""

    files: Annotated[
        list[str],
        Argument(
            metavar="WORKSPACE",
            help="A workspace, HS3 file, datacard or top-level XML file. Without one, or with -, "
            "standard input is read. Several datacards, as FILE or LABEL=FILE, are joined.",
            show_default=False,
        ),
        Access.READ,
    ] = ("-",)  # type: ignore[assignment]

    @property
    def workspace(self) -> Any:
        return self.source_of(self.files)


@dataclass(frozen=True)
class Source(Input):
    """The options that name a workspace, its patches, its measurement and its side file."""

    mass: Annotated[float | None, card_option("--mass", "-m", metavar="M", help=MASS_HELP)] = None
    patch: Patches = None
    measurement: MeasurementName = None
    side_file: SideFilePath = None

    @property
    def load_options(self) -> dict[str, Any]:
        patches = self.patch or ()
        return {"patches": patches, "measurement": self.measurement, "side_file": self.side_file}

    def load(self) -> "hl.Workspace":
        return hl.load(self.workspace, **self.load_options)


@dataclass(frozen=True)
class Fitting:
    """The options for compiling and fitting a model."""

    asimov: Annotated[
        bool, _fit_option("--asimov", help="Fit the pre-fit Asimov data, to stay blind.")
    ] = False
    asimov_in: Annotated[
        list[str] | None,
        _fit_option(
            metavar="NAME",
            help="Give this channel, and the blinded bins, the Asimov data of a background-only "
            "fit to the real data of the others. Spelt as for --channel, or 'blinded'. Repeatable.",
        ),
    ] = None
    inject: Annotated[
        list[str] | None,
        _fit_option(
            metavar="[NAME=]VALUE",
            help="The value of the POI, or of NAME, in the Asimov data. Repeatable.",
        ),
    ] = None
    channel: Annotated[
        list[str] | None,
        _fit_option(
            metavar="NAME",
            help="Fit only this channel: a name, a pattern, a role, or bins as in 'SR[2-5]'. "
            "'!NAME' leaves it out. Repeatable.",
        ),
    ] = None
    fix: Annotated[
        list[str] | None,
        _fit_option(
            metavar="NAME[=VALUE]",
            help="Fix a parameter, a pattern, a group or 'systematics', by default at its nominal "
            "value. '!NAME' makes an exception. Repeatable.",
        ),
    ] = None
    optimizer: Annotated[
        Literal["auto", "newton", "minuit", "scipy"],
        _fit_option(
            help="auto is Newton's method, with MIGRAD as check and fallback. scipy means auto."
        ),
    ] = "auto"
    normsys: Annotated[
        Literal["code4", "code1"] | None,
        _fit_option(help="The interpolation, if not the workspace's or code4."),
    ] = None
    histosys: Annotated[
        Literal["code4p", "code0"] | None,
        _fit_option(help="The interpolation, if not the workspace's or code4p."),
    ] = None
    backend: Annotated[
        Literal["numpy", "np", "jax", "pytorch", "torch", "tensorflow", "tf"],
        _pyhf_option(metavar="NAME", show_default=False),
    ] = "numpy"
    optconf: Annotated[list[str] | None, _pyhf_option(metavar="KEY=VALUE")] = None

    @property
    def options(self) -> "FitKeywords":
        return {
            "asimov": self.asimov,
            "asimov_in": self.asimov_in or None,
            "inject": _injected(self.inject) if self.inject else None,
            "channels": self.channel or None,
            "fixed": dict(name_and_value(text, "--fix") for text in self.fix or ()),
            "optimizer": "auto" if self.optimizer == "scipy" else self.optimizer,
        }


@dataclass(frozen=True)
class ModelFitting(Fitting, Source):
    """The options of a command that fits one workspace."""

    def model(self) -> "hl.Model":
        if self.optconf:
            say("Note: --optconf is ignored. histlike converges every fit, or refuses it.")
        return self.load().model(self.measurement, normsys=self.normsys, histosys=self.histosys)


@dataclass(frozen=True)
class ToyFitting(ModelFitting):
    """The options of a command that can use pseudo-experiments."""

    calctype: Annotated[
        Literal["asymptotics", "toybased"] | None,
        _toy_option(help="By default asymptotics, unless --toys or --merge is given."),
    ] = None
    toys: Annotated[
        int | None,
        _toy_option(metavar="N", min=1, help=f"Use N toys. toybased alone means {_DEFAULT_TOYS}."),
    ] = None
    seed: Seed = None
    sampling: Annotated[
        Literal["frequentist", "hybrid"],
        _toy_option(
            help="frequentist throws toys at the conditional fit, and hybrid draws the nuisance "
            "parameters from their constraints."
        ),
    ] = "frequentist"
    resume: Annotated[
        Path | None,
        _toy_option(metavar="FILE", help="Save the toys in this file, and resume from it."),
        Access.WRITE,
    ] = None
    merge: Annotated[
        list[Path] | None,
        _toy_option(metavar="FILE", help="Add the toys that another run saved. Repeatable."),
        Access.READ,
    ] = None
    workers: Workers = None

    def __post_init__(self) -> None:
        if self.calctype == "asymptotics" and (self.toys or self.merge):
            raise BadParameter("Toys need --calctype toybased.", param_hint="--calctype")

    @property
    def uses_toys(self) -> bool:
        return bool(self.calctype == "toybased" or self.toys or self.merge)

    def require_toys_for(self, plot: Path | None) -> None:
        if plot and not self.uses_toys:
            raise BadParameter(
                "This plot shows toys: add --calctype toybased.", param_hint="--plot"
            )

    @property
    def toy_options(self) -> "ToyKeywords":
        return {
            **self.options,
            "toys": self.toys or (_DEFAULT_TOYS if self.uses_toys and not self.merge else None),
            "seed": self.seed,
            "sampling": self.sampling,
            "resume": self.resume,
            "merge": self.merge,
            "workers": self.workers,
        }


def number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a number.", param_hint=option) from None


def numbers(text: str | None, option: str) -> list[float] | None:
    """Parse numbers with commas between them."""
    return None if text is None else [number(each, option) for each in text.split(",")]


def raise_if_failed(result: "hl.GridResult | hl.LookElsewhereResult") -> None:
    """End a command whose result is printed, but lacks some of its points."""
    if failed := result.failed:
        raise HistlikeError(f"{len(failed)} of {len(result)} points failed: {listing(failed, 20)}.")


def _injected(texts: list[str]) -> float | dict[str, float]:
    """Parse one VALUE for the POI, or any number of NAME=VALUE."""
    if len(texts) == 1 and "=" not in texts[0]:
        return number(texts[0], "--inject")
    pairs = dict(name_and_value(text, "--inject") for text in texts)
    if None in pairs.values():
        raise BadParameter("Give one number, or NAME=VALUE each time.", param_hint="--inject")
    return {name: value for name, value in pairs.items() if value is not None}


def named_lists(texts: list[str] | None, option: str, *, bare: bool = False) -> Any:
    """Parse each NAME=PATTERN,... into a mapping, or None. A `bare` pattern is its own name."""
    lists: dict[str, list[str]] = {}
    for text in texts or ():
        name, equals, patterns = text.partition("=")
        if not (name and (patterns or (bare and not equals))):
            raise BadParameter(f"{text!r} is not NAME=PATTERN.", param_hint=option)
        parts = re.split(r",(?![^[]*\])", patterns or name)  # not at a comma in SR[0,2]
        lists.setdefault(name, []).extend(part.strip() for part in parts)
    return lists or None


def comma_separated(text: str | None) -> list[str] | None:
    return None if text is None else [each.strip() for each in text.split(",")]


def name_and_value(text: str, option: str) -> tuple[str, float | None]:
    """Parse NAME or NAME=VALUE. An error message names `option`."""
    name, _, value = text.rpartition("=")
    if not name:
        return text, None
    try:
        if math.isfinite(float(value)):
            return name, float(value)
    except ValueError:
        pass
    raise BadParameter(f"{value!r} in {text!r} is not a finite number.", param_hint=option)
