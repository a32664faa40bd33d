"""Merging samples into one, which has their summed yields at ±1σ of each systematic."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json
from histlike.workspace.edit.common import (
    Edit,
    by_name,
    list_all,
    parameters_in,
    samples_of,
    settings_of,
    with_settings,
)
from histlike.workspace.edit.labels import read_in_measurements, read_in_samples, regrouped
from histlike.workspace.edit.mc_errors import (
    MC_STATISTICS,
    PER_BIN_ERRORS,
    has_own_widths,
    one_bin_variance,
)
from histlike.workspace.edit.subject import Patterns, Subject
from histlike.workspace.edit.variations import (
    NO_VARIATION,
    Variation,
    differ,
    of_type,
    reshaped,
    variations_of,
)
from histlike.workspace.parameters import split_label
from histlike.workspace.presentation import Presentation, SampleStyle
from histlike.workspace.terms import terms_of

_FACTORS = ("normfactor", "lumi", "shapefactor")


class _Member(NamedTuple):
    source: Json
    nominal: Floats

    @property
    def yields(self) -> Floats:
        return reshaped(self.source, self.nominal, self.nominal)


def merge_samples(subject: Subject, samples: Patterns, into: str) -> Edit:
    names = subject.chosen_samples(samples)
    if not into.strip():
        raise WorkspaceError(f"The name of the merged sample is {into!r}. Give some text.")
    if into not in names and into in subject.chosen_samples(None):
        raise WorkspaceError(
            f"There is a sample {into!r} already. Merge it too, or choose another name."
        )
    if len(names) < 2:
        raise WorkspaceError(
            f"Only {names[0]!r} is chosen. Name two or more samples, or rename it."
        )
    inexact, united = set[str](), dict[str, str]()
    everywhere = (sample for _, sample in samples_of(subject.document))
    users = Counter(name for each in everywhere for name in of_type(each, *MC_STATISTICS))

    def changed(channel: Json) -> Json:
        sources = [each for each in channel["samples"] if each["name"] in names]
        if not sources:
            return channel
        members = [_Member(s, subject.nominal(channel["name"], s["name"])) for s in sources]
        _refuse_unlike(members, channel["name"])
        merged = sources[0]
        if len(members) > 1:
            merged = _merged(members, inexact)
            merged["modifiers"] += _mc_statistics(subject, channel["name"], members, users, united)
            errors = [set(of_type(each, *PER_BIN_ERRORS)) for each in sources]
            inexact.update(of_type(merged, *PER_BIN_ERRORS).keys() - set.intersection(*errors))
        kept = (s for s in channel["samples"] if s is sources[0] or s["name"] not in names)
        return channel | {
            "samples": [merged | {"name": into} if s is sources[0] else s for s in kept]
        }

    document = subject.document | {"channels": [*map(changed, subject.document["channels"])]}
    lost = parameters_in(subject.document).keys() - parameters_in(document)
    document = _without_stale_settings(subject, document, united, lost)
    notes = [f"Merged {list_all(names)} into {into!r}."]
    if inexact:
        notes.append(
            f"The samples differ in how {listing(sorted(inexact))} act on them. The merged sample "
            "has their sum at ±1σ of each, and nearly their sum elsewhere."
        )
    if lost:
        notes.append(f"These MC statistics are now part of others: {listing(sorted(lost))}.")
    return Edit(document, notes, _presentation(subject, names, into, united, lost))


def _without_stale_settings(
    subject: Subject, document: Json, united: Collection[str], lost: Collection[str]
) -> Json:
    """Drop the settings of MC statistics that are gone, or that count other events now."""
    read = read_in_samples(document) | read_in_measurements(document)
    if used := sorted({split_label(name)[0] for name in read}.intersection(united)):
        raise WorkspaceError(
            f"A formula, term or shape reads {listing(used)}, which this would merge with other MC "
            "statistics. Change that first."
        )
    known = subject.measurement.parameters.by_name
    stale = {*lost, *(name for name in united if known[name].types == ("poisson_staterror",))}
    measurements = [
        with_settings(each, (entry for n, entry in settings_of(each).items() if n not in stale))
        for each in document["measurements"]
    ]
    return document | {"measurements": measurements}


def _refuse_unlike(members: Sequence[_Member], channel: str) -> None:
    """Refuse samples whose sum no one sample can describe."""
    sources = [each.source for each in members]

    def refusal(cause: str) -> WorkspaceError:
        return WorkspaceError(f"Cannot merge {listing(by_name(sources))} in {channel!r}: {cause}")

    if any(each.get("shape", {}).get("type") == "envelope" for each in sources):
        raise refusal("the choice of an envelope belongs to one sample. Keep that one apart.")
    factors = [set(of_type(each, *_FACTORS)) for each in sources]
    if unshared := sorted(set.union(*factors) - set.intersection(*factors)):
        raise refusal(
            f"only some of them have the factor {listing(unshared)}. Prune it, give it to all, or "
            "keep those samples apart."
        )
    shaped = ["shape" in each for each in sources]
    if any(shaped) and not all(shaped):
        raise refusal("only some of them have a shape. Keep those apart from the templates.")
    if all(shaped) and min(each["data"][0] for each in sources) <= 0 < len(sources) - 1:
        raise refusal("a sum of shapes needs positive yields. Prune the sample that has none.")
    if len(sources) > 1 and any("shape" in each or each.get("terms") for each in sources):
        variations = [variations_of(each) for each in sources]
        unlike = [
            name
            for name in dict.fromkeys(name for each in variations for name in each)
            if not _have_one_normsys([each.get(name, NO_VARIATION) for each in variations])
            or (not any(shaped) and any(e.get(name, NO_VARIATION).histosys for e in variations))
        ]
        if unlike:
            raise refusal(
                f"{listing(unlike)} would have to act differently on the parts of a shape, or on "
                "terms. Prune that, or keep those samples apart."
            )


def _have_one_normsys(variations: Sequence[Variation]) -> bool:
    return all(each.normsys == variations[0].normsys for each in variations)


def _merged(members: Sequence[_Member], inexact: set[str]) -> Json:
    """Return the sum of some samples, without MC statistics."""
    sources = [each.source for each in members]
    yields = np.sum([each.yields for each in members], axis=0)
    modifiers = [*of_type(sources[0], *_FACTORS).values(), *_systematics(members, inexact)]
    merged = {"name": sources[0]["name"], "data": yields.tolist(), "modifiers": modifiers}
    if "shape" in sources[0]:
        total = sum(each["data"][0] for each in sources)
        shapes = {each["name"]: each["shape"] for each in sources}
        fractions = {each["name"]: each["data"][0] / total for each in sources[1:]}
        merged |= {
            "data": [total],
            "shape": {"type": "sum", "shapes": shapes, "fractions": fractions},
        }
    keys, terms = dict[object, str](), dict[str, Json]()
    for source in sources:
        for key, formula in terms_of(source):
            first = keys.setdefault(formula.meaning, key)
            terms[first] = np.add(terms.get(first, 0), source["terms"][key]).tolist()
    if terms:
        return merged | {"terms": terms}
    shifted = [each for each in sources if of_type(each, "histosys")]
    if (floors := [each["floor"] for each in sources if "floor" in each]) and yields.min() >= 0:
        merged["floor"] = min(floors)
    if shifted and all(each.get("log_shifts") for each in shifted) and yields.min() >= 0:
        merged["log_shifts"] = True
    is_positive = "floor" in merged or "log_shifts" in merged
    if is_positive and shifted and all(each.get("keep_total") for each in shifted):
        merged["keep_total"] = True
    return merged


def _systematics(members: Sequence[_Member], inexact: set[str]) -> Iterator[Json]:
    by_member = [variations_of(each.source) for each in members]
    yields = np.array([each.yields for each in members])
    totals, nominal = yields.sum(axis=1), yields.sum(axis=0)
    is_linear = not any("floor" in m.source or m.source.get("log_shifts") for m in members)
    for name in dict.fromkeys(name for each in by_member for name in each):
        variations = [each.get(name, NO_VARIATION) for each in by_member]
        like = Variation(
            *(next(filter(None, part), None) for part in zip(*variations, strict=True))
        )
        factors, is_common = like.factors, _have_one_normsys(variations)
        if not is_common:
            weighted = sum(
                each.factors * total for each, total in zip(variations, totals, strict=True)
            )
            is_positive = totals.sum() > 0 and np.min(weighted) > 0
            factors = weighted / totals.sum() if is_positive else np.ones((2, 1))
        templates = np.sum(
            [
                each.templates(member.source, member.nominal)
                * (is_common or each.factors / factors)
                for each, member in zip(variations, members, strict=True)
            ],
            axis=0,
        )
        if like.normsys:
            yield like.as_normsys(name, factors)
        if like.histosys or differ(templates, nominal):
            yield like.as_histosys(name, templates)
        widths = {
            each.histosys["data"].get("smooth_within") for each in variations if each.histosys
        }
        if not is_common or (like.histosys and (not is_linear or len(widths) > 1)):
            inexact.add(name)


def _mc_statistics(
    subject: Subject,
    channel: str,
    members: Sequence[_Member],
    users: Mapping[str, int],
    united: dict[str, str],
) -> Iterator[Json]:
    """Yield the merged sample's MC statistics. `united` gains the names that become one.

    Those of one type that only the members have become one, in each bin. Any that other samples
    share keep their names. Errors add in quadrature. `users` counts the samples of each name.
    """
    own = Counter(name for each in members for name in of_type(each.source, *MC_STATISTICS))
    shared = {name for name, count in own.items() if count < users[name]}
    found: dict[object, list[tuple[Json, Floats]]] = {}
    for member in members:
        for name, each in of_type(member.source, *MC_STATISTICS).items():
            place = None if each["type"] in PER_BIN_ERRORS else each["data"]["bin"]
            key = name if name in shared else (each["type"], place)
            found.setdefault(key, []).append((each, member.nominal))
    yields = np.sum([each.yields for each in members], axis=0)
    for pairs in found.values():
        first, names = pairs[0][0], list(by_name(each for each, _ in pairs))
        if first["type"] == "poisson_staterror" or len(names) > 1:
            united |= dict.fromkeys(names, first["name"])
        if first["type"] in PER_BIN_ERRORS:
            if len(names) > 1 or len(pairs) < len(members):
                _refuse_settings(subject, names, channel)
            errors = np.linalg.norm([each["data"] for each, _ in pairs], axis=0)
            yield first | {"data": errors.tolist()}
            continue
        variance = sum(one_bin_variance(*pair) for pair in pairs)
        if first["type"] == "additive_staterror":
            yield first | {"data": first["data"] | {"error": variance**0.5}}
        elif variance > 0 and (total := float(yields[int(first["data"]["bin"])])):
            yield first | {"data": first["data"] | {"count": total**2 / variance}}


def _refuse_settings(subject: Subject, names: Sequence[str], channel: str) -> None:
    for measurement in subject.document["measurements"]:
        entries = [settings_of(measurement).get(name, {}) | {"name": ""} for name in names]
        if any(has_own_widths(each) or "auxdata" in each or each != entries[0] for each in entries):
            raise WorkspaceError(
                f"Cannot merge these samples in {channel!r}: measurement {measurement['name']!r} "
                f"has settings for {listing(names)} that hold only for them as they are. Remove "
                "those settings first."
            )


def _presentation(
    subject: Subject, names: Sequence[str], into: str, united: dict[str, str], lost: Collection[str]
) -> Presentation:
    """Put the merged sample in the place of the first member, and with its colour."""
    presentation, styles = subject.presentation, dict[str, SampleStyle]()
    for name, style in presentation.samples.items():
        if name not in names or name == into:
            styles[name] = style
        else:
            styles.setdefault(into, SampleStyle(color=style.color))
    parameters, successors = subject.measurement.parameters, {}
    for name in (*parameters.by_name, *parameters.labels):
        stem = name if name in parameters.by_name else split_label(name)[0]
        successors[name] = [united.get(stem, stem) + name[len(stem) :]]
    labels = {
        n: each for n, each in presentation.parameters.items() if split_label(n)[0] not in lost
    }
    styles = {name: style for name, style in styles.items() if style != SampleStyle()}
    return replace(regrouped(presentation, successors), samples=styles, parameters=labels)
