"""Equal and nearly equal eigenvalues, beyond the generated programs."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
import scipy.linalg

import safenum
import safenum.numpy as snp
from safenum import accurate
from tests.derivatives.programs import RING
from tests.derivatives.test_cases import ONES, of_values
from tests.support import mesh, needs_explicit_sharding, shard_map, slow


def error_of(actual, exact):
    return abs(np.asarray(actual) - exact).max() / abs(exact).max() / 2.0**-24


def exponential(a, np_=jnp):
    return of_values(jnp.exp, np_)(a)[0, 1]


def gradient_of_exponential(a):
    half = np.zeros(a.shape)
    half[0, 1] = half[1, 0] = 0.5
    return scipy.linalg.expm_frechet(a.astype(float), half)[1]


def test_at_every_distance_from_a_tie(rng):
    change = rng.standard_normal((3, 3))
    a = np.diag([0.0, 0, 1]) + 10.0 ** np.arange(-20, 0)[:, None, None] * (change + change.T)
    a = np.concatenate([a, np.zeros((1, 3, 3))]).astype("float32")
    actual = jax.vmap(jax.grad(accurate(exponential)))(a)
    assert max(map(error_of, actual, map(gradient_of_exponential, a))) < 4


@pytest.mark.parametrize("is_a_rotation", [False, *slow(True)])
def test_a_nearly_flat_matrix_keeps_its_orientation(is_a_rotation, rng):
    weights = rng.standard_normal((3, 3)).astype("float32")

    def fun(a):
        u, _, vh = jnp.linalg.svd(a, full_matrices=False)
        last = jnp.sign(snp.linalg.det(u @ vh)) if is_a_rotation else 1.0
        return (u.at[:, 2].multiply(last) @ vh * weights).sum()

    gradient = jax.jit(accurate(jax.grad(fun)))
    for size in (1e-6, 1e-11, 1e-20, *[0] * is_a_rotation):
        for values in np.array([[2, 2, size], [2, 2, -size]]):
            u = np.diag([1, 1, 1 if is_a_rotation else np.sign(values[2])])
            sums = values @ u + (values @ u)[:, None] + np.eye(3)
            exact = u @ ((u @ weights - weights.T @ u) / sums)
            assert error_of(gradient(np.diag(values).astype("float32")), exact) < 4, values


@pytest.mark.slow
def test_a_large_matrix_with_many_ties():
    shift = np.roll(np.eye(200), 1, 0)
    a = (shift + shift.T).astype("float32")
    assert error_of(accurate(jax.grad(exponential))(a), gradient_of_exponential(a)) < 4


def test_a_function_whose_scale_is_not_that_of_the_matrix():
    gradient = accurate(jax.grad(lambda a, c: of_values(lambda w: jnp.exp(w - c))(a)[0, 1]))
    for scale in np.float32(10.0 ** np.arange(-9, 2)):
        a = ONES.astype("float32") * scale
        assert error_of(gradient(a, np.float32(0)), gradient_of_exponential(a)) < 4
    for offset in np.float32(10.0 ** np.arange(7)):
        error = error_of(
            gradient(np.float32(ONES + offset * np.eye(3)), offset), gradient_of_exponential(ONES)
        )
        assert error < 4 or (np.isnan(error) and offset > 1e4)


def test_long_steps_do_not_pass_over_a_narrow_feature():
    def fun(a):
        return of_values(lambda w: w * jnp.exp(-((w / 1e-7) ** 2)))(a)[0, 1]

    slope = accurate(jax.grad(fun))(jnp.diag(jnp.array([0.0, 0, 1])))[0, 1]
    assert not jnp.isfinite(slope) or slope == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("explicit", [False, pytest.param(True, marks=needs_explicit_sharding)])
def test_a_batch_on_several_devices(explicit):
    a, spec = (
        np.float32(ONES * np.linspace(0.5, 1, 8)[:, None, None]),
        jax.sharding.PartitionSpec("d"),
    )
    gradient = jax.vmap(accurate(jax.grad(exponential)))
    if explicit:
        with jax.set_mesh(mesh(explicit)):
            actual = np.asarray(gradient(jax.device_put(a, spec)))
    else:
        actual = shard_map(gradient, mesh=mesh(), in_specs=spec, out_specs=spec)(a)
    assert max(map(error_of, actual, map(gradient_of_exponential, a))) < 4


def test_small_values_that_are_far_apart_for_their_size():
    w = np.array([1e-20, 3e-20, 1], "float32")
    slope = accurate(jax.grad(lambda a: of_values(jnp.log)(a)[0, 1]))(jnp.diag(w))[0, 1]
    low, high = w[:2].astype(float)
    assert error_of(slope, np.log(high / low) / (high - low) / 2) < 4


def test_a_threshold_near_a_tie_is_not_crossed():
    def filled(a):
        w, v = jnp.linalg.eigh(a)
        return ((v * jnp.where(w < 1 + 2.0**-20, 1.0, 0.0)) @ v.T)[0, 1]

    def lowest(a):
        v = jnp.linalg.eigh(a)[1][:, 2]
        return -v[0] * v[1]

    a = ONES.astype("float32")
    assert error_of(*(accurate(jax.grad(fun))(a) for fun in (filled, lowest))) < 4


def test_a_derivative_that_is_zero_by_symmetry():
    def fun(t):
        v = jnp.linalg.eigh(t * RING.copy())[1][:, :3]
        return v[0] @ v[1]

    for derivative in (jax.grad, jax.jacfwd):
        assert abs(accurate(derivative(fun))(np.float32(1.1))) < 1e-9


@pytest.mark.slow
@pytest.mark.usefixtures("x64_on")
def test_a_decomposition_that_depends_on_another():
    """Each step changes the second matrix's last bits, and so the vectors that its ties get."""

    def fun(t):
        scale = exponential(ONES + t * np.eye(3)[[1, 0, 2]])
        return exponential((RING + t * np.diag(np.arange(6.0))) * scale / 16)

    def by_series(t):
        scale = jax.scipy.linalg.expm(ONES + t * np.eye(3)[[1, 0, 2]])[0, 1]
        return jax.scipy.linalg.expm((RING + t * np.diag(np.arange(6.0))) * scale / 16)[0, 1]

    zero = np.float64(0)
    np.testing.assert_allclose(accurate(jax.grad(fun))(zero), jax.grad(by_series)(zero), 1e-13)


