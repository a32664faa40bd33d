"""The side file's labels for the names in a table."""

from collections import Counter
from collections.abc import Iterable

from histlike.present.markup import typeset
from histlike.present.table import Kind
from histlike.workspace.presentation import MathLabel, Presentation


def label_of(presentation: Presentation, kind: Kind, name: str) -> str:
    """Return the label of a parameter, a sample, a channel or a bin like "SR[2]", or the name."""
    if kind == "parameter":
        found = presentation.parameter(name)
    elif kind == "sample":
        found = presentation.sample(name).label or name
    elif name in presentation.channels or not name.endswith("]"):
        found = presentation.channel(name).label or name
    else:
        whole, bracket, index = name.rpartition("[")
        own = presentation.channel(whole).label
        return followed_by(typeset(own), f" {bracket}{index}") if own else name
    return name if found is name else typeset(found)


def labels_of(presentation: Presentation, kind: Kind, names: Iterable[str]) -> list[str]:
    """Return the label of each name. A label that several names share is followed by the name."""
    names = list(names)
    found = {name: label_of(presentation, kind, name) for name in names}
    counts = Counter(found.values())
    distinct = {
        name: own if counts[own] == 1 or own == name else followed_by(own, f" ({name})")
        for name, own in found.items()
    }
    return [distinct[name] for name in names]


def followed_by(label: str, text: str) -> str:
    """Append plain text to a label, and keep its formula unless the text would be read as one."""
    if isinstance(label, MathLabel) and "$" not in text:
        return MathLabel(label + text, label.math + text)
    return label + text
