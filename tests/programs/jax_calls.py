"""A call of each public function of JAX that takes floats.

A call is `lambda f, x, y: ...`. Its parameters after `f` name the `OPERANDS` that it gets.
"""

import functools
import importlib
import inspect
import pkgutil
import types

import jax
import jax.numpy as jnp
import jax.scipy
import numpy as np
from jax import lax

_rng = np.random.default_rng(26)
_roots = _rng.uniform(-0.5, 0.5, (3, 4, 4))
OPERANDS = {
    **dict(zip("xyzw", _rng.uniform(0.1, 0.9, (4, 8)), strict=True)),  # vectors
    **dict(zip("abc", _roots @ _roots.swapaxes(1, 2) + np.eye(4), strict=True)),  # definite
}
KEY, INDICES, COUNTS = np.array([0, 7], "u4"), np.array([2, 0, 3], "i4"), np.arange(8, dtype="i4")

MODULES = ["numpy", "numpy.linalg", "numpy.fft", "nn", "lax", "lax.linalg", "random"]
MODULES += [module.name for module in pkgutil.walk_packages(jax.scipy.__path__, "jax.scipy.")]
# Only `jax.scipy` has classes that compute. The others are types, options and records.
FUNCTIONS = {
    f"{path}.{name}": thing
    for path in (module.removeprefix("jax.") for module in MODULES)
    for name, thing in sorted(vars(importlib.import_module(f"jax.{path}")).items())
    if callable(thing) and not name.startswith("_")
    if path.startswith("scipy") or not isinstance(thing, type)
}


def _names(module, names):
    return {f"{module}.{name}" for name in names.split()}


def _in(module, entries):
    return {name: call for names, call in entries.items() for name in _names(module, names)}


# These do not run as x64 does. The manual shows this list.
EXCEPTIONS = {
    "numpy.nextafter numpy.spacing lax.nextafter": "The step is that of the narrow type.",
    "lax.bitcast_convert_type": "The bits are those of the narrow type, with a warning.",
    "lax.scaled_dot": "The product runs as written, with a warning.",
    "nn.dot_product_attention": "It is more accurate: x64 leaves its softmax in float32.",
    "scipy.special.bernoulli": "It is more accurate: each number is rounded once.",
    "lax.rng_uniform": "It draws in the narrow type.",
}

# The operations that have no rule for pairs. The manual shows this list too.
WITHOUT_RULES = [
    "approx_top_k", "bcsr_dot_general", "cholesky_update", "coo_fromdense", "coo_matmat",
    "coo_matvec", "coo_todense", "csr_fromdense", "csr_matmat", "csr_matvec", "csr_todense", "eig",
    "geqp3", "hessenberg", "ragged_all_to_all", "scaled_matmul", "schur", "select_and_scatter",
    "symmetric_product", "tridiagonal",
]  # fmt: skip
# The functions that have none for pairs of float32.
NEED_TRUE_DOUBLES = ["gamma", "iv", "jn", "kn", "yn"]

# They compute nothing from a traced float: they take integers, types, shapes, files or host arrays.
TAKE_NO_FLOATS = _names("numpy", """
    array_repr array_str bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor broadcast_shapes can_cast diag_indices einsum_path
    empty empty_like eye from_dlpack frombuffer fromfile fromiter fromstring gcd get_printoptions
    identity indices invert isdtype issubdtype lcm left_shift load mask_indices ones packbits
    printoptions promote_types ravel_multi_index result_type right_shift save savez set_printoptions
    tri tril_indices trim_zeros triu_indices unpackbits unravel_index zeros
""") | _names("lax", """
    DotDimensionNumbers after_all axis_index axis_size bitwise_and bitwise_not bitwise_or
    bitwise_xor broadcast_shapes broadcasted_iota clz conv_dimension_numbers
    conv_general_permutations conv_general_shape_tuple conv_shape_tuple conv_transpose_shape_tuple
    create_token dtype empty iota linalg.lu_pivots_to_permutation mulhi padtype_to_pads
    population_count reduce_and reduce_or reduce_window_shape_tuple reduce_xor rng_bit_generator
    shape_as_value shift_left shift_right_arithmetic shift_right_logical
""") | _names("random", """
    Key PRNGKey clone fold_in key key_data key_dtype key_impl split wrap_key_data
""") | {"nn.get_scaled_dot_general_config", "scipy.optimize.OptimizeResults"}  # fmt: skip
# The CPU cannot run these, with or without `accurate`.
NOT_ON_THE_CPU = _names("lax", "dot_general_ext pbroadcast psum_scatter_start ragged_all_to_all")

