"""Cases for the rules that move or combine elements, with each value of each parameter."""

import itertools
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

from tests.conformance.case import Case
from tests.support import shard_map

PLACES = np.array([4, 0, 4, 9, 4, 1, 77, 4], "i4")
BOTH = (False, True)
CASES = {}


def two_devices():
    return Mesh(np.array(jax.devices()[:2]), ("d",))


def add(name, fun, *shapes, with_complex=False, **options):
    CASES[name] = case = Case(fun, shapes, **options)
    if with_complex:
        changes = {"is_complex": True, "keeps_signs": False, "spans_devices": False}
        CASES[f"complex {name}"] = replace(case, **changes)


# Moves


def _moves(x):
    stacked = jnp.stack([x, -x]), jnp.stack([x, x], 2)
    return [
        *(lax.rev(x, [axis]) for axis in (0, 1)),
        *(lax.concatenate([x, -x], axis) for axis in (0, 1)),
        *(lax.pad(x, x[0, 0], [(1, -1, 0), (0, 2, inner)]) for inner in (0, 1)),
        *(x[1:3], x[::2, 1:], x.reshape(6, 4), lax.reshape(x, (2, 12), (1, 0)), x.T),
        *(x[None].squeeze(0), x[:, None].squeeze(1), jnp.tile(x, 2), jnp.tile(x, (2, 1))),
        *(*stacked, stacked[0].transpose(2, 0, 1), jnp.split(x, 2), jnp.split(x, 3, 1)),
        *(list(x), lax.broadcast(x, (2,)), lax.stop_gradient(x), jnp.copy(x)),
        *(lax.dynamic_slice(x, (3, 1), (n, 2)) for n in (1, 2)),
        lax.dynamic_update_slice(x, x[:2, :2], (1, 9)),
        *(lax.broadcasted_iota(x.dtype, (2, 3 + axis), axis) for axis in (0, 1)),
    ]


def _labels(x):
    from jax.ad_checkpoint import checkpoint_name
    from jax.experimental.layout import Layout, with_layout_constraint
    from jax.experimental.xla_metadata import set_xla_metadata

    x = lax.optimization_barrier(checkpoint_name(lax.stage(x), "x"))
    x = with_layout_constraint(set_xla_metadata(jax.device_put(x), a="b"), Layout((1, 0)))
    return lax.with_sharding_constraint(x, NamedSharding(two_devices(), P("d"))), *jnp.unstack(
        x, axis=1
    )


def _gathers(x):
    fills = (x.at[PLACES].get(mode="fill", fill_value=fill) for fill in (3, -np.inf, None))
    sorted_places = {"indices_are_sorted": True, "unique_indices": True}
    others = x.at[PLACES].get(mode="clip"), x[:, PLACES % 2], x.at[PLACES[1:3]].get(**sorted_places)
    return *fills, *others


moved = partial(add, keeps_signs=True, with_complex=True)
moved("moves", _moves, (4, 6), spans_devices=True)
add("labels", _labels, (4, 6), keeps_signs=True, twin=lambda x: (x, *x.T), needs_two_devices=True)
moved("gather", _gathers, (10, 2), spans_devices=True)
add(
    "frexp and ldexp",
    lambda x: (jnp.frexp(x), jnp.ldexp(x, -3)),
    (12,),
    keeps_signs=True,
    kinds=("ordinary", "graded", "zeros", "special", "huge"),
)


def _in_bits(x, bits):
    fraction, exponent = jnp.frexp(x)
    return jnp.ldexp(jnp.rint(fraction * 2**bits), exponent - bits)


add(
    "reduce_precision",
    lambda x: (lax.reduce_precision(x, 5, 3), lax.reduce_precision(x, 8, 6)),
    (12,),
    twin=lambda x: (_in_bits(x, 4), _in_bits(x, 7)),
    kinds=("ordinary", "zeros", "special"),
)
add(
    "platform_dependent",
    lambda x: [
        lax.platform_dependent(x, cpu=jnp.negative, default=jnp.negative),
        lax.platform_dependent(x, tpu=jnp.abs, default=jnp.positive),
    ],
    (4,),
)

# Orders and extremes


