"""Declarations of parametric shapes and of unbinned channels."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats
from histlike._util.values import Json, plain
from histlike.workspace.build.declarations import ChannelSpec, Label, ShapeSpec, channel, read_shape
from histlike.workspace.build.inputs import Origin, choose, origin_of_call
from histlike.workspace.events import is_range
from histlike.workspace.presentation import Role
from histlike.workspace.shapes import SHAPE_TYPES


def shape(type: str, **arguments: Any) -> ShapeSpec:
    """Declare a density in a channel's observable, to give to `sample`.

    Each argument is a number, or a formula of what `parameter` and the modifiers declare.

    - "gaussian": `mean`, `sigma`. "voigtian": those, and the full `width` of the Breit–Wigner.
    - "crystal_ball": `mean`, `sigma`, and `alpha_left` with `n_left`, `alpha_right` with `n_right`,
      or both pairs.
    - "exponential": `slope`. "power": `exponent`.
    - "bernstein", "chebyshev": `coefficients`, from order 0 and from order 1.
    - "formula": `density`, which may use the observable too.
    - "sum": `shapes` by name, and the `fractions` of all but one, by name.
    - "envelope": `shapes` by name, of which each fit takes the best, and a `penalty`.
    """
    origin = origin_of_call("shape", type)
    choose(origin, "type", type, tuple(SHAPE_TYPES))
    if isinstance(parts := arguments.get("shapes"), Mapping):
        arguments["shapes"] = {name: read_shape(each, origin).json for name, each in parts.items()}
    return ShapeSpec(origin, {"type": type, **plain(arguments)})


def unbinned(
    name: str,
    events: ArrayLike | None = None,
    *,
    between: tuple[float, float],
    observable: str = "x",
    weights: ArrayLike | None = None,
    blind: bool | tuple[float, float] | Iterable[tuple[float, float]] = False,
    flow: Literal["drop"] | None = None,
    role: Role | None = None,
    axis: Label | None = None,
    label: Label | None = None,
) -> ChannelSpec:
    """Declare a region of events, given as a NumPy or awkward array. Without them it is blind.

    - `between`, `observable`: the range of the events' variable, and its name in formulas.
    - `weights`: one for each event.
    - `blind`: True, or one or several ranges of the observable.
    - `flow`: "drop" leaves out the events beyond the range, which are otherwise an error.
    - `role`, `axis`, `label`: as for `channel`.
    """
    declared = channel(name, role=role, axis=axis, label=label)
    origin = declared.origin
    choose(origin, "flow", flow, ("drop",))
    if not is_range(ends := plain(between)):
        raise origin.error(f"has between={between!r:.40}. Give two numbers, the lower one first.")
    columns = {"events": _column([] if events is None else events, "events", origin)}
    if weights is not None:
        columns["weights"] = _column(weights, "weights", origin)
    if flow and len({len(each) for each in columns.values()}) == 1:
        beyond = (columns["events"] < ends[0]) | (columns["events"] > ends[1])
        columns = {key: each[~beyond] for key, each in columns.items()}
    marks = {**declared.extensions, "blind": events is None or _blind_mark(blind, origin)}
    observation = {key: each.tolist() for key, each in columns.items()}
    return replace(
        declared,
        observable={"name": observable, "range": ends},
        extensions=observation | {key: mark for key, mark in marks.items() if mark},
    )


def _column(source: Any, what: str, origin: Origin) -> Floats:
    """Return one number for each event. The error shows none, as they may be blinded."""
    try:
        array = np.asanyarray(source)
        usable = array.ndim == 1 and array.dtype.kind in "iuf" and not np.ma.is_masked(array)
    except (TypeError, ValueError):  # It is jagged, or has missing values.
        usable = False
    if not usable:
        raise origin.error(
            f"has {what} that are not one number each. Give a flat array with none missing: "
            "ak.flatten and ak.drop_none make one of an awkward array."
        )
    return np.asarray(array, dtype=np.float64)


def _blind_mark(blind: Any, origin: Origin) -> Json:
    if type(mark := plain(blind)) is bool:
        return mark
    ranges = [mark] if is_range(mark) else mark
    if not (isinstance(ranges, list) and all(map(is_range, ranges))):
        raise origin.error(f"has blind={blind!r:.40}. Give True, or a range such as (120, 130).")
    return ranges
