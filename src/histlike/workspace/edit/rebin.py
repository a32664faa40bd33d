"""Merging and dropping bins, and binning the events of an unbinned channel."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted
from histlike.workspace.edit.binning import NewBins, Request, check_request, new_bins
from histlike.workspace.edit.common import Edit
from histlike.workspace.edit.mc_errors import PER_BIN_ERRORS
from histlike.workspace.edit.rebin_parameters import (
    start_weights,
    with_merged_components,
    with_merged_one_bin_modifiers,
)
from histlike.workspace.edit.scale import with_yields_times
from histlike.workspace.edit.subject import Patterns, Subject
from histlike.workspace.edit.variations import (
    SYSTEMATICS,
    differ,
    reshaped,
    templates_of,
    total_ratios,
    variations_of,
    with_templates,
)
from histlike.workspace.events import blinded_ranges
from histlike.workspace.marks import blinded_bins, with_observations
from histlike.workspace.presentation import ChannelStyle
from histlike.workspace.terms import REGULARISATION

_MAX_LISTED = 40  # new bins in a note
_LEAVE_OUT = "To leave bins out of the fit, blind them."


def rebin(subject: Subject, channels: Patterns, request: Request) -> Edit:
    check_request(request)
    names, notes = subject.chosen_channels(channels), list[str]()
    if len(names) > 1 and REGULARISATION in names:  # whose bins are terms of a penalty
        names.remove(REGULARISATION)
    unbinned = [name for name in names if subject.channels[name].events]
    bins = new_bins(subject, [name for name in names if name not in unbinned], request, notes)
    notes += (note for name in bins for note in _notes(subject, name, bins[name]))
    bins = {name: new for name, new in bins.items() if len(new) < subject.channels[name].n_bins}

    def channel(source: Json) -> Json:
        if source["name"] in unbinned:
            return _binned_channel(source, request)
        return _channel(subject, source, bins) if source["name"] in bins else source

    def observation(source: Json) -> Json:
        name = source["name"]
        if name in unbinned:
            notes.append(f"Binned the events of {name!r}.")
            return _binned_events(source, request.edges or ())
        return _observation(source, bins[name]) if name in bins else source

    document = subject.document | {"channels": [*map(channel, subject.document["channels"])]}
    document, renamed = with_merged_one_bin_modifiers(
        subject, with_observations(document, observation), bins
    )
    styles = dict(subject.presentation.channels)
    for name, new in bins.items():
        if (style := _style(subject.presentation.channel(name), new)) != ChannelStyle():
            styles[name] = style
    presentation = replace(subject.presentation, channels=styles)
    document, presentation = with_merged_components(subject, document, presentation, bins, renamed)
    return Edit(document, notes, presentation)


def _has_gap(new: NewBins) -> bool:
    return any(first.stop != second.start for first, second in pairwise(new))


def _kept_edges(edges: Sequence[float], new: NewBins) -> list[float]:
    return [*(edges[each.start] for each in new), edges[new[-1].stop]]


def _notes(subject: Subject, name: str, new: NewBins) -> Iterator[str]:
    channel, edges = subject.channels[name], subject.edges(name)
    if len(new) == channel.n_bins:
        yield f"Channel {name!r} keeps its {counted(len(new), 'bin')}."
        return
    if len(new) > _MAX_LISTED:
        found = ""
    elif edges and not _has_gap(new):
        found = ", with the edges " + ", ".join(f"{each:g}" for each in _kept_edges(edges, new))
    else:
        spans = (f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in new)
        found = f", from the bins {', '.join(spans)}"
    dropped = channel.n_bins - len(new.places)
    less = f", of which {dropped} dropped" if dropped else ""
    yield f"Channel {name!r} had {channel.n_bins} bins{less}. It now has {len(new)}{found}."
    if edges and _has_gap(new):
        yield f"The bins of {name!r} no longer adjoin, so plots number them in place of its edges."
    if any(0 < len(set(channel.blind).intersection(each)) < len(each) for each in new):
        yield f"Some bins of {name!r} are merged with blinded ones, and so are now blinded too."


def _style(style: ChannelStyle, new: NewBins) -> ChannelStyle:
    breaks = tuple(
        index
        for index, (first, second) in enumerate(pairwise(new), 1)
        if first.stop != second.start or second.start in style.breaks
    )
    edges = tuple(_kept_edges(style.edges, new)) if style.edges and not _has_gap(new) else None
    return replace(style, edges=edges, breaks=breaks)


def _channel(subject: Subject, source: Json, bins: Mapping[str, NewBins]) -> Json:
    name = source["name"]
    new, drops = bins[name], len(bins[name].places) < subject.channels[name].n_bins
    if drops and (shaped := [each["name"] for each in source["samples"] if "shape" in each]):
        raise WorkspaceError(
            f"Bins of {name!r} cannot be dropped, because the shape of {listing(shaped)} is "
            f"normalised over all of them. {_LEAVE_OUT}"
        )
    samples = []
    for sample in source["samples"]:
        if "shape" not in sample:
            sample = with_yields_times(sample, start_weights(subject, name, sample, new))
        if drops and sample.get("keep_total"):
            sample = _with_totals_of_kept_bins(sample, list(new.places), name)
        samples.append(_sample(sample, new))
    result = {key: value for key, value in source.items() if key != "observable"}
    if "observable" in source and not _has_gap(new):
        edges = _kept_edges(source["observable"]["edges"], new)
        result["observable"] = source["observable"] | {"edges": edges}
    return result | {"samples": samples}


def _sample(sample: Json, new: NewBins) -> Json:
    def modifier(each: Json) -> Json:
        if each["type"] == "histosys":
            return with_templates(each, new.sums(templates_of(each)))
        if each["type"] in PER_BIN_ERRORS:
            return each | {"data": new.in_quadrature(each["data"]).tolist()}
        return each

    result = sample | {"modifiers": [modifier(each) for each in sample["modifiers"]]}
    if "shape" not in sample:
        result["data"] = new.sums(sample["data"]).tolist()
    if "terms" in sample:
        result["terms"] = {key: new.sums(each).tolist() for key, each in sample["terms"].items()}
    return result


def _with_totals_of_kept_bins(sample: Json, kept: list[int], channel: str) -> Json:
    """Move what a fixed total would cancel, once bins are dropped, from histosys to normsys."""
    nominal = np.array(sample["data"], dtype=np.float64)
    if not nominal[kept].sum() > 0:
        raise WorkspaceError(
            f"Sample {sample['name']!r} keeps its total, but has no yield in the bins of "
            f"{channel!r} that stay. Prune it first. {_LEAVE_OUT}"
        )
    modifiers = [each for each in sample["modifiers"] if each["type"] not in SYSTEMATICS]
    for name, each in variations_of(sample).items():
        templates = each.templates(sample, nominal)
        ratios = total_ratios(templates[:, kept], reshaped(sample, nominal, nominal)[kept])
        if each.normsys or differ(ratios, 1):
            modifiers.append(each.as_normsys(name, each.factors * ratios))
        if each.histosys:
            given = templates if sample.get("log_shifts") else templates_of(each.histosys)
            modifiers.append(each.as_histosys(name, given / ratios))
    return sample | {"modifiers": modifiers}


def _observation(source: Json, new: NewBins) -> Json:
    result = source | {"data": [sum(source["data"][each.start : each.stop]) for each in new]}
    if "sigmas" in source:
        result["sigmas"] = new.in_quadrature(source["sigmas"]).tolist()
    if "covariance" in source:
        result["covariance"] = new.sums(new.sums(source["covariance"]).T).tolist()
    if source.get("blind") is True:
        return result
    places = new.places
    return _with_blind(result, sorted({places[i] for i in blinded_bins(source) if i in places}))


def _with_blind(observation: Json, bins: list[int]) -> Json:
    unmarked = {key: value for key, value in observation.items() if key != "blind"}
    return unmarked | {"blind": bins} if bins else unmarked


def _binned_channel(source: Json, request: Request) -> Json:
    observable, edges = source["observable"], request.edges
    low, high = observable["range"]
    if edges is None or request.drop or (edges[0], edges[-1]) != (low, high):
        raise WorkspaceError(
            f"Channel {source['name']!r} is unbinned. To bin its events, give only edges, from "
            f"{low:g} to {high:g}, which is the range over which its shapes are normalised."
        )
    return source | {"observable": {"name": observable["name"], "edges": list(edges)}}


def _binned_events(source: Json, edges: Sequence[float]) -> Json:
    if "weights" in source:
        raise WorkspaceError(
            f"The events of {source['name']!r} have weights, so their sums in bins are no Poisson "
            "counts. Fit them unbinned, or write a channel with 'sigmas'."
        )
    events, ranges = np.array(source["events"], dtype=np.float64), blinded_ranges(source)
    bins = np.searchsorted(edges[1:-1], events, side="right")
    # A blinded range includes its upper end, so an event there stays in the blinded bin.
    on_end = np.isin(events, [high for _, high in ranges])
    bins[on_end] = np.searchsorted(edges[1:-1], events[on_end], side="left")
    result = {key: value for key, value in source.items() if key != "events"}
    result["data"] = np.bincount(bins, minlength=len(edges) - 1).tolist()
    blind = [
        index
        for index, (left, right) in enumerate(pairwise(edges))
        if any(left < high and low < right for low, high in ranges)
    ]
    return result if source.get("blind") is True else _with_blind(result, blind)
