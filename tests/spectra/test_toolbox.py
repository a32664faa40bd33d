"""Inspecting, comparing and editing workspaces that have shapes."""

import pytest
import spectrum_models as s

import histlike as hl


def settings(workspace, measurement=0):
    entries = workspace.to_json()["measurements"][measurement]["config"]["parameters"]
    return [each["name"] for each in entries]


def differences(a, b, **options):
    return [(d.what, d.a, d.b) for d in hl.diff(a, b, **options).differences]


def test_inspect_lists_observables_and_shapes():
    found = hl.inspect(s.with_counting_channel(s.spectrum(background=s.envelope())))
    assert found.to_json()["channels"] == [["counting", 2], ["gg", 0]]
    assert found.observables["gg"][:3] == ("m", (100, 160), 320)
    assert found.shapes["gg"]["background"] == "envelope(exp: exponential(slope), pow: power(a))"
    assert "unbinned" in repr(found)
    assert repr(hl.load(s.spectrum())) == "<Workspace: 1 channel, 320 events, 4 parameters>"


def test_diff_ignores_spelling_and_the_order_of_events():
    other = s.spectrum(s.PEAK | {"mean": "(mass)", "sigma": "1 + 1"}, values=sorted(s.events()))
    assert hl.diff(s.spectrum(), other).same
    assert hl.diff(s.spectrum(), s.spectrum(weights=[1] * 320)).same
    assert hl.diff(s.spectrum(), hl.load(s.spectrum()).sort()).same


def test_diff_finds_each_kind_of_change():
    plain, moved = s.spectrum(), [*s.events()[:-1], s.events()[-1] + 1e-4]
    assert differences(plain, s.spectrum(s.PEAK | {"sigma": 3})) == [
        ("shape", {"sigma": 2}, {"sigma": 3})
    ]
    assert differences(plain, s.spectrum(values=moved[1:])) == [
        ("events", {"count": 320}, {"count": 319})
    ]
    assert differences(plain, s.spectrum(values=moved))[0][0] == "events"
    assert hl.diff(plain, s.spectrum(values=moved), tolerance=1e-5).same
    assert differences(plain, s.spectrum(weights=[1] * 319 + [2]))[0][2]["weight"] == 2
    assert differences(plain, s.spectrum(blind=[[120, 130]])) == [("blind", [], [[120, 130]])]
    assert [what for what, _, _ in differences(plain, s.spectrum(bins=5))] == ["observable", "bins"]
    wider = s.spectrum()
    s.config_of(wider)["parameters"][2]["bounds"] = [[100, 150]]
    assert differences(plain, wider) == [("bounds", [[110, 150]], [[100, 150]])]
    assert "gaussian" in repr(hl.diff(plain, s.spectrum(s.SHAPES["sum"][0])))


def test_rename_reaches_into_shapes_but_leaves_the_observable():
    original = hl.load(s.spectrum(s.SHAPES["sum"][0], s.SHAPES["formula"][0]))
    renamed = original.rename(modifiers={"slope": "the slope", "f": "g"})
    signal, background = renamed.to_json()["channels"][0]["samples"]
    assert signal["shape"]["fractions"] == {"wide": "g"}
    assert background["shape"]["density"].startswith("sqrt(m - 99) * exp('the slope'*(m - 130))")
    assert renamed.rename(modifiers={"the slope": "slope", "g": "f"}).digest() == original.digest()
    with pytest.raises(hl.WorkspaceError, match="also a parameter"):
        original.rename(modifiers={"slope": "m"})


def test_a_held_choice_follows_its_sample_to_a_new_name():
    document = s.spectrum(background=s.envelope())
    held = {"name": "gg_background_choice", "inits": [1], "fixed": True}
    s.config_of(document)["parameters"].append(held)
    renamed = hl.load(document).rename(channels={"gg": "yy"}, samples={"background": "b"})
    p = renamed.measurement().parameters
    assert (p.init[p.index("yy_b_choice")], p.fixed[p.index("yy_b_choice")]) == (1, True)


