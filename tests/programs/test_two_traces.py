"""`accurate` gives what x64 gives, with the narrow program's draws and thresholds."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.sparse.linalg
import numpy as np
import optax
import pytest
from jax import lax
from jax.scipy import special
from jax.scipy.ndimage import map_coordinates

import safenum
from safenum import DoubleWord, accurate
from safenum.testing import assert_max_ulp, in_mpmath
from tests.programs.twins import assert_rounded_once, in_float64
from tests.support import (
    JAX_VERSION,
    assert_all_same,
    assert_same,
    draw,
    export,
    mesh,
    shard_map,
    slow,
    standard_promotion,
)

ONE, TENTH, KEY = np.float32(1), np.float32(0.1), np.array([0, 7], "u4")
HERE = r"test_two_traces.py:\d+"


@pytest.fixture(autouse=True)
def _as_users_write():
    with standard_promotion():
        yield


def running_maximum(x):
    def step(top, y):
        return jnp.where(y > top, y, top), None

    return lax.scan(step, -1e30, 1 + x * np.array([1e-9, 3e-9, 2e-9]))[0] - 1


def bisection(x):
    def step(_, ends):
        middle = (ends[0] + ends[1]) / 2
        is_low = middle * middle < 2 * x
        return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

    root = lax.fori_loop(0, 60, step, (0.1, 2.0))[0]
    return 1e-14 + abs(root * root - 2 * x) // 1e-15


def solved(x):
    a = jnp.eye(3) * np.arange(1, 4) + 0.1 * x
    return jax.scipy.sparse.linalg.gmres(a, 1e-9 * np.arange(1, 4) * x, tol=1e-12)[0]


AS_WITH_X64 = {
    "a running maximum": running_maximum,
    "a bisection": bisection,
    "a constant that overflows": lambda x: jnp.where((x * 1e25) ** 2 < 1e60, x, 0),
    "a constant that vanishes": lambda x: jnp.where(0 * x < 1e-60, x, 0),
    "a constant from a branch": lambda x: (
        x * float(TENTH) - lax.cond(x > 0, lambda: 0.1, lambda: 0.2)
    ),
    "gamma": lambda x: special.gamma(x * np.arange(1, 35)),
    "expm": lambda x: jax.scipy.linalg.expm(x * np.array([[0, 7.5], [-7.5, 0]])),
    "gmres": solved,
    "log_ndtr": lambda x: special.log_ndtr(x * np.array([-30, -3, 3])),
    "betaln": lambda x: special.betaln(9 * x, 1e4 * x),
    "ldexp": lambda x: jnp.ldexp(1 + x * 1e-9, 1) - 2,
    "a counter": lambda x: lax.fori_loop(0, 3, lambda i, y: y + 0.1 * i, x) - 1.3 + 1e-9,
}


@pytest.mark.parametrize("name", [*list(AS_WITH_X64)[:6], *slow(*list(AS_WITH_X64)[6:])])
def test_it_gives_what_x64_gives(name):
    fun = AS_WITH_X64[name]
    assert_max_ulp(accurate(fun)(ONE), in_float64(jax.jit(fun), ONE), 0.501)


def test_an_int32_argument_may_meet_a_default_integer():
    def fun(x, n):
        return lax.while_loop(
            lambda s: s[0] > 0, lambda s: (s[0] - jnp.arange(2).sum(), s[1] * 0.1), (n, x)
        )

    assert accurate(fun)(ONE, np.int32(2)) == (0, np.float32(0.01))


@pytest.mark.filterwarnings("ignore:safenum.accurate. held cannot be traced")
def test_an_integer_table_is_an_index_as_in_jax():
    order, x = np.array([2, 1, 0]), np.full(3, 1 / 3, "f4")

    def direct(x):
        return x[order] - 1 / x.size

    def held(x):
        return lax.scan(lambda c, i: (c + x[i], None), x[0], order)[0]

    assert_same(accurate(direct)(x), np.full(3, float(x[0]) - 1 / 3, "f4"))
    assert_same(jnp.asarray(x)[order], x)  # JAX has not kept the table in 64 bits
    kept = jax.make_jaxpr(held)(x)  # while this lives, JAX keeps it in 32
    assert_same(accurate(held)(x), np.asarray(4 * x[0], kept.out_avals[0].dtype))


def test_a_failed_wide_trace_leaves_an_integer_table_as_it_was():
    order = np.array([2, 1, 0])

    def fun(x):
        y = x[order]
        assert y.dtype == np.float32
        return y

    with pytest.warns(UserWarning, match="cannot be traced"):
        accurate(fun)(np.ones(3, "f4"))
    assert jax.jit(lambda i: i + order)(jnp.arange(3)).tolist() == [2, 2, 2]


def test_a_threshold_that_cannot_be_paired_is_not_passed_over():
    def floor(x):
        return jnp.maximum(x, jnp.finfo(x.dtype).tiny)

    def fun(x):
        return floor(x) if x.dtype == np.float64 else floor(floor(x))

    with pytest.warns(UserWarning, match=HERE + ".*finfo"):
        assert accurate(fun)(0 * ONE) == 2.0**-126


@pytest.mark.skipif(jax.device_count() < 2, reason="needs several devices")
def test_draws_inside_a_shard_map():
    def shard(y):
        draws = jax.random.uniform(jax.random.fold_in(KEY, lax.axis_index("d")), y.shape, y.dtype)
        return draws + safenum.as_written(jnp.sin)(y)

    spec = jax.sharding.PartitionSpec("d")
    fun, x = shard_map(shard, mesh=mesh(), in_specs=spec, out_specs=spec), np.zeros(8, "f4")
    assert_same(accurate(fun)(x), jax.jit(fun)(x))


@pytest.mark.skipif(JAX_VERSION < (0, 12), reason="this JAX has few rules for `reduced` axes")
def test_a_reduced_argument_is_refused():
    with jax.set_mesh(mesh(explicit=True)), pytest.raises(NotImplementedError, match="reshard"):
        accurate(jnp.sin)(jax.reshard(jnp.ones(8), jax.sharding.PartitionSpec(reduced={"d"})))


def rank_two(rng):
    return (draw(rng, (6, 2), float) @ draw(rng, (2, 5), float)).astype("f4")


THRESHOLDS = {
    "equal": lambda x: (x == 0.1, x <= 0.1, x >= 0.1, x < 0.1, x > 0.1, x != 0.1),
    "equal in a loop": lambda x: lax.map(lambda t: t == x, np.array([0.1, 0.2])),
    "a clip": lambda x: 1 - jnp.clip(x * 99, 0, 1 - jnp.finfo(x.dtype).eps),
    "a floor": lambda x: jnp.maximum(x * 0, jnp.finfo(x.dtype).tiny),
    "a mask": lambda x: jnp.where(x > 1, x, jnp.finfo(x.dtype).min),
    "a table": lambda x: x + np.where([True, False], jnp.finfo(x.dtype).min, 0).astype(x.dtype),
    "from a branch": lambda x: lax.cond(x > 0, lambda: jnp.finfo(x.dtype).eps, lambda: x),
    "in a jit": lambda x: jax.jit(lambda y: y * 0 + jnp.finfo(y.dtype).eps)(x),
    "a guard": lambda x: jnp.where(x <= 0.1, jnp.sqrt(0.1 - x), 1),
    "a result": lambda x: (x + x, jnp.finfo(x.dtype).max),
    "for jax.scipy": lambda x: special.rel_entr(x / x, jnp.finfo(x.dtype).eps) < 20,
    "no index": lambda x: (x + x, jax.ops.segment_min(jnp.arange(2), jnp.array([0, 0]), 2)),
    "a hash": lambda x: (x + x, jnp.arange(9) * 1103515245),
    "nan_to_num": lambda x: jnp.nan_to_num(x * np.inf),
    "spacing": lambda x: (jnp.nextafter(x, 1) - x, getattr(jnp, "spacing", abs)(x)),
}


@pytest.mark.parametrize("dtype", ["float32", *slow("bfloat16")])
@pytest.mark.parametrize("name", THRESHOLDS)
def test_the_users_thresholds_hold(name, dtype):
    fun, x = THRESHOLDS[name], np.array(0.1, dtype)
    assert_all_same(accurate(fun)(x), jax.jit(fun)(x))


def while_tracing(make):
    def fun(x):
        with jax.ensure_compile_time_eval():
            table = make(jnp.ones(2, x.dtype), jnp.finfo(x.dtype))
        return x * 0 + table

    return fun


def filled(x, value):
    return jnp.take(x[None], jnp.array([0, 5]), fill_value=value)


def hashed(n=4):
    return jnp.arange(n) * 1103515245 + 12345


LIMITS = {
    "a fill value": lambda x: filled(x, float(jnp.finfo(x.dtype).min)),
    "ldexp": lambda x: jnp.ldexp(x, -jnp.finfo(x.dtype).nmant),
    "a hash": lambda x: (x + x, hashed() % 7),
    "made while tracing": while_tracing(lambda ones, info: ones.at[0].set(info.min)),
    "multiples made so": while_tracing(lambda ones, info: ones * info.eps * 10),
    "1 - eps made so": while_tracing(lambda ones, info: ones - info.eps),
    "a hash made so": while_tracing(lambda ones, _: hashed(3)[1:] % 7),
    "cval": lambda x: map_coordinates(x[None], [x + 9], 0, cval=float(jnp.finfo(x.dtype).min)),
    "a power": lambda x: (x * 0 + 2) ** -jnp.finfo(x.dtype).nmant,
    "fewer bits": lambda x: lax.reduce_precision(x, 8, jnp.finfo(x.dtype).nmant - 4),
    "a hash in a loop": lambda x: lax.fori_loop(
        0, 5, lambda _, s: ((s[0] * 1103515245 + 12345) >> 3, s[1] + x * (s[0] % 2)), (1, x * 0)
    )[0],
    "sums of integers": lambda x: (x + x, hashed().cumsum() % 7, hashed().prod() % 7),
    "products of them": lambda x: (x + x, hashed() @ hashed() % 7, jnp.arange(9) ** 11 % 7),
    "their top bits": lambda x: (x + x, lax.shift_right_logical(hashed(), 9), lax.clz(hashed())),
    "a mask of them": lambda x: (x + x, (hashed() & jnp.iinfo(hashed().dtype).max) % 7),
    "with uint32": lambda x: (x + x, (hashed().astype("u4") + jnp.arange(4)) % 7),
    "no index, plus 1": lambda x: (
        x + x,
        jax.ops.segment_max(jnp.arange(2), jnp.array([0, 0]), 2) + 1 < 0,
    ),
    "an unsigned shift": lambda x: (
        ((x * 99).astype("u4").astype(jax.dtypes.canonicalize_dtype("u8")) << 31) % 7
    ),
    "a scatter of them": lambda x: (x + x, hashed().at[jnp.zeros(4, int)].add(hashed()) % 7),
    "a cast that saturates": lambda x: (x * 3e10).astype(int),
}


@pytest.mark.parametrize(
    ("name", "dtype", "wide"),
    [
        *((name, "float32", None) for name in LIMITS),
        *(
            pytest.param(name, *types, marks=pytest.mark.exhaustive)
            for name in LIMITS
            for types in [("bfloat16", None), ("bfloat16", "float32"), ("float32", DoubleWord)]
        ),
    ],
)
@pytest.mark.one_in(2)
def test_so_do_limits_in_parameters_arrays_and_integers(name, dtype, wide):
    fun, x = LIMITS[name], np.array(0.1, dtype)
    assert_all_same(accurate(fun, dtype=wide)(x), jax.jit(fun)(x))


def test_integers_wrap_under_a_gradient_and_vmap():
    def fun(x):
        return (x * (hashed() % 7)).sum()

    assert_same(jax.vmap(jax.grad(accurate(fun)))(np.ones(1, "f4")), np.float32([4 + 4 + 0 + 0]))


def test_with_x64_on_integers_have_their_64_bits(x64_on):
    got = accurate(lambda x: (x + x, hashed() % 7))(ONE)[1]
    assert got.tolist() == [(i * 1103515245 + 12345) % 7 for i in range(4)]


def test_what_is_no_limit_keeps_its_digits():
    sines = while_tracing(lambda ones, _: jnp.sin(ones * jnp.array([np.pi, 0.1], ones.dtype)))
    assert_max_ulp(accurate(sines)(ONE), np.sin([np.pi, 0.1]), 0.501)
    assert accurate(lambda x: filled(x, 0.1)[1] - x)(TENTH) == np.float32(0.1 - float(TENTH))


def test_a_limit_that_cannot_be_told_in_an_array_gets_a_warning():
    fun = while_tracing(lambda ones, info: jnp.log(ones * info.tiny))
    with pytest.warns(UserWarning, match=HERE + ".*computed while tracing"):
        assert_same(accurate(fun)(ONE), fun(ONE))


def test_a_shift_and_a_loop_that_both_count_bits_get_a_warning():
    def fun(x):
        bits = jnp.finfo(x.dtype).nmant
        return jnp.ldexp(lax.fori_loop(0, bits, lambda _, y: 2 * y, x), -bits)

    with pytest.warns(UserWarning, match=HERE + ".*depend on the types"):
        assert accurate(fun)(ONE) == 1


@pytest.mark.parametrize("module", [jnp, safenum.numpy], ids=["jax", "safenum"])
def test_a_cut_off_for_the_rank_is_that_of_the_data(module, rng):
    def fun(a):
        linalg = module.linalg
        return linalg.pinv(a), linalg.lstsq(a, a[:, 0] + 1)[0], linalg.matrix_rank(a)

    inverse, solution, rank = accurate(fun)(rank_two(rng))
    assert max(abs(inverse).max(), abs(solution).max()) < 10
    assert rank == 2


@pytest.mark.slow
def test_our_own_cut_off_keeps_the_years():
    a, linalg = np.vander(np.arange(2000, 2025), 2).astype("f4"), safenum.numpy.linalg
    x, rank = accurate(lambda a: (linalg.pinv(a) @ (2 * a[:, 0] - 3000), linalg.matrix_rank(a)))(a)
    assert (x.tolist(), rank) == ([2, -3000], 2)


def test_a_derivative_rule_keeps_its_draws_and_thresholds():
    @jax.custom_vjp
    def noisy(x):
        return x

    def backward(_, g):
        return (jax.random.normal(KEY, (), g.dtype) * g / jnp.finfo(g.dtype).eps,)

    noisy.defvjp(lambda x: (x, None), backward)
    assert_same(jax.grad(accurate(noisy))(ONE), jax.grad(noisy)(ONE))


@pytest.mark.skipif(JAX_VERSION < (0, 10), reason="this JAX does not say where a rule is from")
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["bare", "in a jit"])
@pytest.mark.filterwarnings("ignore:.*keeps JAX's method")
def test_a_derivative_rule_of_jaxs_keeps_its_wide_method(wrap):
    """With crossed axes it stays JAX's, whose series is longer in float64."""
    fun = wrap(lambda x: jax.vmap(special.zeta, (0, 1))(x, x).sum())
    x = np.float32([[3, 2.5], [4, 3.5]])
    assert_rounded_once(jax.grad(accurate(fun))(x), in_float64(jax.jit(jax.grad(fun)), x))


