"""`accurate` against the same function run plainly in float64."""

import inspect
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.special
import jax.scipy.stats
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.sharding import PartitionSpec

import safenum
from safenum import accurate, as_written
from safenum._tracing.target import forms_for
from tests.programs.transformations import TRANSFORMATIONS, in_shard_map
from tests.programs.twins import assert_rounded_once, in_float64, roundoffs
from tests.support import (
    JAX_VERSION,
    assert_all_same,
    assert_same,
    draw,
    export,
    mesh,
    needs_explicit_sharding,
    slow,
    standard_promotion,
)

X = np.linspace(1e-3, 2e-3, 8).astype("f4")
KEY = np.array([0, 7], "u4")


def versine(x):
    """No digit of it is right in float32, and its constants are no float32 numbers."""
    return (1 - jnp.cos(x * 0.1 * np.pi)) / x**2 + jnp.exp(x * 700)


def total(x):
    return jnp.sum(versine(x))


def looped(x):
    return lax.scan(lambda c, v: (c * 0.9 + versine(v), c), x[0] * 0, x)[1]


@jax.custom_jvp
def with_jvp(x):
    return versine(x)


with_jvp.defjvp(lambda x, t: (with_jvp(*x), 0.3 * versine(*x) * t[0]))


@jax.custom_vjp
def with_vjp(x):
    return versine(x)


with_vjp.defvjp(lambda x: (versine(x), x), lambda x, g: (0.3 * versine(x) * g,))


def symbolic(fun):
    def run(x):
        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), x.dtype)
        return export(lambda x: fun(x) / x.shape[0], spec).call(x) * x.shape[0]

    return run


@pytest.mark.parametrize("either_x64", [False, *slow(True)], indirect=True)
@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.one_in(3)
def test_inside_and_outside_each_transformation(name, either_x64):
    transform = TRANSFORMATIONS[name]
    expected = in_float64(transform(versine), X)
    assert_rounded_once(transform(accurate(versine))(X), expected)
    assert_rounded_once(accurate(transform(versine))(X), expected)


def test_the_program_needs_it():
    assert roundoffs(versine(X), in_float64(versine, X)) > 1000


def test_export_with_a_symbolic_length(either_x64):
    assert_rounded_once(symbolic(accurate(versine))(X), in_float64(versine, X))
    mean = accurate(lambda x: versine(x).mean())
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), X.dtype)
    assert_rounded_once(export(mean, spec).call(X), in_float64(versine, X).mean())


@needs_explicit_sharding
def test_explicit_sharding():
    with jax.set_mesh(mesh(explicit=True)):
        gradient = jax.grad(accurate(total))(jax.device_put(X, PartitionSpec("d")))
    assert gradient.sharding.spec == PartitionSpec("d")
    assert_rounded_once(gradient, in_float64(jax.grad(total), X))


def test_collectives():
    def centred(x):
        return versine(x) - 0.9 * lax.pmean(versine(x), "d")

    mapped = partial(jax.vmap, axis_name="d")
    for spread in (mapped, in_shard_map):
        expected = in_float64(spread(centred), X)
        assert_rounded_once(accurate(spread(centred))(X), expected)
        assert_rounded_once(jax.jit(spread(accurate(centred)))(X), expected)


def test_a_result_that_vmap_does_not_reach_is_not_mapped():
    both = accurate(lambda x, y: (versine(x), versine(y)))
    assert_all_same(jax.vmap(both, (0, None), (0, None))(X, X), both(X, X))


def quietly_accurate(fun):
    """In float64 it has nothing to widen, and would say so."""

    def run(x):
        with warnings.catch_warnings(action="ignore"):
            return accurate(fun)(x)

    return run


MATRIX = np.random.default_rng(1).standard_normal((8, 8))

