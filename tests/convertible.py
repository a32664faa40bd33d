"""A small workspace that uses all that ROOT's formats can hold."""

import helpers as h


def everything(*more_settings, formulas=True):
    signal = h.sample("s", [3, 4, 5], h.normfactor("r"), h.normsys("u", 1.2, 0.9), h.lumi())
    top = h.sample(
        "top",
        [20, 10, 0],
        h.staterror("staterror_A", [2, 0.1, 0]),
        h.histosys("h", [22, 11, 0], [19, 9.5, 0]),
        h.normsys("h", 1.1, 0.8),
        h.lumi(),
    )
    fakes = h.sample(
        "fakes",
        [5, 6, 7],
        h.shapesys("gauss", [0.5, 0, 1]),
        h.shapesys("pois", [0.5, 1, 2]),
        h.shapefactor("sf"),
        h.lumi(),
    )
    control = h.sample("fakes", [50, 60, 70], h.shapefactor("sf"), h.lumi())
    rest = h.sample("rest", [5, 0, 7], h.staterror("staterror_B", [1, 0.5, 1]), h.lumi())
    more = h.sample("more", [2, 3, 1], h.staterror("staterror_B", [0.2, 0.5, 0.1]), h.lumi())
    settings = [
        h.lumi_settings(),
        {"name": "gauss", "constraint": "gaussian"},
        {"name": "staterror_B", "constraint": "poisson"},
        {"name": "h", "inits": [0.3]},
        *more_settings,
    ]
    document = h.workspace(
        h.channel("A", [30, 20, 12], signal, top, fakes),
        h.channel("B", [60, 61, 80], control, rest, more),
        poi="mu" if formulas else "r",
        parameters=settings,
    )
    if formulas:
        config = document["measurements"][0]["config"]
        config["expressions"] = {"r": "sqrt(mu) * k**2 + 1/2"}
        config["parameters"] += [
            {"name": "mu", "bounds": [[0.01, 30]]},
            {"name": "k", "inits": [0.9], "bounds": [[0, 2]], "fixed": True},
        ]
    return document | {"version": "histlike-1"}
