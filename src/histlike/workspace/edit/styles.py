"""Carrying a side file through an edit."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from histlike.workspace.edit.rename import Names, new_parameter_name
from histlike.workspace.parameters import matching
from histlike.workspace.presentation import Presentation

_Style = TypeVar("_Style")


def renamed_styles(
    styles: Presentation, asked: Mapping[str, Names], parameters: Collection[str]
) -> Presentation:
    """`parameters` are the old names, and the old labels of components such as "stat[2]"."""
    stems = {name for name in parameters if not name.endswith("]")} | set(asked["modifier"])
    new = {name: new_parameter_name(name, stems, asked["modifier"]) for name in parameters}

    def group(patterns: tuple[str, ...]) -> tuple[str, ...]:
        members = tuple(dict.fromkeys(new[name] for name in matching(patterns, new)))
        # Patterns that would now select other parameters give way to the members' names.
        return patterns if set(matching(patterns, set(new.values()))) == set(members) else members

    return replace(
        styles,
        channels=_rekeyed(styles.channels, asked["channel"]),
        samples=_rekeyed(styles.samples, asked["sample"]),
        parameters=_rekeyed(styles.parameters, new),
        groups={name: group(patterns) for name, patterns in styles.groups.items()},
    )


def _rekeyed(entries: Mapping[str, _Style], names: Names) -> dict[str, _Style]:
    stay = {key: entry for key, entry in entries.items() if key not in names}
    return stay | {names[key]: entry for key, entry in entries.items() if key in names}


def united_styles(
    first: Presentation, second: Presentation, first_channels: Collection[str]
) -> Presentation:
    """Return both sides' styles. The first side wins a clash."""
    added = {name: style for name, style in second.channels.items() if name not in first_channels}
    return Presentation(
        title=first.title if first.title == second.title else None,
        channels={**first.channels, **added},
        samples={**second.samples, **first.samples},
        parameters={**second.parameters, **first.parameters},
        groups={
            name: tuple(dict.fromkeys(first.groups.get(name, ()) + second.groups.get(name, ())))
            for name in {**first.groups, **second.groups}
        },
    )
