"""Tables of the look-elsewhere effect."""

from histlike._util.values import counted
from histlike.infer.toys.run import method
from histlike.present.table import Cell, Estimate, Number, Table
from histlike.present.tables.release.releases import value_cells
from histlike.present.tabulate import layout
from histlike.searches.look_elsewhere.local import LocalPoint
from histlike.searches.look_elsewhere.result import Global, LookElsewhereResult


@layout.register
def _look_elsewhere(result: LookElsewhereResult) -> list[Table]:
    tables = [_points(result)]
    if result.thresholds:
        rows = [
            (Number(each.global_z, "d"), Estimate(each.local_z, each.uncertainty))
            for each in result.thresholds
        ]
        tables.append(Table("Thresholds", ("global z", "local z"), rows, f"{method(result.toys)}."))
    return [*tables, _excess(result, result.best)] if result.best else tables


def _points(result: LookElsewhereResult) -> Table:
    several, by_toys = len(result.regions) > 1, bool(result.toys and result.best)

    def row(point: LocalPoint) -> list[Cell]:
        cells = [point.name, *value_cells(point.values), *[point.region or ""] * several]
        if not (test := point.significance):
            return [*cells, "failed", "", "", *[""] * by_toys]
        cells += ["" if v is None else Number(v) for v in (test.observed, test.expected, test.p0)]
        return cells + ([_cell(*point.p0_toys)] if point.p0_toys else [])

    numbers = ["z", "z exp", "p0", *["p0 from toys"] * by_toys]
    header = ["name", *result.labels, *["region"] * several, *numbers]
    caption = "Local and asymptotic; z exp is for a signal strength of 1."
    caption += " Each point takes the region with the highest z exp." * several
    return Table(counted(len(result), "signal point"), header, list(map(row, result)), caption)


def _excess(result: LookElsewhereResult, best: LocalPoint) -> Table:
    rows: list[list[Cell]] = [["local", Number(best.p0 or 0), Number(best.z or 0), ""]]
    caption = ""
    if result.from_toys:
        rows.append(["global, toys", *_global(result.from_toys)])
        caption = f"{method(result.toys)}. "
    if result.from_crossings and (crossings := result.crossings):
        rows.append([f"global, {crossings.method}", *_global(result.from_crossings)])
        means = zip(crossings.means, crossings.uncertainties, crossings.levels, strict=True)
        counts = " and ".join(f"{m:.3g} ± {s:.2g} at q0 = {level:g}" for m, s, level in means)
        caption += f"The {crossings.counted_on} count {counts}."
    header = ("", "p0", "z", "trials factor")
    return Table(f"The largest excess, at {best.name}", header, rows, caption.strip())


def _global(found: Global) -> list[Cell]:
    return [
        _cell(found.p0, found.p0_uncertainty, found.is_bound),
        _cell(found.z, found.z_uncertainty, found.is_bound, ">"),
        _cell(found.trials_factor, found.trials_factor_uncertainty, found.is_bound),
    ]


def _cell(value: float, uncertainty: float, is_bound: bool, side: str = "<") -> Cell:
    return f"{side} {value:.3g}" if is_bound else Estimate(value, uncertainty)
