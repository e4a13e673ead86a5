"""The forms for platforms without float64: exported for TPU, and run here against the reference."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum import reference
from safenum._numbers import divide
from safenum._tracing.primitive import evaluate
from safenum._tracing.target import Target, forms_for
from safenum.testing import (
    assert_max_ulp,
    correctly_rounded_share,
    ill_conditioned_dot,
    ill_conditioned_sum,
)
from tests.contract import ROWS, oracle, special
from tests.families import FAMILIES, family_operands
from tests.support import JAX_VERSION, any_floats, assert_same, draw, export
from tests.transforms.signals import ours, signal

WIDE_TYPE = re.compile(r"[<x]f64>")


def test_a_tpu_program_holds_no_float64(rng):
    def program(*operands):
        return [fun(*operands) for fun in FAMILIES.values()]

    operands = family_operands(rng)
    assert not WIDE_TYPE.search(export(program, *operands, platforms=["tpu"]).mlir_module())
    assert WIDE_TYPE.search(export(FAMILIES["std"], *operands, platforms=["cuda"]).mlir_module())


@pytest.mark.parametrize(
    "platform", ["mlx", "metal", "METAL", "mtl", "mps", "neuron", "oneapi", "unheard_of"]
)
def test_only_known_platforms_get_float64(platform):
    exported = export(
        lambda x: safenum.sum(x, accuracy="fast") + safenum.sum(x),
        np.ones(3, "f4"),
        platforms=[platform],
    )
    assert not WIDE_TYPE.search(exported.mlir_module())


def test_a_device_that_calls_itself_gpu_has_float64():
    assert Target.of("gpu").has_float64


@pytest.mark.exhaustive
@pytest.mark.parametrize("row", [row for row in ROWS if not row.is_double], ids=str)
def test_no_drop_in_gives_an_unknown_platform_float64(row, rng):
    exported = row.unless_jax_refuses(lambda f: export(f, *row.operands(rng), platforms=["mlx"]))
    assert not WIDE_TYPE.search(exported.mlir_module())


@pytest.mark.slow
@pytest.mark.parametrize("row", special.SINGLE, ids=str)
def test_special_functions_keep_their_digits_for_ordinary_parameters(row, rng):
    operands = row.operands(rng, batch=(8,))
    with forms_for("tpu"):
        results = jax.vmap(row.ours)(*operands)
    for result, *point in zip(results, *operands, strict=True):
        assert_max_ulp(result, oracle.value(row.definition, point), 1)


def test_an_export_gives_each_platform_its_own_form():
    """Renaming the platforms of an export makes this machine run the branch of each."""

    def traits(kernel, operands, dtype, target):
        return jnp.full_like(operands[0], target.has_float64 + 2 * target.is_gpu)

    def run(x):
        return evaluate(divide._ROOT, x, level=traits, dtype=x.dtype)

    forms = {"mlx": 0, "cuda": 3, "unheard_of": 0, "cpu": 1, "tpu": 0, "rocm": 3}
    if JAX_VERSION < (0, 5):  # it refuses to mix platforms that it knows with others
        del forms["mlx"], forms["unheard_of"]
    exported = export(run, np.float32(1), platforms=list(forms))
    field = "platforms" if "platforms" in vars(exported) else "lowering_platforms"
    (here,) = getattr(export(run, np.float32(1)), field)
    for platform, form in forms.items():
        names = tuple(here if p == platform else f"not_{p}" for p in forms)
        assert dataclasses.replace(exported, **{field: names}).call(np.float32(1)) == form, platform


@pytest.mark.parametrize(
    ("kernel", "exact", "arity", "ulps"),
    [(divide._QUOTIENT, np.divide, 2, 200), (divide._ROOT, np.sqrt, 1, 16)],
    ids=["quotient", "root"],
)
def test_approximate_hardware_is_corrected(kernel, exact, arity, ulps, rng):
    """JAX reports errors of up to 198 ulp for a TPU's reciprocal, and 3 for its root."""
    edges = (np.array([1, 2, 4], "f4").view("i4")[:, None] + np.arange(-3, 4, dtype="i4")).view(
        "f4"
    )
    special = np.append(edges, np.array([0, -0.0, np.inf, np.nan, -1, 3e38, 2e-38], "f4"))
    operands = [
        np.append(np.tile(grid.ravel(), 30), any_floats(rng, 10**5, "f4"))
        for grid in np.meshgrid(*[special] * arity)
    ]
    with np.errstate(all="ignore"):
        expected = exact(*operands)
        is_subnormal = np.any([(x != 0) & (abs(x) < 2.0**-126) for x in (*operands, expected)], 0)
    is_ordinary = (abs(expected) > 2.0**-125) & (abs(expected) < 2.0**127)
    error = np.where(is_ordinary, rng.integers(-ulps, ulps + 1, expected.size), 0).astype("i4")

    class Approximate(type(kernel)):
        def __call__(self, *operands):
            return (super().__call__(*operands).view("i4") + error).view("f4")

    run = jax.jit(
        lambda *x: divide._guarded(Approximate(kernel.operation), x, x[0].dtype, Target.of("tpu"))
    )
    assert_same(np.asarray(run(*operands))[~is_subnormal], expected[~is_subnormal])


