"""The bins and the parameters that the options `channels`, `asimov_in` and `fixed` select."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Mask
from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.values import counted, one_or_many
from histlike.minimize.bounds import Bounds, declared_bounds
from histlike.model.model import Model, checked_numbers
from histlike.workspace.parameters import is_label, matching

MC_STATISTICS, SYSTEMATICS = "MC statistics", "systematics"  # groups that every model has
NOT = "!"  # Before a name, this takes it out of a selection.
_BLINDED = "blinded"
_WITH_BINS = re.compile(r"(.+)\[([-\d\s,:]*)\]")
_BIN_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
_BIN_SLICE = re.compile(r"(\d{0,9}):(\d{0,9})")

Regions = Mapping[str, Iterable[str]] | Iterable[str]


def unchosen_bins(model: Model, channels: Iterable[str] | None) -> Mask:
    """Return the bins that a fit leaves out: by default those of the validation regions."""
    if channels is None:
        if model.likelihood.validation.all():
            raise HistlikeError(
                "Every channel is a validation region, so there is nothing to fit. "
                "Name those to fit with --channel, or channels=."
            )
        return model.likelihood.validation
    if not (chosen := selected_bins(model, channels)).any():
        raise HistlikeError("The list of channels to fit is empty. Name at least one.")
    return ~chosen


def selected_bins(model: Model, selectors: Iterable[str]) -> Mask:
    """Return the bins of some names, patterns and roles, less those of the ones that begin with !.

    Exclusions alone are taken from the channels that are no validation regions.
    """
    selectors = one_or_many(selectors)
    excluded = [each for each in selectors if each.startswith(NOT) and each not in model.bins]
    included = [each for each in selectors if each not in excluded]
    chosen = ~model.likelihood.validation & (bool(excluded) and not included)
    for each in included:
        chosen |= _bins_of(model, each)
    for each in excluded:
        chosen &= ~_bins_of(model, each.removeprefix(NOT))
    _require_independent(model, chosen)
    return chosen


def named_regions(model: Model, regions: Regions) -> dict[str, Mask]:
    """Return the bins of each region. In a list, each selector is a region and its own name."""
    if not isinstance(regions, Mapping):
        regions = {each: [each] for each in one_or_many(regions)}
    return {name: selected_bins(model, selectors) for name, selectors in regions.items()}


def channels_with(model: Model, bins: Mask) -> list[str]:
    """Return the channels that have any of these bins."""
    return [name for name, own in model.bins.items() if bins[own].any()]


def in_words(model: Model, bins: Mask) -> list[str]:
    """Return selectors for some bins: the name of a whole channel, or else such as "SR[2-5]"."""
    words = []
    for name in channels_with(model, bins):
        own = bins[model.bins[name]]
        runs = np.flatnonzero(np.diff(own, prepend=False, append=False)).reshape(-1, 2).tolist()
        ranges = (
            str(first) if stop == first + 1 else f"{first}-{stop - 1}" for first, stop in runs
        )
        words.append(name if own.all() else f"{name}[{','.join(ranges)}]")
    return words


def _bins_of(model: Model, selector: str) -> Mask:
    bins = np.zeros(len(model.likelihood.bin_labels), dtype=bool)
    parts = None if selector in model.bins else _WITH_BINS.fullmatch(selector)
    # SR[12] is a bin of the channel SR if there is one, and else a pattern for SR1 and SR2.
    if parts and (parts[1] in model.bins or not matching([selector], model.bins)):
        for name in _channels_of(model, parts[1]):
            own = bins[model.bins[name]]
            for text in parts[2].split(","):
                own[_bin_range(text.strip(), selector, name, len(own))] = True
    elif selector == _BLINDED and selector not in model.bins:
        bins |= np.isnan(model.likelihood.observed.counts)
    else:
        for name in _channels_of(model, selector):
            bins[model.bins[name]] = True
    return bins


def _channels_of(model: Model, wanted: str) -> list[str]:
    roles = [(c.name, model.presentation.channel(c.name).role) for c in model.channels]
    roles += [(c.name, "validation") for c in model.channels if c.validation]
    if names := matching([wanted], model.bins) or [name for name, role in roles if role == wanted]:
        return names
    known = [*model.bins, *(role for _, role in roles if role), _BLINDED]
    hint = suggestion(wanted, known) or f" The channels are {listing(model.bins)}."
    raise HistlikeError(f"The model has no channel {wanted!r}.{hint}")


def _bin_range(text: str, selector: str, channel: str, n_bins: int) -> slice:
    if ends := _BIN_RANGE.fullmatch(text):
        first, stop = int(ends[1]), int(ends[2] or ends[1]) + 1
    elif ends := _BIN_SLICE.fullmatch(text):
        first, stop = int(ends[1] or 0), int(ends[2] or n_bins)
    else:
        raise HistlikeError(
            f"Cannot read the bins in {selector!r}. Write them as in [3], [0,2-5] or [4:]."
        )
    if not first < stop <= n_bins:
        raise HistlikeError(
            f"In {selector!r}, {text} is no bin or range of bins of {channel!r}, which has "
            f"{counted(n_bins, 'bin')}. Give numbers from 0 to {n_bins - 1}, the lower first."
        )
    return slice(first, stop)


def _require_independent(model: Model, chosen: Mask) -> None:
    """Refuse to part the bins of a Gaussian channel whose data are correlated."""
    for channel in model.channels:
        if channel.covariance is not None:
            own = chosen[model.bins[channel.name]]
            if channel.covariance[np.ix_(own, ~own)].any():
                raise HistlikeError(
                    f"The data in the chosen bins of {channel.name!r} are correlated with those in "
                    "its other bins. Choose them all, or remove bins with `histlike rebin --drop`."
                )


def fixed_bounds(model: Model, fixed: Mapping[str, ArrayLike | None]) -> Bounds:
    """Return the declared bounds, with the parameters of the option `fixed` held."""
    bounds = declared_bounds(model.parameters)
    if not fixed:
        return bounds
    held, values = np.zeros(len(model.labels), dtype=bool), model.nominal.copy()
    freed = [
        name
        for name in fixed
        if name.startswith(NOT) and not is_label(name, model.parameters.by_name)
    ]
    if len(freed) == len(fixed):
        raise HistlikeError(f"{listing(freed)} is an exception, but nothing is fixed. Add '*'.")
    for name, value in fixed.items():
        if name not in freed:
            held |= (chosen := selected_parameters(model, name))
            if value is not None:
                values[chosen] = checked_numbers(value, f"The value of {name!r}", [chosen.sum(), 1])
    for name in freed:
        held &= ~selected_parameters(model, name.removeprefix(NOT))
    return bounds.fix_all(held, values)


def selected_parameters(model: Model, name: str) -> Mask:
    """Return the components of a parameter, a group or a pattern, without any formulas."""
    parameters, groups = model.parameters, model.presentation.groups
    if is_label(name, parameters.by_name):
        if name in parameters.formulas:
            model.vector({name: 0})  # which refuses it with an explanation
        return parameters.mask([name])
    nuisances = parameters.constrained & ~parameters.mask(model.pois)
    built_in = {SYSTEMATICS: nuisances, MC_STATISTICS: nuisances & parameters.per_bin}
    if name in groups:  # A side file may serve several workspaces, so a group may be empty.
        return parameters.matching(groups[name]) & ~parameters.derived
    if name in built_in:
        return built_in[name]
    if not (chosen := parameters.matching([name]) & ~parameters.derived).any():
        known = [*parameters.by_name, *parameters.labels, *groups, *built_in]
        hint = suggestion(name, known) or " `histlike inspect` lists the parameters."
        raise HistlikeError(f"The model has no parameter {name!r}.{hint}")
    return chosen
