"""A signal that is given as yields by channel, and the samples that it adds to a workspace."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arguments import check_argument
from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.values import Json, counted
from histlike.workspace.document import Workspace, shared_document
from histlike.workspace.parameters import Measurement, split_label
from histlike.workspace.patches import Patch
from histlike.workspace.structure import Channel

# By the name of a channel, or by the label of a bin such as "SR[1]".
Yields: TypeAlias = Mapping[str, ArrayLike]
# A relative uncertainty; or at +1σ and −1σ, the factors on the signal or its yields.
Systematic: TypeAlias = float | tuple[float, float] | tuple[Yields, Yields]
ByChannel: TypeAlias = Mapping[str, Floats]

_DEFAULT_POI = "mu"


@dataclass(frozen=True, kw_only=True, eq=False)
class Signal:
    """Checked yields and uncertainties. Every array has all the bins of its channel."""

    yields: ByChannel
    uncertainties: ByChannel = field(default_factory=dict)  # absolute, for some of the channels
    normsys: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    histosys: Mapping[str, tuple[ByChannel, ByChannel]] = field(default_factory=dict)
    name: str = "signal"
    poi: str | None = None
    lumi: bool = True

    def poi_in(self, measurement: Measurement) -> str:
        """Return the name of the normfactor that scales the signal."""
        pois = measurement.pois
        if self.poi is not None:
            return self.poi
        if len(pois) > 1:
            raise HistlikeError(
                f"Measurement {measurement.name!r} has several POIs, {listing(pois)}. "
                "Name the one that scales the signal, with poi=."
            )
        poi = pois[0] if pois else _DEFAULT_POI
        if split_label(poi)[0] in measurement.parameters.by_name:
            raise HistlikeError(
                f"The model is not background-only: it has the parameter {poi!r}. Prune its "
                "signal, change that with `with_yields`, or name the new signal's POI with poi=."
            )
        return poi

    def samples(self, channels: Sequence[Channel], measurement: Measurement) -> dict[str, Json]:
        """Return the sample to add to each channel, as a workspace has it."""
        known, poi = measurement.parameters.by_name, self.poi_in(measurement)
        common = [(poi, "normfactor", None)]
        if self.lumi and "lumi" in known and known["lumi"].types == ("lumi",):
            common.append(("lumi", "lumi", None))
        samples = {}
        for channel in (each for each in channels if each.name in self.yields):
            if any(sample.name == self.name for sample in channel.samples):
                raise HistlikeError(
                    f"Channel {channel.name!r} already has a sample {self.name!r}. Prune it, or "
                    "give the new one another name, with name=."
                )
            modifiers = [*common, *self._modifiers(channel.name)]
            for name, kind, _ in modifiers:
                _check_shared_name(name, kind, known[name].types[0] if name in known else None)
            samples[channel.name] = {
                "name": self.name,
                "data": self.yields[channel.name].tolist(),
                "modifiers": [{"name": n, "type": kind, "data": d} for n, kind, d in modifiers],
            }
        return samples

    def _modifiers(self, channel: str) -> Iterator[tuple[str, str, Json]]:
        for name, (hi, lo) in self.normsys.items():
            yield name, "normsys", {"hi": hi, "lo": lo}
        for name, (up, down) in self.histosys.items():
            if channel in up:
                data = {"hi_data": up[channel].tolist(), "lo_data": down[channel].tolist()}
                yield name, "histosys", data
        if channel in self.uncertainties:
            name = f"staterror_{self.name}_{channel}"
            yield name, "staterror", self.uncertainties[channel].tolist()

    def patch(self, background: Workspace, measurement: str | None = None) -> Patch:
        """Return the JSON patch that adds the signal to a workspace."""
        chosen, document = background.measurement(measurement), shared_document(background)
        samples = self.samples(background.channels, chosen)
        operations = [
            {"op": "add", "path": f"/channels/{index}/samples/-", "value": samples[each["name"]]}
            for index, each in enumerate(document["channels"])
            if each["name"] in samples
        ]
        if chosen.pois != (poi := self.poi_in(chosen),):
            index = [each["name"] for each in document["measurements"]].index(chosen.name)
            path = f"/measurements/{index}/config/poi"
            operations.append({"op": "add", "path": path, "value": poi})
        return Patch(f"the signal {self.name!r}", operations)


def _check_shared_name(name: str, kind: str, existing: str | None) -> None:
    """Refuse a modifier whose name is that of a parameter which it cannot share."""
    interpolated = {kind, existing} <= {"normsys", "histosys"}
    if existing and not interpolated and (existing != kind or kind == "staterror"):
        raise HistlikeError(
            f"The signal's {kind} would be called {name!r}, which is a {existing} of the model. "
            "Choose another name."
        )


def checked_yields(
    sizes: Mapping[str, int], given: Yields, what: str, defaults: ByChannel | None = None
) -> dict[str, Floats]:
    """Return arrays for whole channels, which have these `sizes`. Messages call them `what`.

    The bins that are left out of a channel have their `defaults`, or else 0.
    """
    if not isinstance(given, Mapping):
        raise HistlikeError(
            f"{what} are {given!r:.60}. Give them by channel, as in {{'SR': [4.1, 0.7]}}."
        )
    found: dict[str, Floats] = {}
    for key, values in given.items():
        channel, bins = bins_named(key, sizes)
        if channel != key and channel in given:
            raise HistlikeError(f"{what} have both {channel!r} and its bin {key!r}. Keep one.")
        if channel not in found:
            found[channel] = np.zeros(sizes[channel]) + (defaults or {}).get(channel, 0)
        found[channel][bins] = _numbers(values, f"{what} of {key!r}", bins.stop - bins.start)
    return {channel: read_only(values) for channel, values in found.items()}


def bins_named(key: str, sizes: Mapping[str, int]) -> tuple[str, slice]:
    """Return the channel and the bins that a name, or a label such as "SR[1]", stands for."""
    if key in sizes:
        return key, slice(0, sizes[key])
    channel, index = split_label(str(key))
    if channel not in sizes or index is None:
        hint = suggestion(channel, sizes) or f" The channels are {listing(sizes, 12)}."
        raise HistlikeError(f"The model has no binned channel {channel!r}.{hint}")
    if index >= sizes[channel]:
        raise HistlikeError(
            f"There is no bin {key!r}. Channel {channel!r} has {counted(sizes[channel], 'bin')}, "
            "counted from 0."
        )
    return channel, slice(index, index + 1)


def binned_sizes(channels: Sequence[Channel]) -> dict[str, int]:
    """Return the number of bins of each channel that can take yields."""
    return {channel.name: channel.n_bins for channel in channels if channel.events is None}


def _numbers(values: ArrayLike, what: str, size: int) -> Floats:
    try:
        numbers = np.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise HistlikeError(f"{what} must be numbers, not {values!r:.60}.") from None
    if numbers.shape != (size,):
        found = "×".join(map(str, numbers.shape))
        raise HistlikeError(f"{what} must be {counted(size, 'number')}, one per bin, not {found}.")
    if not np.isfinite(numbers).all():
        raise HistlikeError(f"{what} must be finite, but are {numbers.tolist()}.")
    return numbers


def checked_signal(
    channels: Sequence[Channel],
    yields: Yields,
    uncertainties: Yields | None,
    systematics: Mapping[str, Systematic] | None,
    name: str,
    poi: str | None,
    lumi: bool,
) -> Signal:
    """Return the signal that the arguments of `Model.with_signal` describe."""
    for option, value, hint in (
        ("systematics", systematics, Mapping[str, Any] | None),
        ("name", name, str),
        ("poi", poi, str | None),
        ("lumi", lumi, bool),
    ):
        check_argument(option, value, hint)
    sizes = binned_sizes(channels)
    for channel in channels:
        if channel.name not in sizes and isinstance(yields, Mapping) and channel.name in yields:
            raise HistlikeError(
                f"Channel {channel.name!r} is unbinned, so its signal needs a shape. Add that with "
                "a patch, or bin the channel."
            )
    if not (nominal := checked_yields(sizes, yields, "The yields")):
        raise HistlikeError(f"The signal has no yields. Give some for any of {listing(sizes)}.")

    def beside_yields(given: Yields, what: str, defaults: ByChannel | None) -> dict[str, Floats]:
        found = checked_yields(sizes, given, what, defaults)
        if stray := sorted(found.keys() - nominal.keys()):
            raise HistlikeError(f"{what} have {listing(stray)}, where the signal has no yields.")
        return found

    errors = (
        {} if uncertainties is None else beside_yields(uncertainties, "The uncertainties", None)
    )
    if negative := [channel for channel, each in errors.items() if each.min() < 0]:
        raise HistlikeError(f"The uncertainties of {listing(negative)} must not be negative.")
    normsys, histosys = {}, {}
    for key, given in (systematics or {}).items():
        if isinstance(given, Sequence) and [isinstance(x, Mapping) for x in given] == [True] * 2:
            hi, lo = (beside_yields(x, f"The yields under {key!r}", nominal) for x in given)  # type: ignore[arg-type]
            if hi.keys() != lo.keys():
                raise HistlikeError(f"Give {key!r} the same channels at +1σ and at −1σ.")
            histosys[key] = hi, lo
        else:
            normsys[key] = normsys_factors(key, given)
    return Signal(
        yields=nominal,
        uncertainties=errors,
        normsys=normsys,
        histosys=histosys,
        name=name,
        poi=poi,
        lumi=lumi,
    )


def normsys_factors(name: str, given: object) -> tuple[float, float]:
    """Return the factors at +1σ and −1σ, given those or a relative uncertainty.

    >>> normsys_factors("theory", 0.25), normsys_factors("theory", (1.2, 0.9))
    ((1.25, 0.75), (1.2, 0.9))
    """
    pair = (1 + float(given), 1 - float(given)) if isinstance(given, Real) else given
    if isinstance(pair, Sequence | np.ndarray) and len(pair) == 2:
        hi, lo = pair
        if all(isinstance(each, Real) and 0 < float(each) < np.inf for each in (hi, lo)):
            return float(hi), float(lo)
    raise HistlikeError(
        f"The systematic {name!r} is {given!r:.60}. Give a fraction below 1, such as 0.1; positive "
        "factors at +1σ and −1σ, such as (1.1, 0.85); or the yields there, by channel."
    )
