"""Stands in for `jax.scipy.linalg`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.scipy.linalg

from safenum._api.forward import forward
from safenum._api.linalg.scipy_spellings import (
    cho_factor as cho_factor,
    cho_solve as cho_solve,
    cholesky as cholesky,
    det as det,
    eigh as eigh,
    expm as expm,
    inv as inv,
    lu_factor as lu_factor,
    lu_solve as lu_solve,
    qr as qr,
    solve as solve,
    solve_triangular as solve_triangular,
    svd as svd,
)

if TYPE_CHECKING:
    from jax.scipy.linalg import *  # type: ignore[assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.linalg.scipy_spellings import (
        cho_factor as cho_factor,
        cho_solve as cho_solve,
        cholesky as cholesky,
        det as det,
        eigh as eigh,
        expm as expm,
        inv as inv,
        lu_factor as lu_factor,
        lu_solve as lu_solve,
        qr as qr,
        solve as solve,
        solve_triangular as solve_triangular,
        svd as svd,
    )
else:
    forward(globals(), jax.scipy.linalg)