def test_one_export_holds_both_forms(rng):
    x = draw(rng, 8, "float32")
    exported = export(safenum.fft.rfft, x, platforms=["tpu", "cpu", "cuda"])
    assert "stablehlo.while" in exported.mlir_module()
    assert_same(exported.call(x), safenum.fft.rfft(x))


@pytest.fixture(scope="class")
def no_float64_here():
    with forms_for("tpu"):
        assert not WIDE_TYPE.search(jax.jit(safenum.sum).lower(np.ones(3, "f4")).as_text())
        yield


@pytest.mark.usefixtures("no_float64_here")
class TestOnFloat32Words:
    @pytest.mark.parametrize(("name", "n"), [("fft", 1024), ("irfft", 101), ("dct", 6)])
    def test_transforms(self, name, n, rng):
        x = signal(rng, name, 3000 // n, n, "float32")
        x[0] *= np.float32(2.0**100)
        assert (
            correctly_rounded_share(ours(name)(x, n=n), getattr(reference, name)(x, n=n)) >= 0.999
        )

    def test_sums(self, rng):
        x = ill_conditioned_sum(1000, 1e4)
        assert_max_ulp(safenum.sum(x), reference.sum(x), 0.51)
        x = (1e30 + 1e27 * rng.standard_normal(300)).astype("f4")
        assert_max_ulp(safenum.std(x), reference.std(x), 0.51)
        assert_max_ulp(safenum.cumsum(x), reference.cumsum(x), 0.51)
        x = ill_conditioned_sum(1000, 1e40)
        assert_max_ulp(safenum.sum(x, accuracy="highest"), reference.sum(x), 0.5)

    def test_products(self, rng):
        x, y = ill_conditioned_dot(300, 1e4)
        assert_max_ulp(safenum.dot(x, y), reference.dot(x, y), 0.51)
        a, b = rng.random((4, 300), "f4"), rng.random((300, 3), "f4")
        assert_max_ulp(safenum.matmul(a, b), reference.dot(a, b), 0.51)

    def test_grids(self, rng):
        assert_max_ulp(safenum.linspace(0.1, 0.7, 99), reference.linspace(0.1, 0.7, 99), 0.501)
        x = rng.uniform(-3, 3, 999).astype("f4")
        assert_max_ulp(safenum.sinc(x), reference.sinc(x), 2)

    def test_a_sum_past_its_bound_is_refused(self):
        with pytest.raises(ValueError, match="longer than the 65536"):
            safenum.sum(np.ones(2**16 + 1, "f4"), accuracy="highest")
