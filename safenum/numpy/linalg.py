"""Stands in for `jax.numpy.linalg`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.numpy

from safenum._api.forward import forward
from safenum._api.linalg.factorizations import (
    cholesky as cholesky,
    eigh as eigh,
    eigvalsh as eigvalsh,
    matrix_power as matrix_power,
    pinv as pinv,
    qr as qr,
    svd as svd,
    svdvals as svdvals,
    tensorinv as tensorinv,
    tensorsolve as tensorsolve,
)
from safenum._api.linalg.solvers import (
    det as det,
    inv as inv,
    lstsq as lstsq,
    slogdet as slogdet,
    solve as solve,
)
from safenum._api.reductions.linalg import (
    cross as cross,
    matmul as matmul,
    matrix_norm as matrix_norm,
    multi_dot as multi_dot,
    norm as norm,
    tensordot as tensordot,
    trace as trace,
    vecdot as vecdot,
    vector_norm as vector_norm,
)

if TYPE_CHECKING:
    from jax.numpy.linalg import *  # type: ignore[assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.linalg.factorizations import (
        cholesky as cholesky,
        eigh as eigh,
        eigvalsh as eigvalsh,
        matrix_power as matrix_power,
        pinv as pinv,
        qr as qr,
        svd as svd,
        svdvals as svdvals,
        tensorinv as tensorinv,
        tensorsolve as tensorsolve,
    )
    from safenum._api.linalg.solvers import (
        det as det,
        inv as inv,
        lstsq as lstsq,
        slogdet as slogdet,
        solve as solve,
    )
    from safenum._api.reductions.linalg import (
        cross as cross,
        matmul as matmul,
        matrix_norm as matrix_norm,
        multi_dot as multi_dot,
        norm as norm,
        tensordot as tensordot,
        trace as trace,
        vecdot as vecdot,
        vector_norm as vector_norm,
    )
else:
    forward(globals(), jax.numpy.linalg)
