"""The code that XLA generates for an H100. It is compiled and read, not run.

Each check has a control: unguarded code that fails it.
"""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from examples.same_bits import forward, weights
from safenum._numbers.divide import divide
from tests.families import AT_THE_DEFAULT, FAMILIES, family_operands
from tests.gpu_code.compiler import HAS_PLUGIN, compile_for_h100
from tests.support import slow, standard_promotion

pytestmark = pytest.mark.skipif(not HAS_PLUGIN, reason="needs JAX's CUDA plugin and ptxas")

N = 4096
X, IDS, KEY = np.ones(N, "f4"), np.ones(N, "i4"), np.ones(2, "u4")
MATRIX = np.ones((64, 64), "f4")

APPROXIMATE = r"div\.(full|approx)|r?sqrt\.approx|rcp\.approx"
FLOAT_ATOMIC = r"(atom|red)\.\S*add\S*\.b?f\d\d"


def uses_tf32(code):
    """In XLA's own kernels, or left to a library's default."""
    calls = [line for line in code.hlo.splitlines() if "cublas" in line and "f32[" in line]
    return "tf32" in code.ptx or any("HIGHEST" not in line for line in calls)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(family, rng):
    code = compile_for_h100(FAMILIES[family], *family_operands(rng))
    assert code.count("st.global")
    assert not re.search(r"fft_type=IR?FFT", code.hlo)
    assert not uses_tf32(code)
    # A float64 exp, log or root may refine an approximate first guess to full accuracy.
    assert not code.count(rf"({APPROXIMATE})\S*f32")


def test_controls_for_every_family():
    assert "fft_type=IFFT" in compile_for_h100(jnp.fft.ifft, X).hlo
    assert uses_tf32(compile_for_h100(jnp.matmul, MATRIX, MATRIX))
    assert compile_for_h100(lambda x: jnp.sqrt(x) / x, X).count(rf"({APPROXIMATE})\S*f32") >= 2


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: safenum.matmul(x, x, accuracy="fast"),
        lambda x: jax.grad(lambda x: safenum.matmul(x, x, accuracy="fast").sum())(x),
        lambda x: safenum.mean(x[:41], 0, accuracy="fast"),
        lambda x: safenum.fft.ifft(x[:31], axis=0, accuracy="fast"),
        lambda x: safenum.DoubleWord(x).sqrt().lo,
    ],
    ids=["matmul", "matmul gradient", "mean", "ifft", "sqrt"],
)
def test_working_precision_is_full_precision(fun):
    code = compile_for_h100(fun, MATRIX)
    assert not uses_tf32(code)
    assert not code.count(APPROXIMATE)


def test_roundings_survive(x64_on):
    def roundings(fun, *operands, to):
        return compile_for_h100(fun, *operands).count(rf"cvt\.rn\.{to}")

    def sample(key):
        return safenum.random.normal(key, (N,), jnp.bfloat16).astype("f4")

    doubles = X.astype("f8")
    assert roundings(sample, KEY, to="bf16")
    assert roundings(
        lambda x: safenum.DoubleWord(x.astype("bfloat16")).hi.astype("f4"), X, to="bf16"
    )
    assert roundings(lambda x: safenum.sum(x.astype("f4"), dtype="f8"), doubles, to="f32.f64")
    assert roundings(lambda x: safenum.scipy.fft.dct(x).astype("f8"), X, to="f32.f64")
    assert not roundings(lambda x: x - x.astype("bfloat16").astype("f4"), X, to="bf16")
    assert not roundings(lambda x: x.astype("f4").astype("f8").sum(), doubles, to="f32.f64")


def test_a_bfloat16_operand_is_rounded():
    def rounds(total):
        code = compile_for_h100(lambda x: total(x.astype("bfloat16"), dtype="f4"), X)
        return code.count(r"cvt\.rn\.bf16") or " reduce-precision(" in code.hlo

    assert rounds(safenum.sum)
    assert not rounds(jnp.sum)


def test_nothing_is_reassociated():
    """Two quotients stay two. The control becomes one, of a product."""
    assert compile_for_h100(lambda a, b: divide(divide(a, b), a), X, X).hlo.count(" divide(") == 2
    assert compile_for_h100(lambda a, b: a / b / a, X, X).hlo.count(" divide(") == 1


@pytest.mark.parametrize("operand", [lambda x: x * x, lambda x: 1.0], ids=["product", "constant"])
def test_two_sum_keeps_its_three_operations(operand):
    code = compile_for_h100(lambda x: safenum.two_sum(operand(x), x), X[:1])
    # With an explicit rounding mode, ptxas may not fuse them either.
    assert [code.count(op) for op in (r"(add|sub)\.rn\.f32", r"fma|(add|sub|mul)\.f32")] == [3, 0]
    assert compile_for_h100(jnp.exp, X[:1]).count("fma")


def test_exact_sums_use_no_floating_point_atomics():
    segments = partial(safenum.ops.segment_sum, num_segments=9, accuracy="highest")
    code = compile_for_h100(
        lambda x, i: (segments(x, i), safenum.dot(x, x, accuracy="highest")), X, IDS
    )
    assert code.count(r"(atom|red)\.\S*add\.u64")
    assert not code.count(FLOAT_ATOMIC)
    assert compile_for_h100(partial(jax.ops.segment_sum, num_segments=9), X, IDS).count(
        FLOAT_ATOMIC
    )


