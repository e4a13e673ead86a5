"""Convolutions and spectra of `scipy.signal`. See `docs/transforms.md`."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.signal
from jax import lax
from jax.extend.core import JaxprEqn
from jax.typing import ArrayLike

from safenum._api.like_jax import by_formula, jax_call, like_jax
from safenum._api.public import signature_of
from safenum._api.transforms import fourier
from safenum._api.transforms.convolution import fftconvolve
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._kernels.reductions import rewritten

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "csd", "istft", "stft", "welch"]


@like_jax(jax.scipy.signal.convolve, "in1", "in2")
def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    precision: lax.PrecisionLike = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """As `fftconvolve` if `method` is "fft", and otherwise each result is as accurate as a dot."""
    if method == "fft":
        y, like = fftconvolve(in1, in2, mode, accuracy=accuracy), jax_call().result
        return (y if y.dtype == like.dtype else y.astype(like.dtype)).reshape(like.shape)
    return by_formula(levels.SUM[accuracy])


@like_jax(jax.scipy.signal.correlate, "in1", "in2")
@signature_of(convolve)
def correlate(
    in1: ArrayLike, in2: ArrayLike, mode: str, method: str, accuracy: Accuracy, **_: Any
) -> jax.Array:
    """`convolve`, with `in2` reversed and conjugated."""
    return convolve(in1, jnp.flip(jnp.conj(in2)), mode, method, accuracy=accuracy)


@like_jax(jax.scipy.signal.convolve2d, "in1", "in2")
def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: lax.PrecisionLike = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.scipy.signal.convolve2d`, with each result as accurate as a dot."""
    return by_formula(levels.SUM[accuracy])


@like_jax(jax.scipy.signal.correlate2d, "in1", "in2")
@signature_of(convolve2d)
def correlate2d(accuracy: Accuracy, **_: Any) -> jax.Array:
    """`jax.scipy.signal.correlate2d`, with each result as accurate as a dot."""
    return by_formula(levels.SUM[accuracy])


def _our_fft(accuracy: Accuracy, equation: JaxprEqn, x: jax.Array) -> jax.Array:
    transform = getattr(fourier, equation.params["fft_type"].name.lower())
    return transform(x, *equation.params["fft_lengths"], accuracy=accuracy)


def _spectrum(accuracy: Accuracy) -> Any:
    """In a wider arithmetic, plain transforms suffice."""
    dtype = jax_call().result[-1].dtype
    level = levels.for_factors(accuracy, dtype)
    rules = (("fft", partial(_our_fft, accuracy if level is levels.WORKING else "fast")),)
    return by_formula(level, rewritten.with_rules, stock=jax_call().function, rules=rules)


@like_jax(jax.scipy.signal.stft, "x", named_or_arrays=["window"])
def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    *,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`jax.scipy.signal.stft`, as accurate as a transform."""
    return _spectrum(accuracy)


@like_jax(jax.scipy.signal.istft, "Zxx", named_or_arrays=["window"])
def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    *,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, jax.Array]:
    """`jax.scipy.signal.istft`, as accurate as a transform."""
    return _spectrum(accuracy)


@like_jax(jax.scipy.signal.welch, "x", named_or_arrays=["window"])
def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
    *,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, jax.Array]:
    """`jax.scipy.signal.welch`, as accurate as a transform."""
    return _spectrum(accuracy)


@like_jax(jax.scipy.signal.csd, "x", named_or_arrays=["y", "window"])
def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
    *,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, jax.Array]:
    """`jax.scipy.signal.csd`, as accurate as a transform."""
    return _spectrum(accuracy)