@pytest.mark.slow
def test_a_reparameterised_draw_has_its_gradient():
    def fun(a):
        return jax.random.truncated_normal(KEY, a, 2 * a) + safenum.random.normal(KEY) * a

    expected = jax.value_and_grad(fun)(ONE)
    for both in (jax.value_and_grad(accurate(fun)), accurate(jax.value_and_grad(fun))):
        assert_max_ulp(np.array(both(ONE)), np.array(expected), 2)


def test_draws_and_exact_work_need_no_traceback(monkeypatch):
    def fun(x):
        return jax.random.normal(KEY, (9,), x.dtype), safenum.two_sum(x, 1e-9)

    monkeypatch.setattr("safenum._compat.origins.frames_of", lambda _: [])
    assert_all_same(accurate(fun)(ONE), fun(ONE))


TABLE, NEAR_ONE = np.linspace(0.1, 0.4, 4), 1 + np.full(4, 1e-9)


def test_a_table_is_known_by_its_identity():
    def fun(x):
        return NEAR_ONE.size * (x * np.ones(4, "f4") - x), x * TABLE - TABLE.astype("f4")

    x = np.ones(4, "f4")
    plain = jax.jit(fun)
    plain(x)  # JAX may now have the table cached, in float32
    for run in (accurate(fun), lambda x: jax.vjp(accurate(fun), x)[0]):
        assert_all_same(run(x), (0 * x, (TABLE - TABLE.astype("f4")).astype("f4")))
    assert not (jnp.asarray(x) * TABLE - TABLE.astype("f4")).any()  # and it still is


