"""The promises of a drop-in, held for every overridden function."""

import importlib
import inspect
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from safenum.testing import assert_max_ulp
from tests.contract import ROWS, oracle, rows, special
from tests.contract.sizes import HUNGRY, at_size
from tests.support import (
    DROP_INS,
    JAX_VERSION,
    assert_all_same,
    draw,
    export,
    mesh,
    needs_explicit_sharding,
    on_transposed_constants,
    shard_map,
    slow,
    standard_promotion,
    x64,
)

NUMERIC = [row for row in ROWS if not row.is_sampler]
EVERY_FUNCTION = [row for row in (*ROWS, *special.OTHERS) if not row.is_double]
rows_that_jax_has = rows([row for row in EVERY_FUNCTION if row.stock_function], others=None)

BATCH = 8

# JAX's default differs between versions, and ours means the same as each.
CHANGED_DEFAULTS = {
    ("numpy.nanvar", "ddof"),
    ("numpy.nanstd", "ddof"),
    ("numpy.einsum", "optimize"),
    ("numpy.polyval", "unroll"),
    ("numpy.linalg.pinv", "rcond"),
    ("numpy.linalg.matrix_rank", "tol"),
    ("random.t", "shape"),
    ("nn.softmax", "initial"),
    ("nn.log_softmax", "initial"),
    ("numpy.take_along_axis", "wrap_negative_indices"),
}


def test_every_overridden_function_has_a_row():
    overridden = set()
    for path in DROP_INS:
        ours, theirs = (importlib.import_module(f"{top}.{path}") for top in ("safenum", "jax"))
        overridden |= {
            f"{path}.{name}"
            for name in ours.__all__
            if hasattr(theirs, name)
            and inspect.isroutine(getattr(ours, name))
            and getattr(ours, name) is not getattr(theirs, name)
        }
    assert overridden == {row.path for row in EVERY_FUNCTION if row.stock_function}


@rows_that_jax_has
def test_signature_extends_jax(row):
    ours = inspect.signature(row.function).parameters
    for position, (name, theirs) in enumerate(
        inspect.signature(row.stock_function).parameters.items()
    ):
        if name.startswith("_"):
            continue
        if theirs.kind is not theirs.POSITIONAL_ONLY:
            assert ours[name].kind is not theirs.POSITIONAL_ONLY, name
        if theirs.kind is not theirs.KEYWORD_ONLY:
            mine = list(ours.values())[position]
            assert mine.kind is not theirs.KEYWORD_ONLY, name
            assert mine.name == name or theirs.kind is theirs.POSITIONAL_ONLY
        # Older versions spell the default dtype `float` or `int`, and newer ones None.
        if (
            theirs.default not in (theirs.empty, float, int)
            and (row.path, name) not in CHANGED_DEFAULTS
        ):
            assert ours[name].default == theirs.default, name
    if "accuracy" in ours:
        accuracy = ours["accuracy"]
        assert (accuracy.kind, accuracy.default) == (accuracy.KEYWORD_ONLY, "high")


def result_types(fun, operands, weak):
    def traced(*arrays):
        if weak:
            arrays = [x if x.dtype == np.uint32 else jnp.full(x.shape, 1.5) for x in arrays]
        return fun(*arrays)

    return [(a.shape, a.dtype, a.weak_type) for a in jax.make_jaxpr(traced)(*operands).out_avals]


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("either_x64", [False, *slow(True)], ids=["x32", "x64"], indirect=True)
@rows_that_jax_has
@pytest.mark.one_in(5)
def test_shape_dtype_and_weak_type_are_jaxs(row, rng, either_x64):
    compared = 0
    for dtype in ("weak", "bool", "int32", "bfloat16", "float32", "float64", "complex64"):
        operands = row.operands(rng, "float32" if dtype == "weak" else dtype)
        try:
            with standard_promotion():
                expected = result_types(row.stock, operands, dtype == "weak")
        except (TypeError, ValueError, NotImplementedError):
            continue
        if (
            "dct" in row.path
            and JAX_VERSION < (0, 10)
            and dtype in ("weak", "float64", "complex64")
        ):
            continue  # JAX dropped to float32 or dropped the imaginary part: bugs, not contracts
        if "fftfreq" in row.path and dtype == "complex64":
            continue  # a complex spacing is refused
        try:
            assert result_types(row.ours, operands, dtype == "weak") == expected, dtype
        except ValueError as refusal:  # strict promotion may refuse only what it refuses in JAX
            with pytest.raises(type(refusal), match="strict"):
                result_types(row.stock, operands, dtype == "weak")
        compared += 1
    assert compared >= 2


