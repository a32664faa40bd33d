import copy
import json

import helpers as h
import pytest
import strategies
from hypothesis import given
from hypothesis import strategies as st

import histlike as hl


def example(*modifiers, top=(15, 5), observed=(20, 9), **options):
    signal = h.sample("signal", [3] * len(top), h.normfactor())
    region = h.channel("SR", observed, signal, h.sample("top", top, *modifiers))
    return h.workspace(region, **options)


def found(a, b, **options):
    return [each[:3] for each in hl.diff(a, b, **options).differences]


@given(strategies.workspaces())
def test_order_and_spelling_are_no_difference(document):
    respelt = json.loads(json.dumps(hl.load(document).sort().to_json()), parse_int=float)
    assert hl.diff(document, respelt).same


@given(strategies.workspaces(), st.data())
def test_one_changed_factor_is_found_and_placed(document, data):
    channel = data.draw(st.sampled_from(document["channels"]))
    sample = data.draw(st.sampled_from(channel["samples"]))
    sample["modifiers"].append(factor := h.normsys("new", 1.1, 0.9))
    before = copy.deepcopy(document)
    factor["data"]["lo"] = 0.45
    (difference,) = hl.diff(before, document).differences
    assert difference[:5] == ("changed", "normsys", "new", channel["name"], sample["name"])
    assert (difference.changes, difference.size) == ([("lo", 0.9, 0.45)], 0.5)


def test_null_variations_and_restated_defaults_are_no_difference():
    jes = h.normsys("jes", 1.1, 0.9), h.staterror("stat", [3, 1])
    nulls = h.normsys("a", 1, 1.0), h.histosys("jes", [15, 5], [15, 5]), h.shapesys("b", [0, 0])
    defaults = [
        {"name": "jes", "inits": [0], "bounds": [[-5, 5]], "auxdata": [0], "fixed": False},
        {"name": "stat", "sigmas": [0.2, 0.2]},
        {"name": "mu", "inits": [1], "bounds": [[0, 10]]},
    ]
    result = hl.diff(example(*jes), example(*jes, *nulls, parameters=defaults))
    assert result.same
    assert "Only B declares pyhf's default bounds" in result.warnings[0]


def test_no_uncertainty_on_one_sample_of_a_staterror_is_not_null():
    a, b = example(), example(h.staterror("stat", [0, 0]))
    for each in a, b:
        each["channels"][0]["samples"][0]["modifiers"].append(h.staterror("stat", [1, 1]))
    assert found(a, b) == [("added", "staterror", "stat")]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (example(observed=(20, 8)), ("changed", "observed", None)),
        (example(top=(15, 6)), ("changed", "yields", None)),
        (example(top=(15,), observed=(20,)), ("changed", "bins", None)),
        (example(h.shapefactor("free")), ("added", "shapefactor", "free")),
        (example(poi=""), ("changed", "poi", None)),
        (example(parameters=[{"name": "mu", "fixed": True}]), ("changed", "fixed", "mu")),
        (example(parameters=[{"name": "mu", "bounds": [[0, 5]]}]), ("changed", "bounds", "mu")),
        (hl.load(example()).prune(samples="top"), ("removed", "sample", None)),
        (hl.load(example()).rename(measurements={"main": "x"}), ("changed", "measurement", None)),
    ],
)
def test_each_kind_of_difference(other, expected):
    assert found(example(), other) == [expected]
    assert expected[1] in repr(hl.diff(other, example()))


def test_tolerance():
    a, b = example(), example(h.normsys("tiny", 1 + 1e-8, 1), top=(15 + 1e-7, 5))
    assert (len(found(a, b)), found(a, b, tolerance=1e-7)) == (2, [])
    with pytest.raises(hl.HistlikeError, match="Give a fraction"):
        hl.diff(a, b, tolerance=-1)


def test_many_differences_are_summarised():
    a, b = (example(*(h.normsys(f"n{i}", 2 + i * k, 1) for i in range(500))) for k in (0, 1))
    result = hl.diff(a, b)
    assert len(result.to_json()["differences"]) == 499
    assert len(repr(result).splitlines()) < 8
    assert "n499, n498 and 497 more" in repr(result)


def test_a_signal_patch_adds_only_samples():
    result = hl.diff(h.published("1Lbb/BkgOnly.json.gz"), h.published("1Lbb/700_250.json.gz"))
    assert {each[:2] for each in result.differences} == {("added", "sample")}
