"""Unfolding, against matrix inversion and least squares."""

import tarfile

import hist
import numpy as np
import pytest
import yaml
from helpers import EXAMPLES
from hepdata_validator.full_submission_validator import FullSubmissionValidator

import histlike as hl
from histlike import build as b


def response_of(random, n_reco, n_truth):
    centres = np.linspace(0, n_reco - 1, n_truth)
    migration = np.exp(-0.5 * ((np.arange(n_reco)[:, None] - centres) / 0.6) ** 2)
    return migration * random.uniform(300, 900, n_truth)


def shares(values, covariance):
    """Return a normalised spectrum and its covariance, by numerical derivatives."""
    steps = 1e-6 * np.diag(values)
    slopes = [
        ((values + h) / (values + h).sum() - (values - h) / (values - h).sum()) for h in steps
    ]
    jacobian = np.array(slopes).T / (2e-6 * values)
    return values / values.sum(), jacobian @ covariance @ jacobian.T


def chi2(difference, covariance):
    return difference @ np.linalg.solve(covariance, difference)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e5])
@pytest.mark.parametrize("seed", range(2))
def test_a_square_response_is_inverted(seed, unit):
    random = np.random.default_rng(seed)
    response, truth = response_of(random, 5, 5), unit * random.uniform(1, 20, 5)
    background, shift = random.uniform(100, 200, 5), random.normal(0, 15, 5)
    counts = random.poisson(response @ random.uniform(0.7, 1.3, 5) + background)
    workspace = b.workspace(
        b.channel("reco", counts),
        b.unfolding("s", response, truth),
        b.sample("b", background),
        b.histosys("shape", background + shift, samples="b", group="Shape"),
        b.shapesys("mc", relative=0.05, samples="b"),
    )
    theory = {"values": 1.1 * truth, "uncertainties": 0.05 * truth}
    result = hl.unfold(workspace, predictions={"plain": truth, "theory": theory}, top_impacts=None)

    inverse = np.linalg.inv(response / truth)
    values = inverse @ (counts - background)
    parts = {"statistical": np.diag(counts), "Shape": np.outer(shift, shift)}
    parts["MC statistics"] = np.diag((0.05 * background) ** 2)
    parts = {name: inverse @ each @ inverse.T for name, each in parts.items()}
    covariance = sum(parts.values())
    absolute, normalised, close = result.absolute, result.normalised, {"rel": 1e-4, "abs": 0}
    assert absolute.values == pytest.approx(values, **close)
    assert absolute.breakdown.keys() == parts.keys()
    for name, part in parts.items():
        assert absolute.breakdown[name] == pytest.approx(part, **close)
        assert normalised.breakdown[name] == pytest.approx(shares(values, part)[1], **close)
    assert result.total_uncertainty == pytest.approx(covariance.sum() ** 0.5, **close)
    for i, name in enumerate(result.bins):
        assert set(absolute.impacts[name]) == {"shape", *(f"mc[{k}]" for k in range(5))}
        impact = absolute.impacts[name]["shape"].postfit_up
        assert impact == pytest.approx(-(inverse @ shift)[i], **close)

    own = np.diag(theory["uncertainties"] ** 2)
    for name, expected, extra in ("plain", truth, 0 * own), ("theory", theory["values"], own):
        tests = absolute.predictions[name], normalised.predictions[name]
        (p, v), (q, w) = shares(values, covariance), shares(expected, extra)
        # Any bin may be left out of a normalised spectrum.
        wanted = chi2(values - expected, covariance + extra), chi2((p - q)[1:], (v + w)[1:, 1:])
        assert [each.chi2 for each in tests] == pytest.approx(wanted, rel=1e-4)
        assert [each.ndof for each in tests] == [5, 4]


