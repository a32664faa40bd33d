"""Reading the user's numbers, arrays and UHI histograms (hist, boost-histogram, uproot)."""

import math
import re
import sys
from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from numbers import Real
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import counted
from histlike.workspace.presentation import MathLabel


class Origin(NamedTuple):
    """A declaration and its line in the user's script, for error messages."""

    noun: str
    name: str
    file: str
    line: int
    details: tuple[object, ...] = ()  # which of its values is meant; made text only on failure

    def __str__(self) -> str:
        name = "" if self.name == self.noun else f" {self.name!r}"
        return f"{self.file}:{self.line}: {self.noun}{name}{''.join(map(str, self.details))}"

    def about(self, detail: object) -> "Origin":
        return Origin(self.noun, self.name, self.file, self.line, (*self.details, detail))

    def error(self, message: str) -> WorkspaceError:
        return WorkspaceError(f"{self} {message}")


def origin_of_call(noun: str, name: str) -> Origin:
    """Return the origin of a declaration: the innermost running line outside this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    line = frame.f_code.co_filename, frame.f_lineno
    if not isinstance(name, str) or not name:
        raise Origin(noun, noun, *line).error("has no name. Give one first, as a string.")
    return Origin(noun, str(name), *line)


def number(value: object, origin: Origin) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, Real)) or not math.isfinite(value):
        raise origin.error(f"has {value!r:.40} where a finite number belongs.")
    return float(value)


def choose(origin: Origin, option: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise origin.error(f"has {option}={value!r:.40}. Give one of {listing(choices)}.")


class Plottable(Protocol):
    """The part of UHI's `PlottableHistogram` that tells it from an array."""

    def values(self) -> Any: ...
    def variances(self) -> Any: ...


Binned: TypeAlias = ArrayLike | Plottable
Flow = Literal["fold", "drop"]

_DOUBLE = np.dtype(np.float64)


class Axis(NamedTuple):
    edges: Floats | None = None
    categories: tuple[str, ...] | None = None
    title: str | None = None
    breaks: tuple[int, ...] = ()  # the first bin of each later row of an unrolled histogram


class BinContents(NamedTuple):
    inside: Floats
    underflow: float = 0.0
    overflow: Floats | float = 0.0  # of an unrolled histogram, what folding adds to each bin

    @property
    def has_flow(self) -> bool:
        return bool(self.underflow or np.any(self.overflow))

    def within(self, flow: Flow | None) -> Floats:
        if flow != "fold":
            return self.inside
        if np.ndim(self.overflow):
            return self.inside + self.overflow
        folded = self.inside.copy()
        folded[0] += self.underflow
        folded[-1] += self.overflow
        return folded


class Histogram(NamedTuple):
    """A copy of the user's histogram or array, so that later changes to it have no effect."""

    values: BinContents
    variances: BinContents | None = None
    axis: Axis | None = None  # None for plain numbers


class Binning(NamedTuple):
    """The binning that every histogram of a channel must have."""

    n_bins: int
    axis: Axis | None
    flow: Flow | None

    def yields(self, histogram: Histogram, origin: Origin, side: str = "") -> Floats:
        """Return the contents of a histogram, which must have this binning."""
        values = histogram.values
        if len(values.inside) != self.n_bins:
            raise origin.about(side).error(
                f"has {counted(len(values.inside), 'bin')}, but the channel has {self.n_bins}. "
                "Give every histogram of a channel the same binning."
            )
        if histogram.axis and self.axis:
            _compare(histogram.axis, self.axis, origin.about(side))
        if self.flow is None and values.has_flow:
            raise origin.about(side).error(
                f"has entries in its {'underflow' if values.underflow else 'overflow'} bin. Give "
                'the channel flow="fold" to add them to its outer bins, or flow="drop".'
            )
        return values.within(self.flow)


