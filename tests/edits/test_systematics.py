"""Smoothing, symmetrizing and decorrelating systematics."""

import copy

import datacard_models as d
import edit_models as m
import extended_models as e
import helpers as h
import numpy as np
import pytest
import spectrum_models as s

import histlike as hl

X = np.linspace(-1, 1, 20)
NOMINAL = 2000 * np.exp(-2 * X)


def varied(up, down, errors, nominal=NOMINAL, side_file=None):
    templates = (nominal * (1 + np.asarray(each)) for each in (up, down))
    modifiers = [h.histosys("a", *templates)] + [h.staterror("g", errors * nominal)] * bool(
        np.any(errors)
    )
    document = h.workspace(
        h.channel("SR", np.abs(nominal), h.sample("b", nominal, *modifiers)), poi="a"
    )
    return hl.load(document, side_file=side_file)


def shifts(workspace):
    sample = workspace.channels[0].samples[0]
    return np.array([sample.histosys.hi[0], sample.histosys.lo[0]]) / sample.nominal - 1


@pytest.mark.parametrize("bandwidth", [2, 4.5, 100])
def test_lowess_as_weighted_fits_of_lines(bandwidth):
    random = np.random.default_rng(0)
    ratios, errors = random.normal(0, 0.05, (2, 20)), random.uniform(0.01, 0.1, 20)
    for ratio, found in zip(
        ratios, shifts(varied(*ratios, errors).smooth(bandwidth=bandwidth)), strict=True
    ):
        distances = np.arange(20) - np.arange(20)[:, None]
        tricube = np.maximum(1 - np.abs(distances / bandwidth) ** 3, 0) ** 3
        rows = zip(distances, tricube, strict=True)
        lines = np.array([np.polyfit(x, ratio, 1, w=w**0.5 / errors)[1] for x, w in rows])
        assert found == pytest.approx(lines + np.average(ratio - lines, weights=NOMINAL), abs=1e-10)


@pytest.mark.parametrize("stated", [1, 0.1, 0])
def test_noise_goes_and_totals_stay_whatever_the_stated_errors(stated):
    truth, errors, gains = 0.06 * np.sin(2 * X), 2 / NOMINAL**0.5, []
    for seed in range(20):
        noisy = np.random.default_rng(seed).normal([truth, -truth], errors)
        found = shifts(varied(*noisy, stated * errors).smooth())
        assert found @ NOMINAL == pytest.approx(noisy @ NOMINAL, rel=1e-9)
        gains.append([np.sum(((each - [truth, -truth]) / errors) ** 2) for each in (found, noisy)])
    after, before = np.sum(gains, axis=0)
    assert after < 0.35 * before


@pytest.mark.parametrize("feature", [X > 0.2, np.arange(20) == 7, np.sin(9 * X)])
def test_structure_beyond_the_mc_errors_stays(feature):
    ratio = 0.2 * feature + np.random.default_rng(1).normal(0, 0.002, 20)
    result = varied(ratio, -ratio, 0.002).smooth()
    assert shifts(result)[0] == pytest.approx(ratio)
    assert "unchanged" in result.notes[0]


def test_empty_bins_rows_and_symmetry_are_kept():
    nominal = np.where(np.isin(range(20), [3, 4, 19]), [-1, 1e-9] * 10, NOMINAL)
    ratio = np.where(X < 0, 0.1, -0.1) + 0.02 * (-1) ** np.arange(20)
    side = {"channels": {"SR": {"breaks": [10.0]}}}
    up, down = shifts(varied(ratio, -ratio, 0.05 * (nominal > 1), nominal, side).smooth())
    assert up == pytest.approx(-down)
    assert up[nominal < 1] == pytest.approx(ratio[nominal < 1])
    assert up[nominal > 1] == pytest.approx(np.where(X < 0, 0.1, -0.1)[nominal > 1], abs=0.006)


def test_a_smoothed_template_is_not_negative():
    ratio = np.maximum(-3 * X, -1)
    found = shifts(varied(ratio, 0 * X, 0.1).smooth(bandwidth=100))[0]
    assert found.min() == -1
    assert found @ NOMINAL == pytest.approx(ratio @ NOMINAL)


