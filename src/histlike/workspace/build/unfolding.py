"""A signal with a sample and a free cross-section for each truth bin, from a response matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats
from histlike._util.values import Json, counted, plain
from histlike.workspace.build.declarations import Label, SampleSpec, read_label, sample
from histlike.workspace.build.inputs import (
    Binned,
    Histogram,
    Origin,
    choose,
    number,
    origin_of_call,
    read_columns,
    read_histogram,
    read_numbers,
    weighted_sum,
)
from histlike.workspace.build.modifiers import ModifierSpec, histosys, normfactor
from histlike.workspace.build.selection import Names
from histlike.workspace.build.terms import PoiSpec
from histlike.workspace.formula import quote_name
from histlike.workspace.presentation import ChannelStyle
from histlike.workspace.terms import REGULARISATION
from histlike.workspace.validate.schema import EXTENDED

# A matrix or a two-dimensional histogram, [reconstructed bin, truth bin]; or those by channel.
Response: TypeAlias = Binned | Mapping[str, Binned]
Penalty = Literal["size", "slope", "curvature"]  # in the order of the difference that each takes
_Columns: TypeAlias = Mapping[str | None, Sequence[Histogram]]  # by channel, or None for any

_BOUNDS = (-10.0, 10.0)


class SpectrumSpec(NamedTuple):
    """The edges and the titles of the truth bins, for the side file."""

    style: ChannelStyle


class RegularisationSpec(NamedTuple):
    """A Gaussian channel that measures L(μ − 1) as 0. It is out of the reach of modifiers."""

    origin: Origin
    sample: Json
    sigma: float

    def added_to(self, document: Json) -> Json:
        if any(each["name"] == REGULARISATION for each in document["channels"]):
            raise self.origin.error("has the name of a channel. Rename that channel.")
        n_bins = len(self.sample["data"])
        channel = {"name": REGULARISATION, "samples": [plain(self.sample)]}
        zeros = {"name": REGULARISATION, "data": [0] * n_bins, "sigmas": [self.sigma] * n_bins}
        return document | {
            "channels": [*document["channels"], channel],
            "observations": [*document["observations"], zeros],
            "version": EXTENDED,
        }


@dataclass(frozen=True, slots=True, eq=False)
class Unfolding:
    """The declarations of an unfolded signal. `build.workspace` takes it as it takes a list."""

    origin: Origin
    samples: tuple[str, ...]  # by truth bin
    pois: tuple[str, ...]
    truth: Floats
    n_responses: int
    parts: tuple[SampleSpec | ModifierSpec | PoiSpec | SpectrumSpec, ...]

    def __iter__(self) -> Iterator[SampleSpec | ModifierSpec | PoiSpec | SpectrumSpec]:
        return iter(self.parts)

    def histosys(
        self,
        name: str,
        up: Response,
        down: Response | None = None,
        *,
        truth_up: Binned | None = None,
        truth_down: Binned | None = None,
        **options: Any,
    ) -> ModifierSpec:
        """Declare a systematic by the response at ±1σ, with the options of `build.histosys`.

        `truth_up` and `truth_down` are the truth spectra of those simulations, where they are not
        the nominal one. They are divided out, so that only efficiencies and migrations vary.
        """
        origin = origin_of_call("histosys", name)
        if down is None and truth_down is not None:
            raise origin.error("has truth_down but no down. Give both, or neither.")
        if self.n_responses > 1 and not (isinstance(up, Mapping) or "channels" in options):
            raise origin.error("has one response for several channels. Give a mapping by channel.")
        sides = [self._varied(up, truth_up, origin.about(", up,"))]
        if down is not None:
            sides.append(self._varied(down, truth_down, origin.about(", down,")))
        return histosys(name, *sides, **options)

    def _varied(self, response: Response, truth: Binned | None, origin: Origin) -> Any:
        n = len(self.truth)
        scales = np.ones(n) if truth is None else self.truth / _truth(truth, origin, n)
        return {
            name if key is None else (key, name): weighted_sum([(scale, column)], origin)
            for key, columns in _columns(response, n, origin).items()
            for name, scale, column in zip(self.samples, scales, columns, strict=True)
        }

    def regularisation(self, tau: float, penalty: Penalty = "curvature") -> RegularisationSpec:
        """Declare Tikhonov regularisation, which adds τ²‖L(μ − 1)‖² to −2 ln L.

        μ is each bin's ratio to `truth`. With the `penalty` "size", L is the unit matrix. With
        "slope" and "curvature" it takes the first and the second differences between neighbours.
        The penalty is the Gaussian channel "regularisation", on which no modifier acts.
        """
        origin = origin_of_call("regularisation", "regularisation")
        choose(origin, "penalty", penalty, get_args(Penalty))
        if number(tau, origin) <= 0:
            raise origin.error(f"has tau={tau:g}. Give a positive strength, or leave it out.")
        order, n = get_args(Penalty).index(penalty), len(self.truth)
        if n <= order:
            raise origin.error(f"needs {order + 1} truth bins for a {penalty}, but there are {n}.")
        matrix = np.diff(np.eye(n), order, axis=0)
        templates = (matrix / self.truth).T.tolist()
        terms = dict(zip(map(quote_name, self.pois), templates, strict=True))
        offset = (0 - matrix.sum(axis=1)).tolist()
        penalised = {"name": "penalty", "data": offset, "modifiers": [], "terms": terms}
        return RegularisationSpec(origin, penalised, 1 / float(tau))


def unfolding(
    name: str,
    response: Response,
    truth: Binned,
    *,
    poi: str = "xs",
    bounds: tuple[float, float] = _BOUNDS,
    edges: ArrayLike | None = None,
    axis: Label | None = None,
    quantity: Label | None = None,
    channels: Names | None = None,
    mc_stat: bool = True,
) -> Unfolding:
    """Declare a signal whose cross-section in each truth bin is free, and a POI.

    - `response`: the events that the simulation expects in each reconstructed bin (a row) from
      each truth bin (a column). Give a matrix or a two-dimensional histogram, or those by channel.
    - `truth`: that simulation's cross-section, or number of events, in each truth bin.
    - `poi`: the POIs are POI_0, POI_1 and so on, in the units of `truth`. The samples are NAME_0,
      NAME_1 and so on.
    - `bounds`: those of the POIs, as multiples of `truth`.
    - `edges`, `axis`, `quantity`: the truth bins' edges, the title of their axis, and the name of
      what is measured. By default the first two are those of `truth`, if that is a histogram.
    - `channels`, `mc_stat`: as in `sample`.
    """
    origin = origin_of_call("unfolding", name)
    values = _truth(truth, origin)
    columns = _columns(response, len(values), origin)
    if np.shape(bounds) != (2,):
        raise origin.error(f"has the bounds {bounds!r:.40}. Give a pair, (lower, upper).")
    if not isinstance(poi, str) or poi.replace(",", " ").split() != [poi]:
        raise origin.error(f"has poi={poi!r:.40}. Give a name without spaces or commas.")
    lower, upper = (number(bound, origin) for bound in bounds)
    style = _style(read_histogram(truth, origin), edges, axis, quantity, origin)
    samples, pois = (tuple(f"{stem}_{i}" for i in range(len(values))) for stem in (name, poi))
    parts: list[SampleSpec | ModifierSpec] = []
    for i, size in enumerate(values.tolist()):
        given: Any = {key: each[i] for key, each in columns.items()}
        yields, span = given.get(None, given), _span(style, i)
        # The fixed factor keeps the nominal yields, and so the MC statistics, those of the events.
        parts += [
            sample(samples[i], yields, channels=channels, mc_stat=mc_stat, label=f"{name} {span}"),
            normfactor(pois[i], samples=samples[i], init=size, bounds=(lower * size, upper * size)),
            normfactor(f"per_{pois[i]}", samples=samples[i], init=1 / size, fixed=True),
        ]
    every = (*parts, PoiSpec(pois), SpectrumSpec(style))
    return Unfolding(origin, samples, pois, values, len(columns), every)


def _truth(given: Binned, origin: Origin, size: int | None = None) -> Floats:
    values = read_histogram(given, origin.about(", in its truth,")).values.inside
    if size is not None and len(values) != size:
        raise origin.error(f"has {counted(len(values), 'truth bin')}, and the nominal has {size}.")
    if values.min() <= 0:
        raise origin.error(
            f"has {values.min():g} in truth bin {values.argmin()}, whose efficiency is then "
            "unknown. Give positive numbers, or merge that bin with a neighbour."
        )
    return values


def _columns(response: Response, n_truth: int, origin: Origin) -> _Columns:
    given: Mapping[Any, Any] = response if isinstance(response, Mapping) else {None: response}
    found = {}
    for key, matrix in given.items():
        at = origin if key is None else origin.about(f" for {key!r}")
        found[key] = read_columns(matrix, at)
        if len(found[key]) != n_truth:
            raise at.error(
                f"has a response with {counted(len(found[key]), 'column')} for "
                f"{counted(n_truth, 'truth bin')}. Give a row for each reconstructed bin, and a "
                "column for each truth bin."
            )
    return found


def _style(
    truth: Histogram,
    edges: ArrayLike | None,
    axis: Label | None,
    quantity: Label | None,
    origin: Origin,
) -> ChannelStyle:
    own = truth.axis.edges if truth.axis else None
    found = own if edges is None else read_numbers(edges, origin.about(", in its edges,"))
    n_edges = len(truth.values.inside) + 1
    if found is not None and (len(found) != n_edges or np.diff(found).min() <= 0):
        raise origin.error(f"needs {n_edges} rising edges: each lower one, then the last upper.")
    return ChannelStyle(
        label=read_label(quantity, origin),
        edges=tuple(found.tolist()) if found is not None and np.isfinite(found).all() else None,
        axis=read_label(axis, origin) or (truth.axis.title if truth.axis else None),
    )


def _span(style: ChannelStyle, i: int) -> str:
    return f"{style.edges[i]:g}–{style.edges[i + 1]:g}" if style.edges else str(i)
