"""The options that ask for toys."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from histlike.cli.command import Access
from histlike.cli.options import Fitting, Workers
from histlike.cli.plotting import Plotting

if TYPE_CHECKING:
    from histlike.infer.toys.options import ToyOptions

_DEFAULT_TOYS = 2000  # as in pyhf


def _option(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="Toys", **settings)


Seed = Annotated[
    int | None, _option(metavar="S", min=0, help="By default a new one, which is reported.")
]
Precision = Annotated[
    float | None, _option(metavar="X", help="Throw more, until this relative uncertainty.")
]


@dataclass(frozen=True)
class Toys:
    calctype: Annotated[
        Literal["asymptotics", "toybased"] | None,
        _option(help="By default asymptotics, unless --toys or --merge is given."),
    ] = None
    toys: Annotated[
        int | None, _option(metavar="N", min=1, help=f"How many; by default {_DEFAULT_TOYS}.")
    ] = None
    seed: Seed = None
    sampling: Annotated[
        Literal["frequentist", "hybrid"],
        _option(help="Throw at the conditional fits, or from the constraints."),
    ] = "frequentist"
    resume: Annotated[
        Path | None,
        _option(metavar="FILE", help="Keep the toys here, and continue from those kept."),
        Access.WRITE,
    ] = None
    merge: Annotated[
        list[Path] | None,
        _option(metavar="FILE", help="Pool the toys that another run kept. Repeatable."),
        Access.READ,
    ] = None
    workers: Workers = None

    def __post_init__(self) -> None:
        if self.calctype == "asymptotics" and (self.toys or self.merge):
            raise BadParameter("Toys need --calctype toybased.", param_hint="--calctype")

    @property
    def wanted(self) -> bool:
        return bool(self.calctype == "toybased" or self.toys or self.merge)

    def needed_for(self, plotting: Plotting) -> None:
        if plotting.plot and not self.wanted:
            raise BadParameter(
                "This plot shows toys: add --calctype toybased.", param_hint="--plot"
            )

    def options(self, fitting: Fitting) -> "ToyOptions":
        return {
            **fitting.options,
            "toys": self.toys or (_DEFAULT_TOYS if self.wanted and not self.merge else None),
            "seed": self.seed,
            "sampling": self.sampling,
            "resume": self.resume,
            "merge": self.merge,
            "workers": self.workers,
        }
