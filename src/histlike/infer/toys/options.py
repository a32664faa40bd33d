"""The options of toys, beside those that every question takes."""

from collections.abc import Sequence
from typing import Literal, cast

from histlike._util.errors import HistlikeError, listing
from histlike._util.files import FilePath
from histlike._util.parallel import Workers
from histlike.infer.problem import Options

Sampling = Literal["frequentist", "hybrid"]


class ToyOptions(Options, total=False):
    """With `toys` or `merge`, the answer comes from pseudo-experiments.

    - `toys`: how many to throw for each hypothesis.
    - `seed`: the same seed gives the same numbers. Without one, the result records that used.
    - `sampling`: "frequentist" throws counts and auxiliary data at the conditional fit. "hybrid"
      draws the nuisance parameters from their constraints, and throws only counts.
    - `resume`: a file that keeps the toys as they are done, from which a later call continues.
    - `merge`: such files from other runs, whose toys are pooled with this run's.
    """

    toys: int | None
    seed: int | None
    sampling: Sampling
    workers: Workers
    resume: FilePath | None
    merge: Sequence[FilePath] | None


_TOY_KEYS = ToyOptions.__annotations__.keys() - Options.__annotations__.keys()


def wants_toys(options: ToyOptions, precision: float | None = None) -> bool:
    if precision is not None and not 1e-3 <= precision < 1:
        raise HistlikeError(
            f"The precision is {precision}. Give a fraction from 0.001 up, as 0.01."
        )
    if options.get("toys") is not None or options.get("merge"):
        return True
    given = {"precision": precision, "seed": options.get("seed"), "resume": options.get("resume")}
    if idle := [key for key, value in given.items() if value is not None]:
        raise HistlikeError(f"Only toys use {listing(idle)}. Say how many toys to throw.")
    return False


def without_toys(options: ToyOptions) -> Options:
    return cast(Options, {key: value for key, value in options.items() if key not in _TOY_KEYS})
