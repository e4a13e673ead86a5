"""The walker of jaxprs, on a number type of the test's own."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safenum._tracing.walk import ArrayWalker, Walker, operations


class Rationals(Walker):
    def constant(self, x):
        return Fraction(float(x))

    def operation(self, equation, operands):
        a, b = operands
        return [{"add": a + b, "mul": a * b}[equation.primitive.name]]


def nested(x):
    square = jax.custom_jvp(lambda x: x * x)
    square.defjvp(lambda primals, tangents: (square(*primals), tangents[0]))
    return jax.jit(lambda x: square(x) + np.float32(0.5))(x) * x


def test_calls_are_inlined_and_constants_converted():
    program = jax.make_jaxpr(nested)(np.float32(1))
    assert Rationals().run(program, [Fraction(1, 3)]) == [Fraction(11, 54)]
    assert [equation.primitive.name for equation in operations(program)] == ["mul", "add", "mul"]


def test_loops_and_branches_are_bound_again():
    def program(x):
        x = jax.lax.cond(x[0] > 0, jax.checkpoint(nested), jnp.negative, x)
        return jax.lax.scan(lambda total, y: (total + y, total), np.float32(0), x)[1]

    x = np.arange(1, 4, dtype="f4")
    (result,) = ArrayWalker().run(jax.make_jaxpr(program)(x), [x])
    assert result.tolist() == [0, 1.5, 10.5]


def test_a_primitive_that_jax_expands_later_is_a_call():
    base = getattr(pytest.importorskip("jax.experimental.hijax"), "HiPrim", None)
    if base is None:
        pytest.skip("this JAX has no such primitives")

    class Cube(base):
        def __init__(self, aval):
            self.in_avals, self.out_aval, self.params = (aval,), aval, {}
            super().__init__()

        def expand(self, x):
            return x * x * x

    program = jax.make_jaxpr(lambda x: Cube(jax.typeof(x))(x))(np.float32(1))
    assert Rationals().run(program, [Fraction(1, 3)]) == [Fraction(1, 27)]
