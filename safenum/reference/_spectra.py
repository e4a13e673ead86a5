"""Spectra of one real signal, with a Hann window of even length n and half overlap."""

from __future__ import annotations

from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.reference._numbers import DEFAULT_PRECISION, each, exact


def _window(n: int) -> np.ndarray:
    return np.array([mp.sinpi(mp.mpf(j) / n) ** 2 for j in range(n)])


def _dft_matrix(n: int) -> np.ndarray:
    turns = np.outer(range(n // 2 + 1), range(n))
    return each(lambda k: mp.expjpi(mp.mpf(-2 * k) / n), turns)


def _segments(x: np.ndarray, n: int) -> np.ndarray:
    return np.stack([x[i : i + n] for i in range(0, len(x) - n + 1, n // 2)], 1)


def _multiplicities(n: int) -> np.ndarray:
    """How many frequencies each bin of a one-sided spectrum stands for."""
    return np.array([1, *[2] * (n // 2 - 1), 1])


def stft(x: Any, n: int, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """Padded with zeros, as by default in SciPy."""
    with mp.workprec(prec + 32):
        x = exact(np.concatenate([[0] * (n // 2), exact(x), [0] * (n // 2 + -len(x) % (n // 2))]))
        return (_dft_matrix(n) * _window(n)) @ _segments(x, n) / _window(n).sum()


def istft(z: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    n, half = 2 * (len(z) - 1), len(z) - 1
    with mp.workprec(prec + 32):
        window = _window(n)
        segments = each(mp.re, (_dft_matrix(n).conj().T * _multiplicities(n)) @ exact(z)) / n
        weighted = segments.T * window * window.sum()
        weights = window[half:] ** 2 + window[:half] ** 2
        return ((weighted[:-1, half:] + weighted[1:, :half]) / weights).ravel()


def csd(x: Any, y: Any, n: int, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """Each segment less its mean, at a sampling rate of 1."""
    with mp.workprec(prec + 32):
        pieces = (_segments(exact(signal), n) for signal in (x, y))
        a, b = ((_dft_matrix(n) * _window(n)) @ (s - s.sum(0) / n) for s in pieces)
        return (a.conj() * b).sum(1) * _multiplicities(n) / (a.shape[1] * (_window(n) ** 2).sum())


def welch(x: Any, n: int, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    return each(mp.re, csd(x, x, n, prec=prec))
