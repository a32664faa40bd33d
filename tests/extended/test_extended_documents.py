"""Checks, edits and declarations of documents in the extended format."""

import re

import extended_models as e
import helpers as h
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import histlike as hl
from histlike import build as b
from histlike.workspace.formula import FormulaError, parse


def with_formulas(**formulas):
    return e.extended(e.two_signals(), e.new("k"), expressions=formulas)


def with_settings(name, **settings):
    return e.extended(e.two_signals(), {"name": name, **settings})


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (with_formulas(mu="2 * kk"), "expressions/mu: measurement 'main' has a formula for 'mu'"),
        (with_formulas(mu="2 * kk"), "unknown name 'kk' at column 5 ('kk'). Did you mean 'k'?"),
        (with_formulas(mu="k * nu", nu="mu"), "depends on itself: mu → nu → mu"),
        (with_formulas(mu="mu**2"), "depends on itself: mu → mu"),
        (with_formulas(mu="k^2"), "Write a power as **"),
        (with_formulas(mu="2 k"), "cannot be read at column 3"),
        (with_formulas(mu=""), "cannot be read at its end"),
        (with_formulas(mu="k # + 1"), "has the character '#' at column 3"),
        (with_formulas(mu="sqr(k)"), "Did you mean 'sqrt'?"),
        (with_formulas(mu="1 + k.real"), "cannot hold 'k.real' at column 5"),
        (with_formulas(mu="k if k else 1"), "cannot hold"),
        (with_formulas(mu="1e999 * k"), "cannot hold '1e999'"),
        (with_formulas(mu="k+" * 20_000 + "k"), "more than 20,000"),
        (with_formulas(mu="-" * 19_000 + "k"), "nested too deeply"),
        (with_formulas(mu="st"), "such as st[0]"),
        (with_formulas(mu="st[3]"), "unknown name 'st[3]'"),
        (with_formulas(st="k"), "would replace a staterror"),
        (with_formulas(mu="gamma(k)"), "calls the unknown function 'gamma'"),
        (with_formulas(mu="atan2(k, 1)"), "calls the unknown function 'atan2'"),
        (with_formulas(mu="max(k)"), "misuses max at column 1 ('max(k)'). Give it two arguments."),
        (with_formulas(mu=2), "has 2 as mu, where a string belongs"),
        (with_formulas(k="2 * mu") | {"version": "1.0.0"}, 'Set the workspace\'s "version"'),
        (e.extended(with_formulas(mu="k"), {"name": "mu", "fixed": True}), "a formula gives its"),
        (with_settings("theory", constraint="poisson"), "cannot have a Poisson constraint"),
        (with_settings("st", constraint="gauss"), "Did you mean 'gaussian'?"),
        (with_settings("st", constraint=[]), "One of gaussian, poisson and none".lower()),
        (with_settings("st", constraint="poisson", sigmas=[1] * 3), "does not apply"),
        (with_settings("mu", constraint="gaussian", auxdata=[1]), "has no 'sigmas'"),
        (e.extended(e.two_signals(), interpolation={"normsys": "code0"}), "code4, the default"),
        (e.measured([1, 2], [[1, 0.5], [0.4, 1]]), "[0][1] is 0.5, but [1][0] is 0.4"),
        (e.measured([1, 2], [[1, 2], [2, 1]]), "not positive definite"),
        (e.measured([1, 2], [[1, 1], [1, 1]]), "not positive definite"),
        (e.measured([1, 2], [[1, 0], [0, 0]]), "variance of bin 1"),
        (e.measured([1, 2], [[1, 0, 0], [0, 1, 0]]), "covariance/0: the observation of 'x' has a"),
        (e.measured([1, 2], [[1, 0], [0, np.nan]]), "has NaN as covariance[1][1]"),
        (e.measured([1, 2], [1, 0]), "must be positive"),
        (e.measured([1, 2], [1]), "the channel has 2 bins"),
        (e.gaussian(e.measured([1], [1]), x=[[1]]), "has both"),
        (e.extended(e.two_signals([1, -1, 1])), "cannot be negative"),
    ],
)
def test_a_fault_is_named(document, message):
    with pytest.raises(hl.WorkspaceError, match=re.escape(message)):
        hl.load(document)


@given(st.text("kµ'\"()[]+-*/.,e019 \n\0\ud800", max_size=12))
def test_any_text_is_a_formula_or_an_error(text):
    try:
        formula = parse(text)
    except FormulaError:
        return
    assert parse(formula.renamed(lambda name: name + " ")).names == tuple(
        n + " " for n in formula.names
    )


def test_a_misspelt_normfactor_is_noticed():
    assert "Did you mean 'mu'?" in hl.load(with_formulas(Mu="k**2")).measurement().warnings[0]


FULL = e.extended(
    e.gaussian(e.two_signals(), CR=[[200, 30], [30, 100]]),
    e.new("k"),
    {"name": "st", "constraint": "poisson"},
    expressions={"nu": "mu * (1 + theory / 10)", "mu": "k**2", "r": "k / mc[1]"},
    interpolation={"normsys": "code1"},
)


def config(workspace):
    return workspace.to_json()["measurements"][0]["config"]