PROGRAMS = {
    "scan": looped,
    "cond": lambda x: lax.cond(x[0] > 0, versine, jnp.sin, x),
    "custom_jvp": with_jvp,
    "custom_vjp": with_vjp,
    "checkpoint": jax.checkpoint(versine),
    "casts": lambda x: versine(x.astype(jnp.result_type(x, float))),
    "erf": lambda x: jax.scipy.special.erf(x) - x * 1.128,
    "fft": lambda x: jnp.fft.irfft(jnp.fft.rfft(versine(x)) * np.exp(0.1j * np.arange(5))),
    "convolution": lambda x: jnp.convolve(versine(x), np.array([1, -2, 1.0]), "valid"),
    "scatter and sort": lambda x: jnp.sort(x.at[np.array([0, 0, 3])].add(versine(x[:3]))).cumsum(),
    "eigh": lambda x: jnp.linalg.eigvalsh(MATRIX @ MATRIX.T + jnp.diag(versine(x))),
    "ours": lambda x: safenum.std(versine(x)) + safenum.fft.rfft(versine(x)).real,
    "ours at highest": lambda x: safenum.sum(versine(x), accuracy="highest"),
    "nested": lambda x: quietly_accurate(versine)(x) - 2,
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.one_in(3)
def test_what_a_function_may_contain(name):
    def with_derivative(fun):
        return jax.jit(lambda x: (fun(x), jax.jacrev(fun)(x)))

    with standard_promotion():
        got = with_derivative(accurate(PROGRAMS[name]))(X)
        assert_rounded_once(got, in_float64(with_derivative(PROGRAMS[name]), X))


def test_while_and_its_tangent():
    def fun(x):
        return lax.while_loop(lambda y: y[0] < 9, lambda y: y + versine(x), x)

    got = jax.jvp(accurate(fun), (X,), (X,))
    assert_rounded_once(got, in_float64(lambda x: jax.jvp(fun, (x,), (x,)), X))


def test_a_spectral_solver_with_numpy_tables(rng):
    k = np.fft.rfftfreq(64, 1 / 64) / 11
    linear, nonlinear = np.exp(0.1 * (k**2 - k**4)), -0.05j * k

    def solve(u):
        def step(u, _):
            return jnp.fft.irfft(linear * (jnp.fft.rfft(u) + nonlinear * jnp.fft.rfft(u * u))), None

        return lax.scan(step, u, None, 200)[0]

    u = draw(rng, 64, "f4")
    with standard_promotion():
        plain = jax.jit(solve)(u)  # JAX may now have the tables cached, in float32
        got = accurate(solve)(u)
    exact = u.astype(float)
    for _ in range(200):
        exact = np.fft.irfft(linear * (np.fft.rfft(exact) + nonlinear * np.fft.rfft(exact**2)))
    assert_rounded_once(got, exact)
    assert roundoffs(plain, exact) > 10


def test_solve(rng):
    q = np.linalg.qr(rng.standard_normal((2, 30, 30)))[0]
    a, b = (q[0] * np.logspace(0, -4, 30) @ q[1]).astype("f4"), draw(rng, 30, "f4")
    with standard_promotion():
        assert_rounded_once(accurate(jnp.linalg.solve)(a, b), np.linalg.solve(a.astype(float), b))


def test_a_log_density_and_its_gradient_in_a_scalar(rng):
    def log_density(shape, data):
        return jax.scipy.stats.gamma.logpdf(data, shape, scale=0.3).sum()

    operands = np.float32(40), rng.gamma(40, 0.3, 10**4).astype("f4")
    with standard_promotion():
        got = jax.value_and_grad(accurate(log_density))(*operands)
        assert_rounded_once(got, in_float64(jax.value_and_grad(log_density), *operands))


@pytest.mark.parametrize("dtype", ["bfloat16", *slow("float16")])
def test_16_bits_in_float32(dtype, rng):
    def fun(x):
        return lax.scan(lambda c, v: (c + 0.999 * v * 1.0, None), x[0], x)[0]

    x = rng.random(3000).astype(dtype)
    assert_rounded_once(accurate(fun, dtype="float32")(x), in_float64(fun, x))
    with forms_for("tpu"):
        assert "f64" not in jax.jit(accurate(fun, dtype="float32")).lower(x).as_text()
        with pytest.raises(ValueError, match=r"accurate: fun .*'tpu' lacks. Leave out dtype"):
            accurate(fun, dtype="float64")(x)


def test_float64_inside_float32():
    x = X.astype("bfloat16")
    assert_rounded_once(accurate(accurate(versine), dtype="float32")(x), in_float64(versine, x))


def test_pytrees_closures_and_leaves_that_are_not_arrays():
    @accurate
    def fun(tree, scale, *, name):
        """Doc."""
        return {name: tree["act"](tree["x"] * scale), "note": "text", "n": tree["n"] + 1}

    assert (fun.__doc__, list(inspect.signature(fun).parameters)) == (
        "Doc.",
        ["tree", "scale", "name"],
    )
    result = fun({"act": versine, "x": X, "n": np.int32(2), "odd": {1}}, 0.7, name="y")
    assert (result["note"], result["n"], result["n"].dtype) == ("text", 3, "int32")
    assert_rounded_once(result["y"], in_float64(lambda x: versine(x * 0.7), X))
    gradient = jax.grad(lambda x: accurate(lambda y: total(x * y))(X * 0 + 1))(X)
    assert_rounded_once(gradient, in_float64(jax.grad(total), X))


KEPT = {
    "normal": lambda x: jax.random.normal(KEY, (99,), x.dtype),
    "uniform": lambda x: jax.random.uniform(KEY, (99,), x.dtype, 0.1, 0.7),
    "dropout": lambda x: jax.random.bernoulli(KEY, x * 400, (8,)),
    "categorical": lambda x: jax.random.categorical(KEY, x, shape=(500,)),
    "finfo": lambda x: jnp.maximum(x * 0, jnp.finfo(x.dtype).eps),
    "bits": lambda x: (
        lax.bitcast_convert_type(x, f"u{x.dtype.itemsize}"),
        jnp.nextafter(x, 2 * x),
    ),
    "equal to a constant": lambda x: (
        jnp.full_like(x, 0.1) == 0.1,
        x[0] == 1e-3,
        x[0] >= 1e-3,
        x[0] <= 1e-3,
    ),
    "8 bits": lambda x: (x * 256).astype(jnp.float8_e4m3fn).astype(x.dtype),
    "fewer bits": lambda x: lax.reduce_precision(x, 8, 3),
    "two_sum": lambda x: safenum.two_sum(x, 0.1),
    "double words": lambda x: (safenum.DoubleWord(x) / 3).lo,
    "rounding": lambda x: safenum.stochastic_round(KEY, x, jnp.float8_e5m2).astype(x.dtype),
    "our samplers": lambda x: safenum.random.truncated_normal(KEY, x, x + 1 - x, dtype=x.dtype),
    "as written": lambda x: as_written(versine)(x),
    "its gradient": jax.grad(lambda x: as_written(total)(x)),
}


@pytest.mark.parametrize("dtype", ["float32", *slow("bfloat16")])
@pytest.mark.parametrize("name", KEPT)
@pytest.mark.one_in(3)
def test_it_keeps_the_meaning(name, dtype):
    if dtype == "bfloat16" and name in ("categorical", "its gradient") and JAX_VERSION < (0, 5):
        pytest.skip("under jit, this JAX skips some of the roundings that were written")
    x = X.astype(dtype)
    with standard_promotion(), warnings.catch_warnings(action="ignore"):
        assert_all_same(accurate(KEPT[name])(x), jax.jit(KEPT[name])(x))


def test_a_table_compared_inside_a_loop():
    table = np.linspace(1e-3, 2e-3, 8)
    with standard_promotion():
        assert_same(accurate(lambda x: lax.map(lambda v: v == table, x))(X), np.eye(8, dtype=bool))


def test_as_written_holds_under_a_gradient_outside():
    assert_same(jax.grad(accurate(as_written(total)))(X), jax.jit(jax.grad(total))(X))


@pytest.mark.guard
def test_a_cast_as_written_is_not_deleted(rng):
    x, narrowed = draw(rng, 64, "float32"), lambda x: x.astype(jnp.bfloat16).astype(np.float32)
    assert_same(jax.jit(accurate(as_written(narrowed)))(x), narrowed(x))


def test_callbacks_see_narrow_types_and_fire_once():
    heard = []

    def fun(x):
        def step(carry, v):
            jax.debug.callback(lambda v: heard.append(v.dtype), v)
            return carry + versine(v), None

        doubled = jax.pure_callback(lambda v: v * 2, x, lax.stop_gradient(x))
        return lax.scan(step, doubled[0], x)[0]

    def what_is_heard(call):
        heard.clear()
        jax.block_until_ready(call(X))
        jax.effects_barrier()
        return list(heard)

    for call in (accurate(fun), jax.value_and_grad(accurate(fun))):
        assert what_is_heard(call) == [np.float32] * len(X)
    assert what_is_heard(accurate(jax.grad(fun))) == what_is_heard(jax.jit(jax.grad(fun)))


def test_a_callback_that_a_derivative_would_repeat_is_refused():
    def fun(x):
        return x * jax.experimental.io_callback(lambda: np.float32(2), X[0], ordered=True)

    assert accurate(fun)(X[0]) == 2 * X[0]
    assert accurate(jax.grad(fun))(X[0]) == 2
    with pytest.raises(
        NotImplementedError, match=r"io_callback at .*test_accurate.py:\d+.*accurate\(grad"
    ):
        jax.grad(accurate(fun))(X[0])


def test_an_operation_that_cannot_be_widened_is_named():
    stubborn = Primitive("stubborn")
    stubborn.def_abstract_eval(lambda x: x.update(dtype=np.dtype("f4")))
    jax.interpreters.mlir.register_lowering(stubborn, lambda ctx, x: [x])
    with pytest.raises(
        NotImplementedError, match=r"stubborn at .*test_accurate.py:\d+ .*as_written"
    ):
        accurate(lambda x: stubborn.bind(x))(X)
    assert_same(accurate(as_written(stubborn.bind))(X), X)


def for_float32_only(code):
    """An operation like Lineax's solve, which checks its operands' types in Python."""

    def checked(x):
        if x.dtype != np.float32:
            raise ValueError("not the structure that it was made for.")
        return x

    primitive = Primitive("typed")
    primitive.def_abstract_eval(checked)
    primitive.def_impl(lambda x: code(checked(x)))
    return primitive.bind


@pytest.mark.filterwarnings("ignore:safenum.accurate. .* cannot be traced")
def test_a_librarys_operation_is_widened_through_its_python_code():
    typed = for_float32_only(lambda x: (1 + x * 0.1) - 1)
    x = np.float32(1e-3)
    assert_rounded_once(accurate(lambda x: typed(x * 0.1))(x), float(x) * 0.01)


@pytest.mark.filterwarnings("ignore:safenum.accurate. .* cannot be traced")
def test_a_librarys_operation_is_refused_if_its_constants_would_stay_rounded():
    third = np.float32(1 / 3)
    typed = for_float32_only(lambda x: x * third)
    with pytest.raises(NotImplementedError, match=r"typed at .*made for"):
        accurate(lambda x: typed(x))(X)


def test_a_change_to_an_argument_is_not_lost_silently():
    def step(state):
        state["x"] = state["x"] * 2

    with pytest.raises(
        ValueError, match=r"step at .*py:\d+ changes its argument `state\['x'\]`.*Return"
    ):
        accurate(step)({"x": X})
    assert_same(accurate(lambda state: step(state) or state)({"x": X})["x"], 2 * X)


@pytest.mark.skipif(not hasattr(jax, "new_ref"), reason="this JAX has no refs")
def test_a_ref_is_refused():
    with pytest.raises(NotImplementedError, match="mutable Ref"):
        accurate(lambda x: jax.new_ref(x)[...])(X)


@pytest.mark.parametrize(
    ("arguments", "options", "error"),
    [
        ((3,), {}, TypeError),
        ((versine,), {"dtype": "bfloat16"}, ValueError),
    ],
)
def test_bad_arguments(arguments, options, error):
    with pytest.raises(error, match=r"safenum\.accurate: "):
        accurate(*arguments, **options)


def test_it_warns_when_constants_stay_rounded():
    def strict(x):
        assert x.dtype == "float32"
        return x * np.pi

    with pytest.warns(
        UserWarning, match=r"strict cannot be traced in float64, at .*test_accurate.py:"
    ):
        accurate(strict)(X)


def test_a_literal_that_meets_a_cast_is_still_a_double():
    got = accurate(lambda x: x.astype("bfloat16") * 0.1 - x.astype("bfloat16") / 10)(X)
    assert abs(np.asarray(got, float)).max() < 1e-18


def test_a_warm_eager_call_compiles_nothing(caplog):
    def run():
        return accurate(versine)(X), jax.grad(accurate(total))(X)

    run()
    with jax.log_compiles():
        run()
    assert not caplog.records


def test_a_leaf_that_is_deleted_from_an_argument_is_refused():
    with pytest.raises(ValueError, match=r"changes its argument `d\['a'\]`"):
        accurate(lambda d: d.pop("a") * 2)({"a": np.ones(2, "f4"), "b": np.ones(2, "f4")})


def test_a_branch_on_rounding_noise_goes_as_it_does_with_x64():
    """The other rewards are equal, so their deviation is 0, or noise that may pass the guard."""

    def advantage(rewards, floor):
        others = rewards.size - 1
        mean = (rewards.sum() - rewards) / others
        variance = ((rewards * rewards).sum() - rewards * rewards) / others - mean**2
        deviation = jnp.sqrt(jnp.maximum(variance, 0))
        return ((rewards - mean) / jnp.where(deviation > floor, deviation, 1))[0]

    # Which of these leave positive noise depends on the backend's order of operations.
    rewards = np.float32([[1, *[r] * 5] for r in (0.35, 0.3, 0.45, 0.6, 0.7, 0.15, 0.55, 0.9)])
    exact = 1 - rewards[:, 1].astype(float)
    on_noise, on_a_floor = (jax.vmap(partial(advantage, floor=floor)) for floor in (0, 1e-3))
    got = accurate(on_noise)(rewards)
    assert_rounded_once(got, in_float64(jax.jit(on_noise), rewards))
    assert (got > 1e6).any()
    assert_rounded_once(accurate(on_a_floor)(rewards), exact)
