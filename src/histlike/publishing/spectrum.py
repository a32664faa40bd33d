"""An unfolded spectrum and its covariance as a HEPData submission."""

from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike._util.files import FilePath, expanded, write_atomically
from histlike._util.values import Json
from histlike.infer.measure.unfold import DEFINITION, Spectrum, UnfoldResult
from histlike.publishing.hepdata import DataTable, escaped, submission_files
from histlike.publishing.package import archive_bytes
from histlike.workspace.presentation import ChannelStyle

# A normalised spectrum's covariance is singular, which too few digits would hide.
_DIGITS = 10


@checked
def to_hepdata(result: UnfoldResult, file: FilePath) -> Path:
    """Write the result of `unfold` as an archive to upload to HEPData, and return its path.

    `file` ends in .tar.gz. Each of the absolute and the normalised spectrum has a table with its
    uncertainties by source and the predictions, and one of its covariance. Where the bins have
    edges, all are divided by their widths.
    """
    if not (path := expanded(file)).name.endswith(".tar.gz"):
        raise HistlikeError(f"Cannot write a HEPData archive as {file}. End its name in .tar.gz.")
    comment = result.presentation.title or "Unfolded spectrum"
    tables = (t for kind, each in result.spectra.items() for t in _tables(result, kind, each))
    write_atomically(path, archive_bytes(submission_files({"comment": escaped(comment)}, tables)))
    return path


def _tables(result: UnfoldResult, kind: str, spectrum: Spectrum) -> Iterator[DataTable]:
    style, widths = result.presentation.spectrum or ChannelStyle(), result.widths
    quantity = escaped(style.label or "Value") if spectrum is result.absolute else "Share"
    quantity += " / bin width" * (result.edges is not None)
    axis = escaped(style.axis or "Bin")
    bins: list[Json] = [{"value": escaped(name)} for name in result.bins]
    if result.edges is not None:
        bins = [{"low": low, "high": high} for low, high in pairwise(result.edges.tolist())]
    sources = {name: spectrum.uncertainties_from(name) for name in spectrum.breakdown}
    columns = [_column(quantity, "Data", spectrum.values, sources, widths)]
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
            {"label": escaped(name), "symerror": _rounded(each[b] / widths[b])}
            for name, each in errors.items()
            if any(other[b] for other in errors.values())
        ]
        return {"value": _rounded(values[b] / widths[b])} | ({"errors": sizes} if sizes else {})

    return {
        "header": {"name": title},
        "qualifiers": [{"name": "Source", "value": escaped(source)}],
        "values": list(map(entry, range(len(values)))),
    }


def _rounded(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")
