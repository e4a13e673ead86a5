"""Canaries for what `_compat/origins.py` and `_compat/bytecode.py` assume about JAX and Python."""

import types

import jax
import jax.numpy as jnp
import jax.scipy.ndimage
import jax.scipy.special
import numpy as np
import pytest
from jax import lax

from safenum._compat import bytecode, origins
from safenum._compat.jaxprs import opened
from safenum._compat.source import frames_of, is_transposed, jax_module_of, scopes_of, site_of
from safenum._tracing.walk import programs_in
from tests.support import JAX_VERSION, standard_promotion

pytestmark = pytest.mark.guard


def equations_of(fun):
    with standard_promotion():
        program = jax.make_jaxpr(fun)(np.eye(2, dtype="f4"))
    return [e for inner in programs_in(program) for e in opened(inner)[0].eqns]


def is_from(name):
    return lambda equation: origins.is_from(equation, {name})


def ordinary(x):
    return jnp.sin(x) @ x


def sampled(x):
    return jax.random.normal(jax.random.key(0), x.shape)


SIGNS = {
    "a sampler": (origins.is_from_a_sampler, sampled),
    "a special function": (origins.calls_a_special_function, jax.scipy.special.expi),
    "a call of one": (origins.calls_scipy_special, jax.scipy.special.expi),
    "a rule in nn": (origins.has_jaxs_own_derivative, jax.nn.relu),
    "a rule in scipy": (origins.has_jaxs_own_derivative, jax.scipy.special.logit),
    "a bitcast": (origins.is_explicit_bitcast, lambda x: lax.bitcast_convert_type(x, "int32")),
    "einsum": (origins.einsum_call_of, lambda x: jnp.einsum("ij,jk,kl", x, x, x)),
    "multi_dot": (origins.einsum_call_of, lambda x: jnp.linalg.multi_dot([x, x, x])),
    "pinv": (is_from("pinv"), jnp.linalg.pinv),
    "lstsq": (is_from("lstsq"), lambda x: jnp.linalg.lstsq(x, x)),
    "matrix_rank": (is_from("matrix_rank"), jnp.linalg.matrix_rank),
    "polyfit": (is_from("polyfit"), lambda x: jnp.polyfit(x[0], x[1], 1)),
    "nan_to_num": (is_from("nan_to_num"), jnp.nan_to_num),
    "map_coordinates": (
        is_from("map_coordinates"),
        lambda x: jax.scipy.ndimage.map_coordinates(x, list(x), 1),
    ),
}


@pytest.mark.parametrize(("sign", "fun"), SIGNS.values(), ids=SIGNS)
def test_a_function_of_jaxs_is_recognised(sign, fun):
    if sign is origins.has_jaxs_own_derivative and JAX_VERSION < (0, 10):
        pytest.skip("such a call does not say where its function is from")
    assert any(map(sign, equations_of(fun)))
    assert not any(map(sign, equations_of(ordinary)))


@pytest.mark.skipif(JAX_VERSION < (0, 12, 2), reason="they are written otherwise")
def test_gamma_and_bessel_functions_are_recognised():
    for fun in (jax.scipy.special.gamma, lambda x: jax.scipy.special.iv(2, x)):
        assert any(map(origins.calls_gamma_or_bessel, equations_of(fun)))
    assert not any(map(origins.calls_gamma_or_bessel, equations_of(jax.scipy.special.expi)))


@pytest.mark.skipif(JAX_VERSION < (0, 10), reason="a custom derivative does not name its function")
def test_scipys_functions_are_named():
    called = map(
        origins.scipy_function_called, equations_of(lambda x: jax.scipy.special.zeta(x, x))
    )
    assert "zeta" in called
    around = map(origins.scipy_functions_around, equations_of(jax.scipy.stats.norm.pdf))
    assert ["norm.pdf", "norm.logpdf"] in around
    assert not any(map(origins.scipy_functions_around, equations_of(ordinary)))


def test_scopes_are_told_from_transformations():
    def fun(x):
        with jax.named_scope("transpose"):
            return jnp.sin(x).sum()

    equations = equations_of(jax.grad(fun))
    assert scopes_of(equations[0]) == scopes_of(equations[-1]) == ["transpose"]
    assert not is_transposed(equations[0])
    assert is_transposed(equations[-1])


def test_a_renamed_field_for_a_functions_source_is_an_error(monkeypatch):
    call = equations_of(jnp.sinc)[0]
    assert jax_module_of(call).startswith("_src.numpy")
    jaxpr = types.SimpleNamespace(debug_info=types.SimpleNamespace(another_name="sinc"))
    monkeypatch.setattr("safenum._compat.source.opened", lambda _: (jaxpr, ()))
    with pytest.raises(AttributeError, match="func_src_info"):
        jax_module_of(call)


def called_frame(fun):
    """The outermost of JAX's."""
    frames = frames_of(equations_of(fun)[-1])
    return frames[next(i for i, frame in enumerate(frames) if not frame.is_jaxs) - 1]


def test_jaxs_layers_are_told_apart():
    elementary, composite = (
        called_frame(lambda x, fun=fun: fun(x)) for fun in (lax.sin, jax.scipy.special.erfc)
    )
    assert origins.passes_constants_on(elementary)
    assert origins.is_inner_working(elementary)
    assert not origins.passes_constants_on(composite)
    assert not origins.is_inner_working(composite)


def test_a_primitive_of_a_library_is_told_from_jaxs():
    primitive = jax.extend.core.Primitive("theirs")
    primitive.def_impl(lambda x: x)
    assert origins.is_from_a_library(primitive)
    assert not origins.is_from_a_library(lax.sin_p)


@pytest.mark.slow
def test_equinoxs_error_is_recognised():
    equinox = pytest.importorskip("equinox")
    equations = equations_of(lambda x: equinox.error_if(x, x[0, 0] < 0, "negative"))
    assert any(map(origins.raises_for_equinox, equations))


def test_bytecode_shows_literal_operands_and_finfo():
    plain, limited = (
        site_of(equations_of(fun)[0])
        for fun in (lambda x: x * 0.1 + 3, lambda x: x * jnp.finfo(x.dtype).eps)
    )
    assert bytecode.literal_operands(plain) == [0.1]
    assert bytecode.calls_finfo(limited)
    assert not bytecode.calls_finfo(plain)


@pytest.mark.parametrize("around", [lambda f: f, jax.jit], ids=["traced", "from a jaxpr"])
@pytest.mark.parametrize("root", [lax.sqrt, jnp.sqrt])
def test_what_a_derivative_rule_adds_is_told_from_the_operation(root, around):
    program = jax.make_jaxpr(lambda x: jax.jvp(around(root), (x,), (x,)))(np.float32(1))
    equations = opened(list(programs_in(program))[-1])[0].eqns
    names = [e.primitive.name for e in equations]
    added = dict(zip(names, origins.made_by_derivative_rules(equations), strict=True))
    assert added == {"sqrt": False, "div": True, "mul": True}


def test_a_call_of_sum_is_told_from_an_addition():
    additions = equations_of(lambda x: (sum([x]), 0 + x, jnp.add(0, sum([x]))))
    sites = [site_of(e) for e in additions if e.primitive.name == "add"]
    assert list(map(bytecode.calls_sum, sites)) == [True, False, True, False]
