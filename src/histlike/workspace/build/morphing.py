"""A sample whose yields are interpolated, bin by bin, between templates at values of a parameter.

The interpolation is a piecewise polynomial. Its terms are the powers of the distance from the
nominal value, and at each other value the powers of the distance beyond it (the truncated power
basis). So every term is 0 at the nominal value.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, Unpack, get_args

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import listing
from histlike.workspace.build.declarations import SampleSpec, read_settings
from histlike.workspace.build.inputs import (
    Binned,
    Origin,
    choose,
    number,
    origin_of_call,
    read_with_variances,
)
from histlike.workspace.build.modifiers import ModifierSpec
from histlike.workspace.build.selection import Each, each
from histlike.workspace.build.terms import PoiSpec, SampleOptions, sample_with_terms, term_effects
from histlike.workspace.formula import quote_name

Method = Literal["smooth", "linear"]

_ROUNDING = 1e-10  # of a weight, at the distance between two neighbouring values


def morphing(
    name: str,
    parameter: str,
    templates: Mapping[float, Each[Binned]],
    *,
    method: Method = "smooth",
    nominal: float | None = None,
    bounds: tuple[float, float] | None = None,
    **options: Unpack[SampleOptions],
) -> list[SampleSpec | ModifierSpec | PoiSpec]:
    """Declare a sample by its yields at two or more values of a parameter, such as a mass.

    - `method`: "smooth" joins the templates by a not-a-knot cubic spline in each bin, and "linear"
      by straight lines. Beyond the outermost templates, both go on along the tangent.
    - `nominal`: the value at which the parameter starts, and to whose template the sample's
      systematics and MC statistics are relative. By default it is the middle one.
    - `bounds`: those of the parameter. By default they are the outermost values.
    - `channels`, `mc_stat`, `label`, `color`: as in `sample`.

    The parameter is a POI, unless the workspace names others.
    """
    origin = origin_of_call("morphing", name)
    if not isinstance(templates, Mapping):
        raise origin.error("needs a mapping from each value of the parameter to its yields.")
    values = _values(templates, origin)
    centre = (len(values) - 1) // 2
    if nominal is not None:
        if number(nominal, origin) not in values:
            known = listing(f"{value:g}" for value in values)
            raise origin.error(f"has no template at nominal={nominal:g}. Give one of {known}.")
        centre = values.index(nominal)
    basis = _basis(parameter, values, centre, method, origin)
    given = [each(templates[x], read_with_variances, origin.about(f" at {x:g}")) for x in values]
    weights = np.array(list(basis.values()))
    # The weights of a term add up to 0, and differences leave no rounding in a constant bin.
    effects = term_effects(list(basis), lambda rows: weights @ (rows - rows[centre]))
    limits = (values[0], values[-1]) if bounds is None else bounds
    settings = read_settings(origin, init=values[centre], bounds=limits)
    parts = sample_with_terms(origin, given[centre], [(given, effects)], settings, options)
    return [*parts, PoiSpec((parameter,))]


def morphing_weights(
    parameter: str, values: Iterable[float], *, method: Method = "smooth"
) -> dict[float, str]:
    """Return for each value the formula of its template's weight in `morphing`.

    As the formulas of normfactors, these morph between samples that have their own systematics.

    >>> morphing_weights("m", [10, 20])
    {10.0: '1 - 0.1*(m - 10.0)', 20.0: '0 + 0.1*(m - 10.0)'}
    """
    origin = origin_of_call("morphing_weights", parameter)
    points = _values(values, origin)
    centre = (len(points) - 1) // 2
    basis = _basis(parameter, points, centre, method, origin)

    def formula(j: int) -> str:
        factors = {text: float(row[j]) for text, row in basis.items() if row[j]}
        parts = (f" {'+-'[w < 0]} {abs(w)!r}*({text})" for text, w in factors.items())
        return f"{int(j == centre)}{''.join(parts)}"

    return {value: formula(j) for j, value in enumerate(points)}


def in_common_range(first: ModifierSpec, second: ModifierSpec) -> ModifierSpec:
    """Return the first of two morphings in one parameter, with the bounds that both allow."""
    assert first.settings
    assert second.settings
    lowers, uppers = zip(*first.settings["bounds"], *second.settings["bounds"], strict=True)
    lower, upper = max(lowers), min(uppers)
    if lower >= upper:
        raise second.origin.error(
            f"has no range in common with {first.origin.name!r}. Give both the same bounds."
        )
    start = float(np.clip(first.settings["inits"][0], lower, upper))
    return first._replace(settings=read_settings(first.origin, init=start, bounds=(lower, upper)))


def _values(given: Iterable[float], origin: Origin) -> list[float]:
    values = sorted(number(value, origin) for value in given)
    if len(set(values)) < max(len(values), 2):
        raise origin.error("needs templates at two or more different values of the parameter.")
    return values


def _basis(
    parameter: str, values: list[float], centre: int, method: Method, origin: Origin
) -> dict[str, Floats]:
    """Return the formula of each term, with the weight that each template has in it."""
    choose(origin, "method", method, get_args(Method))
    if not isinstance(parameter, str) or not parameter:
        raise origin.error(f"has the parameter {parameter!r:.40}. Give its name.")
    below, above = _derivatives(np.array(values), method)
    basis, spacing = {}, np.diff(values).min()
    for k, value in enumerate(values):
        distance = f"{quote_name(parameter)} {'+-'[value >= 0]} {abs(value)!r}"
        for power, (left, right) in enumerate(zip(below[:, k], above[:, k], strict=True), start=1):
            exponent = f"**{power}" * (power > 1)
            if k == centre:
                basis[f"({distance}){exponent}" if exponent else distance] = right, power
            if k > centre:
                basis[f"max({distance}, 0){exponent}"] = right - left, power
            else:
                basis[f"min({distance}, 0){exponent}"] = left - right, power
    rounded = {
        text: np.where(np.abs(row) * spacing**power > _ROUNDING, row, 0)
        for text, (row, power) in basis.items()
    }
    return {text: row for text, row in rounded.items() if row.any()}


def _derivatives(values: Floats, method: Method) -> tuple[Floats, Floats]:
    """Return the Taylor coefficients below and above each value, as [power, value, template]."""
    from scipy.interpolate import CubicSpline

    n, widths = len(values), np.diff(values)[:, None]
    if method == "linear":
        starts = ends = (np.diff(np.eye(n), axis=0) / widths)[None]
    else:
        starts = CubicSpline(values, np.eye(n)).c[2::-1]
        first, second, third = starts
        slopes = first + widths * (2 * second + 3 * widths * third)
        ends = np.array([slopes, second + 3 * widths * third, third])
    tangent = (np.arange(len(starts)) == 0)[:, None, None]
    return np.hstack([starts[:, :1] * tangent, ends]), np.hstack([starts, ends[:, -1:] * tangent])
