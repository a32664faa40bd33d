"""Putting every named list in order."""

from histlike._util.values import Json
from histlike.workspace.edit.parts import Edit, default_notes, with_config, with_settings


def sort(document: Json) -> Edit:
    result = document | {
        "channels": _ordered(list(map(sorted_channel, document["channels"]))),
        "observations": _ordered(document["observations"]),
        "measurements": [_sorted_measurement(each) for each in _ordered(document["measurements"])],
    }
    return Edit(result, list(default_notes(document, result)))


def _sorted_measurement(measurement: Json) -> Json:
    config = measurement["config"]
    formulas = dict(sorted(config.get("expressions", {}).items()))
    return with_settings(
        with_config(measurement, "expressions", formulas), _ordered(config["parameters"])
    )


def sorted_channel(channel: Json) -> Json:
    return channel | {"samples": _ordered(list(map(sorted_sample, channel["samples"])))}


def sorted_sample(sample: Json) -> Json:
    return sample | {"modifiers": _ordered(sample["modifiers"])}


def _ordered(entries: list[Json]) -> list[Json]:
    return sorted(entries, key=lambda entry: (entry["name"], entry.get("type")))
