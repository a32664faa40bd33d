"""What one systematic does to each sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike._util.warnings import CodedWarning
from histlike.infer.verb import as_model
from histlike.model.model import Model
from histlike.workspace.document import Workspace
from histlike.workspace.presentation import Presentation


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Template:
    channel: str
    sample: str
    nominal: Floats
    up: Floats
    down: Floats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TemplatesResult(Result):
    """Pre-fit yields with one parameter at θ₀ and at θ₀ ± σ₀, for the samples that it changes."""

    parameter: str
    templates: tuple[Template, ...]
    presentation: Presentation  # for the plot

    def _fields(self) -> dict[str, Any]:
        return self._named("parameter", "templates")


@checked
def templates(model: Model | Workspace, parameter: str) -> TemplatesResult:
    """Return the variations of a constrained parameter, its normsys and histosys together."""
    model = as_model(model)
    parameters = model.parameters
    shift, components = np.zeros(len(model.labels)), parameters.components(parameter)
    shift[components] = parameters.widths(parameters.auxdata)[components]
    if not shift.any():
        raise HistlikeError(f"{parameter!r} is a free factor, so it has no ±1σ variations.")
    nominal, up, down = (model.expected_yields(model.nominal + side * shift) for side in (0, 1, -1))
    found = tuple(
        Template(
            channel=channel,
            sample=sample,
            nominal=read_only(events),
            up=read_only(up[channel][sample]),
            down=read_only(down[channel][sample]),
        )
        for channel, samples in nominal.items()
        for sample, events in samples.items()
        if np.any(up[channel][sample] != events) or np.any(down[channel][sample] != events)
    )
    idle = (
        ()
        if found
        else (CodedWarning(f"{parameter!r} changes no yield.", "no-effect", [parameter]),)
    )
    warnings = (*model.measurement.warnings, *idle)
    return TemplatesResult(
        parameter=parameter, templates=found, presentation=model.presentation, warnings=warnings
    )
