"""A kernel beside the same function run by Python, and how Python calls it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from sample_kernels import Leaf, Tree, meets, sliced, written

from histlike._util.arrays import read_only
from histlike.engine.structs import index

X, MATRIX = np.arange(4.0) ** 2, np.arange(12.0).reshape(4, 3) / 8


def tree():
    leaves = Leaf(0.5, True, -7), Leaf(-2.0, False, 2**40), Leaf(3.0, False, 1)
    return Tree(leaves, np.array([False, False, True]), index([2, 0, 1]))


def test_indices_and_slices_mean_what_they_do_in_python():
    for first, stop in product(range(-6, 7), repeat=2):
        assert sliced(X, MATRIX, first, stop) == sliced.__wrapped__(X, MATRIX, first, stop)


@pytest.mark.parametrize("flip", [False, np.True_])
def test_fields_and_writes_mean_what_they_do_in_python(flip):
    ours, wanted, out = tree(), tree(), np.zeros((2, 3, 2))
    count = written(ours, flip, 3, out[0])
    assert (count, type(count)) == (written.__wrapped__(wanted, flip, 3, out[1]), int)
    np.testing.assert_allclose(*out, rtol=1e-14)
    np.testing.assert_array_equal([ours.mask, ours.places], [wanted.mask, wanted.places])


@pytest.mark.parametrize(
    "arguments",
    [
        (X, MATRIX, 0),
        (X, MATRIX, 0, 1, 2),
        (X, MATRIX, 0.5, 1),
        (X, MATRIX, 2**70, 1),
        (X, X, 0, 1),
        (X, MATRIX.T, 0, 1),
        (X[::2], MATRIX, 0, 1),
        (X.astype(int), MATRIX, 0, 1),
        (X.astype(">f8"), MATRIX, 0, 1),
        (read_only(X.copy()), MATRIX, 0, 1),
        (X.tolist(), MATRIX, 0, 1),
        (None, MATRIX, 0, 1),
    ],
)
def test_arguments_of_other_types_are_refused(arguments):
    with pytest.raises(TypeError, match=r"The kernel sliced takes \(x, matrix, first, stop\)"):
        sliced(*arguments)


def test_a_struct_of_another_class_is_refused():
    with pytest.raises(TypeError, match="The kernel written"):
        written(Leaf(1.0, True, 1), False, 1.0, MATRIX)


def test_a_field_is_converted_to_its_annotated_type():
    struct = Tree([Leaf(np.array(0.5), True, np.array(7))], np.ma.zeros(1, bool), [0])
    assert written(struct, False, 1.0, out := np.zeros((1, 1))) == 7
    assert out[0, 0] == 0.5


def test_a_field_that_a_kernel_would_misread_is_refused():
    with pytest.raises(TypeError, match=r"Tree\.mask"):
        Tree((), np.zeros((1, 1), bool), index([]))
    with pytest.raises(TypeError, match=r"Tree\.leaves"):
        Tree((tree(),), np.zeros(1, bool), index([]))


def test_a_struct_is_frozen_and_needs_every_field():
    with pytest.raises(AttributeError, match="cannot assign"):
        Leaf(1.0, count=1, is_on=True).count = 2
    with pytest.raises(TypeError, match="Leaf takes scale, is_on, count"):
        Leaf(1.0, True, 1, 2)


def test_a_call_leaks_no_reference():
    struct, out = Tree((), np.zeros(0, bool), index([])), np.zeros((3, 2))
    before = [*map(sys.getrefcount, (struct, struct._address, out))]
    for _ in range(10):
        written(struct, False, 1.0, out)
    assert [*map(sys.getrefcount, (struct, struct._address, out))] == before


def test_a_kernel_releases_the_gil():
    flags = np.zeros(2)
    with ThreadPoolExecutor(1) as pool:
        met = pool.submit(meets, flags, np.empty((0, 0)))
        while not (flags[0] or met.done()):
            pass
        flags[1] = 1
        assert met.result()


def test_a_kernel_that_needs_numbas_library_is_refused(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import math\nfrom histlike.engine.jit import kernel\n"
        "from histlike.engine.native import compiler, targets\n"
        "@kernel\n"
        "def factorial(x: float) -> float: return math.gamma(x + 1)\n"
        "compiler.compile_module('__main__', [targets.own_level()])"
    )
    command = [sys.executable, program]
    errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "TypeError: A kernel in __main__ needs numba's library" in errors
