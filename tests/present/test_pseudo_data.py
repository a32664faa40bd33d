"""Results on other data than the observed say so, in every way that they leave the program."""

import tarfile

import helpers as h
import pytest

import histlike as hl

SEARCH = h.EXAMPLES / "search"


@pytest.fixture(scope="module")
def scaled():
    background = hl.load(SEARCH / "BkgOnly.json").scale(3)
    return background, hl.load_release(background, SEARCH / "signals.csv").where("m2=0")


def test_searches_call_scaled_counts_scaled(scaled):
    background, release = scaled
    grid = hl.grid(release, limits=True, workers=1)
    others = hl.look_elsewhere(release, workers=1), hl.model_independent(background, "SR[2]")
    for result in (grid, hl.limit_curve(grid), *others):
        assert result.observed_as == "scaled data"
        assert "observed" not in hl.table(result)


@pytest.mark.parametrize("options", [{"asimov": True}, {"inject": 1.0}])
def test_a_grid_on_asimov_data_resumes(tmp_path, options):
    release = hl.load_release(SEARCH).where("m2=0", "m1<400")
    first, again = (hl.grid(release, resume=tmp_path / "r", workers=1, **options) for _ in range(2))
    assert again.to_json() == first.to_json()
    assert again.points[0].cls.pseudo_data == first.pseudo_data


def test_a_blind_grid_has_the_expected_reach():
    contours = hl.exclusion(hl.grid(SEARCH, asimov=True, workers=1))
    assert contours.reach() == contours.reach("expected")
    with pytest.raises(hl.HistlikeError, match="'observed', but must be one of 'expected"):
        contours.reach("observed")


def test_an_unfolding_of_asimov_data_is_no_data_for_hepdata(tmp_path):
    result = hl.unfold(hl.load(h.EXAMPLES / "unfolding.json"), asimov=True)
    with tarfile.open(hl.to_hepdata(result, tmp_path / "a.tar.gz")) as archive:
        (member,) = (each for each in archive if each.name.endswith("absolute_spectrum.yaml"))
        text = archive.extractfile(member).read().decode()
    assert "Asimov" in text
    assert "value: Data" not in text