def test_prune_drops_what_only_the_removed_shapes_had():
    document = s.with_counting_channel(s.spectrum(s.PEAK | {"mean": "shifted"}))
    s.config_of(document)["expressions"] = {"shifted": "mass + 1", "twice": "2 * shifted"}
    s.config_of(document)["parameters"] += s.settings("mass")
    pruned = hl.load(document).prune(channels=["gg"])
    assert settings(pruned) == ["mu", "n_bkg"]
    assert pruned.to_json()["version"] == "1.0.0"
    assert settings(hl.load(document).prune(samples=["background"])) == ["mu", "n_bkg", "mass"]


def test_prune_keeps_or_refuses_what_a_shape_reads():
    document = s.with_counting_channel(s.spectrum(s.PEAK | {"mean": "mass + eff"}))
    for name in "eff", "mass":
        with pytest.raises(hl.WorkspaceError, match=f"A shape uses '{name}'"):
            hl.load(document).prune(modifiers=[name])
    assert "eff" in hl.load(document).prune(below=0.5).measurement().parameters.labels


def test_per_bin_settings_of_a_shape_stay_with_their_bins():
    document = s.with_counting_channel(s.spectrum(bins=3))
    stat = {"name": "stat", "type": "staterror", "data": [0.01] * 3}
    document["channels"][0]["samples"][1]["modifiers"].append(stat)
    s.config_of(document)["parameters"].append({"name": "stat", "inits": [1.1, 1.2, 1.3, 1.4, 1.5]})
    p = hl.load(document).prune(channels=["counting"]).measurement().parameters
    assert p.init[p.components("stat")].tolist() == [1.3, 1.4, 1.5]


def test_combine_brings_the_settings_that_each_sides_shapes_need():
    names = {"channels": {"gg": "zz"}, "measurements": {"main": "other"}}
    other = hl.load(s.spectrum(background=s.SHAPES["power"][0]))
    both = hl.load(s.spectrum()).combine(other.rename(modifiers={"n_bkg": "n_zz"}, **names))
    assert (
        {*settings(both)} == {*settings(both, 1)} == {"mu", "mass", "slope", "a", "n_bkg", "n_zz"}
    )
    assert "The combination correlates 2 parameters: 'mass', 'mu'." in both.notes


def test_channels_with_other_observables_are_not_merged():
    with pytest.raises(hl.WorkspaceError, match="different observables"):
        hl.load(s.spectrum()).combine(s.spectrum(bins=4), join="left outer", merge_channels=True)


def test_a_saved_workspace_comes_back(tmp_path):
    workspace = hl.load(s.spectrum(s.SHAPES["sum"][0], s.envelope(), blind=[[120, 130]]))
    workspace.save(tmp_path / "saved.json.gz")
    assert hl.load(tmp_path / "saved.json.gz").to_json() == workspace.to_json()


@pytest.mark.parametrize("poi", ["mu", "mass"])
def test_a_release_holds_the_model_and_verifies(poi, tmp_path):
    document = s.spectrum(background=s.envelope())
    s.config_of(document)["poi"] = poi
    s.config_of(document)["parameters"][2]["fixed"] = poi != "mass"
    hl.publish(document, tmp_path / "release", workers=1)
    assert hl.verify(tmp_path / "release", workers=1)
    release = hl.load_release(tmp_path / "release")
    assert hl.diff(release.workspace(release.points[0]), document).same


def test_points_of_a_release_may_hold_a_shapes_parameter_at_different_values(tmp_path):
    points = {f"x_{mass}": s.spectrum() for mass in (120, 130)}
    for mass, document in zip((120, 130), points.values(), strict=True):
        s.config_of(document)["parameters"][2] |= {"inits": [mass], "fixed": True}
    hl.publish(points, tmp_path / "release", workers=1)
    assert hl.verify(tmp_path / "release", workers=1)