@pytest.mark.parametrize(("penalty", "order"), [("size", 0), ("slope", 1), ("curvature", 2)])
def test_regularisation_is_tikhonov_s(penalty, order):
    random = np.random.default_rng(order)
    response, truth, sigmas = response_of(random, 8, 5), random.uniform(1, 20, 5), np.full(8, 60.0)
    data = response @ random.uniform(0.5, 1.5, 5)
    signal = b.unfolding("s", response, truth)
    workspace = b.workspace(
        b.channel("reco", data, sigmas=sigmas),
        signal,
        signal.regularisation(4, penalty),
        b.normfactor("everywhere", init=1, fixed=True),
    )
    assert workspace.to_json()["channels"][-1]["samples"][0]["modifiers"] == []
    design, matrix = response / sigmas[:, None], 4 * np.diff(np.eye(5), order, axis=0)
    inverse = np.linalg.inv(design.T @ design + matrix.T @ matrix)
    mu = inverse @ (design.T @ (data / sigmas) + matrix.T @ matrix.sum(axis=1))
    result, scale = hl.unfold(workspace), np.outer(truth, truth)
    assert result.absolute.values == pytest.approx(mu * truth, rel=1e-6)
    for name, rows in ("statistical", design), ("regularisation", matrix):
        expected = inverse @ rows.T @ rows @ inverse * scale
        assert result.absolute.breakdown[name] == pytest.approx(expected, rel=1e-5)
    rho = np.sqrt(1 - 1 / (inverse.diagonal() * np.linalg.inv(inverse).diagonal()))
    assert result.global_correlation == pytest.approx(rho.mean())


def test_a_varied_truth_spectrum_is_divided_out():
    response, truth = np.array([[80.0, 10], [20, 40]]), np.array([4.0, 2])
    signal = b.unfolding("s", {"a": response, "b": 2 * response}, truth)
    up = response * [1.5, 0.5] + [[3, 0], [-3, 0]]
    workspace = b.workspace(
        b.channel("a", [90, 60]),
        b.channel("b", [180, 120]),
        signal,
        signal.histosys("model", {"a": up}, truth_up=truth * [1.5, 0.5]),
    )
    varied = workspace.model().expected_yields({"model": 1, "xs_1": 4})
    assert pytest.approx(np.array([[82, 20], [18, 80]])) == np.array([*varied["a"].values()]).T
    assert varied["b"]["s_0"] == pytest.approx([160, 40])


def test_a_histogram_brings_edges_and_mc_statistics():
    response = hist.Hist.new.Regular(2, 0, 2).Variable([0, 1, 5]).Weight()
    response.fill([0.5] * 9 + [1.5] * 4 + [3], [0.5] * 9 + [2] * 5, weight=2)
    truth = hist.Hist.new.Variable([0, 1, 5], label="pT").Double().fill([0.5, 2, 2])
    parts = b.channel("x", [18, 10], flow="fold"), b.unfolding("s", response, truth)
    workspace = b.workspace(*parts)
    first, second = workspace.to_json()["channels"][0]["samples"]
    assert (first["data"], second["data"]) == ([18, 0], [0, 10])
    assert second["modifiers"][-1]["data"] == pytest.approx([0, 20**0.5])
    assert workspace.presentation.spectrum.axis == "pT"
    assert hl.unfold(workspace).edges.tolist() == [0, 1, 5]
    with pytest.raises(hl.WorkspaceError, match="beyond its truth axis"):
        b.unfolding("s", response.fill(0.5, 7), truth)


def test_signal_strengths_and_formulas_can_be_the_bins():
    workspace = hl.load(EXAMPLES / "couplings.json")
    for measurement, names in ("strengths", None), ("couplings", ["mu_ggF", "mu_VBF"]):
        model = workspace.model(measurement)
        result = hl.unfold(
            model, names or model.pois[:2], truth=[50, 4], fixed={} if names else {"mu_tH": 1}
        )
        best = hl.fit(model, fixed={} if names else {"mu_tH": 1})
        expected = [
            (best[n] * k, best.uncertainty(n) * k) for n, k in (("mu_ggF", 50), ("mu_VBF", 4))
        ]
        found = np.column_stack([result.absolute.values, result.absolute.uncertainties])
        assert found == pytest.approx(np.array(expected), rel=1e-4)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The validator leaves files open.