_PRODUCT = ((1,), (0,)), ((), ())
_GATHER, _SCATTER = (
    lax.GatherDimensionNumbers((), (0,), (0,)),
    lax.ScatterDimensionNumbers((), (0,), (0,)),
)


def _mesh():
    return jax.sharding.Mesh(jax.devices()[:4], ("i",))


def _on_devices(fun, a):
    return jax.shard_map(fun, mesh=_mesh(), in_specs=jax.P("i"), out_specs=jax.P("i"))(a)


def _rotations(a):
    return FUNCTIONS["scipy.spatial.transform.Rotation"].from_quat(a)


_EXPLICIT = _in("numpy", {
    "acosh arccosh": lambda f, x: f(1 + x),
    "apply_along_axis": lambda f, a: f(jnp.cumprod, 0, a),
    "apply_over_axes": lambda f, a: f(jnp.sum, a, [0]),
    "arange": lambda f, x: f(0.1, 0.85, 0.1) * x,
    "argwhere flatnonzero nonzero unique unique_all unique_counts unique_inverse unique_values":
        lambda f, x: f(x, size=8),
    "astype": lambda f, x: f(x / 3, x.dtype),
    "bartlett blackman hamming hanning fft.fftfreq": lambda f, x: f(8) * x,
    "bincount": lambda f, x: f(COUNTS % 3, x, length=3),
    "broadcast_to reshape resize": lambda f, x: f(x, (1, 8)),
    "choose": lambda f, a: f(INDICES, a[:, :3], mode="clip"),
    "clip": lambda f, x: f(x, 0.3, 0.7),
    "compress extract": lambda f, x, y: f(x > 0.5, y, size=4),
    "corrcoef cov histogramdd": lambda f, a: f(a),
    "cross linalg.cross": lambda f, x, y: f(x[:3], y[:3]),
    "digitize searchsorted": lambda f, x, y: f(jnp.sort(x), jnp.sort(y)),
    "dsplit": lambda f, x: f(x.reshape(2, 2, 2), 2),
    "einsum": lambda f, a, b, c: f("ij,jk,kl", a, b, c),
    "fft.rfftfreq": lambda f, x: f(14, 0.1) * x,
    "fill_diagonal": lambda f, a: f(a, 0.1, inplace=False),
    "fromfunction": lambda f, x: f(lambda i: i / 3, (8,)) * x,
    "frompyfunc": lambda f, x: f(jnp.hypot, 2, 1).accumulate(x),
    "full": lambda f, x: f(8, 0.1) * x,
    "insert": lambda f, x: f(x, 2, 0.1),
    "interp": lambda f, x, y, z: f(x, jnp.sort(y), z),
    "intersect1d setdiff1d setxor1d union1d": lambda f, x: f(x[:6], x[3:], size=3),
    "kaiser": lambda f, x: f(8, x[0]),
    "linalg.lstsq": lambda f, a, b: f(a[:, :3], b),  # a square system's residual is only noise
    "linalg.multi_dot": lambda f, a, b, c: f([a, b, c]),
    "linalg.tensorinv": lambda f, a: f(a, 1),
    "linalg.tensorsolve": lambda f, a, x: f(a, x[:4]),
    "moveaxis swapaxes": lambda f, a: f(a, 0, 1),
    "nan_to_num": lambda f, x: f(jnp.where(x > 0.5, x / 3, jnp.nan), nan=0.1),
    "permute_dims": lambda f, a: f(a, (1, 0)),
    "piecewise": lambda f, x: f(x, [x > 0.5], [jnp.sin, 0.1]),
    "place": lambda f, x, y: f(x, x > 0.5, y, inplace=False),
    "polyfit": lambda f, x, y: f(x, y, 3),
    "put": lambda f, x: f(x, INDICES, 0.1, inplace=False),
    "put_along_axis": lambda f, x: f(x, INDICES, 0.1, 0, inplace=False),
    "roots": lambda f, x: f(x, strip_zeros=False),
    "select": lambda f, x, y: f([x > 0.5], [y], 0.1),
    "take take_along_axis": lambda f, x: f(x, INDICES, 0),
    "unwrap": lambda f, x: f(20 * x),
    "vectorize": lambda f, x, y: f(jnp.hypot)(x, y),
    "where": lambda f, x, y: f(x > 0.5, y, 0.1),
}) | _in("nn", {
    "dot_product_attention": lambda f, a, b, c: f(a[:, None], b[:, None], c[:, None]),
    "scaled_dot_general": lambda f, a, b: f(a, b, _PRODUCT, a.dtype),
    "scaled_matmul": lambda f, a, b: f(a[None], b[None], a[None, :, :1], b[None, :, :1], a.dtype),
    """celu elu gelu hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu log_sigmoid mish relu
    relu6 selu sigmoid silu softplus sparse_plus sparse_sigmoid swish""": lambda f, x: f(9 * x - 4),
}) | _in("lax", {
    "acosh": lambda f, x: f(1 + x),
    "all_gather pmax pmean pmin psum": lambda f, a: _on_devices(lambda r: f(r, "i"), a),
    "all_to_all": lambda f, a: _on_devices(lambda r: f(r, "i", 1, 1, tiled=True), a),
    "argmax argmin": lambda f, x: f(x, 0, "int32"),
    "associative_scan": lambda f, x: f(jnp.multiply, x),
    "bitcast_convert_type": lambda f, x: f(x, "uint8")[:, :4],
    "block_slice": lambda f, x: f(x, (4,), (1,)),
    "block_update": lambda f, x, y: f(x, y[:4], (1,)),
    "broadcast_in_dim": lambda f, x: f(x, (2, 8), (1,)),
    "composite": lambda f, x: f(lambda t: jnp.sin(t) / 3, "my.sine")(x),
    "concatenate": lambda f, x, y: f([x, y], 0),
    "cond": lambda f, x: f(x[0] > 0, lambda: x * 0.1, lambda: x),
    "conv": lambda f, x, y: f(x[None, None], y[None, None], (1,), "SAME"),
    "conv_general_dilated": lambda f, x, y: f(x[None, None], y[None, None], (1,), "SAME"),
    "conv_general_dilated_local":
        lambda f, x, a: f(x[None, None], a.reshape(1, 2, 8), (1,), "SAME", (2,)),
    "conv_general_dilated_patches": lambda f, x: f(x[None, None] / 3, (2,), (1,), "SAME"),
    "conv_transpose": lambda f, x, y: f(x[None, :, None], y[:, None, None], (2,), "SAME"),
    "conv_with_general_padding":
        lambda f, x, y: f(x[None, None], y[None, None], (1,), [(3, 3)], (1,), (1,)),
    "convert_element_type": lambda f, x: f(x / 3, x.dtype),
    "custom_linear_solve":
        lambda f, a, b: f(lambda t: a @ t, b, lambda _, t: jnp.linalg.solve(a, t), symmetric=True),
    "custom_root":
        lambda f, x: f(lambda t: t * t - x, x, lambda *_: x**0.5, lambda g, t: t / g(1 + 0 * t)),
    "dot_general": lambda f, a, b: f(a, b, _PRODUCT),
    "dynamic_slice": lambda f, x: f(x, (1,), (4,)),
    "dynamic_slice_in_dim slice_in_dim": lambda f, x: f(x, 1, 4),
    "dynamic_update_index_in_dim dynamic_update_slice_in_dim": lambda f, x, y: f(x, y[:1], 2, 0),
    "dynamic_update_slice": lambda f, x, y: f(x, y[:3], (2,)),
    "fft": lambda f, x: f(x, "RFFT", (8,)),
    "fori_loop": lambda f, x: f(0, 3, lambda i, t: t * x + 0.1, x),
    "full": lambda f, x: f((8,), 0.1) * x,
    "full_like": lambda f, x: f(x, 0.1) * x,
    "gather": lambda f, x: f(x, INDICES[:, None], _GATHER, (1,)),
    "imag real": lambda f, x, y: f(lax.complex(x, y) ** 2),
    "index_take": lambda f, x: f(x, (INDICES,), (0,)),
    "linalg.cholesky_update linalg.householder_product": lambda f, a, x: f(jnp.triu(a), x[:4]),
    "linalg.ormqr": lambda f, a, b, x: f(a, x[:4], b),
    "linalg.tridiagonal_solve":
        lambda f, x, y, z, w: f(x.at[0].set(0), y + 2, z.at[-1].set(0), w[:, None]),
    "map": lambda f, x: f(jnp.sin, x),
    "nd_loop": lambda f, x: f(3, lambda i, t: t * x + 0.1, x),
    "pad": lambda f, x: f(x, 0.1, [(1, 1, 1)]),
    "pcast": lambda f, a: _on_devices(lambda r: r * f(lax.psum(r, "i"), "i", to="varying"), a),
    "platform_dependent": lambda f, x: f(x, cpu=jnp.sin, default=jnp.cos),
    "polygamma": lambda f, x: f(2.0, x),
    "ppermute": lambda f, a: _on_devices(lambda r: f(r, "i", [(0, 1), (1, 0)]), a),
    "pshuffle": lambda f, a: _on_devices(lambda r: f(r, "i", [1, 2, 3, 0]), a),
    "psum_scatter": lambda f, a: _on_devices(lambda r: f(r[0], "i", tiled=True), a),
    "pswapaxes": lambda f, a: _on_devices(lambda r: f(r, "i", 1), a),
    "ragged_dot": lambda f, a, b, c: f(a, jnp.stack([b, c]), INDICES[:2] + 1),
    "ragged_dot_general": lambda f, a, b, c: f(
        a, jnp.stack([b, c]), INDICES[:2] + 1,
        lax.RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), [0], [0]),
    ),
    "random_gamma_grad": lambda f, x, y: f(x, y),
    "reduce": lambda f, x: f(x, 0.0, jnp.hypot, (0,)),
    "reduce_precision": lambda f, x: f(x, 5, 10),
    "reduce_window": lambda f, x: f(x, 0.0, lax.add, (3,)),
    "reshape split": lambda f, x: f(x, (8,)),
    "rng_uniform": lambda f, x: f(x[0], x[0] + 1, (8,)),
    "scan": lambda f, x: f(lambda t, u: (t * u + 0.1, t), 0.1, x),
    "scatter scatter_add scatter_max scatter_min scatter_mul scatter_sub":
        lambda f, x, y: f(x, INDICES[:, None], y[:3], _SCATTER, unique_indices=True),
    "scatter_apply": lambda f, x: f(x, INDICES[:, None], jnp.sin, _SCATTER, update_shape=(3,)),
    "select select_n": lambda f, x, y: f(x > 0.5, x, y),
    "slice": lambda f, x: f(x, (1,), (4,)),
    "squeeze": lambda f, x: f(x[None], (0,)),
    "switch": lambda f, x: f(x.argmax(), [jnp.sin, jnp.cos, jnp.tan], x),
    "while_loop": lambda f, x: f(lambda t: t.sum() > 0.1, lambda t: t * 0.3, x),
    "with_sharding_constraint": lambda f, x: f(x / 3, jax.NamedSharding(_mesh(), jax.P("i"))),
    "zeta": lambda f, x, y: f(1 + x, y),
}) | _in("scipy", {
    "cluster.vq.vq": lambda f, a, b: f(a, b),
    "interpolate.RegularGridInterpolator":
        lambda f, x, y, z: f((jnp.sort(x),), y, fill_value=None)(z[:, None]),
    "linalg.cho_solve": lambda f, a, b: f((a, True), b),
    "linalg.companion linalg.fiedler_companion": lambda f, x: f(x),
    "linalg.dft linalg.hadamard linalg.hilbert linalg.invhilbert linalg.invpascal linalg.pascal":
        lambda f, a: f(4) @ a,
    "linalg.eigh_tridiagonal": lambda f, x, y: f(x, y[1:], eigvals_only=True),
    "linalg.funm": lambda f, a: f(a, jnp.sin),
    "linalg.helmert": lambda f, a: f(4) @ a,
    "linalg.leslie": lambda f, x, y: f(x, y[1:]),
    "linalg.lu_solve": lambda f, a, b: f((a, COUNTS[:4]), b),
    "ndimage.map_coordinates": lambda f, x, y: f(x, [7 * y], 1),
    "optimize.minimize":
        lambda f, x, y: f(lambda t: jnp.cosh(t - y).sum(), x, method="BFGS").x,
    "signal.csd": lambda f, x, y: f(x, y, nperseg=4),
    "signal.istft": lambda f, a: f(a),
    "signal.stft signal.welch": lambda f, x: f(x, nperseg=4),
    "spatial.transform.Rotation": lambda f, a, b: (
        (r := f.from_quat(a) * f.from_rotvec(b[:, :3]).inv()).as_euler("xyz"),
        f.from_matrix(r.as_matrix()).mean().apply(b[0, :3]),
    ),
    "spatial.transform.Slerp": lambda f, a, x: f.init(jnp.arange(4.0), _rotations(a))(x).as_quat(),
    "special.bernoulli": lambda f, x: f(7) * x,
    "special.comb": lambda f, x, y: f(5 + x, y),
    "special.expn special.polygamma": lambda f, x: f(2, 3 * x),
    "special.multigammaln": lambda f, x: f(2 + x, 3),
    "special.ndtri_exp": lambda f, x: f(-9 * x),
    "special.sph_harm_y": lambda f, x, y: f(COUNTS, COUNTS // 2, x, y, n_max=7),
    "special.zeta": lambda f, x, y: f(1 + x, y),
}) | _in("scipy.stats", {
    "bernoulli.logpmf bernoulli.pmf": lambda f, x: f(COUNTS % 2, x),
    "betabinom.logpmf betabinom.pmf": lambda f, x, y: f(COUNTS, 9, x, y),
    "binom.logpmf binom.pmf nbinom.logpmf nbinom.pmf": lambda f, x: f(COUNTS, 9, x),
    "dirichlet.logpdf dirichlet.pdf": lambda f, x, y: f(x / x.sum(), y),
    "gaussian_kde": lambda f, x, y: (f(x)(y), f(x).logpdf(y), f(x).integrate_box_1d(0.1, y[0])),
    "geom.logpmf geom.pmf poisson.logpmf poisson.pmf": lambda f, x: f(COUNTS + 1, x),
    "multinomial.logpmf multinomial.pmf": lambda f, x: f(COUNTS, 28, x / x.sum()),
    "multivariate_normal.logpdf multivariate_normal.pdf": lambda f, a, b, x: f(a, x[:4], b),
    "pareto.cdf pareto.logcdf pareto.logpdf pareto.logsf pareto.pdf pareto.sf":
        lambda f, x, y: f(1 + x, y),
    """truncnorm.cdf truncnorm.isf truncnorm.logcdf truncnorm.logpdf truncnorm.logsf truncnorm.pdf
    truncnorm.ppf truncnorm.sf""": lambda f, x, y, z: f(x, -y, 1 + z),
}) | _in("random", {
    "ball orthogonal": lambda f, x: f(KEY, 3, dtype=x.dtype),
    "bernoulli categorical geometric permutation poisson": lambda f, x: f(KEY, x),
    "beta double_sided_maxwell f weibull_min": lambda f, x, y: f(KEY, x, y, (8,), x.dtype),
    "binomial multinomial": lambda f, x: f(KEY, 99, x / 8, dtype=x.dtype),
    "bits rademacher": lambda f, x: f(KEY, (8,)),
    "cauchy exponential gumbel laplace logistic maxwell normal uniform":
        lambda f, x: f(KEY, (8,), x.dtype),
    "chisquare dirichlet gamma loggamma lognormal pareto rayleigh t wald":
        lambda f, x: f(KEY, x, (8,), x.dtype),
    "choice": lambda f, x, y: f(KEY, x, (8,), p=y),
    "generalized_normal": lambda f, x: f(KEY, x[0], (8,), x.dtype),
    "multivariate_normal": lambda f, x, a: f(KEY, x[:4], a, dtype=x.dtype),
    "randint": lambda f, x: f(KEY, (8,), 0, 99),
    "triangular": lambda f, x: f(KEY, -0.1, x, 1.1, dtype=x.dtype),
    "truncated_normal": lambda f, x: f(KEY, x, 1.1, dtype=x.dtype),
})  # fmt: skip

# By the number of parameters that have no default. The first call that traces is taken.
_ON_VECTORS = {
    1: [lambda f, x: f(x)],
    2: [
        lambda f, x, y: f(x, y),
        lambda f, x: f(x, 2),
        lambda f, x: f(3, x),
        lambda f, x: f(x, 0),
        lambda f, x: f(x, (0,)),
    ],
    3: [lambda f, x, y, z: f(x, y, z)],
    4: [lambda f, x, y, z, w: f(x, y, z, w)],
}
_ON_MATRICES = {
    1: [lambda f, a: f(a)],
    2: [lambda f, a, b: f(a, b), lambda f, a: f(a, 2), lambda f, a: f(a, (1, 0))],
    3: [lambda f, a, b, c: f(a, b, c)],
}


def _arity(fun):
    if isinstance(fun, jnp.ufunc):
        return fun.nin
    parameters = inspect.signature(fun).parameters.values()
    return sum(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in parameters)


def _bound(name, call):
    """`accurate` pairs its traces by the calling line, so each function gets code of its own."""
    own = types.FunctionType(call.__code__.replace(co_name=f"call of {name}"), globals())
    operands = [OPERANDS[x].astype("f4") for x in list(inspect.signature(call).parameters)[1:]]
    return functools.partial(own, FUNCTIONS[name]), operands


def call_of(name):
    """A function of float32 arrays, and those arrays. None if no call is known."""
    if name in _EXPLICIT:
        return _bound(name, _EXPLICIT[name])
    tables = (_ON_MATRICES, _ON_VECTORS) if "linalg" in name else (_ON_VECTORS, _ON_MATRICES)
    for call in (call for table in tables for call in table.get(_arity(FUNCTIONS[name]), ())):
        fun, operands = _bound(name, call)
        try:
            jax.eval_shape(fun, *operands)
        except Exception:
            continue
        return fun, operands
    return None
