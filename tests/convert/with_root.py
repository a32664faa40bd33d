"""Run by ROOT's own Python: load models, and write down what ROOT makes of each.

Usage: with_root.py [--fit] MODEL...

A model is a top-level XML file or an HS3 file. Beside each go `answer.json` and ROOT's own HS3,
`export.json`. The answer holds the range of each free parameter, and -2 ln L at random points.
"""

import json
import os
import random
import sys
from pathlib import Path

POINTS = 5
MANY = 30  # More parameters than this move less, so that no bin becomes negative.


def workspace_of(ROOT, model):
    if model.suffix == ".xml":
        factory = ROOT.RooStats.HistFactory
        measurement = factory.ConfigParser().GetMeasurementsFromXML(model.name)[0]
        measurement.CollectHistograms()
        return factory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurement)
    workspace = ROOT.RooWorkspace("combined")
    if not ROOT.RooJSONFactoryWSTool(workspace).importJSON(model.name):
        raise ValueError(f"ROOT cannot import {model}")
    return workspace


def points_of(free):
    """Yield points near and far, since the interpolation changes form at |α| = 1."""
    draws, start = random.Random(1), {p.GetName(): p.getVal() for p in free}
    for spread in ((n + 1) / POINTS for n in range(POINTS)):
        point = {}
        for p in free:
            name, scale = p.GetName(), max(abs(start[p.GetName()]), 1)
            width = 2 if name.startswith("alpha_") else min(p.getError() or 1, 0.3) * scale
            width *= min(1, MANY / len(free))
            value = round(start[name] + spread * width * draws.uniform(-1, 1), 4)
            point[name] = min(max(value, p.getMin()), p.getMax())
        yield point


def answer_of(ROOT, workspace, fit):
    config = workspace.obj("ModelConfig")
    nll = config.createNLL(workspace.data("obsData"), ROOT.RooFit.Offset("bin"))
    parameters = nll.getParameters(ROOT.RooArgSet())
    start = parameters.snapshot()
    free = sorted((p for p in parameters if not p.isConstant()), key=lambda p: p.GetName())
    ranges = {p.GetName(): [max(p.getMin(), -1e30), min(p.getMax(), 1e30)] for p in free}
    answer = {"free": ranges, "points": [], "nll": []}
    for point in points_of(free):
        for name, value in point.items():
            workspace.var(name).setVal(value)
        answer["points"].append(list(point.values()))
        answer["nll"].append(2 * nll.getVal())
    parameters.assign(start)
    if fit:
        poi, minimizer = config.GetParametersOfInterest().first(), ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.setEps(0.01)
        minimizer.minimize("Minuit2")
        minimizer.minos(ROOT.RooArgSet(poi))
        best = poi.getVal()
        answer["fit"] = [best, best + poi.getErrorLo(), best + poi.getErrorHi()]
        parameters.assign(start)
    return answer


def main(arguments):
    import ROOT

    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    for model in [Path(each).absolute() for each in arguments if each != "--fit"]:
        os.chdir(model.parent)
        try:
            workspace = workspace_of(ROOT, model)
            answer = answer_of(ROOT, workspace, "--fit" in arguments)
            Path("answer.json").write_text(json.dumps(answer))
            ROOT.RooJSONFactoryWSTool(workspace).exportJSON("export.json")
        except Exception as error:  # The test of this model then finds no file.
            print(f"{model}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
