"""Run by ROOT's own Python: build models as a RooFit user would, and export each as HS3.

Usage: roofit_models.py FOLDER

Each model gets a folder with `export.json`, and with `answer.json` as in convert/with_root.py.
"""

import json
import sys
from pathlib import Path

COMMON = [
    "x[2,9]",
    "Gaussian::g(x,m[5,4.5,5.5],s[0.8,0.5,1.5])",
    "Exponential::e(x,c[-0.2,-0.6,0.1])",
]
YIELDS = "SUM::model(ns[40,1,200]*sig,nb[160,1,900]*e)"
# The factory's statements that make `model`, after the common ones.
MODELS = {
    "left-tail": ["CBShape::sig(x,m,s,a[1.2,0.5,3],n[3,2,9])", YIELDS],
    "right-tail": ["CBShape::sig(x,m,s,a[-1.2,-3,-0.5],n[3,2,9])", YIELDS],
    "two-widths": [
        "CrystalBall::sig(x,m,s,r[0.5,0.3,2],a[1.2,0.5,3],3,b[1.5,1,2],n[4,2,9])",
        YIELDS,
    ],
    "bifurcated": ["BifurGauss::sig(x,m,s,r[0.5,0.3,2])", YIELDS],
    "argus": ["ArgusBG::sig(x,9.5,k[-2,-5,-1])", YIELDS],
    "lognormal": ["Lognormal::sig(x,m,k[1.4,1.2,2])", YIELDS],
    "gamma": ["Gamma::sig(x,m,s,0)", YIELDS],
    "polynomial": ["Polynomial::sig(x,{a[0.3,0,1],b[0.1,0,1]})", YIELDS],
    "powers": ["PowerSum::sig(x,{a[0.3,0.1,1],2},{k[-2,-3,0],0.5})", YIELDS],
    "of-a-function": ["expr::y('log(x/9)*k',x,k[2,1,3])", "EXPR::sig('1/(1+y*y)',y)", YIELDS],
    "voigtian": ["EXPR::sig('TMath::Voigt(x-m,s,0.7,5)',x,m,s)", YIELDS],
    "tmath": [
        "EXPR::sig('TMath::Gaus(x,m,s) + TMath::BreitWigner(x,4,s) + asinh(x*s)*atanh(1/x)"
        " + acosh(x)/9',x,m,s)",
        YIELDS,
    ],
    "efficiency": ["expr::turn('0.5+0.5*tanh(x-m)',x,m)", "EffProd::sig(g,turn)", YIELDS],
    "product": ["PROD::sig(g,Exponential::fall(x,k[-0.5,-1,0]))", YIELDS],
    "functions": ["ASUM::sig(f[0.3,0.1,0.9]*expr::up('x',x),expr::down('1/x',x))", YIELDS],
    "fractions": [
        "SUM::sig(f[0.3,0.1,0.5]*g,h[0.2,0.1,0.4]*Uniform::u(x),Gaussian::w(x,m,2))",
        YIELDS,
    ],
    "extended-parts": [
        "ExtendPdf::p(g,ns[40,1,200])",
        "ExtendPdf::q(e,nb[160,1,900])",
        "AddPdf::model({p,q})",
    ],
    "not-extended": ["SUM::model(f[0.3,0.1,0.9]*g,e)"],
    "responses": [
        "t[0,-4,4]",
        "PolyVar::drift(t,{1,0.02,0.003})",
        "Gaussian::sig(x,prod::peak(m,drift),prod::width(s,response))",
        "SUM::sum(prod::signal(mu[1,0,5],40,response)*sig,nb[160,1,900]*e)",
        "PROD::model(sum,PROD::terms(Gaussian::ct(t0[0,-9,9],t,1),Gaussian::cs(s0[0.8,-9,9],s,0.1)))",
    ],
}


def build(ROOT, statements):
    workspace = ROOT.RooWorkspace("w")
    for statement in (*COMMON, *statements):
        if "response" in statement and not workspace.function("response"):
            vector, alphas = ROOT.std.vector("double"), [workspace["t"]]
            flexible = ROOT.RooStats.HistFactory.FlexibleInterpVar
            response = flexible("response", "", alphas, 1.0, vector([0.8]), vector([1.3]))
            response.setAllInterpCodes(4)
            workspace.Import(response)
        assert workspace.factory(statement), statement
    observed = [workspace[name] for name in ("t0", "s0") if workspace.var(name)]
    for each in observed:
        each.setConstant()
    workspace.factory("SIMUL::simPdf(cat[main],main=model)")
    events = {"main": workspace["model"].generate([workspace["x"]], 200)}
    x, category = workspace["x"], workspace.cat("cat")
    workspace.Import(ROOT.RooDataSet("obsData", "", [x], Index=category, Import=events))
    config = ROOT.RooStats.ModelConfig("ModelConfig", workspace)
    config.SetPdf("simPdf")
    config.SetObservables([x, category])
    config.SetGlobalObservables(observed)
    config.SetParametersOfInterest([workspace["c"]])
    workspace.Import(config)
    return workspace


def main(folder):
    import ROOT

    sys.path.append(str(Path(__file__).parents[1] / "convert"))
    from with_root import answer_of

    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    ROOT.RooAbsReal.defaultIntegratorConfig().setEpsRel(1e-11)
    ROOT.RooAbsReal.defaultIntegratorConfig().setEpsAbs(1e-11)
    for name, statements in MODELS.items():
        workspace, place = build(ROOT, statements), Path(folder, name)
        place.mkdir()
        (place / "answer.json").write_text(json.dumps(answer_of(ROOT, workspace, False)))
        ROOT.RooJSONFactoryWSTool(workspace).exportJSON(str(place / "export.json"))


if __name__ == "__main__":
    main(sys.argv[1])
