"""Special functions and distributions. All share one primitive, so a few stand for the rest."""

import dataclasses
import inspect
import operator

import numpy as np

import safenum
from safenum import reference
from safenum._api.mended import MENDED
from safenum._arithmetic.special.records import SPECIAL
from safenum._programs.scipy_calls import jaxs_function
from tests.contract.row import Row


def path_of(name):
    return f"scipy.{'stats' if '.' in name else 'special'}.{name}"


def row(name, *ranges, shapes=None):
    def definition(*operands):
        return reference.special(name, *operands, prec=512)

    shapes = shapes or ((2,),) * len(ranges)
    return Row(path_of(name), shapes=shapes, definition=definition, ulp=1, ranges=ranges)


SINGLE = [
    row("exprel", (-3, 3)),
    row("gammainc", (0.5, 4), (0.5, 4)),
    row("kv", (0.25, 3), (0.5, 4), shapes=((), (2,))),
    row("t.logpdf", (-3, 3), (1, 9), (-1, 1), (1, 2), shapes=((2,), (), (2,), ())),
]
# At the default, a float64 result is not rounded once, so its last bits depend on the compiler.
DOUBLE = [
    dataclasses.replace(row, dtype="float64", call=lambda f, *xs: f(*xs, accuracy="highest"))
    for row in SINGLE[:2]
]
ROWS = [*SINGLE, *DOUBLE]


def _other(name):
    """A row for what needs no compiling: the signature, the types and the refusals."""
    if name in ("polygamma", "iv"):  # whose orders JAX wants as integers
        return Row(path_of(name), lambda f, x: f(np.int32(2), x), ((2,),))
    return Row(path_of(name), shapes=((2,),) * len(SPECIAL[name].parameters.split()))


def _is_ours(name):
    try:
        return operator.attrgetter(path_of(name))(safenum).__module__.startswith("safenum")
    except AttributeError:
        return False


OTHERS = [
    _other(name)
    for name in SPECIAL
    if _is_ours(name) and path_of(name) not in {row.path for row in ROWS}
]


def _mended(name):
    if name.startswith("multivariate"):
        return Row(path_of(name), shapes=((2,), (2,), (2, 2)))
    if name == "sph_harm_y":
        degrees = np.int32([1, 2])
        return Row(path_of(name), lambda f, *xs: f(degrees, degrees, *xs), ((2,), (2,)))
    parameters = inspect.signature(jaxs_function(name)).parameters.values()
    return Row(path_of(name), shapes=((2,),) * sum(p.default is p.empty for p in parameters))


_MENDED = (f"{key}.{name}".lstrip(".") for key, names in MENDED.items() for name in names.split())
OTHERS += map(_mended, filter(_is_ours, _MENDED))
OTHERS += [Row("scipy.stats.sem")]
OTHERS += [Row(path_of("bernoulli"), lambda f, x: f(x if isinstance(x, list) else 4), ((2,),))]
