"""The walker, on arithmetics of the test's own."""

import operator
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec

from safenum._compat.jaxprs import bind_again, trace
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.walk import Walker, operations
from tests.support import assert_all_same, mesh, shard_map

X = np.arange(1, 9, dtype="f4")


class Rationals(Arithmetic):
    def __init__(self):
        self.rules = {"add": lambda _, a, b: a + b, "mul": lambda _, a, b: a * b}

    def lift(self, x):
        return Fraction(float(x))


class Twins(Arithmetic):
    """Each value twice, and in the second a float product is a sum. So no product can slip by."""

    def lift(self, x):
        return x, x

    def round(self, x, dtype):
        return x[0]

    def without_rule(self, walker, equation, operands):
        first, second = (bind_again(equation, [x[i] for x in operands]) for i in (0, 1))
        if equation.primitive.name == "mul" and second[0].dtype == "f4":
            second = [operands[0][1] + operands[1][1]]
        return list(zip(first, second, strict=True))


def nested(x):
    square = jax.custom_jvp(lambda x: x * x)
    square.defjvp(lambda primals, tangents: (square(*primals), tangents[0]))
    return jax.jit(lambda x: square(x) + np.float32(0.5))(x) * x


def test_calls_are_inlined_and_constants_lifted():
    program = trace(nested, np.float32(1))
    assert Walker(Rationals()).run(program, [Fraction(1, 3)]) == [Fraction(11, 54)]
    assert [equation.primitive.name for equation in operations(program)] == ["mul", "add", "mul"]


def test_an_operation_without_a_rule_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="Rationals has no rule for JAX's 'sin'"):
        Walker(Rationals()).run(trace(jnp.sin, X[0]), [Fraction(1)])


def counted(op, x, steps):
    return lax.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, op(s[1], x)), (0, x))[1]


PROGRAMS = {
    "scan": lambda op, x: lax.scan(lambda c, y: (op(c, y), c), x[1], x),
    "reversed scan": lambda op, x: lax.scan(lambda c, y: (op(c, y), c), x[1], x, reverse=True),
    "while": lambda op, x: counted(op, x, 3),
    "while under vmap": lambda op, x: jax.vmap(counted, (None, 0, 0))(op, x, np.arange(8) % 3),
    "switch": lambda op, x: lax.switch(x.argmin() + 1, [jnp.negative, lambda y: op(y, y)], x),
    "checkpoint": lambda op, x: jax.checkpoint(op)(x, x + 1),
    "solve": lambda op, x: lax.custom_linear_solve(lambda v: v * x, x + 1, lambda _, b: op(b, x)),
    "shard_map": lambda op, x: shard_map(
        op, mesh=mesh(), in_specs=PartitionSpec("d"), out_specs=PartitionSpec("d")
    )(x, x + 1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_control_flow_carries_any_pytree(name):
    program = trace(lambda x: PROGRAMS[name](operator.mul, x), X)

    def walk(x):
        return Walker(Twins()).run(program, [(x, x)])

    results = jax.jit(walk)(jnp.asarray(X))
    for twin, op in enumerate((operator.mul, operator.add)):
        expected = jax.jit(PROGRAMS[name], static_argnums=0)(op, X)
        assert_all_same([y[twin] for y in results], expected)


def test_a_primitive_that_jax_expands_later_is_expanded():
    base = getattr(pytest.importorskip("jax.experimental.hijax"), "HiPrim", None)
    if base is None:
        pytest.skip("this JAX has no such primitives")

    class Cube(base):
        def __init__(self, aval):
            self.in_avals, self.out_aval, self.params = (aval,), aval, {}
            super().__init__()

        def expand(self, x):
            return x * x * x

    program = trace(lambda x: Cube(jax.typeof(x))(x), np.float32(1))
    assert Walker(Rationals()).run(program, [Fraction(1, 3)]) == [Fraction(1, 27)]