def test_one_vector_of_a_tie_has_no_derivative():
    for derivative in (jax.jacrev, jax.jacfwd):
        slopes = accurate(derivative(lambda a: jnp.linalg.eigh(a)[1][:, 0]))(ONES.astype("float32"))
        assert not jnp.isfinite(slopes[0, 0, 1]) or not jnp.isfinite(slopes[1, 0, 1])


def test_without_widening_a_tie_is_not_finite_unless_it_is_unused():
    a = (RING + 3 * np.eye(6)).astype("float32")
    assert not jnp.isfinite(accurate(jax.grad(exponential), dtype="float32")(a)).any()
    top = accurate(jax.grad(lambda a: jnp.linalg.eigh(a)[1][0, -1] ** 2), dtype="float32")
    assert jnp.isfinite(top(a)).all()


def test_the_value_is_that_of_the_matrix_itself_and_a_callback_fires_once():
    seen = []

    def fun(a):
        jax.debug.callback(seen.append, jnp.linalg.eigvalsh(a))
        return exponential(a)

    a = ONES.astype("float32")
    value, slopes = accurate(jax.value_and_grad(fun))(a)
    jax.effects_barrier()
    assert (value, [w.tolist() for w in seen]) == (accurate(exponential)(a), [[1, 1, 4]])
    assert error_of(slopes, gradient_of_exponential(a)) < 4


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: accurate(lambda a: accurate(jax.grad(f))(a)),
        *slow(
            lambda f: accurate(jax.grad(accurate(f))),
            lambda f: safenum.reproducible(accurate(jax.grad(f))),
            lambda f: accurate(jax.grad(f), dtype=safenum.DoubleWord),
        ),
    ],
)
def test_inside_other_wrappers(wrap):
    a = ONES.astype("float32")
    assert error_of(wrap(exponential)(a), gradient_of_exponential(a)) < 4


@pytest.mark.slow
def test_without_float64(without_float64):
    a = ONES.astype("float32")
    assert error_of(accurate(jax.grad(exponential))(a), gradient_of_exponential(a)) < 4


@pytest.mark.slow
@pytest.mark.usefixtures("x64_on")
def test_our_float64_at_the_highest_accuracy():
    def fun(a):
        w, v = snp.linalg.eigh(a, accuracy="highest")
        return (v[0] * jnp.exp(w)) @ v[1]

    np.testing.assert_allclose(accurate(jax.grad(fun))(ONES), gradient_of_exponential(ONES), 1e-13)


def test_as_many_tangents_as_values_are_not_mixed_up():
    def fun(np_, t):
        return of_values(jnp.sqrt, np_)(jnp.diag(t) + jnp.outer(t, t))[0]

    t = jnp.array([1.0, 2, 4])
    actual = accurate(jax.jacfwd(lambda t: fun(snp, t)))(t)
    np.testing.assert_allclose(actual, jax.jacfwd(lambda t: fun(jnp, t))(t), atol=1e-5)
