"""Program text and serialised programs, loaded without the Python that made them."""

import jax
import jax.extend.backend
import numpy as np
import pytest
from jaxlib import xla_client

import safenum
from safenum._compat import program_text
from safenum.export import to_text
from tests.families import FAMILIES, family_operands
from tests.support import JAX_VERSION, any_floats, assert_same, draw, export, run_python, stock_bug

both_dialects = pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])


def run_text(text, dialect, *arguments):
    xla, device = xla_client._xla, jax.devices()[0]
    if dialect == "hlo":
        proto = (
            getattr(xla_client, "hlo", xla)
            .hlo_module_from_text(text)
            .as_serialized_hlo_module_proto()
        )
        text = xla.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(proto))
    if hasattr(device.client, "compile_and_load"):
        executable = device.client.compile_and_load(text, xla.DeviceList((device,)))
    else:
        executable = device.client.compile(text)
    return executable.execute([jax.device_put(x, device) for x in arguments])


@both_dialects
@pytest.mark.guard
def test_text_alone_gives_the_same_bits(dialect, rng):
    tables = [any_floats(rng, n, "float32") for n in (10, 11, 4096)]
    on_device = jax.numpy.asarray(tables[-1])

    def program(x, unused):
        picked = [jax.numpy.where(x[: t.size] > 9, 0, t) for t in (*tables, on_device)]
        return *picked, safenum.scipy.fft.dct(x)

    arguments = draw(rng, 4096, "float32"), np.ones(2, "i4")
    results = run_text(to_text(program, *arguments, dialect=dialect), dialect, *arguments)
    jax.tree.map(assert_same, tuple(results), jax.jit(program)(*arguments))


@pytest.mark.skipif(
    (0, 4, 30) < JAX_VERSION < (0, 12) or not stock_bug(), reason="not known of this JAX"
)
def test_stock_text_loses_constants():
    table = np.linspace(0, 1, 4096, dtype="f4")
    lowered = jax.jit(lambda x: x * table).lower(table)
    assert any(program_text.has_lost_a_constant(lowered.as_text(d)) for d in ("stablehlo", "hlo"))


def test_what_cannot_stand_alone_raises(monkeypatch):
    x = np.ones(3, "f4")
    with pytest.raises(NotImplementedError, match="callback"):
        to_text(lambda x: jax.pure_callback(np.sin, x, x), x)
    with pytest.raises(ValueError, match="dialect 'mhlo'"):
        to_text(jax.numpy.sin, x, dialect="mhlo")
    monkeypatch.setattr(program_text, "hlo_text", lambda *_: "c = f32[11] constant({...})")
    with pytest.raises(RuntimeError, match="left a constant out"):
        to_text(jax.numpy.sin, x, dialect="hlo")


WITHOUT_ABSL = """
import sys
sys.modules["absl"] = None
import safenum.export, safenum.numpy as jnp, safenum.report.cli
print(jnp.linspace(0, 1, 3))
"""


@pytest.mark.guard
@pytest.mark.skipif(JAX_VERSION >= (0, 6, 2), reason="its jax.export needs no absl-py")
def test_safenum_runs_without_absl():
    assert run_python("-c", WITHOUT_ABSL).stdout == "[0.  0.5 1. ]\n"


LOADER = """
import pathlib, sys, jax, jax.export, numpy as np
program = jax.export.deserialize(bytearray(pathlib.Path("program").read_bytes()))
results = program.call(*np.load("operands.npz").values())
np.savez("results.npz", **{name: np.asarray(y).view("u1") for name, y in results.items()})
assert "safenum" not in sys.modules
"""


@pytest.mark.slow
def test_every_family_loads_in_a_process_without_safenum(tmp_path, rng):
    pytest.importorskip("flatbuffers")
    operands = family_operands(rng)
    exported = export(lambda *xs: {name: f(*xs).ravel() for name, f in FAMILIES.items()}, *operands)
    (tmp_path / "program").write_bytes(exported.serialize())
    np.savez(tmp_path / "operands.npz", *operands)
    run_python("-c", LOADER, cwd=tmp_path)
    loaded = np.load(tmp_path / "results.npz")
    for name, fun in FAMILIES.items():
        assert_same(loaded[name], np.asarray(fun(*operands)).ravel().view("u1"))
