"""Every public function refuses bad arguments in one way, and the verbs share their spellings."""

import inspect
import json
import math
import pickle
import typing

import helpers as h
import numpy as np
import pytest
from oracles import example
from scipy.stats import norm

import histlike as hl

EXAMPLE = h.EXAMPLES / "control_region.json"
FUNCTIONS = [name for name in hl.__all__ if inspect.isfunction(getattr(hl, name))]


def parameters(name):
    return inspect.signature(getattr(hl, name)).parameters


VERBS = [name for name in FUNCTIONS if list(parameters(name))[:1] == ["model"]]
VERBS = [name for name in VERBS if "Model | " in str(parameters(name)["model"].annotation)]

# Values that look plausible, by option. Every option is also given a bare `object()`.
NOT_BOOL, NOT_NAME = ["postfit", "False", 1, None], [3, ["mu"], True]
NOT_COUNT, NOT_CHOICE = [0, -3, 2.5, "3", True], ["nonsense", 1, ["q"]]
FLAGS = "asimov background_only common breakdowns limits monotonic force overwrite strict deepest"
BAD = {
    **dict.fromkeys(FLAGS.split(), NOT_BOOL),
    **dict.fromkeys(["poi", "parameter", "measurement", "title", "x", "y"], NOT_NAME),
    **dict.fromkeys(["toys", "top", "top_impacts", "points", "workers", "inner_toys"], NOT_COUNT),
    **dict.fromkeys(["optimizer", "sampling", "test_stat", "method", "ordering"], NOT_CHOICE),
    **dict.fromkeys(["nuisances", "calctype", "interval", "normsys", "histosys"], NOT_CHOICE),
    **dict.fromkeys(["cl", "precision", "target_accept"], (0, 1, 95, math.nan, "0.95", True)),
    **dict.fromkeys(["mu", "above", "background", "tolerance", "timeout"], (-1, math.inf, "1")),
    "between": [(2, 1), (0, math.inf), (1,), (1, 2, 3), "01", 3],
    "bounds": [(2, 1), {"mu": (2, 1)}, {"mu": 3}],
    "chains": [1, 2.0],
    "channels": [3, [3], {"SR": True}],
    "draws": [99, 200.5],
    "fixed": [3, [3], {3: 1}],
    "groups": [["JES"], {"a": 3}],
    "merge": [3, [3]],
    "priors": ["flat", {"mu": "jeffreys"}],
    "resume": [True],
    "seed": [-1, 1.5, "1"],
    "truths": ["1", [math.nan]],
    "values": [3, {"mu": math.inf}, {"mu": "1"}],
}
FOREIGN = {"from_pyhf", "pyhf_optimizer"}  # They take objects of pyhf, which may be of any class.


def options(name):
    """Return the names of a function's arguments, with those behind `**options`."""
    for each in parameters(name).values():
        if each.kind is each.VAR_KEYWORD:
            yield from (k for t in typing.get_args(each.annotation) for k in t.__annotations__)
        elif each.kind is not each.VAR_POSITIONAL:
            yield each.name


