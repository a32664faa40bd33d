"""Commands that give exact intervals for one count, and need no workspace."""

from typing import Annotated, Literal

from typer import Argument, Option

import histlike as hl
from histlike.cli.output import Output
from histlike.cli.plotting import Plotting

_Level = Annotated[float | None, Option(help="The confidence level, if not that of 1σ.")]
_Ordering = Annotated[
    Literal["feldman-cousins", "central", "upper", "lower"],
    Option(help="The kind of interval. upper and lower are one-sided limits."),
]
_Between = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="The range of the belt, if not around the interval."),
]


def poisson_interval(
    observed: Annotated[int, Argument(help="The number of events.")],
    output: Output,
    plotting: Plotting,
    background: Annotated[float, Option("--background", "-b", help="The mean background.")] = 0,
    cl: _Level = None,
    ordering: _Ordering = "feldman-cousins",
    monotonic: Annotated[
        bool, Option(help="Adjust the upper end as Feldman and Cousins' tables do.")
    ] = True,
    between: _Between = None,
) -> None:
    """Find the exact interval for a signal over a known background."""
    result = hl.poisson_interval(
        observed,
        background=background,
        cl=_level(cl),
        ordering=ordering,
        monotonic=monotonic,
        between=between,
    )
    output.show(result)
    plotting.save(result)


def binomial_interval(
    successes: Annotated[int, Argument(help="How many passed.")],
    trials: Annotated[int, Argument(help="How many were tried.")],
    output: Output,
    plotting: Plotting,
    cl: _Level = None,
    ordering: _Ordering = "feldman-cousins",
    between: _Between = None,
) -> None:
    """Find the exact interval for an efficiency. The central ordering is Clopper-Pearson."""
    result = hl.binomial_interval(
        successes, trials, cl=_level(cl), ordering=ordering, between=between
    )
    output.show(result)
    plotting.save(result)


def _level(cl: float | None) -> float:
    from histlike.infer.levels import ONE_SIGMA

    return ONE_SIGMA if cl is None else cl