def _sorts(x, y):
    whole = jnp.floor(x)
    return [
        *(lax.sort(x, axis) for axis in (0, 1)),
        *(lax.sort((whole, y), 0, num_keys=count) for count in (1, 2)),
        lax.sort(x, 0, is_stable=False) + 0 * y,
    ]


def _top(x):
    return lax.top_k(abs(x), 3), lax.top_k(abs(x), 1, axis=0, is_stable=False)[0]


ordered = partial(add, spans_devices=True)
ordered("sort", _sorts, (8, 3), (8, 3))
ordered("top_k", lambda x: lax.top_k(abs(x).T, 3), (8, 3))
add("top_k with options", _top, (4, 6))
for name, axes in itertools.product(("max", "min"), [(0,), (0, 1)]):
    reduce = partial(getattr(jnp, name), axis=axes)
    ordered(f"reduce_{name} {axes}", reduce, (8, 3), with_complex=axes == (0,))
ordered("argmax", lambda x: (lax.argmax(x, 0, "int32"), lax.argmax(x, 1, "int8")), (8, 3))
ordered("argmin", lambda x: (lax.argmin(x, 0, "int32"), lax.argmin(x, 1, "int8")), (8, 3))


def _prefixes(fun, x):
    return fun(x, 0), fun(x, 1, reverse=True)


ordered("cummax", partial(_prefixes, lax.cummax), (8, 3))
ordered("cummin", partial(_prefixes, lax.cummin), (8, 3))

# Sums and products

summed = partial(add, scale="terms", spans_devices=True, with_complex=True)
summed(
    "reduce_sum",
    lambda x: [lax.reduce(x, x.dtype.type(0), lax.add, a) for a in ([0], [1], [0, 1])],
    (40, 3),
)
summed("cumsum", partial(_prefixes, lax.cumsum), (12, 3))
multiplied = partial(add, inside="double", steps=8, with_complex=True, structure="factor")
multiplied(
    "reduce_prod", lambda x: [lax.reduce(x, x.dtype.type(1), lax.mul, [a]) for a in (0, 1)], (4, 3)
)
multiplied("cumprod", partial(_prefixes, lax.cumprod), (4, 3))
add(
    "cumlogsumexp",
    partial(_prefixes, lax.cumlogsumexp),
    (8, 3),
    scale="norm",
    inside="double",
    steps=8,
)
add(
    "reduce",
    lambda x: [lax.reduce(x, x.dtype.type(0), lambda a, b: b + a, [a]) for a in (0, 1)],
    (8, 3),
    scale="terms",
    inside="own",
    steps=4,
)


def _dot(a, b, summed=((1,), (0,)), batch=((), ()), **options):
    return lax.dot_general(a, b, (summed, batch), **options)


summed("dot_general, thin", partial(_dot, precision="highest"), (6, 20), (20,))
summed(
    "dot_general, batched",
    partial(_dot, summed=((1,), (2,)), batch=((2,), (0,))),
    (4, 3, 2),
    (2, 4, 3),
)
summed(
    "dot_general, large",
    lambda a, b: _dot(a, b)[::13, ::3],
    *((40, 38), (38, 40)),
    twin=lambda a, b: a[::13] @ b[:, ::3],
)
add(
    "dot_general into float32",
    lambda a, b: _dot(a, b, preferred_element_type=jnp.promote_types(a.dtype, "float32")),
    *((4, 5), (5, 3)),
    scale="terms",
)


def _ragged_dots(a, b, c):
    numbers = lax.RaggedDotDimensionNumbers((([0], [0]), ([], [])), [0], [])
    sizes, wide = np.array([3, 0, 2], "i4"), jnp.promote_types(a.dtype, "float32")
    by_group = lax.ragged_dot_general(a, c, sizes, numbers, preferred_element_type=wide)
    return lax.ragged_dot(a, b, sizes), by_group


def _group_by_group(a, b, c):
    by_row = jnp.concatenate([a[:3] @ b[0], a[3:5] @ b[2], jnp.zeros((1, 2), a.dtype)])
    return by_row, jnp.stack([a[:3].T @ c[:3], jnp.zeros((4, 2), a.dtype), a[3:5].T @ c[3:5]])


ROWS, COLUMNS = np.array([[2, 0, 2, 2, 1, 0, 2, 3], [1, 3, 0, 1, 2, 0, 3, 4]], "i4")