def _compare(axis: Axis, wanted: Axis, origin: Origin) -> None:
    if axis.categories and wanted.categories:
        if axis.categories != wanted.categories:
            raise origin.error(
                f"has the categories {listing(axis.categories)}, but the channel has "
                f"{listing(wanted.categories)}. Give the same ones in the same order."
            )
    elif axis.edges is None or wanted.edges is None:
        raise origin.error("has another kind of axis than the channel: only one has categories.")
    elif axis.edges.tobytes() != wanted.edges.tobytes():
        # ROOT files often hold edges that have been through single precision.
        widths = np.diff(wanted.edges)
        close = np.isclose(axis.edges, wanted.edges, rtol=2e-7, atol=1e-6 * min(*widths, 1e30))
        if not close.all():
            at = np.argmin(close)
            raise origin.error(
                f"has a bin edge at {axis.edges[at]:.8g} where the channel has "
                f"{wanted.edges[at]:.8g}. Give every histogram of a channel the same edges."
            )


def read_with_variances(source: Any, origin: Origin) -> Histogram:
    histogram = read_histogram(source, origin)
    if histogram is source or histogram.axis is None or source.variances() is None:
        return histogram
    variances = _unrolled(_with_flow(source.variances), source.axes, origin)
    return histogram._replace(variances=variances)


def read_histogram(source: Any, origin: Origin) -> Histogram:
    if isinstance(source, Histogram):
        return source
    if not hasattr(source, "variances"):
        return Histogram(BinContents(read_numbers(source, origin)))
    if source.kind != "COUNT":
        raise origin.error("is a profile, which holds means. Give a histogram of counts.")
    axes = [_axis(each) for each in source.axes]
    contents = _unrolled(_with_flow(source.values), source.axes, origin)
    return Histogram(contents, axis=axes[0] if len(axes) == 1 else _unrolled_axis(axes))


def read_columns(source: Any, origin: Origin) -> list[Histogram]:
    """Return the columns of a matrix, or a histogram for each bin of a histogram's second axis."""
    if not hasattr(source, "variances"):
        try:
            is_matrix = np.ndim(source) == 2
        except ValueError:  # Its rows differ in length.
            is_matrix = False
        if not is_matrix:
            raise origin.error(f"has {source!r:.40}. Give a matrix, or a histogram with two axes.")
        return [read_histogram(column, origin) for column in np.asanyarray(source).T]
    if source.kind != "COUNT" or len(source.axes) != 2:
        raise origin.error("needs a histogram of counts with two axes, the truth as its second.")
    rows, columns = source.axes
    values = _with_flow(source.values)
    variances = None if source.variances() is None else _with_flow(source.variances)
    first = _first_inside(values.shape[1], columns)
    inside = range(first, first + len(columns))
    if np.delete(values, inside, axis=1).any():
        raise origin.error(
            "has entries beyond its truth axis. Fold them into a truth bin, or make them a "
            "background sample."
        )
    split, axis = partial(_contents, axis=rows, origin=origin), _axis(rows)
    return [
        Histogram(split(values[:, j]), None if variances is None else split(variances[:, j]), axis)
        for j in inside
    ]


def weighted_sum(parts: Sequence[tuple[float, Histogram]], origin: Origin) -> Histogram:
    """Return Σ weight × histogram, with the variances of independent histograms."""
    first = parts[0][1]
    binning = Binning(len(first.values.inside), first.axis, "drop")
    for _, histogram in parts:
        binning.yields(histogram, origin)

    def total(contents: Sequence[Any], power: int) -> Any:
        if any(each is None for each in contents):
            return None
        weights = np.array([weight for weight, _ in parts]) ** power
        return BinContents(*(weights @ np.array(each) for each in zip(*contents, strict=True)))

    values, variances, _ = zip(*(histogram for _, histogram in parts), strict=True)
    return Histogram(total(values, 1), total(variances, 2), first.axis)


