"""A backend for `scipy.fft`, by SciPy's uarray protocol."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from safenum._api.public import errors_of
from safenum._api.transforms import plan
from safenum._arithmetic.levels import Accuracy
from safenum._compat.x64 import x64
from safenum._tracing.target import Target

_TRIGONOMETRIC = ("dct", "idct", "dst", "idst")


class Backend:
    """Serves `scipy.fft` calls with safenum, NumPy arrays in and out.

    Float64 is served in float64 whether x64 is on or off. Long double, plans and the Hankel
    transforms are declined, so that SciPy goes on to its next backend.

    Examples:
        >>> import numpy as np, scipy.fft
        >>> from safenum.scipy.fft import backend
        >>> with scipy.fft.set_backend(backend(accuracy="highest")):
        ...     scipy.fft.dct(np.ones(1)).tolist()
        [2.0]
    """

    __module__ = "safenum.scipy.fft"
    __ua_domain__ = "numpy.scipy.fft"

    @errors_of("safenum.scipy.fft.backend", has_accuracy=True)
    def __init__(self, *, accuracy: Accuracy = "high") -> None:
        self.accuracy = accuracy

    def __call__(self, *, accuracy: Accuracy) -> Backend:
        """The same backend at another accuracy."""
        return Backend(accuracy=accuracy)

    def __ua_function__(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        stem = method.__name__.rstrip("n2")
        if stem not in plan.FOURIER and stem not in _TRIGONOMETRIC:
            return NotImplemented
        bound = inspect.signature(method).bind(*args, **kwargs)
        bound.apply_defaults()
        return errors_of(f"scipy.fft.{method.__name__}")(self._serve)(stem, bound.arguments)

    def _serve(self, stem: str, given: dict[str, Any]) -> Any:
        x = _as_scipy_would(given["x"])
        if x is None or given.get("plan") is not None:
            return NotImplemented
        _check_workers(given["workers"])
        read = plan.one_axis if "axis" in given else plan.many_axes
        if not _lengths(x, read, given):
            return x.copy()
        with x64(True), jax.core.eval_context():  # a caller may be tracing
            if stem in _TRIGONOMETRIC:
                y = plan.trigonometric(stem, read, **given | {"x": x}, accuracy=self.accuracy)
            elif plan.FOURIER[stem][0] == "to_half" and x.dtype.kind == "c":
                raise TypeError(f"x must be a real sequence, got {x.dtype}.")
            else:
                y = plan.fourier(stem, read, x, **given, accuracy=self.accuracy)
        if y.size == 0 and x.size:
            raise ValueError("invalid number of data points (0) specified.")
        return np.array(y)


def _as_scipy_would(x: Any) -> np.ndarray | None:
    """SciPy's conversion, which takes integers as float64; None if it cannot be served in full."""
    x = np.asarray(x)
    dtype = x.dtype.newbyteorder("=") if x.dtype.kind in "fc" else np.dtype(np.float64)
    bits = np.finfo(dtype).bits
    if bits > 64 or (bits == 64 and not Target.of(jax.default_backend()).has_float64):
        return None
    return x.astype(np.float32 if bits == 16 else dtype, copy=False)


def _check_workers(workers: Any) -> None:
    """Unused here, but an invalid count is an error in SciPy."""
    if workers is not None:
        import scipy.fft

        with scipy.fft.set_workers(workers):
            pass


def _lengths(x: np.ndarray, read: Any, given: dict[str, Any]) -> tuple[int, ...]:
    try:
        lengths = plan.axes_and_lengths(x, *read(**given))[1]
    except TypeError as error:
        raise error if read is plan.one_axis else ValueError(*error.args) from None
    if 0 in lengths:
        raise ValueError("invalid number of data points (0) specified.")
    return lengths
