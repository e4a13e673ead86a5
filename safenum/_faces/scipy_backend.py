"""A backend for `scipy.fft`, by SciPy's uarray protocol."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from safenum._faces import transforms
from safenum._faces.arguments import Accuracy, check_accuracy
from safenum._guards.float64 import PLATFORMS_WITHOUT_FLOAT64, x64

# Function name without its suffix: form and direction of the sum.
_FOURIER: dict[str, tuple[Any, bool]] = {
    "fft": ("full", False),
    "ifft": ("full", True),
    "rfft": ("to_half", False),
    "irfft": ("from_half", True),
    "hfft": ("from_half", False),
    "ihfft": ("to_half", True),
}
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

    __ua_domain__ = "numpy.scipy.fft"

    def __init__(self, *, accuracy: Accuracy = "high") -> None:
        check_accuracy("safenum.scipy.fft.backend", accuracy)
        self.accuracy = accuracy

    def __call__(self, *, accuracy: Accuracy) -> Backend:
        """The same backend at another accuracy."""
        return Backend(accuracy=accuracy)

    def __ua_function__(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        stem = method.__name__.rstrip("n2")
        if stem not in _FOURIER and stem not in _TRIGONOMETRIC:
            return NotImplemented
        bound = inspect.signature(method).bind(*args, **kwargs)
        bound.apply_defaults()
        given, name = bound.arguments, f"scipy.fft.{method.__name__}"
        x = _as_scipy_would(given["x"])
        if x is None or given.get("plan") is not None:
            return NotImplemented
        _check_workers(given["workers"])
        s, axes = _axes(name, x, given)
        if axes == ():
            return x.copy()
        with x64(True):
            if stem in _TRIGONOMETRIC:
                options = given["norm"], given["orthogonalize"], self.accuracy
                y = transforms.trigonometric(
                    name, x, stem[-3:], given["type"], s, axes, *options, stem[0] == "i"
                )
            else:
                form, inverse = _FOURIER[stem]
                if form == "to_half" and x.dtype.kind == "c":
                    raise TypeError(f"{name}: x must be a real sequence, got {x.dtype}.")
                y = transforms.fourier(
                    name, x, s, axes, given["norm"], self.accuracy, form, inverse
                )
        if y.size == 0 and x.size:
            raise ValueError(f"{name}: invalid number of data points (0) specified.")
        return np.array(y)


def _as_scipy_would(x: Any) -> np.ndarray | None:
    """SciPy's conversion, which takes integers as float64; None if it cannot be served in full."""
    x = np.asarray(x)
    dtype = x.dtype.newbyteorder("=") if x.dtype.kind in "fc" else np.dtype(np.float64)
    bits = np.finfo(dtype).bits
    if bits > 64 or (bits == 64 and jax.default_backend() in PLATFORMS_WITHOUT_FLOAT64):
        return None
    return x.astype(np.float32 if bits == 16 else dtype, copy=False)


def _check_workers(workers: Any) -> None:
    """Unused here, but an invalid count is an error in SciPy."""
    if workers is not None:
        import scipy.fft

        with scipy.fft.set_workers(workers):
            pass


def _axes(name: str, x: np.ndarray, given: dict[str, Any]) -> tuple[Any, tuple[int, ...]]:
    if "axis" in given:
        s, axes = transforms.one_axis(name, given["n"], given["axis"])
    else:
        try:
            s, axes = transforms.many_axes(name, given["s"], given["axes"])
        except TypeError as error:
            raise ValueError(*error.args) from None
    resolved, lengths = transforms.axes_and_lengths(name, x, s, axes)
    if 0 in lengths:
        raise ValueError(f"{name}: invalid number of data points (0) specified.")
    return s, resolved
