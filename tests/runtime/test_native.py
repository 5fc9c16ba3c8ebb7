"""Functions on spans against the same functions on arrays, at each vector width."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skkernel._runtime._costs import HAND_OFF
from skkernel._runtime._native import Native
from skkernel._runtime._operand import reduce
from skkernel._runtime._spans import assign
from skkernel._runtime._threads import Workers

LENGTHS = [*range(1, 19), 31, 32, 33, 47, 48, 49, 1023, 1024, 1025]


def guarded(values):
    """A copy that is not aligned to a vector, and the memory around it, which is all 7."""
    memory = np.full(len(values) + 34, 7, values.dtype)
    memory[17:-17] = values
    return memory[17:-17], memory


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions(vector_width, dtype):
    def measure(x, z, cut):
        above = x.astype(float) > cut
        mixed = np.where(x < z, abs(x), np.sqrt(abs(z)))
        return (x * z).sum(), mixed.max(), (x - z).min(), above.sum(), (~above & (z > 0)).sum()

    native, random = Native(measure), np.random.default_rng(0)
    for n in LENGTHS:
        x, z = (guarded(random.normal(size=n).astype(dtype))[0] for _ in range(2))
        found, wanted = native(x, z, 0.25), measure(x, z, 0.25)
        assert_allclose(found[0], wanted[0], rtol=0, atol=4 * n * np.finfo(dtype).eps)
        for ours, theirs in zip(found[1:], wanted[1:], strict=True):
            assert_array_equal(ours, theirs)


def test_argmax_finds_every_position_and_skips_nan(vector_width):
    native = Native(lambda x: reduce((np.argmax, x), (np.argmin, -1 * x)))
    for n in 1, 15, 16, 17, 32, 35:
        for position in range(n):
            x = np.where(np.arange(n) % 3, -2.0, np.nan)
            x[position] = -1
            assert native(guarded(x)[0]) == ((-1, position), (1, position))


def test_assignments_read_first_and_stay_in_bounds(vector_width):
    def swap(x, z):
        assign((x, z), (z, 2 * x))
        return ()

    native = Native(swap)
    for n in [0, *LENGTHS]:
        (x, around_x), (z, around_z) = guarded(np.arange(n) + 0.5), guarded(-np.ones(n))
        native(x, z)
        assert_array_equal(around_x, guarded(-np.ones(n))[1])
        assert_array_equal(around_z, guarded(2.0 * np.arange(n) + 1)[1])


def test_indexing_by_arrays(vector_width):
    def lift(x, K, *, row):
        (index,) = (x > 0).nonzero()
        before = x.copy()
        x[index] = (x[index] + K[row][index]).copy()
        return ((x - before).sum(),)

    native, random = Native(lift), np.random.default_rng(0)
    for n in [0, *LENGTHS]:
        wanted, K = random.normal(size=n), random.random((3, n))
        x, around = guarded(wanted)
        assert_allclose(native(x, K, row=n % 3), lift(wanted, K, row=n % 3))
        assert_array_equal(around, guarded(wanted)[1])


class Line(NamedTuple):
    x: Any
    slope: Any
    shift: Any


def test_tuples_arrive_with_their_fields():
    native = Native(lambda line, pair: ((line.x * line.slope).sum(), line.shift + pair[1][pair[0]]))
    assert native(Line(np.arange(4.0), 0.5, 10), (2, np.array([5, 6, 7]))) == (3.0, 17)


@pytest.mark.parametrize("x", [np.ones(8)[::2], np.ones((3, 2)).T, np.ones(4, ">f8")])
def test_arrays_that_would_be_misread_are_refused(x):
    with pytest.raises(TypeError, match="C order"):
        Native(lambda x: ())(x)


def test_each_thread_has_its_own_scratch():
    def centre(K, item, thread):
        K[item][:] = K[item].copy() - K[item].copy().max()

    K = np.random.default_rng(0).normal(size=(3000, 333))
    wanted = K - K.max(axis=1, keepdims=True)
    with Workers() as workers:
        workers.count = workers.idle = 3
        Native(centre).share(workers, len(K), 4 * HAND_OFF, K)
        assert workers.helpers.count == 3
    assert_array_equal(K, wanted)
