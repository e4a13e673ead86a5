"""One record for each special function. Its drop-in, its rules and its tests come from it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jax import Array

from safenum._arithmetic.special import (
    bessel,
    classical,
    distributions,
    exponents,
    hypergeometric,
    matching,
    series,
)
from safenum._arithmetic.special.distributions import (
    Binomial,
    NegativeBinomial,
    Poisson,
    inverse,
    regularized,
)
from safenum._arithmetic.special.duals import Dual
from safenum._arithmetic.special.families import Beta, Gamma, Student
from safenum._arithmetic.special.precision import plain
from safenum._arithmetic.special.quantiles import SPARE_BITS


class Special(NamedTuple):
    """`formula(precision, *duals)`, with the names of those arguments."""

    formula: Callable[..., Dual]
    parameters: str
    spare_bits: int = 0  # that its sums need beyond those of the result
    shortcut: Shortcut | None = None


class Shortcut(NamedTuple):
    """A cheaper formula, which gives NaN where it is not sure. One CPU tries it first."""

    formula: Callable[..., Dual]  # whose last argument is the effort
    effort: Callable[..., Array]  # a whole number, from the values. 0 says not to try
    spare_bits: int = series.SPARE_BITS


def _incomplete(name: str, kind: type, shapes: str) -> dict[str, Special]:
    records = {}
    for stem, upper in ((name, False), (f"{name}c", True)):
        tail = partial(regularized, kind=kind, upper=upper)
        records[stem] = Special(tail, f"{shapes} x")
        records[f"log_{stem}"] = Special(partial(tail, log=True), f"{shapes} x")
        records[f"{stem}inv"] = Special(partial(inverse, kind=kind, upper=upper), f"{shapes} y")
    return records


CONTINUOUS = {
    "gamma": (lambda a: (Gamma(a), 1), "a"),
    "chi2": (lambda df: (Gamma(df * 0.5), 2), "df"),
    "beta": (lambda a, b: (Beta(a, b), 1), "a b"),
    "t": (lambda df: (Student(df), 1), "df"),
}
DISCRETE = {
    "poisson": (Poisson, "mu"),
    "binom": (Binomial, "n p"),
    "nbinom": (NegativeBinomial, "n p"),
}
_TAILS, _QUANTILES = ("cdf", "sf", "logcdf", "logsf"), ("ppf", "isf")

SPECIAL: dict[str, Special] = {
    **_incomplete("gammainc", Gamma, "a"),
    **_incomplete("betainc", Beta, "a b"),
    "stdtr": Special(partial(regularized, kind=Student, upper=False), "df t"),
    "stdtrit": Special(partial(inverse, kind=Student, upper=False), "df p"),
    "kv": Special(bessel.k, "v z"),
    "kve": Special(partial(bessel.k, scaled=True), "v z"),
    "log_kv": Special(partial(bessel.k, log=True), "v z"),
    "iv": Special(bessel.i, "v z"),
    "ive": Special(partial(bessel.i, scaled=True), "v z"),
    "log_iv": Special(partial(bessel.i, log=True), "v z"),
    "digamma": Special(classical.digamma, "x"),
    "polygamma": Special(classical.polygamma, "n x"),
    "zeta": Special(classical.zeta, "x q"),
    "hyp1f1": Special(
        hypergeometric.confluent,
        "a b x",
        matching.SPARE_BITS,
        Shortcut(series.confluent, series.confluent_terms),
    ),
    "hyp2f1": Special(
        hypergeometric.gauss,
        "a b c x",
        matching.SPARE_BITS,
        Shortcut(series.gauss, series.gauss_terms),
    ),
    "exprel": Special(plain(exponents.exprel), "x"),
    "lambertw": Special(classical.lambertw, "z k"),
    "ellipk": Special(partial(classical.elliptic, is_second=False), "m"),
    "ellipe": Special(partial(classical.elliptic, is_second=True), "m"),
    **{
        f"{name}.{method}": Special(
            partial(distributions.continuous, kind=kind, method=method),
            f"{'q' if method in _QUANTILES else 'x'} {shapes} loc scale",
        )
        for name, (kind, shapes) in CONTINUOUS.items()
        for method in ("pdf", "logpdf", *_TAILS, *_QUANTILES)
    },
    **{
        f"{name}.{method}": Special(
            partial(distributions.discrete, kind=kind, method=method),
            f"{'q' if method in _QUANTILES else 'k'} {shapes} loc",
            SPARE_BITS * (method in _QUANTILES),
        )
        for name, (kind, shapes) in DISCRETE.items()
        for method in ("pmf", "logpmf", *_TAILS, *_QUANTILES)
    },
}
