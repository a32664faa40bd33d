"""The one place where the arguments of public functions are checked.

An argument's type comes from its annotation. Its range comes from its name, because an option
means the same in every function.
"""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from histlike._util.errors import ArgumentError, listing, suggestion
from histlike._util.progress import shown

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str  # such as "a whole number"


def _whole(least: int, most: float = math.inf) -> _Rule:
    span = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
    return _Rule(lambda n: least <= n <= most, f"a whole number{span}")


_ANYTHING = _Rule(lambda _: True, "")
# These hold for every number in the argument of that name.
_RANGES = {
    "above": _Rule(lambda x: 0 <= x <= 1, "a correlation from 0 to 1"),
    "background": _Rule(lambda x: 0 <= x <= 1e9, "a mean from 0 to 1e9"),
    "between": _Rule(math.isfinite, "two finite numbers, the lower first"),
    "chains": _whole(2),
    "cl": _Rule(lambda x: 0 < 1 - x < 1, "a confidence level as a fraction, such as 0.95"),
    "draws": _whole(100),
    "inject": _Rule(math.isfinite, "a finite number, or one for each name"),
    "inner_toys": _whole(1, 1_000_000),
    "mu": _Rule(
        lambda x: 0 <= x < math.inf,
        "one number from 0 up, as in cls(model, mu). For a curve, use histlike.cls_scan",
    ),
    "n_bins": _whole(1, 100_000),
    "per_width": _Rule(lambda x: 0 < x < math.inf, "True, False or a positive width"),
    "points": _whole(2, 100_000),
    "precision": _Rule(lambda x: 1e-3 <= x < 1, "a fraction from 0.001 up, such as 0.01"),
    "seed": _Rule(lambda n: 0 <= n <= 2**63, "a whole number, 0 or more and at most 2**63"),
    "signal_scale": _Rule(lambda x: 0 < x < math.inf, "a positive factor"),
    "target_accept": _Rule(lambda x: 0 < x < 1, "a fraction, such as 0.95"),
    "timeout": _Rule(lambda x: 0 < x < math.inf, "a positive number of seconds"),
    "tolerance": _Rule(lambda x: 0 <= x < math.inf, "a fraction, such as 0.001"),
    "top": _whole(1),
    "top_impacts": _whole(1),
    "toys": _whole(1, 100_000_000),
    "values": _Rule(math.isfinite, "names, or a finite number for each name"),
    **dict.fromkeys(
        ("x_range", "y_range", "ratio_range"),
        _Rule(math.isfinite, "two finite numbers, the lower first"),
    ),
}
# These replace the annotation. Documents are checked by their readers, which can name the place.
_BY_NAME = {
    "workers": _Rule(
        lambda x: x is None or (type(x) is int and x > 0) or hasattr(x, "submit"),
        "1 or more threads, an executor of concurrent.futures, a Dask Client, or None",
    ),
    "patches": _Rule(
        lambda x: isinstance(x, Iterable | os.PathLike) or hasattr(x, "operations"),
        "a list of patches, or of their files",
    ),
    "side_file": _ANYTHING,
    "sources": _Rule(
        lambda x: isinstance(x, Iterable | os.PathLike) or hasattr(x, "model"),
        "a workspace or its file, or several",
    ),
}
_NOUNS = {bool: "True or False", str: "a string", os.PathLike: "a path", NoneType: "None"}
# `poi=` is another spelling of each of these.
_CHOSEN_PARAMETER = ("parameter", "pois", "values")


def checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a public function raise `ArgumentError` for an argument of a wrong name, type or value.

    The function receives iterators as lists, and NumPy's scalars as Python's. A long call
    shows progress.
    """
    parameters = inspect.signature(function).parameters.values()
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    hints = {p.name: p.annotation for p in parameters if p.kind < p.VAR_KEYWORD}
    hints = {name: Any if hint is inspect.Parameter.empty else hint for name, hint in hints.items()}
    alias = next((n for n in _CHOSEN_PARAMETER if n in hints and "poi" not in hints), None)
    shared = shared_keywords(function)
    is_open = not shared and any(p.kind is p.VAR_KEYWORD for p in parameters)
    known = hints.keys() | (shared.__annotations__ if shared else ())

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> _R:
        if alias and "poi" in kwargs:
            if alias in kwargs or alias in positional[: len(args)]:
                raise ArgumentError(f"'poi' and {alias!r} mean the same. Give only one of them.")
            kwargs[alias] = kwargs.pop("poi")
        if not is_open and (unknown := sorted(kwargs.keys() - known)):
            raise ArgumentError(
                f"There is no option {listing(unknown)}.{suggestion(unknown[0], known)}"
            )
        args, kwargs = tuple(map(_plain, args)), {k: _plain(v) for k, v in kwargs.items()}
        for name, value in (*zip(positional, args, strict=False), *kwargs.items()):
            check_argument(name, value, hints.get(name, Any))
        return function(*args, **kwargs)

    return shown(call)


def shared_keywords(function: Callable[..., Any]) -> Any:
    """Return the `TypedDict` that a function's `**options` are annotated with, or None."""
    parameters = inspect.signature(function).parameters.values()
    return next(
        (a for p in parameters if p.kind is p.VAR_KEYWORD for a in get_args(p.annotation)), None
    )


def check_argument(name: str, value: Any, hint: Any) -> None:
    """Raise `ArgumentError` unless a value has the type `hint`, and the range of its name."""
    if not (rule := _rule(name, hint)).accepts(value):
        remedy = (
            f". Give {_RANGES[name].wanted}" if name in _RANGES else f", but must be {rule.wanted}"
        )
        raise ArgumentError(f"{name} is {value!r:.60}{remedy}.")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and not value.shape:
        return value.item()
    return list(value) if isinstance(value, Iterator) and not hasattr(value, "read") else value


@cache
def _rule(name: str, hint: Any) -> _Rule:
    """Translate an annotation. One that is not listed here accepts anything."""
    origin, parts = get_origin(hint), get_args(hint)
    if name in _BY_NAME and hint is not Any:
        return _BY_NAME[name]
    if origin is Literal:
        return _Rule(lambda x: isinstance(x, str) and x in parts, f"one of {listing(parts)}")
    if hint in (int, float):
        kind, in_range = Integral if hint is int else Real, _RANGES.get(name, _ANYTHING).accepts
        return _Rule(
            lambda x: isinstance(x, kind) and not isinstance(x, bool) and x == x and in_range(x),
            "a whole number" if hint is int else "a number",
        )
    if origin in (Union, UnionType, Mapping, Iterable, Sequence, tuple):
        return _compound_rule(
            origin, [_rule(name, part) for part in parts], parts == (float, float)
        )
    if origin is Callable:
        return _Rule(callable, "a function")
    if origin is os.PathLike or (isinstance(hint, type) and hint is not Any):
        kind = origin or hint
        return _Rule(lambda x: isinstance(x, kind), _NOUNS.get(kind, f"a {kind.__name__}"))
    return _ANYTHING


def _compound_rule(origin: Any, rules: list[_Rule], is_range: bool) -> _Rule:
    first, last = rules[0], rules[-1]

    def is_list(x: Any) -> bool:
        listed = isinstance(x, Iterable) and not isinstance(x, Mapping | bytes)
        return listed and all(map(first.accepts, x))

    def is_mapping(x: Any) -> bool:
        return isinstance(x, Mapping) and is_list(x.keys()) and all(map(last.accepts, x.values()))

    if origin in (Union, UnionType):
        wanted = ", or ".join(rule.wanted for rule in rules if rule.wanted)
        return _Rule(lambda x: any(rule.accepts(x) for rule in rules), wanted)
    if origin is Mapping:
        return _Rule(
            is_mapping, "a mapping" + (f" of each to {last.wanted}" if last.wanted else "")
        )
    if is_range:
        return _Rule(
            lambda x: is_list(x) and len(x) == 2 and x[0] < x[1], "two numbers, the lower one first"
        )
    return _Rule(is_list, f"a list in which each is {first.wanted}")
