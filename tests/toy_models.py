"""A model of each kind, and the question whose toys histlike 0.1.0 wrote to a file for it.

To write a file again, run this module with that release installed.
"""

from pathlib import Path

import extended_models as e
import helpers as h

import histlike as hl

STORED = Path(__file__).parent / "infer" / "stored_toys"


def _two_bins(*modifiers):
    signal, background = h.sample("s", [6, 2], h.normfactor()), h.sample("b", [20, 30], *modifiers)
    return h.workspace(h.channel("SR", [27, 29], signal, background))


def _with_formulas(**formulas):
    return e.extended(e.two_signals(), e.new("k", bounds=(0, 5)), expressions=formulas, poi="k")


_FORMULAS = _with_formulas(mu="k**2 * exp(0.1 * theory)", total="mu + 2 * nu")
_PER_BIN = (h.shapesys("mc", [2, 3]), h.staterror("stat", [1, 2]))
_SHAPES = (h.histosys("a", [22, 31], [19, 27]), h.histosys("b", [20, 33], [20, 28]))
_NORMS = (h.normsys("z", 1.1, 0.85), h.normsys("a", 0.9, 1.2))
_LINEAR = {"normsys": "code1", "histosys": "code0"}
_FREE_BINS = _two_bins(h.modifier("free", "shapefactor"))
_FREE_BINS["channels"].append(
    {"name": "CR", "samples": [h.sample("b", [90, 70], h.modifier("free", "shapefactor"))]}
)
_FREE_BINS["observations"].append({"name": "CR", "data": [95, 66]})

# By name: the workspace, the options of its model, and the parameter of the interval.
CASES = {
    "histosys": (_two_bins(*_SHAPES), {}, None),
    "normsys": (_two_bins(*_NORMS), {}, None),
    "linear_codes": (_two_bins(*_SHAPES, *_NORMS), _LINEAR, None),
    "per_bin": (_two_bins(*_PER_BIN), {}, None),
    "shapefactor": (_FREE_BINS, {}, None),
    "every_modifier": (e.two_signals(), {}, None),
    "formulas": (_FORMULAS, {}, None),
    "formula_of_a_bin": (_with_formulas(mu="k", r="k * st[2]"), {}, None),
    "profiled_formula": (_FORMULAS, {}, "total"),
    "profiled_factor": (_FORMULAS, {}, "mu"),
    "gaussian": (e.gaussian(e.two_signals(), CR=[15, 9]), {}, None),
    "covariance": (e.gaussian(e.two_signals(), SR=[[30, 5, 0], [5, 40, 0], [0, 0, 20]]), {}, None),
}


def ask(name, **options):
    document, codes, parameter = CASES[name]
    model = hl.load(document).model(**codes)
    return hl.coverage(model, parameter, truths=3 if parameter else 1, workers=1, **options)


if __name__ == "__main__":
    for case in CASES:
        found = ask(case, toys=8, seed=1, resume=STORED / f"{case}.toys")
        print(f'"{case}": {found.points[0].bias:.6f},')
