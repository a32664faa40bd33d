"""Combining several workspaces under a correlation scheme, and renaming by patterns."""

import edit_models as m
import extended_models as e
import helpers as h
import pytest

import histlike as hl

YEARS = ("16", "17", "18")


def years():
    return [m.loaded(m.search(seed, m.N_BINS)) for seed in range(3)]


def by_hand(shared):
    channels = []
    for seed, year in enumerate(YEARS):
        document = m.search(seed)
        for _, sample in m.samples(document):
            for each in sample["modifiers"]:
                each["name"] += "" if shared(each["name"]) else f"_{year}"
        channels += [
            h.channel(f"{year}_{each['name']}", observation["data"], *each["samples"])
            for each, observation in zip(
                document["channels"], document["observations"], strict=True
            )
        ]
    return h.workspace(*channels, parameters=[h.lumi_settings()])


def test_only_the_pois_and_the_patterns_are_shared():
    first, *others = years()
    result = first.combine(
        *others, correlate=["Theory", "lumi"], labels=YEARS, prefix_channels=True
    )
    m.assert_as_pyhf(result, by_hand(lambda name: name in ("mu", "lumi") or "xsec" in name))
    assert result.notes[-2].startswith(
        "Correlated 6 parameters between '16', '17', '18': 'lumi', 'mu'"
    )
    assert "'JER', 'JES', 'fake_CR', 'fake_SR', 'k', 'stat_CR', 'stat_SR'." in result.notes[-1]
    assert result.presentation.parameter("JES_17") == "Jet scale (17)"
    assert result.presentation.channel("18_CR").edges == tuple(m.EDGES)
    assert set(result.presentation.groups["Jets"]) == {
        f"{n}_{y}" for n in ("JES", "JER") for y in YEARS
    }


def test_all_but_the_separate_are_shared():
    first, *others = years()
    result = first.combine(*others, separate=["JER", "mu"], labels=YEARS, prefix_channels=True)
    m.assert_as_pyhf(result, by_hand(lambda name: name in ("lumi", "JES", "k") or "xsec" in name))
    assert result.measurement().pois == ("mu_16", "mu_17", "mu_18")


def test_independent_workspaces_multiply_with_their_own_luminosities():
    documents = [m.search(seed) for seed in range(2)]
    documents[1]["measurements"] = [
        {"name": "other", "config": {"poi": "mu", "parameters": [h.lumi_settings(0.05)]}}
    ]
    first, second = map(hl.load, documents)
    model = first.combine(second, correlate=[], prefix_channels=True).model()
    parts = (
        first.model().twice_nll({"mu": 2, "lumi": 1.01}),
        second.model().twice_nll({"mu": 2, "lumi": 0.9}),
    )
    assert model.twice_nll({"mu": 2, "lumi_1": 1.01, "lumi_2": 0.9}) == pytest.approx(sum(parts))
    with pytest.raises(
        hl.WorkspaceError, match=r"Cannot combine '1' with '2'.* settings for 'lumi'"
    ):
        first.combine(second, prefix_channels=True)
    winner = (
        first.combine(second, prefix_channels=True, join="right outer").measurement().parameters
    )
    assert winner.sigma[winner.index("lumi")] == 0.05


def test_differing_names_become_one_and_the_notes_say_between_which():
    a, b, c = years()
    b, c = b.rename(modifiers={"JES": "scale_j"}), c.rename(modifiers={"JES": "own"})
    result = a.combine(b, c, correlate={"jets": ["JES", "scale_?"], "k": []}, prefix_channels=True)
    assert "Correlated 2 parameters between '1', '2', '3': 'k', 'mu'." in result.notes
    assert "Correlated 1 parameter between '1', '2': 'jets'." in result.notes
    assert {"jets", "own", "JER_3"} < set(result.model().labels)


def test_many_without_a_scheme_are_as_one_after_another():
    a, b, c = (w.rename(channels={"*": f"*{n}"}) for n, w in enumerate(years()))
    result = a.combine(b, c, join="outer")
    assert result.to_json() == a.combine(b, join="outer").combine(c, join="outer").to_json()
    assert result.notes[-1].startswith("Correlated 9 parameters between '1', '2', '3'")


def test_a_common_channel_stays_one_and_any_side_blinds():
    a = hl.load(m.search(0))
    result = a.combine(
        a.rename(channels={"SR": "SR2"}).prune(channels=["SR2"]), correlate=[], join="outer"
    )
    assert hl.diff(result, a).same
    other = m.search(0)
    other["observations"][1]["data"][0] += 1
    assert a.combine(other, a.blind("SR"), join="outer").blinded == a.blind("SR").blinded


def test_formulas_of_the_pois_are_shared_or_not_with_the_same_result():
    def one(name):
        channel = h.channel(name, [9], h.sample("s", [2], h.normfactor("rate")))
        return hl.load(
            e.extended(h.workspace(channel, poi="k"), e.new("k"), expressions={"rate": "k**2"})
        )

    m.assert_same_rates(
        m.rates(one("A").combine(one("B"), correlate=[]), {"k": 2}), {"A": [8], "B": [8]}
    )


def test_rename_by_patterns():
    workspace = m.loaded(m.search(0))
    result = workspace.rename(
        channels={"?R": "?_region"}, modifiers={"xsec_*": "*_norm", "*": "A_*", "mu": "mu"}
    )
    names = {"JES", "JER", "k", "stat_CR", "stat_SR", "fake_CR", "fake_SR"}
    wanted = {f"A_{n}" for n in names} | {f"{n}_norm" for n in ("signal", "top", "w", "z")}
    assert result.measurement().parameters.by_name.keys() == wanted | {"mu", "lumi"}
    assert result.presentation.channel("C_region").label == "Top region"
    assert set(result.presentation.groups["Theory"]) >= {"top_norm", "z_norm"}
    assert result.model().twice_nll({"A_JES": 1}) == pytest.approx(
        workspace.model().twice_nll({"JES": 1})
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda w: w.rename(modifiers={"xsek_*": "*"}),
            "no modifier 'xsek_.'.* Did you mean 'xsec_",
        ),
        (lambda w: w.rename(modifiers={"JE*": "*_*"}), "more wildcards"),
        (lambda w: w.rename(modifiers={"JE*": "jets"}), "would have the one name"),
        (lambda w: w.combine(w, corelate=["JES"]), "Did you mean 'correlate'"),
        (lambda w: w.combine(w, correlate={"a": 5}), "but must be a list"),
        (lambda w: w.combine(w, labels=["a b", "c"]), "without spaces"),
        (lambda w: w.combine(), "two or more"),
        (lambda w: w.combine(w, correlate=["JEZ"]), "Did you mean 'JE"),
        (lambda w: w.combine(w, labels=["a", "a"]), "2 different words"),
        (lambda w: w.combine(w, correlate=["JES"]), "Both workspaces have the channels"),
    ],
)
def test_refusals(edit, message):
    with pytest.raises(hl.HistlikeError, match=message):
        edit(m.loaded(m.search(0)))
