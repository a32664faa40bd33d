"""Giving the two sides of a normsys or histosys opposite shifts."""

from typing import Literal

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import WorkspaceError, listing
from histlike._util.values import Json, counted
from histlike.workspace.edit.common import Edit
from histlike.workspace.edit.subject import Patterns, Subject, with_samples
from histlike.workspace.edit.variations import (
    LOG_WIDTH,
    SIDES,
    SYSTEMATICS,
    differ,
    factors_of,
    log_ratios,
    templates_of,
    total_ratios,
    with_factors,
    with_templates,
)

Symmetry = Literal["average", "largest", "up", "down"]

_SAME_TOTAL = 1e-5  # Templates that were normalised in single precision agree to this.


def symmetrize(
    subject: Subject, modifiers: Patterns, channels: Patterns, samples: Patterns, how: Symmetry
) -> Edit:
    names, places = set(subject.chosen_modifiers(modifiers)), subject.places(channels, samples)
    seen, cancelled = list[str](), set[str]()

    def symmetric(channel: str, sample: Json) -> Json:
        if (channel, sample["name"]) not in places:
            return sample
        nominal, result = subject.nominal(channel, sample["name"]), []
        for each in sample["modifiers"]:
            if each["name"] in names and each["type"] in SYSTEMATICS:
                seen.append(each["name"])
                up, down = _shifts(each, nominal)
                if how == "average" and up @ down > 0:
                    cancelled.add(each["name"])
                each = _symmetric(each, sample, nominal, how)
            result.append(each)
        return sample | {"modifiers": result}

    document = with_samples(subject.document, symmetric)
    if not seen:
        raise WorkspaceError(
            f"None of the chosen samples of {subject.origin} has a normsys or histosys of the "
            "chosen names, and only those have two sides. `histlike inspect` lists the types."
        )
    notes = [f"Symmetrized {counted(len(seen), 'variation')} of {listing(sorted(set(seen)))}."]
    if cancelled:
        notes.append(
            f"Both sides of {listing(sorted(cancelled))} move some sample the same way, so they "
            "partly cancel in the average. The method 'largest' keeps their size."
        )
    return Edit(document, notes)


def _shifts(modifier: Json, nominal: Floats) -> Floats:
    if modifier["type"] == "normsys":
        return factors_of(modifier) - 1
    return templates_of(modifier) - nominal


def _symmetric(modifier: Json, sample: Json, nominal: Floats, how: Symmetry) -> Json:
    if modifier["type"] == "normsys":
        before = factors_of(modifier)
        after = 1 + SIDES * _common_shift(before - 1, how)
        if before.min() > 0 and (LOG_WIDTH in modifier["data"] or after.min() <= 0):
            after = np.exp(SIDES * _common_shift(np.log(before), how))
        return with_factors(modifier, np.maximum(after, 0)) if differ(after, before) else modifier
    before = templates_of(modifier)
    if sample.get("log_shifts"):
        after = nominal * np.exp(SIDES * _common_shift(log_ratios(before, nominal), how))
    else:
        after = np.array(symmetrize_templates(nominal, before[0], before[1], how))
    if np.abs(total_ratios(before, nominal) - 1).max() < _SAME_TOTAL < before.sum():
        after = after / total_ratios(after, nominal)  # A pure change of shape stays one.
    return with_templates(modifier, after) if differ(after, before) else modifier


def _common_shift(shifts: Floats, how: Symmetry) -> Floats:
    """Return the shift of the up side, given those of both sides."""
    up, down = shifts
    largest = np.where(np.abs(up) >= np.abs(down), up, -down)
    found: Floats = {"average": (up - down) / 2, "largest": largest, "up": up, "down": -down}[how]
    return found


def symmetrize_templates(
    nominal: Floats, up: Floats, down: Floats | None, how: Symmetry | None
) -> tuple[Floats, Floats]:
    """Return the up and down templates. Computed ones take no positive yield below 0."""
    if down is None:
        return up, _floored(nominal, 2 * nominal - up)
    if how is None:
        return up, down
    shift = _common_shift(np.array([up, down]) - nominal, how)
    return _floored(nominal, nominal + shift), _floored(nominal, nominal - shift)


def _floored(nominal: Floats, yields: Floats) -> Floats:
    return np.where(nominal < 0, yields, np.maximum(yields, 0))
