"""The table behind `test_promises.py`. A newly overridden function joins by adding a row."""

import re

import pytest

from tests.contract import factorizations, numerics, reductions, samplers, special, transforms

ROWS = [*transforms.ROWS, *reductions.ROWS, *numerics.ROWS, *factorizations.ROWS, *samplers.ROWS]
ROWS += special.ROWS

# One function for each kind of kernel.
QUICK = re.compile(
    r"(?!.*linalg).*\.(fft|irfft|dct|sinc|sum|var|cumsum|matmul|take|segment_sum|normal|exprel)"
)


# Other spellings of a function that has a row. Where they get a marker, it is `exhaustive`.
SPELLINGS = re.compile(
    r".*(fft2|idstn?|idctn|nancum...d?|cumulative_.*|nanprod|convolve2d|chisquare|loggamma|welch"
    r"|histogram2d"
    r"|linalg.(cross|matmul|vecdot|tensordot|trace)|special.*softmax"
    # Of the functions that only run JAX's in float64, two stand for all: `eigh` and `lu_solve`.
    r"|linalg.(cholesky|eigvalsh|svd|svdvals|qr|pinv|matrix_(power|rank)|tensorsolve|tensorinv)"
    r"|scipy.linalg.(?!lu_solve).*|integrate.trapezoid)"
)


def rows(selected, others="exhaustive"):
    """Parametrise by `row`. Rows that are not quick get the marker named `others`, or none."""

    def marks(row):
        is_quick = not others or QUICK.fullmatch(row.path)
        if row.path == "numpy.var" if row.is_double else is_quick:
            return ()
        is_spelling = SPELLINGS.fullmatch(row.path)
        return getattr(pytest.mark, "exhaustive" if is_spelling else others or "slow")

    cases = [pytest.param(row, marks=marks(row)) for row in selected]
    return pytest.mark.parametrize("row", cases, ids=str)