def _sparse_products(data, x):
    """One entry is stored twice, and the last is padding."""
    from jax.experimental import sparse

    indices = np.stack([ROWS, COLUMNS], 1)
    wide, tall = (
        sparse.BCOO((data, i), shape=s) for i, s in [(indices, (3, 4)), (indices[:, ::-1], (4, 3))]
    )
    numbers = {"dimension_numbers": (([0], [0]), ([], []))}
    return wide @ x, sparse.bcoo_dot_general(tall, x[:, 0], **numbers)


def _stored_terms(data, x):
    y = jnp.stack([data[i == ROWS] @ x[COLUMNS[i == ROWS]] for i in range(3)])
    return y, y[:, 0]


multiplies = partial(add, scale="terms", with_complex=True, spans_devices=True)
multiplies(
    "ragged_dot",
    _ragged_dots,
    *((6, 4), (3, 4, 2), (6, 2)),
    twin=_group_by_group,
    kinds=("ordinary", "graded", "zeros", "huge", "tiny"),  # JAX's own spreads NaN to other groups
)
multiplies("bcoo_dot_general", _sparse_products, (8,), (4, 2), twin=_stored_terms)


def _convolve(x, w, **options):
    return lax.conv_general_dilated(x, w, **{"window_strides": [1], "padding": "SAME"} | options)


convolved = partial(add, scale="terms")
convolved("convolution", _convolve, (2, 1, 6), (3, 1, 3), with_complex=True, spans_devices=True)
convolved(
    "convolution, strided",
    partial(
        _convolve, window_strides=[2], rhs_dilation=[2], feature_group_count=2, padding="VALID"
    ),
    *((1, 4, 9), (4, 2, 2)),
)
convolved(
    "convolution, transposed",
    partial(_convolve, padding=[(2, -1)], lhs_dilation=[2], batch_group_count=2),
    *((2, 1, 5), (4, 1, 3)),
)
convolved(
    "convolution, channels last",
    lambda x, w: _convolve(
        x, w, dimension_numbers=("NHC", "HIO", "NHC"), preferred_element_type=x.dtype
    ),
    *((1, 5, 2), (2, 2, 3)),
)


def _pools(start, combine, x):
    window = partial(lax.reduce_window, x, x.dtype.type(start), combine)
    return window((2, 3), (1, 2), "SAME"), window((2, 1), (2, 1), "VALID", (1, 2), (2, 1))


def _pooled(start, combine, x, sizes=(2, 2), strides=(1, 2), padding="VALID"):
    return lax.reduce_window(x, x.dtype.type(start), combine, sizes, strides, padding)


def _slopes_of_pools(x, t):
    """Which of several equal entries is taken is free, so the kinds have none."""
    pools = (
        partial(_pooled, -np.inf, lax.max),
        partial(_pooled, np.inf, lax.min, sizes=(3, 1), strides=(1, 1), padding="SAME"),
    )
    dilated = partial(_pools, -np.inf, lax.max)
    forward = [jax.jvp(pool, (x,), (t,))[1] for pool in (*pools, dilated)]
    return forward, [jax.vjp(pool, x)[1](jnp.ones_like(pool(x)))[0] for pool in pools]


add("reduce_window_sum", partial(_pools, 0, lax.add), (4, 5), scale="terms", with_complex=True)
ordered("reduce_window_max", partial(_pools, -np.inf, lax.max), (4, 5))
add("reduce_window_min", partial(_pools, np.inf, lax.min), (4, 5))
add(
    "reduce_window",
    partial(_pools, 0, lambda a, b: b + a),
    (4, 5),
    scale="terms",
    inside="own",
    steps=4,
)
add("slopes of pools", _slopes_of_pools, (4, 5), (4, 5), kinds=("ordinary", "graded", "huge"))


def _scatters(method, x, y):
    unique = x.at[:, PLACES[1:2]], y[:1, :1], {"unique_indices": True, "indices_are_sorted": True}
    calls = [(x.at[PLACES], y, {"mode": mode}) for mode in ("drop", "clip")]
    return [getattr(at, method)(z, **options) for at, z, options in (*calls, unique)]


def _negated_scatters(x, y):
    return _scatters("subtract", x, -y)


