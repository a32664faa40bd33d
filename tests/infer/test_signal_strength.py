"""Only a signal strength gets a significance and a limit without being asked."""

import helpers as h
import pytest
from extended_models import extended, new

import histlike as hl
from histlike.infer.dependence import is_signal_strength
from histlike.infer.measure.gather import gather


def scaled_by(*formulas, init=1.0, bounds=(0, 10), more=()):
    """Return a model with a bin and a sample for each formula in the POI x."""
    names, n = [f"f{i}" for i in range(len(formulas))], len(formulas)
    samples = [
        h.sample(name, [50.0 * (i == b) for b in range(n)], h.normfactor(name))
        for i, name in enumerate(names)
    ]
    document = h.workspace(h.channel("SR", [140] * n, h.sample("b", [100.0] * n), *samples))
    expressions = dict(zip(names, formulas, strict=True))
    return extended(document, new("x", init, bounds), *more, poi="x", expressions=expressions)


def peak():
    shapes = (f"exp(-(x - {centre})**2 / 50)" for centre in (120, 125, 128))
    return scaled_by(*shapes, init=125, bounds=(110, 140))


@pytest.mark.parametrize(
    ("formulas", "wanted"),
    [
        (["x"], True),
        (["x", "sqrt(x)"], True),
        (["x - sqrt(x)", "sqrt(x)", "1 - sqrt(x)"], True),
        (["0.3 * x", "1 - x"], True),
        (["x**2"], False),
        (["x", "x**2"], False),
        (["1 + 0.1 * x"], False),
        (["(x - 172.5) / 5", "(177.5 - x) / 5"], False),
        (["x / (1 + x**2)", "1 / x"], False),
    ],
)
def test_formulas(formulas, wanted):
    assert is_signal_strength(hl.load(scaled_by(*formulas)).model()) is wanted


def test_other_kinds_of_parameter():
    model = hl.load(scaled_by("x * y", more=[new("y", 0.0)])).model()
    assert is_signal_strength(model)
    couplings = hl.load(h.EXAMPLES / "couplings.json").model()
    names = ("kF", "kV", "ratio", "mu_ggF")
    assert [is_signal_strength(couplings, name) for name in names] == [False, False, False, True]
    sample = h.sample("b", [9, 9], h.shapefactor("shape"), h.normsys("mass", 1.1, 0.9), h.lumi())
    document = h.workspace(h.channel("SR", [9, 9], sample), parameters=[h.lumi_settings()])
    model, names = hl.load(document).model(), ("shape[1]", "mass", "lumi")
    assert [is_signal_strength(model, name) for name in names] == [True, False, False]


def test_a_mass_has_no_significance_and_no_limit_unless_asked(tmp_path):
    result = hl.report(peak(), tmp_path / "mass.html", workers=1)
    assert (result.significance, result.limit, result.background_yields) == (None, None, None)
    assert result.interval.lower < 125 < result.interval.upper
    assert "no signal strength" in result.notes["limit"]
    assert not any("signal" in warning for warning in result.warnings)
    assert "Upper limit" not in (tmp_path / "mass.html").read_text(encoding="utf-8")
    model = hl.load(peak()).model()
    assert hl.compare(model, model).limits is None
    assert hl.significance(model).observed > 0


def test_a_signal_with_interference_is_tested():
    result = gather(hl.load(scaled_by("x", "sqrt(x)")).model(), workers=1)
    assert result.significance.observed > 3
    assert "no signal strength" not in str(result.notes)
