"""Whatever JAX accepts, the drop-in accepts, and it gives the same but for JAX's rounding errors.

SAFENUM_EXAMPLES sets how many calls that JAX accepts are tried for each function.
"""

import os
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.contract import ROWS, rows
from tests.support import JAX_VERSION, standard_promotion, x64

hypothesis = pytest.importorskip("hypothesis")

from tests.contract.arguments import FREE_SIGNS, apply, calls, magnification  # noqa: E402

EXAMPLES = int(os.environ.get("SAFENUM_EXAMPLES", 4))


def is_float(x):
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.inexact)


def with_gradients(fun, row, arguments):
    """A function of the array arguments: the results, and the gradients of their sum."""
    arrays = {n: x for n, x in arguments.items() if n == "operands" or (is_float(x) and x.ndim)}

    def results(arrays):
        return jax.tree.leaves(apply(fun, row, arguments | arrays))

    def both(arrays):
        def total(floats):
            parts = (y.real.astype(np.float32) for y in results(arrays | floats) if is_float(y))
            return sum((jnp.sum(jnp.where(jnp.isfinite(y), y, 0)) for y in parts), np.float32(0))

        floats = {n: x for n, x in arrays.items() if all(map(is_float, jax.tree.leaves(x)))}
        return results(arrays), jax.grad(total)(floats)

    return jax.jit(both), arrays


def assert_agree(ours, theirs, arguments, factor):
    """A sum of n terms errs by at most n roundoffs of their magnitudes."""
    operands = [x for x in jax.tree.leaves(arguments) if isinstance(x, np.ndarray)]
    roundoff = max(float(jnp.finfo(x.dtype).eps) for x in (theirs, *operands) if is_float(x))
    got, want = (np.asarray(y).astype(complex) for y in (ours, theirs))
    finite = np.isfinite(want)
    terms = max((x.size for x in operands), default=1)
    scale = max(np.abs(want[finite]).max(initial=0), 4)
    assert (np.abs(got - want)[finite] <= (4 + terms) * roundoff * scale * factor).all()


@rows([row for row in ROWS if row.stock_function and not row.is_double])
def test_a_generated_call_means_what_it_means_in_jax(row):
    if "dct" in row.path and JAX_VERSION < (0, 10):
        pytest.skip("this JAX drops to float32, or drops the imaginary part")

    @hypothesis.settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(calls(row), hypothesis.strategies.booleans())
    def check(arguments, x64_is_on):
        with x64(x64_is_on), standard_promotion(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                fun, arrays = with_gradients(row.stock_function, row, arguments)
                theirs, their_gradients = fun(arrays)
            except Exception:
                hypothesis.reject()
            hypothesis.assume((factor := magnification(row, arguments)) < 1e4)
            ours, gradients = with_gradients(row.function, row, arguments)[0](arrays)
            for got, want in zip(ours, theirs, strict=True):
                assert (got.shape, got.dtype, got.weak_type) == (
                    want.shape,
                    want.dtype,
                    want.weak_type,
                )
                if row.path.rpartition(".")[2] in FREE_SIGNS:
                    assert_agree(abs(got), abs(want), arguments, factor)
                elif is_float(want) and not row.is_sampler:
                    assert_agree(got, want, arguments, factor)
            for got, want in zip(*map(jax.tree.leaves, (gradients, their_gradients)), strict=True):
                assert (jnp.isfinite(got) | ~jnp.isfinite(want)).all()

    check()
