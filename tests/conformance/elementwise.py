"""A case for each elementwise rule, made from the arithmetics' own tables."""

import inspect
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax import lax

from safenum._arithmetic.formulas import complex as complex_formulas
from safenum._arithmetic.functions.records import FUNCTIONS
from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES
from safenum.testing import in_mpmath
from tests.conformance.case import Case

FUNCTION_NAMES = {*FUNCTIONS, "rem", *complex_formulas.FUNCTIONS}
NAMES = {*ELEMENTWISE_RULES, *FUNCTION_NAMES}
# They have parameters, operands of other types, or no function of their name.
BY_HAND = {"integer_pow", "select_n", "add_any", "real", "imag", "conj", "complex"}
BY_HAND |= {"eq_to", "lt_to", "le_to"}


def _of_reflection(name, x, y):
    """Near a zero, the error is that of the terms."""
    return max(abs(y), 1, abs(in_mpmath(getattr(lax, name))(float(1 - x))[()]) if x < 0 else 0)


def _of_angle(x, y):
    """In pairs the argument is reduced with three words. A tangent's pole is a zero too."""
    return abs(y) + abs(x) * 2.0**-20 * (1 + abs(y) ** 2)


def _of_power(x, exponent, y):
    """A large exponent costs the bits of its size, which for a complex one may be all."""
    size = abs(exponent * mpmath.log(x)) if isinstance(x, mpmath.mpc) else abs(exponent)
    return None if isinstance(x, mpmath.mpc) and size > 2**40 else abs(y) * max(size, 1)


def _of_product(x, y, z, _):
    return abs(x * y) + abs(z)


def _bound_of(name, relative_to):
    if relative_to == "terms":
        return {"scale": partial(_of_reflection, name), "inside": "wider"}
    return {"result": {}, "angle": {"scale": _of_angle}, "exponent": {"scale": _of_power}}[
        relative_to
    ]


REAL = {
    **{name: _bound_of(name, record.relative_to) for name, record in FUNCTIONS.items()},
    **{name: {"scale": _of_product, "keeps_signs": False} for name in ("fma", "fmuladd")},
}
COMPLEX = {
    "pow": {"scale": _of_power},
    "exp2": {"scale": lambda z, y: abs(y) * max(abs(z), 1)},
    "logistic": {"scale": lambda z, y: abs(y) * max(abs(y), 1)},
    **{name: {"scale": _of_product} for name in ("fma", "fmuladd")},
}


def _count(fun):
    parameters = inspect.signature(fun).parameters.values()
    return sum(p.default is p.empty for p in parameters)


def _takes_complex(fun):
    try:
        jax.eval_shape(fun, *[np.ones(1, np.complex64)] * _count(fun))
    except TypeError:
        return False
    return True


def _cases():
    for name in sorted(NAMES - BY_HAND):
        if (fun := getattr(lax, name, None)) is None:  # this JAX is older
            continue
        yield name, Case(fun, _count(fun), **{"keeps_signs": True} | REAL.get(name, {}))
        if _takes_complex(fun) and name not in ("atan2", "cbrt"):
            options = {"inside": "wider", "is_complex": True, **COMPLEX.get(name, {})}
            yield f"complex {name}", Case(fun, _count(fun), **options)

    one = partial(Case, shapes=1, keeps_signs=True)
    two = partial(Case, shapes=2, keeps_signs=True)
    for y in (-3, -1, 0, 1, 2, 7):
        yield f"integer_pow {y}", (case := one(partial(lax.integer_pow, y=y), steps=abs(y) or 1))
        if y in (-3, 2):
            changes = {"is_complex": True, "keeps_signs": False, "inside": "wider"}
            yield f"complex integer_pow {y}", replace(case, **changes)
    for method in lax.RoundingMethod:
        yield f"round {method.name}", one(partial(lax.round, rounding_method=method))
    for name in ("eq_to", "lt_to", "le_to"):
        yield name, two(getattr(lax, f"{name}_p").bind)
    # No standard fixes its branch cuts, and it is within a bound of 1, as the logarithm that it is.
    options = {"scale": "norm", "inside": "wider", "kinds": ("ordinary", "special")}
    yield "complex atan2", Case(lax.atan2, ((30,), (30,)), is_complex=True, **options)
    yield "select_n", two(lambda x, y: lax.select_n(x < 1, x, y))
    yield "add_any", two(lambda x, y: jax.vjp(lambda z: (z, z), x)[1]((x, y))[0])
    yield "copysign", two(jnp.copysign)
    yield "complex parts", Case(lambda z: lax.complex(lax.conj(z).imag, z.real), 1, is_complex=True)
    for dtype in ("bool", "int8", "uint8", "int32", "uint32"):
        yield f"convert to {dtype}", one(lambda x, dtype=dtype: x.astype(dtype))
    yield "convert from int32", one(lambda x: (x.astype("int32") >> 24).astype(x.dtype))
    yield (
        "polynomial",
        two(
            lambda x, c: lax.polynomial(x, [c, -3 * jnp.ones_like(c), c]),
            scale=lambda x, c, _: abs(c) * (1 + x * x) + 3 * abs(x),
            inside="wider",
            keeps_signs=False,
        ),
    )
    yield (
        "mul into int32",
        Case(partial(lax.mul, out_dtype="int32"), ((9,), (9,)), kinds=("ordinary",)),
    )
    yield (
        "mul of int32",
        Case(
            lambda x, y: lax.mul(x.astype("int32"), y.astype("int32"), out_dtype=x.dtype),
            ((9,), (9,)),
            kinds=("ordinary",),
        ),
    )


CASES = dict(_cases())
