"""Where a program may change its behaviour: at its constants, and where a value changes sign."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from safenum.testing._evaluator import CALLS, called_by, inputs_of, jaxpr_of
from safenum.testing._oracle import constants

_MOST_SIGNS = 64


def landmarks(program: Any) -> np.ndarray:
    """Its real constants, with 0 and the small halves."""
    real = (x for x in constants(program) if jnp.issubdtype(jnp.result_type(x), jnp.floating))
    found = np.concatenate([np.arange(9) / 2, *(np.ravel(x).astype(float)[:64] for x in real)])
    return np.append(np.unique(abs(found[np.isfinite(found)])), [0, 0, 1])


def signs(program: Any, *operands: Any) -> Any:
    """The outcomes of its comparisons, and the signs of the values on the way to its results."""
    seen: list[Any] = []
    results = set(map(id, _run_recording(program, operands, seen)))  # left out, to compile less
    rows = [jnp.ravel(x > 0) for x in seen if id(x) not in results]
    joined = jnp.concatenate([jnp.zeros(1, bool), *rows])
    return joined[:: -(-len(joined) // _MOST_SIGNS)]


def _run_recording(program: Any, operands: Any, seen: list[Any]) -> list[Any]:
    jaxpr, values = jaxpr_of(program), inputs_of(program, operands)

    def read(atoms: Any) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, inputs = equation.primitive, read(equation.invars)
        if primitive.name in CALLS:
            results = _run_recording(called_by(equation), inputs, seen)
        else:
            results = primitive.bind(*inputs, **equation.params)
            results = results if primitive.multiple_results else [results]
            for y in results:
                if y.dtype == bool or primitive.name in ("max", "min"):
                    seen.append((y if y.dtype == bool else y == inputs[0]).astype(np.int8))
                elif jnp.issubdtype(y.dtype, jnp.floating) and primitive.name not in _SAME_SIGNS:
                    seen.append(y)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


_SAME_SIGNS = {"mul", "div", "neg", "integer_pow", "convert_element_type", "broadcast_in_dim"}
