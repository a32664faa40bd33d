"""Tables of what is known about a document."""

from histlike.present.table import Number, Table
from histlike.present.tabulate import layout
from histlike.workspace.summary import Inspection, Validation


@layout.register
def _validation(result: Validation) -> list[Table]:
    sizes = {
        "channels": result.n_channels,
        "bins": result.n_bins,
        "samples": result.n_samples,
        "parameters": result.n_parameters,
        "measurements": len(result.measurements),
    }
    return [
        Table("The workspace is valid", list(sizes), [[Number(n, "d") for n in sizes.values()]])
    ]


@layout.register
def _inspection(result: Inspection) -> list[Table]:
    channels = [(name, Number(n_bins, "d")) for name, n_bins in result.channels]
    parameters = [(name, kind, ", ".join(types)) for name, kind, types in result.parameters]
    measurements = [
        (name + " (chosen)" * (name == result.measurement), poi, ", ".join(configured))
        for name, poi, configured in result.measurements
    ]
    return [
        Table(f"Channels ({len(channels)})", ("name", "bins"), channels),
        Table(f"Samples ({len(result.samples)})", ("name",), [(s,) for s in result.samples]),
        Table(f"Parameters ({len(parameters)})", ("name", "constraint", "modifiers"), parameters),
        Table(f"Measurements ({len(measurements)})", ("name", "POI", "settings for"), measurements),
    ]
