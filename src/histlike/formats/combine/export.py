"""Exports that can only approximate a model, and how far they move its results."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

from histlike._util.errors import HistlikeError
from histlike._util.warnings import CodedWarning
from histlike.formats.combine.signals import POI
from histlike.formats.combine.writer import WrittenCard
from histlike.infer.measure.comparison import Comparison, compare
from histlike.model.model import Model
from histlike.workspace.datacards import Datacards
from histlike.workspace.document import Workspace
from histlike.workspace.parameters import Parameters


def read_back(card: WrittenCard, shapes_file: str, original: Parameters) -> Workspace:
    """Return the workspace of a card that is not yet on disk, with the original's names.

    Its POI has the original's start and range, which Combine takes as options.
    """
    with TemporaryDirectory() as folder:
        Path(folder, "card").write_text(card.text, encoding="utf-8")
        if card.histograms:
            Path(folder, shapes_file).write_bytes(card.histograms)
        source = Datacards((Path(folder, "card"),), beside_first=True)
        document = Workspace(source).to_json()  # type: ignore[arg-type]
    labels = {name: label for label, name in card.names.items() if label in original.labels}
    entries = document["measurements"][0]["config"]["parameters"]
    for entry in (each for each in entries if each["name"] == POI.name):
        index = original.index(labels[POI.name])
        ends = (float(original.lower[index]), float(original.upper[index]))
        entry["inits"] = [float(original.init[index])]
        entry["bounds"] = [[end if math.isfinite(end) else None for end in ends]]
    document["version"] = "histlike-1"
    kept = {entry["name"] for entry in entries}
    return Workspace(document).rename(modifiers={n: labels[n] for n in kept & labels.keys()})


def effect_of(before: Model, after: Model, to: str) -> tuple[Comparison | None, str]:
    """Return the results of a model and of its export, and a sentence on how they differ."""
    written_as = "a datacard" if to == "datacard" else "plain pyhf JSON"
    poi = next((name for name in after.pois if name in after.labels), None)
    try:
        found = compare(before, after, poi=poi)
    except HistlikeError as error:
        sentence = f"How far the results move as {written_as} is unknown. {error}"
        return None, CodedWarning(sentence, "approximate")
    moves = []
    if poi in found.names:
        old, new = (f"{each[poi]:.4g} ± {each.uncertainty(poi):.4g}" for each in found.fits)
        moves.append(f"the best fit of {poi!r} goes from {old} to {new}")
    if found.limits:
        first, second = found.limits
        pairs = {"observed": (first.observed, second.observed)}
        for kind, (a, b) in (pairs | {"expected": (first.expected[2], second.expected[2])}).items():
            if a and b:
                moves.append(f"the {kind} limit from {a:.4g} to {b:.4g} ({b / a - 1:+.2%})")
    said = ", ".join(moves) or "there is no POI whose result could be compared"
    return found, CodedWarning(f"As {written_as}, {said}.", "approximate")
