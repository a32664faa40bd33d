"""EFT samples, the Fisher matrix and the verb `eft`, against NumPy."""

import itertools

import hist
import numpy as np
import pytest
from helpers import EXAMPLES

import histlike as hl
from histlike import build as b

NAMES = ("a", "b", "c-1")


def polynomial(seed, n_bins=6):
    """Return the SM, the linear templates and a matrix Q, for yields SM + c·linear + cᵀQc."""
    random = np.random.default_rng(seed)
    sm = random.uniform(50, 200, n_bins)
    amplitudes = random.normal(0, 2, (3, n_bins))
    square = np.einsum("ib,jb->ijb", amplitudes, amplitudes) + np.eye(3)[:, :, None]
    return sm, amplitudes * np.sqrt(sm), square


def yields_at(c, sm, linear, square):
    return sm + c @ linear + np.einsum("...i,...j,ijb->...b", c, c, square)


def declared(sm, linear, square, **options):
    pairs = itertools.combinations(range(3), 2)
    return b.eft(
        "s",
        sm,
        linear=dict(zip(NAMES, linear, strict=True)),
        quadratic={name: square[i, i] for i, name in enumerate(NAMES)},
        cross={(NAMES[j], NAMES[i]): 2 * square[i, j] for i, j in pairs},
        **options,
    )


def predicted(workspace, c):
    return workspace.model().expected_yields(dict(zip(NAMES, c, strict=True)))["x"]["s"]


def test_templates_make_one_sample_with_the_coefficients_as_pois():
    parts = polynomial(0)
    workspace = b.workspace(
        b.channel("x", parts[0]), declared(*parts), b.parameter("b", bounds=(-1, 2))
    )
    model, c = workspace.model(), np.array([0.3, -1.2, 2.0])
    assert predicted(workspace, c) == pytest.approx(yields_at(c, *parts))
    assert model.pois == NAMES
    at = [model.parameters.index(name) for name in NAMES]
    assert model.parameters.upper[at].tolist() == [100, 2, 100]
    assert not model.nominal[at].any()


@pytest.mark.parametrize(
    ("n_points", "with_sm"), [(10, True), (10, False), (14, True), (14, False)]
)
def test_benchmarks_give_back_the_polynomial(n_points, with_sm):
    parts, random = polynomial(1), np.random.default_rng(n_points)
    points = (
        random.normal(0, [1, 10, 0.1], (n_points, 3)) * (np.arange(n_points) >= with_sm)[:, None]
    )
    benchmarks = [(dict(zip(NAMES, c, strict=True)), {"x": yields_at(c, *parts)}) for c in points]
    workspace = b.workspace(b.channel("x", parts[0]), b.eft_from_benchmarks("s", benchmarks))
    for c in random.normal(size=(3, 3)):
        assert predicted(workspace, c) == pytest.approx(yields_at(c, *parts), rel=1e-8)


def test_benchmarks_carry_their_mc_statistics_to_the_standard_model():
    def filled(value):
        histogram = hist.Hist.new.Regular(1, 0, 1).Weight()
        histogram[0] = value, 4
        return histogram

    benchmarks = [({"c": c}, filled(10 + c + c * c)) for c in (1, 2, 3)]
    workspace = b.workspace(b.channel("x", [10]), b.eft_from_benchmarks("s", benchmarks))
    (sample,) = workspace.to_json()["channels"][0]["samples"]
    assert sample["data"] == pytest.approx([10])  # = 3 y(1) − 3 y(2) + y(3)
    assert sample["modifiers"][0]["data"] == pytest.approx([2 * 19**0.5])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (
            [{}, {"a": 1}, {"a": -1}, {"b": 1}, {"b": -1}],
            r"5 points, which do not determine 'a\*b'\.",
        ),
        ([{}, {"a": 1}, {"a": 1}], r"do not determine 'a', 'a\*\*2'\. Add at least 1 point"),
        ([{"a": 1}, {"a": -1}], r"do not determine the Standard Model, 'a\*\*2'\."),
        ([{}], "no term to solve for"),
    ],
)
def test_too_few_benchmarks_name_what_is_undetermined(points, message):
    with pytest.raises(hl.WorkspaceError, match=message):
        b.eft_from_benchmarks("s", [(point, [1.0]) for point in points])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "has no templates"),
        ({"linear": [1]}, "Give a mapping"),
        ({"linear": {"a b": [1]}}, "without spaces"),
        ({"linear": {"a": [1, 2]}}, "has 2 bins, but the channel has 1"),
        ({"cross": {"ab": [1]}}, "two different coefficients"),
        ({"cross": {("a", "b"): [1], ("b", "a"): [1]}}, "two templates for a"),
        ({"linear": {"a": [1]}, "colour": "red"}, "Did you mean 'color'"),
    ],
)
def test_mistakes_name_their_line(options, message):
    with pytest.raises(hl.WorkspaceError, match=rf"test_eft.py:\d+: eft 's'.*{message}"):
        b.workspace(b.channel("x", [5]), b.eft("s", [5], **options))