def test_hepdata_accepts_the_spectrum_and_its_covariance(tmp_path):
    theory = {"values": [30, 43, 26, 17, 5], "uncertainties": [1, 0, 1, 1, 1]}
    result = hl.unfold(hl.load(EXAMPLES / "unfolding.json"), predictions={"<NLO>": theory})
    path = hl.to_hepdata(result, tmp_path / "spectrum.tar.gz")
    validator = FullSubmissionValidator()
    assert validator.validate(archive=str(path)), validator.get_messages()
    with tarfile.open(path) as archive:
        tables = {m.name: list(yaml.safe_load_all(archive.extractfile(m))) for m in archive}
    widths = np.array([50, 50, 50, 100, 150])
    for kind, spectrum in result.spectra.items():
        data = tables[f"{kind}_spectrum.yaml"][0]["dependent_variables"][0]["values"]
        assert [each["value"] for each in data] == pytest.approx(spectrum.values / widths)
        errors = np.array([[error["symerror"] for error in each["errors"]] for each in data])
        assert np.hypot.reduce(errors, axis=1) == pytest.approx(spectrum.uncertainties / widths)
        cells = tables[f"{kind}_covariance.yaml"][0]["dependent_variables"][0]["values"]
        matrix = np.reshape([each["value"] for each in cells], (5, 5)) * np.outer(widths, widths)
        assert matrix == pytest.approx(spectrum.covariance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictions": {"a": [1, 2]}}, "needs 5 numbers"),
        ({"predictions": {"a": {"value": [1] * 5}}}, "Give 'values'"),
        ({"predictions": {"a": {"values": [1] * 5, "covariance": -np.eye(5)}}}, "semi-definite"),
        ({"predictions": {"a": {"values": [1] * 5, "covariance": [[1] * 5]}}}, "must have 5 rows"),
        ({"edges": [0, 1, 2, 3, 5, 4]}, "must rise"),
        ({"truth": [1, 1, 0, 1, 1]}, "positive number"),
        ({"fixed": ["xs_1"]}, "'xs_1' are fixed"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.unfold(hl.load(EXAMPLES / "unfolding.json"), **options)


def test_bins_that_the_data_cannot_tell_apart_need_regularisation():
    signal = b.unfolding("s", [[50, 25, 0], [0, 0, 40]], [2, 1, 1])
    with pytest.raises(hl.HistlikeError, match=r"do not determine the bins 'xs_0', 'xs_1', so"):
        hl.unfold(b.workspace(b.channel("x", [80, 40]), signal))
    hl.unfold(b.workspace(b.channel("x", [80, 40]), signal, signal.regularisation(1, "slope")))


@pytest.mark.parametrize(
    ("response", "truth", "message"),
    [
        ([1, 2], [1, 2], "Give a matrix"),
        ([[1, 2], [3]], [1, 2], "Give a matrix"),
        ([[1, 2, 3]], [1, 2], "3 columns for 2 truth bins"),
        ([[1, np.nan]], [1, 2], "Give finite numbers"),
        ([[1, 2]], [1, 0], "0 in truth bin 1"),
    ],
)
def test_mistakes_name_their_line(response, truth, message):
    with pytest.raises(hl.WorkspaceError, match=rf"test_unfolding.py:\d+: unfolding .*{message}"):
        b.unfolding("s", response, truth)


def test_small_cross_sections_leave_the_title_of_the_plot_clear():
    signal = b.unfolding("signal", [[80, 10], [10, 60]], [2e-6, 1e-6])
    figure = hl.plot(hl.unfold(b.workspace(b.channel("x", [95, 66]), signal)))
    figure.draw_without_rendering()
    assert not any(axes.yaxis.get_offset_text().get_text() for axes in figure.axes)
