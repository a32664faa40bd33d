"""Commands for searches in a smooth spectrum: the bump hunt, the F-test and the bias test."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import histlike as hl
from histlike.cli.command import Access
from histlike.cli.options import (
    ConfidenceLevel,
    ModelFitting,
    Poi,
    Seed,
    Toys,
    Workers,
    number,
    numbers,
    raise_if_failed,
)
from histlike.cli.output import Output, OutputWithPlot

_MASS = Option(metavar="NAME", help="The mass parameter, which is held at each value in turn.")


@dataclass(frozen=True)
class _Masses:
    """The options that choose the masses to test."""

    between: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The range of the mass, if not its bounds."),
    ] = None
    points: Annotated[
        int | None,
        Option(metavar="N", help="Use N even steps, in place of half the signal's width."),
    ] = None
    masses: Annotated[
        str | None, Option(metavar="A,B,...", help="The masses, in place of a range.")
    ] = None

    @property
    def arguments(self) -> dict[str, Any]:
        masses = numbers(self.masses, "--masses")
        return {"between": self.between, "points": self.points, "masses": masses}


@dataclass(frozen=True)
class _Toys:
    """The options of toys that are thrown only on request."""

    toys: Toys = None
    seed: Seed = None
    workers: Workers = None


def bump_hunt(
    fitting: ModelFitting,
    output: OutputWithPlot,
    scan: Annotated[str, _MASS],
    grid: _Masses,
    throwing: _Toys,
    cl: ConfidenceLevel = 0.95,
    poi: Poi = None,
) -> None:
    """Scan a mass: limits, local p-values, and the global significance of the largest excess."""
    arguments: dict[str, Any] = {**grid.arguments, **vars(throwing), **fitting.options}
    result = hl.bump_hunt(fitting.model(), scan, cl=cl, poi=poi, **arguments)
    output.show_and_plot(result)
    raise_if_failed(result)


def f_test(
    fitting: ModelFitting,
    output: Output,
    throwing: _Toys,
    against: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="A workspace with more parameters, to test next. Repeatable."),
        Access.READ,
    ] = None,
    sample: Annotated[
        str | None,
        Option(metavar="NAME", help="The sample whose order to vary, or CHANNEL/SAMPLE."),
    ] = None,
    max_order: Annotated[int, Option(metavar="N", help="The highest order to try.")] = 6,
    signal: Annotated[
        bool, Option("--signal", help="Fit the POI too, which is otherwise fixed at 0.")
    ] = False,
    cl: ConfidenceLevel = 0.95,
) -> None:
    """Find the order of a background function beyond which the fit does not improve."""
    others = [replace(fitting, files=[file]).model() for file in against or ()]
    models = [fitting.model(), *others] if others else fitting.load()
    arguments: dict[str, Any] = {**vars(throwing), **fitting.options}
    arguments |= {} if others else {"normsys": fitting.normsys, "histosys": fitting.histosys}
    result = hl.f_test(
        models, sample=sample, max_order=max_order, signal=signal, cl=cl, **arguments
    )
    output.show(result)


def bias(
    fitting: ModelFitting,
    output: OutputWithPlot,
    grid: _Masses,
    throwing: _Toys,
    truth: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="A workspace with the true background, as a function or a template. Repeatable. "
            "By default the workspace itself, with each choice of any envelope.",
        ),
        Access.READ,
    ] = None,
    scan: Annotated[str | None, _MASS] = None,
    poi: Poi = None,
) -> None:
    """Fit data from another background, for the spurious signal and the bias of the pull.

    Each --inject VALUE is one test, and by default the only value is 0.
    """
    names = [Path(file).name for file in truth or ()]
    names = names if len(set(names)) == len(names) else truth or []
    truths = dict(zip(names, map(hl.load, truth or ()), strict=True))
    arguments: dict[str, Any] = {**grid.arguments, **vars(throwing)}
    arguments |= replace(fitting, inject=None).options
    arguments["inject"] = [number(text, "--inject") for text in fitting.inject or ["0"]]
    result = hl.bias(fitting.model(), truths, scan=scan, poi=poi, **arguments)
    output.show_and_plot(result)