def gaussian(seed, degenerate=False):
    """Return a model with a free and a constrained background, and its Fisher matrix."""
    sm, linear, square = polynomial(seed, 9)
    linear *= np.array([[1], [1e3], [1e-2]])
    if degenerate:
        linear[2] = 2 * linear[0]
    random = np.random.default_rng(seed + 100)
    free, shift, sigmas = random.uniform(5, 30, (3, 9))
    workspace = b.workspace(
        b.channel("x", sm + free + random.normal(0, sigmas), sigmas=sigmas),
        declared(sm, linear, square, bounds=(-1e5, 1e5)),
        b.sample("other", free),
        b.normfactor("k", samples="other", bounds=(-100, 100)),
        b.sample("additive", np.zeros(9)),
        b.histosys("sys", shift, -shift, samples="additive"),
    )
    design = np.vstack([linear, free, shift]) / sigmas
    whole = design @ design.T + np.diag([0, 0, 0, 0, 1])
    matrix = whole[:3, :3] - whole[:3, 3:] @ np.linalg.solve(whole[3:, 3:], whole[3:, :3])
    residuals = (workspace.channels[0].observed - sm - free) / sigmas
    return workspace, matrix, whole, design @ residuals


@pytest.mark.parametrize("seed", range(4))
def test_the_fisher_matrix_is_the_schur_complement(seed):
    workspace, matrix, *_ = gaussian(seed)
    result = hl.fisher(workspace)
    assert result.matrix == pytest.approx(matrix, rel=1e-6)
    values, vectors = np.linalg.eigh(np.linalg.inv(matrix))
    assert [d.uncertainty for d in result.directions] == pytest.approx(values**0.5, rel=1e-4)
    found = np.array([list(d.weights.values()) for d in result.directions])
    assert np.abs(found @ vectors) == pytest.approx(np.eye(3), abs=1e-5)
    assert result.warnings == ()


def test_flat_directions_are_named():
    result = hl.fisher(gaussian(0, degenerate=True)[0])
    assert [each.flat for each in result.directions] == [False, False, True]
    assert result.warnings == ("The linear terms do not constrain 0.89 a − 0.45 c-1.",)
    # One coefficient has no linear term, and a free factor makes up for another.
    linear = {"a": [1, 2, 0], "c": [2, 4, 6]}
    parts = b.eft("s", [10, 20, 30], linear=linear, quadratic={"b": [1, 1, 1]})
    result = hl.fisher(b.workspace(b.channel("x", [10, 20, 30]), parts, b.normfactor("k")))
    assert [str(each) for each in result.directions if each.flat] == ["c", "b"]


@pytest.mark.parametrize("seed", range(3))
def test_linear_intervals_are_those_of_least_squares(seed):
    workspace, _, whole, force = gaussian(seed)
    result = hl.eft(workspace, order="linear")
    for i, name in enumerate(NAMES):
        for others, kept in ("profiled", [*range(5)]), ("fixed", [i, 3, 4]):
            covariance, at = np.linalg.inv(whole[np.ix_(kept, kept)]), kept.index(i)
            best, sigma = (covariance @ force[kept])[at], covariance[at, at] ** 0.5
            found = result["linear", others][name]
            ends = [found.value, *found.pieces_68[0], *found.pieces_95[0]]
            expected = [0, -1, 1, -1.959964, 1.959964]
            assert (np.array(ends) - best) / sigma == pytest.approx(expected, abs=1e-4)


def test_the_eigenbasis_has_independent_directions():
    workspace, matrix, *_ = gaussian(1, degenerate=True)
    result = hl.eft(workspace, order="linear", eigenbasis=True)
    alone, profiled = (np.array([c.pieces_68[0] for c in fit.coefficients]) for fit in result.fits)
    assert np.diff(profiled).ravel() / 2 == pytest.approx(
        np.linalg.eigvalsh(matrix)[:0:-1] ** -0.5, rel=1e-4
    )
    assert alone == pytest.approx(profiled, rel=1e-3)