def test_a_loop_that_closes_over_a_table_has_its_gradient():
    table = np.linspace(0.1, 0.4, 4)

    def fun(x):
        return lax.fori_loop(0, 2, lambda _, y: y + (table * x).sum() - x * 0.999, x * 0)

    assert_max_ulp(jax.grad(accurate(fun))(ONE), 2 * (table.sum() - 0.999), 0.501)


@pytest.mark.parametrize("double", [np.float64(4300.0001), np.array([4300.0001 + 1j])])
def test_a_numpy_double_keeps_its_digits(double):
    assert_max_ulp(accurate(lambda x: x - 4300)(double), double - 4300, 0.5)


def test_a_constant_that_a_cast_has_rounded():
    def mean(x):
        return x.astype(jnp.bfloat16).sum() / x.size

    with pytest.warns(UserWarning, match=f"constants of mean stay rounded, at .*{HERE}"):
        accurate(mean)(np.ones(1001, "f4"))
    for fun in (mean, lambda x: x.astype(jnp.bfloat16).sum() * (1 / x.size)):
        with pytest.warns(UserWarning, match=f"stay rounded, at .*{HERE}"):
            accurate(fun)(np.ones((25, 41), "f4"))  # 1025 becomes 1024
        assert accurate(fun)(np.ones(1024, "f4")) == 1
    one = 1.0
    assert accurate(lambda x: 1 - 0.999 * x.astype(jnp.bfloat16) * one)(ONE) == jnp.bfloat16(1e-3)
    assert accurate(lambda x: jax.nn.gelu(x.astype(jnp.bfloat16)))(ONE) > 0  # with no warning


