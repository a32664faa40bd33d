"""Run by ROOT's own Python: load a model, export it as HS3, and print what ROOT makes of it.

Usage: with_root.py MODEL.{root,json} EXPORT.json POINTS.json [--fit]
"""

import json
import sys
from pathlib import Path


def main(source, export, points, fit=False):
    import ROOT

    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    if source.endswith(".root"):
        file = ROOT.TFile(source)
        workspace = file.Get("combined")
    else:
        workspace = ROOT.RooWorkspace("combined")
        ROOT.RooJSONFactoryWSTool(workspace).importJSON(source)
    if export != "-":
        ROOT.RooJSONFactoryWSTool(workspace).exportJSON(export)
    config = workspace.obj("ModelConfig")
    nll = config.createNLL(workspace.data("obsData"), ROOT.RooFit.Offset("bin"))
    parameters = nll.getParameters(ROOT.RooArgSet())
    start = parameters.snapshot()
    answer = {"free": sorted(p.GetName() for p in parameters if not p.isConstant()), "nll": []}
    for point in json.loads(Path(points).read_text()):
        for name, value in point.items():
            workspace.var(name).setVal(value)
        answer["nll"].append(2 * nll.getVal())
    if fit:
        parameters.assign(start)
        poi, minimizer = config.GetParametersOfInterest().first(), ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.setEps(0.01)
        minimizer.minimize("Minuit2")
        minimizer.minos(ROOT.RooArgSet(poi))
        best = poi.getVal()
        answer["fit"] = [best, best + poi.getErrorLo(), best + poi.getErrorHi()]
    print(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