def pieces_of(grid, inside):
    edges = np.flatnonzero(np.diff(np.r_[False, inside, False]))
    return np.column_stack([grid[edges[::2]], grid[edges[1::2] - 1]])


@pytest.mark.parametrize("seed", range(4))
def test_quadratic_intervals_have_every_piece_of_a_dense_grid(seed):
    sm, linear, square = parts = polynomial(seed, 3)
    counts = np.random.default_rng(seed).poisson(yields_at(np.array([1.0, 0, 0]), *parts))
    workspace = b.workspace(b.channel("x", counts), declared(sm, linear, square, bounds=(-15, 15)))
    result = hl.eft(workspace, fixed={"c-1": 0})
    grid = np.linspace(-15, 15, 751)
    rates = yields_at(np.stack(np.meshgrid(grid, grid, [0], indexing="ij"), -1)[:, :, 0], *parts)
    t = 2 * (rates - counts * np.log(rates)).sum(axis=-1)
    for others, profile in ("fixed", t[:, 375]), ("profiled", t.min(axis=1)):
        found = result["quadratic", others]["a"]
        for pieces, threshold in (found.pieces_68, 1), (found.pieces_95, 3.8415):
            expected = pieces_of(grid, profile - profile.min() < threshold)
            assert np.array(pieces) == pytest.approx(expected, abs=0.1)


def test_linearize_takes_the_tangent_of_formulas_products_and_terms():
    workspace = b.workspace(
        b.channel("x", [30, 20]),
        b.sample("product", [10, 5]),
        b.sample("interference", [2, -1]),
        b.sample("square", [1, 3]),
        b.normfactor("production", samples="product"),
        b.normfactor("decay", samples="product"),
        b.normfactor("a", samples="interference", init=0, bounds=(-5, 5)),
        b.normfactor("aa", samples="square"),
        b.term("a * k", [3, 4], samples="product"),
        b.histosys("sys", {"product": [11, 6], "interference": [3, -2]}),
        b.parameter("k", init=2),
        b.measurement(
            "m", ["a", "k"], formulas={"production": "1 + a*k", "decay": "k**2 / 2", "aa": "a**2"}
        ),
    )
    full, linear = workspace.model(), hl.linearize(workspace).model()

    def rates(model, a, k):
        return model.asimov({"a": a, "k": k, "sys": 0.7})[:2]

    by_a = (rates(full, 1e-6, 2) - rates(full, -1e-6, 2)) / 2e-6
    by_k = (rates(full, 0, 2 + 1e-6) - rates(full, 0, 2 - 1e-6)) / 2e-6
    assert rates(linear, 3, 0.5) == pytest.approx(rates(full, 0, 2) + 3 * by_a - 1.5 * by_k)
    with pytest.raises(hl.HistlikeError, match="also has 'k'"):
        hl.linearize(workspace, ["a"])
    with pytest.raises(hl.ArgumentError, match="Give the Workspace"):
        hl.eft(full, order="linear")


def test_the_plot_draws_every_piece():
    result = hl.eft(hl.load(EXAMPLES / "eft.json"), ["ctq8"], others="fixed")
    (found,) = result.fits[0].coefficients
    assert len(found.pieces_95) == 2
    drawn = [tuple(line.get_xdata()) for line in hl.plot(result).axes[0].lines]
    assert {*found.pieces_68, *found.pieces_95} <= set(drawn)


def test_a_squared_coefficient_is_flagged_and_a_linear_one_is_not():
    parts = b.eft("s", [100, 100], linear={"a": [10, 0]}, quadratic={"b": [0, 10]})
    result = hl.eft(b.workspace(b.channel("x", [104, 98]), parts), others="profiled")
    assert [each.wilks_fails for each in result.fits[0].coefficients] == [False, True]
    assert [each.names for each in result.warnings if each.code == "wilks-fails"] == [("b",)]


def test_the_formulas_of_terms_stay_out_of_tables():
    model = hl.load(EXAMPLES / "eft.json").model()
    assert "ctG**2" not in hl.table(hl.fit(model))
    assert "ctG**2" not in hl.correlations(model).labels


def test_names_are_drawn_as_text(tmp_path):
    name = "$x^$<b>"
    parts = b.eft("s", [100, 100], linear={name: [10, 0], "y": [3, 9]})
    workspace = b.workspace(b.channel("x", [104, 98]), parts)
    spectrum = hl.unfold(workspace, predictions={name: [1, 1]})
    for result in hl.eft(workspace, order="linear"), hl.fisher(workspace), spectrum:
        hl.plot(result, tmp_path / "plot.svg")
        assert "<b>" not in hl.table(result, "html")