@pytest.mark.parametrize(
    "fun",
    [jax.nn.sigmoid, jnp.tanh, jnp.expm1, jax.grad(jax.nn.log_sigmoid)],
    ids=["sigmoid", "tanh", "expm1", "log_sigmoid"],
)
def test_derivatives_do_not_cancel(fun):
    if JAX_VERSION < (0, 11) and fun.__name__ == "log_sigmoid":
        pytest.skip("this JAX takes 1 - exp(x) there, which no rule can mend")
    x = np.array([-40, -20, 0.5, 20, 40], "f4")
    exact = in_mpmath(jax.vmap(jax.grad(fun)))(x)
    for slope in (accurate(jax.grad(fun)), jax.grad(accurate(fun))):
        assert_max_ulp(jax.vmap(slope)(x), exact, 0.501)


@pytest.mark.filterwarnings("ignore:safenum.accurate. .* cannot be traced")
@pytest.mark.parametrize("wrap", ["kahan", *slow("stochastic_rounding")])
def test_an_optimizer_wrapper_still_works(wrap):
    tx = getattr(safenum.optim, wrap)(optax.sgd(1e-3), **({} if wrap == "kahan" else {"seed": 0}))

    def train(w):
        def step(_, carry):
            updates, state = tx.update(jnp.ones_like(w), carry[1], carry[0])
            return safenum.optim.apply_updates(carry[0], updates), state

        return lax.fori_loop(0, 100, step, (w, tx.init(w)))[0]

    w = np.ones(3, "bfloat16")
    assert_same(accurate(train)(w), jax.jit(train)(w))
    assert jax.jit(train)(w).astype("f4").max() < 0.95


