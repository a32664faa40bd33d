"""Declare a model's channels, samples and modifiers, and get its `Workspace`."""

from histlike.workspace.build.assembly import workspace
from histlike.workspace.build.declarations import channel, measurement, parameter, sample
from histlike.workspace.build.modifiers import (
    histosys,
    lumi,
    normfactor,
    normsys,
    shapefactor,
    shapesys,
    staterror,
)
from histlike.workspace.build.simple import counting, on_off

__all__ = [
    "channel",
    "counting",
    "histosys",
    "lumi",
    "measurement",
    "normfactor",
    "normsys",
    "on_off",
    "parameter",
    "sample",
    "shapefactor",
    "shapesys",
    "staterror",
    "workspace",
]
