"""The options that several commands share."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike.cli.command import Access
from histlike.cli.output import say

if TYPE_CHECKING:
    from histlike.infer.problem import Options

WorkspacePath = Annotated[
    str,
    Argument(
        metavar="WORKSPACE",
        help="A workspace or HS3 file, gzipped or not, NAME.xml, or - for standard input.",
    ),
    Access.READ,
]
Patches = Annotated[
    list[str] | None,
    Option("--patch", "-p", metavar="FILE", help="A JSON patch to apply. Repeatable."),
    Access.READ,
]
SideFilePath = Annotated[
    str | None,
    Option(metavar="FILE", help="Labels, binning and groups, if not in NAME.meta.json."),
    Access.READ,
]
MeasurementName = Annotated[
    str | None, Option(metavar="NAME", help="The measurement to use, if not the first.")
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
        help="The parameter, if not the POI. Per bin: NAME[0].",
    ),
]
Workers = Annotated[
    int | None, Option(min=1, metavar="N", help="How many cores to use, if not all of them.")
]
ConfidenceLevel = Annotated[float, Option(help="The confidence level, as a fraction.")]
TestStatistic = Annotated[Literal["qtilde", "q"], Option(help="The test statistic.")]

_FIT, _PYHF = "Fitting", "Accepted for pyhf's sake, with no effect"


@dataclass(frozen=True)
class Source:
    """Where a workspace comes from."""

    workspace: WorkspacePath = "-"
    patch: Patches = None
    measurement: MeasurementName = None
    side_file: SideFilePath = None

    def load(self) -> "hl.Workspace":
        return hl.load(
            self.workspace,
            patches=self.patch or (),
            measurement=self.measurement,
            side_file=self.side_file,
        )


@dataclass(frozen=True)
class Fitting:
    """How a likelihood is built and fitted."""

    asimov: Annotated[
        bool,
        Option("--asimov", help="Stay blind: use pre-fit expected data.", rich_help_panel=_FIT),
    ] = False
    channel: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Fit only this channel: a name, a pattern or a role. Repeatable.",
            rich_help_panel=_FIT,
        ),
    ] = None
    fix: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=VALUE]",
            help="Hold a parameter, by default at its nominal value. Repeatable.",
            rich_help_panel=_FIT,
        ),
    ] = None
    optimizer: Annotated[
        Literal["auto", "newton", "minuit", "scipy"],
        Option(
            help="auto is Newton, confirmed and rescued by MIGRAD. scipy means auto.",
            rich_help_panel=_FIT,
        ),
    ] = "auto"
    normsys: Annotated[
        Literal["code4", "code1"] | None,
        Option(help="Interpolation of normsys: the workspace's, or code4.", rich_help_panel=_FIT),
    ] = None
    histosys: Annotated[
        Literal["code4p", "code0"] | None,
        Option(help="Interpolation of histosys: the workspace's, or code4p.", rich_help_panel=_FIT),
    ] = None
    backend: Annotated[
        Literal["numpy", "np", "jax", "pytorch", "torch", "tensorflow", "tf"],
        Option(metavar="NAME", show_default=False, rich_help_panel=_PYHF),
    ] = "numpy"
    optconf: Annotated[list[str] | None, Option(metavar="KEY=VALUE", rich_help_panel=_PYHF)] = None

    def model(self, source: Source) -> "hl.Model":
        if self.optconf:
            say("Note: --optconf is ignored. histlike converges every fit, or refuses it.")
        return source.load().model(source.measurement, normsys=self.normsys, histosys=self.histosys)

    @property
    def options(self) -> "Options":
        return {
            "asimov": self.asimov,
            "channels": self.channel or None,
            "fixed": dict(name_and_value(text, "--fix") for text in self.fix or ()),
            "optimizer": "auto" if self.optimizer == "scipy" else self.optimizer,
        }


def comma_separated(text: str | None) -> list[str] | None:
    return None if text is None else [each.strip() for each in text.split(",")]


def name_and_value(text: str, option: str) -> tuple[str, float | None]:
    name, _, value = text.rpartition("=")
    if not name:
        return text, None
    try:
        if math.isfinite(float(value)):
            return name, float(value)
    except ValueError:
        pass
    raise BadParameter(f"{value!r} in {text!r} is not a finite number.", param_hint=option)