@pytest.fixture(scope="module")
def required(tmp_path_factory):
    """Values for the arguments without a default. Nothing is to be computed from them."""
    model, folder = example("control_region"), tmp_path_factory.mktemp("arguments")
    grid = hl.GridResult(labels=(), regions=(), cl=0.95, has_limits=False, points=())
    return {
        **dict.fromkeys(["model", "before", "after"], model),
        **dict.fromkeys(["source", "sources", "a", "b", "path"], EXAMPLE),
        **{"file": folder / "a.html", "target": folder / "a.json", "directory": folder / "a"},
        **{"x": "mu", "y": "lumi", "parameter": "lumi", "result": hl.fit(model), "grid": grid},
        **{"observed": 3, "successes": 1, "trials": 2, "distribution": norm},
        **{"scan": "lumi", "models": [model, model]},
        **{"fits": {"all": model}, "workspace": hl.load(EXAMPLE)},
        "doi": "",  # which is no DOI, so that nothing is ever fetched
    }


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - FOREIGN))
def test_every_argument_of_every_function_is_checked(name, required):
    function, needed = getattr(hl, name), parameters(name).values()
    sources = [EXAMPLE for p in needed if p.kind is p.VAR_POSITIONAL]
    given = {
        p.name: required[p.name]
        for p in needed
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    for option in options(name):
        if option == "data" and sources:  # Whether data fit is known only at each point.
            continue
        for value in (object(), *BAD.get(option, ())):
            with pytest.raises(hl.HistlikeError) as caught:
                function(*sources, **given | {option: value})
            assert isinstance(caught.value, ValueError)
            assert option not in BAD or f"{option} is " in str(caught.value), (option, value)
    with pytest.raises(hl.HistlikeError, match=r"no option 'nonsense'|no plot"):
        function(*sources, **given, nonsense=1)


def test_numpy_scalars_and_generators_are_ordinary_arguments():
    model = example("control_region")
    plain = hl.summary(model, ["mu"], channels=["CR", "SR"], fixed=["lumi"], top_impacts=2)
    other = hl.summary(
        model,
        iter(["mu"]),
        channels=(name for name in ["CR", "SR"]),
        fixed=iter(["lumi"]),
        top_impacts=np.int64(2),
        asimov=np.False_,
    )
    assert other.to_json() == plain.to_json()


QUICK = {
    "bump_hunt": {"scan": "lumi", "masses": [0.99, 1.01], "workers": 1},
    "contour": {"x": "mu", "y": "lumi", "cl": 0.68},
    "coverage": {"toys": 20, "seed": 1, "workers": 1},
    "templates": {"parameter": "lumi"},
}


@pytest.mark.parametrize("name", sorted(set(VERBS) - {"posterior"}))
def test_a_verb_takes_a_workspace_and_names_its_minimizer(name):
    workspace, function = hl.load(EXAMPLE), getattr(hl, name)
    result = function(workspace, **QUICK.get(name, {}))
    assert result.to_json() == function(workspace.model(), **QUICK.get(name, {})).to_json()
    if name != "templates":
        assert result.minimizer == result.to_json()["minimizer"] == "newton"
        assert "`optimizer`" in function.__doc__
        small = hl.load(h.EXAMPLES / "counting.json")
        other = small.model().labels[1]
        axes = {"contour": {"y": other}, "bump_hunt": {"scan": other}}.get(name, {})
        by_minuit = function(small, **QUICK.get(name, {}) | axes, optimizer="minuit")
        assert by_minuit.minimizer == by_minuit.to_json()["minimizer"] == "minuit"


@pytest.mark.parametrize(
    "name", ["interval", "scan", "coverage", "templates", "summary", "compatibility"]
)
def test_poi_chooses_the_parameter(name):
    model, function = example("control_region"), getattr(hl, name)
    more = QUICK["coverage"] if name == "coverage" else {}
    assert (
        function(model, poi="lumi", **more).to_json() == function(model, "lumi", **more).to_json()
    )
    with pytest.raises(hl.ArgumentError, match="only one"):
        function(model, "lumi", poi="lumi")


@pytest.mark.parametrize(
    "name", ["fit", "pulls", "impacts", "breakdown", "summary", "yields", "correlations"]
)
def test_results_that_are_indexed_act_as_collections_of_names(name):
    result = getattr(hl, name)(example("control_region"))
    assert len(list(result)) == len(result) > 0
    for key in result:
        assert key in result
        assert result[key] is not None
    for key in ("nonsense", 0, None, ("mu", "nonsense")):
        assert key not in result
    with pytest.raises(hl.HistlikeError, match="nonsense"):
        result["nonsense"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_a_function_returns_is_exported(name):
    returned = inspect.signature(getattr(hl, name)).return_annotation
    if isinstance(returned, str):
        assert returned in hl.__all__
    elif returned.__module__.startswith("histlike") and name != "plot":  # a matplotlib figure
        assert getattr(hl, returned.__name__) is returned


def test_warnings_keep_their_codes_but_are_plain_sentences_in_json():
    result = hl.fit(example("counting"), data={"SR": [0]})
    (warning,) = pickle.loads(pickle.dumps(result)).warnings
    assert (warning.code, warning.names) == ("on-bound", ("mu",))
    assert [type(each) for each in result.to_json()["warnings"]] == [str]
    assert json.loads(json.dumps(result.to_json()))["warnings"] == [warning]
