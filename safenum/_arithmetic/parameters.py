"""The parameters that the rules understand. With any other, an operation has no rule.

A new version of JAX may add a parameter that changes an operation's meaning. A rule that ignored
it would give a plausible wrong result.
"""

from __future__ import annotations

import inspect
from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas import scatters
from safenum._arithmetic.functions.records import FUNCTIONS

_INDEXING = "dimension_numbers indices_are_sorted unique_indices mode"
_WINDOWS = "window_dimensions window_strides padding base_dilation window_dilation"
_COLLECTIVE = "axis_name axis_index_groups axis_size tiled"

# Primitives, and their parameters on any supported JAX. One that is not here may have none.
_TABLE = {
    " ".join([*FUNCTIONS, "sqrt"]): "accuracy",
    "mul": "out_dtype",
    "integer_pow": "y",
    "round": "rounding_method",
    "polynomial": "unroll",
    "conj": "input_dtype",
    "convert_element_type bitcast_convert_type": "new_dtype weak_type",
    "reduce_precision": "exponent_bits mantissa_bits",
    # Reductions and products
    "reduce_sum reduce_prod reduce_max reduce_min": "axes",
    "argmax argmin": "axes index_dtype",
    "reduce": "dimensions computation jaxpr consts",
    "cumsum cumprod cummax cummin cumlogsumexp": "axis reverse",
    "sort": "dimension is_stable num_keys",
    "top_k": "k axis is_stable",
    "dot_general": "dimension_numbers precision preferred_element_type",
    "ragged_dot ragged_dot_general": "ragged_dot_dimension_numbers precision "
    "preferred_element_type",
    "bcoo_dot_general": "dimension_numbers preferred_element_type lhs_spinfo",
    "conv_general_dilated": "dimension_numbers precision preferred_element_type window_strides "
    "padding lhs_dilation rhs_dilation batch_group_count feature_group_count",
    "reduce_window_sum reduce_window_max reduce_window_min": _WINDOWS,
    "reduce_window": f"{_WINDOWS} jaxpr consts",
    "select_and_gather_add select_and_scatter_add": f"{_WINDOWS} select_prim",
    " ".join(["scatter", *scatters.METHODS]): f"{_INDEXING} update_jaxpr update_consts",
    "fft": "fft_type fft_lengths",
    # Linear algebra
    "triangular_solve": "left_side lower transpose_a conjugate_a unit_diagonal",
    "tridiagonal_solve": "perturb_singular m n ldb t",
    "qr": "full_matrices pivoting use_magma",
    "ormqr": "left transpose",
    "eigh": "lower sort_eigenvalues subset_by_index algorithm",
    "svd": "full_matrices compute_uv subset_by_index algorithm",
    # Moves
    "iota empty empty2": "dtype shape dimension memory_space",
    "broadcast_in_dim": "shape broadcast_dimensions",
    "reshape": "new_sizes dimensions",
    "rev squeeze": "dimensions",
    "transpose": "permutation",
    "concatenate": "dimension",
    "stack unstack": "axis",
    "split": "axis sizes",
    "tile": "reps",
    "pad": "padding_config",
    "slice": "start_indices limit_indices strides",
    "dynamic_slice": "slice_sizes",
    "gather": f"{_INDEXING} slice_sizes fill_value",
    "name": "name",
    "dce_sink": "prevent_mlir_dce",
    "xla_metadata_value": "xla_metadata_kvs",
    "new_ref": "kind memory_space pin",
    "get swap": "tree",
    # Devices
    "psum psum2 psum_invariant pmax pmin": "axes axis_index_groups",
    "pvary preduced reduced_vary_cast": "axes",
    "pbroadcast": "axes axis_name source",
    "ppermute": "axis_name perm",
    "all_gather all_gather_invariant": f"{_COLLECTIVE} all_gather_dimension",
    "all_to_all": f"{_COLLECTIVE} split_axis concat_axis",
    "reduce_scatter": f"{_COLLECTIVE} scatter_dimension",
    "device_put": "devices srcs copy_semantics",
    "sharding_constraint": "layout context_mesh resource_env unconstrained_dims",
    "reshard mesh_cast": "dst_sharding concrete_mesh",
    "layout_constraint relayout": "layout dst_layout",
    "with_memory_space_constraint": "memory_space",
    "platform_index": "platforms has_default",
    "safenum_fit": "fit bits",
    "safenum_special": "function orders level dtype weak_type",
    "safenum_kernel": "kernel level dtype weak_type",
}
UNDERSTOOD = {name: set(known.split()) for names, known in _TABLE.items() for name in names.split()}
_IN_THE_TYPES = {"sharding", "out_sharding"}  # every rule gives its results the equation's types


def unknown_parameters(equation: JaxprEqn) -> dict[str, Any]:
    """Those that its rules do not understand, and that are not at their defaults."""
    name = equation.primitive.name
    others = equation.params.keys() - UNDERSTOOD.get(name, ()) - _IN_THE_TYPES
    given = {key: equation.params[key] for key in sorted(others)}
    return {key: x for key, x in given.items() if x is not None and x is not _default(name, key)}


def _default(name: str, key: str) -> Any:
    """That of the keyword in JAX's public function for the primitive, if there is one."""
    function = getattr(lax, name, None) or getattr(lax.linalg, name, None)
    parameters: Any = inspect.signature(function).parameters if callable(function) else {}
    return parameters[key].default if key in parameters else None


def named_with(equation: JaxprEqn, parameters: dict[str, Any]) -> str:
    """For a message, such as "top_k with is_stable=False"."""
    settings = ", ".join(f"{key}={x!r:.60}" for key, x in parameters.items())
    return equation.primitive.name + (settings and f" with {settings}")
