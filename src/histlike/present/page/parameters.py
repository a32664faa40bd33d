"""What the page shows of each parameter: its fit, its effects and its correlations."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import histlike as hl
from histlike.infer.measure.effects import Effect
from histlike.present.page.values import Rounded, number, rounded

_STRONGEST = 10  # correlations of each parameter
_IN_MATRIX = 20
_EFFECT_DIGITS, _VALUE_DIGITS = 4, 10


def fitted_values(result: hl.ReportResult) -> Iterator[dict[str, Any]]:
    """Yield each parameter's value in a fit, with its pull if it has one."""
    best, entries = result.fit, {}
    if result.pulls:
        entries = {each.name: each for each in (*result.pulls.pulls, *result.pulls.factors)}
    states = dict.fromkeys(best.fixed, "fixed") | dict.fromkeys(best.derived, "derived")
    states |= {name: f"chooses {shape}" for name, shape in best.choices.items()}
    for j in np.flatnonzero(~best.parameters.of_terms).tolist():
        name = best.labels[j]
        value = rounded([best.values[j], best.uncertainties[j]], _VALUE_DIGITS)
        found: dict[str, Any] = {"name": name, "estimate": value, "flags": []}
        if entry := entries.get(name):
            found |= {"pull": entry.pull, "constraint": entry.constraint, "flags": entry.flags}
        yield found | ({"state": states[name]} if name in states else {})


def parameters(
    result: hl.ReportResult, model: hl.Model, places: Mapping[tuple[str, str], tuple[int, int]]
) -> Iterator[dict[str, Any]]:
    """Yield the parameters. `places` has the numbers of each region and of its samples."""
    table, strongest = model.parameters, dict(_strongest(result.correlations))
    per_bin = set(table.labelled(table.per_bin))
    groups = result.breakdown.groups if result.breakdown else ()
    group_of = {name: group.name for group in groups for name in group.parameters}
    for entry in fitted_values(result):
        name = entry["name"]
        formula, label = table.formulas.get(name), model.presentation.parameter(name)
        optional = {
            "label": label != name and label,
            "poi": name in model.pois,
            "perBin": name in per_bin,
            "formula": formula and formula.text,
            "group": group_of.get(name) or group_of.get(name.rpartition("[")[0]),
        }
        effects = result.effects.get(name, ())
        yield entry | {
            **{key: value for key, value in optional.items() if value},
            "correlations": strongest.get(name, []),
            "effects": [_effect(e, *places[e.channel, e.sample]) for e in effects if places],
        }


def _effect(effect: Effect, region: int, sample: int) -> list[Any]:
    """Return a list in the order that data.js reads, as there can be 100,000 of these."""
    place = [region, sample, " + ".join(effect.through), effect.bin]
    if effect.up is None or effect.down is None:
        return Rounded(place)
    return Rounded([*place, *(rounded(each, _EFFECT_DIGITS) for each in (effect.up, effect.down))])


def _strongest(result: hl.CorrelationsResult | None) -> Iterator[tuple[str, list[Any]]]:
    """Yield each parameter's strongest correlations, as a position in `labels` and a value."""
    if result is None:
        return
    count = min(_STRONGEST, len(result.labels) - 1)
    for i, (name, row) in enumerate(zip(result.labels, result.matrix, strict=True)):
        sizes = np.nan_to_num(np.abs(row))
        sizes[i] = -1
        kept = np.argpartition(-sizes, count)[:count]
        kept = kept[np.argsort(-sizes[kept], kind="stable")].tolist()
        yield name, Rounded([j, number(row[j], 3)] for j in kept if sizes[j] >= 0.005)


def correlation_matrix(result: hl.CorrelationsResult) -> dict[str, Any]:
    """Return all the labels, and the matrix of the POIs and the most correlated parameters."""
    sizes = np.abs(result.matrix)
    np.fill_diagonal(sizes, 0)
    order = np.lexsort((-sizes.max(axis=1, initial=0), ~np.isin(result.labels, result.pois)))
    kept = order[:_IN_MATRIX]
    matrix = [rounded(row, 3) for row in result.matrix[np.ix_(kept, kept)]]
    return {"labels": result.labels, "kept": kept, "matrix": matrix}


def rankings(result: hl.ReportResult) -> Iterator[dict[str, Any]]:
    """Yield the impacts on the chosen POI in each definition, and then those on the other POIs."""
    own = [result.impacts, result.shifted_impacts, result.covariance_impacts]
    found = {(each.poi, each.method): each for each in reversed(own) if each}
    others = result.summary.impacts.values() if result.summary else ()
    pois = {poi for poi, _ in found}
    for each in [*reversed(found.values()), *(e for e in others if e.poi not in pois)]:
        rows = [
            [i.name, i.postfit_up, i.postfit_down, i.prefit_up, i.prefit_down, i.flags]
            for i in each.impacts
        ]
        yield {
            "poi": each.poi,
            "estimate": rounded([each.value, each.uncertainty], _VALUE_DIGITS),
            "method": each.method,
            "definition": each.definition,
            "rows": rows,
        }