def read_numbers(source: Any, origin: Origin) -> Floats:
    try:
        given = np.array(source, ndmin=1)
        numeric = given.dtype.kind in "iuf" and not (
            hasattr(source, "mask") and np.ma.is_masked(source)
        )
    except (TypeError, ValueError):
        numeric = False
    if not numeric or given.ndim != 1 or not given.size:
        found = " ".join(repr(source)[:50].split())
        raise origin.error(f"has {found}. Give a histogram, or one number for each bin.")
    finite = np.isfinite(given)
    if not finite[first := finite.argmin()]:  # which is three times as quick as all()
        raise origin.error(f"has {given[first]} in bin {first}. Give finite numbers.")
    return given if given.dtype is _DOUBLE else given.astype(_DOUBLE)


def _with_flow(method: Any) -> Any:
    try:
        return method(flow=True)
    except TypeError:  # UHI itself has no flow bins
        return method()


def _first_inside(n_with_flow: int, axis: Any) -> int:
    extra = n_with_flow - len(axis)
    return int(extra == 2 or (extra == 1 and getattr(axis.traits, "underflow", False)))


def _contents(whole: Any, axis: Any, origin: Origin) -> BinContents:
    size, first = len(axis), _first_inside(len(whole), axis)
    return BinContents(
        read_numbers(whole[first : first + size], origin),
        underflow=float(whole[0]) if first else 0,
        overflow=float(whole[-1]) if len(whole) > first + size else 0,
    )


def _unrolled(whole: Any, axes: Any, origin: Origin) -> BinContents:
    """Return the bins of a histogram row by row, so that its last axis runs fastest."""
    if len(axes) == 1:
        return _contents(whole, axes[0], origin)
    inside = folded = np.asarray(whole, dtype=np.float64)
    for index, axis in enumerate(axes):
        first = _first_inside(whole.shape[index], axis)
        inside = inside.take(range(first, first + len(axis)), index)
        folded = np.add.reduceat(folded, [0, *range(first + 1, first + len(axis))], index)
    return BinContents(read_numbers(inside.ravel(), origin), overflow=(folded - inside).ravel())


def _unrolled_axis(axes: Sequence[Axis]) -> Axis:
    """Return an axis whose categories name the cells, so that unlike binnings are told apart."""
    names = [
        each.categories or [f"{a:.6g} to {b:.6g}" for a, b in pairwise(np.asarray(each.edges))]
        for each in axes
    ]
    cells, row = tuple(", ".join(cell) for cell in product(*names)), len(names[-1])
    titles = [each.title for each in axes if each.title]
    title = " × ".join(titles) if len(titles) == len(axes) else None
    if title and any(isinstance(each, MathLabel) for each in titles):
        title = MathLabel(title, " × ".join(getattr(each, "math", each) for each in titles))
    return Axis(categories=cells, title=title, breaks=tuple(range(row, len(cells), row)))


def _axis(axis: Any) -> Axis:
    title = axis.member("fTitle") if hasattr(axis, "member") else getattr(axis, "label", None)
    if not title or re.fullmatch(r"Axis \d+", title):  # which is hist's word for none
        title = None
    elif title.count("$") > 1:  # as hist's own plots take it
        title = MathLabel(title.replace("$", ""), title)
    if axis.traits.discrete:
        return Axis(categories=tuple(map(str, axis)), title=title)
    edges = getattr(axis, "edges", None)  # far quicker than the loop that UHI promises
    if edges is None:
        edges = [axis[0][0], *(upper for _, upper in axis)]
    return Axis(np.array(edges() if callable(edges) else edges, dtype=np.float64), title=title)


def mc_uncertainties(histogram: Histogram, flow: Flow | None, origin: Origin) -> Floats:
    """Return √Σw² in each bin."""
    values, variances = histogram.values.inside, histogram.variances
    # Without sums of squared weights, libraries pass off the contents as the variances.
    if variances is None or (np.array_equal(values, variances.inside) and (values % 1).any()):
        raise origin.error(
            "has no sums of squared weights to take MC statistics from. Fill a histogram that "
            "has Weight storage or Sumw2, or give the sample mc_stat=False."
        )
    if variances.within(flow).min() < 0:
        raise origin.error("has a negative variance. Correct it, or give the sample mc_stat=False.")
    return np.sqrt(variances.within(flow))
