"""A sample whose yields are a polynomial in Wilson coefficients."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import listing
from histlike._util.values import counted, one_or_many
from histlike.workspace.build.declarations import SampleSpec, read_settings
from histlike.workspace.build.inputs import (
    Binned,
    Origin,
    number,
    origin_of_call,
    read_histogram,
    read_with_variances,
)
from histlike.workspace.build.modifiers import ModifierSpec
from histlike.workspace.build.selection import Each, Values, each
from histlike.workspace.build.terms import (
    PoiSpec,
    SampleOptions,
    TermInputs,
    read_formula,
    sample_with_terms,
    term_effects,
)
from histlike.workspace.formula import Formula, quote_name
from histlike.workspace.modifiers import TYPES

_BOUNDS = TYPES["term"].bounds
_SINGULAR = 1e-9  # a singular value of the benchmarks' matrix, as a share of the largest
_UNDETERMINED = 1e-6  # the weight of a term in the null space of that matrix


def eft(
    name: str,
    sm: Each[Binned],
    *,
    linear: Mapping[str, Each[Binned]] | None = None,
    quadratic: Mapping[str, Each[Binned]] | None = None,
    cross: Mapping[tuple[str, str], Each[Binned]] | None = None,
    bounds: tuple[float, float] = _BOUNDS,
    **options: Unpack[SampleOptions],
) -> list[SampleSpec | ModifierSpec | PoiSpec]:
    """Declare a sample with the yields sm + Σ cᵢ linearᵢ + Σ cᵢ² quadraticᵢ + Σ cᵢcⱼ crossᵢⱼ.

    - `linear`, `quadratic`: templates by coefficient. They may be negative.
    - `cross`: templates by pair of coefficients. Each pair counts once, so its template is the
      whole factor of cᵢcⱼ.
    - `bounds`: those of every coefficient. `parameter` gives one its own, and a label.
    - `channels`, `mc_stat`, `label`, `color`: as in `sample`.

    The coefficients start at 0, and are the POIs unless the workspace names others.
    """
    origin = origin_of_call("eft", name)
    products = [
        *(((c,), template) for c, template in _items(linear, "linear", origin)),
        *(((c, c), template) for c, template in _items(quadratic, "quadratic", origin)),
        *((_pair(key, origin), template) for key, template in _items(cross, "cross", origin)),
    ]
    if not products:
        raise origin.error("has no templates. Give some as linear=, quadratic= or cross=.")
    coefficients = _names((c for factors, _ in products for c in factors), origin)
    terms: dict[str, TermInputs] = {}
    for factors, template in products:
        if (formula := _product(sorted(factors, key=coefficients.index))) in terms:
            raise origin.error(f"has two templates for {formula}. Give their sum once.")
        given = each(template, read_histogram, origin.about(f" for {formula}"))
        terms[formula] = [given], term_effects([formula])
    nominal = each(sm, read_with_variances, origin)
    settings = read_settings(origin, init=0, bounds=bounds)
    parts = sample_with_terms(origin, nominal, terms.values(), settings, options)
    return [*parts, PoiSpec(coefficients)]


def eft_from_benchmarks(
    name: str,
    benchmarks: Iterable[tuple[Mapping[str, float], Each[Binned]]],
    *,
    terms: Iterable[str] | None = None,
    bounds: tuple[float, float] = _BOUNDS,
    **options: Unpack[SampleOptions],
) -> list[SampleSpec | ModifierSpec | PoiSpec]:
    """Declare a sample as `eft` does, from its whole yields at some values of the coefficients.

    - `benchmarks`: pairs of a point, such as {"ctG": 2}, and the yields there. A coefficient that
      a point leaves out is 0, so {} is the Standard Model.
    - `terms`: the formulas to solve for, each 0 in the Standard Model. By default these are all
      linear, quadratic and cross terms, so n coefficients need (n + 1)(n + 2)/2 points.
    - `bounds`, `channels`, `mc_stat`, `label`, `color`: as in `eft`.

    More points than are needed are fitted by least squares. A sample at {} is kept as it is.
    """
    origin = origin_of_call("eft_from_benchmarks", name)
    points, yields = _read_benchmarks(benchmarks, origin)
    coefficients = _names((c for point in points for c in point), origin)
    texts = _polynomial(coefficients) if terms is None else one_or_many(terms)
    formulas = [read_formula(text, origin) for text in dict.fromkeys(texts)]
    if not (coefficients and formulas):
        raise origin.error("has no term to solve for. Give points such as {'ctG': 2}.")
    columns = {c: np.array([0, *(point.get(c, 0) for point in points)]) for c in coefficients}
    design = np.array([_column(formula, columns, origin) for formula in formulas]).T
    is_sm = np.array([not any(point.values()) for point in points])
    weights = _solve(design, is_sm, [formula.text for formula in formulas], origin)
    nominal = Values(origin, read_with_variances, parts=tuple(zip(weights[0], yields, strict=True)))
    effects = term_effects([each.text for each in formulas], lambda rows: weights[1:] @ rows)
    settings = read_settings(origin, init=0, bounds=bounds)
    used = tuple(c for c in coefficients if any(c in formula.names for formula in formulas))
    parts = sample_with_terms(origin, nominal, [(yields, effects)], settings, options)
    return [*parts, PoiSpec(used)]


def _items(given: Mapping[Any, Any] | None, option: str, origin: Origin) -> Iterable[Any]:
    if not isinstance(given, Mapping | None):
        raise origin.error(f"has {option}={given!r:.40}. Give a mapping, with a template by key.")
    return (given or {}).items()


def _pair(key: object, origin: Origin) -> tuple[str, ...]:
    if not isinstance(key, tuple) or len(key) != 2 or key[0] == key[1]:
        raise origin.error(f"has the key {key!r:.40} in cross. Give two different coefficients.")
    return key


def _names(given: Iterable[Any], origin: Origin) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(given))
    for name in names:
        if not isinstance(name, str) or name.split() != [name] or {*name} & {*",[#\\"}:
            raise origin.error(
                f"has the coefficient {name!r:.40}. Give a name without spaces, commas, [, # or \\."
            )
    return names


def _product(factors: Sequence[str]) -> str:
    """Return the formula of one or two factors.

    >>> _product(["a", "a"]), _product(["a", "c-1"])
    ('a**2', "a*'c-1'")
    """
    quoted = [quote_name(name) for name in factors]
    return f"{quoted[0]}**2" if len(set(factors)) < len(factors) else "*".join(quoted)


def _polynomial(names: Sequence[str]) -> list[str]:
    factors = [*([c] for c in names), *([c, c] for c in names), *combinations(names, 2)]
    return [_product(each) for each in factors]


def _read_benchmarks(
    benchmarks: Iterable[Any], origin: Origin
) -> tuple[list[dict[str, float]], list[Values[Any]]]:
    points, yields = [], []
    for pair in benchmarks if isinstance(benchmarks, Iterable) else [benchmarks]:
        match pair:
            case (Mapping() as point, given):
                at = origin.about(f" at {dict(point)}")
                points.append({key: number(value, at) for key, value in point.items()})
                yields.append(each(given, read_with_variances, at))
            case _:
                raise origin.error(
                    f"has the benchmark {pair!r:.40}. Give pairs such as ({{'ctG': 2}}, yields)."
                )
    return points, yields


def _column(formula: Formula, columns: Mapping[str, Floats], origin: Origin) -> Floats:
    """Return a formula at each point. The first entry of `columns` is the Standard Model."""
    if unknown := [name for name in formula.names if name not in columns]:
        raise origin.error(f"has the term {formula.text!r}, but no point sets {listing(unknown)}.")
    values = formula.evaluate(columns) + np.zeros_like(next(iter(columns.values())), float)
    if values[0] != 0 or not np.isfinite(values).all():
        raise origin.error(
            f"has the term {formula.text!r}. Give one that is 0 where all coefficients are, and "
            "finite at every point."
        )
    column: Floats = values[1:]
    return column


def _solve(design: Floats, is_sm: Floats, texts: Sequence[str], origin: Origin) -> Floats:
    """Return as rows the weights of the benchmarks in the Standard Model and in each term."""
    whole = np.column_stack([np.ones(len(design)), design])
    scales = np.where(whole.any(axis=0), np.abs(whole).max(axis=0), 1)
    _, singular, vectors = np.linalg.svd(whole / scales)
    if len(null := vectors[np.count_nonzero(singular > _SINGULAR * singular[0]) :]):
        names = ["the Standard Model", *map(repr, texts)]
        lost = [names[k] for k in np.flatnonzero(np.abs(null).max(axis=0) > _UNDETERMINED)]
        shown = ", ".join(lost[:8]) + f" and {len(lost) - 8} more" * (len(lost) > 8)
        raise origin.error(
            f"has {counted(len(design), 'point')}, which do not determine {shown}. Add at least "
            f"{counted(len(null), 'point')}, or list fewer terms=. A coefficient needs two values "
            "besides 0, and a cross term needs a point at which both are not 0."
        )
    if not is_sm.any():
        weights: Floats = np.linalg.pinv(whole / scales) / scales[:, None]
        return weights
    sm, of_terms = is_sm / is_sm.sum(), np.linalg.pinv(design / scales[1:]) / scales[1:, None]
    return np.vstack([sm, of_terms - np.outer(of_terms.sum(axis=1), sm)])
