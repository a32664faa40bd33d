import math

import pytest
from helpers import EXAMPLES, published

import histlike as hl
from benchmarks.tasks import TASKS, DeeperMinimumError, peers_rounding


@pytest.fixture(scope="module")
def model():
    return hl.load(EXAMPLES / "control_region.json").model()


@pytest.mark.parametrize("name", ["fit", "cls", "limit"])
def test_any_one_wrong_number_is_rejected(model, name):
    task = TASKS[name]
    ours = task.histlike(model)
    assert task.disagreement(ours, {key: value * 1.0001 for key, value in ours.items()}) is None
    for key, value in ours.items():
        for wrong in (1.1 * value, math.nan, math.inf):
            assert task.disagreement(ours, ours | {key: wrong}).startswith(key)


def test_an_empty_answer_is_rejected():
    assert TASKS["impacts"].disagreement({"JES up": 0.1}, {})


def test_a_deeper_minimum_is_an_error(model):
    ours = TASKS["fit"].histlike(model)
    with pytest.raises(DeeperMinimumError):
        TASKS["fit"].disagreement(ours, ours | {"twice_nll": ours["twice_nll"] - 0.005})


def test_the_rounding_of_a_huge_auxiliary_count_is_not_a_deeper_minimum(model):
    huge = hl.load(published("3LRJR/200_1.json.gz")).model()
    ours, theirs = {"twice_nll": 272.0658}, {"twice_nll": 272.0642}
    assert TASKS["fit"].disagreement(ours, theirs, peers_rounding(huge)) is None
    with pytest.raises(DeeperMinimumError):
        TASKS["fit"].disagreement(ours, theirs, peers_rounding(model))
