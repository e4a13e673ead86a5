"""Rounding, against the definition, against gfloat, and by enumerating formats and bits."""

import re

import jax
import jax.export
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec as P

import safenum
from safenum import reference
from tests.samplers.random_bits import documented_bits
from tests.support import (
    JAX_VERSION,
    ON_CPU,
    any_floats,
    assert_all_same,
    assert_same,
    export,
    mesh,
    needs_explicit_sharding,
    shard_map,
    slow,
)

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|overflow) encountered")

FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"]
FORMATS = ["float32", "bfloat16", "float16", *(f"float8_{name}" for name in FLOAT8)]
FORMATS += ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
PEERS = {
    "float32": "binary32",
    "bfloat16": "bfloat16",
    "float16": "binary16",
    "float8_e5m2": "ocp_e5m2",
    "float8_e4m3fn": "ocp_e4m3",
    "float6_e2m3fn": "ocp_e2m3",
    "float6_e3m2fn": "ocp_e3m2",
    "float4_e2m1fn": "ocp_e2m1",
}
KEY = np.array([0, 7], "u4")


def held(name):
    try:
        jnp.asarray(np.zeros(1, name))
    except (TypeError, RuntimeError):
        return False
    return True


def readable(name):
    try:
        jnp.asarray(np.zeros(1, name)).astype("f4")
    except (TypeError, RuntimeError):
        return False
    return True


def formats(*usual):
    """The others are left to the slow run."""
    cases = [*usual, *slow(*(name for name in FORMATS if name not in usual))]
    return pytest.mark.parametrize("target", cases, indirect=True)


@pytest.fixture(params=FORMATS)
def target(request):
    if not held(request.param):
        pytest.skip("this JAX has no arrays of that type")
    return np.dtype(request.param)


def random_bits(rng, shape):
    """A third of them are the least or the greatest."""
    bits = rng.integers(0, 2**32, shape, dtype=np.uint32)
    return np.choose(rng.integers(0, 6, shape), [bits * 0, ~(bits * 0), *[bits] * 4])


def magnitudes(target, rng=None):
    """Every finite one in order, as doubles; or, given `rng`, a sample of a large format's."""
    info, unsigned = ml_dtypes.finfo(target), f"u{target.itemsize}"
    last = int(np.array(info.max, target).view(unsigned))
    if rng is None or last < 256:
        codes = np.arange(last + 1)
    else:
        edges = np.array([1, 2**info.nmant, 2 ** (info.nmant + 1), last - 1])[:, None] + [-1, 0, 1]
        codes = np.concatenate([edges.ravel(), rng.integers(0, last, 60)])
    return codes.astype(unsigned).view(target).astype("f8")


def hard_inputs(rng, target, source):
    """The format's numbers and midpoints, the source's numbers beside those, and any others."""
    info, grid = ml_dtypes.finfo(target), magnitudes(target, rng)
    ulp = 2.0 ** (np.frexp(np.maximum(grid, float(info.tiny)))[1] - 1 - info.nmant)
    points = np.concatenate([grid, grid + ulp / 2, [np.inf, 2.0**info.maxexp]]).astype(source)
    codes = points.view(f"u{points.itemsize}")
    inside = (grid + ulp * rng.random(grid.size)).astype(source)
    x = np.concatenate([points, (codes + 1).view(source), (codes - 1).view(source), inside])
    return np.concatenate([np.where(rng.random(x.size) < 0.5, x, -x), points[[0, -2]] * -1,
                           any_floats(rng, 100, source)]).astype(source)  # fmt: skip


def every_way(bits, x, target, module):
    return [
        rounded
        for saturate in (False, True)
        for rounded in (
            module.round_nearest(x, target, saturate=saturate),
            module.stochastic_round_bits(bits, x, target, saturate=saturate),
        )
    ]


@formats("bfloat16", "float8_e4m3fn")
def test_matches_the_definition(rng, target, x64_on):
    xs = [hard_inputs(rng, target, source) for source in ("f8", "f4")]
    bits = [random_bits(rng, x.shape) for x in xs]

    def run(module, bits, xs):
        return [every_way(*pair, target, module) for pair in zip(bits, xs, strict=True)]

    assert_all_same(jax.jit(lambda *a: run(safenum, *a))(bits, xs), run(reference, bits, xs))


