"""The workspaces that are timed."""

import json
import math
from pathlib import Path

import histlike as hl

REPOSITORY = Path(__file__).resolve().parents[1]
# Patches, side files, ROOT's HS3 exports, and the predictions for an unfolding.
NOT_WORKSPACES = ("patch", ".meta.", "-root-", "predictions")
PEERS_DEFAULT_BOUND = 10  # of a normfactor; histlike has none
# Background-only workspaces that are timed with a signal patched in.
PATCHES = {"sbottom/RegionA/BkgOnly": "sbottom/RegionA/patch.sbottom_1300_205_60.json"}


def workspaces(published: Path) -> dict[str, hl.Workspace]:
    """Return our examples, then the published workspaces, by name: those that pyhf can read."""
    files = [(REPOSITORY, path) for path in sorted(REPOSITORY.glob("workspaces/*.json"))]
    for pattern in ("**/*.json.gz", "hs3/*_hifa.json"):
        files += [(published, path) for path in sorted(published.glob(pattern))]
    found = {}
    for folder, path in files:
        name = path.relative_to(folder).as_posix().removesuffix(".gz").removesuffix(".json")
        if not any(word in path.name for word in NOT_WORKSPACES):
            found[name] = hl.load(path, patches=[folder / PATCHES[name]] if name in PATCHES else [])
    return {
        name: each
        for name, each in found.items()
        if each.to_json()["version"] == "1.0.0" and len(each.measurement().pois) <= 1
    }


def has_poi(workspace: hl.Workspace) -> bool:
    measurement = workspace.measurement()
    return any(poi in measurement.parameters.by_name for poi in measurement.pois)


def with_room_for_limits(workspace: hl.Workspace) -> str:
    """Return the JSON text, with the POI's upper bound raised if a limit lies beyond it.

    histlike finds its own range, but the peers search only within the bounds.
    """
    model, spec = workspace.model(), workspace.to_json()
    limit, poi = hl.limit(model), model.poi()
    highest = max(filter(math.isfinite, [limit.observed, *limit.expected]), default=0)
    upper = model.parameters.upper[poi]
    if highest > (upper if math.isfinite(upper) else PEERS_DEFAULT_BOUND):
        settings = spec["measurements"][0]["config"]["parameters"]
        entry = next((each for each in settings if each["name"] == limit.poi), None)
        if entry is None:
            settings.append(entry := {"name": limit.poi})
        entry["bounds"] = [[model.parameters.lower[poi], 2 * highest]]
    return json.dumps(spec)