def test_smoothing_acts_only_where_asked_and_ends_the_finding_of_check():
    workspace = m.loaded(m.search(0))
    changed = hl.diff(
        workspace, workspace.smooth("Jets", channels="signal", samples="t*")
    ).differences
    assert {(each.name, each.channel, each.sample) for each in changed} == {
        ("JES", "SR", "top"),
        ("JER", "SR", "top"),
    }
    noisy = varied(0.1 * (-1) ** np.arange(20), 0 * X, 0.01)
    kinds = [{each.kind for each in hl.check(w).findings} for w in (noisy, noisy.smooth())]
    assert "noisy" in kinds[0] - kinds[1]


SHIFTS = {
    "average": lambda up, down: (up - down) / 2,
    "largest": lambda up, down: up if abs(up) >= abs(down) else -down,
    "up": lambda up, _: up,
    "down": lambda _, down: -down,
}


@pytest.mark.parametrize(("seed", "method"), list(enumerate(SHIFTS)))
def test_symmetrize_as_by_hand(seed, method):
    document = m.search(seed)
    result = hl.load(document).symmetrize("JE?", method=method, channels="SR")
    for _, sample in m.samples(document, "SR"):
        for data in (m.data_of(sample, name, "histosys") for name in ("JES", "JER")):
            for i, y in enumerate(sample["data"]):
                shift = SHIFTS[method](data["hi_data"][i] - y, data["lo_data"][i] - y)
                data["hi_data"][i], data["lo_data"][i] = y + shift, y - shift
        data = m.data_of(sample, "JES", "normsys")
        shift = SHIFTS[method](data["hi"] - 1, data["lo"] - 1)
        data.update(hi=1 + shift, lo=1 - shift)
    m.assert_as_pyhf(result, document)


def test_symmetrize_keeps_a_pure_shape_and_uses_logarithms_where_combine_does():
    pure = h.sample(
        "pure", [10, 10, 10], h.histosys("a", [14, 8, 8], [9, 13, 8]), h.normsys("b", 3, 0.5)
    )
    logs = d.sample(
        "logs", [4, 4, 4], d.shape("a", [16, 4, 2], [4, 4, 8]), d.lnn("a", 1.21, 1), log_shifts=True
    )
    workspace = hl.load(d.document({"A": ([9, 9, 9], [pure, logs])}, poi="a"))
    largest = workspace.symmetrize(method="largest").channels[0].samples[1].histosys
    assert (largest.hi.sum(), largest.lo.sum()) == pytest.approx((30, 30))
    logs, pure = workspace.symmetrize().channels[0].samples
    assert [*logs.histosys.hi[0], *logs.histosys.lo[0]] == pytest.approx([8, 4, 2, 2, 4, 8])
    assert (*logs.normsys.hi, *logs.normsys.lo) == pytest.approx((1.1, 1 / 1.1))
    assert (*pure.normsys.hi, *pure.normsys.lo) == pytest.approx((6**0.5, 6**-0.5))


@pytest.mark.parametrize(("seed", "by"), [(0, "channel"), (1, "sample")])
def test_decorrelate_as_by_hand(seed, by):
    document = m.search(seed)
    document["measurements"][0]["config"]["parameters"].append({"name": "JES", "bounds": [[-3, 3]]})
    result = m.loaded(document).decorrelate(["JES", "k", "stat_SR"], by=by)
    split = ("JES", "k") if by == "channel" else ("JES", "stat_SR")
    for channel, sample in m.samples(document):
        for each in (each for each in sample["modifiers"] if each["name"] in split):
            each["name"] += f"_{channel if by == 'channel' else sample['name']}"
    m.assert_as_pyhf(result, document)
    parameters, part = result.measurement().parameters, "JES_SR" if by == "channel" else "JES_w"
    assert parameters.upper[parameters.index(part)] == 3
    assert result.presentation.parameter(part).math == f"$j$ scale ({part[4:]})"
    assert {part, "JER"} <= {*result.presentation.groups["Jets"]} - {"JES"}
    assert "nothing to split" in result.notes[-1]


def test_shape_and_norm_as_by_hand():
    document = m.search(0)
    result = hl.load(document).decorrelate("JES", by="shape-norm")
    for _, sample in m.samples(document):
        shape, norm = (m.data_of(sample, "JES", kind) for kind in ("histosys", "normsys"))
        for side in "hi", "lo":
            ratio = sum(shape[f"{side}_data"]) / sum(sample["data"])
            norm[side] *= ratio
            shape[f"{side}_data"] = [each / ratio for each in shape[f"{side}_data"]]
        for each in (each for each in sample["modifiers"] if each["name"] == "JES"):
            each["name"] += "_shape" if each["type"] == "histosys" else "_norm"
    m.assert_as_pyhf(result, document)


