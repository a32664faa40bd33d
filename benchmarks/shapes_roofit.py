"""The problems of `shapes` in RooFit: `python shapes_roofit.py NAME FILE` prints a time and a POI.

This runs in ROOT's Python, which has no histlike. The time is that of MIGRAD and HESSE on a
likelihood that already exists, except with weights, whose errors only `fitTo` gives.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

REPEAT_FOR = 1.0  # seconds

_SUM = "SUM::model(n_sig*signal, n_bkg*background)"
_FALLING = "Exponential::background(m, slope)"
_PEAK = ("Gaussian::signal(m, mean, sigma)", _FALLING, _SUM)
FACTORY = {
    "psi2s": _PEAK,
    "million": _PEAK,
    "zmumu": ("Voigtian::signal(m, mass, 2.4955, sigma)", _FALLING, _SUM),
    "weighted": (
        "CBShape::signal(m, mean, sigma, 1.8, 4)",
        "Chebychev::background(m, {c1, c2})",
        _SUM,
    ),
    "hgg_dscb": (
        "expr::mean('125.09*(1+0.003*t_scale)', t_scale)",
        "expr::sigma('1.8*pow(1.1,t_res)', t_res)",
        "expr::n_sig('500*mu*pow(1.05,t_yield)+40*t_spur', mu, t_yield, t_spur)",
        "CrystalBall::signal(m, mean, sigma, 1.5, 6, 1.8, 10)",
        "Bernstein::background(m, {1, c1, c2, c3, c4})",
        _SUM,
        *(f"Gaussian::term_{x}(aux_{x}[0], t_{x}, 1)" for x in ("scale", "res", "yield", "spur")),
    ),
    "dijet": (
        "Gaussian::signal(m, 3, 0.15)",
        "EXPR::background('pow(1-m/13,p2)*pow(m/13,-p3-p4*log(m/13))', m, p2, p3, p4)",
        _SUM,
    ),
    "mixed": (
        "prod::n_sig(20, mu, k_eff)",
        "Gaussian::signal(m, 125, 1.7)",
        _FALLING,
        _SUM,
        *(f"Gaussian::term_{name}(aux_{name}[0], {name}, 1)" for name in ("eff", "bkg_norm")),
        *(
            line
            for i, (n, s, b, error) in enumerate(((58, 6, 50, 3), (31, 9, 20, 2)))
            for line in (
                f"Gaussian::term_gamma{i}(aux_gamma{i}[1], gamma{i}[1,0.01,3], {error / b})",
                f"sum::rate{i}(prod::s{i}({s}, mu, k_eff), prod::b{i}({b}, k_bkg_norm, gamma{i}))",
                f"Poisson::term_count{i}(aux_count{i}[{n}], rate{i})",
            )
        ),
    ),
}
NORMSYS = {"mixed": {"eff": (0.92, 1.1), "bkg_norm": (0.88, 1.15)}}


def least_time(call: Callable[[], object]) -> float:
    """Return the least CPU time of a call. The first one only warms it up, unless it is slow."""
    times: list[float] = []
    while not times or sum(times[1:]) < REPEAT_FOR > times[0] / 4:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def _data(root, variable, observable: dict, observation: dict):
    if "edges" in observable:
        edges, counts = np.array(observable["edges"]), np.array(observation["data"], float)
        variable.setBinning(root.RooBinning(len(counts), edges))
        histogram = root.RooDataHist("data", "", root.RooArgSet(variable))
        for b, count in enumerate(counts.tolist()):
            histogram.set(b, count, count**0.5)
        return histogram
    columns = {"m": np.array(observation["events"], float)}
    if "weights" not in observation:
        return root.RooDataSet.from_numpy(columns, [variable])
    columns["w"] = np.array(observation["weights"], float)
    return root.RooDataSet.from_numpy(columns, [variable], weight_name="w")


def main(name: str, path: str) -> None:
    import ROOT

    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
    document, workspace = json.loads(Path(path).read_text()), ROOT.RooWorkspace()
    observable, config = (
        document["channels"][0]["observable"],
        document["measurements"][0]["config"],
    )
    edges = observable.get("range") or observable["edges"]
    workspace.factory(f"m[{edges[0]},{edges[-1]}]")
    for each in config["parameters"]:
        workspace.factory("{}[{},{},{}]".format(each["name"], *each["inits"], *each["bounds"][0]))
    for parameter, (lo, hi) in NORMSYS.get(name, {}).items():
        factor = ROOT.RooStats.HistFactory.FlexibleInterpVar(
            f"k_{parameter}", "", ROOT.RooArgList(workspace[parameter]), 1.0, [lo], [hi]
        )
        factor.setAllInterpCodes(4)
        workspace.Import(factor, Silence=True)
    for line in FACTORY[name]:
        workspace.factory(line)
    data = _data(ROOT, workspace["m"], observable, document["observations"][0])
    options = {"Extended": True, "Offset": True}
    if terms := [each for each in workspace.allPdfs() if each.GetName().startswith("term_")]:
        options["ExternalConstraints"] = ROOT.RooArgSet(terms)
        options["GlobalObservables"] = workspace.allVars().selectByName("aux_*")
    if "edges" in observable:
        options["IntegrateBins"] = 1e-7
    nll = workspace["model"].createNLL(data, **options)
    parameters = nll.getParameters(data)
    start = parameters.snapshot()

    def fit() -> None:
        parameters.assign(start)
        if name == "weighted":
            workspace["model"].fitTo(data, PrintLevel=-1, AsymptoticError=True, **options)
            return
        minimizer = ROOT.RooMinimizer(nll)
        minimizer.setPrintLevel(-1)
        minimizer.migrad()
        minimizer.hesse()

    print(json.dumps([least_time(fit), workspace[config["poi"]].getVal()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
