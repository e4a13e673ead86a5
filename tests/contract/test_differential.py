"""Whatever JAX accepts, the drop-in accepts. Its values and gradients are those of JAX's function
in exact arithmetic, within the documented bounds.

SAFENUM_EXAMPLES sets how many calls that JAX accepts are tried for each function.
"""

import os
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safenum.testing import in_mpmath
from tests.contract import ROWS, rows
from tests.support import FLOATS, JAX_VERSION, standard_promotion, x64

hypothesis = pytest.importorskip("hypothesis")

from tests.contract.arguments import FREE_SIGNS, apply, calls, held_fixed, magnification  # noqa: E402

EXAMPLES = int(os.environ.get("SAFENUM_EXAMPLES", 4))

# In float64 these have no extra bits by default, or too few to count on: see docs/accuracy.md.
WORKING_PRECISION = re.compile(
    r".*(fft|signal|softmax|logsumexp|sinc|polyfit).*|.*linalg\.(?!.*(norm|dot|trace|cross|matmul)).*"
)


def is_float(x):
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.inexact)


def has_free_signs(row):
    return row.path.rpartition(".")[2] in FREE_SIGNS


def arrays_of(arguments):
    return {n: x for n, x in arguments.items() if n == "operands" or (is_float(x) and x.ndim)}


def with_gradients(fun, row, arguments, choice):
    """A function of the array arguments: the results, and the gradients through one of them.

    Through several, JAX would add up the gradients in its own precision.
    """

    def results(arrays):
        return jax.tree.leaves(apply(fun, row, arguments | arrays))

    def loss(floats, arrays):
        ys = list(filter(is_float, results(arrays | floats))) or [jnp.zeros(())]
        y = min(ys, key=jnp.ndim) if has_free_signs(row) else ys[choice % len(ys)]
        weights = (np.arange(y.size, dtype=np.float32).reshape(y.shape) * 3 + 2) % 7 - 2.5
        y = (y.real + y.imag / 2).astype(np.float32)
        return jnp.sum(jnp.where(jnp.isfinite(y), y, 0) * weights)

    def both(arrays):
        floats = {n: x for n, x in arrays.items() if all(map(is_float, jax.tree.leaves(x)))}
        floats = {n: x for n, x in floats.items() if n not in held_fixed(row, arguments)}
        return results(arrays), jax.tree.leaves(jax.grad(loss)(floats, arrays))

    return both


def exactly(row, arguments, choice, gives_floats):
    """JAX would make float32 of narrow integers, and round its constants to match."""

    def wide(x):
        is_integer = isinstance(x, np.ndarray) and x.dtype.kind in "iub"
        return x.astype(np.int64) if is_integer and gives_floats else x

    arguments = {n: x if n == "where" else jax.tree.map(wide, x) for n, x in arguments.items()}
    return in_mpmath(with_gradients(row.stock_function, row, arguments, choice))(
        arrays_of(arguments)
    )


def assert_within_bound(ours, exact, row, arguments, coarsest, ulps=0.51):
    """One rounding, and what a sum of n terms loses in the arithmetic inside if it cancels.

    `coarsest` is the narrowest float type that the value has passed through.
    """
    info = jnp.finfo(coarsest)
    inside = {16: 2.0**-24, 32: 2.0**-48, 64: 2.0**-106}[info.bits]
    if info.bits == 64 and WORKING_PRECISION.fullmatch(row.path):
        inside = 2.0**-53
    got, rounded = np.asarray(ours).astype(complex), exact.astype(complex)
    checked = np.abs(rounded) <= float(info.max)
    got, rounded, exact = got[checked], rounded[checked], exact[checked]
    terms = max(map(np.size, jax.tree.leaves(arguments)), default=1)
    scale = max(np.abs(rounded).max(initial=0), 4) * magnification(row, arguments)
    error = (exact - got.astype(object)).astype(complex)
    for part in (np.real, np.imag):
        size = np.maximum(np.abs(part(rounded)), float(info.tiny))
        ulp = np.ldexp(float(info.eps), np.frexp(size)[1] - 1)
        bound = ulps * ulp + (4 + terms) * inside * scale
        share_of_bound = np.max(np.abs(part(error)) / bound, initial=0)
        assert share_of_bound <= 1, f"{got} for {rounded}"


@rows([row for row in ROWS if row.stock_function and not row.is_double])
@pytest.mark.one_in(3)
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
    @hypothesis.given(
        calls(row), hypothesis.strategies.booleans(), hypothesis.strategies.integers(0, 3)
    )
    def check(arguments, x64_is_on, choice):
        with x64(x64_is_on), standard_promotion(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compare(row, arguments, choice)

    check()


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_bound_passes_only_the_nearest_float(dtype):
    exact = in_mpmath(lambda x: x / 3)(np.array([4.0]))
    nearest = exact.astype(float).astype(dtype)
    row = next(row for row in ROWS if row.path == "numpy.mean")
    assert_within_bound(nearest, exact, row, {}, dtype)
    for step in (-1, 1):
        neighbour = (nearest.view(f"i{nearest.itemsize}") + step).view(dtype)
        with pytest.raises(AssertionError):
            assert_within_bound(neighbour, exact, row, {}, dtype)


def runs(fun, arrays):
    try:
        fun(arrays)
    except Exception:
        return False
    return True


def compare(row, arguments, choice):
    arrays = arrays_of(arguments)
    stock = jax.jit(with_gradients(row.stock_function, row, arguments, choice))
    try:
        traced = stock.trace(arrays)
    except Exception:
        hypothesis.reject()
    hypothesis.assume(magnification(row, arguments) < 1e4)
    try:
        results, gradients = jax.jit(with_gradients(row.function, row, arguments, choice))(arrays)
    except Exception:
        hypothesis.assume(runs(stock, arrays))  # JAX refuses some calls only when it compiles
        raise
    for got, want in zip([*results, *gradients], traced.jaxpr.out_avals, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
    for got, want in zip(results, traced.jaxpr.out_avals, strict=False):
        assert got.weak_type == want.weak_type
    if row.is_sampler:  # whose draws are not JAX's
        if not all(np.isfinite(g).all() for g in map(np.asarray, gradients)):
            for got, want in zip(gradients, stock(arrays)[1], strict=True):
                assert (jnp.isfinite(got) | ~jnp.isfinite(want)).all()
        return
    if row.path == "numpy.histogram":  # whose edges are JAX's, roundings and all
        np.testing.assert_array_equal(results[1], stock(arrays)[0][1])
        arguments = arguments | {"bins": np.asarray(results[1])}
    floats = [y.dtype for y in results if is_float(y)]
    exact_results, exact_gradients = exactly(row, arguments, choice, bool(floats))
    for got, want in zip(results, exact_results, strict=True):
        if has_free_signs(row):  # a modulus has the roundings of both parts
            moduli = np.abs(np.asarray(got).astype(complex)), np.abs(want)
            ulps = 0.51 * np.sqrt(2) if np.iscomplexobj(got) else 0.51
            assert_within_bound(*moduli, row, arguments, got.dtype, ulps)
        elif is_float(got):
            assert_within_bound(got, want, row, arguments, got.dtype)
        else:
            np.testing.assert_array_equal(got, want)
    for got, want in zip(gradients, exact_gradients, strict=True):
        coarsest = max([got.dtype, *floats], key=lambda dtype: float(jnp.finfo(dtype).eps))
        assert_within_bound(got, want, row, arguments, coarsest)
