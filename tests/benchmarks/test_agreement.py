import math

import pytest
from helpers import EXAMPLES

import histlike as hl
from benchmarks.tasks import TASKS, DeeperMinimumError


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