@pytest.mark.parametrize(
    ("fun", "reason"),
    [
        (lambda x: lax.scan(lambda c, _: (c + x, None), np.float32(0), None, 2)[0], "carry"),
        (lambda x: x.view(f"u{x.dtype.itemsize}") >> 23 == 127, "bits"),
        (lambda x: jnp.full(x.dtype.itemsize, x), "shapes"),
    ],
    ids=["carry", "bits", "shapes"],
)
def test_where_the_wide_trace_will_not_do_it_says_so(fun, reason):
    with pytest.warns(UserWarning, match=f"cannot be traced in float64, at .*{HERE}: .*{reason}"):
        assert_same(accurate(fun)(ONE), fun(jnp.asarray(ONE)))


def test_a_narrow_algorithm_is_never_made_worse():
    x = jnp.arange(1, 35, dtype="f4") + 0.3  # at whole numbers it has no error to show
    got, exact = accurate(lambda y: special.gamma(x) * y)(ONE), in_mpmath(special.gamma)(x)
    errors = [safenum.testing.ulp_error(y, exact).max() for y in (got, special.gamma(x))]
    assert errors[0] <= max(errors[1], 0.501)


def test_what_is_out_of_reach_gets_a_warning():
    exported = export(jnp.sin, ONE)
    with pytest.warns(UserWarning, match=f"call_exported at .*{HERE} cannot be widened"):
        assert accurate(lambda x: exported.call(x.astype("f4")))(ONE) == jnp.sin(ONE)
    with pytest.warns(UserWarning, match=HERE):
        accurate(lambda x: exported.call(x))(ONE)
    with warnings.catch_warnings(action="error"):
        accurate(safenum.as_written(lambda x: exported.call(x.astype("f4"))))(ONE)