@formats("bfloat16", "float16", "float8_e4m3fnuz", "float8_e5m2", "float6_e3m2fn")
def test_every_16_bit_number_rounds_as_in_ml_dtypes(target):
    """ml_dtypes rounds once from float32, which holds them all."""
    xs = [np.arange(2**16, dtype="u2").view(source) for source in ("bfloat16", "float16")]
    if ml_dtypes.finfo(target).bits < 8:  # the sign of a NaN would show, and casts may drop it
        xs = [x[~np.isnan(x)] for x in xs]
    actual = jax.jit(lambda xs: [safenum.round_nearest(x, target) for x in xs])(xs)
    assert_all_same(actual, [x.astype("f4").astype(target) for x in xs])


@formats("float32", "bfloat16", "float16", "float8_e5m2fnuz", "float4_e2m1fn")
def test_every_gap_switches_at_the_exact_threshold(rng, target):
    """A double k / 2^32 of the way across a gap goes up for exactly the k greatest bits."""
    if target == np.float32:
        down = magnitudes(target, rng)
        down = down[down < np.finfo("f4").max]
        up, step = np.nextafter(down.astype("f4"), np.float32(np.inf)).astype("f8"), 2**3
    else:
        down, up, step = magnitudes(target)[:-1], magnitudes(target)[1:], 1
    k = rng.integers(1, 2**32 // step, down.size) * step
    x = np.stack([down, down + (up - down) * k / 2**32, down + (up - down) * k / 2**32, -up])
    bits = np.stack([k * 0 + 2**32 - 1, 2**32 - k - 1, 2**32 - k, k * 0 + 2**32 - 1]).astype("u4")
    expected = np.stack([down, down, up, -up]).astype(target)
    assert_same(safenum.stochastic_round_bits(bits, x, target), expected)


@pytest.mark.parametrize("name", PEERS)
def test_agrees_with_gfloat(rng, name):
    if not held(name):
        pytest.skip("this JAX has no arrays of that type")
    gfloat = pytest.importorskip("gfloat")
    peer = getattr(pytest.importorskip("gfloat.formats"), f"format_info_{PEERS[name]}")
    x = hard_inputs(rng, np.dtype(name), "f8")
    x = x[(np.abs(x) > 1e-60) & (np.abs(x) < 1e60)]
    bits, mode = random_bits(rng, x.shape), gfloat.RoundMode.StochasticFastest
    expected = [
        gfloat.round_ndarray(peer, x, sat=True),
        gfloat.round_ndarray(peer, x, mode, True, bits.astype("i8"), 32),
    ]
    actual = jax.jit(lambda bits: every_way(bits, x, name, safenum)[2:])(bits)
    assert_all_same(actual, [y.astype(name) for y in expected])


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_exactly_unbiased_over_all_bits(rng, name):
    """At most 16 bits are discarded, so only the upper 16 random bits can matter."""
    x, info = hard_inputs(rng, np.dtype(name), "f4"), jnp.finfo(name)
    x = x[(np.abs(x) <= float(info.max)) & (np.abs(x) >= (name == "float16") * 2.0**-17)][::5]
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    down, up = reference.neighbours(x, name)
    for lower in (0, 0xFFFF):
        y = np.asarray(safenum.stochastic_round_bits(*np.broadcast_arrays(upper | lower, x), name))
        assert ((y.view("u2") == down.view("u2")) | (y.view("u2") == up.view("u2"))).all()
        np.testing.assert_array_equal(y.astype(float).mean(0), x)


@pytest.mark.parametrize(
    ("x", "name", "saturate", "expected"),
    [
        (1 + 2**-8 + 2**-30, "bfloat16", False, 1.0078125),
        (1 + 2**-11 + 2**-30, "float16", False, 1.0009765625),
        (2.0**-130, "bfloat16", False, 2.0**-130),
        (500.0, "float8_e4m3fn", True, 448),
        (500.0, "float8_e4m3fn", False, np.nan),
        (2**24 + 2**16 + 1, "bfloat16", False, 2**24 + 2**17),
        (2**63 + 2**39 + 1, "float32", False, 2**63 + 2**40),
        (True, "float16", False, 1),
    ],
)
def test_what_a_cast_gets_wrong(x, name, saturate, expected):
    assert_same(safenum.round_nearest(x, name, saturate=saturate), np.array(float(expected), name))


def test_what_noise_and_truncation_get_wrong():
    assert np.isnan(safenum.stochastic_round(KEY, np.uint32(0x7FFFFFFF).view("f4")))
    y = safenum.stochastic_round(KEY, np.full(2**16, 0.3 * 2**-24, "f4"), "float16")
    assert abs(np.asarray(y, float).mean() * 2**24 - 0.3) < 5 * np.sqrt(0.3 * 0.7 / y.size)


def test_integers_round_once(either_x64):
    """With x64 off, the 64-bit ones are constants on the host."""
    near_ties = [
        sign * ((1 << top) + (odd << (top - kept)) + nudge)
        for top in (11, 15, 23, 24, 25, 30, 31, 52, 53, 54, 62, 63)
        for kept in (3, 8, 11, 24)
        if kept <= top
        for odd in (1, 3)
        for nudge in (-1, 0, 1)
        for sign in (1, -1)
    ]
    xs = []
    for info in map(np.iinfo, ("i1", "u2", "i4", "u4", "i8", "u8")):
        inside = [n for n in near_ties if info.min <= n <= info.max]
        xs.append(np.array([0, info.min, info.max, *inside], info.dtype))
    host, device = ([], xs) if either_x64 else (xs[4:], xs[:4])
    names = ["float32", "bfloat16"]
    actual = jax.jit(lambda xs: [safenum.round_nearest(x, t) for x in xs + host for t in names])
    assert_all_same(actual(device), [reference.round_nearest(x, t) for x in xs for t in names])


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_constant_operands(rng, name):
    x = hard_inputs(rng, np.dtype(name), "f4")
    bits = random_bits(rng, x.shape)
    actual = jax.jit(lambda: every_way(bits, x, name, safenum))()
    assert_all_same(actual, every_way(bits, x, name, reference))


@pytest.mark.parametrize("source", ["float32", "bfloat16", "float16"])
def test_computed_operand_and_widened_result(rng, source):
    a, b = rng.standard_normal((2, 499)).astype(source)
    bits = random_bits(rng, 499)

    def run(module, a, b):
        return [
            module.stochastic_round_bits(bits, a * b, t).astype("f4") for t in ("f4", "bfloat16")
        ]

    assert_all_same(jax.jit(lambda *x: run(safenum, *x))(a, b), run(reference, a, b))


@pytest.mark.parametrize("source", ["bfloat16", "float16", "float8_e4m3fn"])
def test_an_operand_cast_in_the_same_jit_is_seen_rounded(rng, source):
    x = rng.standard_normal(99).astype("f4")
    actual = jax.jit(lambda x: safenum.round_nearest(x.astype(source), "f4"))(x)
    assert_same(actual, np.asarray(jnp.asarray(x).astype(source)).astype("f4"))


def addends(rng, target, wide):
    """Pairs that cancel, that lie any distance apart, and that straddle each edge of the range."""
    a = rng.choice(magnitudes(target, rng), 1500) * rng.choice([-1, 1], 1500)
    noise = rng.standard_normal(a.size)
    small = noise * 2.0 ** rng.integers(-70, 3, a.size)
    edges = rng.choice(hard_inputs(rng, target, "f8"), a.size)
    choices = [a * small, -a * (1 + small), edges - a, edges, any_floats(rng, a.size, wide)]
    b = np.choose(rng.integers(0, 5, a.size), [x.astype("f8") for x in choices])
    info = ml_dtypes.finfo(target)
    top, least = float(info.max), float(info.smallest_subnormal)
    half = 2.0 ** (np.frexp(top)[1] - 2 - info.nmant)
    special = np.array([0, least, 1, half, top, top + half, 1e-300, 1e300, np.inf, np.nan])
    special = np.concatenate([special, -special])
    left, right = (x.ravel() for x in np.meshgrid(special, special))
    return np.append(a, left).astype(target), np.append(b, right).astype(wide)


@formats("float32", "bfloat16", "float8_e4m3fn", "float6_e2m3fn")
@pytest.mark.one_in(3)
def test_add_rounds_the_exact_sum(rng, target):
    """With x64 off, a float64 addend is a constant on the host."""
    if not readable(target):
        with pytest.raises(TypeError, match=f"cannot compute with a, of type {target}"):
            safenum.stochastic_add(KEY, np.ones(1, target), 1.0)
        return
    pairs = [addends(rng, target, wide) for wide in (target, "f4", "f8")]
    a, b = ([pair[i] for pair in pairs] for i in (0, 1))
    actual = jax.jit(lambda a, narrow: safenum.stochastic_add(KEY, a, [*narrow, b[2]]))(a, b[:2])
    for i, got in enumerate(actual):
        bits = documented_bits(KEY, b"rond", i, got.size)[:, 0]
        want = reference.stochastic_add_bits(bits, a[i], b[i])
        # Without NaN in the format, the sign of a NaN would show, and IEEE 754 leaves that open.
        keep = ~np.isnan(a[i].astype("f8") + b[i].astype("f8")) | np.isnan(want)
        assert_same(np.asarray(got)[keep], want[keep])


@pytest.mark.parametrize("name", ["float32", *slow("float16")])
def test_add_is_exact_to_the_last_random_bit(rng, name, x64_on):
    """Each addend is the least that its element's bits carry up, or the double below that."""
    a = rng.choice(magnitudes(np.dtype(name), rng), 999).astype(name)
    a = np.where(a == jnp.finfo(name).max, a * 0, a).astype(name)
    above = (a.view(f"u{a.itemsize}") + 1).view(name)
    gap = above.astype("f8") - a.astype("f8")
    least = gap * (1 - documented_bits(KEY, b"rond", 0, a.size)[:, 0] / 2**32)
    add = jax.jit(safenum.stochastic_add)
    assert_same(add(KEY, a, least), above)
    assert_same(add(KEY, a, np.nextafter(least, 0)), a)
    assert_same(add(KEY, above, least - gap), above)
    assert_same(add(KEY, above, np.nextafter(least - gap, -np.inf)), a)


def test_add_sees_a_sum_just_past_the_last_tie():
    a = np.array([0, 2**-9], "float8_e4m3fn")
    assert_same(safenum.stochastic_add(KEY, a, 464.0), np.array([448, np.nan], a.dtype))
    a = np.full(2, 448, a.dtype)
    b = np.array([16, 16 + 2.0**-48])
    assert_same(safenum.stochastic_add(KEY, a, b), np.array([448, np.nan], a.dtype))


def test_add_broadcasts_computed_and_constant_operands(rng):
    a, b, c = rng.standard_normal((3, 9)).astype("f4")
    bits = documented_bits(KEY, b"rond", 0, 81)[:, 0].reshape(9, 9)
    actual = jax.jit(lambda b, c: safenum.stochastic_add(KEY, a[:, None], b * c))(b, c)
    assert_same(actual, reference.stochastic_add_bits(bits, a[:, None], b * c))


def test_leaf_i_uses_stream_i(rng):
    x = rng.standard_normal(60)
    tree = {"a": x.astype("f4"), "b": [None, x.astype("f4").reshape(6, 10), x], "c": x[:0]}
    rounded = safenum.stochastic_round(KEY, tree, "float16")
    assert jax.tree.structure(rounded) == jax.tree.structure(tree)
    for i, (got, leaf) in enumerate(zip(*map(jax.tree.leaves, (rounded, tree)), strict=True)):
        bits = documented_bits(KEY, b"rond", i, 60)[: leaf.size, 0].reshape(leaf.shape)
        assert_same(got, reference.stochastic_round_bits(bits, leaf, "float16"))
    assert safenum.stochastic_round(KEY, {}) == safenum.stochastic_add(KEY, {}, {}) == {}


@pytest.mark.skipif(JAX_VERSION < (0, 5), reason="this JAX compiles every fusion apart")
@pytest.mark.skipif(not ON_CPU, reason="reads the CPU compiler's fusions")
def test_no_fusion_names_its_leaf():
    """Equal fusions share a kernel, so compile time follows the shapes, not the leaves."""
    text = jax.jit(safenum.stochastic_round).lower(KEY, [ONES] * 6).compile().as_text()
    assert set(re.findall(r"slice=\{\[(\d+):", text)) == {"0", "1", "2"}
    # 20 rounds for each leaf, and for the two blocks that make the keys of all.
    assert text.count(" shift-left(") < 20 * (6 + 2 + 1)


def test_keys_give_independent_fair_draws():
    x, keys = jnp.full(2**16, 1 + 2.0**-9), jax.random.split(jax.random.key(0))
    first, second = np.asarray(jax.vmap(safenum.stochastic_round, (0, None))(keys, x)) > 1
    for events, p in ((first, 1 / 4), (first & second, 1 / 16), (first[::2] & first[1::2], 1 / 16)):
        assert abs(events.mean() - p) < 5 * np.sqrt(p * (1 - p) / events.size)


def round_and_add(x, key=KEY):
    a = safenum.round_nearest(x, "bfloat16")
    return a, safenum.stochastic_round(key, x), safenum.stochastic_add(key, a, x)


def test_gradients_are_those_of_casts(rng):
    x, t = rng.standard_normal((2, 9)).astype("f4")
    cast = t.astype("bfloat16")
    tangents = jax.jit(lambda t: jax.jvp(round_and_add, (x,), (t,))[1])(cast.astype("f4"))
    assert_all_same(tangents, [cast, cast, cast + cast])
    assert_same(
        jax.jit(lambda c: jax.vjp(round_and_add, x)[1]((c, c, c))[0])(cast), 4 * cast.astype("f4")
    )
    spread = jax.jit(jax.grad(lambda a: safenum.stochastic_add(KEY, a, np.ones(5)).sum()))
    assert spread(np.float32(1)) == 5


def test_gradient_of_a_replicated_operand_with_a_key_for_each_device():
    def total(x):
        local = lambda keys, x: safenum.stochastic_round(keys[0], x).astype("f4")  # noqa: E731
        keys = jax.random.split(KEY, mesh().size)
        return shard_map(local, mesh=mesh(), in_specs=(P("d"), P()), out_specs=P("d"))(
            keys, x
        ).sum()

    assert_same(jax.jit(jax.grad(total))(np.ones(3, "f4")), np.full(3, mesh().size, "f4"))


@pytest.mark.parametrize("explicit", [False, pytest.param(True, marks=needs_explicit_sharding)])
def test_sharding_changes_no_value(rng, explicit):
    x = rng.standard_normal((16, 5)).astype("f4")
    sharding = NamedSharding(mesh(explicit), P("d"))
    actual = jax.jit(round_and_add)(jax.device_put(x, sharding))
    assert_all_same(actual, jax.jit(round_and_add)(x))
    assert all(y.sharding.is_equivalent_to(sharding, 2) for y in actual)


def test_export_with_a_symbolic_length(rng):
    x = rng.standard_normal((16, 5)).astype("f4")
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 5"), "f4")
    assert_all_same(export(round_and_add, spec).call(x), jax.jit(round_and_add)(x))


BITS, ONES = np.zeros(2, "u4"), np.ones(2, "f4")


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        ("stochastic_round_bits", (BITS.astype("u8"), ONES), TypeError, "uint32, got uint64"),
        ("stochastic_round_bits", (BITS.astype("i4"), ONES), TypeError, "uint32, got int32"),
        ("stochastic_round_bits", (BITS[:1], ONES), ValueError, r"\(1,\) but x has shape \(2,\)"),
        ("stochastic_round_bits", (BITS, ONES + 0j), TypeError, "floating-point, got complex"),
        ("stochastic_round_bits", (BITS, ONES, "int8"), ValueError, "cannot round into int8"),
        ("stochastic_round", (KEY, {"n": BITS}), TypeError, r"x\['n'\] must be .* got uint32"),
        ("stochastic_round", (KEY, KEY[0] * 1.0, "f8"), ValueError, "cannot round into float64"),
        ("stochastic_round", (KEY, [jax.random.key]), TypeError, "ndarray or scalar"),
        ("round_nearest", (ONES, "float8_e8m0fnu"), ValueError, "a signed float8"),
        ("round_nearest", (ONES, "complex64"), ValueError, "cannot round into complex64"),
        ("round_nearest", (2**64, "f4"), OverflowError, "does not fit in 64 bits"),
        ("stochastic_add", (KEY, 1.0, ONES), ValueError, "into float64; the dtype of a should"),
        ("stochastic_add", (KEY, ONES, BITS), TypeError, "b must be .* got uint32"),
        ("stochastic_add", (KEY, [ONES], ONES), ValueError, "one leaf for each leaf"),
        ("stochastic_add", (KEY, ONES, np.ones(3)), TypeError, r"\(2,\) but b has shape \(3,\)"),
    ],
)
def test_bad_arguments(function, arguments, error, message):
    with pytest.raises(error, match=f"safenum.{function}.*{message}"):
        getattr(safenum, function)(*arguments)


def test_a_format_that_jax_cannot_hold_is_refused():
    missing = [name for name in FORMATS if not held(name)]
    if not missing:
        pytest.skip("this JAX holds every format")
    for name in missing:
        with pytest.raises(ValueError, match=f"has no {name} arrays"):
            jax.jit(safenum.round_nearest, static_argnums=1)(ONES, name)
