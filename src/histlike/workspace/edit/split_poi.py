"""A POI of its own for each of several sets of channels."""

from collections.abc import Collection, Mapping

from histlike._util.values import Json, unused_name
from histlike.workspace.edit.common import (
    by_name,
    parameters_in,
    settings_of,
    with_config,
    with_settings,
)
from histlike.workspace.edit.rename import rename
from histlike.workspace.formula import inputs_of
from histlike.workspace.parameters import Measurement
from histlike.workspace.presentation import Presentation


def channels_reading(document: Json, measurement: Measurement, poi: str) -> list[str]:
    """Return the channels that read a parameter, themselves or through formulas."""
    moving = _moving_with(measurement, poi)
    return [
        channel["name"]
        for channel in document["channels"]
        if not moving.isdisjoint(parameters_in({"channels": [channel]}))
    ]


def split_poi(
    document: Json, measurement: Measurement, poi: str, regions: Mapping[str, Collection[str]]
) -> tuple[Json, list[str]]:
    """Return the document with a copy of the POI for each region, and the names of the copies.

    The formulas that read it are copied too. Channels outside the regions keep the original. Only
    this measurement remains, and the copies are its POIs.
    """
    source, channels = (
        by_name(document["measurements"])[measurement.name],
        by_name(document["channels"]),
    )
    settings, formulas = settings_of(source), dict(source["config"].get("expressions", {}))
    taken, pois = {*measurement.parameters.by_name, *settings}, []
    for region, members in regions.items():
        suffix, names = "_".join(region.replace(",", " ").split()), {}
        for name in sorted(_moving_with(measurement, poi)):
            names[name] = unused_name(f"{name.replace(' ', '_')}_{suffix}", taken.__contains__)
            taken.add(names[name])
        part = document | {
            "channels": [channels[name] for name in members],
            "measurements": [source],
        }
        renamed = rename(part, "the workspace", Presentation(), {"modifier": names}).document
        channels |= by_name(renamed["channels"])
        (own,) = renamed["measurements"]
        settings = settings_of(own) | settings
        formulas = own["config"].get("expressions", {}) | formulas
        pois.append(names[poi])
    result = with_config(with_settings(source, settings.values()), "expressions", formulas)
    result = with_config(result, "poi", " ".join(pois))
    return document | {"channels": list(channels.values()), "measurements": [result]}, pois


def _moving_with(measurement: Measurement, poi: str) -> set[str]:
    """Return the POI, and the formulas of the measurement that depend on it."""
    parameters = measurement.parameters
    return {poi, *(n for n in parameters.expressions if poi in inputs_of(parameters.formulas, [n]))}