@pytest.mark.parametrize("by", ["channel", "sample", "shape-norm", "bin"])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_parts_together_act_as_the_whole_at_one_sigma(by, seed):
    document = d.random_document(seed) if seed and by != "bin" else m.search(seed)
    name, workspace = (
        d.SYSTEMATICS[0] if "rate_floor" in document["channels"][0] else "JES",
        hl.load(document),
    )
    result = workspace.decorrelate(name, by=by)
    parts = [each for each in result.model().labels if each.startswith(f"{name}_")]
    assert len(parts) > 1
    for side in 1, -1:
        m.assert_same_rates(
            m.rates(result, dict.fromkeys(parts, side)), m.rates(workspace, {name: side})
        )


def test_by_bin_moves_one_bin_and_elsewhere_the_name_stays():
    workspace = hl.load(m.search(0))
    result = workspace.decorrelate(["xsec_top", "mu"], by="bin", channels="SR")
    moved, nominal = m.rates(result, {"xsec_top_SR_bin2": 1}), m.rates(workspace)
    assert np.flatnonzero(np.abs(moved["SR"] - nominal["SR"]) > 1e-9).tolist() == [2]
    assert m.rates(result, {"xsec_top": 1})["SR"] == pytest.approx(nominal["SR"])
    assert result.measurement().pois == ("mu", *(f"mu_SR[{i}]" for i in range(m.N_BINS)))


def test_the_luminosity_and_the_poi_by_channel():
    workspace = hl.load(m.search(0))
    model = workspace.decorrelate(["lumi", "mu"]).model()
    values = {"lumi_CR": 1.03, "lumi_SR": 1.03, "mu_CR": 2, "mu_SR": 2}
    ours, theirs = model.twice_nll(values) - model.twice_nll(), workspace.model()
    wanted = theirs.twice_nll({"lumi": 1.03, "mu": 2}) - theirs.twice_nll() + (0.03 / 0.02) ** 2
    assert ours == pytest.approx(wanted)
    assert model.chosen_pois() == ("mu_CR", "mu_SR")


def test_terms_and_shapes_read_their_own_part():
    other = hl.load(s.spectrum()).rename(channels={"gg": "zz"})
    both = hl.load(s.spectrum()).combine(other, join="outer").decorrelate("slope").to_json()
    assert [c["samples"][1]["shape"]["slope"] for c in both["channels"]] == ["slope_gg", "slope_zz"]
    channels = (h.channel(n, [5], h.sample("b", [5]) | {"terms": {"c**2": [1]}}) for n in "AB")
    result = hl.load(e.extended(h.workspace(*channels, poi="c"))).decorrelate("c")
    m.assert_same_rates(m.rates(result, {"c_A": 1, "c_B": 2}), {"A": [6], "B": [9]})


def with_formula():
    return e.extended(m.search(0), expressions={"twice": "2 * JES"})


def with_sigmas():
    document = m.search(0)
    document["measurements"][0]["config"]["parameters"].append(
        {"name": "stat_SR", "sigmas": [0.1] * 6}
    )
    return document


@pytest.mark.parametrize(
    ("document", "edit", "message"),
    [
        (m.search(0), lambda w: w.smooth("JEES"), "Did you mean 'JES'"),
        (m.search(0), lambda w: w.smooth("xsec*"), "only a histosys can be smoothed"),
        (m.search(0), lambda w: w.smooth(bandwidth=1), "from 2 up"),
        (m.search(0), lambda w: w.smooth(samples="tpo"), "Did you mean 'top'"),
        (m.search(0), lambda w: w.symmetrize("k"), "only those have two sides"),
        (m.search(0), lambda w: w.symmetrize(method="larges"), "Did you mean 'largest'"),
        (m.search(0), lambda w: w.decorrelate("JES", by="shape_norm"), "Did you mean 'shape-norm'"),
        (m.search(0), lambda w: w.decorrelate([]), "Name at least one"),
        (with_formula(), lambda w: w.decorrelate("JES"), "would not know which part"),
        (with_sigmas(), lambda w: w.decorrelate("stat_SR", by="sample"), "sets the widths"),
        (s.spectrum(), lambda w: w.decorrelate("n_bkg", by="bin"), "which is unbinned"),
        (d.random_document(0), lambda w: w.decorrelate("a", by="bin"), "keeps its total"),
    ],
)
def test_refusals(document, edit, message):
    before = copy.deepcopy(document)
    with pytest.raises(hl.HistlikeError, match=message):
        edit(hl.load(document))
    assert document == before
