"""A small workspace that uses all that ROOT's formats can hold."""

import helpers as h

import histlike as hl


def as_root_clips(document):
    channels = [each | {"clip_samples": True} for each in document["channels"]]
    return hl.load(document | {"channels": channels, "version": "histlike-1"})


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


def _one_channel(*samples, parameters=()):
    signal = h.sample("sig", [2, 3], h.normfactor())
    return h.workspace(h.channel("SR", [3, 9], signal, *samples), parameters=parameters)


def _joined_names(first, second):
    """Return two channels, each named together with its one background and that one's shapesys."""
    channels = (
        h.channel(
            channel,
            [y + 5, 15],
            h.sample("sig", [5, 8], h.normfactor()),
            h.sample(
                name,
                [y, 12],
                h.normsys(f"n{y}", 1.2, 0.85),
                h.histosys("h", [y + 1, 13], [y - 1, 11.5]),
                h.shapesys(name, [2, 1]),
            ),
        )
        for (channel, name), y in ((first, 50), (second, 18))
    )
    return h.workspace(*channels)


def with_formula(text, *names):
    document = _one_channel(h.sample("b", [4, 3], h.normfactor("f"))) | {"version": "histlike-1"}
    config = document["measurements"][0]["config"]
    config["expressions"] = {"f": text}
    config["parameters"] = [{"name": name, "bounds": [[0.5, 2]]} for name in names]
    return document


def traps():
    """Return workspaces that ROOT would misread if they were written in the obvious way."""
    wide = [{"name": "s", "constraint": "gaussian"}]
    spared = h.sample("b", [4, 3], h.lumi())
    return {
        "channel-then-sample": _joined_names(("SR", "b_jets"), ("SR_b", "jets")),
        "sample-then-channel": _joined_names(("SR", "top_e"), ("e_SR", "top")),
        "channel-called-model": _joined_names(("model", "a"), ("SR", "model")),
        "wide-staterror": _one_channel(h.sample("b", [4, 3], h.staterror("st", [3.2, 2.4]))),
        "wide-shapesys": _one_channel(
            h.sample("b", [4, 3], h.shapesys("s", [3, 1])), parameters=wide
        )
        | {"version": "histlike-1"},
        "wide-lumi": _one_channel(spared, parameters=[h.lumi_settings(0.5)]),
        "lumi-spares-a-sample": _one_channel(spared, parameters=[h.lumi_settings()]),
        "leading-error-of-zero": _one_channel(
            h.sample("a", [4, 3], h.staterror("st", [0, 0.2])),
            h.sample("b", [4, 3], h.staterror("st", [0.3, 0.2])),
            h.sample("c", [4, 3], h.staterror("st", [0, 0])),
        ),
        "names-in-formulas": with_formula(
            "'4top' * _a + x * 1e-5 + 'max' / e + Lumi", "4top", "_a", "x", "max", "e", "Lumi"
        ),
        "names-within-words": with_formula(
            "exp(e) / e * kk * k + k**p / cos(c / 9)", "e", "k", "kk", "p", "c"
        ),
        "functions": with_formula("max(a, 1) * min(a, b) + erf(b) + 1/2", "a", "b"),
    }
