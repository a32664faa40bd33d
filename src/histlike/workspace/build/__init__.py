"""Declare a model's channels, samples and modifiers, and get its `Workspace`."""

from histlike.workspace.build.assembly import workspace
from histlike.workspace.build.declarations import channel, measurement, parameter, sample
from histlike.workspace.build.eft import eft, eft_from_benchmarks
from histlike.workspace.build.modifiers import (
    histosys,
    lumi,
    normfactor,
    normsys,
    shapefactor,
    shapesys,
    staterror,
)
from histlike.workspace.build.morphing import morphing, morphing_weights
from histlike.workspace.build.shapes import shape, unbinned
from histlike.workspace.build.simple import counting, on_off
from histlike.workspace.build.terms import term
from histlike.workspace.build.unfolding import Unfolding, unfolding

__all__ = [
    "Unfolding",
    "channel",
    "counting",
    "eft",
    "eft_from_benchmarks",
    "histosys",
    "lumi",
    "measurement",
    "morphing",
    "morphing_weights",
    "normfactor",
    "normsys",
    "on_off",
    "parameter",
    "sample",
    "shape",
    "shapefactor",
    "shapesys",
    "staterror",
    "term",
    "unbinned",
    "unfolding",
    "workspace",
]
