"""An unfolded spectrum and its covariance as tables for HEPData."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json
from histlike.infer.measure.unfold import DEFINITION, Spectrum, UnfoldResult
from histlike.publishing.hepdata import DataTable, escaped, rounded
from histlike.workspace.presentation import ChannelStyle

# A normalised spectrum's covariance is singular, which too few digits would hide.
_DIGITS = 10


def spectrum_tables(result: UnfoldResult) -> list[DataTable]:
    """Return two tables for each of the absolute and the normalised spectrum.

    One has its uncertainties by source and the predictions, and one its covariance. Where the bins
    have edges, all are divided by their widths.
    """
    return [t for kind, each in result.spectra.items() for t in _tables(result, kind, each)]


def _tables(result: UnfoldResult, kind: str, spectrum: Spectrum) -> Iterator[DataTable]:
    style, widths = result.presentation.spectrum or ChannelStyle(), result.widths
    quantity = escaped(style.label or "Value") if spectrum is result.absolute else "Share"
    quantity += " / bin width" * (result.edges is not None)
    axis = escaped(style.axis or "Bin")
    bins: list[Json] = [{"value": escaped(name)} for name in result.bins]
    if result.edges is not None:
        bins = [{"low": low, "high": high} for low, high in pairwise(result.edges.tolist())]
    sources = {name: spectrum.uncertainties_from(name) for name in spectrum.breakdown}
    data = f"Fit to {result.pseudo_data.description}" if result.pseudo_data else "Data"
    columns = [_column(quantity, data, spectrum.values, sources, widths)]
    columns += [
        _column(quantity, name, each.values, {"theory": each.uncertainties}, widths)
        for name, each in spectrum.predictions.items()
    ]
    yield DataTable(
        f"{kind.capitalize()} spectrum",
        f"The unfolded {kind} spectrum. {DEFINITION}",
        [{"header": {"name": axis}, "values": bins}],
        columns,
    )
    pairs = list(product(bins, repeat=2))
    matrices = {"total": spectrum.covariance, **spectrum.breakdown}
    yield DataTable(
        f"{kind.capitalize()} covariance",
        f"The covariance of the {kind} spectrum: the total, and the part from each source.",
        [
            {"header": {"name": f"{axis}, {which}"}, "values": [dict(pair[k]) for pair in pairs]}
            for k, which in enumerate(("row", "column"))
        ],
        [
            _column("Covariance", name, matrix.ravel(), {}, np.outer(widths, widths).ravel())
            for name, matrix in matrices.items()
        ],
    )


def _column(
    title: str, source: str, values: Floats, errors: dict[str, Floats], widths: Floats
) -> Json:
    def entry(b: int) -> Json:
        # HEPData refuses a value whose uncertainties are all 0.
        sizes = [
            {"label": escaped(name), "symerror": rounded(each[b] / widths[b], _DIGITS)}
            for name, each in errors.items()
            if any(other[b] for other in errors.values())
        ]
        return {"value": rounded(values[b] / widths[b], _DIGITS)} | (
            {"errors": sizes} if sizes else {}
        )

    return {
        "header": {"name": title},
        "qualifiers": [{"name": "Source", "value": escaped(source)}],
        "values": list(map(entry, range(len(values)))),
    }