scattered = partial(add, with_complex=True, spans_devices=True)
scattered("scatter_add", partial(_scatters, "add"), (10, 2), (8, 2), scale="terms")
add("scatter_sub", _negated_scatters, (10, 2), (8, 2), scale="terms")
multiplied(
    "scatter_mul",
    partial(_scatters, "multiply"),
    (10, 2),
    (8, 2),
    kinds=("ordinary", "zeros", "special"),
)
for name in ("max", "min"):
    scattered(f"scatter_{name}", partial(_scatters, name), (10, 2), (8, 2))
add(
    "scatter",
    lambda x, y: _scatters("set", x, y[:1] + 0 * y[:1]),
    (10, 2),
    (8, 2),
    with_complex=True,
    spans_devices=True,
)
add("scatter that applies", lambda x: x.at[PLACES].apply(jnp.negative), (10,))

# Transforms

normwise = partial(add, scale="norm", inside="double", steps=16)
for n in (8, 30, 11):
    normwise(f"fft of {n}", lambda z: (jnp.fft.fft(z), jnp.fft.ifft(z)), (2, n), is_complex=True)
normwise("real fft", lambda x: (jnp.fft.rfft(x), jnp.fft.rfft2(x[:, :5])), (3, 8))
normwise(
    "inverse real fft",
    lambda z: (jnp.fft.irfft(z), jnp.fft.irfft2(z, (3, 7))),
    (3, 4),
    is_complex=True,
)

# Linear algebra


def _adjoint(a):
    return a.conj().swapaxes(-1, -2)


def _triangular_solves(a, b, left_side):
    return [
        lax.linalg.triangular_solve(
            a, b if left_side else b.T, left_side=left_side, lower=lower, transpose_a=transpose,
            conjugate_a=conjugate, unit_diagonal=unit,
        )
        for lower, transpose, conjugate, unit in itertools.product(BOTH, repeat=4)
        if (lower + transpose + conjugate + unit + left_side) % 2 and conjugate <= transpose
    ]  # fmt: skip


def _tridiagonal_solve(a, b, **options):
    below, above = jnp.pad(a.diagonal(-1), (1, 0)), jnp.pad(a.diagonal(1), (0, 1))
    return lax.linalg.tridiagonal_solve(below, a.diagonal(), above, b, **options)


def _householder(a, b):
    reflectors, taus = jnp.linalg.qr(a, "raw")
    times_q = partial(lax.linalg.ormqr, reflectors.T, taus, b)
    return [times_q(left=left, transpose=transpose) for left in BOTH for transpose in BOTH]


def _eigh(a, **options):
    """The signs of vectors are free, so it gives what does not depend on them."""
    v, w = lax.linalg.eigh(a, symmetrize_input=False, **options)
    return w, (v * w) @ _adjoint(v), _adjoint(v) @ v


def _svd(a, **options):
    u, s, vh = lax.linalg.svd(a, **options)
    return s, (u[:, : len(s)] * s) @ vh[: len(s)], _adjoint(u) @ u, vh @ _adjoint(vh)


def _values(a, **options):
    return lax.linalg.svd(a, compute_uv=False, **options)


factored = partial(normwise, with_complex=True)
definite = partial(factored, structure="definite")
rebuilt = partial(factored, inside="own")
definite("cholesky", partial(lax.linalg.cholesky, symmetrize_input=False), (2, 5, 5))
for side in BOTH:
    definite(
        f"triangular_solve, left {side}",
        partial(_triangular_solves, left_side=side),
        (4, 4),
        (4, 3),
        kinds=("ordinary", "zeros", "special", "huge"),
    )
