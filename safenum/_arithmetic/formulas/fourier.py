"""The FFT of numbers whose parts are pairs or doubles, in an order that its length alone sets.

This is Pease's FFT ("An adaptation of the fast Fourier transform for parallel processing", 1968),
whose stages of one radix all have one shape, and so make one short loop. A length with a larger
prime factor goes through Bluestein's convolution. In pairs, the normwise error is within
64 u^2 log2(4n).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from operator import add, itemgetter, sub
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.pairs.values import each
from safenum._compat.compiler import repeat
from safenum._numbers.complex import Complex, on_parts, parts
from safenum._numbers.pair import Overlap, Pair, moved
from safenum._numbers.roots_of_unity import cos_sin
from safenum._numbers.table_cache import cached
from safenum._numbers.tables import Table, precise

_RADICES = 2, 3, 5, 7

Store = Callable[[Any], Any]


def fft(x: Any, store: Store, *, fft_type: Any, fft_lengths: Any, **_: Any) -> Any:
    """JAX's `fft` operation. An inverse is the conjugate of the conjugate's transform."""
    kind, lengths = fft_type.name, fft_lengths
    is_inverse, z = kind.startswith("I"), parts(x)
    z = _conjugate(z) if is_inverse else z

    def along(axis: int, z: Complex) -> Complex:
        def swapped(z: Complex) -> Complex:
            return jax.tree.map(lambda word: word.swapaxes(axis, -1), z)

        return swapped(dft(swapped(z), store))

    if kind == "RFFT":
        z = _of_real(z.real, store)
    for axis in range(-len(lengths), -1):
        z = along(axis, z)
    if kind != "RFFT":
        z = parts(_to_real(z, lengths[-1], store)) if kind == "IRFFT" else dft(z, store)
    if is_inverse:
        z = on_parts(lambda part: _over(part, math.prod(lengths)), _conjugate(z))
    return z.real if kind == "IRFFT" else z


def _times(x: Any, number: Any) -> Any:
    return x * (number if isinstance(x, Pair) else float(number))


def _over(x: Any, n: int) -> Any:
    return x * (1 / precise().mpf(n)) if isinstance(x, Pair) else x / float(n)


def _where(test: np.ndarray, x: Any, y: Any = None) -> Any:
    """Along the last axis, with zeros for a missing `y`."""
    test = _along_last(test, x)
    return moved(lambda a, b=0: jnp.where(test, a, b), *([x] if y is None else [x, y]))


def _conjugate(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def _take(z: Any, index: Any) -> Any:
    return jax.tree.map(lambda word: jnp.take(word, index, -1, mode="clip"), z)


def _of_real(x: Any, store: Store) -> Complex:
    """Half of the spectrum. At an even length, the samples are taken two to a complex number."""
    n = x.shape[-1]
    if n % 2:
        z = jax.tree.map(lambda word: word[..., : n // 2 + 1], dft(parts(x), store))
    else:
        z = dft(Complex(*(moved(itemgetter(np.s_[..., i::2]), x) for i in (0, 1))), store)
        z = jax.tree.map(lambda word: word * 0.5, _unpacked(z, n, n // 2 + 1))
    return store(_real_at_the_ends(z, n))


def _to_real(z: Complex, n: int, store: Store) -> Any:
    """The DFT of the Hermitian sequence that starts with `z`."""
    z, k = _real_at_the_ends(z, n), np.arange(n)
    if n % 2:
        real, imag = _take(z, np.minimum(k, n - k))
        return dft(Complex(real, _where(2 * k > n, -imag, imag)), store).real
    y = _conjugate(dft(store(_unpacked(z, n, n // 2)), store))
    return jax.tree.map(lambda *words: lax.collapse(jnp.stack(words, -1), words[0].ndim - 1), *y)


def _unpacked(z: Complex, n: int, count: int) -> Complex:
    """(a + b) - i w^k (a - b), for a = z[k] and b = conj z[n/2 - k]. It serves both directions."""
    k, size = np.arange(count), z.real.shape[-1]
    a, b = _take(z, k % size), _conjugate(_take(z, (n // 2 - k) % size))
    even, odd = on_parts(add, a, b), on_parts(sub, a, b).times(_constant(_roots(n, count), z.real))
    return Complex(even.real + odd.imag, even.imag - odd.real)


def _real_at_the_ends(z: Complex, n: int) -> Complex:
    return Complex(z.real, _where(2 * np.arange(n // 2 + 1) % n != 0, z.imag))


def _along_last(table: Any, like: Any) -> Any:
    return table[(None,) * (like.ndim - 1)]


def dft(z: Complex, store: Store) -> Complex:
    """The forward, unscaled DFT along the last axis. `store` keeps numbers in memory."""
    z, n = each(lambda part: part.normalised().dense(), z), z.real.shape[-1]
    if math.prod(radix**count for radix, count in _stages(n)) == n:
        return _pease(z, store)
    size, j = 1 << (2 * n - 2).bit_length(), np.arange(n)
    chirp = _constant(_chirp(n), z.real)
    wrapped = np.minimum(k := np.arange(size), size - k)
    kernel = on_parts(functools.partial(_where, wrapped < n), _take(_conjugate(chirp), wrapped))
    padding = [(0, 0)] * (z.real.ndim - 1) + [(0, size - n)]
    a = _pease(jax.tree.map(lambda word: jnp.pad(word, padding), store(z.times(chirp))), store)
    b = jax.tree.map(lambda word: word * (1 / size), _pease(kernel, store))
    return store(_take(_pease(store(a.times(b)), store), -j % size).times(chirp))


def _stages(n: int) -> list[tuple[int, int]]:
    """Each radix that divides n, and how often."""
    counts = (sum(n % radix**k == 0 for k in range(1, n.bit_length())) for radix in _RADICES)
    return [(radix, count) for radix, count in zip(_RADICES, counts, strict=True) if count]


def _pease(z: Complex, store: Store) -> Complex:
    shape, done, digits = z.real.shape, 1, list[int]()
    n = shape[-1]

    def stage(radix: int, _: Any, state: tuple[Complex, Any]) -> tuple[Complex, Any]:
        (z, done), m = state, n // radix
        pieces = [jax.tree.map(lambda w, i=i: w[..., i : i + m], z) for i in range(0, n, m)]
        index = lax.div(lax.iota(np.int32, m), done) * done
        roots = _constant(_roots(n, (radix - 1) * m), z.real)
        first, *others = map(_fit_to_multiply, _butterfly(pieces))
        turned = (
            _fit_to_multiply(y.times(_take(roots, j * index))) for j, y in enumerate(others, 1)
        )
        ys = store([first, *turned])
        return jax.tree.map(lambda *words: jnp.stack(words, -1).reshape(shape), *ys), done * radix

    for radix, count in _stages(n):
        z, _ = repeat(
            count, functools.partial(stage, radix), (_fit_to_multiply(z), jnp.int32(done))
        )
        done, digits = done * radix**count, digits + [radix] * count
    return _take(z, np.arange(n).reshape(digits).T.ravel())


def _fit_to_multiply(z: Complex) -> Complex:
    """Marked as fit to be a factor. A cancellation in a stage does no harm to a normwise error."""
    return each(lambda part: part.dense().overlapping(Overlap.SLIGHT), z)


def _butterfly(xs: list[Complex]) -> list[Complex]:
    """The DFT of a prime number of arrays. Opposite terms share their cosine and sine."""
    first, radix = xs[0], len(xs)
    if radix == 2:
        return [on_parts(add, *xs), on_parts(sub, *xs)]
    half = range(1, radix // 2 + 1)
    sums, differences = ([on_parts(op, xs[k], xs[-k]) for k in half] for op in (add, sub))

    def total(terms: list[Complex]) -> Complex:
        return functools.reduce(functools.partial(on_parts, add), terms)

    def weighted(terms: list[Complex], weight: Any, j: int) -> list[Complex]:
        angles = (precise().mpf(2 * j * k) / radix for k in half)
        pairs = zip(map(_fit_to_multiply, terms), map(weight, angles), strict=True)
        return [Complex(_times(z.real, w), _times(z.imag, w)) for z, w in pairs]

    ys = {0: total([first, *sums])}
    for j in half:
        a = total([first, *weighted(sums, precise().cospi, j)])
        b = total(weighted(differences, precise().sinpi, j))
        ys[j] = Complex(a.real + b.imag, a.imag - b.real)
        ys[radix - j] = Complex(a.real - b.imag, a.imag + b.real)
    return [ys[j] for j in range(radix)]


def _constant(tables: tuple[Table, Table], like: Any) -> Complex:
    shaped = (_along_last(table, like) for table in tables)
    return Complex(
        *(t.pair(like.dtype) if isinstance(like, Pair) else jnp.array(t.hi) for t in shaped)
    )


@cached
def _roots(n: int, count: int) -> tuple[Table, Table]:
    return cos_sin(-np.arange(count), n)


@cached
def _chirp(n: int) -> tuple[Table, Table]:
    return cos_sin(-(np.arange(n) ** 2), 2 * n)