def test_renaming_and_sorting_keep_the_likelihood():
    before = hl.load(FULL)
    after = before.rename(modifiers={"k": "lambda", "mu": "mu sig", "mc": "m-c"}).sort()
    assert config(after)["expressions"] == {
        "mu sig": "'lambda'**2",
        "nu": "'mu sig' * (1 + theory / 10)",
        "r": "'lambda' / 'm-c[1]'",
    }
    assert hl.fit(after.model())["r"] == pytest.approx(hl.fit(before.model())["r"])
    assert hl.diff(before, before.sort()).same
    with pytest.raises(hl.WorkspaceError, match="would have the one name 'k'"):
        before.rename(modifiers={"norm": "k"})


def test_a_component_in_a_formula_follows_its_bin():
    channels = (h.channel(n, [5], h.sample("b", [5], h.staterror("st", [1]))) for n in "AB")
    workspace = hl.load(e.extended(h.workspace(*channels, poi="st[1]"), expressions={"r": "st[1]"}))
    for edited in workspace.rename(channels={"A": "C"}), workspace.prune(channels=["A"]):
        assert (config(edited)["poi"], config(edited)["expressions"]) == ("st[0]", {"r": "st[0]"})
    assert config(workspace.prune(channels=["B"])) == {"poi": "", "parameters": []}


def test_pruning_never_changes_what_a_formula_means():
    workspace = hl.load(FULL)
    with pytest.raises(hl.WorkspaceError, match="formula for 'nu' that uses a parameter"):
        workspace.prune(modifiers=["theory"])
    assert "theory" in workspace.prune(below=0.5).model().labels
    pruned = workspace.prune(modifiers=["nu", "mc"])
    assert config(pruned)["expressions"] == {"mu": "k**2"}
    plain = hl.load(with_formulas(nu="k")).prune(modifiers=["nu"])
    assert plain.to_json() == hl.load(e.two_signals()).prune(modifiers=["nu"]).to_json()


def test_a_combination_unites_formulas_and_refuses_clashes():
    def one(channel, value, formula, **more):
        document = h.workspace(
            h.channel(channel, [value], h.sample("s", [1], h.normfactor(channel)))
        )
        document = e.extended(document, e.new("k"), expressions={channel: formula}, poi="k", **more)
        return hl.load(e.gaussian(document, **{channel: [1]}))

    left = one("x", 2, "k")
    result = hl.fit(left.combine(one("y", 6, "2 * k"), join="outer").model())
    assert (result["k"], result.uncertainty("k")) == pytest.approx((14 / 5, 5**-0.5))
    with pytest.raises(hl.WorkspaceError, match="different formulas for 'x'"):
        left.combine(one("x", 2, "2 * k"), join="outer")
    with pytest.raises(hl.WorkspaceError, match="different interpolation"):
        left.combine(one("y", 2, "k", interpolation={"normsys": "code1"}), join="outer")
    plain = hl.load(e.two_signals()).combine(left, join="left outer")
    assert plain.to_json()["version"] == "histlike-1"
    assert "does not have the formulas" in " ".join(plain.notes)


def test_diff_and_inspect_show_every_extension():
    found = {
        (each.change, each.what, each.name) for each in hl.diff(e.two_signals(), FULL).differences
    }
    assert found == {
        ("added", "covariance", None),
        *(("added", "formula", name) for name in ("mu", "nu", "r")),
        ("changed", "interpolation", "normsys"),
        ("changed", "constraint", "st"),
    }
    assert hl.diff(with_formulas(mu="k**2"), with_formulas(mu="(k) ** 2.0")).same
    shown = hl.inspect(FULL).to_json()
    assert (shown["gaussian_channels"], shown["formulas"]["mu"]) == (["CR"], "k**2")
    assert ["st", "constrained_by_poisson"] in shown["parameters"]


def test_the_builder_writes_the_extended_format_only_where_needed():
    parts = [b.sample("s", {"x": [1, 2]}), b.normfactor("mu"), b.staterror([0.1, 0.1])]
    assert b.workspace(b.channel("x", [1, 2]), parts, poi="mu").to_json()["version"] == "1.0.0"
    workspace = b.workspace(
        b.channel("x", [-1, 2], covariance=np.eye(2)),
        b.parameter("k", init=0, bounds=(-2, 2), label="κ"),
        b.measurement(
            "main",
            "k",
            formulas={"mu": "1 + k"},
            constraints={"stat*": "poisson"},
            interpolation={"histosys": "code0"},
        ),
        parts,
    )
    assert workspace.to_json()["observations"][0]["covariance"] == [[1, 0], [0, 1]]
    assert config(workspace) == {
        "poi": "k",
        "parameters": [e.new("k", 0, (-2, 2)), {"name": "staterror_x", "constraint": "poisson"}],
        "expressions": {"mu": "1 + k"},
        "interpolation": {"histosys": "code0"},
    }
    for mistake, message in (
        (b.measurement("m", "mu", formulas={"mu": "k"}), "measurement 'm'.* unknown name 'k'"),
        (b.parameter("k"), "parameter 'k' is in no formula"),
        (b.measurement("m", "mu", constraints={"none*": "none"}), "matches no parameter"),
    ):
        with pytest.raises(hl.WorkspaceError, match=message):
            b.workspace(b.channel("x", [1, 2]), parts, mistake)
    with pytest.raises(hl.WorkspaceError, match=r"\.py:\d+: channel 'x' .* not positive definite"):
        b.workspace(b.channel("x", [1, 2], covariance=[[1, 2], [2, 1]]), parts)