@pytest.mark.skipif(JAX_VERSION < (0, 10), reason="this JAX has no named algorithms")
def test_a_ragged_product_with_a_named_algorithm_is_widened(rng):
    a, b, sizes = draw(rng, (4, 99), "f4"), draw(rng, (2, 99, 3), "f4"), np.array([1, 3], "i4")
    dot = partial(lax.ragged_dot, group_sizes=sizes)
    named = partial(dot, precision=lax.DotAlgorithmPreset.F32_F32_F32)
    assert_rounded_once(accurate(named)(a, b), in_float64(dot, a, b))


@pytest.mark.slow
def test_a_sparse_solve_runs_as_written():
    from jax.experimental.sparse.linalg import spsolve

    def fun(x):
        return spsolve(x, np.arange(3, dtype="i4"), np.arange(4, dtype="i4"), x * x)

    x = np.arange(1, 4, dtype="f4")
    assert_same(accurate(fun)(x), x)


def test_thresholds_hold_in_a_backward_pass():
    """There JAX 0.10 gives all that is traced the traceback of the forward call."""

    def fun(x):
        power = jax.scipy.linalg.expm(x * jnp.eye(2, dtype=x.dtype))  # its constants differ
        return 1 - jnp.minimum(power[0, 0], 1 - jnp.finfo(x.dtype).eps)

    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, x), lambda x, _: (accurate(fun)(x),))
    assert jax.grad(identity)(np.float32(1)) == 2.0**-23