def assert_accurate(row, actual, exact):
    """Parts that are exactly zero come out of a transform as noise: the bound is normwise there."""
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(exact), strict=True):
        assert got.shape == want.shape
        noise = 2.0**-48 * float(np.max(np.abs(want), initial=0))
        for name in ("real", "imag"):
            ours = getattr(np.asarray(got), name).ravel()
            theirs = np.array([getattr(z, name) for z in want.flat], object)
            significant = np.abs(theirs) > noise
            assert_max_ulp(ours[significant], theirs[significant], row.ulp)
            assert (np.abs(ours[~significant]) <= 2 * noise).all()


def one_by_one(row, batched):
    results = [row.ours(*operands) for operands in zip(*batched, strict=True)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


@pytest.mark.parametrize("x64_is_on", [False, *slow(True)], ids=["as needed", "x64"])
@rows(NUMERIC, others=None)
@pytest.mark.one_in(5)
def test_eager_result_is_an_accurate_plain_array(row, rng, x64_is_on):
    operands = row.operands(rng)
    with x64(x64_is_on or row.is_double):
        result = row.ours(*operands)
    assert all(type(leaf) is type(jnp.zeros(1)) for leaf in jax.tree.leaves(result))
    assert_accurate(row, result, oracle.value(row.definition, operands))


@rows(ROWS, others="slow")
@pytest.mark.one_in(3)
def test_same_bits_under_jit_vmap_scan_and_checkpoint(row, rng):
    batched = row.operands(rng, batch=(BATCH,))
    expected = one_by_one(row, batched)

    @jax.jit
    def nested(*arrays):
        scanned = jax.lax.map(lambda xs: jax.checkpoint(row.ours)(*xs), arrays)
        mapped = jax.vmap(row.ours, -1)(*(jnp.moveaxis(x, 0, -1) for x in arrays))
        return scanned, mapped

    assert_all_same(nested(*batched), (expected, expected))


@rows(NUMERIC)
def test_constant_operands(row, rng):
    operands = row.operands(rng)
    assert_accurate(
        row, jax.jit(lambda: row.ours(*operands))(), oracle.value(row.definition, operands)
    )


@pytest.mark.guard
@rows([row for row in NUMERIC if row.is_double], others="slow")
def test_each_operand_as_a_constant(row, rng):
    """The batch is long enough to show a lost low word, which changes only some last bits."""
    batched, fun = row.operands(rng, batch=(24,)), jax.vmap(row.ours)
    for i, constant in enumerate(batched):
        mixed = jax.jit(lambda *xs, i=i, constant=constant: fun(*xs[:i], constant, *xs[i + 1 :]))
        assert_all_same(mixed(*batched), fun(*batched))


@pytest.mark.guard
@rows(NUMERIC, others="slow")
def test_transposed_constants_in_a_loop(row, rng):
    batched = row.operands(rng, batch=(3,))
    results = on_transposed_constants(jax.vmap(row.ours), *batched)
    for i, operands in enumerate(zip(*batched, strict=True)):
        result = jax.tree.map(itemgetter(i), results)
        assert_accurate(row, result, oracle.value(row.definition, operands))


@rows([row for row in NUMERIC if row not in special.ROWS], others="slow")
@pytest.mark.one_in(3)
def test_derivatives_to_second_order(row, rng):
    operands, tangents = (tuple(row.operands(rng)) for _ in range(2))
    cotangent = jax.tree.map(
        lambda y: draw(rng, y.shape, y.dtype), jax.eval_shape(row.ours, *operands)
    )

    def derivatives(fun, operands, tangents, cotangent):
        def pull_back(cotangent, *operands):
            return jax.vjp(jax.checkpoint(fun), *operands)[1](cotangent)

        def first_gradient(*arrays):
            """Of one operand: JAX itself would add up, in float32, the shares from several."""
            return pull_back(*arrays)[0]

        results = {
            "jvp": jax.jvp(fun, operands, tangents)[1],
            "grad": pull_back(cotangent, *operands),
            "grad of grad": jax.vjp(first_gradient, cotangent, *operands)[1](tangents[0]),
        }
        if row.linear:
            results["transpose"] = jax.linear_transpose(fun, *operands)(cotangent)
        return results

    arguments = operands, tangents, cotangent
    actual = jax.jit(lambda *a: derivatives(row.ours, *a))(*arguments)
    exact = oracle.derivatives(row.definition, *arguments)
    assert_accurate(row, actual, exact | ({"transpose": exact["grad"]} if row.linear else {}))


@rows(special.ROWS, others="slow")
def test_derivatives_of_a_special_function_to_second_order(row, rng):
    """Its slopes are rounded before they meet a tangent, so each operand moves alone, by 1."""
    operands = row.operands(rng)
    last, ones = len(operands) - 1, [np.ones_like(x) for x in operands]

    def total(*xs):
        return jax.checkpoint(row.ours)(*xs).sum()

    def derivatives(*xs):
        every = range(len(xs))
        forward = [jax.jacfwd(row.ours, i)(*xs) for i in every]
        second = jax.grad(lambda *xs: jax.grad(total)(*xs).sum(), last)(*xs)
        return forward, jax.grad(total, every)(*xs), second

    forward, backward, second = jax.jit(derivatives)(*operands)
    exact = oracle.derivatives(row.definition, operands, ones, np.ones(2))
    bound = 2 if row.is_double else 1
    for x, jacobian, got, want in zip(operands, forward, backward, exact["grad"], strict=True):
        jacobian = np.asarray(jacobian, float)
        if x.ndim:
            assert_max_ulp(got, want, bound)
            np.testing.assert_array_equal(jacobian, np.diag(got))
        else:  # the gradient of a shared parameter is the sum of its slopes, rounded once
            assert got == jacobian.sum().astype(x.dtype)
            assert abs(jacobian.sum() - want) <= bound * np.finfo(x.dtype).eps * abs(jacobian).sum()
    want = exact["grad of grad"][-1].astype(float)
    np.testing.assert_allclose(second, want, 256 * np.finfo(row.dtype).eps)


def hard_operands(row, rng):
    """Finite, with zeros, ties, and sizes from all over the range."""
    for change in (
        lambda x: x * 0,
        lambda x: x * 0 + 0.1,
        np.round,
        lambda x: np.where(rng.random(x.shape) < 0.3, 0, x),
        lambda x: x * 10.0 ** rng.integers(15, 38),
        lambda x: x * 10.0 ** -rng.integers(15, 37),
        lambda x: x * 10.0 ** rng.integers(-30, 30, x.shape),
    ) * 4:
        yield [np.asarray(change(x), x.dtype) for x in row.operands(rng)]


@rows([row for row in NUMERIC if row.stock_function and not row.is_double])
@pytest.mark.one_in(3)
def test_a_gradient_is_finite_where_jaxs_and_the_true_one_are(row, rng):
    """JAX's function in float64 tells whether the true one is in range."""
    if row.path.endswith(("lstsq", "pinv")):
        pytest.skip("JAX drops small columns in float64 too, so it is no oracle")

    def gradient(fun):
        return jax.jit(jax.grad(lambda xs: sum(y.real.sum() for y in jax.tree.leaves(fun(*xs)))))

    ours, stock = gradient(row.ours), gradient(row.stock)
    for operands in hard_operands(row, rng):
        gradients = ours(operands)
        is_finite = all(np.isfinite(g).all() for g in gradients)
        if is_finite or not np.isfinite(row.ours(*operands)).all():
            continue
        if row.path.endswith(("svd", "eigh")) and np.linalg.matrix_rank(operands[0]) < 2:
            continue  # the vectors for the value 0 have no derivative, and JAX's is noise
        with standard_promotion():
            narrow = stock(operands)
            with x64(True):
                wide = stock([x.astype(np.result_type(x, np.float64)) for x in operands])
        for got, jaxs, true in zip(gradients, narrow, wide, strict=True):
            is_promised = np.isfinite(jaxs) & (np.abs(np.asarray(true)) <= np.finfo("f4").max)
            assert np.isfinite(got)[is_promised].all(), operands


@rows(ROWS, others="slow")
def test_sharded_and_in_shard_map(row, rng):
    batched = row.operands(rng, batch=(BATCH,))
    expected, split = one_by_one(row, batched), PartitionSpec("d")

    def both(fun, *arrays):
        mapped = jax.vmap(fun)
        each = shard_map(mapped, mesh=mesh(), in_specs=split, out_specs=split)
        return mapped(*arrays), each(*arrays)

    sharded = jax.device_put(batched, NamedSharding(mesh(), split))
    actual = row.unless_jax_refuses(lambda f: jax.jit(both, static_argnums=0)(f, *sharded))
    assert_all_same(actual, (expected,) * 2)


@needs_explicit_sharding
@rows(ROWS)
def test_explicit_sharding(row, rng):
    batched = row.operands(rng, batch=(BATCH,))
    expected = one_by_one(row, batched)
    with jax.set_mesh(mesh(explicit=True)):
        sharded = jax.device_put(batched, PartitionSpec("d"))
        actual = row.unless_jax_refuses(lambda f: jax.jit(jax.vmap(f))(*sharded))
    assert_all_same(actual, expected)


@rows(ROWS)
@pytest.mark.one_in(3)
def test_export_with_a_symbolic_batch_for_several_platforms(row, rng):
    batched = row.operands(rng, batch=(BATCH,))
    pytest.importorskip("flatbuffers")
    (size,) = jax.export.symbolic_shape("b")
    specs = [jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype) for x in batched]
    exported = row.unless_jax_refuses(
        lambda f: export(jax.vmap(f), *specs, platforms=("cpu", "cuda"))
    )
    actual = jax.export.deserialize(exported.serialize()).call(*batched)
    assert_all_same(actual, one_by_one(row, batched))


