"""`accurate` on other people's code. These need the `libraries-test` extra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from safenum import accurate, diagnose, reproducible
from safenum.testing import in_mpmath, normwise_error
from tests.programs.twins import assert_rounded_once, in_float64, roundoffs
from tests.programs.words import BITS, pairs_of
from tests.support import draw, standard_promotion, x64

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("_as_the_libraries_expect")]


@pytest.fixture
def _as_the_libraries_expect():
    with standard_promotion():
        yield


@pytest.mark.parametrize(("dtype", "wide"), [("float32", "float64"), ("bfloat16", "float32")])
def test_a_flax_transformers_gradients(dtype, wide):
    pytest.importorskip("flax")
    from examples.accurate_transformer import problem

    loss, params, tokens = problem(dtype, layers=2)
    exact = in_float64(jax.jit(jax.grad(loss)), params, tokens)
    for gradient in (jax.grad(accurate(loss, dtype=wide)), accurate(jax.grad(loss), dtype=wide)):
        got = gradient(params, tokens)
        assert {x.dtype.name for x in jax.tree.leaves(got)} == {dtype}
        assert roundoffs(got, exact) <= 1
    assert roundoffs(jax.jit(jax.grad(loss))(params, tokens), exact) > 1


def test_an_equinox_model(rng):
    eqx = pytest.importorskip("equinox")
    model = eqx.nn.MLP(8, 1, 32, 3, jax.nn.gelu, key=jax.random.key(0))
    x = draw(rng, (500, 8), "f4")

    def loss(model, x):
        return jnp.var(jax.vmap(model)(x))

    got = eqx.filter_grad(accurate(loss))(model, x)
    assert roundoffs(got, in_float64(eqx.filter_grad(loss), model, x)) <= 1
    assert_rounded_once(accurate(model)(x[0]), in_float64(lambda m, x: m(x), model, x[0]))


def lorenz(t, y, _):
    return jnp.stack([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def test_a_diffrax_solve_and_its_gradient():
    diffrax = pytest.importorskip("diffrax")

    def solve(y):
        term = diffrax.ODETerm(lorenz)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 4.0, 2.0**-7, y).ys[0, 0]

    y = np.ones(3, "f4")
    exact = in_float64(jax.value_and_grad(solve), y)
    assert_rounded_once(jax.value_and_grad(accurate(solve))(y), exact)
    assert roundoffs(jax.grad(solve)(y), exact[1]) > 10


def test_a_diffrax_solve_and_its_gradient_in_pairs(x64_on):
    """The oracle takes the steps of diffrax's own table, written out."""
    diffrax = pytest.importorskip("diffrax")
    h, steps, table = 2.0**-5, 256, diffrax.Tsit5.tableau

    def solve(y):
        term = diffrax.ODETerm(lorenz)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, h * steps, h, y).ys[0, 0]

    def step(_, y):
        slopes = h * lorenz(0, y, None)[None]
        for weights in table.a_lower[:-1]:
            slopes = jnp.vstack([slopes, h * lorenz(0, y + weights @ slopes, None)])
        return y + table.a_lower[-1] @ slopes

    y = np.array([-6.0, -9.0, 20.0])
    exact = in_mpmath(jax.value_and_grad(lambda y: jax.lax.fori_loop(0, steps, step, y)[0]))(y)
    for got, want in zip(accurate(jax.value_and_grad(solve))(y), exact, strict=True):
        assert normwise_error(got, want) <= 2.0**-53
    assert normwise_error(jax.grad(solve)(y), exact[1]) > 10 * 2.0**-53


@pytest.mark.exhaustive
@pytest.mark.parametrize("word", BITS)
def test_an_adaptive_implicit_solve_runs_in_pairs_with_no_warning(word):
    diffrax = pytest.importorskip("diffrax")

    def solve(y):
        term, steps = diffrax.ODETerm(lambda t, y, _: -y * y), diffrax.PIDController(1e-5, 1e-7)
        solver = diffrax.Kvaerno3()
        return diffrax.diffeqsolve(term, solver, 0.0, 1.0, None, y, stepsize_controller=steps).ys

    with pairs_of(word):
        lowered = jax.jit(accurate(solve)).lower(y := np.ones(2, word))
        assert abs(lowered.compile()(y) - 0.5).max() < 1e-4
    assert ("f64>" in lowered.as_text()) == (word == "float64")


def test_a_lineax_solve_which_holds_its_types_in_its_parameters(rng):
    lineax = pytest.importorskip("lineax")

    def solve(b, a):
        return lineax.linear_solve(lineax.MatrixLinearOperator(a), b, lineax.QR()).value[0]

    b, hilbert = draw(rng, (5,), "f4"), scipy.linalg.hilbert(5).astype("f4")
    exact = in_float64(jax.value_and_grad(solve), b, hilbert)
    assert roundoffs(jax.value_and_grad(accurate(solve))(b, hilbert), exact) <= 1
    assert diagnose(solve)(b, hilbert).error > 1e-5
    with x64(True):
        b, hilbert = b.astype("f8"), scipy.linalg.hilbert(5)
        exact = in_mpmath(jax.grad(lambda b: jnp.linalg.solve(hilbert, b)[0]))(b)
        assert normwise_error(jax.grad(accurate(solve))(b, hilbert), exact) <= 2.0**-53


@pytest.mark.exhaustive
def test_diagnose_on_a_thousand_stiff_steps():
    diffrax = pytest.importorskip("diffrax")

    def field(_, y, mu):
        return jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    def solve(start):
        control = diffrax.PIDController(1e-4, 1e-4)
        problem = diffrax.ODETerm(field), diffrax.Kvaerno5(), 0.0, 250.0, 1e-3, start, 100.0
        return diffrax.diffeqsolve(*problem, stepsize_controller=control).ys

    report = diagnose(solve, threshold=0)(np.float32([2, 0]))
    assert report.error < 1e-4
    assert report.findings
    assert not any("slice" in f.operation for f in [*report.findings, *report.table()])


def test_reproducible_lets_equinoxs_checks_through():
    eqx = pytest.importorskip("equinox")
    checked = reproducible(lambda x: eqx.error_if(x, x < 0, "negative") * 2)
    assert checked(np.float32(1)) == 2
    with pytest.raises(Exception, match="negative"):
        jax.block_until_ready(checked(np.float32(-1)))
