"""Toy files that histlike 0.1.0 wrote. The header of each has that release's digest."""

import json
import shutil

import pytest
from toy_models import CASES, STORED, ask

import histlike as hl

# This is what 0.1.0 found from the toys in each file.
BIAS = {
    "histosys": 0.017915,
    "normsys": 0.375692,
    "linear_codes": -0.065329,
    "per_bin": -0.097775,
    "shapefactor": -0.163909,
    "every_modifier": -0.499120,
    "formulas": -0.422899,
    "formula_of_a_bin": -0.432895,
    "profiled_formula": 0.993164,
    "profiled_factor": 0.218643,
    "gaussian": 0.172004,
    "covariance": 0.038910,
}


@pytest.mark.parametrize("name", CASES)
def test_the_digest_and_the_toys_are_those_of_the_first_release(name, tmp_path):
    old, new = STORED / f"{name}.toys", tmp_path / "new.toys"
    for found in (ask(name, merge=old), ask(name, toys=8, seed=1, resume=new)):
        assert found.points[0].bias == pytest.approx(BIAS[name], abs=2e-6)
    headers = [json.loads(file.read_text().splitlines()[0]) for file in (old, new)]
    assert headers[0] == headers[1]
    resumed = shutil.copy(old, tmp_path / "resumed.toys")
    ask(name, toys=8, resume=resumed)
    assert resumed.read_bytes() == old.read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "A later histlike wrote it"),
        ({"version": "1"}, "not a file of toys"),
        ({"format": "histlike-grid-resume"}, "not a file of toys"),
        ({"seed": -1}, "no seed"),
    ],
)
@pytest.mark.parametrize("option", ["resume", "merge"])
def test_a_file_with_a_bad_header_is_refused_and_left_alone(option, change, message, tmp_path):
    header, file = (STORED / "normsys.toys").read_text().splitlines()[0], tmp_path / "bad.toys"
    file.write_text(text := json.dumps(json.loads(header) | change))
    with pytest.raises(hl.HistlikeError, match=message):
        ask("normsys", toys=8, **{option: file})
    assert file.read_text() == text


def test_merging_tells_of_damaged_toys(tmp_path):
    model = hl.build.counting(signal=[5], background=[9], uncertainty=[1], observed=[8]).model()
    hl.cls(model, toys=5000, seed=1, resume=(path := tmp_path / "job.toys"))
    whole = hl.cls(model, merge=path)
    assert "damaged-toys" not in [each.code for each in whole.warnings]
    path.write_bytes(path.read_bytes()[:-20])
    cut = hl.cls(model, merge=path)
    assert cut.toys.thrown < whole.toys.thrown
    assert any("1 line of" in each and each.code == "damaged-toys" for each in cut.warnings)