@rows(EVERY_FUNCTION, others=None)
def test_bad_arguments_name_the_function(row, rng):
    operands = row.operands(rng)
    takes_lists = row.path.startswith(("scipy.linalg.", "numpy.fft.ihfft"))
    name = row.path.rpartition(".")[2]
    with pytest.raises((TypeError, ValueError), match=name):
        row.ours("text" if takes_lists else [operands[0].tolist()], *operands[1:])
    if "accuracy" in inspect.signature(row.function).parameters:
        with pytest.raises(
            ValueError, match=rf"{row.function.__module__}.{row.function.__name__}.*'best'.*highest"
        ):
            row.call(lambda *a, **k: row.function(*a, **k, accuracy="best"), *operands)


@pytest.mark.skipif(JAX_VERSION < (0, 12), reason="this JAX cannot compile their gradients")
@pytest.mark.parametrize("mark", ["reduced", "unreduced"])
@rows([row for row in NUMERIC if row.stock_function])
def test_reduced_and_unreduced_operands(row, mark, rng):
    operands, spec = row.operands(rng), PartitionSpec(**{mark: {"d"}})

    def marked(fun, *arrays):
        return fun(*(jax.reshard(x, spec) for x in arrays))

    def with_gradient(fun):
        def both(*arrays):
            result, pull_back = jax.vjp(fun, *arrays)
            return result, pull_back(result)

        return jax.jit(both)

    def type_of(fun):
        return jax.make_jaxpr(partial(marked, fun))(*operands).out_avals[0].sharding.spec

    with jax.set_mesh(mesh(explicit=True)):
        try:
            with standard_promotion():
                expected = type_of(row.stock)
        except Exception:
            pytest.skip("JAX's own function cannot do this")
        assert type_of(row.ours) == expected
        whole = with_gradient(lambda *x: jax.reshard(marked(row.ours, *x), PartitionSpec()))
        actual = whole(*jax.device_put(operands, PartitionSpec()))
    jax.tree.map(np.testing.assert_array_equal, actual, with_gradient(row.ours)(*operands))


def memory(fun, shape, dtype):
    """The bytes of its temporaries, and of all that it holds. Nothing is run."""
    lowered = jax.jit(fun).lower(jax.ShapeDtypeStruct(shape, dtype))
    # Buffers are assigned before the machine code is optimised.
    sizes = lowered.compile({"xla_backend_optimization_level": 0}).memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    return sizes.temp_size_in_bytes, sizes.temp_size_in_bytes + held


@pytest.mark.parametrize("order", [1, -1], ids=["tall", "wide"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=pytest.mark.slow if row.path in HUNGRY else pytest.mark.exhaustive)
        for row in ROWS
        if not row.is_double
    ],
    ids=str,
)
def test_memory_has_the_order_of_jaxs(row, dtype, order):
    small, large = ((n, 16)[::order] for n in (16_000, 160_000))
    ours = at_size(row, row.function)
    with x64(dtype == "float64"), standard_promotion():
        (_, before), (temporary, _) = memory(ours, small, dtype), memory(ours, large, dtype)
        assert temporary <= 12 * before
        if row.stock_function:
            assert temporary <= 16 * memory(at_size(row, row.stock_function), large, dtype)[1]
