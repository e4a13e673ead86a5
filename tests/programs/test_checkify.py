"""`checkify` around a wrapper reports what it does around `jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify

from safenum import DoubleWord, accurate, as_written, reproducible
from tests.programs.transformations import TRANSFORMATIONS
from tests.support import JAX_VERSION, assert_same, export, standard_promotion

X = np.float32([1, 2, 3])

either_wrapper = pytest.mark.parametrize("wrap", [accurate, reproducible], ids=lambda f: f.__name__)


@pytest.fixture(autouse=True)
def _as_users_write():
    with standard_promotion():
        yield


def report(fun, *operands):
    return checkify.checkify(fun, checkify.all_checks)(*operands)[0].get()


def checked(x, i, check=checkify.check):
    check(i < 3, "{i} is too large for {x}", i=i, x=x[0] * 2)
    return x * 2


def indexed(x, i):
    return (x * 2)[i] * x


def with_a_rule(check_forward):
    @jax.custom_vjp
    def doubled(x, i):
        return checked(x, i) if check_forward else x * 2

    doubled.defvjp(
        lambda x, i: (checked(x, i) if check_forward else x * 2, i),
        lambda i, g: (g * 2 if check_forward else checked(g, i), None),
    )
    return doubled


def in_a_loop(fun):
    return lambda x, i: lax.scan(lambda y, j: (fun(y, j) / 2, None), x, jnp.stack([0 * i, i]))[0]


FAULTS = {
    "a check": checked,
    "an index": indexed,
    "a debug check": partial(checked, check=checkify.debug_check),
    "a check in a loop": in_a_loop(checked),
    "an index in a loop": in_a_loop(indexed),
    "a gather": lambda x, i: (x * 2)[jnp.stack([0, i])],
    "a scatter": lambda x, i: (x * 2).at[i].add(1),
    "in a branch": lambda x, i: lax.cond(x[0] > 0, jax.jit(indexed), lambda x, _: x, x, i),
    "an index beside a check": lambda x, i: indexed(checked(x, 0 * i), i),
    "an index from floats": lambda x, i: x[(x[0] * i + 0.5).astype(int)] * x,
}


@either_wrapper
@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.one_in(5)
def test_a_fault_is_reported_as_for_jit(wrap, name):
    fun, good, bad = FAULTS[name], np.int32(1), np.int32(7)
    assert report(wrap(fun), X, bad) == report(jax.jit(fun), X, bad) is not None
    error, y = checkify.checkify(wrap(fun), checkify.all_checks)(X, good)
    assert error.get() is None
    assert_same(y, checkify.checkify(jax.jit(fun))(X, good)[1])


def gradient(fun):
    return jax.grad(lambda x, i: fun(x, i).sum())


AROUND = {
    "grad": gradient,
    "vmap": lambda fun: lambda x, i: jax.vmap(fun, (None, 0))(x, jnp.stack([0, i])),
    "accurate": accurate,
    "reproducible": reproducible,
    "as_written": as_written,
    "pairs": partial(accurate, dtype=DoubleWord),
}


@pytest.mark.exhaustive
@either_wrapper
@pytest.mark.parametrize("fun", [checked, indexed])
@pytest.mark.parametrize("name", AROUND)
def test_through_transformations_and_other_wrappers(wrap, fun, name):
    around = AROUND[name] if name in ("grad", "vmap") else lambda f: f
    expected = report(around(jax.jit(fun)), X, np.int32(7))
    is_inside = name == "grad" and fun is indexed  # one outside removes the copy, as dead code
    both = wrap(gradient(fun)) if is_inside else AROUND[name](wrap(fun))
    assert report(both, X, np.int32(7)) == expected is not None


@pytest.mark.slow
@either_wrapper
@pytest.mark.parametrize("check_forward", [True, False], ids=["forward", "backward"])
def test_a_check_in_a_derivative_rule(wrap, check_forward):
    if check_forward and JAX_VERSION < (0, 5):
        pytest.skip("this JAX takes no check there")
    fun = with_a_rule(check_forward)
    assert "7 is too large" in report(gradient(wrap(fun)), X, np.int32(7))
    assert report(gradient(wrap(fun)), X, np.int32(1)) is None


@pytest.mark.guard
def test_checks_see_the_accurate_values():
    def fun(x, i):
        small = 1 - jnp.cos(x * 1e-5)
        checkify.check(small[i] > 0, "it has cancelled")
        return (small / small)[i]

    assert report(jax.jit(fun), X, np.int32(1)) is not None
    assert report(accurate(fun), X, np.int32(1)) is None


@either_wrapper
def test_without_checkify_a_debug_check_and_the_copy_do_nothing(wrap):
    heard = []

    def fun(x, i):
        jax.debug.callback(heard.append, i)
        return jnp.cos(checked(x, i, checkify.debug_check))[i]

    assert abs(wrap(fun)(X, np.int32(7)) - np.cos(6)) < 1e-6
    assert "out-of-bounds" in report(wrap(fun), X, np.int32(-9))
    jax.effects_barrier()
    assert heard == [7, -9]
    text = jax.jit(wrap(indexed)).lower(X, np.int32(1)).as_text()
    assert text.count("stablehlo.dynamic_slice") + text.count('stablehlo.gather"') == 1


@pytest.mark.exhaustive
@either_wrapper
@pytest.mark.parametrize("name", [*TRANSFORMATIONS, "accurate", "a symbolic length"])
def test_the_copy_does_not_get_in_the_way(wrap, name):
    def fun(x):
        rows = jnp.stack([x, x.astype("f4").astype(x.dtype) * 2])
        picked = rows[(x.sum() > 0).astype(int)].astype("f4")
        return lax.fori_loop(0, 2, lambda i, y: y * rows[i], picked.astype(x.dtype))

    def exported(fun):
        return export(fun, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f4")).call

    transform = {**TRANSFORMATIONS, "accurate": accurate, "a symbolic length": exported}[name]
    x = np.arange(1, 9, dtype="f4")
    assert_same(transform(wrap(fun))(x), transform(fun)(x))
