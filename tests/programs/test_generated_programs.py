"""Random small programs under `accurate`, against mpmath. A failure prints the program."""

import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from safenum import accurate
from safenum.testing import assert_max_ulp, in_mpmath
from tests.programs.twins import roundoffs
from tests.support import ROUNDED_ONCE, slow, standard_promotion

# E is an expression, K a constant, V a variable and T a test. After "lambda", its parameters are
# variables too. No form loses more than a few digits, so float64 is enough.
EXPRESSIONS = [
    "(E * K + V)",
    "(E - K)",
    "jnp.sin(E * V)",
    "jnp.tanh(E + K)",
    "(E / (K + V**2 + 3))",
    "jnp.maximum(E, K)",
    "jnp.where(T, E, K)",
    "jnp.where(T, K, K)",
    "jnp.sin(jnp.asarray(E, jnp.bfloat16)).astype(x.dtype)",
    "(jnp.float32(E) * x)",
    "(x * DATA + E)",
    "(TABLE * E).sum()",
    "jnp.interp(E, np.array([-3.1, 0.3, 3.3]), TABLE)",
    "lax.cond(T, lambda: K, lambda: E)",
    "lax.cond(T, lambda u: E, lambda u: K, V)",
    "lax.switch(jnp.int32(T) + jnp.int32(T), [lambda: K, lambda: E, lambda: K])",
    "lax.fori_loop(0, 3, lambda i, u: jnp.cos(u + i * K + E), K)",
    "lax.scan(lambda u, t: (jnp.where(t * V > u, t, E), u), K, TABLE)[0]",
    "lax.scan(lambda u, t: (K, u * t + E), K, TABLE)[1].sum()",
    "lax.while_loop(lambda u: u < 2.3, lambda u: u + 0.7 + jnp.sin(E) ** 2, K)",
    "jax.jit(lambda u: E)(K)",
    "jax.checkpoint(lambda u: E)(V)",
    "jax.vmap(lambda u: E)(TABLE * V).mean()",
]
# The last two are ties in float32.
TESTS = ["(V > K)", "(V * V < K + V)", "(x + V * 1e-10 > x)", "(y * 1e-10 + 0.3 <= 0.3)"]


def written(rng, form, variables, depth):
    def part(match):
        if match[0] == "K":
            return f"({rng.uniform(-2, 2):.7f})"
        if match[0] == "T":
            return written(rng, rng.choice(TESTS), known, 0)
        if match[0] == "E" and depth:
            return written(rng, rng.choice(EXPRESSIONS), known, depth - 1)
        return rng.choice(known)

    pieces = []
    for piece in re.split(r"(?=lambda)|(?<=,)(?= V\)$)|(?<=\))(?=\()", form):
        known = variables + ["u"] * 2 * bool(re.match(r"lambda (i, )?u", piece))
        pieces.append(re.sub(r"\b[EKVT]\b", part, piece))
    return "".join(pieces)


def program(seed):
    rng, variables, lines = random.Random(seed), ["x", "y"], ["def fun(x, y):"]
    for name in "abc":
        lines.append(f"    {name} = {written(rng, rng.choice(EXPRESSIONS), variables, 2)}")
        variables = [*variables, name]
    return "\n".join([*lines, "    return jnp.stack([a, b, c, x * y])"])


def compiled(source):
    """Each has its own table, since JAX caches a table's conversion by identity."""
    names = {"jax": jax, "jnp": jnp, "lax": lax, "np": np}
    names |= {"TABLE": np.array([0.1, -0.7, 0.9]), "DATA": jnp.asarray(0.6, "f4")}
    exec(source, names)
    return names["fun"]


def with_tangent(fun):
    return lambda x, y: jax.jvp(fun, (x, y), (y, x))


@pytest.mark.parametrize(
    "seed",
    [
        *range(4),
        *slow(*range(4, 28)),
        *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(28, 400)),
    ],
)
def test_a_program_and_its_tangent_are_rounded_once(seed):
    source = program(seed)
    # With x64 on, JAX cannot differentiate or vmap a loop whose table it has cached.
    if seed % 2 == 0 or re.search("vmap.*scan", source):
        source = source.replace("TABLE", "TABLE.copy()")
    print(source)
    operands = np.random.default_rng(seed).uniform(-2, 2, 2).astype("f4")
    fun = compiled(source)
    with standard_promotion():
        both = jax.jit(with_tangent(accurate(fun))) if seed % 2 else accurate(with_tangent(fun))
        value, tangent = both(*operands)
        exact_value, exact_tangent = in_mpmath(with_tangent(compiled(source)))(*operands)
    assert_max_ulp(value, exact_value, ROUNDED_ONCE)
    assert roundoffs(tangent, exact_tangent) <= 1
