"""What `accurate` and `as_written` cache: nothing stale, and nothing for ever."""

import dataclasses
import gc
import threading
import warnings
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safenum import accurate, as_written

ONE = np.float32(1)

either_wrapper = pytest.mark.parametrize("wrap", [accurate, as_written], ids=lambda f: f.__name__)


class Plain:
    def __init__(self, k):
        self.k, self.lock = k, threading.Lock()

    def times(self, x):
        return x * self.k

    __call__ = times


@dataclasses.dataclass
class Unhashable:
    k: float
    times = __call__ = Plain.times


@jax.tree_util.register_static
class Static(Plain):
    pass


@either_wrapper
@pytest.mark.parametrize("kind", [Plain, Unhashable, Static])
def test_an_object_that_has_changed_is_traced_again(wrap, kind):
    thing = kind(2.0)
    calls = [
        partial(wrap(lambda x, thing: x * thing.k), thing=thing),
        wrap(thing.times),
        wrap(thing),
        wrap(partial(kind.times, thing)),
    ]
    assert [call(ONE) for call in calls] == [2] * 4
    thing.k = 3.0
    assert [call(ONE) for call in calls] == [3] * 4


@either_wrapper
def test_numbers_that_are_equal_but_not_the_same(wrap):
    signs = [wrap(jnp.copysign)(ONE, zero) for zero in (0.0, -0.0)]
    assert signs == [1, -1]
    typed = wrap(lambda x, y: (x * 2, jnp.asarray(y)))
    assert [typed(ONE, y)[1].dtype.kind for y in (1, 1.0, True)] == ["i", "f", "b"]


def test_an_object_that_has_not_changed_is_traced_once():
    traces, thing = [], Plain(2.0)

    def fun(x, thing):
        traces.append(x)
        return thing.times(x)

    accurate(fun)(ONE, thing)
    traces.clear()
    assert accurate(fun)(ONE, thing) == 2
    assert not traces


@either_wrapper
@pytest.mark.parametrize(
    "holding",
    [
        lambda table: lambda x: x * table,
        lambda table: partial(jnp.multiply, table),
        lambda table: Plain(table).times,
    ],
    ids=["closure", "partial", "method"],
)
def test_a_function_that_is_gone_keeps_nothing_alive(wrap, holding):
    table = jnp.arange(1000.0)
    assert wrap(holding(table))(table)[2] == 4
    alive = weakref.ref(table)
    del table
    gc.collect()
    assert alive() is None


def test_threads_leave_the_filters_of_warnings_alone():
    """The first thread leaves its second trace while the other one is inside its own."""
    inside, may_leave = ([threading.Event() for _ in range(2)] for _ in range(2))

    def fun(x, i):
        if x.dtype == np.float64:
            inside[i].set()
            may_leave[i].wait(60)
        return x * 2

    before = list(warnings.filters)
    threads = [threading.Thread(target=accurate(fun), args=(ONE, i)) for i in range(2)]
    for thread, event in zip(threads, inside, strict=True):
        thread.start()
        assert event.wait(60)
    for thread, event in zip(threads, may_leave, strict=True):
        event.set()
        thread.join()
    assert warnings.filters == before