@pytest.mark.parametrize(
    ("fun", "operands"),
    [
        (safenum.two_sum, (X, X)),
        (safenum.stochastic_round, (KEY, X)),
        (lambda key: safenum.random.normal(key, (N,)), (KEY,)),
    ],
    ids=["two_sum", "stochastic_round", "normal"],
)
def test_one_fused_kernel(fun, operands):
    assert len(compile_for_h100(fun, *operands).launches(N)) == 1


def test_a_barrier_in_place_of_a_pin_would_split_the_kernel():
    code = compile_for_h100(lambda a, b: jax.lax.optimization_barrier(a + b) - a, X, X)
    assert len(code.launches(N)) == 2


def spec(*shape, dtype="f8"):
    return jax.ShapeDtypeStruct(shape, np.dtype(dtype))


LONG, SQUARE = spec(2**24), spec(4096, 4096)


@pytest.mark.parametrize(
    ("fun", "operands", "most"),
    [
        (safenum.sum, [LONG], 4),
        (safenum.linalg.norm, [LONG], 6),
        (safenum.var, [LONG], 10),
        (safenum.cumsum, [spec(256)], 8),
        (safenum.matmul, [SQUARE] * 2, 16),
        (partial(safenum.sum, accuracy="highest"), [spec(2**24, dtype="f4")], 4),
        (partial(safenum.sum, axis=0), [spec(4096, 4096, dtype="bfloat16")], 2),
        (safenum.fft.fft, [spec(4096, 226, dtype="c16")], 1),
        (lambda key: safenum.random.normal(key, (N,), "f4"), [KEY], 2),
        (safenum.stochastic_round, [KEY, X], 2),
    ],
    ids=["sum", "norm", "var", "cumsum", "matmul", "exact", "columns", "fft", "normal", "rounding"],
)
def test_launches(fun, operands, most, x64_on):
    code = compile_for_h100(fun, *operands)
    assert 0 < len(code.launches()) <= most
    assert not code.waits
    assert " while(" not in code.hlo


@pytest.mark.parametrize("dtype", [*slow("float32"), "float64"])
@pytest.mark.parametrize("name", AT_THE_DEFAULT)
def test_the_host_never_waits_at_the_default_accuracy(name, dtype):
    def with_gradient(x):
        y, pull_back = jax.vjp(AT_THE_DEFAULT[name], x)
        return y, pull_back(y)

    assert not compile_for_h100(with_gradient, spec(64, 226, dtype=dtype)).waits


def test_controls_for_waits(x64_on):
    assert compile_for_h100(partial(safenum.sum, accuracy="highest"), LONG).waits
    assert compile_for_h100(partial(safenum.matmul, accuracy="highest"), SQUARE, SQUARE).waits


def test_under_reproducible_the_host_waits_for_no_narrow_sum():
    assert not compile_for_h100(safenum.reproducible(lambda x: x.sum(1)), spec(16, 64)).waits


@pytest.mark.exhaustive
def test_under_reproducible_the_host_waits_only_for_products():
    """A layer has six, and the logits one. Each asks once, unless an entry is unsure."""
    with standard_promotion():
        fun, params = safenum.reproducible(forward), weights(layers=1)
        code = compile_for_h100(lambda tokens: fun(params, tokens), spec(2, 8, dtype="int32"))
    entry = code.hlo[code.hlo.index("\nENTRY") :]
    assert (entry.count(" conditional("), entry.count(" while(")) == (7, 0)


IN_PAIRS = {
    "functions": lambda x: jax.scipy.special.erfc(x) * jnp.log(x) ** jnp.sin(x),
    "sums": lambda x: (
        x.sum()
        + x.cumsum(1)
        + x.at[np.arange(9) % 2].mul(x[:9]).prod(0)
        + x.at[np.arange(9) % 2].add(x[:9])
    ),
    "small products": lambda x: jnp.convolve((x[:4, :4] @ x[:4])[0], jnp.sort(x[1, :5]), "valid"),
    "a large product": lambda x: x @ x,
    "one filter": lambda x: jnp.convolve(x[0], x[1]),
    "padding": lambda x: jax.lax.conv(x[None, :2], x[:2, None, :3].swapaxes(0, 1), (1,), "SAME"),
    "ffts": lambda x: jnp.fft.rfft(x),
    "factors": lambda x: jnp.linalg.solve(jnp.linalg.cholesky(x), jnp.linalg.qr(x)[0]),
}
# Each large product asks once whether an entry is to be worked out again. The factors hold four.
WAITS_IN_PAIRS = {"a large product": 1, "padding": 1, "factors": 4}


@pytest.mark.parametrize("name", IN_PAIRS)
def test_the_host_waits_for_pairs_only_where_the_manual_says(name, x64_on):
    with standard_promotion():
        code = compile_for_h100(safenum.accurate(IN_PAIRS[name]), spec(134, 134))
    assert code.waits == WAITS_IN_PAIRS.get(name, 0)
