"""The back end for spey, run by spey itself and compared with its back end for pyhf."""

import os
import re
import sys
import tomllib

import helpers as h
import numpy as np
import pytest

import histlike as hl

os.environ["SPEY_CHECKUPDATE"] = "OFF"  # Importing spey would otherwise ask the network.
spey = pytest.importorskip("spey", reason="spey is not installed")
spey_pyhf = pytest.importorskip("spey_pyhf", reason="spey's back end for pyhf is not installed")
spey_pyhf.manager.backend = (
    "numpy"  # Importing it has switched all of pyhf to JAX, if that is there.
)

EXPECTED = spey.ExpectationType
BACKGROUND = h.workspace(
    h.channel(
        "SR",
        [45, 12],
        h.sample("top", [30, 10], h.normfactor("k"), h.histosys("jes", [33, 12], [28, 9])),
        h.sample("fakes", [8, 3], h.shapesys("g", [2, 1]), h.lumi()),
    ),
    h.channel("CR", [310], h.sample("top", [300], h.normfactor("k"), h.normsys("xs", 1.1, 0.9))),
    parameters=[h.lumi_settings() | {"fixed": True}],
)
PATCH = [
    {"op": "add", "path": f"/channels/{index}/samples/0", "value": h.sample("s", y, h.normfactor())}
    for index, y in enumerate([[6, 9], [1]])
]


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    """Find the back end by the entry point of pyproject.toml, whichever copy is installed."""
    project = tomllib.loads((h.REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))[
        "project"
    ]
    ((group, entries),) = project["entry-points"].items()
    (folder := tmp_path_factory.mktemp("site") / "entry-0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: entry\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[{group}]\nhistlike = {entries['histlike']}\n")
    sys.path.append(str(folder.parent))
    spey.reset_backend_entries()
    sys.path.pop()
    return spey.get_backend("histlike")


@pytest.fixture(scope="module")
def pair(backend):
    arguments = {"signal_patch": PATCH, "background_only_model": BACKGROUND}
    return backend(**arguments, analysis="ours"), spey.get_backend("pyhf")(**arguments)


QUESTIONS = {
    "likelihood": lambda m, e: m.likelihood(0.7, expected=e),
    "plain likelihood": lambda m, e: 1e12 * m.likelihood(0.7, expected=e, return_nll=False),
    "parameters": lambda m, e: m.likelihood({"mu": 1, "jes": 0.5}, e, return_parameters=True)[1],
    "maximum": lambda m, e: m.maximize_likelihood(expected=e),
    "plain maximum": lambda m, e: 1e12 * m.maximize_likelihood(return_nll=False, expected=e)[1],
    "named maximum": lambda m, e: m.maximize_likelihood(expected=e, poi_indices=["k"])[0]["k"],
    "asimov": lambda m, e: m.asimov_likelihood(0.7, expected=e),
    "asimov data": lambda m, e: m.generate_asimov_data(expected=e),
    "asimov maximum": lambda m, e: m.maximize_asimov_likelihood(expected=e, test_statistics="q0"),
    "exclusion": lambda m, e: m.exclusion_confidence_level(expected=e),
    "signed": lambda m, e: m.exclusion_confidence_level(expected=e, allow_negative_signal=True),
    "limit": lambda m, e: m.poi_upper_limit(expected=e),
    "significance": lambda m, e: m.significance(expected=e)[:2],
    "chi2": lambda m, e: m.chi2(1.5, expected=e),
}


@pytest.mark.parametrize("expected", [EXPECTED.observed, EXPECTED.apriori, EXPECTED.aposteriori])
@pytest.mark.parametrize("question", QUESTIONS)
def test_spey_answers_as_with_pyhf(pair, question, expected):
    ours, theirs = (np.array(QUESTIONS[question](each, expected)) for each in pair)
    assert ours == pytest.approx(theirs, rel=1e-3, abs=3e-3)


def test_the_fits_are_ours(backend, monkeypatch):
    monkeypatch.setattr("spey.interface.statistical_model.fit", None)
    model = backend(background_only_model=BACKGROUND, signal_yields={"SR": [0.06, 0.09]})
    wanted = hl.limit(hl.load(BACKGROUND).model().with_signal({"SR": [0.06, 0.09]}))
    assert model.poi_upper_limit() == pytest.approx(wanted.observed, rel=1e-3)
    assert wanted.observed > 10  # beyond the bound of spey's own fits


def test_the_hessian_gives_the_uncertainty_of_the_poi(pair):
    signed = {"op": "add", "path": "/parameters/-", "value": {"name": "mu", "bounds": [[-5, 5]]}}
    fit = hl.fit(hl.load(BACKGROUND, patches=[[*PATCH, signed]]))
    best, _ = pair[0].maximize_likelihood()
    assert pair[0].sigma_mu(best) == pytest.approx(
        fit.uncertainties[fit.labels.index("mu")], rel=1e-3
    )


def test_toys_and_combinations(pair, backend):
    np.random.seed(1)  # noqa: NPY002
    model = backend(PATCH, BACKGROUND, ntoys=150, analysis="other")
    (by_toys,) = model.exclusion_confidence_level(calculator="toy", verbose=False)
    assert by_toys == pytest.approx(model.exclusion_confidence_level()[0], abs=0.1)
    both = spey.UnCorrStatisticsCombiner(pair[0], model)
    assert both.likelihood(0.7) == pytest.approx(2 * pair[1].likelihood(0.7), rel=1e-5)
    assert 0 < both.poi_upper_limit() < model.poi_upper_limit()


def test_no_signal_has_no_limit(backend):
    model = backend(background_only_model=BACKGROUND, signal_yields={"SR": [0, 0]})
    assert not model.is_alive
    assert model.poi_upper_limit() == np.inf


def test_a_blinded_workspace_has_only_expected_answers(backend, pair):
    model = backend(PATCH, hl.load(BACKGROUND).blind("SR"))
    wanted = pair[0].poi_upper_limit(expected=EXPECTED.apriori)
    assert model.poi_upper_limit(expected=EXPECTED.apriori) == pytest.approx(wanted)
    with pytest.raises(hl.HistlikeError, match="blinded"):
        model.exclusion_confidence_level()


def test_the_example_of_the_manual(backend, monkeypatch):
    monkeypatch.chdir(h.REPOSITORY)
    page = (h.REPOSITORY / "docs" / "how-to" / "reinterpret.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(import spey\n.*?)```", page, re.DOTALL)
    exec(code, names := {})
    assert f"{names['limit']:.2f}" == re.search(r"limit = .*# (.*)", code)[1]
