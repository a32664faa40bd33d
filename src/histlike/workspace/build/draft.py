"""A model in the making: the yields of every spot, and the modifiers put on them so far."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import listing
from histlike._util.values import Json
from histlike.workspace.build.effects import Target
from histlike.workspace.build.histograms import Binning, Histogram, mc_uncertainties
from histlike.workspace.build.modifiers import Modifier
from histlike.workspace.build.origin import Origin
from histlike.workspace.build.parts import Channel, Sample
from histlike.workspace.build.scope import Spot, Spots, Values
from histlike.workspace.modifiers import TYPES, Sharing

_PER_BIN = {name for name, kind in TYPES.items() if kind.sharing is not Sharing.SCALAR}


class Draft:
    def __init__(self, channels: Mapping[str, Channel], samples: Mapping[str, Sample]) -> None:
        roles = {name: channel.style.role for name, channel in channels.items()}
        given: dict[str, dict[Spot, Histogram]] = {name: {} for name in channels}
        for sample in samples.values():
            for spot, (histogram,) in _inputs(
                sample, [sample.yields], _reach(sample, roles)
            ).items():
                given[spot.channel][spot] = histogram
        self.binnings = {name: _binning(channels[name], given[name].values()) for name in channels}
        self.targets: dict[Spot, Target] = {}
        for name, binning in self.binnings.items():
            for spot, histogram in given[name].items():
                at = samples[spot.sample].origin.about(f" in channel {name!r}")
                self.targets[spot] = Target(binning.yields(histogram, at), histogram, binning)
        self.modifiers: dict[Spot, list[Json]] = {spot: [] for spot in self.targets}
        self.origins: dict[Spot, list[Origin]] = {spot: [] for spot in self.targets}
        self.sizes: dict[str, int] = {}  # the number of components of each parameter
        self.types: dict[str, str] = {}
        self._spots = Spots(self.targets, roles)
        self._with_mc_stat: set[Spot] = set()

    def apply(self, modifier: Modifier) -> list[str]:
        """Put a modifier on its spots, and return the names of its parameters."""
        origin = modifier.origin
        names: dict[str, None] = {}
        inputs = _inputs(modifier, modifier.inputs, self._spots)
        for spot, values in inputs.items():
            name = origin.name
            if origin.noun == "staterror":
                name = f"staterror_{spot.channel}"
            elif origin.noun == "shapesys" and len(inputs) > 1:
                name = f"{name}_{spot.channel}_{spot.sample}"
            if origin.noun == "staterror" or (origin.noun == "shapesys" and not values):
                self._with_mc_stat.add(spot)
            for kind, data in modifier.effects(self.targets[spot], origin.about(spot), *values):
                self._add(spot, name, kind, data, origin)
                names[name] = None
        return list(names)

    def add_mc_stat(self, samples: Mapping[str, Sample]) -> None:
        """Give a staterror to each histogram whose MC statistics no modifier has taken over."""
        for spot, (_, histogram, binning) in self.targets.items():
            sample = samples[spot.sample]
            if sample.mc_stat and histogram.axis and spot not in self._with_mc_stat:
                at = sample.origin.about(f" in channel {spot.channel!r}")
                sizes = mc_uncertainties(histogram, binning.flow, at).tolist()
                self._add(spot, f"staterror_{spot.channel}", "staterror", sizes, sample.origin)

    def background(
        self, spots: Iterable[Spot], pois: Sequence[str], inits: Mapping[str, Json]
    ) -> Floats:
        """Return the yield of the spots that no POI scales, with free factors at their start."""
        rows = []
        for spot in spots:
            yields = self.targets[spot].nominal
            for modifier in self.modifiers[spot]:
                if modifier["type"] in ("normfactor", "shapefactor"):
                    name = modifier["name"]
                    yields = yields * (0 if name in pois else np.array(inits.get(name, 1)))
            rows.append(yields)
        total: Floats = np.maximum(np.sum(rows, axis=0), 0)
        return total

    def _add(self, spot: Spot, name: str, kind: str, data: Json, origin: Origin) -> None:
        self.modifiers[spot].append({"name": name, "type": kind, "data": data})
        self.origins[spot].append(origin)
        self.types[name] = kind
        size = len(self.targets[spot].nominal) if kind in _PER_BIN else 1
        if self.sizes.setdefault(name, size) != size and kind == "shapefactor":
            raise origin.error(
                f"has {size} bins{spot}, but {self.sizes[name]} elsewhere. "
                "Use another name here, or the same binning."
            )


def _reach(sample: Sample, roles: Mapping[str, str | None]) -> Spots:
    """Return where a sample may be: only in the channels that it names, if it plainly does."""
    named = [*(sample.yields.by_key or ()), *(sample.scope.channels or ())]
    if named and all(name in roles for name in named):
        roles = {name: roles[name] for name in named}
    return Spots((Spot(channel, sample.origin.name) for channel in roles), roles)


def _inputs(
    part: Sample | Modifier, inputs: Sequence[Values[Any]], spots: Spots
) -> dict[Spot, tuple[Any, ...]]:
    """Return the spots that a declaration acts on, with the value of each of its inputs there."""
    origin, scope = part.origin, part.scope
    columns = [values.by_spot(spots, scope) for values in inputs]
    chosen = list(columns[0]) if columns else spots.select(scope, origin, None)
    if odd := sorted(columns[0].keys() ^ columns[-1].keys()) if len(columns) > 1 else []:
        raise origin.error(f"has only one of up and down{odd[0]}. Give both, or neither.")
    if not chosen:
        raise origin.error("is in no sample of any channel. Widen its selection, or remove it.")
    if len(chosen) > 1 and any(isinstance(values.constant, Histogram) for values in inputs):
        raise origin.error(
            f"has one histogram for {listing('/'.join(spot) for spot in chosen)}. Choose one of "
            "them, or give a mapping or a function of (channel, sample)."
        )
    rows = zip(*(map(column.__getitem__, chosen) for column in columns), strict=True)
    return dict(zip(chosen, rows, strict=True)) if columns else dict.fromkeys(chosen, ())


def _binning(channel: Channel, of_samples: Iterable[Histogram]) -> Binning:
    """The channel's own edges set the binning, or else its data, or else its first sample."""
    histograms = list(of_samples)
    if not histograms:
        raise channel.origin.error("has no sample. Give one its yields there.")
    if channel.observed:
        histograms.insert(0, channel.observed)
    axes = [histogram.axis for histogram in histograms if histogram.axis]
    axis, n_bins = channel.axis or next(iter(axes), None), len(histograms[0].values.inside)
    edges = channel.axis.edges if channel.axis else None
    if edges is not None and len(edges) != n_bins + 1:
        raise channel.origin.error(f"has {len(edges)} edges for {n_bins} bins. Give {n_bins + 1}.")
    title = next((each.title for each in axes if each.title), None)
    return Binning(n_bins, axis and axis._replace(title=title), channel.flow)