definite("tridiagonal_solve", _tridiagonal_solve, (5, 5), (5, 2))
normwise(
    "tridiagonal_solve, perturbed",
    partial(_tridiagonal_solve, perturb_singular=True),
    (5, 5),
    (5, 2),
    structure="definite",
)
factored("lu", lambda a: (lax.linalg.lu(a), lax.linalg.lu(a.T)), (5, 4))
factored(
    "qr",
    lambda a: (lax.linalg.qr(a), lax.linalg.qr(a.T, full_matrices=False)),
    (5, 3),
    kinds=("ordinary", "graded", "special", "huge", "tiny"),
)
normwise("qr, pivoted", partial(lax.linalg.qr, pivoting=True), (5, 4), kinds=("ordinary", "graded"))
rebuilt(
    "geqrf and householder_product",
    lambda a: lax.linalg.householder_product((y := jnp.linalg.qr(a, "raw"))[0].T, y[1]),
    (5, 3),
    kinds=("ordinary", "graded", "huge"),
)
rebuilt("ormqr", _householder, (4, 3), (4, 4), kinds=("ordinary", "graded", "huge"))
rebuilt("eigh", partial(_eigh, lower=True), (5, 5))
definite(
    "eigh, values",
    lambda a: lax.linalg.eigh(a, lower=False, sort_eigenvalues=False, subset_by_index=(0, 5))[1],
    (5, 5),
)
rebuilt("svd", partial(_svd, full_matrices=True), (5, 4))
normwise(
    "svd, wide", partial(_svd, full_matrices=False, subset_by_index=(0, 3)), (3, 5), inside="own"
)
definite("svd, values", _values, (5, 5))

# Collectives. Each of two devices has one row.


def collective(name, fun, twin, axes=("d",), settings=(), **options):
    def run(x):
        mesh = Mesh(two_devices().devices.reshape(-1, *[1] * (len(axes) - 1)), axes)
        return shard_map(fun, mesh=mesh, in_specs=P(axes), out_specs=P(axes), **dict(settings))(x)

    add(name, run, (2, 4), twin=twin, needs_two_devices=True, **options)


def _everywhere(reduce):
    return lambda x: jnp.broadcast_to(reduce(x, 0, keepdims=True), x.shape)


for name, reduce in (("psum", jnp.sum), ("pmax", jnp.max), ("pmin", jnp.min)):
    options = {"scale": "terms", "with_complex": True} if name == "psum" else {}
    collective(name, partial(getattr(lax, name), axis_name="d"), _everywhere(reduce), **options)
    add(
        f"{name} under vmap",
        jax.vmap(partial(getattr(lax, name), axis_name="row"), axis_name="row"),
        (4, 3),
        twin=_everywhere(reduce),
        **options,
    )
collective(
    "reduce_scatter",
    lambda x: [
        lax.psum_scatter(x, "d", scatter_dimension=1, tiled=True),
        lax.psum_scatter(x.reshape(2, 2), "d")[None],
    ],
    lambda x: [x.sum(0).reshape(2, 2)] * 2,
    scale="terms",
)
collective(
    "exchanges",
    lambda x: [
        lax.all_gather(x, "d", tiled=True),
        lax.all_gather(x[0], "d", axis=1).T,
        lax.all_to_all(x, "d", 1, 0, tiled=True),
        lax.all_to_all(x.reshape(2, 2), "d", 0, 1),
        *(lax.ppermute(x, "d", order) for order in ([(0, 1), (1, 0)], [(0, 1)])),
    ],
    lambda x: [
        *[jnp.tile(x, (2, 1))] * 2,
        x.reshape(2, 2, 2).swapaxes(0, 1).reshape(4, 2),
        x.reshape(2, 2, 2).transpose(1, 2, 0).reshape(4, 2),
        *(x[::-1], jnp.pad(x[:1], [(1, 0), (0, 0)])),
    ],
    keeps_signs=True,
)
collective(
    "two axes",
    lambda x: [reduce(x, ("d", "e")) for reduce in (lax.pmax, lax.pmin)] + [lax.psum(x, "e")],
    lambda x: [_everywhere(jnp.max)(x), _everywhere(jnp.min)(x), x],
    axes=("d", "e"),
)


def _in_groups_of_one(x):
    alone = {"axis_name": "d", "axis_index_groups": [[0], [1]]}
    return [
        *(reduce(x, **alone) for reduce in (lax.psum, lax.pmax, lax.pmin)),
        *(fun(x, tiled=True, **alone) for fun in (lax.all_gather, lax.psum_scatter)),
        lax.all_to_all(x, split_axis=1, concat_axis=0, tiled=True, **alone),
        lax.psum(x, "e"),
    ]


collective("groups", _in_groups_of_one, lambda x: [x] * 7, ("d", "e"), {"check_vma": False})
