"""Stands in for `jax.numpy`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.numpy

import safenum.numpy.fft as fft
import safenum.numpy.linalg as linalg
from safenum._api.forward import forward
from safenum._api.grids import linspace as linspace, sinc as sinc
from safenum._api.linalg.polynomials import polyfit as polyfit, polyval as polyval
from safenum._api.reductions.formulas import *  # noqa: F403
from safenum._api.reductions.histograms import *  # noqa: F403
from safenum._api.reductions.products import *  # noqa: F403
from safenum._api.reductions.scatter import *  # noqa: F403
from safenum._api.reductions.sums import *  # noqa: F403

if TYPE_CHECKING:
    from jax.numpy import *  # type: ignore[no-redef, assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.grids import linspace as linspace, sinc as sinc
    from safenum._api.linalg.polynomials import polyfit as polyfit, polyval as polyval
    from safenum._api.reductions.formulas import *  # noqa: F403
    from safenum._api.reductions.histograms import *  # noqa: F403
    from safenum._api.reductions.products import *  # noqa: F403
    from safenum._api.reductions.scatter import *  # noqa: F403
    from safenum._api.reductions.sums import *  # noqa: F403
    from safenum.numpy import fft as fft, linalg as linalg
else:
    forward(globals(), jax.numpy)
