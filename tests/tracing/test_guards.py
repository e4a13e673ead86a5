"""Each guard against the rewrite that it stops, with unguarded controls where the bug is real."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

import safenum
from safenum._arithmetic.levels import TWICE
from safenum._compat.x64 import LOWERING_CACHES
from safenum._guards.pin import cast, pin
from safenum._numbers.divide import divide
from safenum._tracing.kernel import Kernel
from safenum._tracing.primitive import evaluate
from safenum._tracing.target import forms_for
from safenum.testing import assert_max_ulp, ulp_error
from tests.support import (
    FLOATS,
    JAX_VERSION,
    ON_CPU,
    ROUNDED_ONCE,
    any_floats,
    assert_same,
    draw,
    export,
    mesh,
    shard_map,
    stock_bug,
)

# name: (program with a guard `g`, dtype, whether the unguarded program is wrong on this CPU)
REWRITES = {
    "constants folded": (lambda g, a, b: g(a / 1024 + 1) - 1, "float32", JAX_VERSION < (0, 11)),
    "fused multiply-add": (lambda g, a, b: g(a * b) + b, "float32", stock_bug()),
    "excess precision": (lambda g, a, b: g(a + b) - a, "bfloat16", JAX_VERSION < (0, 4, 31)),
    "unrounded before a cast": (
        lambda g, a, b: g(a + b).astype("float32"),
        "bfloat16",
        stock_bug(),
    ),
}

pytestmark = pytest.mark.guard


@pytest.mark.parametrize("rewrite", REWRITES)
def test_pin_stops(rewrite, rng):
    program, dtype, is_real = REWRITES[rewrite]
    a, b = draw(rng, (2, 999), dtype)
    expected = program(lambda x: x.astype(dtype), a, b).astype(
        program(pin, *map(jnp.asarray, (a, b))).dtype
    )
    assert_same(jax.jit(lambda a, b: program(pin, a, b))(a, b), expected)
    if ON_CPU and is_real:
        assert (jax.jit(lambda a, b: program(lambda x: x, a, b))(a, b) != expected).any()


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64"])
def test_pin_changes_no_value(dtype, rng):
    x = any_floats(rng, 5000, dtype)
    x[:4] = -0.0, np.inf, -np.inf, np.nan
    if dtype == "bfloat16":  # the CPU's selects pass through float32 arithmetic
        x = x[~(np.abs(x) < jnp.finfo(dtype).tiny) | (x == 0)]
    assert_same(jax.jit(pin)(x), x)


def test_a_kernel_sees_its_operand_as_it_was_rounded(rng, x64_on):
    """On the CPU no pin stands between the caller's cast and the kernel's."""
    x = draw(rng, 99, "float64")
    total = jax.jit(lambda x: safenum.sum(x.astype("f4"), axis=1))
    rows = np.stack([x, -x.astype("f4")], 1)
    assert not total(rows).any()


def test_pin_passes_gradients():
    assert jax.grad(lambda x: pin(x * x))(3.0) == 6


def test_cast_is_not_deleted(rng):
    x = draw(rng, 999, "float32")
    expected = x - x.astype("bfloat16").astype("float32")
    assert_same(jax.jit(lambda x: x - cast(x, jnp.bfloat16).astype(x.dtype))(x), expected)
    assert_same(jax.jit(lambda x: x - cast(x.astype(jnp.bfloat16), x.dtype))(x), expected)
    a, b = draw(rng, (2, 999), "bfloat16")
    assert_same(jax.jit(lambda a, b: cast(a + b, x.dtype))(a, b), (a + b).astype(x.dtype))
    if ON_CPU and JAX_VERSION < (0, 4, 31):
        assert not jax.jit(lambda x: x - x.astype(jnp.bfloat16).astype(x.dtype))(x).any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_divide_rounds_once(dtype, rng):
    x, d = draw(rng, 999, dtype), np.dtype(dtype).type(41)
    assert_same(jax.jit(lambda x: divide(x, 41))(x), x / d)
    assert_same(jax.jit(divide)(x, d), x / d)
    assert_same(jax.jit(lambda x: divide(divide(x, 41), x))(x), x / d / x)
    integers = np.arange(999, dtype=np.int32)
    assert_same(
        jax.jit(lambda k: divide(k.astype(dtype), 41))(integers), integers.astype(dtype) / d
    )
    if stock_bug():
        assert (jax.jit(lambda x: x / 41)(x) != x / d).any()


@dataclass(frozen=True)
class Residual(Kernel):
    """Nonlinear in two operands, and so ill-conditioned that float32 gets no digit of it."""

    def __call__(self, x, w):
        return ((x @ w) ** 2 + 1e6) - 1e6


def residual(x, w):
    return evaluate(Residual(), x, w, level=TWICE, dtype=np.float32)


@pytest.fixture
def problem(rng):
    x, w = 3 + draw(rng, (8, 50), "float32"), 1 + draw(rng, (50,), "float32")
    return x, w, x.astype(float), w.astype(float)


def test_the_primitive_gives_float64_while_x64_is_off(problem):
    x, w, X, W = problem
    assert_max_ulp(residual(x, w), (X @ W) ** 2, ROUNDED_ONCE)
    assert ulp_error(Residual()(x, w), (X @ W) ** 2).max() > 1  # in NumPy's float32
    assert "f64" not in str(jax.make_jaxpr(jax.grad(lambda x: residual(x, w).sum()))(x))
    assert not jax.config.jax_enable_x64


def test_the_primitive_derivatives_are_rounded_once(problem):
    x, w, X, W = problem
    loss = lambda x, w: residual(x, w).sum()  # noqa: E731
    dx, dw = jax.jit(jax.grad(loss, (0, 1)))(x, w)
    assert_max_ulp(dx, 2 * np.outer(X @ W, W), ROUNDED_ONCE)
    assert_max_ulp(dw, 2 * X.T @ X @ W, ROUNDED_ONCE)
    assert_max_ulp(jax.jvp(residual, (x, w), (x, w))[1], 4 * (X @ W) ** 2, ROUNDED_ONCE)
    for outer in (jax.jacfwd, jax.jacrev):
        assert_max_ulp(jax.jit(outer(jax.grad(loss, 1), 1))(x, w), 2 * X.T @ X, ROUNDED_ONCE)


def test_the_primitive_in_shard_map(problem):
    x, w, X, W = problem
    split = PartitionSpec("d")
    mapped = shard_map(residual, mesh=mesh(), in_specs=(split, PartitionSpec()), out_specs=split)
    assert_max_ulp(jax.jit(mapped)(x, w), (X @ W) ** 2, ROUNDED_ONCE)
    dx, dw = jax.jit(jax.grad(lambda x, w: mapped(x, w).sum(), (0, 1)))(x, w)
    assert_max_ulp(dx, 2 * np.outer(X @ W, W), ROUNDED_ONCE)
    # Without varying axes in types, JAX itself adds up the 8 positive shares, in float32.
    assert_max_ulp(dw, 2 * X.T @ X @ W, ROUNDED_ONCE if hasattr(jax, "shard_map") else 8)


@pytest.mark.parametrize("platforms", [None, ("cpu", "cuda", "rocm")])
def test_the_primitive_exports_with_its_gradient(problem, platforms):
    x, w, X, W = problem
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 50"), np.float32)

    def program(x, w):
        return residual(x, w + 0 * jnp.arange(50.0)) + 0 * jnp.ones(x.shape[0]) ** 2

    pytest.importorskip("flatbuffers")
    loaded = jax.export.deserialize(export(program, rows, w, platforms=platforms).serialize(1))
    assert_max_ulp(loaded.call(x, w), (X @ W) ** 2, ROUNDED_ONCE)
    dw = jax.grad(lambda w: loaded.call(x, w).sum())(w)
    assert_max_ulp(dw, 2 * X.T @ X @ W, ROUNDED_ONCE)


def test_an_operation_on_either_side_of_the_scope_is_lowered_twice():
    def program(x):
        return safenum.cumsum(jnp.cumsum(x, 1), 1, accuracy="fast")

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), np.float32)
    exported = export(program, rows, platforms=("cpu", "cuda"))
    assert exported.call(np.ones((1, 3), "f4")).tolist() == [[1, 3, 6]]


def test_the_primitive_under_debugging_modes(problem):
    x, w, X, W = problem
    with jax.disable_jit():
        assert_max_ulp(residual(x, w), (X @ W) ** 2, ROUNDED_ONCE)
    for mode, bad in ((jax.debug_nans, np.nan), (jax.debug_infs, np.inf)):
        with mode(True), pytest.raises(FloatingPointError, match=r"invalid value.*Residual"):
            # Negated, since JAX 0.4.30 does not look inside a program of one operation.
            jax.jit(lambda x, w: -residual(x, w))(x, np.full_like(w, bad))


def test_lowering_context_has_the_fields_that_we_replace():
    module = {field.name for field in dataclasses.fields(mlir.ModuleContext)}
    rule = {field.name for field in dataclasses.fields(mlir.LoweringRuleContext)}
    assert {"module_context", "dim_var_values", "tokens_out", "platforms"} <= rule
    harmless = {
        "traceback_caches",
        "sharding_attr_cache",
        "aval_to_ir_types_cache",
        "pallas_lowering_cache",
    }
    assert {name for name in module if "cache" in name} - harmless <= set(LOWERING_CACHES)


def test_a_renamed_lowering_cache_is_refused(monkeypatch):
    monkeypatch.setattr("safenum._compat.x64.LOWERING_CACHES", ("another_name",))
    x = np.ones((2, 2), "f4")
    with pytest.raises(RuntimeError, match="cannot find the lowering cache"):
        jax.jit(lambda x, w: residual(x, w)).lower(x, x)


def test_an_arithmetic_is_told_its_target():
    seen = []

    def level(kernel, operands, dtype, target):
        seen.append((target.platform, target.has_float64))
        return kernel(*operands)

    def run(x, w):
        return evaluate(Residual(), x, w, level=level, dtype=np.float32)

    x = np.ones((2, 2), "f4")
    export(run, x, x, platforms=("cpu", "cuda", "tpu"))
    assert set(seen) == {("cpu", True), ("cuda", True), ("tpu", False)}
    with forms_for("tpu"):
        jax.jit(run)(x, x)
    assert seen[-1] == ("tpu", False)
