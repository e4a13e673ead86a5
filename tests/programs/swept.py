"""JAX's public functions as programs to sweep, and a few that hold the operations of them all."""

import enum
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from safenum._compat.jaxprs import equations_in, without_dead_code
from safenum._programs.special_functions import with_our_functions
from tests.programs.jax_calls import EXCEPTIONS, FUNCTIONS, NOT_ON_THE_CPU, TAKE_NO_FLOATS, call_of
from tests.support import x64

EXCEPTED = [name for names in EXCEPTIONS for name in names.split()]
SWEPT = [name for name in FUNCTIONS if name not in {*TAKE_NO_FLOATS, *NOT_ON_THE_CPU, *EXCEPTED}]


def calls_of(names):
    return {name: call for name in names if (call := call_of(name))}


def with_gradient(fun):
    """For a function of a pytree: its value, and the gradient of an uneven sum of that."""

    def weights(y):
        if not jnp.issubdtype(y.dtype, jnp.inexact):
            return np.zeros(y.shape, jax.dtypes.float0)
        return (1 + jnp.arange(y.size) ** 2 % 7).astype(y.dtype).reshape(y.shape)

    def both(operands):
        value, pull_back = jax.vjp(fun, operands)
        return value, pull_back(jax.tree.map(weights, value))[0]

    return both


def as_arrays(fun, operands):
    return [jnp.asarray(y) for y in jax.tree.leaves(fun(*operands))]


def traces(fun, operands):
    try:
        jax.eval_shape(fun, operands)
    except Exception:
        return False
    return True


def together(calls):
    """One function of all the operands. Where JAX has no gradient, it is stopped."""
    funs = {name: partial(as_arrays, fun) for name, (fun, _) in calls.items()}
    smooth = {name for name in calls if traces(with_gradient(funs[name]), calls[name][1])}

    def run(operands):
        return {
            name: funs[name](x if name in smooth else jax.lax.stop_gradient(x))
            for name, x in operands.items()
        }

    return run


def _operation(equation):
    """Its name, types and options, but not its shapes or axes."""
    options = {
        (name, value)
        for name, value in equation.params.items()
        if name in ("y", "orders") or isinstance(value, (str, bool, enum.Enum, np.dtype))
    }
    types = (str(getattr(x.aval, "dtype", "")) for x in (*equation.invars[:3], *equation.outvars))
    return equation.primitive.name, frozenset(options), *dict.fromkeys(types)


@cache
@x64(False)
def _operations(name):
    """Those on floats, in the function and its gradient, with our special functions in place."""
    fun, operands = call_of(name)
    both = with_gradient(together({name: (fun, operands)}))
    program = jax.make_jaxpr(both)({name: [x.astype("float32") for x in operands]})
    found = map(_operation, equations_in(without_dead_code(with_our_functions(program))))
    return [x for x in found if x[0] != "jit" and {"float32", "complex64"} & set(x)]


def representatives(names):
    """The shortest of those functions that hold each operation of them all.

    Where a rule for each operation is all that a tool brings, the others would compile it again.
    A long function is left out, since it adds only other types and options.
    """
    seen, chosen = set(), set()
    short = (name for name in names if call_of(name) and len(_operations(name)) < 100)
    for name in sorted(short, key=lambda name: len(_operations(name))):
        if not seen.issuperset(_operations(name)):
            seen.update(_operations(name))
            chosen.add(name)
    return [name for name in names if name in chosen]
