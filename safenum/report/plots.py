"""`python -m safenum --plot DIR`: five pictures of JAX and safenum on the current device."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from safenum import reference, testing
from safenum._compat.x64 import x64
from safenum._programs.scipy_calls import jaxs_function

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_JAX = {"color": "tab:red", "marker": "o", "markersize": 3, "linewidth": 1.2}
_OURS = {**_JAX, "color": "tab:blue"}
_HIGHEST = {**_JAX, "color": "black", "marker": "x", "linestyle": ":"}
_EXACT: dict[str, Any] = {"color": "0.8", "linewidth": 5, "zorder": 0}


def _panels(figure: Figure, dtypes: tuple[str, ...], **labels: str) -> list[tuple[Any, np.dtype]]:
    panels = list(zip(figure.subplots(1, len(dtypes)), map(jnp.dtype, dtypes), strict=True))
    for axes, dtype in panels:
        axes.set(title=dtype.name, **labels)
    return panels


def _contenders(stock: Any, ours: Any, highest: bool) -> list[tuple[str, Any, dict[str, Any]]]:
    best = [('safenum, "highest"', partial(ours, accuracy="highest"), _HIGHEST)] if highest else []
    return [("JAX", stock, {**_JAX, "linewidth": 2.5}), ("safenum", ours, _OURS), *best]


def transform_error(figure: Figure) -> None:
    lengths = [8, 16, 31, 64, 127, 256, 509, 1024, 2039, 4096]
    rng = np.random.default_rng(0)
    shapes = [(2, max(512 // n, 1), n) for n in lengths]
    signals = [x + 1j * y for x, y in (rng.standard_normal(s, np.float32) for s in shapes)]
    spectra = [reference.fft(x) for x in signals]
    labels = {"xlabel": "Length of the FFT", "ylabel": "Normwise error over unit roundoff"}
    for axes, dtype in _panels(figure, ("complex64", "complex128"), **labels):
        is_double, u = dtype == np.complex128, float(np.finfo(dtype).eps) / 2
        for label, fft, style in _contenders(jnp.fft.fft, safenum.fft.fft, is_double):
            with x64(is_double):
                results = [np.asarray(jax.jit(fft)(x.astype(dtype))) for x in signals]
            errors = list(map(testing.normwise_error, results, spectra))
            axes.semilogx(lengths, np.array(errors) / u, label=label, base=2, **style)
        axes.set_ylim(bottom=0)


def sum_error(figure: Figure) -> None:
    labels = {"xlabel": "Condition number of a sum of 200 terms", "ylabel": "Relative error"}
    for axes, dtype in _panels(figure, ("float32", "float64"), **labels):
        u = float(np.finfo(dtype).eps) / 2
        targets = np.geomspace(10, u**-3, 60)
        terms = np.stack(
            [testing.ill_conditioned_sum(200, c, dtype, seed=i) for i, c in enumerate(targets)]
        )
        exact = reference.sum(terms, 1)
        conditions = np.abs(terms).sum(1, float) / np.abs(exact).astype(float)
        for label, total, style in _contenders(jnp.sum, safenum.sum, True):
            with x64(dtype == np.float64):
                sums = np.asarray(jax.jit(partial(total, axis=1))(terms))
            errors = [
                float(abs(Fraction(float(y)) / x - 1)) for y, x in zip(sums, exact, strict=True)
            ]
            dots = {**style, "linestyle": "", "markersize": 4}
            axes.loglog(conditions, np.clip(errors, u / 10, 1), label=label, **dots)
        axes.axhline(u, label="Unit roundoff", **{**_EXACT, "linewidth": 2})


def normal_tails(figure: Figure) -> None:
    edges, chunk, chunks = np.arange(0, 6.6, 0.125), 2**24, 16
    labels = {"xlabel": "t", "ylabel": "Share of 2^28 samples with |z| > t"}
    for axes, dtype in _panels(figure, ("bfloat16", "float32"), **labels):
        for label, normal, style in _contenders(jax.random.normal, safenum.random.normal, False):

            @jax.jit
            def histogram(key: jax.Array, normal: Any = normal, dtype: Any = dtype) -> jax.Array:
                bins = jnp.ceil(8 * jnp.abs(normal(key, (chunk,), dtype).astype(np.float32)))
                return jnp.bincount(bins.astype(np.int32), length=80)

            counts = sum(np.asarray(histogram(jax.random.key(i))) for i in range(chunks))
            shares = 1 - np.cumsum(counts)[: edges.size] / (chunk * chunks)
            axes.semilogy(edges, np.maximum(shares, 1e-12), label=label, **style)
        axes.semilogy(edges, [math.erfc(t / math.sqrt(2)) for t in edges], label="Exact", **_EXACT)
        axes.set_ylim(1 / (chunk * chunks) / 2, 2)


def accumulation(figure: Figure) -> None:
    steps, runs = 20000, 8
    terms = np.random.default_rng(0).uniform(0, 0.2, (steps, runs)).astype(jnp.bfloat16)
    keys = jax.random.split(jax.random.key(0), steps)

    def totals(add: Callable[..., jax.Array]) -> np.ndarray:
        def step(total: jax.Array, operands: Any) -> tuple[jax.Array, jax.Array]:
            return (add(operands[0], total, operands[1]),) * 2

        return np.asarray(jax.lax.scan(step, jnp.zeros_like(terms[0]), (keys, terms))[1], float)

    axes = figure.subplots()
    axes.plot(terms.astype(float).mean(1).cumsum(), label="Exact", **_EXACT)
    for label, add, colour in (
        ("JAX: to nearest", lambda _, a, b: a + b, _JAX["color"]),
        (f"safenum.stochastic_add, {runs} runs", safenum.stochastic_add, _OURS["color"]),
    ):
        axes.plot(totals(add), color=colour, linewidth=0.8)[0].set_label(label)
    axes.set(xlabel="Terms added, each about 0.1", ylabel="Running total in bfloat16")


def special_error(figure: Figure) -> None:
    import scipy.special  # JAX needs it too

    uniform = partial(np.random.default_rng(0).uniform, size=60)
    a, b, z = 10 ** uniform(-1, 5), 10 ** uniform(-1, 5), uniform(-6, 6)
    logit = np.log(a / b) + z * np.sqrt(1 / (a + 1) + 1 / (b + 1))
    points: dict[str, Any] = {
        "gammainc": (a, a * np.exp(z / np.sqrt(a + 4))),
        "betainc": (a, b, scipy.special.expit(logit)),
        "stdtrit": (1 + a, 10 ** uniform(-12, -0.4)),
        "kv": (uniform(0, 15), 10 ** uniform(-1, 1.7)),
        "hyp1f1": (uniform(-10, 10), uniform(0.5, 10), uniform(-50, 50)),
        "hyp2f1": (uniform(-10, 10), uniform(-10, 10), uniform(0.5, 10), uniform(-2, 0.9)),
    }
    libraries = [
        ("JAX", jax.scipy, _JAX["color"]),
        ("SciPy", scipy, "0.5"),
        ("safenum", safenum.scipy, _OURS["color"]),
    ]
    for axes, dtype in _panels(figure, ("float32", "float64"), ylabel="Error in ulp", yscale="log"):
        for place, (name, arguments) in enumerate(points.items()):
            operands = [x.astype(dtype) for x in arguments]
            exact = reference.special(name, *operands)
            for side, (label, library, colour) in enumerate(libraries):
                if fun := jaxs_function(name, library):
                    with x64(dtype == np.float64), jax.numpy_dtype_promotion("standard"):
                        errors = testing.ulp_error(np.asarray(fun(*operands), dtype), exact)
                    places = place + 0.27 * (side - 1) + uniform(-0.08, 0.08)
                    dots = axes.plot(places, errors.clip(0.1, 1e9), ".", color=colour, markersize=4)
                    dots[0].set_label(None if place else label)
        axes.set_xticks(range(len(points)), list(points), fontsize=8)


PLOTS = (transform_error, sum_error, normal_tails, accumulation, special_error)


def save(plot: Callable[[Figure], None], folder: Path) -> Path:
    """Draw one of `PLOTS` into a PNG file of its name."""
    from matplotlib.figure import Figure  # an extra

    figure = Figure(figsize=(9, 3.6), dpi=110, layout="constrained")
    plot(figure)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    path = folder / f"{plot.__name__}.png"
    figure.savefig(path)
    return path
